"""Queries for writing a store's results and for importing edited results files."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from fieldshot.runtime.detection.detections import CATEGORIES
from fieldshot.store.counts import SPECIES_ROWS_SQL
from fieldshot.store.database import Store
from fieldshot.store.predictions import format_row_id
from fieldshot.store.serialization import pack_text, unpack_text


class MediaLocation(NamedTuple):
    """Where a media file was when it was last ingested."""

    row_id: str  # the public id of the file's first row
    absolute_path: str
    is_displaced: bool  # whether another file has been ingested at that path since


def iter_media_locations(store: Store) -> Iterator[MediaLocation]:
    """Yield the location of every media file."""
    rows = store.execute("SELECT id, content_digest, absolute_path, displaced FROM media")
    for media_id, content_digest, packed_path, is_displaced in rows:
        row_id = format_row_id(media_id, content_digest, 0)
        yield MediaLocation(row_id, unpack_text(packed_path), bool(is_displaced))


def count_displaced_media(store: Store) -> int:
    """Return the number of media files whose path now belongs to another file."""
    return int(store.fetch_scalar("SELECT count(*) FROM media WHERE displaced"))


def has_media_in_directory(store: Store, directory: str) -> bool:
    """Return whether any media file is below `directory`, an absolute path."""
    prefix = pack_text(os.path.join(directory, ""))
    query = (
        "SELECT 1 FROM media WHERE absolute_path > ?1 AND absolute_path < CAST(?1 || x'ff' AS BLOB)"
    )
    return store.fetch_scalar(query, prefix) is not None


def get_longest_path(store: Store) -> str:
    """Return the longest path that a row shows, or "" if the store has no media."""
    query = "SELECT path FROM media ORDER BY length(path) DESC LIMIT 1"
    return unpack_text(store.fetch_scalar(query) or b"")


def get_stat_signature_at(store: Store, absolute_path: str) -> str | None:
    """Return the recorded stat signature of the current file at `absolute_path`, if any."""
    query = "SELECT stat_signature FROM media WHERE absolute_path = ? AND NOT displaced"
    signature: str | None = store.fetch_scalar(query, pack_text(absolute_path))
    return signature


def get_media_path(store: Store, media_id: int) -> str:
    """Return the path that a media file's rows show."""
    return unpack_text(store.fetch_scalar("SELECT path FROM media WHERE id = ?", media_id))


def get_corrected_timestamp(store: Store, media_id: int) -> int | None:
    """Return the capture timestamp that a user gave a media file, or None if there is none."""
    timestamp: int | None = store.fetch_scalar(
        "SELECT corrected_timestamp FROM media WHERE id = ?", media_id
    )
    return timestamp


def has_videos(store: Store) -> bool:
    """Return whether any media file is a video."""
    return store.fetch_scalar("SELECT 1 FROM media WHERE frame_rate") is not None


def has_multi_row_media(store: Store) -> bool:
    """Return whether any media file has a row other than its first."""
    return store.fetch_scalar("SELECT 1 FROM predictions WHERE row_index") is not None


def list_published_classes(store: Store) -> list[str]:
    """Return the sorted names of the classes that at least one published row has."""
    class_names = store.read_class_names()
    class_ids = store.fetch_column(f"SELECT DISTINCT class_id FROM {SPECIES_ROWS_SQL}")
    return sorted(class_names[class_id] for class_id in class_ids)


def list_clips_with_people(store: Store, min_confidence: float) -> list[str]:
    """Return the row ids of the animal clips that have a person in any frame.

    A clip's rows have only the detections of its best frames, so they may omit that person.
    """
    query = """
    SELECT m.id, m.content_digest FROM media m WHERE m.frame_rate
    AND EXISTS (SELECT 1 FROM predictions WHERE media_id = m.id AND status IN ('named', 'unknown'))
    AND EXISTS (SELECT 1 FROM detections WHERE media_id = m.id AND category = ? AND confidence >= ?)
    """
    rows = store.execute(query, CATEGORIES.index("person"), min_confidence)
    return [format_row_id(media_id, content_digest, 0) for media_id, content_digest in rows]
