"""The detection stage: running each frame's detector, once per batch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fieldshot.runtime.detection.detections import Detections
from fieldshot.runtime.stages.batch import Batch, BatchFrame


def detect_subjects(frames: Sequence[BatchFrame]) -> Batch:
    """Return a batch with the frames' cached detections, and new ones for the other frames."""
    parts = []
    indices_by_detector: dict[int, list[int]] = {}
    for index, frame in enumerate(frames):
        if frame.error:
            continue
        if (cached := frame.cached_detections) is None:
            indices_by_detector.setdefault(id(frame.detector), []).append(index)
        else:
            parts.append(replace(cached, frame_index=np.full(len(cached), index)))
    for indices in indices_by_detector.values():
        detections = frames[indices[0]].detector.detect_batch([frames[index] for index in indices])
        parts.append(replace(detections, frame_index=np.array(indices)[detections.frame_index]))
    return Batch(frames, Detections.concatenate(parts))
