"""Reads the observations of a Camtrap DP 1.0 package."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from fieldshot.importers.annotations import (
    MACHINE_REASON,
    Annotation,
    AnnotationSet,
    Subject,
    clip_box,
    parse_count,
    parse_outcome,
)
from fieldshot.importers.parsing import Row, read_json, read_rows, wrap_format_errors
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.types import PLACEHOLDERS

DESCRIPTOR_FILE_NAME = "datapackage.json"

_FORMAT_NAME = "Camtrap DP"
_OUTCOMES_BY_TYPE = {
    "blank": PLACEHOLDERS["empty"],
    "human": PLACEHOLDERS["person"],
    "vehicle": PLACEHOLDERS["vehicle"],
    "unknown": None,
}
_BOX_COLUMNS = ("bboxx", "bboxy", "bboxwidth", "bboxheight")
# fieldshot writes the user's name of a class into this tag.
_LABEL_TAG_PATTERN = re.compile(r"(?:^|\|)\s*label:([^|]+)")

_Observation = tuple[Row, Subject]


def is_package(directory: Path) -> bool:
    """Return whether `directory` has a package's descriptor or its table of observations."""
    return any((directory / name).is_file() for name in (DESCRIPTOR_FILE_NAME, "observations.csv"))


def read_package(directory: Path) -> AnnotationSet:
    """Read the package in `directory`. A file's own observations precede those of its event.

    Raises:
        FieldshotError: if a table is missing, or a cell is invalid.
    """
    descriptor_path = directory / DESCRIPTOR_FILE_NAME
    descriptor = read_json(descriptor_path) if descriptor_path.is_file() else {}
    with wrap_format_errors(descriptor_path, _FORMAT_NAME):
        is_own_export = any(
            item.get("title") == "fieldshot" for item in descriptor.get("sources", ())
        )
        source = AnnotationSet(f"{_FORMAT_NAME} package", has_adjusted_times=is_own_export)
        for taxon in descriptor.get("taxonomic") or ():
            names = taxon.get("vernacularNames") or {}
            source.synonyms[taxon["scientificName"]] = list(map(str, names.values()))
        media_path = _find_table(directory, descriptor, "media")
        observations_path = _find_table(directory, descriptor, "observations")
    _, media_rows = read_rows(media_path, ["mediaid", "deploymentid", "timestamp", "filepath"])
    media = {row["mediaid"]: row for _, row in media_rows if row["mediaid"] and row["filepath"]}
    by_media, by_event = _read_observations(observations_path, media, source, is_own_export)

    def add_annotation(media_id: str, subjects: tuple[Subject, ...], event_id: str | None) -> None:
        row = media[media_id]
        path = _get_media_path(row, is_own_export)
        source.annotations.append(
            Annotation(path, subjects, event_id, row["deploymentid"], row["timestamp"])
        )

    for media_id, observations in by_media.items():
        add_annotation(media_id, _list_subjects(observations), None)
    if not by_event:
        return source
    with wrap_format_errors(directory, _FORMAT_NAME):
        media_ids_by_event = _assign_media(media.values(), by_event)
    events_by_media = defaultdict(list)
    for key, media_ids in media_ids_by_event.items():
        event_id = by_event[key][0][0].get("eventid") or " ".join(key)
        outcomes = {subject.outcome for item in media_ids for _, subject in by_media.get(item, ())}
        # Where a person has said which files show the event's subjects, it adds nothing.
        if all(subject.outcome in outcomes for _, subject in by_event[key]):
            continue
        if not (unlabelled_ids := [item for item in media_ids if item not in by_media]):
            source.skipped.add_record("an event with no unlabelled media in its time", event_id)
        for media_id in unlabelled_ids:
            events_by_media[media_id].append(key)
    for media_id, keys in events_by_media.items():
        subjects = tuple(subject for key in keys for subject in _list_subjects(by_event[key]))
        is_only_file = all(len(media_ids_by_event[key]) == 1 for key in keys)
        add_annotation(media_id, subjects, None if is_only_file else str(keys))
    return source


def _find_table(directory: Path, descriptor: Mapping[str, Any], name: str) -> Path:
    """Return the path of the resource `name`, which the standard confines to `directory`."""
    resources = {item.get("name"): item.get("path") for item in descriptor.get("resources", ())}
    relative_path = resources.get(name) or f"{name}.csv"
    if not isinstance(relative_path, str) or re.search(r"://|^[/\\]|\.\.", relative_path):
        raise ValueError(f"the resource {name} is not one file in the package: {relative_path}")
    if not (path := directory / relative_path).is_file():
        raise FieldshotError(f"the {_FORMAT_NAME} package {directory} lacks {relative_path}")
    return path


