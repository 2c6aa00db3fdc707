"""Building prediction columns from detections and scores."""

import numpy as np
import pytest

from fieldshot.runtime.detection.detections import Detections
from fieldshot.runtime.options import InferenceOptions
from fieldshot.runtime.postprocess.burst_fusion import DetectionScores
from fieldshot.runtime.postprocess.predictions import (
    NO_INDEX,
    blend_with_uniform,
    build_predictions,
)
from fieldshot.runtime.types import Detection


def build_columns(frames, scores_by_row, *, each_animal=False, class_count=3, **options):
    """Call `build_predictions`.

    Args:
        frames: each frame's list of detection categories.
        scores_by_row: the probabilities and `known` of each scored detection.
    """
    records = {
        index: [Detection(category, 0.9, (0, 0, 0.5, 0.5)) for category in categories]
        for index, categories in enumerate(frames)
    }
    probabilities = [probabilities for probabilities, _ in scores_by_row.values()]
    scores = DetectionScores(
        np.reshape(probabilities, (len(scores_by_row), class_count)),
        np.array([known for _, known in scores_by_row.values()]),
    )
    return build_predictions(
        Detections.from_records(records),
        np.array(list(scores_by_row), int),
        scores,
        np.full(len(frames), each_animal),
        class_count,
        InferenceOptions(**options),
    )


def test_every_frame_gets_status_subject_and_count():
    frames = [[], ["person", "animal", "animal"], ["vehicle", "person", "vehicle"], ["animal"], []]
    scores = {1: ([0.2, 0.1, 0.7], 0.9), 6: ([0.3, 0.6, 0.1], 0.1)}
    columns = build_columns(frames, scores, top_k=2, min_known=0.5)
    assert columns.frame_index.tolist() == [0, 1, 2, 3, 4]
    assert columns.status == ["empty", "named", "vehicle", "unknown", "empty"]
    assert columns.detection_index.tolist() == [NO_INDEX, 1, 3, 6, NO_INDEX]
    assert columns.class_index.tolist() == [NO_INDEX, 2, NO_INDEX, NO_INDEX, NO_INDEX]
    assert columns.count.tolist() == [0, 2, 2, 1, 0]
    assert columns.top_classes[columns.is_classified].tolist() == [[2, 0], [1, 0]]
    assert columns.top_confidences[columns.is_classified].tolist() == [[0.7, 0.2], [0.6, 0.3]]
    assert columns.known[columns.is_classified].tolist() == [0.9, 0.1]


def test_each_animal_gives_one_row_per_animal_but_not_per_person():
    scores = {2: ([1, 0, 0], 1), 3: ([0, 1, 0], 1)}
    columns = build_columns([["person"] * 2, ["animal"] * 2], scores, each_animal=True)
    assert columns.frame_index.tolist() == [0, 1, 1]
    assert columns.count.tolist() == [2, 1, 1]
    assert columns.class_index.tolist() == [NO_INDEX, 0, 1]


@pytest.mark.parametrize(("known", "status"), [(0.4999996, "named"), (0.499999, "unknown")])
def test_min_known_applies_to_rounded_value(known, status):
    assert build_columns([["animal"]], {0: ([1, 0, 0], known)}, min_known=0.5).status == [status]


def test_top_k_is_limited_to_class_count_and_ties_keep_class_order():
    columns = build_columns([["animal"]], {0: ([0.2, 0.4, 0.4], 1)}, top_k=9)
    assert columns.top_classes.tolist() == [[1, 2, 0]]


def test_animal_is_unknown_without_classes():
    assert build_columns([["animal"]], {0: ([], 1)}, class_count=0).status == ["unknown"]


@pytest.mark.parametrize("frame_count", [0, 2])
def test_batch_without_detections_has_only_empty_rows(frame_count):
    assert build_columns([[]] * frame_count, {}).status == ["empty"] * frame_count


def test_blend_with_uniform_discounts_by_detection_confidence():
    scores = DetectionScores(np.array([[1.0, 0]] * 3), np.full(3, 0.8))
    blended = blend_with_uniform(scores, np.array([1, 0.5, 0]))
    assert blended.probabilities.tolist() == [[1, 0], [0.75, 0.25], [0.5, 0.5]]
    assert blended.known.tolist() == [0.8, 0.5, 0]


def test_row_counts_each_outcome_and_unscored_animal_has_main_outcome():
    scores = {
        1: ([0.9, 0.1, 0], 1),
        2: ([0, 0.8, 0.2], 1),
        3: ([0, 0.7, 0.3], 1),
        4: ([1, 0, 0], 0),
    }
    columns = build_columns([["person", *["animal"] * 5]], scores)
    assert (columns.count.tolist(), columns.detection_index.tolist()) == ([5], [1])
    assert columns.class_counts == {0: [(0, 2, 0.9), (1, 2, 0.8), (NO_INDEX, 1, 1)]}
    assert columns.detection_classes.tolist() == [NO_INDEX, 0, 1, 1, NO_INDEX, 0]
