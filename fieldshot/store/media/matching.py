"""The rule that decides which stored photo a file is. docs/reference/rules.md states it.

A file is a stored photo if it has the same payload and capture time. With the same payload and
another time, it is that photo only at one of the photo's paths, or if the photo's file is gone
and no other photo has that payload. A file with another payload is another photo, unless it
completes a truncated file, or the two are the raw file and the JPEG of one capture.
"""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from fieldshot.runtime.media.formats.names import (
    RAW_COMPANION_EXTENSIONS,
    RAW_EXTENSIONS,
    get_extension,
)
from fieldshot.store.database import Store
from fieldshot.store.media.cleanup import HAS_ERROR_SQL
from fieldshot.store.media.identity import (
    DIGEST_BYTES,
    FileIdentity,
    Fingerprint,
    read_file_identity,
    stat_file,
)
from fieldshot.store.media.locations import get_prefix_bounds
from fieldshot.store.serialization import pack_text, unpack_text

# A shorter prefix may be a header that all of a camera's files share.
_MIN_PREFIX_BYTES = 1024
_PREFIX_BLOCK_BYTES = 1 << 20
# A photo that version 3 stored has `pixel_digest` in place of `payload_digest`, until it is read.
_SAME_CAPTURE_CONDITION = """content_digest = ?1
OR payload_digest = ?2 AND capture_key = ?3 OR pixel_digest = ?4 AND capture_key = ?3
OR id = (SELECT media_id FROM previous_digests WHERE content_digest = ?1)"""
_SAME_PATH_CONDITION = """absolute_path = ?1 AND NOT displaced
OR id = (SELECT media_id FROM media_copies WHERE absolute_path = ?1)"""


class StoredMedia(NamedTuple):
    """A stored photo, as its primary file was when it was last read."""

    absolute_path: str
    media_id: int
    stat_signature: str | None
    change_marker: str | None
    is_displaced: bool
    content_digest: bytes | None
    payload_digest: bytes | None
    pixel_digest: bytes | None
    capture_key: str | None
    first_run: int
    has_error: bool

    def has_payload(self, fingerprint: Fingerprint | None) -> bool:
        """Return whether `fingerprint` is of a file with this photo's image or video data."""
        return fingerprint is not None and (
            self.content_digest == fingerprint.content_digest
            or self.payload_digest == fingerprint.payload_digest
            or (self.pixel_digest is not None and self.pixel_digest == fingerprint.pixel_digest)
        )

    def is_unchanged(self) -> bool:
        """Return whether its primary file is known to be unchanged, without reading it."""
        file = stat_file(self.absolute_path)
        return (
            not self.is_displaced
            and file.stat_signature is not None
            and (file.stat_signature, file.change_marker)
            == (self.stat_signature, self.change_marker)
        )

    def is_present(self) -> bool:
        """Return whether it is still at its primary location. A changed file is read."""
        return self.is_unchanged() or (
            not self.is_displaced
            and self.has_payload(read_file_identity(self.absolute_path).fingerprint)
        )

    def is_present_with_other_time(self, file: FileIdentity) -> bool:
        """Return whether its primary file is still there, and has another time than `file` now."""
        stored = None if self.is_displaced else read_file_identity(self.absolute_path).fingerprint
        return bool(
            stored
            and file.fingerprint
            and self.has_payload(stored)
            and stored.capture_key != file.fingerprint.capture_key
        )


