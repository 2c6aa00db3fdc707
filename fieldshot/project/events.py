"""Events: the visits of one species to one station."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter, itemgetter

from fieldshot.runtime.base.defaults import EVENT_MINUTES
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.times import format_timestamp
from fieldshot.store.database import Store
from fieldshot.store.queries import summaries

SpeciesObservation = summaries.SpeciesObservation


@dataclass(frozen=True)
class Event:
    """Consecutive observations of a species at a station, each less than the interval apart."""

    station: str
    species: str
    start: str  # yyyy-mm-dd hh:mm:ss, by the station's clock
    end: str
    count: int  # the maximum number of animals in one frame
    photos: int
    confidence: float  # of its best photo
    verified: bool  # whether a person has named the species in any of its photos
    path: str  # of its best photo: a verified one, or else the most confident


def split_events(
    observations: Iterable[SpeciesObservation], minutes: float = EVENT_MINUTES
) -> Iterator[list[SpeciesObservation]]:
    """Yield the observations of each event, in chronological order.

    Args:
        observations: ordered by station, species and timestamp.
        minutes: the shortest gap that separates two events, as camtrapR's `minDeltaTime` does
            with `deltaTimeComparedTo = "lastRecord"`. Simultaneous observations are one event.
    """
    if not minutes >= 0:
        raise FieldshotError(f"the interval must be at least 0 minutes, not {minutes}")
    for _, series in groupby(observations, attrgetter("station", "species")):
        group: list[SpeciesObservation] = []
        previous_instant = 0
        for instant, observation in sorted(_iter_instants(list(series)), key=itemgetter(0)):
            if group and instant > previous_instant and instant - previous_instant >= 60 * minutes:
                yield group
                group = []
            group.append(observation)
            previous_instant = instant
        yield group


def group_events(
    observations: Iterable[SpeciesObservation], minutes: float = EVENT_MINUTES
) -> Iterator[Event]:
    """Return the events of `observations`. The arguments are those of `split_events`."""
    return map(build_event, split_events(observations, minutes))


def read_events(store: Store, minutes: float = EVENT_MINUTES) -> Iterator[Event]:
    """Return a project's events by station, species and time. A gap of `minutes` ends one."""
    return group_events(summaries.iter_species_observations(store), minutes)


def count_untimed_observations(store: Store) -> int:
    """Return how many files have a named species and no time, so that they are in no event."""
    return summaries.count_untimed_named_media(store)


def build_event(observations: Sequence[SpeciesObservation]) -> Event:
    """Return the summary of one event's `observations`, which are in chronological order."""
    best = max(observations, key=lambda observation: (observation.verified, observation.confidence))
    return Event(
        station=best.station,
        species=best.species,
        start=format_timestamp(observations[0].timestamp),
        end=format_timestamp(observations[-1].timestamp),
        count=max(observation.animal_count for observation in observations),
        photos=len(observations),
        confidence=best.confidence,
        verified=best.verified,
        path=best.path,
    )


def _iter_instants(
    observations: Sequence[SpeciesObservation],
) -> Iterator[tuple[int, SpeciesObservation]]:
    """Yield each observation with its timestamp less its UTC offset, so that gaps are elapsed time.

    An observation without an offset takes that of the previous one, or else of the first with one.
    """
    offset = next((item.utc_offset for item in observations if item.utc_offset is not None), 0)
    for observation in observations:
        if observation.utc_offset is not None:
            offset = observation.utc_offset
        yield observation.timestamp - offset, observation
