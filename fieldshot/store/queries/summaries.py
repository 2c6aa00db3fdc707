"""Aggregates of the published rows: counts of outcomes, species observations and file errors."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from fieldshot.runtime.base.times import parse_utc_offset
from fieldshot.runtime.types import Status
from fieldshot.store.counts import SPECIES_ROWS_SQL
from fieldshot.store.database import Store
from fieldshot.store.predictions import format_row_id
from fieldshot.store.schema import ADJUSTED_TIMESTAMP_SQL
from fieldshot.store.serialization import unpack_text

_OBSERVATIONS_QUERY = f"""
SELECT c.station, classes.name, {ADJUSTED_TIMESTAMP_SQL}, animal_count, confidence, verified,
    m.path, CASE WHEN m.frame_rate IS NULL THEN m.capture_time END
FROM (
    SELECT media_id, class_id, sum(count) AS animal_count, max(confidence) AS confidence,
        max(verified) AS verified
    FROM {SPECIES_ROWS_SQL} GROUP BY media_id, class_id
) r CROSS JOIN media m ON m.id = r.media_id JOIN cameras c ON c.id = m.camera_id
JOIN classes ON classes.id = r.class_id WHERE {ADJUSTED_TIMESTAMP_SQL} IS NOT NULL ORDER BY 1, 2, 3
"""


class Outcome(NamedTuple):
    """What a row says."""

    status: Status
    label: str | None  # set if the status is "named"


class SpeciesObservation(NamedTuple):
    """A species in one photo or clip."""

    station: str
    species: str
    timestamp: int  # in seconds, by the station's clock
    animal_count: int
    confidence: float
    verified: bool
    path: str
    utc_offset: int | None = None  # in seconds, if it is a photo that states one


class MediaSummary(NamedTuple):
    """How results refer to a file."""

    media_id: int
    row_id: str  # of its first row
    path: str
    error: str | None  # why it could not be read


def count_outcomes(store: Store) -> Counter[Outcome]:
    """Return the number of published rows that have each outcome."""
    class_names = store.read_class_names()
    rows = store.execute("SELECT status, class_id, count(*) FROM published_rows GROUP BY 1, 2")
    return Counter(
        {Outcome(status, class_names.get(class_id)): count for status, class_id, count in rows}
    )


def has_verified_rows(store: Store) -> bool:
    """Return whether any published row is a person's label."""
    return bool(store.fetch_scalar("SELECT 1 FROM published_rows WHERE verified"))


def iter_species_observations(store: Store) -> Iterator[SpeciesObservation]:
    """Yield the observations that have a time, ordered by station, species and time."""
    rows = store.execute(_OBSERVATIONS_QUERY)
    return (
        SpeciesObservation(
            station,
            unpack_text(name),
            timestamp,
            count,
            confidence,
            bool(verified),
            unpack_text(path),
            parse_utc_offset(capture_time or ""),
        )
        for station, name, timestamp, count, confidence, verified, path, capture_time in rows
    )


def count_untimed_named_media(store: Store) -> int:
    """Return how many files have a named species and no capture time."""
    query = (
        "SELECT count(*) FROM media m WHERE m.timestamp IS NULL AND m.corrected_timestamp IS NULL "
        "AND EXISTS (SELECT 1 FROM published_rows WHERE media_id = m.id "
        "AND (status = 'named' OR class_counts IS NOT NULL))"
    )
    return int(store.fetch_scalar(query))


def read_capture_methods(store: Store) -> dict[str, str]:
    """Return the capture methods that files record, by the id of each file's first row."""
    query = "SELECT id, content_digest, capture_method FROM media WHERE capture_method > ''"
    return {
        format_row_id(media_id, digest, 0): method
        for media_id, digest, method in store.execute(query)
    }


def iter_media_summaries(store: Store) -> Iterator[MediaSummary]:
    """Yield the id, path and error of every file."""
    for media_id, digest, path, error in store.execute(
        "SELECT m.id, m.content_digest, m.path, "
        "(SELECT p.error FROM predictions p WHERE p.media_id = m.id) FROM media m"
    ):
        row_id = format_row_id(media_id, digest, 0)
        yield MediaSummary(
            media_id, row_id, unpack_text(path), unpack_text(error) if error else None
        )
