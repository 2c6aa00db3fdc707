"""Calibrators, which predict each query's logit factor and `known` score."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np

from fieldshot.runtime.base.arrays import Floats, Indices, log_softmax, normalize_rows, sigmoid
from fieldshot.runtime.heads.calibration.features import ConfidenceFeatures
from fieldshot.runtime.heads.calibration.network import ConfidenceNet
from fieldshot.runtime.heads.holdout import HoldoutBatch, fit_logit_factor
from fieldshot.runtime.heads.metric import compute_class_means
from fieldshot.runtime.models.encoder import HeadWeights
from fieldshot.runtime.models.manifest import HeadSettings

# With this many held-out examples, their `known` threshold weighs as much as the network's.
_THRESHOLD_PRIOR_COUNT = 60
# Standard deviation of the prior on the log of the held-out correction to the logit factor.
_LOG_FACTOR_PRIOR_STD = 0.15
# Task difficulty saturates at this fraction of low-confidence held-out examples.
_MAX_DIFFICULTY_FRACTION = 0.3
# Temperature of the sigmoid that maps a cosine to `known`.
_KNOWN_TEMPERATURE = 0.08


class Calibrator(Protocol):
    """Predicts how far a head's output can be trusted.

    Attributes:
        low_confidence_fraction: fraction of held-out examples below the exit confidence.
        error_rate: fraction of held-out examples that are misclassified.
            Both are 1 if no example was held out.
    """

    low_confidence_fraction: float
    error_rate: float

    def predict_calibration(self, queries: Floats, cosines: Floats) -> tuple[Floats, Floats]:
        """Return (Q,) factors to multiply the logits by, and (Q,) `known` scores.

        Args:
            queries: (Q, d) adapted embeddings.
            cosines: (Q, N) layer 0 cosines to the class prototypes.
        """


class LearnedCalibrator:
    """Uses a confidence network's predictions, corrected on held-out support examples."""

    def __init__(
        self,
        network: ConfidenceNet,
        support: tuple[Floats, Indices],
        head_weights: HeadWeights,
        backbone_weight: float,
        holdout_batches: Iterable[HoldoutBatch],
    ) -> None:
        """Fit the logit factor and the `known` threshold.

        Args:
            support: (S, d) adapted embeddings and their (S,) class indices.
            backbone_weight: the last backbone's weight in the metric.
            holdout_batches: support examples, scored as if they were queries.
        """
        embeddings, classes = support
        settings = head_weights.settings
        self._network = network
        self._backbone_weight = backbone_weight
        base_factor = head_weights.logit_factor
        species_means = head_weights.species_means if settings.uses_species_means else None
        self._features = ConfidenceFeatures(embeddings, classes, settings.widths, species_means)

        logit_batches: list[Floats] = [np.zeros((0, classes.max() + 1))]
        true_classes, known_logits = classes[:0], np.zeros(0)
        for batch in holdout_batches:
            queries, query_classes = embeddings[batch.rows], classes[batch.rows]
            if batch.training_rows is None:
                inputs = self._features.compute_query_features(
                    queries, batch.cosines, backbone_weight, query_classes
                )
            else:
                rows = batch.training_rows
                fold_features = ConfidenceFeatures(
                    embeddings[rows], classes[rows], settings.widths, species_means
                )
                inputs = fold_features.compute_query_features(
                    queries, batch.cosines, backbone_weight
                )
            factors, batch_known_logits = network.predict(inputs)
            scales = base_factor * factors[:, None] * settings.logit_scale
            logit_batches.append(scales * batch.cosines)
            true_classes = np.append(true_classes, query_classes)
            known_logits = np.append(known_logits, batch_known_logits)

        logits = np.concatenate(logit_batches)
        correction, _ = fit_logit_factor(logits, true_classes, _LOG_FACTOR_PRIOR_STD)
        self._logit_factor = base_factor * correction
        task_features = self._features.compute_task_features(backbone_weight)
        self._known_threshold = network.predict_known_threshold(task_features)
        self.low_confidence_fraction = self.error_rate = 1.0
        if len(logits):
            confidences = np.exp(log_softmax(correction * logits).max(axis=1))
            is_low_confidence = confidences < settings.low_confidence
            self.low_confidence_fraction = float(is_low_confidence.mean())
            self.error_rate = float((logits.argmax(axis=1) != true_classes).mean())
            self._adjust_known_threshold(known_logits, settings)

    def predict_calibration(self, queries: Floats, cosines: Floats) -> tuple[Floats, Floats]:
        """Return (Q,) logit factors and (Q,) `known` scores, as `Calibrator` specifies."""
        inputs = self._features.compute_query_features(queries, cosines, self._backbone_weight)
        factors, known_logits = self._network.predict(inputs)
        return self._logit_factor * factors, sigmoid(known_logits - self._known_threshold)

    def _adjust_known_threshold(self, known_logits: Floats, settings: HeadSettings) -> None:
        """Move the threshold toward the held-out quantile that gives the target recall."""
        # Among similar species, the last few points of recall admit very many negatives.
        difficulty = min(self.low_confidence_fraction / _MAX_DIFFICULTY_FRACTION, 1)
        target_recall = settings.target_recall - settings.hard_task_recall_drop * difficulty
        # This quantile gives an unbiased recall for any number of examples.
        count = len(known_logits)
        rank = (1 - target_recall) * (count + 1) - 1
        quantile = float(np.interp(rank, np.arange(count), np.sort(known_logits)))
        difference = quantile - self._known_threshold
        self._known_threshold += difference * count / (count + _THRESHOLD_PRIOR_COUNT)


class CosineCalibrator:
    """For a model with no confidence network: `known` follows the cosine to the nearest mean."""

    low_confidence_fraction = 1.0
    error_rate = 1.0

    def __init__(self, embeddings: Floats, classes: Indices, settings: HeadSettings) -> None:
        self._class_means = compute_class_means(normalize_rows(embeddings), classes)
        self._threshold = settings.known_cosine

    def predict_calibration(self, queries: Floats, cosines: Floats) -> tuple[Floats, Floats]:
        """Return (Q,) logit factors of 1 and (Q,) `known` scores. `cosines` is not used."""
        # Unlike @, einsum starts no BLAS threads that would compete with the worker threads.
        similarities = np.einsum("cd,qd->qc", self._class_means, normalize_rows(queries))
        known = sigmoid((similarities.max(axis=1) - self._threshold) / _KNOWN_TEMPERATURE)
        return np.ones(len(queries)), known
