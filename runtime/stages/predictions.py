"""The last stages of a run that yields rows: fusing the scores, and building the records."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fieldshot.runtime.options import InferenceOptions
from fieldshot.runtime.postprocess.burst_fusion import DetectionScores
from fieldshot.runtime.postprocess.frame_prior import apply_frame_prior
from fieldshot.runtime.postprocess.predictions import (
    NO_INDEX,
    PredictionColumns,
    blend_with_uniform,
    build_predictions,
)
from fieldshot.runtime.postprocess.smoothing import TemporalSmoother
from fieldshot.runtime.stages.batch import Batch, split_results
from fieldshot.runtime.types import (
    UNNAMED,
    Candidate,
    Detection,
    Media,
    Prediction,
    round_probability,
)


def fuse_scores(batch: Batch, smoother: TemporalSmoother) -> Batch:
    """Apply each frame's prior, discount by detection confidence, and average a video over time.

    Batches must be passed in order, as `smoother` keeps the state of the current clip.
    """
    assert batch.scores
    detections, rows = batch.detections, np.flatnonzero(batch.is_scorable)
    frame_index = detections.frame_index[rows]
    is_calibrated = batch.gather_flags(lambda frame: frame.is_calibrated) & detections.is_crop
    scores = apply_frame_prior(batch.scores.select(rows), frame_index)
    scores = blend_with_uniform(scores, np.where(is_calibrated, detections.confidence, 1)[rows])
    fused = DetectionScores(batch.scores.probabilities.copy(), batch.scores.known.copy())
    for index in dict.fromkeys(frame_index.tolist()):
        is_in_frame = frame_index == index
        frame_rows = rows[is_in_frame]
        smoothed = smoother.smooth_scores(
            batch.frames[index].media, scores.select(is_in_frame), detections.xywh[frame_rows]
        )
        fused.probabilities[frame_rows] = smoothed.probabilities
        fused.known[frame_rows] = smoothed.known
    return replace(batch, scores=fused)


def create_records(
    batch: Batch, labels: Sequence[str], options: InferenceOptions
) -> list[Prediction]:
    """Return the batch's predictions as records, with one error record for a failed frame."""
    assert batch.scores
    rows = np.flatnonzero(batch.detections.is_embedded)
    scores = batch.scores.select(rows)
    each_animal = np.array([frame.each_animal for frame in batch.frames])
    columns = build_predictions(batch.detections, rows, scores, each_animal, len(labels), options)
    frame_bounds = np.arange(len(batch.frames) + 1)
    bounds = np.searchsorted(columns.frame_index, frame_bounds).tolist()
    starts = np.searchsorted(batch.detections.frame_index, frame_bounds).tolist()
    records = []
    for index, result in enumerate(split_results([batch])):
        media = result.frame.media
        if error := result.frame.error:
            records.append(Prediction(status="error", error=error, **vars(media)))
            continue
        detections = None
        if result.has_calibrated_boxes:
            detections = tuple(
                _label_detection(detection, columns, row, labels)
                for row, detection in enumerate(result.detections.to_records(), starts[index])
            )
        for row in range(bounds[index], bounds[index + 1]):
            records.append(_create_record(batch, media, detections, columns, row, labels))
    return records


def _label_detection(
    detection: Detection, columns: PredictionColumns, row: int, labels: Sequence[str]
) -> Detection:
    """Return `detection`, which is at `row` of its batch, with its label if it is named."""
    if (class_index := int(columns.detection_classes[row])) == NO_INDEX:
        return detection
    confidence = round_probability(float(columns.detection_class_confidences[row]))
    return replace(detection, label=labels[class_index], label_confidence=confidence)


def _create_record(
    batch: Batch,
    media: Media,
    detections: tuple[Detection, ...] | None,
    columns: PredictionColumns,
    row: int,
    labels: Sequence[str],
) -> Prediction:
    def get_outcome(class_index: int) -> str:
        return UNNAMED if class_index == NO_INDEX else labels[class_index]

    class_index, detection_index = int(columns.class_index[row]), int(columns.detection_index[row])
    count = int(columns.count[row])
    top: tuple[Candidate, ...] = ()
    counts = {}
    if columns.is_classified[row]:
        names = [labels[ranked_index] for ranked_index in columns.top_classes[row].tolist()]
        confidences = map(round_probability, columns.top_confidences[row].tolist())
        top = tuple(map(Candidate, names, confidences))
        class_counts = columns.class_counts.get(row, ())
        counts = {get_outcome(item.class_index): item.animal_count for item in class_counts}
        counts = counts or {get_outcome(class_index): count}
    return Prediction(
        status=columns.status[row],
        label=None if class_index == NO_INDEX else labels[class_index],
        confidence=top[0].confidence if top else None,
        known=round_probability(float(columns.known[row])) if top else None,
        top=top,
        count=count,
        counts=counts,
        box=None if detection_index == NO_INDEX else batch.detections.get_box(detection_index),
        detections=detections,
        **vars(media),
    )
