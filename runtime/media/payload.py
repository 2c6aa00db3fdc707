"""Hashing a file's payload: its encoded image or video data, which writing tags does not change.

The payload of a format that is not parsed here, or of a malformed file, is the whole file.
"""

import hashlib
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import IO, NamedTuple

_BLOCK_BYTES = 1 << 20
# The limit on a file's segments, chunks or boxes. It bounds the time that a corrupt file takes.
_MAX_ELEMENT_COUNT = 100_000

_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_JPEG_MARKER_PREFIX, _JPEG_START_OF_SCAN = 0xFF, 0xDA
_JPEG_FRAME_HEADERS = (0xC0, 0xC1, 0xC2)
_PNG_CHUNKS = (b"IHDR", b"PLTE", b"IDAT")
_WEBP_CHUNKS = (b"VP8 ", b"VP8L", b"ALPH", b"ANMF")
# The second pair is Olympus's, and the last is Panasonic's.
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"IIRO", b"MMOR", b"IIU\0")
# The tags of the offsets and the byte counts of strips, and of tiles.
_TIFF_DATA_TAGS = ((273, 279), (324, 325))
_TIFF_SUBDIRECTORIES_TAG = 330
_TIFF_INTEGER_FORMATS = {3: "H", 4: "I", 13: "I"}
_MAX_TIFF_SUBDIRECTORIES = 8
_HEIF_METADATA_ITEMS = (b"Exif", b"mime")


class ByteRange(NamedTuple):
    """The bytes of a file from `start` up to `stop`, or up to an earlier `terminator`."""

    start: int
    stop: int
    terminator: bytes | None = None


class FileDigests(NamedTuple):
    """The SHA-256 digests of a file."""

    content: bytes  # of all its bytes
    payload: bytes


def hash_content_and_payload(stream: IO[bytes]) -> FileDigests:
    """Return both digests of the file in `stream`, in one pass after parsing its headers."""
    size = stream.seek(0, os.SEEK_END)
    ranges = []
    with suppress(struct.error, KeyError, ValueError, OverflowError):
        ranges = sorted(islice(_iter_payload_ranges(stream, size), _MAX_ELEMENT_COUNT))
    content_hasher, range_digests = hashlib.sha256(), []

    def iter_blocks(stop: int) -> Iterator[bytes]:
        while block := stream.read(max(min(stop - stream.tell(), _BLOCK_BYTES), 0)):
            content_hasher.update(block)
            yield block

    def skip_bytes(stop: int) -> None:
        for _ in iter_blocks(stop):
            pass

    stream.seek(0)
    for start, stop, terminator in ranges:
        if start < min(stop, size):
            skip_bytes(start)
            range_digests.append(_hash_blocks(iter_blocks(stop), terminator))
    skip_bytes(size)
    content = content_hasher.digest()
    # Sorted, because a program that rewrites a file may reorder its parts.
    payload = hashlib.sha256(b"".join(sorted(range_digests))).digest()
    return FileDigests(content, payload if range_digests else content)


def find_jpeg_scan(stream: IO[bytes]) -> int | None:
    """Return the offset after the marker and length of a JPEG's first scan, or else None."""
    if _read_at(stream, 0, 2) != _JPEG_START:
        return None
    segments = _iter_jpeg_segments(stream)
    return next((body.start for marker, body in segments if marker == _JPEG_START_OF_SCAN), None)


def read_movie_timestamp(stream: IO[bytes]) -> int | None:
    """Return the creation time in an MP4 or QuickTime header, or None for any other file."""
    with suppress(struct.error, KeyError, ValueError, OverflowError):
        movie = dict(_iter_boxes(stream, 0, stream.seek(0, os.SEEK_END)))[b"moov"]
        header = dict(_iter_boxes(stream, movie.start, movie.stop))[b"mvhd"]
        version, short_time, long_time_rest = _unpack_at(stream, header.start, ">B3xII")
        return short_time << 32 | long_time_rest if version else short_time
    return None


