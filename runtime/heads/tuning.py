"""Selection of the backbone weights and the logit scale by leave-one-out on the support set."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fieldshot.runtime.base.arrays import Floats, Indices
from fieldshot.runtime.heads.calibration.features import ConfidenceFeatures
from fieldshot.runtime.heads.calibration.network import ConfidenceNet
from fieldshot.runtime.heads.holdout import fit_logit_factor, score_leave_one_out
from fieldshot.runtime.heads.metric import MahalanobisMetric, fit_metric, sample_holdout_rows
from fieldshot.runtime.models.manifest import HeadSettings

# Log-normal priors, which keep a few examples from moving the parameters far.
_LOG_WEIGHT_PRIOR_STD = 0.6
_LOG_SCALE_PRIOR_STD = 0.25
# Candidate multiples of the backbone weight that the confidence network predicts.
_WEIGHT_MULTIPLIERS = (1, 0.55, 1.8)
# Each candidate weighting costs a fit, so a larger support set is subsampled to about this size.
_TUNING_SAMPLE_SIZE = 400
# The subsample's limit on examples per class is never below this.
_MIN_TUNING_SHOT_LIMIT = 10


@dataclass(frozen=True)
class TunedMetric:
    """A fitted metric, with its weight for each backbone and its inverse temperature."""

    metric: MahalanobisMetric
    weights: list[float]
    logit_scale: float


def tune_metric(embeddings: Floats, classes: Indices, settings: HeadSettings) -> TunedMetric:
    """Fit a metric with the best of `settings.weightings`, and the best logit scale.

    Args:
        embeddings: (S, d) support embeddings.
        classes: (S,) class indices. If every class has one example, the defaults are kept.
    """
    rows = _sample_tuning_rows(classes)
    weights = settings.weightings[0]
    if len(rows) and len(settings.weightings) > 1:
        sample, sample_classes = embeddings[rows], np.unique(classes[rows], return_inverse=True)[1]
        candidates = (
            _evaluate_weights(sample, sample_classes, settings, candidate_weights)
            for candidate_weights in settings.weightings
        )
        best, _ = min(candidates, key=lambda candidate: candidate[1])
        if len(rows) == len(classes):
            return best
        weights = best.weights
    return _evaluate_weights(embeddings, classes, settings, weights)[0]


def tune_metric_with_network(
    embeddings: Floats, classes: Indices, settings: HeadSettings, network: ConfidenceNet
) -> TunedMetric:
    """Run `tune_metric` on backbone weights near the one that `network` predicts.

    The logit scale stays at `settings.logit_scale`, because the calibrator corrects it.
    """
    if len(settings.widths) > 1:
        features = ConfidenceFeatures(embeddings, classes, settings.widths)
        weight = network.predict_backbone_weight(features.compute_weighting_features())
        weightings = [[1, weight * multiplier] for multiplier in _WEIGHT_MULTIPLIERS]
        settings = replace(settings, weightings=weightings)
    return replace(tune_metric(embeddings, classes, settings), logit_scale=settings.logit_scale)


def fit_weighted_metric(
    embeddings: Floats, classes: Indices, settings: HeadSettings, weights: list[float]
) -> MahalanobisMetric:
    """Fit a metric with the given backbone `weights`, and the other options from `settings`."""
    return fit_metric(
        embeddings,
        classes,
        settings.widths,
        weights,
        whiten=settings.whiten,
        centre_prior=settings.centre_prior,
    )


def _evaluate_weights(
    embeddings: Floats, classes: Indices, settings: HeadSettings, weights: list[float]
) -> tuple[TunedMetric, float]:
    """Return the fit with the best logit scale, and its held-out log loss plus the priors."""
    metric = fit_weighted_metric(embeddings, classes, settings, weights)
    rows = sample_holdout_rows(classes)
    logits = settings.logit_scale * score_leave_one_out(metric, embeddings, classes, rows)
    factor, loss = fit_logit_factor(logits, classes[rows], _LOG_SCALE_PRIOR_STD)
    log_ratios = np.log(np.divide(weights, settings.weightings[0]))
    loss += float(np.square(log_ratios / _LOG_WEIGHT_PRIOR_STD).sum()) / 2
    return TunedMetric(metric, weights, factor * settings.logit_scale), loss


def _sample_tuning_rows(classes: Indices) -> Indices:
    """Return the rows of a seeded sample of classes, multi-shot ones first; none if one-shot."""
    shots = np.bincount(classes)
    if shots.max() == 1:
        return classes[:0]
    if len(classes) <= _TUNING_SAMPLE_SIZE:
        return np.arange(len(classes))
    shuffled_classes = np.random.default_rng(0).permutation(len(shots))
    max_shot = max(_MIN_TUNING_SHOT_LIMIT, _TUNING_SAMPLE_SIZE // len(shots))
    sampled_rows: list[int] = []
    for class_index in sorted(shuffled_classes, key=lambda index: bool(shots[index] == 1)):
        rows = np.flatnonzero(classes == class_index)
        sampled_rows.extend(rows[:: math.ceil(len(rows) / max_shot)])
        if len(sampled_rows) >= _TUNING_SAMPLE_SIZE:
            break
    return np.array(sampled_rows)
