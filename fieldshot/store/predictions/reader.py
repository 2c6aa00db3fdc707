"""Reading the published rows, which have people's labels in place of the predictions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

from fieldshot.runtime.base.times import format_timestamp
from fieldshot.runtime.types import (
    PLACEHOLDERS,
    Box,
    Candidate,
    Detection,
    Prediction,
    get_category,
    round_probability,
)
from fieldshot.store import counts, serialization
from fieldshot.store.database import ID_LIST_SQL, Store, encode_id_list
from fieldshot.store.schema import ADJUSTED_TIMESTAMP_SQL
from fieldshot.store.serialization import unpack_box, unpack_text

_ROW_ID_DIGEST_BYTES = 8
_ISO_LOCAL_TIME_LENGTH = len("2026-05-01T06:00:00")

_ROWS_QUERY = f"""
SELECT m.id, m.content_digest, m.path, m.absolute_path, m.capture_time, {ADJUSTED_TIMESTAMP_SQL},
    m.burst_id, c.station, m.frame_rate, m.latitude, m.longitude, r.row_index, r.verified, r.status,
    r.class_id, r.confidence, r.known, r.count, r.box, r.frame_number, r.seconds, r.top_classes,
    r.frame_detections, r.frame_time, r.error, r.class_counts, r.detection_classes,
    (SELECT d.box FROM detections d WHERE d.id = r.detection_id AND r.box IS r.anchor_box)
FROM media m CROSS JOIN published_rows r ON r.media_id = m.id
LEFT JOIN cameras c ON c.id = m.camera_id
"""
_DETECTION_CLASSES_COLUMN = 26


def format_row_id(media_id: int, content_digest: bytes | None, row_index: int) -> str:
    """Return the published id of a row, such as `m0123456789abcdef-2` for `row_index` 1.

    It starts with a letter, so that no spreadsheet takes it for a number. A file that could
    not be read has no `content_digest`, and is identified by `media_id`.
    """
    prefix = f"m{content_digest[:_ROW_ID_DIGEST_BYTES].hex()}" if content_digest else f"u{media_id}"
    return f"{prefix}-{row_index + 1}" if row_index else prefix


def read_predictions(
    store: Store,
    *,
    gps: bool = False,
    absolute_paths: bool = False,
    include_displaced: bool = True,
    media_ids: Iterable[int] | None = None,
) -> Iterator[Prediction]:
    """Return the published rows in path order, with labels in place of the model's predictions.

    Args:
        gps: whether the rows have positions.
        absolute_paths: whether their paths are absolute, and not as the run was given them.
        include_displaced: whether to include the files whose path another file has taken.
        media_ids: the only files to read.
    """
    condition, parameters = "1" if include_displaced else "NOT m.displaced", []
    if media_ids is not None:
        condition += f" AND m.id IN {ID_LIST_SQL}"
        parameters.append(encode_id_list(media_ids))
    query = f"{_ROWS_QUERY} WHERE {condition} ORDER BY m.path, m.id, r.row_index"
    cursor = store.execute(query, *parameters)
    # Read after the query has begun, so that they include every class that it can return.
    class_names = store.read_class_names()
    return chain.from_iterable(
        _decode_file(list(rows), class_names, gps, absolute_paths)
        for _, rows in groupby(cursor, itemgetter(0))
    )


def _decode_file(
    rows: Sequence[Sequence[Any]], class_names: Mapping[int, str], gps: bool, absolute_paths: bool
) -> list[Prediction]:
    """Return the predictions for one file's rows of `_ROWS_QUERY`."""
    predictions = [_decode_row(row, class_names, gps, absolute_paths) for row in rows]
    indices_by_frame: dict[int | None, list[int]] = {}
    for index, prediction in enumerate(predictions):
        indices_by_frame.setdefault(prediction.frame, []).append(index)
    for indices in indices_by_frame.values():
        if any(
            predictions[index].verified
            or (
                rows[index][_DETECTION_CLASSES_COLUMN] is None
                and len(predictions[index].detections or ()) > 1
            )
            for index in indices
        ):
            reconciled = counts.reconcile_detection_labels(
                [predictions[index] for index in indices]
            )
            for index, prediction in zip(indices, reconciled, strict=True):
                predictions[index] = prediction
    return predictions


def _decode_row(
    row: Sequence[Any], class_names: Mapping[int, str], gps: bool, absolute_paths: bool
) -> Prediction:
    """Return the prediction for a row of `_ROWS_QUERY`."""
    media_id, digest, path, absolute_path, capture_time, timestamp, burst_id, station = row[:8]
    frame_rate, latitude, longitude, row_index, verified, status, class_id = row[8:15]
    confidence, known, count, packed_box, frame_number, seconds, top_classes = row[15:22]
    frame_detections, frame_time, error, class_counts, detection_classes, bound_box = row[22:]
    box, label = unpack_box(packed_box), class_names.get(class_id)
    classes: list[tuple[str | None, float]]
    if label is not None and not (verified or detection_classes):
        # The only detection is the row's own.
        classes = [(label, confidence)]
    else:
        ranking = serialization.unpack_ranking(detection_classes)
        classes = [(class_names.get(ranked_id), value) for ranked_id, value in ranking]
    detections = serialization.unpack_detections(frame_detections, classes)
    outcome_counts: dict[str, int] | None = None if count is None else {}
    if class_counts:
        outcome_counts = counts.decode_counts(class_counts, class_names)
    elif status in ("named", "unknown"):
        outcome_counts = {PLACEHOLDERS[status] if label is None else label: count or 1}
    if verified and status != "unknown":
        top = (Candidate(class_names[class_id], 1.0),) if class_id else tuple[Candidate, ...]()
    else:
        top = tuple(
            Candidate(class_names[ranked_id], round_probability(probability))
            for ranked_id, probability in serialization.unpack_ranking(top_classes)
        )
    if verified:
        detections = _apply_label_to_detections(detections, status, box, unpack_box(bound_box))
    time = None
    if timestamp is not None and not (frame_rate and error):
        # A clip's UTC offset means nothing, as cameras mark their local time as UTC.
        offset = capture_time[_ISO_LOCAL_TIME_LENGTH:] if capture_time and not frame_rate else ""
        time = format_timestamp(timestamp, "T") + offset
    return Prediction(
        path=unpack_text(absolute_path if absolute_paths else path),
        label=label,
        confidence=confidence and round_probability(confidence),
        known=known and round_probability(known),
        top=top,
        error=None if error is None else unpack_text(error),
        status=status,
        count=count,
        counts=outcome_counts,
        box=box,
        detections=detections or None,
        time=frame_time or time,
        frame=frame_number,
        seconds=seconds,
        frame_rate=None if frame_number is None else frame_rate,
        latitude=latitude if gps else None,
        longitude=longitude if gps else None,
        id=station and format_row_id(media_id, digest, row_index),
        station=station,
        burst=burst_id,
        verified=bool(verified) if verified or station else None,
    )


def _apply_label_to_detections(
    detections: Sequence[Detection], status: str, box: Box | None, bound_box: Box | None
) -> tuple[Detection, ...]:
    """Return the label's own box, followed by the detections that the label does not rule out.

    Args:
        bound_box: the box in which the label's subject is detected now, if any.
    """
    if box is None:
        return ()
    category = get_category(status)
    remaining = (
        detection
        for detection in detections
        if detection.box not in (box, bound_box)
        and (category == "animal" or detection.category != "animal")
    )
    return (Detection(category, 1.0, box), *remaining)
