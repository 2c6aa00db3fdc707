"""A camera-trap season built from labelled frames, with synthetic stations and capture times."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from fieldshot.calib.evaluation.camera_traps import BLANK_LABEL, LabelledFrame
from fieldshot.project.events import Event
from fieldshot.runtime.types import PLACEHOLDERS

EMPTY_LABEL = PLACEHOLDERS["empty"]
_START_TIME = datetime(2026, 5, 1)
_JPEG_APP1_MARKER = b"\xff\xe1"

# An event's station, species and start time.
EventKey = tuple[str, str, str]


@dataclass(frozen=True)
class SeasonPhoto:
    """A photo of the season, with its ground truth."""

    path: str
    label: str  # a species, or EMPTY_LABEL
    group: str
    station: str
    time: datetime


def insert_capture_time(jpeg: bytes, capture_time: datetime) -> bytes:
    """Insert `capture_time` as EXIF into a JPEG file that has none, without re-encoding it."""
    exif = Image.Exif()
    text = f"{capture_time:%Y:%m:%d %H:%M:%S}"
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = text
    payload = exif.tobytes()
    segment = _JPEG_APP1_MARKER + (len(payload) + 2).to_bytes(2, "big") + payload
    return jpeg[:2] + segment + jpeg[2:]


def write_season(
    frames: Sequence[LabelledFrame], directory: Path, *, station_count: int | None
) -> list[SeasonPhoto]:
    """Copy `frames` into `directory` in the layout of memory cards, and return the copies.

    Each group of frames becomes a burst at one of `station_count` stations. If that is None, each
    group becomes a station, whose frames are shuffled and 7 hours apart.
    """
    rng = np.random.default_rng(0)
    frames_by_group = defaultdict(list)
    for frame in sorted(frames, key=lambda frame: Path(frame.path).name):
        frames_by_group[frame.group].append(frame)
    photos = []
    photo_counts: Counter[str] = Counter()
    for group_index, group in enumerate(rng.permutation(sorted(frames_by_group)).tolist()):
        capture_time = _START_TIME + timedelta(days=group_index, hours=int(rng.integers(20)))
        group_frames = frames_by_group[group]
        if station_count:
            station = f"cam{group_index % station_count + 1}"
            interval = timedelta(seconds=2)
        else:
            station = "site-" + re.sub(r"\W", "", group)
            interval = timedelta(hours=7)
            group_frames = [group_frames[index] for index in rng.permutation(len(group_frames))]
        for frame in group_frames:
            capture_time += interval
            photo_counts[station] += 1
            path = directory / station / "DCIM" / "100RECNX" / f"IMG_{photo_counts[station]:04}.JPG"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(insert_capture_time(Path(frame.path).read_bytes(), capture_time))
            label = EMPTY_LABEL if frame.label == BLANK_LABEL else frame.label
            photos.append(SeasonPhoto(str(path), label, group, station, capture_time))
    return photos


def list_true_events(photos: Iterable[SeasonPhoto]) -> set[EventKey]:
    """Return one event for each group, which starts at its first photo with an animal."""
    first_photos: dict[str, SeasonPhoto] = {}
    for photo in photos:
        if photo.label != EMPTY_LABEL:
            first_photos.setdefault(photo.group, photo)
    return {(photo.station, photo.label, str(photo.time)) for photo in first_photos.values()}


def compute_event_f1(events: Iterable[Event], true_events: set[EventKey]) -> float:
    """Return the F1 score, matching by station, species and date. A date has at most one visit."""
    predicted = [(event.station, event.species, event.start[:10]) for event in events]
    expected = {(station, species, start[:10]) for station, species, start in true_events}
    return 2 * len(expected & set(predicted)) / (len(predicted) + len(true_events))
