"""The assignment of files to bursts, and the queue of bursts whose predictions are out of date.

A burst's id is the media id of its first file.
"""

from collections.abc import Iterable, Sequence
from operator import itemgetter
from typing import NamedTuple

from fieldshot.runtime.base.times import parse_utc_offset
from fieldshot.runtime.base.workers import split_batches
from fieldshot.store.database import ID_LIST_SQL, Store, encode_id_list
from fieldshot.store.schema import ADJUSTED_TIMESTAMP_SQL

# A list of bursts ends early once it has this many detections for each of `max_files`.
_MAX_MEAN_DETECTIONS = 4


class BurstMember(NamedTuple):
    """A file's current burst, and the fields that decide which burst it belongs to."""

    media_id: int
    burst_id: int | None
    timestamp: int | None  # in seconds, after any shift or correction
    utc_offset: int | None  # in seconds, if the file states one
    trigger_number: int | None
    is_clip: bool


class IngestedFile(NamedTuple):
    """A file whose detections have just been stored."""

    media_id: int
    trigger_number: int | None  # the camera's own burst number, if it writes one
    from_builtin_detector: bool


class BurstReassignment(NamedTuple):
    """The move of one file to another burst."""

    media_id: int
    old_burst_id: int | None
    new_burst_id: int


def save_burst(store: Store, files: Sequence[IngestedFile]) -> int:
    """Store `files` as one pending burst, mark their camera for regrouping, and return its id."""
    burst_id = files[0].media_id
    with store.transaction():
        store.execute_many(
            "UPDATE media SET burst_id = ?, trigger_number = ?, from_builtin_detector = ? "
            "WHERE id = ?",
            [
                (burst_id, file.trigger_number, file.from_builtin_detector, file.media_id)
                for file in files
            ],
        )
        store.execute("INSERT OR IGNORE INTO pending_bursts VALUES (?)", burst_id)
        store.execute(
            "UPDATE cameras SET is_grouped = 0 "
            "WHERE id = (SELECT camera_id FROM media WHERE id = ?)",
            burst_id,
        )
    return burst_id


def list_ungrouped_camera_ids(store: Store) -> list[int]:
    """Return the cameras whose files or times have changed since their bursts were assigned."""
    return store.fetch_column("SELECT id FROM cameras WHERE NOT is_grouped")


def list_burst_members(store: Store, camera_id: int) -> list[BurstMember]:
    """Return a camera's clips and then its photos, each in order of capture."""
    rows = store.execute(
        f"SELECT m.id, m.burst_id, {ADJUSTED_TIMESTAMP_SQL}, m.capture_time, m.trigger_number, "
        "m.frame_rate FROM media m WHERE m.camera_id = ? ORDER BY m.trigger_number, m.path",
        camera_id,
    )
    members = [
        BurstMember(
            media_id, burst_id, timestamp, parse_utc_offset(time or ""), trigger, bool(frame_rate)
        )
        for media_id, burst_id, timestamp, time, trigger, frame_rate in rows
    ]
    return sorted(
        members, key=lambda file: (not file.is_clip, (file.timestamp or 0) - (file.utc_offset or 0))
    )


def reassign_bursts(store: Store, camera_id: int, moves: Sequence[BurstReassignment]) -> None:
    """Apply `moves`, mark the bursts that they affect as pending, and the camera as grouped."""
    affected = {burst_id for move in moves for burst_id in (move.old_burst_id, move.new_burst_id)}
    with store.transaction():
        store.execute_many(
            "UPDATE media SET burst_id = ? WHERE id = ?",
            ((move.new_burst_id, move.media_id) for move in moves),
        )
        store.execute_many(
            "INSERT OR IGNORE INTO pending_bursts VALUES (?)",
            ((burst_id,) for burst_id in affected if burst_id),
        )
        store.execute("UPDATE cameras SET is_grouped = 1 WHERE id = ?", camera_id)


def list_burst_ids(
    store: Store, *, after: int, max_files: int, only_pending: bool = False
) -> list[int]:
    """Return the next burst ids above `after`, in order.

    Args:
        max_files: how many files they may have, except for the rest of the last burst. They have
            fewer if the files have many detections, which bounds the memory of their embeddings.
        only_pending: whether to skip the bursts whose predictions are up to date.
    """
    source = "pending_bursts LEFT JOIN media USING (burst_id)" if only_pending else "media"
    rows = store.execute(
        "SELECT burst_id, (SELECT count(*) FROM detections WHERE media_id = media.id) "
        f"FROM {source} WHERE burst_id > ? ORDER BY burst_id LIMIT ?",
        after,
        max_files,
    ).fetchall()
    batches = split_batches(rows, max_files * _MAX_MEAN_DETECTIONS, itemgetter(1))
    return list(dict.fromkeys(burst_id for burst_id, _ in next(batches, [])))


def list_burst_media_ids(
    store: Store, burst_ids: Iterable[int], config_ids: Iterable[int]
) -> list[int]:
    """Return the files of these bursts that were processed with one of `config_ids`."""
    return store.fetch_column(
        f"SELECT id FROM media WHERE burst_id IN {ID_LIST_SQL} "
        f"AND inference_config_id IN {ID_LIST_SQL}",
        encode_id_list(burst_ids),
        encode_id_list(config_ids),
    )


def clear_pending_bursts(store: Store, burst_ids: Iterable[int]) -> None:
    """Mark the predictions of these bursts as up to date."""
    statement = f"DELETE FROM pending_bursts WHERE burst_id IN {ID_LIST_SQL}"
    store.execute(statement, encode_id_list(burst_ids))
