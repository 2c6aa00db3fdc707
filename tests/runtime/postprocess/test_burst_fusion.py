"""Fusion of two-class scores within bursts, with one detection per frame."""

import numpy as np

from fieldshot.runtime.postprocess.burst_fusion import NO_LABEL, DetectionScores, fuse_burst_scores


def predict_fused_classes(first_class_probabilities, burst_ids, labels=None):
    count = len(burst_ids)
    probabilities = np.array([[value, 1 - value] for value in first_class_probabilities])
    fused = fuse_burst_scores(
        DetectionScores(probabilities, known=np.full(count, 0.9)),
        detection_confidences=np.ones(count),
        burst_ids=np.array(burst_ids),
        frame_ids=np.arange(count),
        labels=np.array(labels or [NO_LABEL] * count),
    )
    return fused.probabilities.argmax(axis=1).tolist()


def test_low_confidence_frame_takes_class_of_its_burst_only():
    assert predict_fused_classes([0.9, 0.3, 0.8, 0.3], [7, 7, 7, 2]) == [0, 0, 0, 1]


def test_second_species_needs_one_very_confident_or_two_confident_frames():
    assert predict_fused_classes([0.99, 0.99, 0.99, 0.1], [1] * 4) == [0, 0, 0, 0]
    assert predict_fused_classes([0.99, 0.99, 0.99, 0.01], [1] * 4) == [0, 0, 0, 1]
    assert predict_fused_classes([0.99, 0.99, 0.99, 0.1, 0.1], [1] * 5) == [0, 0, 0, 1, 1]


def test_label_propagates_within_its_visit():
    labels = [1, NO_LABEL, NO_LABEL]
    assert predict_fused_classes([0.99, 0.99, 0.99], [1, 1, 2], labels) == [1, 1, 0]
