"""Ranking of candidate embeddings by their similarity to a few examples, for `search`."""

from collections.abc import Iterable

import numpy as np

from fieldshot.runtime.base.arrays import Floats, normalize_rows
from fieldshot.runtime.heads.calibration.features import ConfidenceFeatures
from fieldshot.runtime.heads.calibration.network import ConfidenceNet
from fieldshot.runtime.models.encoder import HeadWeights

# This many candidates are enough to estimate their covariance.
RANKING_SAMPLE_SIZE = 1000

# A smaller sample gives neither a centre nor a backbone weight.
_MIN_SAMPLE_SIZE = 3
# Only this fraction of the sample's mean is subtracted, as most candidates may be matches.
_CENTRING_FRACTION = 0.8
# The ridge, as a multiple of the mean variance.
_RIDGE_FACTOR = 30
_MIN_VARIANCE = 1e-4
# The remaining directions have far less variance than the ridge.
_WHITENING_RANK = 128
# The nearest-neighbour graph has about this many top candidates, and as many examples, at most.
_MAX_GRAPH_NODES = 1000
_NEIGHBOUR_COUNT = 4
_SMOOTHING_ITERATIONS = 2
# Subtracted from the score of a box with a detection confidence of 0.
_MAX_DETECTION_PENALTY = 0.15


class SimilarityRanker:
    """Scores candidates by cosine, after shrinking their mean and their principal components."""

    def __init__(self, head_weights: HeadWeights, examples: Floats, sample: Floats) -> None:
        """Fit the whitening.

        Args:
            examples: (S, d) embeddings of the species to search for.
            sample: (n, d) embeddings sampled from the candidates.
        """
        self._head_weights = head_weights
        widths, weights = head_weights.settings.widths, head_weights.settings.weightings[0]
        sample = head_weights.adapt_embeddings(sample)
        is_large_enough = len(sample) >= _MIN_SAMPLE_SIZE
        if len(widths) > 1 and head_weights.confidence_net and is_large_enough:
            # Nearly any two candidates can be treated as two classes.
            features = ConfidenceFeatures(sample, np.arange(len(sample)), widths)
            network = ConfidenceNet.from_bytes(head_weights.confidence_net)
            weights = [1, network.predict_backbone_weight(features.compute_weighting_features())]
        self._scale = np.repeat(weights, widths).astype(np.float32)
        sample = sample * self._scale
        self._centre = sample.mean(axis=0) * (_CENTRING_FRACTION if is_large_enough else 0)
        residuals = sample - sample.mean(axis=0)
        variances, eigenvectors = np.linalg.eigh(residuals @ residuals.T)
        dimension_count = min(sample.shape[1], 4 * len(sample))
        ridge = _RIDGE_FACTOR * variances.sum() / dimension_count + _MIN_VARIANCE
        variances = variances.clip(_MIN_VARIANCE)
        shrinkage = np.sqrt((1 - np.sqrt(ridge / (variances + ridge))) / variances)
        self._directions = residuals.T @ (eigenvectors * shrinkage)[:, -_WHITENING_RANK:]
        stride = len(examples) // _MAX_GRAPH_NODES + 1
        self._example_nodes = self._whiten_embeddings(examples[::stride])

    def compute_scores(self, batches: Iterable[Floats]) -> Floats:
        """Return one score from -1 to 1 for each candidate in the (n, d) `batches`, in order.

        A score starts as the mean cosine to the examples. The top scores are then averaged with
        those of their nearest neighbours, because candidates of one species form a cluster.
        """
        example_mean = self._example_nodes.mean(axis=0)
        scores, top_rows, top_nodes = np.zeros(0), np.zeros(0, int), self._example_nodes[:0]
        for nodes in map(self._whiten_embeddings, batches):
            top_rows = np.append(top_rows, len(scores) + np.arange(len(nodes)))
            scores = np.append(scores, nodes @ example_mean)
            order = np.argsort(-scores[top_rows], kind="stable")[:_MAX_GRAPH_NODES]
            top_rows, top_nodes = top_rows[order], np.vstack([top_nodes, nodes])[order]
        example_scores = np.full(len(self._example_nodes), example_mean @ example_mean)
        smoothed = _smooth_over_neighbours(
            np.vstack([top_nodes, self._example_nodes]), np.append(scores[top_rows], example_scores)
        )
        scores[top_rows] = smoothed[: len(top_rows)]
        return scores

    def _whiten_embeddings(self, embeddings: Floats) -> Floats:
        centred = self._head_weights.adapt_embeddings(embeddings) * self._scale - self._centre
        return normalize_rows(centred - centred @ self._directions @ self._directions.T)


def apply_detection_penalty(scores: Floats, detection_confidences: Floats) -> Floats:
    """Return (n,) `scores`, lowered for low-confidence boxes so that they rank later but remain."""
    penalized: Floats = scores - _MAX_DETECTION_PENALTY * (1 - detection_confidences)
    return penalized.clip(min=-1)


def _smooth_over_neighbours(nodes: Floats, scores: Floats) -> Floats:
    """Return (n,) `scores` diffused over the nearest-neighbour graph of (n, d) unit `nodes`."""
    cosines = nodes @ nodes.T
    np.fill_diagonal(cosines, -1)
    neighbours = np.argsort(-cosines, axis=1, kind="stable")[:, :_NEIGHBOUR_COUNT]
    weights = np.take_along_axis(cosines, neighbours, axis=1).clip(0)
    total_weights = 1 + weights.sum(axis=1)
    smoothed = scores
    for _ in range(_SMOOTHING_ITERATIONS):
        smoothed = (scores + (weights * smoothed[neighbours]).sum(axis=1)) / total_weights
    return smoothed
