"""Reading the parts of a video container that FFmpeg does not report: its size and user data."""

import os
import struct
from collections.abc import Iterator
from itertools import islice
from typing import IO, NamedTuple

_HEADER_BYTES = 1 << 16
_MAX_BOX_COUNT = 10_000
_MAX_USER_DATA_BYTES = 1 << 20
_QUICKTIME_FIRST_BOX_TYPES = (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip")
_ASF_HEADER_GUID = bytes.fromhex("3026b2758e66cf11a6d900aa0062ce6c")
_ASF_FILE_PROPERTIES_GUID = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_ASF_FILE_SIZE_OFFSET = 40  # from the start of the file properties object
_MATROSKA_MAGIC = bytes.fromhex("1a45dfa3")
_MATROSKA_SEGMENT_ID = bytes.fromhex("18538067")


class Box(NamedTuple):
    """A box of an ISO base media file, such as MP4, QuickTime or HEIF."""

    type: bytes
    start: int  # the offset of its header
    end: int  # exclusive, as its header declares it


def iter_boxes(stream: IO[bytes], start: int, end: int) -> Iterator[Box]:
    """Yield the consecutive boxes of `stream` between the offsets `start` and `end`."""
    while start + 16 <= end:
        stream.seek(start)
        size, box_type, large_size = struct.unpack(">I4sQ", stream.read(16))
        # Size 0 means "to the end of the file", and size 1 "see the 64-bit field".
        box_end = start + max(8, {0: end - start, 1: large_size}.get(size, size))
        yield Box(box_type, start, box_end)
        start = box_end


def count_missing_bytes(stream: IO[bytes]) -> int:
    """Return how many bytes a video lacks of the size that its container declares.

    It reads AVI, ASF, Matroska, MP4 and QuickTime headers. Any other file gives 0.
    """
    file_size = stream.seek(0, os.SEEK_END)
    stream.seek(0)
    header, declared_size = stream.read(_HEADER_BYTES), 0
    if header.startswith(b"RIFF"):
        declared_size = 8 + int.from_bytes(header[4:8], "little")
    elif header.startswith(_ASF_HEADER_GUID) and _ASF_FILE_PROPERTIES_GUID in header:
        offset = header.index(_ASF_FILE_PROPERTIES_GUID) + _ASF_FILE_SIZE_OFFSET
        declared_size = int.from_bytes(header[offset : offset + 8], "little")
    elif header.startswith(_MATROSKA_MAGIC):
        declared_size = _parse_matroska_size(header)
    else:
        boxes = _list_top_level_boxes(stream)
        declared_size = max((box.end for box in boxes if box.type == b"mdat"), default=0)
    return max(declared_size - file_size, 0)


def read_user_data(stream: IO[bytes]) -> bytes:
    """Return the `udta` and `uuid` boxes of an MP4 or QuickTime file, or b"" for any other.

    They hold its XMP, any EXIF and the `date` box. At most 1 MB of each is read, 8 MB in all.
    """
    file_size = stream.seek(0, os.SEEK_END)
    boxes = _list_top_level_boxes(stream)
    if movie := next((box for box in boxes if box.type == b"moov"), None):
        children = iter_boxes(stream, movie.start + 8, min(movie.end, file_size))
        boxes += islice(children, _MAX_BOX_COUNT)
    parts = []
    for box in [box for box in boxes if box.type in (b"udta", b"uuid")][:8]:
        stream.seek(box.start)
        parts.append(stream.read(min(box.end - box.start, _MAX_USER_DATA_BYTES)))
    return b"".join(parts)


def _list_top_level_boxes(stream: IO[bytes]) -> list[Box]:
    """Return the boxes of an MP4 or QuickTime file, or none for any other file."""
    boxes = iter_boxes(stream, 0, stream.seek(0, os.SEEK_END))
    first_box = next(boxes, None)
    if first_box is None or first_box.type not in _QUICKTIME_FIRST_BOX_TYPES:
        return []
    return [first_box, *islice(boxes, _MAX_BOX_COUNT)]


def _parse_matroska_size(header: bytes) -> int:
    """Return the offset of the segment's end, or 0 if the header leaves its size unknown."""
    prefix, segment_id, content = header.partition(_MATROSKA_SEGMENT_ID)
    if not content:
        return 0
    # The first set bit gives the length of the size field. All other bits set means "unknown".
    length = 9 - content[0].bit_length()
    mask = (1 << 7 * length) - 1
    size = int.from_bytes(content[:length], "big") & mask
    return 0 if size == mask else len(prefix + segment_id) + length + size
