"""Reads the deployments form: when and where each station's cameras ran."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta, timezone, tzinfo
from itertools import pairwise
from pathlib import Path
from zoneinfo import ZoneInfo

from fieldshot.outputs.survey.forms import (
    DEPLOYMENTS_FORM,
    FORM_COLUMNS,
    PERIOD_COLUMNS,
    join_names,
    read_form_rows,
)
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.text import normalize_name
from fieldshot.runtime.base.times import (
    SECONDS_PER_DAY,
    infer_date_order,
    parse_timestamp_candidates,
    to_datetime,
)

logger = logging.getLogger(__name__)

_MAX_SURVEY_YEARS = 50
_NOON_SECONDS = SECONDS_PER_DAY // 2


@dataclass(frozen=True)
class Deployment:
    """A period during which a camera was running. Times are timestamps by the station's clock.

    A date without a time includes all of that day's files, and counts as noon in the effort, as
    it does in camtrapR's `cameraOperation`.
    """

    id: str
    station: str
    camera: str  # a directory in the paths of its files, or "" if the form names none
    line_number: int
    start: int
    end: int  # inclusive
    effort_start: int
    effort_end: int  # exclusive
    latitude: float | None = None
    longitude: float | None = None
    time_zone: tzinfo | None = None  # `read_deployments` makes it a fixed offset


# By station, in order of their starts.
Deployments = Mapping[str, Sequence[Deployment]]


def read_deployments(
    directory: Path, station_names: Sequence[str], *, require_location: bool = False
) -> Deployments:
    """Read and validate the deployments form in `directory`.

    Args:
        station_names: the stations that must have a deployment. The form may list others too.
        require_location: whether to read and require coordinates and time zones.
    """
    path = directory / DEPLOYMENTS_FORM
    columns = FORM_COLUMNS[DEPLOYMENTS_FORM] if require_location else PERIOD_COLUMNS
    if not (rows := list(read_form_rows(path, columns))):
        raise FieldshotError(f"{path} has no rows")
    date_order = _infer_common_date_order(
        row[column] for _, row in rows for column in ("start", "end")
    )
    matcher = _StationMatcher(station_names)
    deployments: dict[str, list[Deployment]] = {}
    for line_number, row in rows:
        try:
            station = matcher.match_name(row["station"])
            group = deployments.setdefault(station, [])
            deployment = Deployment(
                f"{station}_{len(group) + 1}",
                station,
                row.get("camera", ""),
                line_number,
                *_parse_period(row, date_order),
            )
            group.append(_add_location(deployment, row) if require_location else deployment)
        except ValueError as error:
            raise FieldshotError(f"{path}, line {line_number}: {row['station']} {error}") from error
    if missing_stations := sorted(set(station_names) - deployments.keys()):
        raise FieldshotError(f"{path} has no row for the station {join_names(missing_stations)}")
    all_deployments = flatten_deployments(deployments)
    survey_start = min(deployment.start for deployment in all_deployments)
    survey_end = max(deployment.end for deployment in all_deployments)
    if survey_end - survey_start > _MAX_SURVEY_YEARS * 366 * SECONDS_PER_DAY:
        raise FieldshotError(f"{path} spans more than {_MAX_SURVEY_YEARS} years; check its dates")
    if extra_stations := sorted(deployments.keys() - set(station_names)):
        logger.warning(
            "%s: the project has no photos of %s; each counts as a camera that recorded nothing",
            path,
            join_names(
                [f"{name} (line {deployments[name][0].line_number})" for name in extra_stations]
            ),
        )
    for group in deployments.values():
        group.sort(key=lambda deployment: (deployment.start, deployment.end))
        _split_shared_days(group)
        _warn_about_overlap(path, group)
        _fix_utc_offsets(path, group)
    return deployments


def flatten_deployments(deployments: Deployments) -> list[Deployment]:
    """Return the deployments of all stations as one list."""
    return [deployment for group in deployments.values() for deployment in group]


def find_deployment(
    deployments: Deployments, station: str | None, timestamp: int, path: str
) -> Deployment | None:
    """Return the first deployment of `station` that contains `timestamp`, or None.

    If a directory in the file's `path` is one of the station's cameras, only those rows count.
    """
    group = deployments.get(station or "", ())
    if any(deployment.camera for deployment in group):
        directories = set(map(normalize_name, Path(path).parent.parts))
        group = [item for item in group if normalize_name(item.camera) in directories] or group
    return next((item for item in group if item.start <= timestamp <= item.end), None)


class _StationMatcher:
    """Matches typed names to a project's stations, and to the form's earlier rows."""

    def __init__(self, station_names: Sequence[str]) -> None:
        self._names = set(station_names)
        self._names_by_key = {_build_spelling_key(name): name for name in station_names}
        self._names_by_normalized_name = {normalize_name(name): name for name in station_names}

    def match_name(self, name: str) -> str:
        """Return the station's own spelling. Raise ValueError for a probable misspelling."""
        if name in self._names:
            return name
        station = self._names_by_normalized_name.get(normalize_name(name))
        if station is None:
            station = self._names_by_key.setdefault(_build_spelling_key(name), name)
            if station != name:
                raise ValueError(f"is not a station, but {station} is; correct the name")
            self._names_by_normalized_name[normalize_name(name)] = name
        return station


def _build_spelling_key(name: str) -> str:
    """Return `name` without case, punctuation and leading zeros. 1-11 still differs from 11-1."""
    tokens = re.findall(r"\d+|[^\W\d_]", normalize_name(name))
    return " ".join(token.lstrip("0") or "0" for token in tokens) or name


