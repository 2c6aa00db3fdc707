"""What an import of another program's labels needs to know about a project's files."""

from typing import NamedTuple

from fieldshot.runtime.base.files import get_portable_signature
from fieldshot.store.database import Store
from fieldshot.store.media.identity import read_file_identity
from fieldshot.store.media.matching import get_media
from fieldshot.store.serialization import unpack_text


class SubjectCounts(NamedTuple):
    """How many subjects a file's published rows have."""

    animals: int
    total: int  # with people and vehicles


def read_media_ids_by_path(store: Store) -> dict[str, int]:
    """Return the media id of every file and copy by absolute path, except displaced files."""
    rows = store.execute(
        "SELECT absolute_path, media_id FROM media_copies "
        "UNION ALL SELECT absolute_path, id FROM media WHERE NOT displaced"
    )
    return {unpack_text(path): media_id for path, media_id in rows}


def read_capture_timestamps(store: Store) -> dict[int, int | None]:
    """Return each file's capture time in seconds by media id, without any correction."""
    return dict(store.execute("SELECT id, timestamp FROM media"))


def read_subject_counts(store: Store) -> dict[int, SubjectCounts]:
    """Return the counts of every file by media id."""
    rows = store.execute(
        "SELECT media_id, sum(coalesce(count, 1) * (status IN ('named', 'unknown'))), "
        "sum(coalesce(count, 1) * (status NOT IN ('empty', 'error'))) "
        "FROM published_rows GROUP BY media_id"
    )
    counts = dict.fromkeys(store.fetch_column("SELECT id FROM media"), SubjectCounts(0, 0))
    return counts | {media_id: SubjectCounts(animals, total) for media_id, animals, total in rows}


def find_original_path(store: Store, copy_path: str) -> str | None:
    """Return the path of the only file that `copy_path` is a copy of, apart from its tags."""
    if not (fingerprint := read_file_identity(copy_path).fingerprint):
        return None
    paths = store.fetch_column(
        "SELECT absolute_path FROM media WHERE NOT displaced "
        "AND (content_digest = ? OR payload_digest = ? AND capture_key = ?)",
        fingerprint.content_digest,
        fingerprint.payload_digest,
        fingerprint.capture_key,
    )
    return unpack_text(paths[0]) if len(paths) == 1 else None


def is_replaced_on_disk(store: Store, media_id: int, path: str) -> bool:
    """Return whether another photo is now at `path`. A changed file is read."""
    media = get_media(store, media_id)
    if get_portable_signature(path) in (None, media.stat_signature):
        return False
    return not media.has_payload(read_file_identity(path).fingerprint)