def _read_observations(
    path: Path, media: Mapping[str, Row], source: AnnotationSet, is_own_export: bool
) -> tuple[dict[str, list[_Observation]], dict[tuple[str, ...], list[_Observation]]]:
    """Return people's observations by media id, and by an event's deployment, start and end."""
    by_media: dict[str, list[_Observation]] = {}
    by_event: dict[tuple[str, ...], list[_Observation]] = {}
    rows_by_id: dict[str, Row] = {}
    columns = ["observationid", "deploymentid", "eventstart", "eventend", "observationtype"]
    for line_number, row in read_rows(path, columns)[1]:
        location, media_id = f"{path.name}, line {line_number}", row.get("mediaid", "")
        is_event = row.get("observationlevel", "").lower() == "event" or not media_id
        # fieldshot's events only summarize its observations of files.
        if not any(row.values()) or (is_event and is_own_export):
            continue
        if rows_by_id.get(row["observationid"]) == row:
            source.skipped.add_record("the row repeats an earlier one", location)
            continue
        rows_by_id[row["observationid"]] = row
        try:
            if row["observationtype"].lower() == "unclassified":
                source.skipped.add_record("unclassified", location)
            elif _is_machine_observation(row):
                source.skipped.add_record(MACHINE_REASON, location)
            elif is_event:
                key = row["deploymentid"], row["eventstart"], row["eventend"]
                subject = replace(_parse_subject(row, is_own_export), box=None)
                by_event.setdefault(key, []).append((row, subject))
            elif media_id in media:
                by_media.setdefault(media_id, []).append((row, _parse_subject(row, is_own_export)))
            else:
                source.skipped.add_record("its mediaID has no file in the media table", location)
        except ValueError as error:
            raise FieldshotError(f"{path}, line {line_number}, has {error}") from error
    return by_media, by_event


def _is_machine_observation(row: Row) -> bool:
    """Return whether a model made `row`. Without a method, a probability below 1 implies that."""
    method = row.get("classificationmethod", "").lower()
    if method not in ("", "human", "machine"):
        raise ValueError(f"the classificationMethod {method!r}, which is not human or machine")
    if method or not row.get("classificationprobability"):
        return method == "machine"
    return _parse_fraction(row, "classificationprobability") < 1


def _parse_subject(row: Row, is_own_export: bool) -> Subject:
    observation_type, name = row["observationtype"].lower(), row.get("scientificname")
    if observation_type in _OUTCOMES_BY_TYPE:
        outcome = _OUTCOMES_BY_TYPE[observation_type]
    elif observation_type != "animal":
        raise ValueError(f"the observationType {observation_type!r}, which is not in the standard")
    elif not is_own_export:
        outcome = parse_outcome(name) if name else None
    elif match := _LABEL_TAG_PATTERN.search(row.get("observationtags", "")):
        outcome = unquote(match[1].strip())
    else:
        outcome = name or PLACEHOLDERS["unknown"]
    box = None
    if all(row.get(column) for column in _BOX_COLUMNS):
        box = clip_box([_parse_fraction(row, column) for column in _BOX_COLUMNS])
    return Subject(outcome, parse_count(row.get("count")), box)


def _parse_fraction(row: Row, column: str) -> float:
    text = row[column].replace(",", ".")
    if not re.fullmatch(r"\d*\.?\d+(e-\d+)?", text, re.IGNORECASE) or float(text) > 1:
        raise ValueError(f"the {column} {row[column]!r}, which is not a number from 0 to 1")
    return float(text)


def _list_subjects(observations: Sequence[_Observation]) -> tuple[Subject, ...]:
    """Return the subjects, with each outcome as one person counted it, though several may have."""
    groups = defaultdict[str | None, dict[str, list[Subject]]](dict)
    for row, subject in observations:
        groups[subject.outcome].setdefault(row.get("classifiedby", ""), []).append(subject)
    return tuple(
        subject
        for by_person in groups.values()
        for subject in max(by_person.values(), key=lambda items: sum(i.count or 1 for i in items))
    )


def _assign_media(
    media: Iterable[Row], event_keys: Iterable[tuple[str, ...]]
) -> dict[tuple[str, ...], list[str]]:
    """Return the ids of the media in each event's deployment, from its start to its end."""
    timelines = defaultdict(list)
    for row in media:
        timelines[row["deploymentid"]].append((_parse_instant(row["timestamp"]), row["mediaid"]))
    for timeline in timelines.values():
        timeline.sort()
    media_ids = {}
    for key in event_keys:
        deployment_id, start, end = key
        timeline = timelines[deployment_id]
        first = bisect_left(timeline, _parse_instant(start), key=lambda item: item[0])
        last = bisect_right(timeline, _parse_instant(end), key=lambda item: item[0])
        media_ids[key] = [media_id for _, media_id in timeline[first:last]]
    return media_ids


def _parse_instant(text: str) -> datetime:
    """Return a time in UTC, to the second. The tables of one package may use different offsets."""
    match = re.fullmatch(r"(.{10}[T ]\d\d:\d\d:\d\d)(?:\.\d+)?(?:Z|([+-]\d\d):?(\d\d))", text)
    if not match:
        raise ValueError(f"the time {text!r} is not in the form 2026-05-01T06:00:00+02:00")
    offset = f"{match[2] or '+00'}:{match[3] or '00'}"
    return datetime.fromisoformat(match[1] + offset).astimezone(timezone.utc)


def _get_media_path(row: Row, is_own_export: bool) -> str:
    """Return a file's path. Of a file that is online, only its name can match a local copy."""
    path = row["filepath"]
    if "://" in path:
        return row.get("filename") or unquote(path.partition("?")[0].rpartition("/")[2])
    return path.replace("%2E", ".").replace("%7E", "~") if is_own_export else path
