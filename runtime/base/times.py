"""Timestamp conversion and parsing.

A timestamp is the whole seconds since 1970-01-01 00:00 on the camera's clock, because animal
activity follows local time. A UTC offset is kept separately.
"""

import re
from contextlib import suppress
from datetime import datetime, timedelta

SECONDS_PER_DAY = 86_400

_EPOCH = datetime(1970, 1, 1)
_ONE_SECOND = timedelta(seconds=1)
# The spreadsheet serial date of `_EPOCH`.
_EPOCH_SERIAL_DAYS = 25_569
_UTC_OFFSET_PATTERN = re.compile(r":\d\d(?:\.\d+)? ?(?:Z|([+-])([01]\d)(?::?([0-5]\d))?)$")


def parse_timestamp(iso_time: str) -> int:
    """Return the timestamp of an ISO 8601 time, ignoring any fraction and UTC offset."""
    return to_timestamp(datetime.fromisoformat(iso_time[:19]))


def parse_utc_offset(iso_time: str) -> int | None:
    """Return the UTC offset in seconds that ends an ISO 8601 time, or None if it has none."""
    if not (match := _UTC_OFFSET_PATTERN.search(iso_time)):
        return None
    sign, hours, minutes = match.groups("0")
    return (-1 if sign == "-" else 1) * (3600 * int(hours) + 60 * int(minutes))


def to_timestamp(date_time: datetime) -> int:
    """Convert `date_time` to whole seconds since 1970, ignoring its time zone."""
    return (date_time.replace(tzinfo=None) - _EPOCH) // _ONE_SECOND


def to_datetime(timestamp: int) -> datetime:
    """Convert seconds since 1970 to a naive `datetime`."""
    return _EPOCH + timestamp * _ONE_SECOND


def format_timestamp(timestamp: int, separator: str = " ") -> str:
    """Format `timestamp` as ISO 8601, with `separator` between the date and the time."""
    return to_datetime(timestamp).isoformat(separator)


def parse_timestamp_candidates(text: str) -> list[int]:
    """Return the timestamps that a free-form date or time can denote.

    The list is empty if `text` is not a complete date. If the order of day and month is
    ambiguous, it holds the day-first and then the month-first interpretation.
    """
    if re.fullmatch(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(Z|[+-][\d:]+)?", text):
        with suppress(ValueError):
            return [parse_timestamp(text)]
    if re.fullmatch(r"[3-6]\d{4}([.,]\d+)?", text):
        # A spreadsheet serial date, which a cell shows once it has lost its date format.
        return [round((float(text.replace(",", ".")) - _EPOCH_SERIAL_DAYS) * SECONDS_PER_DAY)]
    from dateutil import parser

    # EXIF separates the date fields with colons.
    text = re.sub(r"^(\d{4}):(\d\d):", r"\1-\2-", text)
    timestamps = []
    for day_first in (False,) if re.match(r"\d{4}", text) else (True, False):
        with suppress(ValueError, OverflowError):
            # Missing fields are taken from `default`, so an incomplete date gives two results.
            first, second = (
                parser.parse(text, default=default, dayfirst=day_first, ignoretz=True)
                for default in (datetime(2001, 1, 1), datetime(2004, 3, 3))
            )
            if first == second:
                timestamps.append(to_timestamp(first))
    return list(dict.fromkeys(timestamps))


def infer_date_order(text: str) -> int | None:
    """Return 0 for a day-first date (25/03/2026), 1 for month-first, or None if it is not evident.

    The value indexes the result of `parse_timestamp_candidates` for an ambiguous date.
    """
    match = re.match(r"(\d\d?)[./-](\d\d?)[./-]", text)
    if match and max(map(int, match.groups())) > 12:
        return int(int(match[2]) > 12)
    return None
