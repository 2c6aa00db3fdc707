"""Erases GPS tags from a file's content in place, so that pixels and offsets do not change."""

import re
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fieldshot.runtime.media.formats.names import PHOTO_EXTENSIONS, get_extension

_QUICKTIME_EXTENSIONS = frozenset({".mp4", ".m4v", ".mov", ".3gp"})
# These two store their metadata in structures other than TIFF's.
_SUPPORTED_PHOTO_EXTENSIONS = PHOTO_EXTENSIONS - {".crw", ".x3f"}
_CHUNK_BYTES = 2**20
_MAX_METADATA_BYTES = 2**28

# The last four are the variants of Olympus and Panasonic raw files.
_TIFF_HEADER = re.compile(rb"II\*\0|MM\0\*|IIRO|IIRS|MMOR|IIU\0")
_BIGTIFF_HEADERS = (b"II+\0", b"MM\0+")
# A Canon CR3 file has this box, whose first IFD is the GPS IFD.
_CANON_GPS_BOX_TYPE = b"CMT4"
_IFD_ENTRY_BYTES = 12
_GPS_POINTER_TAG = 0x8825
_POINTER_TYPES = (4, 13)
_GPS_TAGS = frozenset({*range(0x20), 0xEA1C})  # the last is Windows' padding
_MAX_GPS_VALUE_BYTES = 4096
_BYTES_BY_TIFF_TYPE = dict(enumerate((1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8), start=1))

_XMP_POSITION_NAME = rb"[\w.-]{1,64}:\w{0,64}?(?i:gps|latitude|longt?itude)\w{0,64}"
# A match never includes 0x00 or 0xFF, so it cannot span the header of a JPEG segment.
_XMP_POSITION_PROPERTY = re.compile(
    rb"""\s%s\s*=\s*(?:"[^"<\0\xff]*"|'[^'<\0\xff]*')""" % _XMP_POSITION_NAME
    + rb"|<(%s)(?:\s[^<>\0\xff]*)?(?<!/)>[^\0\xff]{0,4096}?</\1\s*>" % _XMP_POSITION_NAME
)

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_TEXT_CHUNK_TYPES = (b"tEXt", b"zTXt", b"iTXt")
_PNG_PADDING_CHUNK_TYPE = b"frEe"  # ancillary and private, so decoders skip it

_QUICKTIME_CONTAINER_TYPES = (b"moov", b"trak", b"udta")
_QUICKTIME_POSITION_TYPES = (b"\xa9xyz", b"loci")
_ISO_6709_POSITION = re.compile(rb"[+-]\d{2,6}\.\d+[+-]\d{3,7}\.\d+(?:[+-][\d.]+)?")


class Patch(NamedTuple):
    """Bytes that replace as many bytes of a file, starting at `offset`."""

    offset: int
    content: bytes


def compute_position_patches(path: Path) -> list[Patch] | None:
    """Return the patches that erase the GPS tags of the file at `path`, in ascending order.

    The list is empty if the file has no such tags. The result is None if its format is
    unsupported or its metadata is corrupt.
    """
    extension = get_extension(path.name)
    with suppress(ValueError, struct.error, zlib.error):
        if extension in _QUICKTIME_EXTENSIONS:
            return list(_iter_quicktime_patches(path))
        if extension in _SUPPORTED_PHOTO_EXTENSIONS:
            original = path.read_bytes()
            if original.startswith(_BIGTIFF_HEADERS):
                return None
            content = bytearray(original)
            if original.startswith(_PNG_SIGNATURE):
                _erase_png_positions(content)
            else:
                _erase_embedded_positions(content)
            return [] if content == original else [Patch(0, bytes(content))]
    return None


