"""Writes a Camtrap DP 1.0.2 package: three CSV tables and their descriptor."""

import json
import logging
import mimetypes
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from fieldshot.outputs.coordinates import compute_rounding_uncertainty, round_coordinate
from fieldshot.outputs.spreadsheet import format_csv_line
from fieldshot.outputs.survey.camtrap_dp_schema import TABLE_COLUMNS, build_descriptor
from fieldshot.outputs.survey.deployments import (
    Deployment,
    Deployments,
    find_deployment,
    flatten_deployments,
)
from fieldshot.outputs.survey.forms import is_matched_name
from fieldshot.outputs.survey.media_contents import MediaContents, StationTimelines
from fieldshot.outputs.survey.utc_offsets import ZonedTimeFormatter
from fieldshot.project.events import SpeciesObservation, build_event, split_events
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import find_containing_root, write_directory_atomically
from fieldshot.runtime.base.text import escape_unprintable
from fieldshot.runtime.base.times import parse_timestamp, parse_utc_offset
from fieldshot.runtime.media.formats.names import is_video
from fieldshot.runtime.types import Prediction
from fieldshot.version import __version__

logger = logging.getLogger(__name__)

_DESCRIPTOR_FILE_NAME = "datapackage.json"
_PACKAGE_FILE_NAMES = {_DESCRIPTOR_FILE_NAME, *(f"{table}.csv" for table in TABLE_COLUMNS)}
_BOX_COLUMNS = ("bboxX", "bboxY", "bboxWidth", "bboxHeight")
# Any other status is an "animal".
_OBSERVATION_TYPES_BY_STATUS = {
    "empty": "blank",
    "person": "human",
    "vehicle": "vehicle",
    "error": "unclassified",
}


@dataclass(frozen=True)
class Survey:
    """The content of the three forms that a user has filled in."""

    deployments: Deployments
    scientific_names: Mapping[str, str]  # by label
    fields: Mapping[str, str]  # the survey form's values; an optional one may be empty


class _TableRow(NamedTuple):
    table: str
    cells: dict[str, Any]  # by column; a missing column is written as an empty cell


class _EventKey(NamedTuple):
    """The fields that determine which event a species in a file belongs to."""

    station: str | None
    species: str | None
    timestamp: int
    utc_offset: int | None


def check_package_directory(out: Path, *, overwrite: bool) -> None:
    """Raise FieldshotError unless `out` is absent, empty, or a package that may be overwritten."""
    if not out.exists():
        return
    if not (out.is_dir() and {path.name for path in out.iterdir()} <= _PACKAGE_FILE_NAMES):
        raise FieldshotError(f"{out} holds something other than a package; choose another --out")
    if any(out.iterdir()) and not overwrite:
        raise FieldshotError(f"{out} already exists; choose another --out or use --overwrite")


def write_package(
    out: Path,
    survey: Survey,
    read_media: Callable[[], Iterable[MediaContents]],
    observations: Iterable[SpeciesObservation],
    interval_minutes: float,
    roots: Sequence[Path],
    coarsen: float | None,
) -> None:
    """Write the package to the directory `out`, atomically.

    Files with no time, or with one outside the deployments, are omitted with a warning.

    Args:
        read_media: returns a project's files, with absolute paths. It is called three times.
        observations: ordered by station, species and time.
        interval_minutes: the shortest gap that separates two events.
        roots: a path is written starting at the name of the first root that contains it.
        coarsen: the step, in degrees, that coordinates are rounded to.
    """
    deployments = flatten_deployments(survey.deployments)
    if coarsen:
        deployments = [_round_position(deployment, coarsen) for deployment in deployments]
    formatter = ZonedTimeFormatter(survey.deployments, (file.rows[0] for file in read_media()))
    builder = _RowBuilder(survey, roots, formatter)
    deployed = (item for item in observations if _find_observation_deployment(survey, item))
    events = split_events(deployed, interval_minutes)
    rows = chain(
        (_build_deployment_row(deployment, formatter, coarsen) for deployment in deployments),
        builder.build_event_rows(events, StationTimelines(read_media())),
        builder.build_media_rows(read_media()),
    )
    with write_directory_atomically(out) as directory:
        _write_tables(directory, rows)
        descriptor = build_descriptor(
            survey.fields, deployments, builder.scientific_names, builder.capture_methods, coarsen
        )
        (directory / _DESCRIPTOR_FILE_NAME).write_text(json.dumps(descriptor, indent=2))
    if builder.omitted_file_count:
        logger.warning(
            "%d file(s) have no time, or one outside the deployments, and are omitted, such as %s",
            builder.omitted_file_count,
            builder.first_omitted_path,
        )


