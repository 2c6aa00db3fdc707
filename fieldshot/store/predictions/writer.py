"""Writing the model's predictions: a project's in batches of columns, a journal's by file."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fieldshot.runtime.base.arrays import Floats, Indices
from fieldshot.runtime.types import (
    Prediction,
    Status,
    split_by_species,
)
from fieldshot.store import counts, serialization
from fieldshot.store.database import ID_LIST_SQL, Store, encode_id_list
from fieldshot.store.detections import NO_FRAME
from fieldshot.store.label_binding import bind_predictions
from fieldshot.store.media.files import save_capture_metadata
from fieldshot.store.serialization import NO_CLASS, pack_box, pack_text

# SQLite stores NaN as NULL.
_INSERT_STATEMENT = f"""
INSERT INTO predictions (media_id, row_index, status, count, detection_confidence,
    box, frame_number, seconds, frame_detections, class_id, confidence, known, top_classes,
    frame_time, error, class_counts, detection_classes)
VALUES (?, ?, ?, ?, ?, ?, nullif(?, {NO_FRAME}), ?, ?, nullif(?, {NO_CLASS}), ?, ?, ?, ?, ?, ?, ?)
"""


@dataclass(frozen=True)
class DetectionLists:
    """A list of detections for each of n rows: row i has those from `start[i]` to `stop[i]`."""

    start: Indices  # (n,)
    stop: Indices  # (n,)
    category: Indices  # (m,), indices into `CATEGORIES`
    confidence: Floats  # (m,)
    box: Floats  # (m, 4)


@dataclass(frozen=True)
class SubjectColumns:
    """Where the subjects of n rows are."""

    box: Floats  # (n, 4): left, top, width and height; zeros for a whole photo
    frame_number: Indices  # (n,), `NO_FRAME` in a photo
    seconds: Floats  # (n,), NaN in a photo
    frame_detections: DetectionLists  # all the accepted detections in each row's frame


@dataclass(frozen=True)
class ClassColumns:
    """The classification of n rows."""

    class_id: Indices  # (n,), `NO_CLASS` where the status is "unknown"
    known: Floats  # (n,)
    top_class_ids: Indices  # (n, k), best first; k may be 0
    top_confidences: Floats  # (n, k)
    # By row, for those with several outcomes.
    class_counts: Mapping[int, Sequence[counts.StoredCount]] = field(default_factory=dict)
    # These two are (m,), for the subjects' `frame_detections`.
    detection_class_ids: Indices | None = None  # `NO_CLASS` unless it is a named animal
    detection_confidences: Floats | None = None  # of that class


@dataclass(frozen=True)
class PredictionBatch:
    """Some of a project's predictions, as columns (n,)."""

    media_id: Indices
    row_index: Indices  # distinguishes the rows of one file
    status: Sequence[Status]
    count: Indices
    detection_confidence: Floats  # in an empty row, that of the best rejected detection
    subjects: SubjectColumns | None = None  # None for empty rows
    classes: ClassColumns | None = None  # None unless the rows are of animals


def replace_predictions(
    store: Store, media_ids: Iterable[int], batches: Iterable[PredictionBatch]
) -> None:
    """Replace all predictions of the files `media_ids` by those in `batches`, atomically.

    A prediction of a labelled subject is stored under its label's row index.
    """
    media_ids = list(media_ids)
    with store.transaction():
        _replace_rows(store, media_ids, chain.from_iterable(map(_encode_batch, batches)))
        bind_predictions(store, media_ids)


def save_file_predictions(
    store: Store, media_id: int, predictions: Sequence[Prediction], config_id: int | None
) -> None:
    """Replace a file's rows and capture metadata in a journal, or store its error in a project.

    Args:
        config_id: the configuration that made them. If one is an error, it is not stored, so
            that the next run tries the file again.
    """
    with store.transaction():
        rows = [
            _encode_prediction(store, media_id, row_index, prediction)
            for row_index, prediction in enumerate(predictions)
        ]
        _replace_rows(store, [media_id], rows)
        bind_predictions(store, [media_id], is_journal=True)
        has_error = any(prediction.status == "error" for prediction in predictions)
        save_capture_metadata(store, media_id, predictions[0], None if has_error else config_id)


