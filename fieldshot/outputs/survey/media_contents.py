"""The subjects of each media file, and their order in time at each station."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import attrgetter
from typing import Literal, NamedTuple

from fieldshot.runtime.base.times import parse_timestamp
from fieldshot.runtime.types import Box, Prediction, split_by_species

_NonAnimalCategory = Literal["person", "vehicle"]
_NON_ANIMAL_CATEGORIES: tuple[_NonAnimalCategory, ...] = ("person", "vehicle")


class SecondarySubject(NamedTuple):
    """The people or the vehicles in a file that has no row for them."""

    category: _NonAnimalCategory
    count_in_frame: int | None  # None if unknown
    box: Box | None  # of the most confident one


@dataclass(frozen=True)
class MediaContents:
    """One file's rows, and the subjects that those rows do not stand for."""

    id: str
    rows: Sequence[Prediction]  # each has one outcome, and a unique id
    secondary_subjects: Sequence[SecondarySubject]
    capture_method: str | None  # if the camera recorded it


class EventSpan(NamedTuple):
    """The first part of an event, in which no file shows only other subjects."""

    end: int  # a timestamp
    has_person: bool


class _TimelineEntry(NamedTuple):
    timestamp: int
    labels: tuple[str, ...]
    has_person: bool


def group_media(
    predictions: Iterable[Prediction],
    ids_with_people: Container[str],
    capture_methods: Mapping[str, str],
) -> Iterator[MediaContents]:
    """Yield the contents of each file.

    Args:
        predictions: a project's rows, with those of one file consecutive.
        ids_with_people: the files that have a person in a frame that no row describes.
        capture_methods: by file id, for the files that record one.
    """
    for media_id, group in groupby(predictions, lambda row: (row.id or "").partition("-")[0]):
        rows = [
            replace(part, id=f"{row.id}-species{index + 1}") if index else part
            for row in group
            for index, part in enumerate(split_by_species(row))
        ]
        statuses = {row.status for row in rows}
        subjects = []
        for category in _NON_ANIMAL_CATEGORIES:
            if category in statuses or statuses == {"empty"}:
                continue
            boxes_by_row = (
                [item.box for item in row.detections or () if item.category == category]
                for row in rows
            )
            if boxes := max(boxes_by_row, key=len):
                subjects.append(SecondarySubject(category, len(boxes), boxes[0]))
            elif category == "person" and media_id in ids_with_people:
                subjects.append(SecondarySubject(category, None, None))
        yield MediaContents(media_id, rows, subjects, capture_methods.get(media_id))


class StationTimelines:
    """The files with a named species, a person or a vehicle, by station and time."""

    def __init__(self, files: Iterable[MediaContents]) -> None:
        self._entries = defaultdict[str | None, list[_TimelineEntry]](list)
        for file in files:
            first = file.rows[0]
            kinds = {
                *(row.status for row in file.rows),
                *(subject.category for subject in file.secondary_subjects),
            }
            if first.time and not kinds.isdisjoint({"named", *_NON_ANIMAL_CATEGORIES}):
                labels = tuple(row.label for row in file.rows if row.label)
                entry = _TimelineEntry(parse_timestamp(first.time), labels, "person" in kinds)
                self._entries[first.station].append(entry)
        for entries in self._entries.values():
            entries.sort()

    def find_event_span(self, station: str, species: str, start: int, end: int) -> EventSpan:
        """Return the longest span from `start` to at most `end` whose files all show `species`.

        Files with the timestamp `start` are in the span whatever they show.
        """
        entries, get_timestamp = self._entries[station], attrgetter("timestamp")
        first_index = bisect_left(entries, start, key=get_timestamp)
        stop_index = bisect_right(entries, end, key=get_timestamp)
        span = EventSpan(start, has_person=False)
        for timestamp, group in groupby(entries[first_index:stop_index], get_timestamp):
            files = list(group)
            if timestamp > start and any(species not in file.labels for file in files):
                return span
            span = EventSpan(timestamp, span.has_person or any(file.has_person for file in files))
        return span._replace(end=end)