class MediaMatcher:
    """Finds the stored photo that a file is.

    Args:
        is_available: returns whether a file may still be matched to that media id.
    """

    def __init__(self, store: Store, is_available: Callable[[int], bool]) -> None:
        self._store = store
        self._is_available = is_available
        # A journal of version 1 kept no digests, so its files are matched by name and size.
        self._unhashed_media: dict[tuple[str, str], list[StoredMedia]] = {}
        condition = "content_digest IS NULL AND first_run = 0 AND stat_signature > ''"
        for media in _select_media(store, condition):
            key = _get_name_and_size(media.absolute_path, media.stat_signature)
            self._unhashed_media.setdefault(key, []).append(media)

    def find_media(self, file: FileIdentity) -> StoredMedia | None:
        """Return the photo with the payload of `file`, and with its capture time or its path."""
        occupant = find_occupant(self._store, file.absolute_path)
        if not (fingerprint := file.fingerprint):
            # Nothing but its path, size and date identifies an unreadable file.
            is_same = occupant and occupant.stat_signature == file.stat_signature
            return occupant if is_same else None
        if occupant and occupant.content_digest == fingerprint.content_digest:
            return occupant
        candidates = [
            media
            for media in list_same_capture(self._store, fingerprint)
            if media == occupant or self._is_available(media.media_id)
        ]
        if candidates:
            return max(
                candidates,
                key=lambda media: (
                    media.absolute_path == file.absolute_path,
                    media.content_digest == fingerprint.content_digest,
                ),
            )
        if occupant and (occupant.has_payload(fingerprint) or _is_repaired(occupant, file)):
            return occupant
        if companion := _find_raw_companion(self._store, file.absolute_path, fingerprint):
            return companion if self._is_available(companion.media_id) else None
        key = _get_name_and_size(file.absolute_path, file.stat_signature)
        unhashed = self._unhashed_media.get(key, ())
        return next((media for media in unhashed if self._is_available(media.media_id)), None)

    def find_retimed_media(self, file: FileIdentity) -> StoredMedia | None:
        """Return the photo with the payload of `file` and any time, if there is exactly one."""
        if not (fingerprint := file.fingerprint):
            return None
        condition = "payload_digest = ? OR pixel_digest = ? LIMIT 2"
        parameters = fingerprint.payload_digest, fingerprint.pixel_digest
        candidates = list(_select_media(self._store, condition, *parameters))
        return candidates[0] if len(candidates) == 1 else None


def get_media(store: Store, media_id: int) -> StoredMedia:
    """Return the stored photo with `media_id`, which must exist."""
    return next(_select_media(store, "id = ?", media_id))


def list_same_capture(store: Store, fingerprint: Fingerprint) -> list[StoredMedia]:
    """Return the photos that have, or had, the payload and capture time of `fingerprint`."""
    return list(_select_media(store, _SAME_CAPTURE_CONDITION, *fingerprint))


def find_occupant(store: Store, absolute_path: str) -> StoredMedia | None:
    """Return the photo that was last seen at `absolute_path`, as its primary file or a copy."""
    return next(_select_media(store, _SAME_PATH_CONDITION, pack_text(absolute_path)), None)


def list_media_below(store: Store, directory: str) -> list[StoredMedia]:
    """Return the photos whose primary location is below `directory`, the newest first."""
    condition = "absolute_path > ? AND absolute_path < ? ORDER BY id DESC"
    return list(_select_media(store, condition, *get_prefix_bounds(directory)))


def _select_media(store: Store, condition: str, *parameters: object) -> Iterator[StoredMedia]:
    rows = store.execute(
        "SELECT absolute_path, id, stat_signature, change_marker, displaced, content_digest, "
        f"payload_digest, pixel_digest, capture_key, first_run, {HAS_ERROR_SQL} "
        f"FROM media WHERE {condition}",
        *parameters,
    ).fetchall()
    return (StoredMedia(unpack_text(packed_path), *values) for packed_path, *values in rows)


def _find_raw_companion(store: Store, path: str, fingerprint: Fingerprint) -> StoredMedia | None:
    """Return the stored raw file of the JPEG at `path`, or the stored JPEG of a raw file."""
    if fingerprint.capture_key.isspace():
        return None
    prefix = pack_text(os.path.splitext(path)[0] + ".")
    condition = "absolute_path > ? AND absolute_path < ? AND capture_key = ? AND NOT displaced"
    for media in _select_media(store, condition, prefix, prefix + b"\xff", fingerprint.capture_key):
        extensions = set(map(get_extension, (path, media.absolute_path)))
        if extensions & RAW_EXTENSIONS and extensions & RAW_COMPANION_EXTENSIONS:
            return media
    return None


def _is_repaired(media: StoredMedia, file: FileIdentity) -> bool:
    """Return whether `file` is the primary file of `media`, now that it can be read whole."""
    if media.absolute_path != file.absolute_path:
        return False
    if media.content_digest is None:
        return media.first_run == 0 or media.stat_signature == file.stat_signature
    remaining_bytes = int((media.stat_signature or "0").split()[0])
    if not media.has_error or remaining_bytes < _MIN_PREFIX_BYTES:
        return False
    hasher = hashlib.sha256()
    with suppress(OSError), open(file.path, "rb") as stream:
        while block := stream.read(min(remaining_bytes, _PREFIX_BLOCK_BYTES)):
            hasher.update(block)
            remaining_bytes -= len(block)
    return hasher.digest()[:DIGEST_BYTES] == media.content_digest


def _get_name_and_size(path: str, stat_signature: str | None) -> tuple[str, str]:
    return os.path.basename(path), (stat_signature or "").split(" ")[0]