def _hash_blocks(blocks: Iterator[bytes], terminator: bytes | None) -> bytes:
    """Hash `blocks`, up to the end of the first two-byte `terminator` if one is given."""
    hasher, last_byte = hashlib.sha256(), b""
    for block in blocks:
        if terminator and last_byte + block[:1] == terminator:
            hasher.update(block[:1])
            break
        if terminator and (index := block.find(terminator)) >= 0:
            hasher.update(memoryview(block)[: index + len(terminator)])
            break
        hasher.update(block)
        last_byte = block[-1:]
    return hasher.digest()


def _read_at(stream: IO[bytes], offset: int, count: int) -> bytes:
    stream.seek(offset)
    return stream.read(count)


def _unpack_at(stream: IO[bytes], offset: int, layout: str) -> tuple[int, ...]:
    return struct.unpack(layout, _read_at(stream, offset, struct.calcsize(layout)))


def _iter_payload_ranges(stream: IO[bytes], size: int) -> Iterator[ByteRange]:
    header = _read_at(stream, 0, 12)
    if header.startswith(_JPEG_START):
        if (scan_offset := find_jpeg_scan(stream)) is not None:
            segments = _iter_jpeg_segments(stream)
            yield from (body for marker, body in segments if marker in _JPEG_FRAME_HEADERS)
            yield ByteRange(scan_offset, size, _JPEG_END)
    elif header.startswith(b"\x89PNG"):
        yield from _iter_png_ranges(stream, size)
    elif header.startswith(b"RIFF") and header.endswith(b"WEBP"):
        yield from _iter_webp_ranges(stream, size)
    elif header.startswith(_TIFF_SIGNATURES):
        yield from _iter_tiff_ranges(stream, "<" if header.startswith(b"II") else ">")
    elif header[4:8] in (b"ftyp", b"moov", b"mdat", b"wide"):
        boxes = list(_iter_boxes(stream, 0, size))
        if b"moov" in dict(boxes):
            yield from (body for box_type, body in boxes if box_type == b"mdat")
        else:
            yield from _iter_heif_ranges(stream, dict(boxes)[b"meta"])


def _iter_jpeg_segments(stream: IO[bytes]) -> Iterator[tuple[int, ByteRange]]:
    """Yield the marker and body of each segment, up to the first scan's header."""
    offset = len(_JPEG_START)
    for _ in range(_MAX_ELEMENT_COUNT):
        header = _read_at(stream, offset, 4)
        if len(header) < 4 or header[0] != _JPEG_MARKER_PREFIX:
            return
        if header[1] == _JPEG_MARKER_PREFIX:  # a fill byte
            offset += 1
            continue
        body = ByteRange(offset + 4, offset + 2 + max(int.from_bytes(header[2:], "big"), 2))
        yield header[1], body
        if header[1] == _JPEG_START_OF_SCAN:
            return
        offset = body.stop


def _iter_png_ranges(stream: IO[bytes], size: int) -> Iterator[ByteRange]:
    offset, chunk_type = 8, b""
    while offset + 8 <= size and chunk_type != b"IEND":
        length, chunk_type = struct.unpack(">I4s", _read_at(stream, offset, 8))
        if not chunk_type.isalpha():
            raise ValueError("invalid PNG chunk type")
        if chunk_type in _PNG_CHUNKS:
            yield ByteRange(offset + 8, offset + 8 + length)
        offset += length + 12


def _iter_webp_ranges(stream: IO[bytes], size: int) -> Iterator[ByteRange]:
    offset = 12
    while offset + 8 <= size:
        chunk_type, length = struct.unpack("<4sI", _read_at(stream, offset, 8))
        if not length:
            raise ValueError("empty WebP chunk")
        if chunk_type in _WEBP_CHUNKS:
            yield ByteRange(offset + 8, offset + 8 + length)
        offset += 8 + length + length % 2


