"""Capture time, GPS position and orientation from EXIF and XMP. Corrupt tags count as absent."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import starmap
from typing import Any

from PIL import ExifTags, Image

from fieldshot.runtime.media.formats import CORRUPT_TAG_ERRORS
from fieldshot.runtime.media.formats.reconyx import MakerNote, read_maker_note

# A clock that was never set starts in one of these years.
_UNSET_CLOCK_YEARS = (1904, 1970)

_Tag = ExifTags.Base
# The EXIF Software tag of the snapshots that `fieldshot watch` saves.
_WATCH_SOFTWARE_NAME = "fieldshot watch"
_XMP_TIME_PROPERTIES = ("exif:DateTimeOriginal", "photoshop:DateCreated", "xmp:CreateDate")
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIGN_BY_HEMISPHERE = {"N": 1, "E": 1, "S": -1, "W": -1}


@dataclass(frozen=True)
class Metadata:
    """The capture metadata of a photo. A field is None if the photo does not record it."""

    time: str | None = None  # ISO 8601, with a UTC offset only if the camera wrote one
    trigger: int | None = None  # the camera's event number, shared by the frames of a burst
    position: tuple[float, float] | None = None  # (latitude, longitude); used only with --gps
    capture_method: str | None = None  # "activityDetection" or "timeLapse"


def get_orientation_transpose(image: Image.Image) -> Image.Transpose | None:
    """Return the transpose that applies the EXIF orientation of `image`, or None if upright."""
    with suppress(*CORRUPT_TAG_ERRORS):
        return _TRANSPOSE_BY_ORIENTATION.get(int(image.getexif().get(_Tag.Orientation, 1)))
    return None


def read_metadata(image: Image.Image) -> Metadata:
    """Read the capture time, trigger number and GPS position from the tags of `image`."""
    tags = _read_exif_tags(image)
    note_bytes = tags.get(_Tag.MakerNote)
    maker_note = read_maker_note(note_bytes) if isinstance(note_bytes, bytes) else None
    trigger = maker_note.trigger if maker_note else _get_visit_id(tags)
    return Metadata(
        time=_read_capture_time(image, tags, maker_note),
        trigger=trigger,
        position=_read_position(image),
        capture_method=maker_note.capture_method if maker_note else None,
    )


def parse_capture_time(time_tag: object, offset_tag: object = None) -> str | None:
    """Return an EXIF or XMP time as ISO 8601, or None if it is invalid or its clock was not set.

    Args:
        offset_tag: the UTC offset, such as "+02:00", unless `time_tag` ends with it.
    """
    with suppress(ValueError, OverflowError):
        numbers = re.findall(r"\d+", str(time_tag))[:6]
        year, month, day, hour, minute, second = map(int, numbers)
        offset = re.search(r"([+-][01]\d):?([0-5]\d)\W*$", str(offset_tag or str(time_tag)[19:]))
        if year not in _UNSET_CLOCK_YEARS:
            # Some cameras number the hours from 1 to 24, and still change the date at midnight.
            capture_time = datetime(year, month, day, 0 if hour == 24 else hour, minute, second)
            return capture_time.isoformat() + (f"{offset[1]}:{offset[2]}" if offset else "")
    return None


def find_xmp_time(xmp: bytes, property_name: str) -> str | None:
    """Return the unparsed value of a time property such as "exif:DateTimeOriginal" in `xmp`."""
    pattern = rf"{property_name}(?:=.|>)([\d:T-]{{19}}[\d.]*(?:[+-][\d:]{{5}})?)"
    match = re.search(pattern.encode(), xmp)
    return match[1].decode() if match else None


def build_visit_exif(iso_time: str, visit_id: int) -> Image.Exif:
    """Build the EXIF of a visit's snapshot.

    `visit_id` is read back as the trigger number, so consecutive visits are separate bursts.
    """
    exif = Image.Exif()
    exif[_Tag.Software] = _WATCH_SOFTWARE_NAME
    exif.get_ifd(ExifTags.IFD.Exif).update(
        {
            _Tag.DateTimeOriginal: iso_time[:19].replace("-", ":").replace("T", " "),
            _Tag.OffsetTimeOriginal: iso_time[19:],
            _Tag.ImageNumber: visit_id,
        }
    )
    return exif


def _get_visit_id(tags: dict[int, object]) -> int | None:
    """Return the id that `build_visit_exif` stored, or None for any other photo."""
    image_number = tags.get(_Tag.ImageNumber)
    if tags.get(_Tag.Software) == _WATCH_SOFTWARE_NAME and isinstance(image_number, int):
        return image_number
    return None


def _read_capture_time(
    image: Image.Image, tags: dict[int, object], maker_note: MakerNote | None
) -> str | None:
    # (time, UTC offset) pairs, the most reliable first.
    candidates = [
        (tags.get(_Tag.DateTimeOriginal), tags.get(_Tag.OffsetTimeOriginal)),
        (maker_note and maker_note.time, None),
        (tags.get(_Tag.DateTimeDigitized), tags.get(_Tag.OffsetTimeDigitized)),
    ]
    if isinstance(xmp := image.info.get("xmp"), bytes):
        candidates += [(find_xmp_time(xmp, name), None) for name in _XMP_TIME_PROPERTIES]
    # Editors overwrite DateTime with the time of the edit, but then they keep one of the others.
    if _Tag.Make in tags and not any(time_tag for time_tag, _ in candidates):
        candidates.append((tags.get(_Tag.DateTime), tags.get(_Tag.OffsetTime)))
    return next(filter(None, starmap(parse_capture_time, candidates)), None)


def _read_exif_tags(image: Image.Image) -> dict[int, object]:
    """Return the tags of the main IFD and the EXIF IFD in one dictionary."""
    with suppress(*CORRUPT_TAG_ERRORS):
        exif = image.getexif()
        return {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
    return {}


def _read_position(image: Image.Image) -> tuple[float, float] | None:
    with suppress(*CORRUPT_TAG_ERRORS):
        tags, gps = image.getexif().get_ifd(ExifTags.IFD.GPSInfo), ExifTags.GPS
        latitude = _to_decimal_degrees(tags[gps.GPSLatitude], tags[gps.GPSLatitudeRef])
        longitude = _to_decimal_degrees(tags[gps.GPSLongitude], tags[gps.GPSLongitudeRef])
        # A camera with no GPS fix writes zeros.
        if abs(latitude) <= 90 and abs(longitude) <= 180 and (latitude or longitude):
            return latitude, longitude
    return None


def _to_decimal_degrees(degrees_minutes_seconds: Any, hemisphere: str) -> float:
    magnitude = sum(float(part) / 60**index for index, part in enumerate(degrees_minutes_seconds))
    return round(magnitude * _SIGN_BY_HEMISPHERE[hemisphere[:1].upper()], 6)
