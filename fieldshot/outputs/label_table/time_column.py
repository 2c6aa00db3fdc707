"""Parses the time column of a results file that a spreadsheet may have reformatted."""

import re
from pathlib import Path

from fieldshot.outputs.label_table.row import LabelTableRow
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.times import (
    SECONDS_PER_DAY,
    infer_date_order,
    parse_timestamp_candidates,
    parse_utc_offset,
)

# A cell's format may show the whole time, hide the seconds, or hide the time of day.
_DISPLAY_RESOLUTIONS_SECONDS = (1, 60, SECONDS_PER_DAY)
_OFFSET_STEP_SECONDS = 15 * 60
_CELL_OFFSET = re.compile(
    r":\d\d(?:\.\d+)? ?(?:[AP]M ?)?"
    r"(?:Z|UTC|GMT|(?:UTC|GMT)?(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)$",
    re.IGNORECASE,
)


class TimeColumnParser:
    """Distinguishes a corrected time from a reformatted one, in the rows of the file at `path`.

    A date such as 01/05/2026 has two candidates, and other rows may show which is meant. So call
    `parse_if_edited` on every row before calling `resolve_timestamp`.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        # The candidate indices that rows have shown to be right: 0 is day first, 1 is month first.
        self._date_orders: set[int] = set()

    def parse_if_edited(self, row: LabelTableRow, original_timestamp: int | None) -> list[int]:
        """Return the timestamps that the row's time may mean.

        The list is empty if the row has no time, or if it still shows `original_timestamp`.

        Raises:
            FieldshotError: if the cell is not a date.
        """
        text = row.prediction.time
        if not text:
            return []
        candidates = parse_timestamp_candidates(text)
        if not candidates:
            raise self._build_error(row, "is not a date and a time")
        if (date_order := infer_date_order(text)) is not None:
            self._date_orders.add(date_order)
        if original_timestamp is None:
            return candidates
        for date_order, candidate in enumerate(candidates):
            if is_truncation_of(candidate, original_timestamp):
                if len(candidates) == 2:
                    self._date_orders.add(date_order)
                return []
        return candidates

    def parse_in_zone(
        self, row: LabelTableRow, original_timestamp: int | None, stored_time: str | None
    ) -> list[int]:
        """Call `parse_if_edited`, and convert a time with another UTC offset to the photo's.

        Args:
            stored_time: the photo's time in ISO 8601, which has its offset if that is known.

        Raises:
            FieldshotError: if the cell may be the original time, converted from an unknown offset.
        """
        candidates = self.parse_if_edited(row, original_timestamp)
        cell_offset = _parse_cell_offset(row.prediction.time or "")
        if cell_offset is None or not candidates:
            return candidates
        photo_offset = parse_utc_offset(stored_time or "")
        if photo_offset is not None:
            candidates = [item - cell_offset + photo_offset for item in candidates]
        if original_timestamp is None:
            return candidates
        if any(is_truncation_of(item, original_timestamp) for item in candidates):
            return []
        differences = [abs(item - original_timestamp) for item in candidates]
        if photo_offset is None and any(
            item <= SECONDS_PER_DAY and not item % _OFFSET_STEP_SECONDS for item in differences
        ):
            raise FieldshotError(
                f"{self._path}, line {row.line_number}: the time {row.prediction.time!r} of "
                f"{row.prediction.path} has a UTC offset, but the photo has none; give the time "
                "by the camera's clock, without an offset"
            )
        return candidates

    def resolve_timestamp(self, row: LabelTableRow, candidates: list[int]) -> int:
        """Return the one of the row's `candidates` that has the file's order of day and month.

        Raises:
            FieldshotError: if there are two, and the file shows no single order.
        """
        if len(candidates) == 1:
            return candidates[0]
        if len(self._date_orders) != 1:
            raise self._build_error(row, "is ambiguous")
        (date_order,) = self._date_orders
        return candidates[date_order]

    def _build_error(self, row: LabelTableRow, problem: str) -> FieldshotError:
        return FieldshotError(
            f"{self._path}, line {row.line_number}: the time {row.prediction.time!r} of "
            f"{row.prediction.path} {problem}; format that column as yyyy-mm-dd hh:mm:ss"
        )


def _parse_cell_offset(text: str) -> int | None:
    """Return the offset in seconds that ends a time, as in Z, UTC, -07 or +0530, or else None."""
    if not (match := _CELL_OFFSET.search(text)):
        return None
    sign, hours, minutes = match.groups("0")
    return (-1 if sign == "-" else 1) * (3600 * int(hours) + 60 * int(minutes))


def is_truncation_of(timestamp: int, original_timestamp: int) -> bool:
    """Return whether `timestamp` is `original_timestamp` at some display resolution."""
    return any(
        timestamp == original_timestamp // resolution * resolution
        for resolution in _DISPLAY_RESOLUTIONS_SECONDS
    )
