"""Inference with a bundle's trained graph layers on one support set."""

from dataclasses import dataclass

import numpy as np

from fieldshot.runtime.backends import Session
from fieldshot.runtime.base.arrays import Floats, Indices, group_rows_by_class
from fieldshot.runtime.heads.metric import MahalanobisMetric
from fieldshot.runtime.heads.names.semantics import ClassSemantics
from fieldshot.runtime.heads.nodes import compute_class_nodes


@dataclass(frozen=True)
class GraphTrace:
    """The outputs of one forward pass through the graph layers."""

    log_probabilities: Floats  # (layers, Q, N)
    edges: Floats  # (layers, Q, support nodes)
    nodes: Floats  # (support nodes + Q, width)
    node_classes: Indices  # (support nodes,)


class SupportGraph:
    """A support set, reduced to a bounded number of graph nodes per class."""

    def __init__(
        self,
        metric: MahalanobisMetric,
        embeddings: Floats,
        classes: Indices,
        semantics: ClassSemantics,
    ) -> None:
        self._semantics = semantics
        self._prototypes = metric.prototypes
        self._prototype_offsets = metric.prototype_offsets
        clusters = [compute_class_nodes(embeddings[rows]) for rows in group_rows_by_class(classes)]
        node_counts = [len(centroids) for centroids, _ in clusters]
        self._node_classes = np.repeat(np.arange(len(clusters)), node_counts)
        self._centroids = np.concatenate([centroids for centroids, _ in clusters])
        self._node_weights = np.concatenate([weights for _, weights in clusters])
        self._nodes = metric.whiten(self._centroids)

    def build_inputs(
        self, queries: Floats, query_nodes: Floats, class_indices: Indices
    ) -> dict[str, Floats]:
        """Return the graph's input tensors by name.

        Args:
            queries: (Q, d) adapted embeddings.
            query_nodes: (Q, d) the same embeddings, whitened.
            class_indices: the classes to choose among, in the order of the output columns.
        """
        membership = self._node_classes[:, None] == class_indices
        rows = np.flatnonzero(membership.any(axis=1))
        return {
            "support": self._centroids[rows],
            "queries": queries,
            "support_nodes": self._nodes[rows],
            "query_nodes": query_nodes,
            "shares": membership[rows] * self._node_weights[rows, None],
            "prototypes": self._prototypes[class_indices],
            "offsets": self._prototype_offsets[None, class_indices],
            "words": self._semantics.word_vectors[class_indices],
            "kinship": self._semantics.compute_path_similarity(class_indices),
        }


class GraphLayers:
    """An inference session of the graph layers, bound to a support graph."""

    def __init__(self, session: Session, graph: SupportGraph, embedding_width: int) -> None:
        self.session = session
        self._graph = graph
        dummy_query = np.ones((1, embedding_width), np.float32)
        trace = self.run_layers(dummy_query, dummy_query, np.arange(2))
        self.layer_count = len(trace.log_probabilities)

    def __getstate__(self) -> dict[str, object]:
        """Omit the session, which cannot be pickled."""
        return {**vars(self), "session": None}

    def run_layers(
        self, queries: Floats, query_nodes: Floats, class_indices: Indices
    ) -> GraphTrace:
        """Run one forward pass. The arguments are those of `SupportGraph.build_inputs`."""
        inputs = self._graph.build_inputs(queries, query_nodes, class_indices)
        log_probabilities, edges, nodes = self.session.run(inputs)
        node_classes = class_indices[inputs["shares"].argmax(axis=1)]
        return GraphTrace(log_probabilities, edges[:, :, : len(node_classes)], nodes, node_classes)
