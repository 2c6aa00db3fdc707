"""The counts of a whole project, which the review app sends to its page as JSON."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from fieldshot.api.labels import ClassNameResolver
from fieldshot.project.events import count_untimed_observations, read_events
from fieldshot.project.review.error_estimate import estimate_errors, get_latest_spot_checks
from fieldshot.runtime.base.text import escape_unprintable
from fieldshot.runtime.types import PLACEHOLDERS
from fieldshot.store.database import Store
from fieldshot.store.queries import app as queries


@dataclass(frozen=True)
class OutcomeView:
    """A species or a placeholder, with its number of files."""

    name: str
    file_count: int


@dataclass(frozen=True)
class ErrorEstimateView:
    """The estimated number of wrong unverified rows, with its 95% confidence interval."""

    error_count: int
    lower_bound: int
    upper_bound: int
    check_count: int
    is_stale: bool  # whether other decisions have followed the last spot check


@dataclass(frozen=True)
class Overview:
    """The counts of a whole project."""

    species: list[OutcomeView]
    placeholders: list[OutcomeView]
    stations: list[str]
    file_count: int
    verified_count: int
    error_estimate: ErrorEstimateView | None
    spot_check_count: int  # of the spot checks since the last other decision


@dataclass(frozen=True)
class ActivityView:
    """The numbers of events by hour and by station, as ordered pairs of a name and its counts."""

    hourly_counts: list[tuple[str, list[int]]]  # 24 for each species, the most frequent first
    station_counts: list[tuple[str, list[tuple[str, int]]]]  # by station, then by species
    untimed_count: int


def build_overview(store: Store) -> Overview:
    """Count the project's files by outcome, and estimate how many errors remain."""
    counts = queries.count_files_by_outcome(store)
    file_counts = {escape_unprintable(name): count for name, count in counts.file_counts.items()}
    spot_checks, later_decision_count = get_latest_spot_checks(store)
    estimate = estimate_errors(store)
    estimate_view = None
    if estimate:
        estimate_view = ErrorEstimateView(
            error_count=estimate.errors,
            lower_bound=estimate.low,
            upper_bound=estimate.high,
            check_count=estimate.checks,
            is_stale=later_decision_count > 0,
        )
    return Overview(
        species=_build_species_views(store, file_counts),
        placeholders=[
            OutcomeView(name, counts.file_counts[name]) for name in PLACEHOLDERS.values()
        ],
        stations=queries.list_station_names(store),
        file_count=counts.total_count,
        verified_count=counts.verified_count,
        error_estimate=estimate_view,
        spot_check_count=0 if later_decision_count else len(spot_checks),
    )


def get_species_file_counts(store: Store, overview: Overview | None) -> dict[str, int]:
    """Return each current class's file count in `overview`, or 0, by escaped name."""
    file_counts = {entry.name: entry.file_count for entry in overview.species} if overview else {}
    return {entry.name: entry.file_count for entry in _build_species_views(store, file_counts)}


def build_activity_view(store: Store, interval_minutes: float) -> ActivityView:
    """Count the events, each of which ends after a gap of `interval_minutes`."""
    hourly_counts: dict[str, list[int]] = defaultdict(lambda: [0] * 24)
    station_counts = defaultdict(
        Counter[str], {name: Counter[str]() for name in queries.list_station_names(store)}
    )
    for event in read_events(store, interval_minutes):
        species = escape_unprintable(event.species)
        start_hour = int(event.start[11:13])
        hourly_counts[species][start_hour] += 1
        station_counts[event.station][species] += 1
    return ActivityView(
        hourly_counts=sorted(hourly_counts.items(), key=lambda item: -sum(item[1])),
        station_counts=[(name, list(counts.items())) for name, counts in station_counts.items()],
        untimed_count=count_untimed_observations(store),
    )


def _build_species_views(store: Store, file_counts: Mapping[str, int]) -> list[OutcomeView]:
    """Return the project's classes alphabetically. `file_counts` is keyed by escaped name."""
    names = sorted(map(escape_unprintable, ClassNameResolver(store).class_names), key=str.casefold)
    return [OutcomeView(name, file_counts.get(name, 0)) for name in names]