def _write_tables(directory: Path, rows: Iterable[_TableRow]) -> None:
    with ExitStack() as stack:
        streams = {}
        for table, columns in TABLE_COLUMNS.items():
            path = directory / f"{table}.csv"
            streams[table] = stack.enter_context(path.open("w", encoding="utf-8", newline=""))
            streams[table].write(format_csv_line(columns) + "\n")
        for table, cells in rows:
            streams[table].write(format_csv_line(map(cells.get, TABLE_COLUMNS[table])) + "\n")


class _RowBuilder:
    """Builds the rows of the tables media and observations.

    A media-level observation refers to its event, so `build_event_rows` must be consumed first.
    """

    def __init__(
        self, survey: Survey, roots: Sequence[Path], formatter: ZonedTimeFormatter
    ) -> None:
        self._formatter = formatter
        self._survey = survey
        self._roots = roots
        self.scientific_names: set[str] = set()  # those in the rows built so far
        self.capture_methods: set[str] = set()  # likewise
        self.omitted_file_count = 0
        self.first_omitted_path: Path | None = None
        self._event_ids: dict[_EventKey, str] = {}

    def build_event_rows(
        self, events: Iterable[Sequence[SpeciesObservation]], timelines: StationTimelines
    ) -> Iterator[_TableRow]:
        """Yield an event-level observation for each of `events`, which are within deployments.

        Readers assign media to an event by time alone, so `eventEnd` precedes the first file that
        shows only other subjects. An event with a person in its span also gets a `human` row.
        """
        format_time = self._formatter.format_time
        for number, observations in enumerate(events, 1):
            event, event_id, first = build_event(observations), f"e{number}", observations[0]
            for item in observations:
                key = _EventKey(item.station, item.species, item.timestamp, item.utc_offset)
                self._event_ids[key] = event_id
            deployment = _find_observation_deployment(self._survey, first)
            assert deployment
            start, end = first.timestamp, min(observations[-1].timestamp, deployment.end)
            offsets = {item.timestamp: item.utc_offset for item in observations}
            span = timelines.find_event_span(event.station, event.species, start, end)
            event_cells = {
                "eventID": event_id,
                "eventStart": format_time(start, deployment, first.utc_offset),
                "eventEnd": format_time(span.end, deployment, offsets.get(span.end)),
                "observationLevel": "event",
            }
            cells = self._build_classification_cells(
                deployment, event.species, event.verified, event.confidence
            )
            cells |= {"observationID": event_id, "observationType": "animal", "count": event.count}
            if span.end < end:
                last_time = format_time(end, deployment, offsets.get(end))
                cells["observationComments"] = f"Overlaps other subjects until {last_time}"
            yield _TableRow("observations", event_cells | cells)
            if span.has_person:
                cells = self._build_classification_cells(deployment, None, False, None)
                cells |= {"observationID": f"{event_id}-person", "observationType": "human"}
                yield _TableRow("observations", event_cells | cells)

    def build_media_rows(self, files: Iterable[MediaContents]) -> Iterator[_TableRow]:
        """Yield a media row for each file, and a media-level observation for each subject."""
        for file in files:
            media_id, first = file.id, file.rows[0]
            path = Path(first.path or "")
            timestamp = parse_timestamp(first.time) if first.time else 0
            deployment = find_deployment(
                self._survey.deployments, first.station, timestamp, str(path)
            )
            if not (first.time and deployment):
                self.omitted_file_count += 1
                self.first_omitted_path = self.first_omitted_path or path
                continue
            utc_offset = parse_utc_offset(first.time)
            time = self._formatter.format_time(timestamp, deployment, utc_offset)
            capture_method = file.capture_method or self._survey.fields["capture_method"]
            self.capture_methods.add(capture_method)
            cells = {
                "mediaID": media_id,
                "deploymentID": deployment.id,
                "captureMethod": capture_method,
                "timestamp": time,
                "filePath": self._format_file_path(path),
                "filePublic": False,
                "fileName": path.name,
                "fileMediatype": _guess_media_type(path),
            }
            yield _TableRow("media", cells)
            secondary_rows = [
                Prediction(
                    first.path, status=category, count=count, box=box, id=f"{media_id}-{category}"
                )
                for category, count, box in file.secondary_subjects
            ]
            for prediction in (*file.rows, *secondary_rows):
                key = _EventKey(first.station, prediction.label, timestamp, utc_offset)
                event_id = self._event_ids.get(key)
                yield self._build_media_observation(
                    prediction, media_id, event_id, time, deployment
                )

    def _build_media_observation(
        self,
        prediction: Prediction,
        media_id: str,
        event_id: str | None,
        time: str,
        deployment: Deployment,
    ) -> _TableRow:
        cells = self._build_classification_cells(
            deployment, prediction.label, bool(prediction.verified), prediction.confidence
        )
        cells |= {
            "observationID": f"o{prediction.id}",
            "mediaID": media_id,
            "eventID": event_id,
            "eventStart": time,
            "eventEnd": time,
            "observationLevel": "media",
            "observationType": _OBSERVATION_TYPES_BY_STATUS.get(prediction.status, "animal"),
            "count": prediction.count or None,
        }
        if prediction.box and min(prediction.box[2:]) > 0:
            cells.update(zip(_BOX_COLUMNS, prediction.box, strict=True))
        return _TableRow("observations", cells)

    def _build_classification_cells(
        self, deployment: Deployment, label: str | None, verified: bool, confidence: float | None
    ) -> dict[str, Any]:
        """Return the cells that event-level and media-level observations have in common."""
        scientific_name = None if label is None else self._survey.scientific_names[label]
        cells: dict[str, Any] = {
            "deploymentID": deployment.id,
            "scientificName": scientific_name,
            "classificationMethod": "human" if verified else "machine",
            "classifiedBy": None if verified else f"fieldshot {__version__}",
        }
        if label is not None:
            # Percent-encoded, as "|" and ":" are separators in this column.
            cells["observationTags"] = f"label:{quote(escape_unprintable(label), safe=' ')}"
            if is_matched_name(label, scientific_name or ""):
                cells["observationTags"] += "|scientificNameSource:matched"
        if scientific_name:
            self.scientific_names.add(scientific_name)
            if not verified:
                cells["classificationProbability"] = round(confidence or 0, 4)
        if verified:
            # The conversion to Darwin Core marks a record as verified only if this is 1.
            cells["classificationProbability"] = 1
        return cells

    def _format_file_path(self, path: Path) -> str:
        """Return `path` from its root's name on, so that it reveals nothing of the user's machine.

        The standard forbids ".." anywhere and a leading "." or "~", so these are percent-encoded.
        """
        root = find_containing_root(path, self._roots)
        relative_path = Path(root.name, path.relative_to(root)).as_posix()
        return re.sub(r"^[.~]|\.(?=\.)", lambda match: f"%{ord(match[0]):02X}", relative_path)


