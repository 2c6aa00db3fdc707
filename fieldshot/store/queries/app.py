"""The queries of the review app's routes and background threads."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from fieldshot.runtime.types import PLACEHOLDERS, Box, Prediction
from fieldshot.store.database import ID_LIST_SQL, Store, encode_id_list
from fieldshot.store.predictions import format_row_id, read_predictions
from fieldshot.store.serialization import unpack_box, unpack_text

# The review app does not crop to a detection with a lower confidence.
_MIN_FALLBACK_CONFIDENCE = 0.1


@dataclass(frozen=True)
class OutcomeCounts:
    """The numbers of files in a project. One with several rows counts once for each outcome."""

    file_counts: Counter[str]  # by class name or placeholder
    total_count: int
    verified_count: int  # of the files with no unverified row


@dataclass(frozen=True)
class ReviewRow:
    """A published row, with the stored values that `Prediction` does not carry."""

    media_id: int
    row_index: int
    prediction: Prediction
    detection_confidence: float  # of its box or an empty frame's best rejected box; 0 if none
    is_video: bool
    fallback_box: Box | None  # the photo's most confident detection, even if it was rejected


def get_burst_id(store: Store, media_id: int) -> int | None:
    """Return the id of the burst that contains `media_id`, or None if there is none."""
    burst_id: int | None = store.fetch_scalar("SELECT burst_id FROM media WHERE id = ?", media_id)
    return burst_id


def list_burst_media_ids(store: Store, burst_id: int) -> list[int]:
    """Return the ids of the files in the burst `burst_id`."""
    return store.fetch_column("SELECT id FROM media WHERE burst_id = ?", burst_id)


def get_first_row_id(store: Store, media_id: int) -> str:
    """Return the public id of the first row of `media_id`, which derives from its content."""
    content_digest = store.fetch_scalar("SELECT content_digest FROM media WHERE id = ?", media_id)
    return format_row_id(media_id, content_digest, 0)


def get_absolute_path(store: Store, media_id: int) -> str | None:
    """Return the path at which `media_id` was last seen, or None if there is no such file."""
    packed_path = store.fetch_scalar("SELECT absolute_path FROM media WHERE id = ?", media_id)
    return unpack_text(packed_path) if packed_path else None


def count_files_by_outcome(store: Store) -> OutcomeCounts:
    """Count the files that have a published row of each outcome, and all and verified files."""
    class_names = store.read_class_names()
    counts_by_key = store.execute(
        "SELECT status, class_id, count(DISTINCT media_id) FROM published_rows GROUP BY 1, 2"
    )
    file_counts = Counter[str]()
    for status, class_id, file_count in counts_by_key:
        file_counts[class_names.get(class_id) or PLACEHOLDERS[status]] += file_count
    total_count = store.fetch_scalar(
        "SELECT count(*) FROM (SELECT DISTINCT media_id FROM predictions)"
    )
    verified_count = store.fetch_scalar(
        "SELECT count(DISTINCT media_id) FROM labels l WHERE replaced_by IS NULL AND (covers_file "
        "OR NOT EXISTS (SELECT 1 FROM published_rows WHERE media_id = l.media_id AND NOT verified))"
    )
    return OutcomeCounts(file_counts, total_count, verified_count)


def list_station_names(store: Store) -> list[str]:
    """Return the sorted names of the stations that have at least one file."""
    return store.fetch_column(
        "SELECT DISTINCT station FROM cameras c "
        "WHERE (SELECT 1 FROM media WHERE camera_id = c.id) ORDER BY station"
    )


def read_review_rows(store: Store, media_ids: Iterable[int]) -> list[ReviewRow]:
    """Return the published rows of the files `media_ids`, ordered by path and row index."""
    media_ids = list(media_ids)
    # Both queries must see the same rows, as their results are paired by position.
    with store.transaction(write=False):
        records = store.execute(
            "SELECT m.id, r.row_index, r.detection_confidence, m.frame_rate NOT NULL, (SELECT box "
            "FROM detections "
            "WHERE media_id = m.id AND frame_number IS NULL "
            f"AND confidence >= {_MIN_FALLBACK_CONFIDENCE} "
            "ORDER BY confidence DESC) "
            "FROM media m CROSS JOIN published_rows r ON r.media_id = m.id "
            f"WHERE m.id IN {ID_LIST_SQL} ORDER BY m.path, m.id, r.row_index",
            encode_id_list(media_ids),
        )
        predictions = read_predictions(store, media_ids=media_ids)
        return [
            ReviewRow(
                media_id=media_id,
                row_index=row_index,
                prediction=prediction,
                detection_confidence=confidence or 0,
                is_video=bool(is_video),
                fallback_box=unpack_box(packed_box),
            )
            for (media_id, row_index, confidence, is_video, packed_box), prediction in zip(
                records, predictions, strict=True
            )
        ]


def get_max_detection_id(store: Store) -> int | None:
    """Return the highest id of a stored detection, or None if there are no detections."""
    detection_id: int | None = store.fetch_scalar("SELECT max(id) FROM detections")
    return detection_id


def get_max_predicted_media_id(store: Store) -> int | None:
    """Return the highest id of a file that has a prediction, or None if no file has one."""
    media_id: int | None = store.fetch_scalar("SELECT max(media_id) FROM predictions")
    return media_id


def has_pending_bursts(store: Store) -> bool:
    """Return whether any burst is marked as needing new predictions."""
    return bool(store.fetch_scalar("SELECT 1 FROM pending_bursts"))
