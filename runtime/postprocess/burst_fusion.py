"""Fusion of the scores within a burst, which gives it one class unless it has two species."""

from dataclasses import dataclass

import numpy as np

from fieldshot.runtime.base.arrays import EPSILON, Floats, Indices, Mask

NO_LABEL = -1

# A detection's top probability above this level is evidence for a separate species.
_EVIDENCE_BASELINE = 0.8
# Only detections with at least this `known` give evidence.
_MIN_EVIDENCE_KNOWN = 0.5
# The sum of evidence over a burst that separates a class from the burst's top class.
_MIN_SPLIT_EVIDENCE = 0.15
# The top probability that a detection needs to be separated.
_MIN_SPLIT_PROBABILITY = 0.5
# In a frame with several top classes, a detection is separated unless the probability of the
# burst's class is at least this fraction of its top probability.
_MIN_MERGE_PROBABILITY_RATIO = 2 / 3
# A mean over frames is underconfident, so its exponent rises by up to this much.
_MAX_SHARPENING = 0.5
# A detection with a lower `known` is out of distribution, whatever the rest of its burst scores.
_OUT_OF_DISTRIBUTION_KNOWN = 0.05
# The weight of a user's label in the scores of the other detections of its visit.
_LABEL_WEIGHT = 0.98


@dataclass(frozen=True)
class DetectionScores:
    """The class probabilities and `known` scores of n detections."""

    probabilities: Floats  # (n, classes)
    known: Floats  # (n,)

    def select(self, rows: Indices | Mask) -> "DetectionScores":
        """Return the scores at `rows`, which are indices or a mask."""
        return DetectionScores(self.probabilities[rows], self.known[rows])


def fuse_burst_scores(
    scores: DetectionScores,
    detection_confidences: Floats,
    burst_ids: Indices,
    frame_ids: Indices,
    labels: Indices,
) -> DetectionScores:
    """Return each detection's scores averaged over its visit, which is one species in one burst.

    Args:
        scores: the head's independent scores of n detections.
        detection_confidences: (n,) confidence that each box contains an animal.
        burst_ids: (n,) arbitrary ids, equal within a burst.
        frame_ids: (n,) arbitrary ids, equal within a frame.
        labels: (n,) class index that a user assigned to each detection, or `NO_LABEL`.
    """
    weights = detection_confidences * scores.known + EPSILON
    visits = _assign_visits(scores, weights, burst_ids, frame_ids)
    probabilities = _sum_by_group(weights[:, None] * scores.probabilities, visits)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    frames = _renumber_ids(frame_ids)
    # The animals of one frame have already informed each other, so only frames are counted.
    frame_counts = _count_distinct(frames, visits)
    probabilities **= (1 + _MAX_SHARPENING * (1 - 1 / frame_counts))[:, None]
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    known = _sum_by_group(weights * scores.known, visits) / _sum_by_group(weights, visits)

    one_hot_labels = np.zeros(scores.probabilities.shape)
    one_hot_labels[labels != NO_LABEL, labels[labels != NO_LABEL]] = 1
    # If a visit's labels conflict, each detection's probabilities decide among them.
    label_weights = (_sum_by_group(one_hot_labels, visits) > 0) * (scores.probabilities + EPSILON)
    has_label = label_weights.any(axis=1)
    targets = label_weights[has_label] / label_weights[has_label].sum(axis=1, keepdims=True)
    probabilities[has_label] = (
        _LABEL_WEIGHT * targets + (1 - _LABEL_WEIGHT) * probabilities[has_label]
    )
    known[has_label] = np.maximum(known[has_label], _LABEL_WEIGHT)

    is_outlier = scores.known < _OUT_OF_DISTRIBUTION_KNOWN
    is_outlier &= ((detection_confidences >= 1) | (np.bincount(frames)[frames] > 1)) & ~has_label
    probabilities[is_outlier] = scores.probabilities[is_outlier]
    known[is_outlier] = scores.known[is_outlier]
    return DetectionScores(probabilities, known)


def _assign_visits(
    scores: DetectionScores, weights: Floats, burst_ids: Indices, frame_ids: Indices
) -> Indices:
    """Return (n,) visit indices: one per burst, plus one per other class with enough evidence."""
    class_count = scores.probabilities.shape[1]
    top_classes = scores.probabilities.argmax(axis=1)
    top_probabilities = scores.probabilities.max(axis=1)
    bursts = _renumber_ids(burst_ids)
    burst_classes = _sum_by_group(weights[:, None] * scores.probabilities, bursts).argmax(axis=1)
    is_known = scores.known >= _MIN_EVIDENCE_KNOWN
    evidence = (top_probabilities - _EVIDENCE_BASELINE).clip(0) * is_known
    class_evidence = _sum_by_group(evidence, _renumber_ids(bursts * class_count + top_classes))
    # Two classes in one frame are two animals, so they need less evidence to be two species.
    burst_probabilities = scores.probabilities[np.arange(len(bursts)), burst_classes]
    is_split = np.where(
        _count_distinct(top_classes, _renumber_ids(frame_ids)) > 1,
        burst_probabilities < _MIN_MERGE_PROBABILITY_RATIO * top_probabilities,
        (class_evidence >= _MIN_SPLIT_EVIDENCE) & (top_probabilities >= _MIN_SPLIT_PROBABILITY),
    )
    return _renumber_ids(bursts * class_count + np.where(is_split, top_classes, burst_classes))


def _count_distinct(values: Indices, groups: Indices) -> Indices:
    """Return, for each row, the number of distinct `values` in its group. Neither is negative."""
    value_count = values.max() + 1
    pairs = np.unique(groups * value_count + values)
    counts: Indices = np.bincount(pairs // value_count)[groups]
    return counts


def _renumber_ids(ids: Indices) -> Indices:
    """Map arbitrary `ids` to indices from 0 without gaps."""
    return np.unique(ids, return_inverse=True)[1]


def _sum_by_group(values: Floats, groups: Indices) -> Floats:
    """Return, for each row, the sum of `values` over its group. `groups` must have no gaps."""
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    sums: Floats = np.add.reduceat(values[order], starts)[groups]
    return sums
