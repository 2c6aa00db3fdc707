"""Node updates without weight matrices, which overfit the training classes on frozen features."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fieldshot.train.heads.graph_structure import GraphStructure
from fieldshot.train.heads.modules import SCALAR_LR_MULTIPLIER, PositiveScalars


class MessageAggregator(nn.Module):
    """Adds each message to its node with a scalar weight, learned separately by node type."""

    def __init__(self, message_count: int) -> None:
        super().__init__()
        self.message_weights = nn.Parameter(torch.zeros(2, message_count))

    def forward(self, graph: GraphStructure, nodes: Tensor, *messages: Tensor) -> Tensor:
        """Return the L2-normalized weighted sum of `nodes` and `messages`, each (B, T, d)."""
        weights = SCALAR_LR_MULTIPLIER * (graph.node_types @ self.message_weights)
        for index, message in enumerate(messages):
            nodes = nodes + weights[..., index, None] * message
        return functional.normalize(nodes, dim=-1)


class MessageGate(nn.Module):
    """Attenuates messages from queries that resemble no class, and may be out of distribution."""

    def __init__(self) -> None:
        super().__init__()
        self.slope = PositiveScalars(10.0)
        self.threshold = nn.Parameter(torch.tensor(0.03))

    def forward(self, graph: GraphStructure, initial_edges: Tensor) -> Tensor:
        """Return source weights (B, 1 or T, C) from layer 0's edges (B, T, C). A support's is 1."""
        max_similarity = graph.select_support_edges(initial_edges).amax(-1)
        gate = (self.slope() * (max_similarity - SCALAR_LR_MULTIPLIER * self.threshold)).sigmoid()
        node_weights = graph.node_types[..., 0] + graph.node_types[..., 1] * gate
        return graph.select_sources(node_weights).unsqueeze(1) * (graph.edge_weights > 0)