def _replace_rows(store: Store, media_ids: Iterable[int], rows: Iterable[Sequence[Any]]) -> None:
    statement = f"DELETE FROM predictions WHERE media_id IN {ID_LIST_SQL}"
    store.execute(statement, encode_id_list(media_ids))
    store.execute_many(_INSERT_STATEMENT, rows)


def _encode_batch(batch: PredictionBatch) -> Iterator[tuple[Any, ...]]:
    """Return the parameters of `_INSERT_STATEMENT` for each row."""
    nulls = repeat(None)
    box: Iterable[object] = nulls
    frame_number = seconds = frame_detections = class_id = confidence = known = top_classes = box
    class_counts = detection_classes = box
    if subjects := batch.subjects:
        box = serialization.pack_boxes(subjects.box)
        frame_number, seconds = subjects.frame_number.tolist(), subjects.seconds.tolist()
        frame_detections = _pack_detection_lists(subjects.frame_detections)
    if classes := batch.classes:
        class_id, known = classes.class_id.tolist(), classes.known.tolist()
        rankings = np.empty(classes.top_class_ids.shape, serialization.RANKING_DTYPE)
        rankings["class_id"] = classes.top_class_ids
        rankings["confidence"] = classes.top_confidences
        if rankings.size:
            confidence = rankings["confidence"][:, 0].tolist()
            top_classes = rankings.view(f"V{rankings[0].nbytes}").ravel().tolist()
        class_counts = (
            counts.pack_counts(classes.class_counts[row]) if row in classes.class_counts else None
            for row in range(len(batch.status))
        )
        if subjects and classes.detection_class_ids is not None:
            detection_classes = _pack_detection_classes(subjects.frame_detections, classes)
    frame_time = error = nulls
    return zip(
        batch.media_id.tolist(),
        batch.row_index.tolist(),
        batch.status,
        batch.count.tolist(),
        batch.detection_confidence.tolist(),
        box,
        frame_number,
        seconds,
        frame_detections,
        class_id,
        confidence,
        known,
        top_classes,
        frame_time,
        error,
        class_counts,
        detection_classes,
        strict=False,
    )


def _pack_detection_lists(lists: DetectionLists) -> list[bytes]:
    records = np.empty(len(lists.category), serialization.DETECTION_DTYPE)
    records["category"], records["box"] = lists.category, lists.box
    records["confidence"] = lists.confidence
    return _split_records(records, lists)


def _pack_detection_classes(lists: DetectionLists, classes: ClassColumns) -> list[bytes | None]:
    records = np.empty(len(lists.category), serialization.RANKING_DTYPE)
    records["class_id"] = classes.detection_class_ids
    records["confidence"] = classes.detection_confidences
    return [
        packed if len(packed) > records.itemsize else None
        for packed in _split_records(records, lists)
    ]


def _split_records(records: NDArray[np.void], lists: DetectionLists) -> list[bytes]:
    """Return the bytes of each row's part of `records` (m,)."""
    packed, size = records.tobytes(), records.itemsize
    bounds = zip((lists.start * size).tolist(), (lists.stop * size).tolist(), strict=True)
    return [packed[start:stop] for start, stop in bounds]


def _encode_prediction(
    store: Store, media_id: int, row_index: int, prediction: Prediction
) -> tuple[object, ...]:
    """Return the parameters of `_INSERT_STATEMENT`, registering any new class names."""
    ranking = [(store.register_class(item.label), item.confidence) for item in prediction.top]
    detection_confidence = None
    class_counts = (
        counts.StoredCount(
            counts.register_outcome(store, row.label), row.count or 0, row.confidence
        )
        for row in split_by_species(prediction)
    )
    detection_classes = [
        (counts.register_outcome(store, detection.label), detection.label_confidence or 0)
        for detection in prediction.detections or ()
    ]
    return (
        media_id,
        row_index,
        prediction.status,
        prediction.count,
        detection_confidence,
        pack_box(prediction.box),
        prediction.frame,
        prediction.seconds,
        serialization.pack_detections(prediction.detections or ()),
        None if prediction.label is None else store.register_class(prediction.label),
        prediction.confidence,
        prediction.known,
        serialization.pack_ranking(ranking),
        None if prediction.frame is None else prediction.time,
        None if prediction.error is None else pack_text(prediction.error),
        counts.pack_counts(class_counts),
        # A row of an earlier release has no `counts`, and no labels on its detections.
        serialization.pack_ranking(detection_classes)
        if prediction.counts and len(detection_classes) > 1
        else None,
    )
