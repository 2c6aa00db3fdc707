"""Reads the XMP packet, IPTC keywords and EXIF rating that a photo or video contains."""

import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from PIL import ExifTags, Image, IptcImagePlugin

from fieldshot.runtime.media.formats import CORRUPT_TAG_ERRORS

_IPTC_KEYWORDS_DATASET = (2, 25)
# Formats that Pillow does not parse have their packet near the start or the end.
_SCAN_BYTES = 2**21
_XMP_START_TAG = re.compile(rb"<(x:x[ma]pmeta|rdf:RDF)\s")


@dataclass(frozen=True)
class EmbeddedMetadata:
    """What a photo manager would import from a file that has no sidecar."""

    xmp: bytes = b""  # the root element, without the packet wrapper
    iptc_keywords: tuple[str, ...] = ()
    exif_rating: int | None = None


def read_embedded_metadata(path: Path) -> EmbeddedMetadata:
    """Return the metadata in the file at `path`. Missing or corrupt metadata counts as absent."""
    xmp, keywords, rating, is_jpeg = b"", list[bytes](), None, False
    read_errors = (Image.DecompressionBombError, *CORRUPT_TAG_ERRORS)
    with suppress(*read_errors), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with Image.open(path, formats=("JPEG", "TIFF", "PNG")) as image:
            is_jpeg = image.format in ("JPEG", "MPO")
            if isinstance(packet := image.info.get("xmp"), bytes):
                xmp = _extract_xmp(packet)
            # For a PNG, reading EXIF would decode the pixels.
            if image.format != "PNG":
                rating = image.getexif().get(ExifTags.Base.Rating)
                values = (IptcImagePlugin.getiptcinfo(image) or {}).get(_IPTC_KEYWORDS_DATASET)
                keywords = values if isinstance(values, list) else [values or b""]
    if not (xmp or is_jpeg):
        with suppress(OSError), path.open("rb") as stream:
            head = stream.read(_SCAN_BYTES)
            stream.seek(max(path.stat().st_size - _SCAN_BYTES, 0))
            xmp = _extract_xmp(head) or _extract_xmp(stream.read())
    return EmbeddedMetadata(
        xmp,
        tuple(filter(None, map(_decode_keyword, filter(None, keywords)))),
        rating if isinstance(rating, int) else None,
    )


def _extract_xmp(content: bytes) -> bytes:
    """Return the first complete XMP root element in `content`, or no bytes."""
    if match := _XMP_START_TAG.search(content):
        body, end_tag, _ = content[match.start() :].partition(b"</%s>" % match[1])
        if end_tag:
            return body + end_tag
    return b""


def _decode_keyword(keyword: bytes) -> str:
    """Decode an IPTC keyword. Programs write UTF-8 or Windows-1252, and often do not say which."""
    try:
        text = keyword.decode()
    except UnicodeDecodeError:
        text = keyword.decode("cp1252", errors="replace")
    return re.sub("[\0-\x1f\ufffe\uffff]", "", text).strip()
