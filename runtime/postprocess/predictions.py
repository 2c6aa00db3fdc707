"""Building predictions from detections and their class scores, for every interface."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fieldshot.runtime.base.arrays import Floats, Indices, Mask
from fieldshot.runtime.detection.detections import CATEGORIES, Detections
from fieldshot.runtime.options import InferenceOptions
from fieldshot.runtime.postprocess.burst_fusion import DetectionScores
from fieldshot.runtime.types import Status

NO_INDEX = -1


class ClassCount(NamedTuple):
    """The animals of one outcome in a row that has several outcomes."""

    class_index: int  # NO_INDEX for the unnamed
    animal_count: int
    confidence: float  # of the first of them


@dataclass(frozen=True)
class PredictionColumns:
    """The m predictions of a batch, sorted by frame. Every frame has at least one."""

    frame_index: Indices  # (m,)
    detection_index: Indices  # (m,), the subject of each row, or NO_INDEX for an empty frame
    status: list[Status]
    class_index: Indices  # (m,), NO_INDEX unless the status is "named"
    count: Indices  # (m,), how many animals, people or vehicles the row stands for
    # These are meaningful where `is_classified`.
    is_classified: Mask  # (m,)
    known: Floats  # (m,)
    top_classes: Indices  # (m, k), best first
    top_confidences: Floats  # (m, k)
    # By row, for those whose animals have several outcomes. The row's own outcome is first.
    class_counts: Mapping[int, Sequence[ClassCount]]
    # These have one value for each of the n detections.
    detection_classes: Indices  # NO_INDEX unless it is a named animal
    detection_class_confidences: Floats  # its top probability


def blend_with_uniform(scores: DetectionScores, confidence: Floats) -> DetectionScores:
    """Discount n detections' scores by the (n,) `confidence` that each box holds an animal.

    The crop of a false detection says nothing about the species, so that part of the probability
    is spread evenly over the classes, and `known` cannot exceed `confidence`.
    """
    weight, class_count = confidence[:, None], scores.probabilities.shape[1]
    probabilities = weight * scores.probabilities + (1 - weight) / class_count
    return DetectionScores(probabilities, np.minimum(scores.known, confidence))


def build_predictions(
    detections: Detections,
    scored_rows: Indices,
    scores: DetectionScores,
    each_animal: Mask,
    class_count: int,
    options: InferenceOptions,
    each_outcome: Mask | None = None,
) -> PredictionColumns:
    """Return one prediction for each frame, or for each of its animals or outcomes.

    A row has the box and scores of the first scored animal that it stands for. An animal without
    scores has the outcome of its frame's first scored one. A frame without a scored animal is
    reported by its first person or vehicle, or else as empty.

    Args:
        detections: those that passed the thresholds.
        scored_rows: (s,), ascending indices into `detections` of the animals that have scores.
        scores: the s final scores of those animals.
        each_animal: (frames,), whether each scored animal of a frame gets a row.
        class_count: 0 in a project that has no classes yet, where every animal is unknown.
        each_outcome: (frames,), whether each outcome of a frame gets a row. By default none does.
    """
    frame_count, frame_index = len(each_animal), detections.frame_index
    # Rows show `known` rounded, and a row must agree with the threshold that it shows.
    is_named = (scores.known.round(6) >= options.min_known) & (class_count > 0)
    top_classes = scores.probabilities.argmax(axis=1) if class_count else NO_INDEX
    # Index NO_INDEX of each of these is for the detections that have no scores.
    score_indices = _assign_score_indices(detections, scored_rows, frame_count)
    classes = np.append(np.where(is_named, top_classes, NO_INDEX), NO_INDEX)[score_indices]
    confidences = np.append(scores.probabilities.max(axis=1, initial=0), 0)[score_indices]

    is_counted = (score_indices != NO_INDEX) & ~each_animal[frame_index]
    is_counted[scored_rows] = True
    keys = np.where(each_animal[frame_index], np.arange(len(detections)), 0)
    if each_outcome is not None:
        keys = np.where(each_outcome[frame_index], classes + 1, keys)
    animals = np.flatnonzero(is_counted)
    group_ids = frame_index[animals] * (len(detections) + class_count + 1) + keys[animals]
    _, first_indices, groups, group_sizes = np.unique(
        group_ids, return_index=True, return_inverse=True, return_counts=True
    )
    group_scores = score_indices[animals[first_indices]]

    unscored_frames = np.flatnonzero(detections.count_per_frame(scored_rows, frame_count) == 0)
    other_rows, other_counts = _select_other_subjects(detections, frame_count)
    row_frames = np.concatenate([frame_index[scored_rows[group_scores]], unscored_frames])
    order = np.argsort(row_frames, kind="stable")
    row_detections = np.concatenate([scored_rows[group_scores], other_rows[unscored_frames]])[order]
    is_classified = order < len(group_scores)

    top_k = min(options.top_k, class_count)
    probabilities = scores.probabilities[group_scores]
    ranking = np.argsort(-probabilities, axis=1, kind="stable")[:, :top_k]
    rankings, top_confidences = np.zeros((len(order), top_k), int), np.zeros((len(order), top_k))
    rankings[is_classified] = ranking
    top_confidences[is_classified] = np.take_along_axis(probabilities, ranking, axis=1)
    known = np.zeros(len(order))
    known[is_classified] = scores.known[group_scores]
    class_index = np.append(classes, NO_INDEX)[row_detections]
    row_categories = np.append(detections.category, len(CATEGORIES))[row_detections]
    statuses = np.array(["unknown", *CATEGORIES[1:], "empty"], object)[row_categories]
    statuses[class_index != NO_INDEX] = "named"
    animal_rows = np.flatnonzero(is_classified)[groups]
    return PredictionColumns(
        frame_index=row_frames[order],
        detection_index=row_detections,
        status=statuses.tolist(),
        class_index=class_index,
        count=np.concatenate([group_sizes, other_counts[unscored_frames]])[order],
        is_classified=is_classified,
        known=known,
        top_classes=rankings,
        top_confidences=top_confidences,
        class_counts=_count_classes(
            animal_rows, classes[animals], confidences[animals], class_index
        ),
        detection_classes=classes,
        detection_class_confidences=confidences,
    )


def _assign_score_indices(
    detections: Detections, scored_rows: Indices, frame_count: int
) -> Indices:
    """Return (n,): each animal's index in `scored_rows`, or else that of its frame's first one.

    It is NO_INDEX for a person or a vehicle, and in a frame without a scored animal.
    """
    frames, first_indices = np.unique(detections.frame_index[scored_rows], return_index=True)
    main_indices = np.full(frame_count, NO_INDEX)
    main_indices[frames] = first_indices
    indices: Indices = np.where(
        detections.is_animal, main_indices[detections.frame_index], NO_INDEX
    )
    indices[scored_rows] = np.arange(len(scored_rows))
    return indices


def _select_other_subjects(detections: Detections, frame_count: int) -> tuple[Indices, Indices]:
    """Return each frame's first person or vehicle or NO_INDEX, and the count of its category."""
    is_other = ~detections.is_animal
    rows = np.flatnonzero(is_other & (detections.compute_ranks(is_other) == 0))
    first_rows = np.full(frame_count, NO_INDEX)
    first_rows[detections.frame_index[rows]] = rows
    categories = np.append(detections.category, NO_INDEX)[first_rows]
    is_counted = detections.category == categories[detections.frame_index]
    return first_rows, detections.count_per_frame(is_counted, frame_count)


def _count_classes(
    rows: Indices, classes: Indices, confidences: Floats, row_classes: Indices
) -> dict[int, list[ClassCount]]:
    """Return the counts of each row whose animals have several outcomes.

    Args:
        rows, classes, confidences: (animals,), each one's row, outcome and top probability.
        row_classes: (m,), each row's own outcome.
    """
    is_mixed = np.isin(rows, rows[classes != row_classes[rows]])
    keys = list(zip(rows[is_mixed].tolist(), classes[is_mixed].tolist(), strict=True))
    first_confidences = dict(zip(keys[::-1], confidences[is_mixed][::-1].tolist(), strict=True))
    counts: dict[int, list[ClassCount]] = {}
    for (row, class_index), animal_count in Counter(keys).items():
        confidence = first_confidences[row, class_index]
        counts.setdefault(row, []).append(ClassCount(class_index, animal_count, confidence))
    return counts
