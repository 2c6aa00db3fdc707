"""A station's other bursts as evidence that an uncertain box is a static object, such as a log."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fieldshot.runtime.base.arrays import Floats, normalize_rows
from fieldshot.runtime.detection.boxes import compute_iou, convert_to_xyxy
from fieldshot.runtime.detection.motion import apply_motion_evidence
from fieldshot.store.database import Store
from fieldshot.store.detections import DetectionBatch
from fieldshot.store.queries.background import (
    TimedBoxes,
    read_background_sample,
    read_timestamps,
    update_background_samples,
)
from fieldshot.store.serialization import NO_CLASS

_SAMPLE_SIZE = 256
# Only boxes below this confidence are lowered, and only they are evidence against others.
_MAX_UNCERTAIN_CONFIDENCE = 0.5
# One match with this confidence shows that an animal uses the position, as on a nest or a perch.
_MIN_VETO_CONFIDENCE = 0.8
_MIN_IOU = 0.5
_MIN_COSINE = 0.8
# Matches that are closer in time may be one visit of a stationary animal.
_MIN_INTERVAL_SECONDS = 3600
_ODDS_FACTOR_PER_RECURRENCE = 0.5


def compute_background_confidences(boxes: TimedBoxes, sample: TimedBoxes) -> Floats:
    """Return the (n,) confidences of `boxes`, lowered for up to two recurrences in `sample`.

    A box whose timestamp is NaN keeps its confidence.
    """
    iou = compute_iou(convert_to_xyxy(boxes.box), convert_to_xyxy(sample.box))
    cosines = normalize_rows(boxes.embedding) @ normalize_rows(sample.embedding).T
    is_match = (iou >= _MIN_IOU) & (cosines >= _MIN_COSINE)
    is_vetoed = (is_match & (sample.confidence >= _MIN_VETO_CONFIDENCE)).any(axis=1)
    is_match &= sample.confidence < _MAX_UNCERTAIN_CONFIDENCE
    is_match &= np.abs(boxes.timestamp[:, None] - sample.timestamp) >= _MIN_INTERVAL_SECONDS
    first_times = np.where(is_match, sample.timestamp, np.inf).min(axis=1)
    last_times = np.where(is_match, sample.timestamp, -np.inf).max(axis=1)
    recurrence_counts = np.where(last_times - first_times >= _MIN_INTERVAL_SECONDS, 2, 1)
    confidence = boxes.confidence
    is_lowered = is_match.any(axis=1) & ~is_vetoed & (confidence < _MAX_UNCERTAIN_CONFIDENCE)
    scaled = confidence * _ODDS_FACTOR_PER_RECURRENCE**recurrence_counts
    return np.where(is_lowered, scaled / (scaled + 1 - confidence), confidence)


def apply_background_evidence(
    store: Store, batch: DetectionBatch, config_ids: Sequence[int]
) -> DetectionBatch:
    """Return `batch` with lower confidences for the uncertain boxes that recur at their station.

    A box that is labelled as an animal, or is confident before or after motion, is unchanged.

    Args:
        config_ids: the inference configurations whose embeddings are comparable with the batch's.
    """
    if (indices := batch.embedding_indices.get(False)) is None:
        return batch
    is_eligible = (
        batch.from_builtin_detector
        & (batch.label_class_id == NO_CLASS)
        & (batch.confidence < _MAX_UNCERTAIN_CONFIDENCE)
        & (apply_motion_evidence(batch.confidence, batch.motion) < _MAX_UNCERTAIN_CONFIDENCE)
    )[indices]
    confidence, stations = batch.confidence.copy(), batch.station[indices]
    for station in set(stations[is_eligible]):
        if sample := read_background_sample(store, station, config_ids):
            is_selected = is_eligible & (stations == station)
            rows = indices[is_selected]
            boxes = TimedBoxes(
                read_timestamps(store, batch.media_id[rows].tolist()),
                confidence[rows],
                batch.box[rows],
                batch.embeddings[False][is_selected],
            )
            confidence[rows] = compute_background_confidences(boxes, sample)
    return replace(batch, confidence=confidence)


def update_backgrounds(store: Store) -> None:
    """Resample the changed stations, and mark the bursts that this affects as pending."""
    update_background_samples(
        store, sample_size=_SAMPLE_SIZE, max_confidence=_MAX_UNCERTAIN_CONFIDENCE
    )
