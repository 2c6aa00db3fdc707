"""Formats detection histories and effort for occupancy models, with a column for each occasion."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from fieldshot.outputs.spreadsheet import format_excel_csv
from fieldshot.outputs.survey.deployments import Deployments, find_deployment, flatten_deployments
from fieldshot.project.events import SpeciesObservation, split_events
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.times import SECONDS_PER_DAY, format_timestamp

logger = logging.getLogger(__name__)


class SamplingOccasions:
    """Consecutive periods of equal length, from the midnight before the first deployment.

    Args:
        days: the length of an occasion.
    """

    def __init__(self, deployments: Deployments, days: int) -> None:
        if days < 1:
            raise FieldshotError(f"--occasion must be at least 1 day, not {days}")
        self.deployments = dict(sorted(deployments.items()))
        self._length_seconds = days * SECONDS_PER_DAY
        all_deployments = flatten_deployments(deployments)
        survey_start = min(deployment.start for deployment in all_deployments)
        survey_end = max(deployment.end for deployment in all_deployments)
        first_midnight = survey_start // SECONDS_PER_DAY * SECONDS_PER_DAY
        self._starts = range(first_midnight, survey_end + 1, self._length_seconds)
        self.start_dates = [format_timestamp(start)[:10] for start in self._starts]

    def get_index(self, timestamp: int) -> int:
        """Return the index of the occasion that contains `timestamp`."""
        return (timestamp - self._starts.start) // self._length_seconds

    def compute_effort_days(self, station: str) -> list[float]:
        """Return, for each occasion, the number of days on which any camera at `station` ran."""
        effort_seconds = [0] * len(self._starts)
        # The exclusive end of what is counted so far, so that overlaps are counted once.
        end = self._starts.start
        for deployment in sorted(self.deployments[station], key=attrgetter("effort_start")):
            start = max(deployment.effort_start, end)
            end = max(deployment.effort_end, end)
            for index in range(self.get_index(start), self.get_index(end - 1) + 1):
                occasion_start = self._starts[index]
                occasion_end = occasion_start + self._length_seconds
                effort_seconds[index] += min(end, occasion_end) - max(start, occasion_start)
        return [seconds / SECONDS_PER_DAY for seconds in effort_seconds]


def format_detection_history(
    observations: Iterable[SpeciesObservation],
    species_names: Sequence[str],
    occasions: SamplingOccasions,
    interval_minutes: float,
) -> Iterator[str]:
    """Return the lines of a CSV file with one row for each species and station.

    A cell is 1 if an event began in that occasion, 0 if none did, and NA if no camera ran.
    Observations outside the deployments are omitted, with a warning, before events are formed.

    Args:
        observations: ordered by station, species and time.
    """
    deployed: list[SpeciesObservation] = []
    omitted: list[SpeciesObservation] = []
    for item in observations:
        deployment = find_deployment(occasions.deployments, item.station, item.timestamp, item.path)
        (deployed if deployment else omitted).append(item)
    if omitted:
        logger.warning(
            "%d observation(s) are outside the deployments and are omitted, such as %s at %s; "
            "check the dates and the camera's clock",
            len(omitted),
            omitted[0].station,
            format_timestamp(omitted[0].timestamp),
        )
    detected = {
        (first.species, first.station, occasions.get_index(first.timestamp))
        for first, *_ in split_events(deployed, interval_minutes)
    }
    efforts = {station: occasions.compute_effort_days(station) for station in occasions.deployments}

    def build_row(species: str, station: str) -> list[object]:
        cells = (
            1 if (species, station, index) in detected else 0 if days else "NA"
            for index, days in enumerate(efforts[station])
        )
        return [species, station, *cells]

    rows = (build_row(species, station) for species in species_names for station in efforts)
    return format_excel_csv(["Species", "Station", *occasions.start_dates], rows)


def format_effort(occasions: SamplingOccasions) -> Iterator[str]:
    """Return the lines of a CSV file of the days that each station ran in each occasion, or NA."""

    def build_row(station: str) -> list[object]:
        effort_days = occasions.compute_effort_days(station)
        return [station, *(round(days, 3) if days else "NA" for days in effort_days)]

    rows = map(build_row, occasions.deployments)
    return format_excel_csv(["Station", *occasions.start_dates], rows)
