"""The records that every reader returns, and the conventions that the formats have in common."""

import logging
import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import Any

from fieldshot.runtime.base.text import normalize_name
from fieldshot.runtime.base.times import SECONDS_PER_DAY, parse_timestamp_candidates
from fieldshot.runtime.types import PLACEHOLDER_STATUSES, PLACEHOLDERS, Box, Status

logger = logging.getLogger(__name__)

EMPTY = PLACEHOLDERS["empty"]
# Skip reasons that several readers have.
MACHINE_REASON = "classified by a model, and not verified by a person"
UNLABELLED_REASON = "no species is entered"

_MAX_COUNT = 10**6
_NAMES_BY_STATUS: dict[Status, str] = {
    "empty": "empty, blank, none, nothing, no animal, false trigger, misfire",
    "person": "person, people, human, humans, homo sapiens",
    "vehicle": "vehicle, vehicles, car",
    "unknown": "none of these",
}
# None stands for an animal that nobody could identify.
_OUTCOMES_BY_NAME: dict[str, str | None] = {
    name: PLACEHOLDERS[status]
    for status, names in _NAMES_BY_STATUS.items()
    for name in names.split(", ")
} | dict.fromkeys(
    ("unknown", "unidentified", "unidentifiable", "unid", "no id", "noid", "animal", "unreadable")
)
_CONTROL_PATTERN = re.compile(r"[\x00-\x1f]")
_DATE_TIME_PATTERN = re.compile(r"(?P<date>.*?)[T ]+(?P<hour>\d\d?):\d\d")


@dataclass(frozen=True, slots=True)
class Subject:
    """What a person saw in a file: some animals of one species, people, vehicles, or nothing.

    An unidentified animal is not "(none of these)": it may be of any class, so it must not
    become a negative example.
    """

    outcome: str | None  # a class name, one of `PLACEHOLDERS`, or None if it is unidentified
    count: int | None = None
    box: Box | None = None

    @property
    def is_animal(self) -> bool:
        """Whether it is an animal, with or without a name."""
        return PLACEHOLDER_STATUSES.get(self.outcome or "", "unknown") == "unknown"


@dataclass(frozen=True, slots=True)
class Annotation:
    """A person's label of one file.

    Attributes:
        path: the file's path as the source spells it.
        event_id: set if `subjects` describe a sequence of several files, some of which may be
            empty. Each of those files has an annotation with this id and the same subjects.
        station: any text that identifies the camera's site.
        time: the capture time as the source spells it.
    """

    path: str
    subjects: tuple[Subject, ...]
    event_id: str | None = None
    station: str = ""
    time: str = ""


