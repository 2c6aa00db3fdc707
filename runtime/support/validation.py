"""Validation of a support set, by classifying each photo without its holdout group."""

import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from fieldshot.runtime.base.arrays import Floats, Indices, log_softmax, normalize_rows
from fieldshot.runtime.heads.duplicates import DUPLICATE_COSINE, find_original_rows
from fieldshot.runtime.heads.prototype import PrototypeHead
from fieldshot.runtime.models.model import ModelBundle
from fieldshot.runtime.support.file import NEGATIVE_CLASS, SupportSet

_MAX_VALIDATED_PHOTOS = 20_000
_DUPLICATE_BLOCK_SIZE = 4000
# The length of `Review.confused` and `Review.add_to`.
_MAX_LISTED_ITEMS = 5
# A class's accuracy is shrunk toward the overall accuracy, as if by this many more photos.
_ACCURACY_PRIOR_COUNT = 2
# A misclassified photo is reported as mislabelled if its label's probability is below this.
_MISLABELLED_PROBABILITY = 0.03
# The duplicate threshold for a custom model, whose cosines have no known scale.
_IDENTICAL_COSINE = 0.999
# The nearest other prototype is searched for only this many classes.
_MAX_TIE_BREAK_CLASSES = 2000
_TIE_BREAK_WEIGHT = 1e-3
# The standard normal quantile of a two-sided 95% interval.
_Z_SCORE = 1.96


@dataclass(frozen=True)
class ClassReview:
    """The validation result of one class.

    Attributes:
        photos: the number of support photos.
        accuracy: expected accuracy from 0 to 1; None with one distinct photo or holdout group.
    """

    label: str
    photos: int
    accuracy: float | None


@dataclass(frozen=True)
class Review:
    """The validation result of a support set.

    Attributes:
        accuracy: expected accuracy from 0 to 1; None if no class has two distinct photos in
            different holdout groups.
        classes: the result of each class.
        confused: (label, label, error count) of the most confused pairs of classes.
        mislabelled: (photo name, predicted label) of the photos that are probably mislabelled.
        duplicates: (photo name, original's name) of the near-duplicates.
        add_to: the labels of the classes that would gain most from one more photo.
        no_animal: the names of the photos in which the detector found no animal.
        best_would_help: whether `effort="best"` is likely to correct many errors.
        accuracy_interval: the bounds of a 95% confidence interval, or None if `accuracy` is None.
    """

    accuracy: float | None
    classes: tuple[ClassReview, ...]
    confused: tuple[tuple[str, str, int], ...]
    mislabelled: tuple[tuple[str, str], ...]
    duplicates: tuple[tuple[str, str], ...]
    add_to: tuple[str, ...]
    no_animal: tuple[str, ...]
    best_would_help: bool
    accuracy_interval: tuple[float, float] | None = None


def validate_support(head: PrototypeHead | None, support: SupportSet, model: ModelBundle) -> Review:
    """Return the expected accuracy of `support`, and the problems found in its photos.

    Args:
        head: fitted to `support`; None for a single class, which then gets no accuracy.
        model: the model that embedded `support`.
    """
    min_cosine = (
        DUPLICATE_COSINE if model.encoder.head_weights.confidence_net else _IDENTICAL_COSINE
    )
    originals = find_original_rows(support.embeddings, min_cosine, _DUPLICATE_BLOCK_SIZE)
    names = support.names
    photos = zip(names, support.framings, support.classes, strict=True)
    has_high_resolution_stage = model.get_cascade(is_crop=False)[-1].shares_previous_head
    review = Review(
        accuracy=None,
        classes=tuple(
            ClassReview(label, count, None) for label, count in support.photo_counts.items()
        ),
        confused=(),
        mislabelled=(),
        duplicates=tuple(
            (names[row], names[original])
            for row, original in enumerate(originals)
            if row != original
        ),
        add_to=(),
        no_animal=tuple(
            name
            for name, framing, class_index in photos
            if framing == "missed" and class_index != NEGATIVE_CLASS
        ),
        best_would_help=head is not None and head.is_hard_task and has_high_resolution_stage,
    )
    return _add_cross_validation(review, head, support) if head else review


