"""Finds the corrected capture times in a results file."""

from pathlib import Path
from typing import NamedTuple

from fieldshot.api.tables.history import TIME_KEY_PREFIX, TableEdits, TableHistory
from fieldshot.api.tables.rows import describe_row
from fieldshot.outputs.label_table import LabelTableRow
from fieldshot.outputs.label_table.time_column import TimeColumnParser, is_truncation_of
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.times import parse_timestamp
from fieldshot.store.database import Store
from fieldshot.store.predictions import read_predictions
from fieldshot.store.table_imports import ImportedRow, get_capture_timestamp


class _TimeCell(NamedTuple):
    media_id: int
    table_row: LabelTableRow
    row_key: str
    written_timestamp: int | None
    candidates: list[int]  # the timestamps that the cell may mean; empty if it is as written


class TimeEditFinder:
    """Collects time cells, and resolves them once all rows have shown the order of the dates."""

    def __init__(self, store: Store, path: Path, history: TableHistory) -> None:
        self._store, self._path, self._history = store, path, history
        self._parser = TimeColumnParser(path)
        self._cells: list[_TimeCell] = []

    def may_be_edited(self, table_row: LabelTableRow, row_key: str) -> bool:
        """Return whether a row with a snapshot may have an edited time."""
        assert table_row.snapshot
        is_edited = bool(self._parser.parse_if_edited(table_row, table_row.snapshot.timestamp))
        return is_edited or TIME_KEY_PREFIX + row_key in self._history.row_keys

    def add_row(self, media_id: int, table_row: LabelTableRow, row_key: str) -> None:
        """Compare the row's time with the one that was written.

        Raises:
            FieldshotError: if the cell is not a time.
        """
        snapshot, row = table_row.snapshot, table_row.prediction
        # A journal has a time for each frame of a clip, which cannot be corrected.
        may_be_edited = self.may_be_edited(table_row, row_key) if snapshot else row.frame is None
        if not (row.time and may_be_edited):
            return
        stored_row = next(read_predictions(self._store, media_ids=[media_id]), None)
        stored_time = stored_row.time if stored_row else None
        if snapshot:
            originals = [snapshot.timestamp]
        else:
            # The table was written before or after the clock was shifted or the time corrected.
            stored_timestamp = parse_timestamp(stored_time) if stored_time else None
            originals = [get_capture_timestamp(self._store, media_id), stored_timestamp]
        for original in originals:
            if not (candidates := self._parser.parse_in_zone(table_row, original, stored_time)):
                break
        self._cells.append(_TimeCell(media_id, table_row, row_key, original, candidates))

    def add_edits(self, edits: TableEdits) -> None:
        """Add the times that have been edited since the table's last import to `edits`.

        Raises:
            FieldshotError: if a date is ambiguous.
        """
        for media_id, table_row, label_key, written_timestamp, candidates in self._cells:
            row_key, timestamp = TIME_KEY_PREFIX + label_key, written_timestamp
            previous = self._history.get_previous_values(media_id, row_key)
            if candidates:
                timestamp = self._parser.resolve_timestamp(table_row, candidates)
                if previous and is_truncation_of(timestamp, previous["time"]):
                    timestamp = previous["time"]
            values, written = {"time": timestamp}, {"time": written_timestamp}
            is_reverted = self._history.find_reverted_fields(media_id, row_key, values, written)
            if timestamp is None or values == previous or not (candidates or previous):
                continue
            is_applied = bool(previous) or values not in self._history.list_applied_values(
                media_id, row_key
            )
            if is_reverted:
                description = f"{describe_row(table_row)}: the time, to {table_row.prediction.time}"
                row_id = media_id, label_key
                is_applied = self._history.reversions.add_reversion(row_id, description)
            edits.imported_rows.append(ImportedRow(media_id, row_key, values, is_applied))
            if is_applied and edits.timestamps.setdefault(media_id, timestamp) != timestamp:
                edits.row_errors.append(
                    FieldshotError(
                        f"{self._path}, line {table_row.line_number}: another row gives "
                        f"{table_row.prediction.path} a different time"
                    )
                )