@dataclass
class SkipReport:
    """The number of records that were not imported, and the first of them, for each reason."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)

    def add_record(self, reason: str, example: str) -> None:
        """Count one record, which `example` identifies, under `reason`."""
        self.counts[reason] += 1
        self.examples.setdefault(reason, example)

    def format_lines(self) -> list[str]:
        """Return one line for each reason, the most frequent first."""
        return [
            f"{count:,} skipped: {reason} (such as {self.examples[reason]})"
            for reason, count in self.counts.most_common()
        ]

    def format_details(self) -> str:
        """Return the lines as clauses to append to an error message."""
        return "".join(f"; {line}" for line in self.format_lines())

    def log_lines(self) -> None:
        """Log each of `format_lines`."""
        for line in self.format_lines():
            logger.info("%s.", line)


@dataclass
class AnnotationSet:
    """All that a source holds.

    Attributes:
        format_name: for messages, such as "Timelapse table".
        synonyms: other names of an outcome, such as the vernacular names of a scientific name.
        has_adjusted_times: whether the times are known to include clock corrections.
    """

    format_name: str
    annotations: list[Annotation] = field(default_factory=list)
    skipped: SkipReport = field(default_factory=SkipReport)
    synonyms: dict[str, list[str]] = field(default_factory=dict)
    has_adjusted_times: bool = False


@lru_cache(maxsize=4096)
def parse_outcome(name: str) -> str | None:
    """Return the placeholder that another program's class `name` means, or else `name`.

    It returns None for a name that stands for an unidentified animal.
    """
    name = " ".join(_CONTROL_PATTERN.sub(" ", name).split())
    return _OUTCOMES_BY_NAME.get(normalize_name(name.replace("_", " ")).strip("()."), name or None)


def parse_count(value: object) -> int | None:
    """Return a count of individuals, or None for a blank, a range such as "11-50", or zero.

    Zero beside a species is the default value of a counter that nobody used.

    Raises:
        ValueError: if `value` is none of those, nor an integer from 1 to `_MAX_COUNT`.
    """
    text = "" if value is None else str(value).strip()
    if match := re.fullmatch(r"(\d+)(?:[.,]0{1,2})?", text):
        if int(match[1]) <= _MAX_COUNT:
            return int(match[1]) or None
    elif re.fullmatch(r"|na|n/a|nan|null|none|[-?]|[<>]=?\s*\d+|\d+\s*(\+|-\s*\d+)", text.lower()):
        return None
    raise ValueError(f"the count {text!r}, which is not an integer from 0 to {_MAX_COUNT:,}")


def clip_box(values: Sequence[float]) -> Box | None:
    """Return a normalized (left, top, width, height) clipped to the image, or None if empty."""
    left, top, width, height = map(float, values)
    if not math.isfinite(left + top + width + height):
        raise ValueError(f"the box {list(values)} is not finite")
    if left < 0 or top < 0 or left + width > 1 or top + height > 1:
        right, bottom = min(left + width, 1.0), min(top + height, 1.0)
        left, top = max(left, 0.0), max(top, 0.0)
        width, height = right - left, bottom - top
    return (left, top, width, height) if width > 0 and height > 0 else None


def parse_exported_subjects(records: Iterable[Mapping[str, Any]]) -> tuple[Subject, ...]:
    """Return the subjects of the JSON `records` that `list_verified_labels` wrote."""
    return tuple(
        Subject(
            str(record["label"]),
            parse_count(record.get("count")),
            clip_box(record["box"]) if record.get("box") else None,
        )
        for record in records
    )


def merge_subjects(subjects: Iterable[Subject]) -> tuple[Subject, ...]:
    """Add up the subjects of one outcome that have no box, such as its males and its females."""
    boxed = []
    counts: dict[str | None, list[int | None]] = {}
    for subject in subjects:
        if subject.box:
            boxed.append(subject)
        else:
            counts.setdefault(subject.outcome, []).append(subject.count)
    boxless = (
        Subject(outcome, sum(count or 1 for count in values) if any(values) else None)
        for outcome, values in counts.items()
    )
    return (*boxed, *boxless)


def clean_annotations(source: AnnotationSet) -> list[Annotation]:
    """Return the annotations that name something, and report the others in `source.skipped`.

    Names that differ only in case or spacing get the first spelling.
    """
    spellings: dict[str, str] = {}

    @cache
    def unify_spelling(outcome: str | None) -> str | None:
        return outcome and spellings.setdefault(normalize_name(outcome), outcome)

    annotations = []
    for annotation in source.annotations:
        outcomes = {subject.outcome for subject in annotation.subjects}
        if EMPTY in outcomes and len(outcomes) > 1:
            source.skipped.add_record("labelled as both empty and not empty", annotation.path)
        elif outcomes == {None}:
            source.skipped.add_record("the animal is unidentified", annotation.path)
        else:
            subjects = merge_subjects(
                replace(subject, outcome=unify_spelling(subject.outcome))
                for subject in annotation.subjects
            )
            # Every file of an empty sequence is empty.
            event_id = None if EMPTY in outcomes else annotation.event_id
            annotations.append(replace(annotation, subjects=subjects, event_id=event_id))
    return annotations


def split_time(text: str) -> tuple[str, int | None]:
    """Return the date text and the hour, from 0 to 23, of a free-form time.

    Parsing each of 100,000 times in full would take longer than the rest of an import.
    """
    if not (match := _DATE_TIME_PATTERN.match(text)):
        return text, None
    hour = int(match["hour"])
    if (suffix := text[-2:].lower()) in ("am", "pm"):
        hour = hour % 12 + (12 if suffix == "pm" else 0)
    return match["date"], hour


def is_other_date(text: str, timestamp: int | None) -> bool:
    """Return whether the free-form time `text` is more than a day away from `timestamp`."""
    days = _parse_days(split_time(text)[0]) if text else ()
    if timestamp is None or not days:
        return False
    return all(abs(day - timestamp // SECONDS_PER_DAY) > 1 for day in days)


@lru_cache(maxsize=1 << 14)
def _parse_days(date_text: str) -> tuple[int, ...]:
    return tuple(seconds // SECONDS_PER_DAY for seconds in parse_timestamp_candidates(date_text))
