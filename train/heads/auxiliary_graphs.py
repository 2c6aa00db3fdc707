"""The graphs that run beside the point graph: WPGN's word graph and DPGN's distribution graph.

Both have the same `forward`, which is called once for each layer with:
    class_probabilities: (B, T, N), a support's one-hot label or a query's current prediction.
    point_edges: (B, T, C), the point graph's normalized edges.
    nodes: what the previous call returned, or None at layer 0.
It returns the graph's new nodes, and scores (B, T, C) to add to its log edges.
"""

import torch
from torch import Tensor, nn

from fieldshot.runtime.models.vocabulary import WORD_VECTOR_DIM
from fieldshot.train.heads.activations import build_activation
from fieldshot.train.heads.base import HeadInputs
from fieldshot.train.heads.edge_networks import EdgeNetwork
from fieldshot.train.heads.graph_structure import GraphStructure, compute_similarity
from fieldshot.train.heads.modules import PositiveScalars

_CHANNELS_PER_CLASS = 4


class WordGraph(nn.Module):
    """WPGN's graph over the word vectors of the class names."""

    def __init__(self, layer_count: int, activation_name: str, use_matrices: bool) -> None:
        super().__init__()
        width = WORD_VECTOR_DIM
        transform_count = layer_count if use_matrices else 0
        self.transforms = nn.ModuleList(
            nn.Sequential(nn.Linear(2 * width, width), build_activation(activation_name, width))
            for _ in range(transform_count)
        )
        self.gates = nn.Parameter(torch.full((transform_count,), 0.01))
        self.term_weights = nn.ModuleList(
            PositiveScalars([1.0, 1.0, 0.2]) for _ in range(layer_count + 1)
        )

    def forward(
        self,
        layer: int,
        inputs: HeadInputs,
        graph: GraphStructure,
        class_probabilities: Tensor,
        point_edges: Tensor,
        nodes: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """Return the word nodes (B, T, w) and edge scores (B, T, C) of `layer`."""
        if nodes is None or not self.transforms:
            # Eq. 9. A query's true word would leak its label, so it gets the expected word vector.
            nodes = class_probabilities @ inputs.word_vectors
        else:
            # Eq. 15, P2W.
            features = torch.cat([point_edges @ graph.select_sources(nodes), nodes], dim=-1)
            nodes = nodes + self.gates[layer - 1] * self.transforms[layer - 1](features)
        # Eq. 10-11. The middle term separates classes whose names are missing or equal.
        word_weight, class_weight, wordnet_weight = self.term_weights[layer]().unbind()
        wordnet_similarity = (
            class_probabilities
            @ inputs.class_similarity
            @ graph.select_sources(class_probabilities).transpose(1, 2)
        )
        scores = (
            word_weight * compute_similarity(nodes, graph.select_sources(nodes))
            + class_weight
            * compute_similarity(class_probabilities, graph.select_sources(class_probabilities))
            + wordnet_weight * (wordnet_similarity + 1e-6).log()
        )
        return nodes, scores


class DistributionGraph(nn.Module):
    """DPGN's graph. A node holds its point edges pooled by class, so it works for any way."""

    def __init__(self, layer_count: int, use_edge_networks: bool) -> None:
        super().__init__()
        edge_network_count = layer_count + 1 if use_edge_networks else 0
        self.edge_networks = nn.ModuleList(
            EdgeNetwork(_CHANNELS_PER_CLASS) for _ in range(edge_network_count)
        )
        self.transforms = nn.ModuleList(
            nn.Sequential(nn.Linear(in_channels, _CHANNELS_PER_CLASS, bias=False), nn.LeakyReLU())
            for in_channels in [1] + [1 + _CHANNELS_PER_CLASS] * layer_count
        )
        self.term_weights = nn.ModuleList(PositiveScalars(2.0) for _ in range(layer_count + 1))

    def forward(
        self,
        layer: int,
        inputs: HeadInputs,
        graph: GraphStructure,
        class_probabilities: Tensor,
        point_edges: Tensor,
        nodes: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """Return the distribution nodes (B, T, N, 4) and edge scores (B, T, C) of `layer`."""
        if nodes is None:
            features = class_probabilities.unsqueeze(-1)
        else:
            pooled_edges = graph.select_support_edges(point_edges) @ graph.membership
            features = torch.cat([pooled_edges.unsqueeze(-1), nodes], dim=-1)
        updated: Tensor = self.transforms[layer](features)
        flat = updated.flatten(2)
        scores = self.term_weights[layer]() * compute_similarity(flat, graph.select_sources(flat))
        if self.edge_networks:
            class_scores = self.edge_networks[layer](updated, graph.select_sources(updated))
            scores = scores + class_scores.sum(-1)
        return updated, scores
