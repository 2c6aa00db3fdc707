"""Transductive inference: soft k-means moves the class prototypes toward unlabeled embeddings."""

import numpy as np

from fieldshot.runtime.base.arrays import (
    EPSILON,
    Floats,
    group_rows_by_class,
    log_softmax,
    normalize_rows,
)
from fieldshot.runtime.heads.prototype import ClassScores, PrototypeHead

_ITERATION_COUNT = 5
# The maximum weight of an unlabeled embedding, relative to a support example.
_UNLABELED_WEIGHT = 0.5
# The fraction of the change in a cosine that is applied to the logit.
_UPDATE_FRACTION = 0.55
# Embeddings with a higher cosine, such as a burst's, share one weight and are excluded from each
# other's prototypes.
_DUPLICATE_COSINE = 0.75
_MIN_SQUARED_NORM = 0.1


class TransductiveHead:
    """Refines a `PrototypeHead`'s class probabilities with U unlabeled embeddings.

    `known` depends on the support set alone, so that a cluster of out-of-distribution samples
    cannot raise its own score.
    """

    def __init__(self, head: PrototypeHead, unlabeled_embeddings: Floats) -> None:
        """Fit the prototypes to (U, d) `unlabeled_embeddings`, which may be of any species."""
        self._head = head
        embeddings, classes = head.support
        support_nodes = normalize_rows(head.tuned_metric.metric.whiten(embeddings))
        self._support_sums = np.stack(
            [support_nodes[rows].sum(axis=0) for rows in group_rows_by_class(classes)]
        )
        scores, nodes = head.predict_scores_and_nodes(unlabeled_embeddings)
        self._nodes = normalize_rows(nodes)
        duplicate_cosines = self._compute_duplicate_cosines(self._nodes)
        duplicate_counts = np.maximum(np.count_nonzero(duplicate_cosines, axis=1), 1)
        weights = _UNLABELED_WEIGHT * scores.known / duplicate_counts
        initial = probabilities = scores.probabilities
        # Without this factor, a common species would capture a dissimilar rare class's prototype.
        weights = weights[:, None] * np.sqrt(initial / initial.max(axis=1, keepdims=True))
        for _ in range(_ITERATION_COUNT):
            self._assignments = (weights * probabilities).astype(np.float32)  # (U, N)
            self._class_sums = self._support_sums + self._assignments.T @ self._nodes  # (N, d)
            self._node_products = self._nodes @ self._class_sums.T  # (U, N)
            probabilities = self._update_probabilities(initial, self._nodes, duplicate_cosines)

    def predict_scores(self, queries: Floats) -> ClassScores:
        """Return the scores of (Q, d) `queries`, which may be among the unlabeled embeddings."""
        scores, nodes = self._head.predict_scores_and_nodes(queries)
        nodes = normalize_rows(nodes)
        duplicate_cosines = self._compute_duplicate_cosines(nodes)
        probabilities = self._update_probabilities(scores.probabilities, nodes, duplicate_cosines)
        return ClassScores(probabilities[None], scores.known)

    def _compute_duplicate_cosines(self, nodes: Floats) -> Floats:
        """Return (Q, U) cosines to the unlabeled nodes, zeroed except for near-duplicates."""
        cosines = nodes @ self._nodes.T
        masked: Floats = cosines * (cosines > _DUPLICATE_COSINE)
        return masked

    def _update_probabilities(
        self, probabilities: Floats, nodes: Floats, duplicate_cosines: Floats
    ) -> Floats:
        """Shift (Q, N) `probabilities` by the change in each query's cosines to the prototypes.

        The contributions of a query's near-duplicates, including itself, are removed first.
        """
        products = nodes @ self._class_sums.T
        squared_norms = np.tile(np.square(self._class_sums).sum(axis=1), (len(nodes), 1))
        rows = np.flatnonzero(duplicate_cosines.any(axis=1))
        duplicate_mask = np.sign(duplicate_cosines[rows])
        products[rows] -= duplicate_cosines[rows] @ self._assignments
        squared_norms[rows] += np.square(duplicate_mask @ self._assignments)
        squared_norms[rows] -= 2 * duplicate_mask @ (self._assignments * self._node_products)
        cosines = products / np.sqrt(np.maximum(squared_norms, _MIN_SQUARED_NORM))
        changes = cosines - nodes @ normalize_rows(self._support_sums).T
        scale = _UPDATE_FRACTION * self._head.tuned_metric.logit_scale
        updated: Floats = np.exp(log_softmax(np.log(probabilities + EPSILON) + scale * changes))
        return updated


def predict_transductively(head: PrototypeHead, queries: Floats) -> ClassScores:
    """Return the scores of (Q, d) `queries`, using the queries themselves as unlabeled data.

    The model's graph layers do this if they were trained for it, and `TransductiveHead` otherwise.
    """
    if head.head_weights.layers and head.head_weights.settings.joint:
        return head.predict_scores(queries, transductive=True)
    return TransductiveHead(head, queries).predict_scores(queries)
