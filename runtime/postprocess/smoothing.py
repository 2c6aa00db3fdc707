"""Temporal smoothing of a video's scores, so that one outlier frame does not change the label."""

import math

import numpy as np

from fieldshot.runtime.base.arrays import EPSILON, Floats, Indices
from fieldshot.runtime.detection.boxes import compute_iou, convert_to_xyxy
from fieldshot.runtime.postprocess.burst_fusion import DetectionScores
from fieldshot.runtime.types import Media

# Among several animals, a box with less overlap may be another animal's.
_MIN_TRACKING_IOU = 0.3


class TemporalSmoother:
    """Each animal's exponential moving average of class probabilities, weighted by `known`."""

    def __init__(self, time_constant_seconds: float) -> None:
        """Start with no history. A `time_constant_seconds` of 0 disables smoothing."""
        self._time_constant_seconds = time_constant_seconds
        self._previous_media: Media | None = None
        self._boxes: Floats = np.zeros((0, 4))
        self._averages: Floats = np.zeros((0, 0))

    def smooth_scores(
        self, media: Media, scores: DetectionScores, boxes: Floats
    ) -> DetectionScores:
        """Add a frame's n animals to the averages, and return their smoothed scores.

        A still photo's scores are returned unchanged. The averages restart with each video.

        Args:
            boxes: (n, 4), as left, top, width and height.
        """
        previous, self._previous_media = self._previous_media, media
        if media.seconds is None or not self._time_constant_seconds:
            return scores
        averages = scores.probabilities * np.maximum(scores.known, EPSILON)[:, None]
        if (
            previous
            and previous.path == media.path
            and previous.seconds is not None
            and media.frame
        ):
            decay = math.exp(-abs(media.seconds - previous.seconds) / self._time_constant_seconds)
            rows, previous_rows = _match_boxes(boxes, self._boxes)
            averages[rows] = decay * self._averages[previous_rows] + (1 - decay) * averages[rows]
        self._boxes, self._averages = boxes, averages
        known = averages.sum(axis=1)
        return DetectionScores(averages / known[:, None], known)


def _match_boxes(boxes: Floats, previous_boxes: Floats) -> tuple[Indices, Indices]:
    """Return the indices of the pairs that are each other's best overlap, or the only pair."""
    iou = compute_iou(convert_to_xyxy(boxes), convert_to_xyxy(previous_boxes))
    rows, previous_rows = np.arange(len(boxes)), iou.argmax(axis=1)
    is_match = iou.argmax(axis=0)[previous_rows] == rows
    is_match &= (iou[rows, previous_rows] >= _MIN_TRACKING_IOU) | (iou.size == 1)
    return rows[is_match], previous_rows[is_match]
