"""The head for a support set with a single class, where `known` is the whole prediction."""

import numpy as np

from fieldshot.runtime.base.arrays import Floats, Indices, normalize_rows, sigmoid
from fieldshot.runtime.heads.calibration.calibrator import CosineCalibrator
from fieldshot.runtime.heads.calibration.related_species import RELATED_SPECIES_COUNT
from fieldshot.runtime.heads.prototype import ClassScores, apply_negative_examples
from fieldshot.runtime.models.encoder import HeadWeights

# The minimum similarity threshold depends on what the embeddings are centred on.
_MIN_THRESHOLD_UNCENTRED = 0.33
_MIN_THRESHOLD_SPECIES_CENTRED = 0.13
_MIN_THRESHOLD_UNLABELED_CENTRED = 0.14
# The crop encoder has one minimum, with or without unlabeled embeddings.
_MIN_THRESHOLD_CROPS = 0.1
# Above its minimum, the threshold is linear in the mean similarity between the examples.
_THRESHOLD_SLOPE = 0.85
_THRESHOLD_OFFSET = -0.13
# Temperature of the sigmoid that maps a similarity to `known`.
_KNOWN_TEMPERATURE = 0.04
# An unlabeled embedding below the threshold plus this margin is treated as another species.
_OUTLIER_MARGIN = 0.1
# If there are fewer such outliers, they are more likely to be poor photos of the class.
_MIN_OUTLIER_FRACTION = 0.3
_MIN_OUTLIER_COUNT = 5
_MAX_EXAMPLES = 500


class OneClassHead:
    """Thresholds a query's mean cosine to the examples, whose scale their count does not affect."""

    def __init__(
        self,
        head_weights: HeadWeights,
        embeddings: Floats,
        holdout_groups: Indices,
        negative_embeddings: Floats,
        unlabeled_embeddings: Floats | None = None,
    ) -> None:
        """Fit the centre and the threshold.

        Args:
            embeddings: (S, d) examples of the class.
            holdout_groups: (S,) group ids. Similarity within a group does not raise the threshold.
            negative_embeddings: (n, d) examples that are not of the class; may be empty.
            unlabeled_embeddings: (U, d) embeddings of any species. The dissimilar ones give the
                centre.
        """
        stride = len(embeddings) // _MAX_EXAMPLES + 1
        self.head_weights = head_weights
        self._holdout_groups = holdout_groups[::stride]
        self._examples = head_weights.adapt_embeddings(embeddings[::stride])
        self._negatives = (
            head_weights.adapt_embeddings(negative_embeddings) if len(negative_embeddings) else None
        )
        self._fallback_calibrator = None
        if not head_weights.confidence_net:
            # The thresholds were tuned for the default model's centred cosines only.
            classes = np.zeros(len(self._examples), np.int64)
            self._fallback_calibrator = CosineCalibrator(
                self._examples, classes, head_weights.settings
            )

        centre = np.zeros(embeddings.shape[1], np.float32)
        is_single_backbone = len(head_weights.settings.widths) == 1
        min_threshold = _MIN_THRESHOLD_CROPS if is_single_backbone else _MIN_THRESHOLD_UNCENTRED
        if (species_means := head_weights.species_means) is not None:
            ranking = np.argsort(-normalize_rows(species_means) @ self._examples.mean(axis=0))
            centre = species_means[ranking[:RELATED_SPECIES_COUNT]].mean(axis=0)
            min_threshold = _MIN_THRESHOLD_SPECIES_CENTRED
        self._fit_threshold(centre, min_threshold)
        if (
            unlabeled_embeddings is not None
            and len(unlabeled_embeddings)
            and head_weights.confidence_net
        ):
            if min_threshold != _MIN_THRESHOLD_CROPS:
                min_threshold = _MIN_THRESHOLD_UNLABELED_CENTRED
            self._centre_on_outliers(
                head_weights.adapt_embeddings(unlabeled_embeddings), min_threshold
            )

    def __getstate__(self) -> dict[str, object]:
        """Omit the bundle's weights. The receiving process must call `attach_weights`."""
        return {**vars(self), "head_weights": None}

    def attach_weights(self, head_weights: HeadWeights) -> None:
        """Bind an unpickled head to this process's copy of the bundle's weights."""
        self.head_weights = head_weights

    def predict_scores(self, queries: Floats) -> ClassScores:
        """Return `known` for (Q, d) `queries`, with a class probability that is always 1."""
        query_count = len(queries)
        if query_count == 1:
            # A matrix product with one row is rounded differently from one with more.
            queries = np.repeat(queries, 2, axis=0)
        queries = self.head_weights.adapt_embeddings(queries)
        nodes = self._centre_embeddings(queries)
        similarities = np.einsum("qd,d->q", nodes, self._mean)
        if self._fallback_calibrator:
            _, known = self._fallback_calibrator.predict_calibration(queries, similarities[:, None])
        else:
            known = sigmoid((similarities - self._threshold) / _KNOWN_TEMPERATURE)
        if self._negatives is not None:
            cosines = np.einsum("qd,d->q", nodes, normalize_rows(self._mean))
            negative_nodes = self._centre_embeddings(self._negatives)
            known = apply_negative_examples(known, cosines, nodes, negative_nodes)
        return ClassScores(np.ones((1, query_count, 1)), known[:query_count])

    def _centre_on_outliers(self, unlabeled: Floats, min_threshold: float) -> None:
        """Refit around the mean of the dissimilar `unlabeled` embeddings, if there are enough."""
        similarities = self._centre_embeddings(unlabeled) @ self._mean
        outliers = unlabeled[similarities < self._threshold + _OUTLIER_MARGIN]
        if len(outliers) >= max(_MIN_OUTLIER_FRACTION * len(unlabeled), _MIN_OUTLIER_COUNT):
            self._fit_threshold(outliers.mean(axis=0), min_threshold)

    def _fit_threshold(self, centre: Floats, min_threshold: float) -> None:
        """Set the (d,) `centre`, and fit the class mean and the similarity threshold around it."""
        self._centre = centre
        nodes = self._centre_embeddings(self._examples)
        is_cross_group = self._holdout_groups[:, None] != self._holdout_groups
        similarity = float((nodes @ nodes.T)[is_cross_group].mean()) if is_cross_group.any() else 0
        self._mean = nodes.mean(axis=0)
        self._threshold = max(min_threshold, _THRESHOLD_SLOPE * similarity + _THRESHOLD_OFFSET)

    def _centre_embeddings(self, embeddings: Floats) -> Floats:
        """Return (n, d) centred unit vectors in which each backbone has equal weight."""
        boundaries = np.cumsum(self.head_weights.settings.widths)[:-1]
        parts = np.split(embeddings - self._centre, boundaries, axis=1)
        return normalize_rows(np.hstack([normalize_rows(part) for part in parts]))
