"""WPGN: a point graph and a word graph that update each other.

Equation numbers are the WPGN paper's. `base` defines the shape symbols.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fieldshot.train.heads.activations import build_activation
from fieldshot.train.heads.aggregation import MessageAggregator, MessageGate
from fieldshot.train.heads.auxiliary_graphs import DistributionGraph, WordGraph
from fieldshot.train.heads.base import (
    Head,
    HeadInputs,
    HeadOutputs,
    compute_class_loss,
    sum_layer_losses,
)
from fieldshot.train.heads.edge_networks import EdgeNetwork
from fieldshot.train.heads.graph_structure import GraphStructure, compute_similarity
from fieldshot.train.heads.modules import NodeNorm, PositiveScalars, build_projection
from fieldshot.train.settings import Settings

_EARLY_LAYER_LOSS_WEIGHT = 0.2
# Masks an edge. Unlike negative infinity, it survives subtraction and FP16.
_MASKED_LOGIT = -1e4


class WPGN(Head):
    """The WPGN head or, with learned edges and a distribution graph, its baseline DPGN."""

    def __init__(self, settings: Settings, width: int) -> None:
        super().__init__()
        self._settings = settings
        layer_count = settings.layers
        self.projection, width = build_projection(width, settings.matrices)
        self.transforms = nn.ModuleList(
            nn.Sequential(
                nn.Linear(2 * width, width, bias=False),
                NodeNorm(width),
                build_activation(settings.activation, width),
            )
            if settings.matrices
            else MessageAggregator(1)
            for _ in range(layer_count)
        )
        self.edge_networks = nn.ModuleList(
            EdgeNetwork(width) for _ in range(layer_count if settings.edge_networks else 0)
        )
        # Small gates, and small logit scales after layer 0, make the untrained head a metric one.
        gate_count = layer_count if settings.matrices else 0
        self.gates = nn.Parameter(torch.full((gate_count,), 0.1 * width**-0.5))
        self.message_gate = None if settings.matrices else MessageGate()
        self.logit_scales = PositiveScalars([5.0] + [0.3] * layer_count)
        self.auxiliary_graph: nn.Module | None = None
        if settings.method == "dpgn":
            self.auxiliary_graph = DistributionGraph(layer_count, settings.edge_networks)
        elif settings.has_word_graph:
            self.auxiliary_graph = WordGraph(layer_count, settings.activation, settings.matrices)

    def initialize_as_metric(self, logit_scale: float) -> None:
        """Reset the scales so that the untrained head approximates layer 0 at `logit_scale`."""
        later_scale = 0.05 if self._settings.matrices else 1
        self.logit_scales = PositiveScalars([logit_scale] + [later_scale] * self._settings.layers)

    def forward(self, inputs: HeadInputs) -> HeadOutputs:
        """Classify the queries by alternating updates of the point and auxiliary graphs."""
        graph = GraphStructure(inputs, self._settings.joint)
        distance, logit_scales = self._settings.distance, self.logit_scales()
        # Eq. 2 and 10 multiply edges from layer to layer; their logarithms are added instead.
        log_prior = _compute_masked_log(graph.edge_weights)
        initial_edges = graph.compute_initial_edges(distance)
        point_logits = log_prior + logit_scales[0] * initial_edges
        auxiliary_logits = log_prior
        gate_logits: Tensor | int = 0
        if self.message_gate:
            gate_logits = _compute_masked_log(self.message_gate(graph, initial_edges)) - log_prior
        nodes = self.projection(functional.normalize(graph.nodes, dim=-1))
        auxiliary_nodes = None
        predictions, auxiliary_predictions, query_edges = [], [], []
        for layer in range(self._settings.layers + 1):
            if layer:
                # Eq. 14, W2P.
                attention_logits = auxiliary_logits if self.auxiliary_graph else point_logits
                attention = (attention_logits + gate_logits).softmax(-1)
                messages = attention @ graph.select_sources(nodes)
                nodes = self._update_nodes(layer - 1, graph, nodes, messages)
                point_logits = point_logits + logit_scales[layer] * compute_similarity(
                    nodes, graph.select_sources(nodes), distance
                )
                if self.edge_networks:
                    edge_network = self.edge_networks[layer - 1]
                    point_logits = point_logits + edge_network(nodes, graph.select_sources(nodes))
            point_edges = point_logits.softmax(-1)
            predictions.append(_compute_log_probabilities(graph, point_logits))
            query_edges.append(graph.select_queries(point_edges))
            if self.auxiliary_graph:
                class_probabilities = torch.cat([graph.membership, predictions[-1].exp()], dim=1)
                auxiliary_nodes, scores = self.auxiliary_graph(
                    layer, inputs, graph, class_probabilities, point_edges, auxiliary_nodes
                )
                auxiliary_logits = auxiliary_logits + scores
                auxiliary_predictions.append(_compute_log_probabilities(graph, auxiliary_logits))
        loss_inputs = (torch.stack(auxiliary_predictions),) if self.auxiliary_graph else ()
        return HeadOutputs(torch.stack(predictions), torch.stack(query_edges), nodes, loss_inputs)

    def _update_nodes(
        self, index: int, graph: GraphStructure, nodes: Tensor, messages: Tensor
    ) -> Tensor:
        if not self._settings.matrices:
            aggregated: Tensor = self.transforms[index](graph, nodes, messages)
            return aggregated
        update = self.transforms[index](torch.cat([messages, nodes], dim=-1))
        return functional.normalize(nodes + self.gates[index] * update, dim=-1)

    def compute_loss(
        self, outputs: HeadOutputs, support_classes: Tensor, query_classes: Tensor
    ) -> Tensor:
        """Return both graphs' weighted cross-entropy, summed over the layers (eq. 19-22)."""
        losses = compute_class_loss(outputs.log_probabilities, query_classes)
        if outputs.loss_inputs:
            point_weight = self._settings.point_weight
            auxiliary_losses = compute_class_loss(outputs.loss_inputs[0], query_classes)
            losses = point_weight * losses + (1 - point_weight) * auxiliary_losses
        return sum_layer_losses(losses, _EARLY_LAYER_LOSS_WEIGHT)


def _compute_masked_log(weights: Tensor) -> Tensor:
    return torch.where(weights > 0, weights.clamp(1e-6).log(), _MASKED_LOGIT)


def _compute_log_probabilities(graph: GraphStructure, edge_logits: Tensor) -> Tensor:
    """Return the log of each query's edge mass by class (B, Q, N), from (B, T, C); eq. 18, 20."""
    edges = graph.select_support_edges(graph.select_queries(edge_logits)).softmax(-1)
    return (edges @ graph.membership + 1e-20).log()
