"""ESMC: an edge-labelling graph (Zone I) and a graph of its edges (Zone II).

Equation numbers are the ESMC paper's. `base` defines the shape symbols.
"""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from fieldshot.train.heads.aggregation import MessageAggregator, MessageGate
from fieldshot.train.heads.base import (
    Head,
    HeadInputs,
    HeadOutputs,
    compute_class_loss,
    sum_layer_losses,
)
from fieldshot.train.heads.graph_structure import GraphStructure, compute_similarity
from fieldshot.train.heads.modules import PositiveScalars, build_mlp, build_projection
from fieldshot.train.settings import Settings

_NODE_WIDTH = 96
_EARLY_LAYER_LOSS_WEIGHT = 0.5
_ZONE_TWO_LOSS_WEIGHT = 0.1
_INITIAL_METRIC_GAIN = 4.0
_EPSILON = 1e-6


class ESMC(Head):
    """The ESMC head, or without Zone II its baseline EGNN. Edges are logits of "same class"."""

    def __init__(self, settings: Settings, width: int) -> None:
        super().__init__()
        self._settings = settings
        self.projection, width = build_projection(width, settings.matrices)
        layer_count = settings.layers
        memory_count = layer_count if settings.method == "esmc" else 0
        build_node_update = partial(_NodeUpdate, use_matrices=settings.matrices)
        input_widths = [width] + [_NODE_WIDTH] * (layer_count - 1)
        self.node_updates = nn.ModuleList(map(build_node_update, input_widths))
        self.edge_updates = nn.ModuleList(
            _EdgeUpdate(settings.matrices) for _ in range(layer_count)
        )
        self.message_gate = None if settings.matrices else MessageGate()
        self.memories = nn.ModuleList(_MemoryUpdate() for _ in range(memory_count))
        # The last layer has no fusion, because nothing would read its output.
        self.fusions = nn.ModuleList(
            build_node_update(_NODE_WIDTH) for _ in range(memory_count - 1)
        )
        initial_gains = [_INITIAL_METRIC_GAIN] + [1.0] * (layer_count - 1)
        self.metric_gains = PositiveScalars(initial_gains) if settings.metric_start else None
        self.logit_scales = PositiveScalars([1.0] * (layer_count + 1))

    def initialize_as_metric(self, logit_scale: float) -> None:
        """Reset the scales so that the untrained head approximates layer 0 at `logit_scale`."""
        layer_count = self._settings.layers
        self.metric_gains = PositiveScalars([_INITIAL_METRIC_GAIN] + [0.01] * (layer_count - 1))
        self.logit_scales = PositiveScalars(
            [logit_scale / _INITIAL_METRIC_GAIN] * (layer_count + 1)
        )

    def forward(self, inputs: HeadInputs) -> HeadOutputs:
        """Classify the queries by alternating node, edge and Zone II updates."""
        graph = GraphStructure(inputs, self._settings.joint)
        weights = graph.select_queries(graph.edge_weights) if graph.joint else graph.edge_weights
        nodes = self.projection(functional.normalize(graph.nodes, dim=-1))
        initial_edges = graph.compute_initial_edges(self._settings.distance)
        source_weights = (
            self.message_gate(graph, initial_edges) if self.message_gate else graph.edge_weights
        )
        query_edges = graph.select_queries(initial_edges)
        row_means = (query_edges * weights).sum(-1, keepdim=True) / weights.sum(-1, keepdim=True)
        metric_logits = query_edges - row_means
        # Eq. 1 and 4: an edge that touches a query starts at 0.5.
        logits = torch.zeros_like(metric_logits)
        edges = memory = _build_edge_matrix(graph, logits)
        zone_one = [_INITIAL_METRIC_GAIN * metric_logits if self.metric_gains else logits]
        zone_two = []
        for layer in range(self._settings.layers):
            nodes = self.node_updates[layer](graph, nodes, edges, source_weights)
            metric_term = self.metric_gains()[layer] * metric_logits if self.metric_gains else 0
            logits = self.edge_updates[layer](graph, nodes, logits, weights, metric_term)
            edges = _build_edge_matrix(graph, logits)
            zone_one.append(logits)
            if self.memories:
                zone_two.append(self.memories[layer](graph, edges, memory))
                memory = _build_edge_matrix(graph, zone_two[-1])
            if layer < len(self.fusions):
                nodes = self.fusions[layer](graph, nodes, memory, source_weights)
        logit_scales = self.logit_scales().view(-1, 1, 1, 1)
        scores = torch.stack([_compute_class_scores(graph, logits) for logits in zone_one])
        zone_logits = [torch.stack(zone) for zone in (zone_one[1:], zone_two) if zone]
        return HeadOutputs(
            log_probabilities=(logit_scales * scores).log_softmax(-1),
            edges=torch.stack(zone_one).sigmoid(),
            nodes=nodes,
            loss_inputs=(weights, *zone_logits),
        )

    def compute_loss(
        self, outputs: HeadOutputs, support_classes: Tensor, query_classes: Tensor
    ) -> Tensor:
        """Return the class loss plus the edge losses of eq. 8-10.

        Same-class and different-class edges have equal total weight.
        """
        edge_weights, *zone_logits = outputs.loss_inputs
        source_classes = support_classes
        if self._settings.joint:
            source_classes = torch.cat([support_classes, query_classes], dim=1)
        targets = (query_classes.unsqueeze(2) == source_classes.unsqueeze(1)).float()
        positives, negatives = targets * edge_weights, (1 - targets) * edge_weights
        balanced_weights = positives / positives.sum() + negatives / negatives.sum()
        loss = compute_class_loss(outputs.log_probabilities, query_classes).mean()
        for logits, zone_weight in zip(zone_logits, (1, _ZONE_TWO_LOSS_WEIGHT), strict=False):
            edge_losses = functional.binary_cross_entropy_with_logits(
                logits, targets.expand_as(logits), reduction="none"
            )
            layer_losses = (edge_losses * balanced_weights).sum((1, 2, 3))
            loss = loss + zone_weight * sum_layer_losses(layer_losses, _EARLY_LAYER_LOSS_WEIGHT)
        return loss


