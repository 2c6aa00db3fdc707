"""Parsing the EXIF maker note of Reconyx cameras. Older models store the time nowhere else."""

import struct
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

_HYPERFIRE_MAGIC = b"\x01\xf1"
_ULTRAFIRE_MAGIC = b"RECONYXUF\0"
_HYPERFIRE_2_MAGIC = b"RECONYXH2\0"
# (offsets of the trigger mode, the trigger number and the time; struct format of the time)
_LAYOUT_BY_MAGIC = {
    _HYPERFIRE_MAGIC: (0x0C, 0x12, 0x16, "<6H"),
    _ULTRAFIRE_MAGIC: (0x34, 0x37, 0x3B, "<5BH"),
    _HYPERFIRE_2_MAGIC: (0x34, 0x3A, 0x3E, "<6H"),
}
# By the trigger mode's letter: motion, external sensor or time lapse. The values are Camtrap DP's.
_CAPTURE_METHOD_BY_MODE = {b"M": "activityDetection", b"E": "activityDetection", b"T": "timeLapse"}


@dataclass(frozen=True)
class MakerNote:
    """The trigger number, which the frames of a burst share, and how it was captured."""

    trigger: int
    time: datetime
    capture_method: str | None


def read_maker_note(note: bytes) -> MakerNote | None:
    """Parse a Reconyx maker note. Return None if `note` is corrupt or from another manufacturer."""
    for magic, (mode_offset, trigger_offset, time_offset, time_format) in _LAYOUT_BY_MAGIC.items():
        if note.startswith(magic):
            with suppress(struct.error, ValueError):
                high_word, low_word = struct.unpack_from("<2H", note, trigger_offset)
                second, minute, hour, month, day, year = struct.unpack_from(
                    time_format, note, time_offset
                )
                if magic == _ULTRAFIRE_MAGIC:
                    high_word, low_word = low_word, high_word
                    month, day = day, month
                capture_time = datetime(year, month, day, hour, minute, second)
                capture_method = _CAPTURE_METHOD_BY_MODE.get(note[mode_offset : mode_offset + 1])
                return MakerNote(high_word << 16 | low_word, capture_time, capture_method)
    return None