def iter_patched_chunks(path: Path, patches: Sequence[Patch]) -> Iterator[bytes]:
    """Yield the content of the file at `path`, with the ascending `patches` applied."""
    with path.open("rb") as stream:
        for offset, content in patches:
            while chunk := stream.read(min(offset - stream.tell(), _CHUNK_BYTES)):
                yield chunk
            yield content
            stream.seek(offset + len(content))
        while chunk := stream.read(_CHUNK_BYTES):
            yield chunk


def erase_xmp_positions(xmp: bytes) -> bytes:
    """Return `xmp` with its coordinate and GPS properties overwritten by spaces."""
    return _XMP_POSITION_PROPERTY.sub(lambda match: b" " * len(match[0]), xmp)


def _erase_embedded_positions(content: bytearray) -> None:
    """Erase the positions in every EXIF block and XMP packet in `content`.

    Searching by signature covers any container, and previews that have their own EXIF.
    """
    for header_offset in [match.start() for match in _TIFF_HEADER.finditer(content)]:
        _erase_exif_position(content, header_offset)
    end = 0
    while (start := content.find(b"<rdf:RDF", end)) >= 0:
        if (end := content.find(b"</rdf:RDF>", start)) < 0:
            break
        content[start:end] = erase_xmp_positions(bytes(content[start:end]))


def _erase_exif_position(content: bytearray, header_offset: int) -> None:
    """Erase the GPS IFD of the TIFF structure at `header_offset`, and the entry that points to it.

    Pixel data can match the header by chance, but not the 8 bytes of that entry as well.
    """
    order = "<" if content[header_offset] == ord("I") else ">"
    try:
        ifd_offset = header_offset + struct.unpack_from(f"{order}I", content, header_offset + 4)[0]
        entries = _read_ifd_entries(content, ifd_offset, order)
    except struct.error:
        return
    if content[header_offset - 4 : header_offset] == _CANON_GPS_BOX_TYPE:
        _erase_gps_ifd(content, header_offset, ifd_offset, order)
        return
    for index, (tag, value_type, count, value) in enumerate(entries):
        if tag == _GPS_POINTER_TAG and value_type in _POINTER_TYPES and count == 1:
            if value:
                _erase_gps_ifd(content, header_offset, header_offset + value, order)
            start = ifd_offset + 2 + index * _IFD_ENTRY_BYTES
            # The offset of the next IFD follows the entries, and moves with them.
            end = ifd_offset + 2 + len(entries) * _IFD_ENTRY_BYTES + 4
            content[start:end] = content[start + _IFD_ENTRY_BYTES : end] + bytes(_IFD_ENTRY_BYTES)
            struct.pack_into(f"{order}H", content, ifd_offset, len(entries) - 1)
            return


def _read_ifd_entries(content: bytearray, ifd_offset: int, order: str) -> list[tuple[int, ...]]:
    """Return the tag, type, count, and value or offset of each entry of an IFD."""
    (entry_count,) = struct.unpack_from(f"{order}H", content, ifd_offset)
    return [
        struct.unpack_from(f"{order}HHII", content, ifd_offset + 2 + index * _IFD_ENTRY_BYTES)
        for index in range(entry_count)
    ]


def _erase_gps_ifd(content: bytearray, header_offset: int, ifd_offset: int, order: str) -> None:
    """Zero a GPS IFD and its values. Raise ValueError if it is corrupt."""
    entries = _read_ifd_entries(content, ifd_offset, order)
    for tag, value_type, count, value_offset in entries:
        size = _BYTES_BY_TIFF_TYPE.get(value_type, 0) * count
        if tag not in _GPS_TAGS or size > _MAX_GPS_VALUE_BYTES:
            raise ValueError(f"the GPS IFD has an invalid entry with the tag {tag:#x}")
        if size > 4 and value_offset:
            struct.pack_into(f"{size}x", content, header_offset + value_offset)
    struct.pack_into(f"{2 + len(entries) * _IFD_ENTRY_BYTES}x", content, ifd_offset)


