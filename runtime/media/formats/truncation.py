"""Detecting truncated files that decoders accept, filling the missing part with grey or green."""

import os
from typing import IO

from fieldshot.runtime.media.formats.containers import iter_boxes

# A HEIF media box that ends in this many zero bytes was not completely written.
_ZERO_TAIL_BYTES = 4096


def is_truncated(stream: IO[bytes], image_format: str | None) -> bool:
    """Return whether a JPEG, MPO or HEIF file is incomplete. Other formats give False.

    Args:
        stream: Positioned where Pillow left it after reading the header, and restored to there.
        image_format: Pillow's name for the format.
    """
    position = stream.tell()
    try:
        if image_format in ("JPEG", "MPO"):
            return _is_jpeg_truncated(stream, position)
        return image_format == "HEIF" and _is_heif_truncated(stream)
    finally:
        stream.seek(position)


def _is_jpeg_truncated(stream: IO[bytes], scan_offset: int) -> bool:
    """Detect zeros, which decode, instead of the end marker: a card was removed during a write."""
    stream.seek(-1, os.SEEK_END)
    if stream.read(1) != b"\0":
        return False
    stream.seek(scan_offset)
    return b"\xff\xd9" not in stream.read()


def _is_heif_truncated(stream: IO[bytes]) -> bool:
    """Detect an incomplete `mdat` box, whose missing tiles libheif would skip silently."""
    file_size = stream.seek(0, os.SEEK_END)
    for box in iter_boxes(stream, 0, file_size):
        if box.type == b"mdat":
            stream.seek(max(0, min(box.end, file_size) - _ZERO_TAIL_BYTES))
            return box.end > file_size or not any(stream.read(_ZERO_TAIL_BYTES))
    return False