class _NodeUpdate(nn.Module):
    """Eq. 3 and 7: combines a node with the means of its intra-class and inter-class sources."""

    def __init__(self, input_width: int, use_matrices: bool) -> None:
        super().__init__()
        self.net = (
            build_mlp(3 * input_width, 2 * _NODE_WIDTH, _NODE_WIDTH)
            if use_matrices
            else MessageAggregator(2)
        )

    def forward(
        self, graph: GraphStructure, nodes: Tensor, edges: Tensor, source_weights: Tensor
    ) -> Tensor:
        # One product for both means: TensorRT fails when it fuses two that have dynamic shapes.
        weights = torch.stack([edges, 1 - edges]) * source_weights
        intra_class, inter_class = (
            weights / (weights.sum(-1, keepdim=True) + _EPSILON) @ graph.select_sources(nodes)
        ).unbind()
        if isinstance(self.net, MessageAggregator):
            updated: Tensor = self.net(graph, nodes, intra_class, inter_class)
        else:
            updated = self.net(torch.cat([nodes, intra_class, inter_class], -1))
        return updated


class _EdgeUpdate(nn.Module):
    """Eq. 2: updates the queries' edge logits (B, Q, C) from the similarity of the nodes."""

    def __init__(self, use_matrices: bool) -> None:
        super().__init__()
        self.slope = None if use_matrices else PositiveScalars(0.5)
        if use_matrices:
            width = _NODE_WIDTH
            self.net = build_mlp(width, 2 * width, 2 * width, width, width)
            self.output = nn.Linear(width, 1)
            # Near-zero weights make the untrained head rank classes as the metric does.
            nn.init.normal_(self.output.weight, std=1e-3)

    def forward(
        self,
        graph: GraphStructure,
        nodes: Tensor,
        logits: Tensor,
        edge_weights: Tensor,
        metric_term: Tensor | int,
    ) -> Tensor:
        queries, sources = graph.select_queries(nodes), graph.select_sources(nodes)
        if self.slope:
            similarity: Tensor = self.slope() * compute_similarity(queries, sources) + metric_term
        else:
            differences = (queries.unsqueeze(2) - sources.unsqueeze(1)).abs()
            similarity = self.output(self.net(differences)).squeeze(-1) + metric_term

        def compute_log_normalizer(sign: int) -> Tensor:
            """Return the log divisor that preserves row sums of intra- (1) or inter-class (-1)."""
            old_edges = edge_weights * (sign * logits).sigmoid()
            new_sums = (old_edges * (sign * similarity).sigmoid()).sum(-1, keepdim=True)
            return ((new_sums + _EPSILON) / (old_edges.sum(-1, keepdim=True) + _EPSILON)).log()

        return logits + similarity - compute_log_normalizer(1) + compute_log_normalizer(-1)


class _MemoryUpdate(nn.Module):
    """Eq. 5-6: new Zone II logits from this layer's Zone I edges and the previous Zone II edges."""

    def __init__(self) -> None:
        super().__init__()
        self.mix = nn.Linear(2, 4, bias=False)
        self.slope = PositiveScalars(8.0)
        self.threshold = nn.Parameter(torch.tensor(0.5))

    def forward(self, graph: GraphStructure, edges: Tensor, memory: Tensor) -> Tensor:
        class_edges = [
            graph.select_support_edges(zone) @ graph.support_weights for zone in (edges, memory)
        ]
        features = functional.leaky_relu(self.mix(torch.stack(class_edges, dim=-1))).flatten(2)
        features = functional.normalize(features, dim=-1)
        cosines = compute_similarity(graph.select_queries(features), graph.select_sources(features))
        logits: Tensor = self.slope() * (cosines - self.threshold)
        return logits


def _build_edge_matrix(graph: GraphStructure, query_logits: Tensor) -> Tensor:
    """Return all edges (B, T, C) from the queries' (B, Q, C). Labels fix those among supports."""
    query_rows = query_logits.sigmoid()
    support_rows = graph.membership @ graph.membership.transpose(1, 2)
    if graph.joint:
        query_columns = graph.select_support_edges(query_rows).transpose(1, 2)
        support_rows = torch.cat([support_rows, query_columns], dim=2)
    return torch.cat([support_rows, query_rows], dim=1)


def _compute_class_scores(graph: GraphStructure, query_logits: Tensor) -> Tensor:
    """Return the logit of each query's mean edge to each class (B, Q, N), from (B, Q, C)."""
    logits = graph.select_support_edges(query_logits)
    intra_class, inter_class = (
        ((sign * logits).sigmoid() @ graph.support_weights + 1e-12).log() for sign in (1, -1)
    )
    return intra_class - inter_class