def compute_wilson_interval(success_rate: float, trial_count: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval of `success_rate`, with continuity correction."""

    def compute_bound(sign: int) -> float:
        rate = min(max(success_rate + sign / (2 * trial_count), 0), 1)
        prior = _Z_SCORE**2 / trial_count
        half_width = math.sqrt(prior * rate * (1 - rate) + prior**2 / 4)
        return round(abs(rate + prior / 2 + sign * half_width) / (1 + prior), 3)

    return compute_bound(-1), compute_bound(1)


def _add_cross_validation(review: Review, head: PrototypeHead, support: SupportSet) -> Review:
    """Return `review` with the fields that depend on held-out predictions filled in."""
    labels = support.labels
    rows, predicted_classes, label_probabilities = _predict_held_out(head)
    true_classes = head.support[1][rows]
    is_correct = predicted_classes == true_classes
    tested_counts = np.bincount(true_classes, minlength=len(labels))
    correct_counts = np.bincount(true_classes, is_correct, len(labels))
    # Jeffreys prior: no errors in twenty photos do not imply an accuracy of 1.
    accuracy = (int(is_correct.sum()) + 0.5) / (len(rows) + 1)
    class_accuracies = (correct_counts + _ACCURACY_PRIOR_COUNT * accuracy) / (
        tested_counts + _ACCURACY_PRIOR_COUNT
    )
    errors = zip(true_classes[~is_correct], predicted_classes[~is_correct], strict=True)
    confusion_counts = Counter(map(frozenset, errors))
    support_rows = np.flatnonzero(support.classes != NEGATIVE_CLASS)[head.support_rows[rows]]
    held_out_names = np.array(support.names, object)[support_rows]
    # The photos of one holdout group are right or wrong together, so they count as one trial.
    group_count = len(np.unique(support.holdout_groups[support_rows]))
    interval = compute_wilson_interval(float(is_correct.mean()), group_count) if len(rows) else None
    ranked_classes = _rank_classes_by_gain(
        head, np.where(tested_counts > 0, 1 - class_accuracies, 1)
    )
    return replace(
        review,
        accuracy=round(accuracy, 3) if len(rows) else None,
        accuracy_interval=interval,
        classes=tuple(
            replace(result, accuracy=round(float(class_accuracies[index]), 3))
            if tested_counts[index]
            else result
            for index, result in enumerate(review.classes)
        ),
        confused=tuple(
            (labels[min(pair)], labels[max(pair)], count)
            for pair, count in confusion_counts.most_common(_MAX_LISTED_ITEMS)
        ),
        mislabelled=tuple(
            (held_out_names[index], labels[predicted_classes[index]])
            for index in np.argsort(label_probabilities)
            if label_probabilities[index] < _MISLABELLED_PROBABILITY and not is_correct[index]
        ),
        add_to=tuple(labels[index] for index in ranked_classes[:_MAX_LISTED_ITEMS]),
    )


def _rank_classes_by_gain(head: PrototypeHead, error_rates: Floats) -> Indices:
    """Return the class indices in descending order of the expected gain from one more photo."""
    # The error rate is roughly inversely proportional to the number of photos.
    gains = error_rates / (np.bincount(head.support[1]) + 1)
    # Ties go to the class that is most similar to another.
    prototypes = normalize_rows(head.tuned_metric.metric.means)
    nearest_cosines = [
        np.delete(prototypes @ prototype, index).max()
        for index, prototype in enumerate(prototypes[:_MAX_TIE_BREAK_CLASSES])
    ]
    gains[: len(nearest_cosines)] += _TIE_BREAK_WEIGHT * np.array(nearest_cosines)
    return np.argsort(-gains, kind="stable")


def _predict_held_out(head: PrototypeHead) -> tuple[Indices, Indices, Floats]:
    """Return the held-out rows, their predicted classes, and their labels' probabilities."""
    classes = head.support[1]
    rows, predicted_classes, label_probabilities = [], [], []
    for batch in head.cross_validate(_MAX_VALIDATED_PHOTOS):
        probabilities = np.exp(log_softmax(head.tuned_metric.logit_scale * batch.cosines))
        targets = np.arange(len(batch.rows)), classes[batch.rows]
        rows += batch.rows.tolist()
        predicted_classes += probabilities.argmax(axis=1).tolist()
        label_probabilities += probabilities[targets].tolist()
    return (
        np.array(rows, np.int64),
        np.array(predicted_classes, np.int64),
        np.array(label_probabilities),
    )
