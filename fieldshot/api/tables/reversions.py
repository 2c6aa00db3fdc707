"""Finds the cells that return to an earlier value, as they do in an older copy of a table.

A cell that a person typed back is identical to a cell of an older copy that was saved over the
table. Only the other rows can distinguish the two, so the decision is for the whole table.
"""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.store.table_imports import ImportRecord

logger = logging.getLogger(__name__)

RowValues = dict[str, Any]
RowId = tuple[int, str]  # a media id and a row key

# The other values of a row confirm or locate its label, and cannot revert it.
_REVERTIBLE_FIELDS = ("outcome", "count", "counts", "time", "labels")
_MAX_ROWS_IN_ERROR = 10


class ReversionTracker:
    """Collects a table's reverted rows, and the evidence on whether it is an older copy.

    Args:
        latest_import_id: the table's last import that has not been undone, or 0.
        is_skipping: whether the reverted cells are left out of the import.
    """

    def __init__(self, latest_import_id: int, *, is_skipping: bool) -> None:
        self._latest_import_id, self._is_skipping = latest_import_id, is_skipping
        self._descriptions: list[str] = []
        self._changed_rows: set[RowId] = set()
        self._reverted_rows: set[RowId] = set()
        self._retained_rows: set[RowId] = set()  # those that still have the last import's edit

    def find_reverted_fields(
        self, row_id: RowId, records: Sequence[ImportRecord], values: RowValues, written: RowValues
    ) -> set[str]:
        """Return the fields that changed since the row's last import, to a value that they had.

        Args:
            records: the row at each import of this table, the oldest first.
            written: the row's values before any edit; empty if fieldshot did not write it.
        """
        valid_records = [record for record in records if not record.is_undone]
        *earlier, previous = [written, *(record.row.values for record in valid_records)]
        fields = {name for name in _REVERTIBLE_FIELDS if name in values}
        changed = {name for name in fields if values[name] != previous.get(name)}
        old = {name for name in fields if any(values[name] == item.get(name) for item in earlier)}
        is_latest = valid_records and valid_records[-1].import_id == self._latest_import_id
        if is_latest and fields - changed - old:
            self._retained_rows.add(row_id)
        # An edit that was applied and undone has been in this table, so it shows no other copy.
        was_undone = any(
            all(values[name] == record.row.values.get(name) for name in fields)
            for record in records
            if record.is_undone and record.row.is_applied
        )
        is_confirmed = values.get("verified") and not previous.get("verified")
        if (changed or is_confirmed) and not was_undone:
            self._changed_rows.add(row_id)
        return set() if is_confirmed else changed & old

    def add_reversion(self, row_id: RowId, description: str) -> bool:
        """Record that a row reverts a label or a time, and return whether it is to be applied."""
        self._reverted_rows.add(row_id)
        self._descriptions.append(description)
        return not self._is_skipping

    def check_not_older_copy(self, path: Path) -> None:
        """Raise FieldshotError if the table at `path` may be an older copy of the imported one.

        One changed row is taken as typed. So are reverted rows that do not outnumber the rows
        that still have an edit of the last import, which an older copy lacks.
        """
        reverted_count = len(self._reverted_rows & self._changed_rows)
        if len(self._changed_rows) < 2 or reverted_count <= len(self._retained_rows):
            return
        lines = self._descriptions[:_MAX_ROWS_IN_ERROR]
        if omitted_count := len(self._descriptions) - len(lines):
            lines.append(f"and {omitted_count} more")
        raise FieldshotError(
            f"{path} reverts edits that were imported from it, so it may be an older copy or "
            f"another person's copy:{_format_lines(lines)}\nNothing was imported; --repeated skip "
            "keeps those edits and imports the new ones, and --repeated apply reverts them"
        )

    def log_reversions(self, path: Path) -> None:
        """Warn of every reverted row of the table at `path`."""
        if not self._descriptions:
            return
        consequence = (
            "These changes were skipped"
            if self._is_skipping
            else "If it is an older copy, run `label --undo`, and import it with --repeated skip"
        )
        logger.warning(
            "%s reverts edits that were imported from it:%s\n%s",
            *(path, _format_lines(self._descriptions), consequence),
        )


def _format_lines(lines: Sequence[str]) -> str:
    return "".join(f"\n  {line}" for line in lines)
