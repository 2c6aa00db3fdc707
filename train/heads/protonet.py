"""Prototypical networks (Snell et al., 2017), the baseline head."""

import torch

from fieldshot.train.heads.base import Head, HeadInputs, HeadOutputs
from fieldshot.train.heads.graph_structure import compute_similarity
from fieldshot.train.heads.modules import PositiveScalars


class ProtoNet(Head):
    """A nearest-class-mean classifier on the raw embeddings, with a learned logit scale."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.logit_scales = PositiveScalars(8 / width)

    def forward(self, inputs: HeadInputs) -> HeadOutputs:
        """Classify the queries by their squared Euclidean distances to the class means."""
        class_means = inputs.support_weights.transpose(1, 2) @ inputs.support
        logits = self.logit_scales() * compute_similarity(inputs.queries, class_means)
        log_probabilities = logits.log_softmax(-1)
        edges = log_probabilities.exp() @ inputs.support_weights.transpose(1, 2)
        nodes = torch.cat([inputs.support, inputs.queries], dim=1)
        return HeadOutputs(log_probabilities.unsqueeze(0), edges.unsqueeze(0), nodes)
