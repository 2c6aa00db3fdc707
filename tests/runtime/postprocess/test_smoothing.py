"""Smoothing the scores of each animal of a video over time."""

import numpy as np

from fieldshot.runtime.postprocess.burst_fusion import DetectionScores
from fieldshot.runtime.postprocess.smoothing import TemporalSmoother
from fieldshot.runtime.types import Media

LEFT, MIDDLE, RIGHT = ((left, 0.1, 0.2, 0.2) for left in (0.0, 0.4, 0.8))


def smooth_classes(*frames):
    """Return the last frame's smoothed classes. Each frame maps a box to its class, 0 or 1."""
    smoother = TemporalSmoother(1)
    for index, frame in enumerate(frames):
        scores = DetectionScores(np.eye(2)[list(frame.values())], np.ones(len(frame)))
        media = Media("clip.mp4", None, index, index / 2)
        smoothed = smoother.smooth_scores(media, scores, np.array(list(frame)))
    return smoothed.probabilities.argmax(axis=1).tolist()


def test_only_animal_is_followed_wherever_it_moves():
    assert smooth_classes({LEFT: 0}, {RIGHT: 1}) == [0]


def test_each_animal_is_smoothed_with_its_own_history_in_any_order():
    assert smooth_classes({LEFT: 0, RIGHT: 1}, {RIGHT: 0, LEFT: 1}) == [1, 0]


def test_new_animal_has_no_history():
    assert smooth_classes({LEFT: 0}, {MIDDLE: 1, LEFT: 0}) == [1, 0]
