"""Training of transductive WPGN or ESMC layers on top of the default model's layer 0."""

import copy
import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fieldshot.runtime.heads.calibration.network import ConfidenceNet
from fieldshot.runtime.heads.graph import SupportGraph
from fieldshot.runtime.heads.names.semantics import create_blank_semantics
from fieldshot.runtime.models.manifest import HeadSettings
from fieldshot.train.default.confidence import ScoredEpisode
from fieldshot.train.heads.base import GRAPH_INPUT_NAMES, Head, HeadInputs
from fieldshot.train.model import build_head
from fieldshot.train.runs.configuration import resolve_settings

logger = logging.getLogger(__name__)

_LAYER_COUNTS = {"wpgn": 5, "esmc": 3}
_LEARNING_RATE = 5e-3
_EXAMPLES_PER_STEP = 3
_VALIDATION_COUNT = 8


@dataclass(frozen=True)
class TrainingExample:
    """One episode, as a batch of size 1."""

    inputs: HeadInputs
    query_classes: Tensor  # (Q,); N or more if out of distribution
    logit_factors: Tensor  # (Q, 1), so that the layers need not learn the temperature


def build_example(scored: ScoredEpisode, network: ConfidenceNet) -> TrainingExample:
    """Return the graph inputs that the runtime would build, with `network`'s logit factors."""
    episode, metric = scored.episode, scored.tuned_metric.metric
    way = len(metric.means)
    graph = SupportGraph(
        metric, episode.support, episode.support_classes, create_blank_semantics(way)
    )
    arrays = graph.build_inputs(episode.queries, metric.whiten(episode.queries), np.arange(way))
    inputs = HeadInputs._make(
        torch.tensor(arrays[name], dtype=torch.float32)[None] for name in GRAPH_INPUT_NAMES
    )
    # These heads read only the whitened nodes, so aliasing the raw embeddings saves memory.
    inputs = inputs._replace(support=inputs.support_nodes, queries=inputs.query_nodes)
    logit_factors, _ = network.predict(scored.query_features)
    return TrainingExample(
        inputs,
        query_classes=torch.tensor(episode.query_classes),
        logit_factors=torch.tensor(logit_factors[:, None], dtype=torch.float32),
    )


def train_layers(
    method: str,
    settings: HeadSettings,
    training: Sequence[TrainingExample],
    validation: Sequence[TrainingExample],
    steps: int,
) -> tuple[Head, float]:
    """Train a head of `method`. Return it at the step of lowest validation loss, with that loss."""
    torch.manual_seed(0)
    head_settings = resolve_settings(
        {"method": method, "layers": _LAYER_COUNTS[method], "joint": True, "matrices": False}, None
    )
    # The head stays in evaluation mode: one small episode gives no usable batch statistics.
    head = build_head(head_settings, sum(settings.widths)).eval()
    head.initialize_as_metric(settings.logit_scale)
    optimizer = torch.optim.Adam(head.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, total_steps=steps + 1)
    best_head, best_loss = head, np.inf
    for step in range(steps + 1):
        if step % max(steps // _VALIDATION_COUNT, 1) == 0:
            with torch.no_grad():
                results = torch.cat([_score_queries(head, example) for example in validation])
            loss, accuracy = results.mean(0).tolist()
            logger.info(
                "%s, step %d: loss %.4f, accuracy %.2f%%", method, step, loss, 100 * accuracy
            )
            if loss < best_loss:
                best_head, best_loss = copy.deepcopy(head), loss
        indices = torch.randint(len(training), (_EXAMPLES_PER_STEP,))
        optimizer.zero_grad()
        results = torch.cat([_score_queries(head, training[index]) for index in indices])
        results[:, 0].mean().backward()
        torch.nn.utils.clip_grad_norm_(head.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    return best_head, best_loss


def _score_queries(head: Head, example: TrainingExample) -> Tensor:
    """Return (queries, 2): each in-distribution query's log loss, and whether it is correct."""
    logits = example.logit_factors * head(example.inputs).log_probabilities[-1, 0]
    is_enrolled = example.query_classes < logits.shape[1]
    logits, classes = logits[is_enrolled], example.query_classes[is_enrolled]
    losses = torch.nn.functional.cross_entropy(logits, classes, reduction="none")
    return torch.stack([losses, logits.argmax(dim=1) == classes], dim=1)
