"""Relates the rows of a table to a store's files, and to the other rows of those files."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from fieldshot.api.tables.history import TableHistory
from fieldshot.api.tables.subjects import RowLocator, RowTarget
from fieldshot.outputs.label_table import LabelTableRow
from fieldshot.outputs.spreadsheet import compute_path_checksum, split_row_id
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.store.database import Store
from fieldshot.store.media.lookup import MediaLookup, MediaNotFoundError, RowReference
from fieldshot.store.table_imports import list_past_labels


class _Sibling(NamedTuple):
    """A row of a file, as far as it can reveal that another row is a copy of it."""

    row_index: int
    fingerprint: int  # a hash of the cells that a copy shares with its original
    outcome: str


class TableRowResolver:
    """Finds the file and the animal of each row. Call `register_row` on all the rows first."""

    def __init__(self, store: Store, path: Path, history: TableHistory) -> None:
        self._store, self._history = store, history
        self._lookup = MediaLookup(store, path.parent)
        self._siblings: dict[str, list[_Sibling]] = defaultdict(list)  # by id prefix, or by path
        self.locator = RowLocator(store)

    def register_row(self, table_row: LabelTableRow) -> None:
        """Record `table_row` as one of its file's rows."""
        file_key, row_index = _split_reference(table_row)
        sibling = _Sibling(row_index, _compute_fingerprint(table_row), table_row.prediction.outcome)
        if table_row.has_predictions:
            self._siblings[file_key].append(sibling)

    def find_file(self, table_row: LabelTableRow) -> RowReference:
        """Return the row's file, and the index in its id.

        Raises:
            FieldshotError: if there is no such file, or the row's id and path disagree.
        """
        row, origin = table_row.prediction, table_row.origin
        # An unedited path may be out of date, as a directory may have been renamed.
        is_path_unedited = origin and origin.path_checksum == compute_path_checksum(row.path or "")
        has_digest = row.id and row.id.lower().startswith("m")
        if has_digest and table_row.snapshot and not origin:
            # Release 0.3.0 did not record the path, which matters only if it may misplace a label.
            is_path_unedited = not (table_row.is_user_label() and self._has_file(row.path))
        path = None if is_path_unedited and has_digest else row.path
        return self._lookup.find_row(row.id, path, is_row_path=table_row.has_predictions)

    def count_written_rows(self, table_row: LabelTableRow) -> int:
        """Return the number of rows that the row's file had when the table was written."""
        if table_row.origin:
            return table_row.origin.row_count
        file_key, row_index = _split_reference(table_row)
        fingerprints = {sibling.fingerprint for sibling in self._siblings[file_key]}
        return max(len(fingerprints), row_index + 1)

    def is_added(self, media_id: int, table_row: LabelTableRow) -> bool:
        """Return whether the user added the row for a further species, by copying or typing it.

        Raises:
            FieldshotError: if the row is a copy that has its original's id and another outcome.
        """
        file_key, row_index = _split_reference(table_row)
        row, fingerprint = table_row.prediction, _compute_fingerprint(table_row)
        copies = [item for item in self._siblings[file_key] if item.fingerprint == fingerprint]
        if any(item.row_index == row_index and item.outcome != row.outcome for item in copies):
            raise FieldshotError(
                f"{row.path} has two rows for one animal; for a second species in one photo, "
                "give a row its id with -2 at the end"
            )
        if table_row.origin:
            return row_index != table_row.origin.row_index
        if not any(item.row_index < row_index for item in copies):
            return False
        # Two labels without boxes can be written alike.
        was_verified = table_row.snapshot.verified if table_row.snapshot else row.verified
        past_indices = (label.row_index for label in list_past_labels(self._store, media_id))
        return not (was_verified and not row.box and row_index in past_indices)

    def find_target(self, media_id: int, table_row: LabelTableRow, is_added: bool) -> RowTarget:
        """Return where the row's label belongs. See `RowLocator.locate_row`."""
        row_index = get_row_index(table_row)
        # A row without a box is identified only by the index that its last import gave it.
        if is_added or (row_index and not table_row.written_box):
            for values in self._history.list_applied_values(media_id, get_row_key(table_row))[-1:]:
                if values.get("row_index") is not None:
                    return self.locator.get_row(media_id, values["row_index"])
        if is_added:
            return self.locator.add_row(media_id, row_index)
        row_count = self.count_written_rows(table_row)
        return self.locator.locate_row(media_id, row_index, table_row, row_count)

    def _has_file(self, path: str | None) -> bool:
        try:
            self._lookup.find_row(None, path, is_row_path=True)
        except FieldshotError as error:
            return not isinstance(error, MediaNotFoundError)
        return True


def get_row_key(table_row: LabelTableRow) -> str:
    """Return what identifies a row among its file's rows, in its table and in copies of that."""
    row, row_index = table_row.prediction, get_row_index(table_row)
    if table_row.snapshot:
        return f"{row_index} {table_row.snapshot}"
    return f"{row_index} {row.frame} {[round(value, 3) for value in row.box or ()]}"


def describe_row(table_row: LabelTableRow) -> str:
    """Return the row's line number and its path or id, for messages."""
    row = table_row.prediction
    return f"line {table_row.line_number} ({row.path or row.id})"


def get_row_index(table_row: LabelTableRow) -> int:
    """Return the index in the row's id, or 0 if it has no id."""
    return _split_reference(table_row)[1]


def _split_reference(table_row: LabelTableRow) -> tuple[str, int]:
    """Return the row's id without its suffix, or else its path, and the index in its id."""
    row = table_row.prediction
    return split_row_id(row.id) if row.id else (row.path or "", 0)


def _compute_fingerprint(table_row: LabelTableRow) -> int:
    row = table_row.prediction
    if table_row.snapshot:
        return hash((table_row.snapshot, row.box, row.frame))
    # Without an id, two memory cards may have the same path.
    return hash((row.box, row.frame, row.confidence, row.time))