def _iter_tiff_ranges(stream: IO[bytes], byte_order: str) -> Iterator[ByteRange]:
    """Yield the strips and tiles of the first image and its subdirectories, as raw files have."""

    def read_tags(offset: int) -> dict[int, tuple[int, ...]]:
        tags = {}
        for index in range(_unpack_at(stream, offset, f"{byte_order}H")[0]):
            entry_offset = offset + 2 + 12 * index
            tag, value_type, count, pointer = _unpack_at(stream, entry_offset, f"{byte_order}HHII")
            if tag == _TIFF_SUBDIRECTORIES_TAG or any(tag in pair for pair in _TIFF_DATA_TAGS):
                if tag in tags or count > _MAX_ELEMENT_COUNT:
                    raise ValueError(f"invalid TIFF tag {tag}")
                layout = f"{byte_order}{count}{_TIFF_INTEGER_FORMATS[value_type]}"
                is_inline = struct.calcsize(layout) <= 4
                tags[tag] = _unpack_at(stream, entry_offset + 8 if is_inline else pointer, layout)
        return tags

    first_tags = read_tags(_unpack_at(stream, 4, f"{byte_order}I")[0])
    subdirectories = first_tags.get(_TIFF_SUBDIRECTORIES_TAG, ())[:_MAX_TIFF_SUBDIRECTORIES]
    for tags in (first_tags, *map(read_tags, subdirectories)):
        for offsets_tag, counts_tag in _TIFF_DATA_TAGS:
            pairs = zip(tags.get(offsets_tag, ()), tags.get(counts_tag, ()), strict=True)
            yield from (ByteRange(offset, offset + count) for offset, count in pairs)


def _iter_boxes(stream: IO[bytes], offset: int, stop: int) -> Iterator[tuple[bytes, ByteRange]]:
    """Yield the type and body of each ISO base media box from `offset` up to `stop`."""
    for _ in range(_MAX_ELEMENT_COUNT):
        if offset + 8 > stop:
            return
        length, box_type = struct.unpack(">I4s", _read_at(stream, offset, 8))
        start = offset + 8
        if length == 1:
            (length,), start = _unpack_at(stream, start, ">Q"), start + 8
        offset = max(offset + length, start) if length else stop
        yield box_type, ByteRange(start, min(offset, stop))


def _iter_heif_ranges(stream: IO[bytes], meta: ByteRange) -> Iterator[ByteRange]:
    """Yield the extents of a HEIF or AVIF file's items, except its EXIF and XMP."""

    def read_integer(byte_count: int) -> int:
        if stream.tell() + byte_count > meta.stop:
            raise ValueError("truncated HEIF box")
        return int.from_bytes(stream.read(byte_count), "big")

    def read_version(body: ByteRange) -> int:
        stream.seek(body.start)
        return read_integer(4) >> 24

    boxes, metadata_item_ids = dict(_iter_boxes(stream, meta.start + 4, meta.stop)), set()
    info = boxes[b"iinf"]
    for _, entry in _iter_boxes(stream, info.start + (8 if read_version(info) else 6), info.stop):
        item_id = read_integer(4 if read_version(entry) > 2 else 2)
        if stream.read(6)[2:] in _HEIF_METADATA_ITEMS:
            metadata_item_ids.add(item_id)
    version = read_version(boxes[b"iloc"])
    offset_size, length_size = divmod(read_integer(1), 16)
    base_size, index_size = divmod(read_integer(1), 16)
    id_size = 4 if version > 1 else 2
    if not length_size:
        raise ValueError("HEIF extents without lengths")
    for _ in range(read_integer(id_size)):
        item_id, is_in_meta_box = read_integer(id_size), read_integer(2 if version else 0)
        read_integer(2)  # the data reference
        base_offset = read_integer(base_size)
        for _ in range(read_integer(2)):
            read_integer(index_size if version else 0)
            start, length = base_offset + read_integer(offset_size), read_integer(length_size)
            if not is_in_meta_box and item_id not in metadata_item_ids:
                yield ByteRange(start, start + length)
