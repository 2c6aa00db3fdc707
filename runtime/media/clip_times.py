"""Inferring a video's start time on the clock of the photos in the same directory.

A container's creation time is nominally UTC. Phones follow that convention, but most trail
cameras write local time.
"""

import os
import re
from bisect import bisect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from functools import lru_cache

from PIL import ExifTags, Image

from fieldshot.runtime.base.errors import PhotoError
from fieldshot.runtime.base.times import to_timestamp
from fieldshot.runtime.media.formats import CORRUPT_TAG_ERRORS
from fieldshot.runtime.media.formats.names import PHOTO_EXTENSIONS, get_extension, is_hidden
from fieldshot.runtime.media.frame import Frame, LoadedFrame
from fieldshot.runtime.media.metadata import find_xmp_time, parse_capture_time
from fieldshot.runtime.types import Media

_UTC_OFFSET_STEP_SECONDS = 15 * 60
_MAX_UTC_OFFSET_SECONDS = 14 * 3600
# A camera finishes writing a file within this time of a photo, or of the end of a video.
_MAX_WRITE_DELAY_SECONDS = 20
# A creation time this close to a neighbouring photo's local time can be local time too.
_MAX_LOCAL_TIME_GAP = timedelta(hours=1)


def infer_clip_start(
    path: str, tags: Mapping[str, str], user_data: bytes, duration_seconds: float
) -> datetime | None:
    """Return the start time of the video at `path`, or None if it records none.

    The result has a time zone only if the UTC offset is known.

    Args:
        tags: the container's tags, as FFmpeg reports them.
        user_data: the result of `read_user_data`.
    """
    if original_time := next(filter(None, _iter_original_times(tags, user_data)), None):
        return datetime.fromisoformat(original_time)
    if not (creation_time := parse_capture_time(tags.get("creation_time"))):
        return None
    naive_time = datetime.fromisoformat(creation_time).replace(tzinfo=None)
    as_utc = naive_time.replace(tzinfo=timezone.utc)
    if not (nearest_photo := _find_nearest_photo(path)):
        return as_utc if "com.android.version" in tags else naive_time
    photo_path, photo_time = nearest_photo
    # If copying preserved the mtimes, they all come from one clock, whatever its time zone.
    photo_offset = _infer_zone_offset(os.path.getmtime(photo_path) - to_timestamp(photo_time), 0)
    clip_offset = _infer_zone_offset(
        os.path.getmtime(path) - to_timestamp(naive_time), duration_seconds
    )
    as_local = naive_time.replace(tzinfo=photo_time.tzinfo)
    if photo_offset is not None and clip_offset is not None:
        return as_local + timedelta(seconds=clip_offset - photo_offset)
    if photo_time.tzinfo is None:
        return as_local
    if abs(as_local - photo_time) < min(abs(as_utc - photo_time), _MAX_LOCAL_TIME_GAP):
        return as_local
    # A camera that records its time zone most likely writes true UTC.
    return as_utc.astimezone(photo_time.tzinfo)


def _iter_original_times(tags: Mapping[str, str], user_data: bytes) -> Iterator[str | None]:
    """Yield the local start time from each tag that can hold one, or None if it is absent."""
    yield parse_capture_time(find_xmp_time(user_data, "exif:DateTimeOriginal"))
    yield parse_capture_time(tags.get("com.apple.quicktime.creationdate"))
    if date_box := re.search(rb"\0\0\0.date(\d{4}-[\d:T -]{14}([+-]\d\d:?\d\d)?)", user_data):
        yield parse_capture_time(date_box[1].decode())
    # Some cameras embed a JPEG thumbnail, with the EXIF that a photo would have.
    if (exif_offset := user_data.find(b"Exif\0\0")) >= 0:
        with suppress(*CORRUPT_TAG_ERRORS):
            exif = Image.Exif()
            exif.load(user_data[exif_offset:])
            exif_tags = exif.get_ifd(ExifTags.IFD.Exif)
            yield parse_capture_time(
                exif_tags.get(ExifTags.Base.DateTimeOriginal),
                exif_tags.get(ExifTags.Base.OffsetTimeOriginal),
            )
    yield parse_capture_time(tags.get("DATE_RECORDED"))


def _infer_zone_offset(difference_seconds: float, duration_seconds: float) -> int | None:
    """Return the time zone offset in seconds that explains a file's mtime, or None if none does.

    Args:
        difference_seconds: The file's mtime minus the capture time recorded in it.
        duration_seconds: Length of the recording, which the mtime may lag by.
    """
    step_count = int((difference_seconds + _MAX_WRITE_DELAY_SECONDS) // _UTC_OFFSET_STEP_SECONDS)
    offset = step_count * _UTC_OFFSET_STEP_SECONDS
    max_residual = duration_seconds + _MAX_WRITE_DELAY_SECONDS
    is_explained = difference_seconds - offset <= max_residual < _UTC_OFFSET_STEP_SECONDS / 2
    return offset if is_explained and abs(offset) <= _MAX_UTC_OFFSET_SECONDS else None


def _find_nearest_photo(clip_path: str) -> tuple[str, datetime] | None:
    """Return the path and capture time of the sibling photo with the nearest sequence number.

    Cameras number their photos and videos in one sequence.
    """
    directory, clip_name = os.path.split(os.path.abspath(clip_path))
    with suppress(OSError, PhotoError):
        photos = _list_numbered_photos(directory, os.stat(directory).st_mtime_ns)
        clip_number = _parse_sequence_number(clip_name)
        index = bisect(photos, (clip_number, clip_name))
        neighbours = photos[max(index - 1, 0) : index + 1]
        for _, photo_name in sorted(neighbours, key=lambda photo: abs(photo[0] - clip_number)):
            photo_path = os.path.join(directory, photo_name)
            if capture_time := LoadedFrame(Frame(Media(None), photo_path)).read_metadata().time:
                return photo_path, datetime.fromisoformat(capture_time)
    return None


@lru_cache(maxsize=4)
def _list_numbered_photos(directory: str, mtime_ns: int) -> list[tuple[int, str]]:
    """Return sorted (sequence number, file name) pairs. `mtime_ns` only invalidates the cache."""
    return sorted(
        (_parse_sequence_number(name), name)
        for name in os.listdir(directory)
        if get_extension(name) in PHOTO_EXTENSIONS and not is_hidden(name)
    )


def _parse_sequence_number(file_name: str) -> int:
    return int("".join(re.findall(r"[0-9]", os.path.splitext(file_name)[0])) or 0)
