"""Grouping per-frame predictions into visits: one record for each appearance of a species."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from PIL import Image

from fieldshot.runtime.stream.inference import StreamResult, get_detection_confidence, is_confident
from fieldshot.runtime.types import (
    PLACEHOLDERS,
    Box,
    Prediction,
    Status,
    round_probability,
    split_rows_by_species,
)

# A visit is announced once its animal has been absent, or has been present, for this long.
_ANNOUNCE_AFTER_ABSENT_SECONDS = 2.0
_ANNOUNCE_AFTER_PRESENT_SECONDS = 10.0
# A longer outage of the source ends the active visits.
_MAX_OUTAGE_SECONDS = 300.0
# A partly visible animal is often classified as unknown, so such a frame has a low weight.
_UNKNOWN_VOTE_WEIGHT = 0.25


@dataclass(frozen=True)
class Visit:
    """One appearance of a species. The fields before `is_over` form a `--format jsonl` row."""

    source: str
    label: str | None  # set when the status is "named"
    status: Status  # named, unknown, person or vehicle
    confidence: float | None  # of the best frame
    start: str  # ISO 8601, on this machine's clock
    end: str
    duration: float  # in seconds
    seconds: float  # from the start of the stream to the start of the visit
    frames: int  # number of frames that showed the species
    count: int  # maximum number of animals in one frame
    box: Box | None  # in the best frame
    path: str | None  # of the snapshot, if one was saved
    is_over: bool = field(repr=False)  # False in the announcement, True in the final record
    visit_id: int = field(repr=False)  # the same in both
    best_result: StreamResult = field(repr=False, compare=False)

    @property
    def outcome(self) -> str:
        """The label, or the status's placeholder text if there is no label."""
        return PLACEHOLDERS[self.status] if self.label is None else self.label

    def picture(self) -> Image.Image:
        """Return the visit's best frame at full resolution."""
        return self.best_result.render_image()

    def to_row(self) -> dict[str, Any]:
        """Return the visit's JSON-serializable result row."""
        return {spec.name: getattr(self, spec.name) for spec in fields(self) if spec.repr}


class _ScoredFrame(NamedTuple):
    score: float
    prediction: Prediction
    result: StreamResult


class _ActiveVisit:
    """The accumulated evidence of a visit that has not ended.

    Args:
        visit_id: Unique within the stream.
        first_result: The frame that starts the visit.
        is_animal: False for a person or a vehicle.
        has_concurrent_animal: Whether another visit's animal was present at the start.
    """

    def __init__(
        self,
        visit_id: int,
        first_result: StreamResult,
        *,
        is_animal: bool,
        has_concurrent_animal: bool,
    ) -> None:
        self.is_animal = is_animal
        self.announced_outcome: str | None = None  # never changes once set
        self.last_media = first_result.capture.media
        self.last_seen_uptime = 0.0
        self._visit_id = visit_id
        self._first_media = first_result.capture.media
        self._has_concurrent_animal = has_concurrent_animal
        # These three are keyed by outcome.
        self._votes = defaultdict[str, float](float)
        self._best_frames: dict[str, _ScoredFrame] = {}
        self._confident_counts = Counter[str]()
        self._frame_count = 0
        self._max_animal_count = 0
        self._current_animal_count = 0
        self._last_label: str | None = None

    @property
    def start_seconds(self) -> float:
        """The stream time of the first frame."""
        return self._first_media.seconds or 0

    @property
    def outcome(self) -> str:
        """The announced outcome or, before the announcement, the one with the most votes."""
        return self.announced_outcome or max(self._votes, key=self._votes.__getitem__)

    @property
    def is_confirmed(self) -> bool:
        """Whether it has two frames, or a confident one that cannot be another visit's animal."""
        return self._frame_count > 1 or (
            self._confident_counts.total() > 0 and not self._has_concurrent_animal
        )

    def is_compatible(self, prediction: Prediction, result: StreamResult) -> bool:
        """Return whether a `prediction` with another outcome could be this visit's animal.

        If the visit already has an animal in the frame `result`, a named one is a second species.
        """
        if prediction.label is not None and result.capture.media is self.last_media:
            return prediction.label == self._last_label
        if self.announced_outcome == PLACEHOLDERS["unknown"]:
            return prediction.label is None
        is_settled = self.announced_outcome or self._confident_counts[self.outcome] > 1
        return not (is_confident(prediction) and is_settled)

    def add_prediction(self, prediction: Prediction, result: StreamResult, uptime: float) -> None:
        """Add a `prediction` of the frame `result`, seen at the tracker's `uptime` in seconds."""
        if not self._frame_count or result.capture.media is not self.last_media:
            self._frame_count += 1
            self._current_animal_count = 0
        self.last_media = result.capture.media
        self.last_seen_uptime = uptime
        self._last_label = prediction.label
        self._current_animal_count += prediction.count or 1
        self._max_animal_count = max(self._max_animal_count, self._current_animal_count)
        outcome, score = prediction.outcome, _score_frame(prediction)
        self._confident_counts[outcome] += is_confident(prediction)
        self._votes[outcome] += _UNKNOWN_VOTE_WEIGHT if prediction.label is None else score
        if outcome not in self._best_frames or score > self._best_frames[outcome].score:
            self._best_frames[outcome] = _ScoredFrame(score, prediction, result)
        if self.announced_outcome is not None:
            # A visit can last for days, and each retained frame takes megabytes.
            self._best_frames = {self.announced_outcome: self._best_frames[self.announced_outcome]}

    def build_visit(self, *, is_over: bool) -> Visit:
        """Return the `Visit` record for the evidence so far."""
        _, prediction, result = self._best_frames[self.outcome]
        return Visit(
            source=self._first_media.path or "",
            label=prediction.label,
            status=prediction.status,
            confidence=None if prediction.label is None else prediction.confidence,
            start=self._first_media.time or "",
            end=self.last_media.time or "",
            duration=round_probability((self.last_media.seconds or 0) - self.start_seconds),
            seconds=self.start_seconds,
            frames=self._frame_count,
            count=self._max_animal_count,
            box=prediction.box,
            path=None,
            is_over=is_over,
            visit_id=self._visit_id,
            best_result=result,
        )


