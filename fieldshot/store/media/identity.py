"""The digests that identify a file wherever it is moved or copied to, and however it is tagged."""

import hashlib
import io
import json
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import IO, NamedTuple

from fieldshot.runtime.base.errors import PhotoError, wrap_photo_errors
from fieldshot.runtime.base.files import format_portable_signature, get_stat_signature
from fieldshot.runtime.media.decoding import open_image_header
from fieldshot.runtime.media.formats.names import is_video
from fieldshot.runtime.media.frame import FileContent, LoadedFrame
from fieldshot.runtime.media.inputs import create_frame
from fieldshot.runtime.media.metadata import Metadata, read_metadata
from fieldshot.runtime.media.payload import (
    find_jpeg_scan,
    hash_content_and_payload,
    read_movie_timestamp,
)
from fieldshot.runtime.models.cache import open_cache
from fieldshot.runtime.stages.caching import FeatureCache

DIGEST_BYTES = 16
_PIXEL_DIGEST_BYTES = 8
_PIXEL_DIGEST_SCAN_BYTES = 1 << 18


class Fingerprint(NamedTuple):
    """What reading a file tells about which photo it is."""

    content_digest: bytes  # of the whole file; it gives the row id
    payload_digest: bytes  # of the image or video data alone
    capture_key: str  # the time and trigger number, which tell identical frames apart
    pixel_digest: bytes | None = None  # of the start of a JPEG's scan, as version 3 stored it


@dataclass(frozen=True)
class FileIdentity:
    """A path, with all that distinguishes its file from others."""

    path: str
    stat_signature: str | None  # its size and mtime; None if the file is missing
    change_marker: str | None = None  # differs after a rewrite that preserves `stat_signature`
    fingerprint: Fingerprint | None = None  # None if the file was not or could not be read
    content: FileContent | None = None

    @cached_property
    def absolute_path(self) -> str:
        """`path`, resolved against the working directory."""
        return os.path.abspath(self.path)


class FingerprintCache:
    """Keeps fingerprints in the embedding cache, so that a file with cached results is not read."""

    def __init__(self, feature_cache: FeatureCache) -> None:
        self._feature_cache = feature_cache
        self._entries = open_cache(feature_cache.enabled)

    def load_fingerprint(self, path: str) -> Fingerprint | None:
        """Return the fingerprint of the file at `path`, if it is unchanged since it was cached."""
        sha256 = self._feature_cache.get_known_digest(path)
        content_digest = to_content_digest(sha256 or "")
        if not (sha256 and (entry := self._entries.get(self._build_key(content_digest)))):
            return None
        payload_hex, capture_key, pixel_hex = json.loads(entry)
        pixel_digest = bytes.fromhex(pixel_hex) or None
        return Fingerprint(content_digest, bytes.fromhex(payload_hex), capture_key, pixel_digest)

    def save_fingerprint(self, fingerprint: Fingerprint) -> None:
        """Store `fingerprint` under its content digest."""
        content_digest, payload_digest, capture_key, pixel_digest = fingerprint
        entry = json.dumps([payload_digest.hex(), capture_key, (pixel_digest or b"").hex()])
        self._entries.put(self._build_key(content_digest), entry.encode())

    @staticmethod
    def _build_key(content_digest: bytes) -> str:
        return f"fingerprint/{content_digest.hex()}"


def stat_file(path: str) -> FileIdentity:
    """Return the identity of the file at `path` without a fingerprint. It reads nothing."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return FileIdentity(path, None)
    # On Windows `st_ctime` is the creation time, and replacing a file changes its inode.
    marker = status.st_ino if os.name == "nt" else status.st_ctime_ns
    return FileIdentity(path, format_portable_signature(status), str(marker))


def read_file_identity(path: str, *, keep_content: bool = False) -> FileIdentity:
    """Read and hash the file at `path`. If it cannot be read, the result has no fingerprint.

    Args:
        keep_content: whether the result carries the file's bytes and digest, for the pipeline.
    """
    file = stat_file(path)
    signature = get_stat_signature(path) if keep_content else None
    with suppress(PhotoError):
        with LoadedFrame(create_frame(path)).open_stream() as stream:
            digests = hash_content_and_payload(stream)
            fingerprint = Fingerprint(
                digests.content[:DIGEST_BYTES],
                digests.payload[:DIGEST_BYTES],
                _read_capture_key(stream, is_video(path)),
                _compute_pixel_digest(stream),
            )
            data = stream.getvalue() if isinstance(stream, io.BytesIO) else None
        content = FileContent(digests.content.hex(), data, signature.exact) if signature else None
        return replace(file, fingerprint=fingerprint, content=content)
    return file


def to_content_digest(sha256: str) -> bytes:
    """Return the stored prefix of a file's hexadecimal SHA-256."""
    return bytes.fromhex(sha256)[:DIGEST_BYTES]


def _read_capture_key(stream: IO[bytes], is_clip: bool) -> str:
    if is_clip:
        return f"{read_movie_timestamp(stream) or ''} "
    metadata = Metadata()
    stream.seek(0)
    with suppress(PhotoError), wrap_photo_errors():
        image = open_image_header(stream)
        if image.format == "PNG":
            # Otherwise Pillow decodes the pixels, to look for EXIF after them.
            image.info.setdefault("exif", b"")
        metadata = read_metadata(image)
    return f"{metadata.time or ''} {'' if metadata.trigger is None else metadata.trigger}"


def _compute_pixel_digest(stream: IO[bytes]) -> bytes | None:
    if (scan_offset := find_jpeg_scan(stream)) is None:
        return None
    stream.seek(scan_offset)
    return hashlib.sha256(stream.read(_PIXEL_DIGEST_SCAN_BYTES)).digest()[:_PIXEL_DIGEST_BYTES]
