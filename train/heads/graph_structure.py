"""The connectivity of an episode's graph. `base` defines the shape symbols."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from fieldshot.train.heads.base import HeadInputs
from fieldshot.train.heads.metric import compute_class_logits


class GraphStructure:
    """The nodes of a batch of episodes, and which of them exchange messages.

    An edge matrix (B, T, C) has a row for each node and a column for each source of messages.
    The sources are the supports, so no node receives a message from a query. In joint mode, all
    T nodes are sources.
    """

    def __init__(self, inputs: HeadInputs, joint: bool) -> None:
        self.joint = joint
        self.support_weights = inputs.support_weights
        self.membership = (inputs.support_weights > 0).float()  # (B, S, N)
        self.nodes = torch.cat([inputs.support_nodes, inputs.query_nodes], dim=1)
        self._inputs = inputs
        self._support_count = inputs.support_weights.shape[1]
        # (B, 1 or T, C). Every class has the same total weight, whatever its number of photos.
        self.edge_weights = inputs.support_weights.sum(-1).unsqueeze(1)
        if joint:
            query_weights = torch.ones_like(inputs.queries[:, None, :, 0])
            self.edge_weights = torch.cat([self.edge_weights, query_weights], 2)
            index = torch.arange(self.nodes.shape[1], device=self.nodes.device)
            # Only supports have self-loops.
            has_edge = (index[:, None] != index) | (index < self._support_count)
            self.edge_weights = self.edge_weights * has_edge

    @property
    def node_types(self) -> Tensor:
        """(B, T, 2): a one-hot encoding of whether each node is a support or a query."""
        supports, queries = self._inputs.support_nodes[..., :1], self._inputs.query_nodes[..., :1]
        is_query = torch.cat([torch.zeros_like(supports), torch.ones_like(queries)], dim=1)
        return torch.cat([1 - is_query, is_query], dim=2)

    def select_sources(self, values: Tensor) -> Tensor:
        """Return the source nodes' rows (B, C, ...) of per-node `values` (B, T, ...)."""
        return values if self.joint else values[:, : self._support_count]

    def select_queries(self, values: Tensor) -> Tensor:
        """Return the queries' rows (B, Q, ...) of per-node `values` (B, T, ...)."""
        return values[:, self._support_count :]

    def select_support_edges(self, edges: Tensor) -> Tensor:
        """Return the supports' columns (B, rows, S) of `edges` (B, rows, C)."""
        return edges[:, :, : self._support_count] if self.joint else edges

    def compute_initial_edges(self, distance: str) -> Tensor:
        """Return layer 0's edges (B, T, C). An edge to a support is the similarity to its class."""
        inputs, nodes = self._inputs, functional.normalize(self.nodes, dim=-1)
        if distance == "manhattan":
            class_scores = compute_similarity(nodes, inputs.prototypes, distance)
        else:
            class_scores = compute_class_logits(self.nodes, inputs.prototypes, inputs.offsets)
        edges = class_scores @ self.membership.transpose(1, 2)
        if self.joint:
            query_edges = compute_similarity(nodes, self.select_queries(nodes), distance)
            edges = torch.cat([edges, query_edges], dim=2)
        return edges


def compute_similarity(rows: Tensor, columns: Tensor, distance: str = "euclidean") -> Tensor:
    """Return 1 minus the scaled distance (B, R, C) of `rows` (B, R, d) to `columns` (B, C, d).

    The scaling suits unit vectors, for which the Euclidean variant equals the cosine.
    """
    if distance == "manhattan":
        distances = (rows.unsqueeze(2) - columns.unsqueeze(1)).abs().sum(-1)
        return 1 - distances / math.sqrt(rows.shape[-1])
    squared_norms = rows.square().sum(-1).unsqueeze(2) + columns.square().sum(-1).unsqueeze(1)
    return 1 + rows @ columns.transpose(1, 2) - squared_norms / 2
