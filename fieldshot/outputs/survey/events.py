"""Formats events as CSV, with the column names of camtrapR's record table."""

from collections.abc import Iterable, Iterator

from fieldshot.outputs.spreadsheet import format_excel_csv
from fieldshot.project.events import Event

_COLUMNS = (
    "Station",
    "Species",
    "DateTimeOriginal",
    "Date",
    "Time",
    "DateTimeEnd",
    "Count",
    "Photos",
    "Confidence",
    "Verified",
    "BestPhoto",
)


def format_events(events: Iterable[Event]) -> Iterator[str]:
    """Return the lines of a CSV file with a header and one row for each event."""
    return format_excel_csv(_COLUMNS, map(_build_row, events))


def _build_row(event: Event) -> tuple[object, ...]:
    start_date, start_time = event.start.split()
    return (
        event.station,
        event.species,
        event.start,
        start_date,
        start_time,
        event.end,
        event.count,
        event.photos,
        round(event.confidence, 4),
        event.verified,
        event.path,
    )