def _round_position(deployment: Deployment, step_degrees: float) -> Deployment:
    return replace(
        deployment,
        latitude=round_coordinate(deployment.latitude or 0, step_degrees),
        longitude=round_coordinate(deployment.longitude or 0, step_degrees),
    )


def _guess_media_type(path: Path) -> str:
    """Return the MIME type of `path`, which always starts with "image" or "video"."""
    main_type = "video" if is_video(path.name) else "image"
    suffix = path.suffix.lower()
    media_type = mimetypes.guess_type(f"file{suffix}")[0] or ""
    if media_type.startswith(main_type):
        return media_type
    return f"{main_type}/{suffix[1:] or 'unknown'}"


def _find_observation_deployment(survey: Survey, item: SpeciesObservation) -> Deployment | None:
    return find_deployment(survey.deployments, item.station, item.timestamp, item.path)


def _build_deployment_row(
    deployment: Deployment, formatter: ZonedTimeFormatter, coarsen: float | None
) -> _TableRow:
    cells = {
        "deploymentID": deployment.id,
        "locationID": deployment.station,
        "locationName": deployment.station,
        "latitude": deployment.latitude,
        "longitude": deployment.longitude,
        "coordinateUncertainty": compute_rounding_uncertainty(coarsen) if coarsen else None,
        "deploymentStart": formatter.format_time(deployment.start, deployment),
        "deploymentEnd": formatter.format_time(deployment.end, deployment),
        "cameraID": deployment.camera,
    }
    return _TableRow("deployments", cells)
