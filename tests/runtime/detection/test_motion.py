"""Measuring a box's motion, and updating its confidence with it."""

import numpy as np

from fieldshot.runtime.detection.motion import apply_motion_evidence, measure_box_motion

SCENE = np.random.default_rng(0).integers(40, 160, (48, 64), np.uint8)


def test_motion_raises_confidence_of_moving_box_only_despite_exposure_change():
    before, thumbnail, after = ((SCENE * gain).astype(np.uint8) for gain in (1, 1.3, 0.8))
    thumbnail[12:24, 16:32] = 250
    boxes = np.array([[0.25, 0.25, 0.25, 0.25], [0.7, 0.25, 0.25, 0.25]])
    moving, static = measure_box_motion(thumbnail, [before, after], boxes)
    confidences = apply_motion_evidence(
        np.array([0.3, 0.3, 0.3, 0.99]), np.array([moving, static, np.nan, static])
    )
    assert confidences[0] > 0.5 and confidences[1] < 0.2 and confidences[2] == 0.3
    # A high-confidence detection survives, as an animal may be motionless.
    assert confidences[3] > 0.8


def test_motion_is_nan_without_neighbours():
    (motion,) = measure_box_motion(SCENE, [], np.array([[0, 0, 1, 1]]))
    assert np.isnan(motion)