def _split_shared_days(group: list[Deployment]) -> None:
    """Make a camera's deployments meet where one ends on the date that the next one starts.

    They meet at the time that either gives, or else at noon.
    """
    last_indices: dict[str, int] = {}  # by camera
    for index, later in enumerate(group):
        earlier_index = last_indices.get(later.camera, index)
        earlier, last_indices[later.camera] = group[earlier_index], index
        has_end_time = earlier.end == earlier.effort_end
        has_start_time = later.start == later.effort_start
        boundary = earlier.effort_end if has_end_time else later.effort_start
        if (
            earlier.end // SECONDS_PER_DAY == later.start // SECONDS_PER_DAY
            and not (has_end_time and has_start_time)
            and earlier.effort_start < boundary < later.effort_end
        ):
            group[earlier_index] = replace(earlier, end=boundary, effort_end=boundary)
            group[index] = replace(later, start=boundary, effort_start=boundary)


def _warn_about_overlap(path: Path, group: Sequence[Deployment]) -> None:
    """Warn if rows overlap that the column `camera` does not distinguish."""
    for earlier, later in pairwise(sorted(group, key=lambda deployment: deployment.camera)):
        if earlier.camera == later.camera and later.start < earlier.end:
            logger.warning(
                "%s: lines %d and %d overlap, so they count as two cameras at %s, and the photos "
                "of the overlap belong to line %d; to separate them, add a column `camera` with "
                "each camera's directory name",
                path,
                earlier.line_number,
                later.line_number,
                later.station,
                earlier.line_number,
            )
            return


def _fix_utc_offsets(path: Path, group: list[Deployment]) -> None:
    """Replace each named zone by the offset that it had when its camera was first deployed.

    Cameras do not adjust their clocks for daylight saving time, nor when their card is changed.
    """
    offsets: dict[tuple[str, tzinfo], timedelta] = {}
    for index, deployment in enumerate(group):
        if zone := deployment.time_zone:
            zone_offset = zone.utcoffset(to_datetime(deployment.effort_start)) or timedelta()
            offset = offsets.setdefault((deployment.camera, zone), zone_offset)
            group[index] = replace(deployment, time_zone=timezone(offset))
            if offset != zone_offset:
                logger.warning(
                    "%s, line %d: the clock at %s keeps %s from its first deployment; if it was "
                    "set again, give the time_zone %s",
                    path,
                    deployment.line_number,
                    deployment.station,
                    timezone(offset),
                    timezone(zone_offset),
                )


def _infer_common_date_order(cells: Iterable[str]) -> int | None:
    """Return the order of day and month that dates such as 25/03/2026 agree on, or None."""
    date_orders = set(map(infer_date_order, cells)) - {None}
    return date_orders.pop() if len(date_orders) == 1 else None


def _parse_period(row: Mapping[str, str], date_order: int | None) -> tuple[int, int, int, int]:
    """Return `start`, `end`, `effort_start` and `effort_end`.

    A ValueError's message follows the station's name, as those of the other parsers do.
    """
    start = effort_start = _parse_time_cell(row, "start", date_order)
    end = effort_end = _parse_time_cell(row, "end", date_order)
    if ":" not in row["start"] and start % SECONDS_PER_DAY == 0:
        effort_start += _NOON_SECONDS
    if ":" not in row["end"] and end % SECONDS_PER_DAY == 0:
        effort_end += _NOON_SECONDS
        end += SECONDS_PER_DAY - 1
    if end <= start:
        raise ValueError("ends before it starts")
    # Within a single day, noon may leave no effort.
    if effort_end <= effort_start:
        return start, end, start, end
    return start, end, effort_start, effort_end


def _add_location(deployment: Deployment, row: Mapping[str, str]) -> Deployment:
    return replace(
        deployment,
        latitude=_parse_coordinate_cell(row, "latitude", max_degrees=90),
        longitude=_parse_coordinate_cell(row, "longitude", max_degrees=180),
        time_zone=_parse_time_zone(row["time_zone"]),
    )


def _parse_time_cell(row: Mapping[str, str], column: str, date_order: int | None) -> int:
    text = row[column]
    if not text:
        raise ValueError(f"has no {column}")
    candidates = parse_timestamp_candidates(text)
    if len(candidates) == 1:
        return candidates[0]
    if candidates and date_order is not None:
        return candidates[date_order]
    problem = "ambiguous" if candidates else "not a date"
    raise ValueError(f"has the {column} {text!r}, which is {problem}; use yyyy-mm-dd")


def _parse_coordinate_cell(row: Mapping[str, str], column: str, max_degrees: int) -> float:
    text = row[column].replace("\N{MINUS SIGN}", "-")
    if not re.fullmatch(r"[+-]?\d+([.,]\d*)?", text):
        raise ValueError(f"needs a {column} in decimal degrees, such as -33.86, not {text!r}")
    degrees = float(text.replace(",", "."))
    if abs(degrees) > max_degrees:
        raise ValueError(f"has the {column} {text}, which is beyond {max_degrees} degrees")
    return degrees


def _parse_time_zone(text: str) -> tzinfo:
    try:
        if match := re.fullmatch(r"(?i:UTC|GMT)? ?([+-])(\d\d?):?([0-5]\d)?", text):
            sign, hours, minutes = match.groups()
            offset = timedelta(hours=int(hours), minutes=int(minutes or 0))
            return timezone(-offset if sign == "-" else offset)
        return ZoneInfo(text)
    except (ValueError, KeyError, OSError):
        raise ValueError(f"needs a time_zone such as UTC+1 or Europe/Paris, not {text!r}") from None
