"""Aggregates a report's rows into stations, events and calendar periods."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from operator import attrgetter
from pathlib import Path

from fieldshot.outputs.counts import count_file_animals
from fieldshot.project.events import Event, SpeciesObservation, group_events
from fieldshot.project.stations import strip_dcim_directories
from fieldshot.runtime.base.times import parse_timestamp, parse_utc_offset, to_timestamp
from fieldshot.runtime.types import Prediction

_MAX_PERIOD_COUNT = 60
# From the finest unit to the coarsest: how much of an ISO 8601 time names one of its periods.
_PERIOD_NAME_LENGTHS = {"minute": 16, "hour": 13, "day": 10, "week": 10, "month": 7, "year": 4}
_CALENDAR_UNITS = ("day", "week", "month", "year")


@dataclass(frozen=True)
class PeriodCounts:
    """A count of each outcome in each calendar period."""

    unit: str  # a key of `_PERIOD_NAME_LENGTHS`
    period_names: list[str]
    # One count for each period. An outcome that has no timed rows gives zeros.
    counts_by_outcome: defaultdict[str, list[int]]


def infer_stations(rows: Sequence[Prediction]) -> list[str]:
    """Return each row's station.

    A row that is not from a project gets its directory, without the prefix common to all rows.
    """
    directories = [os.path.dirname(row.path or "") for row in rows]
    parts_by_directory = {
        directory: strip_dcim_directories(Path(directory.replace("\\", "/")).parts)
        for directory in set(directories)
    }
    prefix_length = len(os.path.commonprefix(list(parts_by_directory.values())))  # noqa: RUF071
    stations_by_directory = {
        directory: "/".join(parts[prefix_length:] or parts[-1:]) or "."
        for directory, parts in parts_by_directory.items()
    }
    return [
        row.station or stations_by_directory[directory]
        for row, directory in zip(rows, directories, strict=True)
    ]


def find_events(rows: Sequence[Prediction], interval_minutes: float) -> list[Event]:
    """Return the events of the rows that have a label and a time.

    An event ends after `interval_minutes` without its species at its station.
    """
    observations = []
    last_photo_times: dict[str, str] = {}  # by station
    for row, station in zip(rows, infer_stations(rows), strict=True):
        if not row.time:
            continue
        if row.frame is None:
            last_photo_times[station] = row.time
        if row.label is not None:
            timestamp = _align_to_photo_clock(row.time, last_photo_times.get(station, row.time))
            # The report shows neither an event's confidence nor its best photo.
            utc_offset = parse_utc_offset(row.time) if row.frame is None else None
            observation = SpeciesObservation(
                station, row.label, timestamp, row.count or 1, 0, False, "", utc_offset
            )
            observations.append(observation)
    observations.sort(key=attrgetter("station", "species", "timestamp"))
    return list(group_events(observations, interval_minutes))


def count_by_period(rows: Sequence[Prediction]) -> PeriodCounts:
    """Return the rows' counts in the finest calendar unit that gives few enough periods.

    Periods with no rows are omitted, so a camera with a wrong clock adds only one column.
    """
    daily_counts = Counter((row.outcome, row.time[:10]) for row in rows if row.time)
    unit, period_names = _select_periods({day for _, day in daily_counts}, _CALENDAR_UNITS)
    counts = defaultdict[str, list[int]](lambda: [0] * len(period_names))
    for (outcome, day), count in daily_counts.items():
        counts[outcome][period_names.index(_format_period_name(day, unit))] += count
    return PeriodCounts(unit, period_names, counts)


def count_max_animals(rows: Sequence[Prediction]) -> PeriodCounts:
    """Return the most animals of each outcome in one frame, in each period that has a timed file.

    A sum over frames would count an animal once for every frame that shows it.
    """
    timed_files = [
        (row.time, counts)
        for row, counts in count_file_animals(rows)
        if row.time and row.status != "error"
    ]
    unit, period_names = _select_periods({time for time, _ in timed_files}, _PERIOD_NAME_LENGTHS)
    max_counts = defaultdict[str, list[int]](lambda: [0] * len(period_names))
    for time, counts in timed_files:
        index = period_names.index(_format_period_name(time, unit))
        for outcome, count in counts.items():
            max_counts[outcome][index] = max(max_counts[outcome][index], count)
    return PeriodCounts(unit, period_names, max_counts)


def _select_periods(times: Collection[str], units: Iterable[str]) -> tuple[str, list[str]]:
    """Return the first of `units` in which `times` are in few enough periods, and their names."""
    for unit in units:
        period_names = sorted({_format_period_name(time, unit) for time in times})
        if len(period_names) <= _MAX_PERIOD_COUNT:
            break
    return unit, period_names


def _format_period_name(time: str, unit: str) -> str:
    """Return the name of the period that contains `time`, an ISO 8601 date or time."""
    if unit == "week":
        day = date.fromisoformat(time[:10])
        time = (day - timedelta(days=day.weekday())).isoformat()
    name = time[: _PERIOD_NAME_LENGTHS[unit]].replace("T", " ")
    return f"{name}:00" if unit == "hour" else name


def _align_to_photo_clock(time: str, photo_time: str) -> int:
    """Return `time` as a timestamp by the clock that recorded `photo_time`. Both are ISO 8601.

    Results files from earlier releases mark every video's time as UTC, even a local time, so the
    interpretation that is nearer to the photo is used.
    """
    candidates = [parse_timestamp(time)]
    if time[19:] == "+00:00" and (time_zone := datetime.fromisoformat(photo_time).tzinfo):
        candidates.append(to_timestamp(datetime.fromisoformat(time).astimezone(time_zone)))
    photo_timestamp = parse_timestamp(photo_time)
    return min(candidates, key=lambda candidate: abs(candidate - photo_timestamp))
