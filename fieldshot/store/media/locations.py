"""Recording where each stored photo is: one primary location, and any number of copies."""

import os
from typing import NamedTuple

from fieldshot.store.database import Store
from fieldshot.store.media.cleanup import DISPLACED_UNRESOLVED
from fieldshot.store.media.identity import FileIdentity, Fingerprint
from fieldshot.store.serialization import pack_text, unpack_text

_LOCATION_COLUMNS = "absolute_path, path, stat_signature, change_marker"


class UnchangedCopy(NamedTuple):
    """A row of `media_copies`."""

    copy_id: int
    media_id: int


def add_media(store: Store, file: FileIdentity, run_number: int) -> int:
    """Insert a photo that has no digests yet, and return its id."""
    statement = "INSERT INTO media (absolute_path, path, first_run) VALUES (?, x'', ?)"
    return store.insert_row(statement, pack_text(file.absolute_path), run_number)


def find_unchanged_media(store: Store, file: FileIdentity) -> int | None:
    """Return the photo whose primary location is `file`, unchanged, and update its `path`."""
    # A journal of version 1 has neither digests nor change markers.
    row = store.execute(
        "SELECT id, path, displaced FROM media WHERE absolute_path = ? AND stat_signature = ? "
        "AND (change_marker = ? OR first_run = 0 AND content_digest IS NULL) ORDER BY displaced",
        pack_text(file.absolute_path),
        file.stat_signature,
        file.change_marker,
    ).fetchone()
    if not row:
        return None
    media_id, packed_path, is_displaced = row
    if is_displaced or unpack_text(packed_path) != file.path:
        set_primary_location(store, media_id, file)
    return int(media_id)


def find_unchanged_copy(store: Store, file: FileIdentity) -> UnchangedCopy | None:
    """Return the copy that `file` is, if it is unchanged."""
    row = store.execute(
        "SELECT rowid, media_id FROM media_copies "
        "WHERE absolute_path = ? AND stat_signature = ? AND change_marker = ?",
        pack_text(file.absolute_path),
        file.stat_signature,
        file.change_marker,
    ).fetchone()
    return UnchangedCopy._make(row) if row else None


def list_copy_paths(store: Store, media_id: int) -> list[str]:
    """Return the absolute paths at which copies of a photo were last seen."""
    query = "SELECT absolute_path FROM media_copies WHERE media_id = ?"
    return list(map(unpack_text, store.fetch_column(query, media_id)))


def set_primary_location(store: Store, media_id: int, file: FileIdentity) -> None:
    """Make `file` the one that the photo's rows show."""
    values = _encode_location(file)
    statement = f"UPDATE media SET ({_LOCATION_COLUMNS}, displaced) = (?, ?, ?, ?, 0) WHERE id = ?"
    store.execute(statement, *values, media_id)
    store.execute("DELETE FROM media_copies WHERE absolute_path = ?", values[0])
    _displace_others(store, media_id, file)


def add_copy(store: Store, media_id: int, file: FileIdentity) -> int:
    """Record `file` as a copy of a photo, and return the copy's id."""
    _displace_others(store, media_id, file)
    if file.fingerprint:
        store.execute(
            "INSERT OR IGNORE INTO previous_digests SELECT ?1, id FROM media "
            "WHERE id = ?2 AND content_digest != ?1",
            file.fingerprint.content_digest,
            media_id,
        )
    return store.insert_row(
        f"INSERT OR REPLACE INTO media_copies ({_LOCATION_COLUMNS}, media_id) "
        "VALUES (?, ?, ?, ?, ?)",
        *_encode_location(file),
        media_id,
    )


def demote_primary_location(store: Store, media_id: int) -> int:
    """Record a photo's primary location as a copy, before it gets another. Return the copy's id."""
    return store.insert_row(
        f"INSERT OR REPLACE INTO media_copies ({_LOCATION_COLUMNS}, media_id) "
        f"SELECT {_LOCATION_COLUMNS}, id FROM media WHERE id = ?",
        media_id,
    )


def promote_copy(store: Store, media_id: int, absolute_path: str) -> int:
    """Exchange a photo's primary location with its copy. Return the id of the new copy."""
    copy_id, packed_path = demote_primary_location(store, media_id), pack_text(absolute_path)
    store.execute(
        f"UPDATE media SET ({_LOCATION_COLUMNS}) = "
        f"(SELECT {_LOCATION_COLUMNS} FROM media_copies WHERE absolute_path = ?) WHERE id = ?",
        packed_path,
        media_id,
    )
    store.execute("DELETE FROM media_copies WHERE absolute_path = ?", packed_path)
    return copy_id


def set_fingerprint(store: Store, media_id: int, fingerprint: Fingerprint) -> bool:
    """Store the fingerprint of a photo's primary file.

    Changed content needs inference again, and the photo's old row id still finds it.

    Returns:
        Whether the photo has lost a clock shift, because the time in its file was rewritten.
    """
    content_digest, payload_digest, capture_key, _ = fingerprint
    old_digest, old_key, clock_shift = store.execute(
        "SELECT content_digest, capture_key, clock_shift FROM media WHERE id = ?", media_id
    ).fetchone()
    has_lost_shift = False
    if old_digest not in (None, content_digest):
        store.execute("INSERT OR REPLACE INTO previous_digests VALUES (?, ?)", old_digest, media_id)
        store.execute("UPDATE media SET inference_config_id = NULL WHERE id = ?", media_id)
        old_time, new_time = ((key or "").split(" ")[0] for key in (old_key, capture_key))
        # Only the local time counts, as adding a UTC offset does not correct a clock.
        if has_lost_shift := bool(clock_shift and old_time and old_time[:19] != new_time[:19]):
            store.execute("UPDATE media SET clock_shift = 0 WHERE id = ?", media_id)
    store.execute(
        "UPDATE media SET content_digest = ?, payload_digest = ?, capture_key = ?, "
        "pixel_digest = NULL WHERE id = ?",
        content_digest,
        payload_digest,
        capture_key,
        media_id,
    )
    return has_lost_shift


def get_prefix_bounds(directory: str) -> tuple[bytes, bytes]:
    """Return the exclusive bounds of the packed paths below `directory`, an absolute path."""
    prefix = pack_text(os.path.join(directory, ""))
    return prefix, prefix + b"\xff"


def _encode_location(file: FileIdentity) -> tuple[bytes, bytes, str | None, str | None]:
    absolute_path, path = pack_text(file.absolute_path), pack_text(file.path)
    return absolute_path, path, file.stat_signature, file.change_marker


def _displace_others(store: Store, media_id: int, file: FileIdentity) -> None:
    store.execute(
        "UPDATE media SET displaced = ? WHERE absolute_path = ? AND id != ? AND NOT displaced",
        DISPLACED_UNRESOLVED,
        pack_text(file.absolute_path),
        media_id,
    )