def _erase_png_positions(content: bytearray) -> None:
    """Erase the positions in a PNG's metadata chunks, and update their checksums."""
    offset = len(_PNG_SIGNATURE)
    chunk_type = b""
    while chunk_type != b"IEND":
        size, chunk_type = struct.unpack_from(">I4s", content, offset)
        if chunk_type in (b"eXIf", *_PNG_TEXT_CHUNK_TYPES):
            data = content[offset + 8 : offset + 8 + size]
            _erase_embedded_positions(data)
            if chunk_type != b"eXIf" and _has_encoded_position(chunk_type, bytes(data)):
                chunk_type, data = _PNG_PADDING_CHUNK_TYPE, bytearray(len(data))
            chunk = chunk_type + data
            struct.pack_into(f">{len(chunk)}sI", content, offset + 4, chunk, zlib.crc32(chunk))
        offset += size + 12


def _has_encoded_position(chunk_type: bytes, data: bytes) -> bool:
    """Return whether a PNG text chunk has a position that cannot be erased in place."""
    keyword, _, text = data.partition(b"\0")
    is_compressed = chunk_type == b"zTXt"
    if is_compressed:
        text = text[1:]
    elif chunk_type == b"iTXt":
        is_compressed, text = text[:1] == b"\1", text[2:].split(b"\0", 2)[-1]
    if is_compressed:
        text = zlib.decompressobj().decompress(text, _MAX_METADATA_BYTES)
    if keyword.startswith(b"Raw profile type"):
        # The profile's name and length precede its hexadecimal digits.
        text = bytes.fromhex(b"".join(text.split()[2:]).decode())
    erased = bytearray(text)
    _erase_embedded_positions(erased)
    return erased != text or b"gps" in keyword.lower()


def _iter_quicktime_patches(path: Path) -> Iterator[Patch]:
    """Yield a patch for each top-level metadata box that has a position."""
    file_size, offset = path.stat().st_size, 0
    with path.open("rb") as stream:
        while offset + 8 <= file_size:
            stream.seek(offset)
            box_type, _, size = _parse_box_header(stream.read(16), file_size - offset)
            if box_type in (*_QUICKTIME_CONTAINER_TYPES, b"meta", b"uuid"):
                if size > _MAX_METADATA_BYTES:
                    raise ValueError(f"the box {box_type!r} has {size} bytes")
                stream.seek(offset)
                original = stream.read(size)
                content = bytearray(original)
                _erase_embedded_positions(content)
                _erase_box_positions(content)
                if content != original:
                    yield Patch(offset, bytes(content))
            offset += size


def _parse_box_header(header: bytes, max_size: int) -> tuple[bytes, int, int]:
    """Return a QuickTime box's type, header size and total size, which is at most `max_size`."""
    size, box_type = struct.unpack_from(">I4s", header)
    header_size = 8
    if size == 1:
        header_size, size = 16, struct.unpack_from(">Q", header, 8)[0]
    size = size or max_size
    if not header_size <= size <= max_size:
        raise ValueError(f"the box {box_type!r} has the invalid size {size}")
    return box_type, header_size, size


def _erase_box_positions(content: bytearray) -> None:
    """Turn the location boxes in `content` into free space, and zero the positions in `meta`."""
    ranges = [(0, len(content))]
    while ranges:
        start, end = ranges.pop()
        if start + 8 > end:
            continue
        header = bytes(content[start : start + 16])
        box_type, header_size, size = _parse_box_header(header, end - start)
        body = slice(start + header_size, start + size)
        ranges.append((body.stop, end))
        if box_type in _QUICKTIME_CONTAINER_TYPES:
            ranges.append((body.start, body.stop))
        elif box_type in _QUICKTIME_POSITION_TYPES:
            content[start + 4 : start + 8] = b"free"
            content[body] = bytes(size - header_size)
        elif box_type == b"meta":
            content[body] = _ISO_6709_POSITION.sub(
                lambda match: re.sub(rb"\d", b"0", match[0]), content[body]
            )
