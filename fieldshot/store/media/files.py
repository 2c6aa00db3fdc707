"""Typed access to the `media` table, which has a row for each photo or clip."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fieldshot.runtime.base.times import parse_timestamp
from fieldshot.runtime.types import Media, Prediction
from fieldshot.store.database import ID_LIST_SQL, Store, encode_id_list
from fieldshot.store.serialization import unpack_text


class MediaFile(NamedTuple):
    """Where a file was last seen."""

    media_id: int
    absolute_path: str
    stat_signature: str | None  # its size and modification time then


def save_capture_metadata(
    store: Store, media_id: int, first_frame: Media | Prediction, config_id: int | None
) -> None:
    """Store a file's capture time, frame rate and position, and mark it as processed.

    Args:
        first_frame: the photo, or the clip's first frame.
        config_id: the configuration that processed it. With None, the next run tries it again.
    """
    store.execute(
        "UPDATE media SET inference_config_id = ?, capture_time = ?, timestamp = ?, "
        "frame_rate = ?, latitude = ?, longitude = ? WHERE id = ?",
        config_id,
        first_frame.time,
        first_frame.time and parse_timestamp(first_frame.time),
        first_frame.frame_rate,
        first_frame.latitude,
        first_frame.longitude,
        media_id,
    )


def save_positions(
    store: Store, positions: Mapping[int, tuple[float, float] | None], config_id: int
) -> None:
    """Store a latitude and longitude, or None, by media id, and move those files to `config_id`."""
    rows = [
        (config_id, *(position or (None, None)), media_id)
        for media_id, position in positions.items()
    ]
    with store.transaction():
        store.execute_many(
            "UPDATE media SET inference_config_id = ?, latitude = ?, longitude = ? WHERE id = ?",
            rows,
        )


def list_files_by_config(store: Store, config_id: int) -> list[MediaFile]:
    """Return the files that were processed with `config_id`, except displaced ones."""
    rows = store.execute(
        "SELECT id, absolute_path, stat_signature FROM media "
        "WHERE inference_config_id = ? AND NOT displaced",
        config_id,
    )
    return [MediaFile(media_id, unpack_text(path), signature) for media_id, path, signature in rows]


def count_media_outside_configs(store: Store, config_ids: Iterable[int]) -> int:
    """Return how many files were processed with a configuration that is not in `config_ids`."""
    query = f"SELECT count(*) FROM media WHERE inference_config_id NOT IN {ID_LIST_SQL}"
    return int(store.fetch_scalar(query, encode_id_list(config_ids)))


def count_builtin_detector_media(store: Store, config_ids: Iterable[int]) -> int:
    """Return how many files the built-in detector searched with one of `config_ids`."""
    query = (
        "SELECT count(*) FROM media "
        f"WHERE from_builtin_detector AND inference_config_id IN {ID_LIST_SQL}"
    )
    return int(store.fetch_scalar(query, encode_id_list(config_ids)))


def count_untimed_media(store: Store) -> int:
    """Return how many files could be read, and have no capture time."""
    query = (
        "SELECT count(*) FROM media WHERE coalesce(corrected_timestamp, timestamp) IS NULL "
        "AND id IN (SELECT media_id FROM predictions WHERE status != 'error')"
    )
    return int(store.fetch_scalar(query))