class VisitTracker:
    """Groups a stream's predictions into visits, and emits each twice: announced, then over.

    Args:
        cooldown_seconds: A visit ends when its species has been absent for longer than this.
    """

    def __init__(self, cooldown_seconds: float) -> None:
        self._cooldown_seconds = cooldown_seconds
        self._visit_ids = itertools.count(1)
        self._active_visits: list[_ActiveVisit] = []
        self._outcomes_seen_in_foreground: set[str] = set()
        # Stream seconds excluding outages, so that a dropped connection does not split a visit.
        self._uptime = 0.0
        self._previous_frame_seconds: float | None = None

    def update(self, result: StreamResult) -> Iterator[Visit]:
        """Process the next frame's `result`, and yield the visits that it announces or ends."""
        seconds = result.capture.media.seconds or 0
        if result.rows and self._previous_frame_seconds is not None:
            self._uptime += seconds - self._previous_frame_seconds
        self._previous_frame_seconds = seconds if result.rows else None
        subjects = zip(split_rows_by_species(result.rows), result.foreground_flags, strict=True)
        # A species that has a visit joins it first, so that no other is taken for that animal.
        outcomes = {visit.outcome for visit in self._active_visits}
        for prediction, is_foreground in sorted(
            subjects, key=lambda pair: (pair[0].label is None, pair[0].outcome not in outcomes)
        ):
            if is_foreground:
                self._outcomes_seen_in_foreground.add(prediction.outcome)
            if self._is_sighting(prediction, is_foreground):
                visit = self._find_or_start_visit(prediction, result)
                visit.add_prediction(prediction, result, self._uptime)
        for visit in list(self._active_visits):
            absent_seconds = self._uptime - visit.last_seen_uptime
            absent_seconds_with_outages = seconds - (visit.last_media.seconds or 0)
            if (
                absent_seconds > self._cooldown_seconds
                or absent_seconds_with_outages > self._cooldown_seconds + _MAX_OUTAGE_SECONDS
            ):
                yield from self._end_visit(visit)
            elif (
                absent_seconds >= _ANNOUNCE_AFTER_ABSENT_SECONDS
                or seconds - visit.start_seconds >= _ANNOUNCE_AFTER_PRESENT_SECONDS
            ):
                yield from self._announce_visit(visit)

    def finish(self) -> Iterator[Visit]:
        """End all active visits at the end of the stream, and yield their remaining records."""
        while self._active_visits:
            yield from self._end_visit(self._active_visits[0])

    def _is_sighting(self, prediction: Prediction, is_foreground: bool) -> bool:
        if is_foreground:
            # A whole-frame prediction with no label may show nothing.
            return prediction.label is not None or prediction.box is not None
        # A box that matches the background is a static false positive, such as a stump, unless it
        # is confidently classified and may have been present since the stream started.
        return (
            is_confident(prediction) and prediction.outcome not in self._outcomes_seen_in_foreground
        )

    def _find_or_start_visit(self, prediction: Prediction, result: StreamResult) -> _ActiveVisit:
        """Return the latest visit with the same outcome, else a compatible one, else a new one."""
        latest_first = sorted(self._active_visits, key=lambda visit: -visit.last_seen_uptime)
        for visit in latest_first:
            if visit.outcome == prediction.outcome:
                return visit
        animal_visits = [
            visit for visit in latest_first if visit.is_animal and prediction.is_classified
        ]
        present_visits = [
            visit
            for visit in animal_visits
            if self._uptime - visit.last_seen_uptime < _ANNOUNCE_AFTER_ABSENT_SECONDS
        ]
        # An unknown animal is likely to be the previous one, even if that has been absent.
        for visit in animal_visits if prediction.label is None else present_visits:
            if visit.is_compatible(prediction, result):
                return visit
        new_visit = _ActiveVisit(
            next(self._visit_ids),
            result,
            is_animal=prediction.is_classified,
            has_concurrent_animal=bool(present_visits),
        )
        self._active_visits.append(new_visit)
        return new_visit

    def _announce_visit(self, visit: _ActiveVisit) -> Iterator[Visit]:
        if visit.announced_outcome is None and visit.is_confirmed:
            visit.announced_outcome = visit.outcome
            yield visit.build_visit(is_over=False)

    def _end_visit(self, visit: _ActiveVisit) -> Iterator[Visit]:
        yield from self._announce_visit(visit)
        self._active_visits = [other for other in self._active_visits if other is not visit]
        if visit.announced_outcome is not None:
            yield visit.build_visit(is_over=True)


def _score_frame(prediction: Prediction) -> float:
    """Return how well a prediction's frame represents its outcome, from 0 to 1."""
    if prediction.label is not None:
        # Only the main animal of a row has a `known`.
        return (prediction.confidence or 0) * (1 if prediction.known is None else prediction.known)
    return get_detection_confidence(prediction)
