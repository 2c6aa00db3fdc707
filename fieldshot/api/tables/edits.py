"""Compares a table of labels or a results file with its previous state, to find a user's edits.

A row's previous state is what that file held at its last import, or else what fieldshot wrote.
Only the cells that differ from it are applied.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from fieldshot.api.tables.cells import EMPTY_OUTCOME, apply_counts_cell, check_count, read_outcome
from fieldshot.api.tables.collector import EditCollector
from fieldshot.api.tables.history import (
    RepeatedPolicy,
    TableEdits,
    TableHistory,
    is_label_current,
)
from fieldshot.api.tables.reversions import RowValues
from fieldshot.api.tables.rows import TableRowResolver, describe_row, get_row_index, get_row_key
from fieldshot.api.tables.subjects import RowTarget
from fieldshot.api.tables.times import TimeEditFinder
from fieldshot.api.tables.transfers import TransferFinder
from fieldshot.api.tables.written import infer_written_values, is_same_prediction, read_stored_row
from fieldshot.outputs.label_table import LabelTableRow, read_label_table
from fieldshot.outputs.spreadsheet import compute_counts_checksum, compute_outcome_checksum
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.types import PLACEHOLDERS
from fieldshot.store.database import Store
from fieldshot.store.labels import Label
from fieldshot.store.table_imports import ImportedRow, list_past_labels

# The previous state of a row that the project has not had in any form.
_BLANK_VALUES: RowValues = {"outcome": None, "count": None, "counts": None, "verified": False}


class TableComparison:
    """Finds the edits in the table at `path`, without saving them.

    Args:
        resolve_outcome: maps a typed label to a class name or a placeholder.
    """

    def __init__(
        self,
        store: Store,
        path: Path,
        history: TableHistory,
        resolve_outcome: Callable[[str], str],
        repeated: RepeatedPolicy = None,
    ) -> None:
        self._store, self._path, self._history = store, path, history
        self._resolve_outcome, self._repeated = resolve_outcome, repeated
        self.resolver = TableRowResolver(store, path, history)
        self._times = TimeEditFinder(store, path, history)
        self._collector = EditCollector(path)
        self._edits = self._collector.edits
        self._transfers = TransferFinder(
            store, history, self.resolver, self._collector, resolve_outcome
        )

    def find_edits(self, required_columns: tuple[str, ...]) -> TableEdits:
        """Return the edits. `required_columns` identify the header row of a CSV file.

        Raises:
            FieldshotError: if the table cannot be parsed.
        """
        table_rows = []
        for table_row in read_label_table(self._path, required_columns):
            self.resolver.register_row(table_row)
            if self._may_be_edited(table_row):
                table_rows.append(table_row)
        for table_row in table_rows:
            self._collector.run_for_row(self._compare_row, table_row)
        self._transfers.add_edits()
        self._times.add_edits(self._edits)
        # A label for a whole file would replace those for its rows.
        self._edits.labels.sort(key=lambda item: getattr(item, "row_index", None) is not None)
        return self._edits

    def _may_be_edited(self, table_row: LabelTableRow) -> bool:
        """Return False for most unedited rows, which then need no query."""
        if not table_row.has_predictions:
            return not table_row.is_blank
        snapshot, row_key = table_row.snapshot, get_row_key(table_row)
        return bool(
            not snapshot
            or self._times.may_be_edited(table_row, row_key)
            or table_row.is_user_label()
            or table_row.conflict
            or snapshot.verified
            or row_key in self._history.row_keys
            or "-" in (table_row.prediction.id or "")
        )

    def _compare_row(self, table_row: LabelTableRow) -> None:
        if table_row.conflict:
            raise FieldshotError(table_row.conflict)
        if not table_row.has_predictions:
            self._compare_plain_row(table_row)
            return
        try:
            media_id = self.resolver.find_file(table_row).media_id
        except FieldshotError:
            if _shows_no_label(table_row) and not (
                table_row.snapshot and self._times.may_be_edited(table_row, get_row_key(table_row))
            ):
                return
            raise
        self._times.add_row(media_id, table_row, get_row_key(table_row))
        if table_row.prediction.status != "error":
            self._compare_result_row(media_id, table_row)

    def _compare_plain_row(self, table_row: LabelTableRow) -> None:
        """Handle a row that a person typed, which has a label and nothing that fieldshot wrote."""
        media_id, row_index = self.resolver.find_file(table_row)
        row, row_key = table_row.prediction, f"typed {row_index}"
        label = Label(
            media_id, read_outcome(table_row, self._resolve_outcome), row_index, row.count
        )
        check_count(label)
        if row_index is not None and row.box:
            target = self.resolver.find_target(media_id, table_row, is_added=False)
            label = replace(label, row_index=target.row_index, subject=target.subject)
            # Without its box, the same id may mean another animal, so it is another row.
            row_key += " with box"
        elif row_index is not None and not self._history.has_plain_label(label, row_key):
            self.resolver.locator.check_index_is_unambiguous(media_id, row_index)
        if self._collector.register_label(table_row, label):
            description = describe_row(table_row)
            self._history.add_plain_label(self._edits, label, row_key, description, self._repeated)

    def _compare_result_row(self, media_id: int, table_row: LabelTableRow) -> None:
        row, row_key = table_row.prediction, get_row_key(table_row)
        is_added = self.resolver.is_added(media_id, table_row)
        written = _BLANK_VALUES
        if not is_added:
            written = infer_written_values(self._store, self.resolver, media_id, table_row)
        previous = self._history.get_previous_values(media_id, row_key)
        applied = self._history.list_applied_values(media_id, row_key)
        base = previous or written
        values: RowValues = {
            "outcome": compute_outcome_checksum(row.outcome),
            "count": base["count"] if row.count is None else row.count,
            # An added row has the counts of the row that it was copied from.
            "counts": compute_counts_checksum(row.counts)
            if row.counts and not is_added
            else base["counts"],
            "verified": bool(row.verified),
        }
        user_fields = _list_edited_fields(values, written)
        if not (previous or applied) and self._transfers.is_transfer(media_id, row_key, written):
            self._transfers.add_row(media_id, table_row, user_fields)
            values["is_transfer"] = True
            self._edits.imported_rows.append(ImportedRow(media_id, row_key, values, True))
            return
        edited_fields = _list_edited_fields(values, base)
        has_user_label = bool(user_fields)
        if not previous:
            edited_fields -= self._list_repeated_fields(media_id, table_row, values, applied)
        reverted_fields = self._history.find_reverted_fields(media_id, row_key, values, written)
        if reverted_fields := reverted_fields & edited_fields:
            label = self._resolve_label(media_id, table_row, is_added, edited_fields, user_fields)
            if not self._history.add_label_reversion([label], row_key, describe_row(table_row)):
                edited_fields -= reverted_fields
        is_applied = bool(edited_fields)
        if is_applied or has_user_label or (applied and not previous):
            label = self._resolve_label(media_id, table_row, is_added, edited_fields, user_fields)
            has_several_species = not is_added and len(row.counts or ()) > 1
            if is_applied and has_several_species and row.label and not label.counts:
                self._edits.merged_rows.append(f"line {table_row.line_number}")
            values["row_index"] = label.row_index
            if not is_applied:
                is_applied = self._handle_repeated_row(table_row, label, has_user_label)
            if is_applied:
                self._collector.add_label(table_row, label)
        if is_applied or any(values[name] != base[name] for name in _BLANK_VALUES):
            self._edits.imported_rows.append(ImportedRow(media_id, row_key, values, is_applied))

    def _list_repeated_fields(
        self, media_id: int, table_row: LabelTableRow, values: RowValues, applied: list[RowValues]
    ) -> set[str]:
        """Return the fields whose values another copy of the row has already given."""
        if not table_row.origin:
            # Release 0.3.0 recorded only the labels that an import gave, and the file's name.
            applied = applied + [
                {"outcome": checksum, "count": label.subject_count, "verified": True}
                for label in list_past_labels(self._store, media_id)
                if label.unrecorded_source and Path(label.unrecorded_source).suffix
                if (checksum := compute_outcome_checksum(label.outcome)) == values["outcome"]
                if table_row.snapshot and label.row_index == get_row_index(table_row)
            ]
        return {
            name
            for item in applied
            for name in _BLANK_VALUES
            if item["outcome"] == values["outcome"] and item.get(name) == values[name]
        }

    def _resolve_label(
        self,
        media_id: int,
        table_row: LabelTableRow,
        is_added: bool,
        edited_fields: set[str],
        user_fields: set[str],
    ) -> Label:
        """Return the row's label, with its target and its counts by species.

        Args:
            edited_fields: those that differ from the row's previous state.
            user_fields: those that differ from what fieldshot wrote.
        """
        target = self.resolver.find_target(media_id, table_row, is_added)
        label = self._build_label(media_id, table_row, target, edited_fields)
        if is_added:
            return label
        # A later edit of the label or the count overrides counts that were edited before.
        fields = edited_fields & user_fields & {"outcome", "count", "counts"} or user_fields
        return apply_counts_cell(label, table_row, fields, self._resolve_outcome)

    def _build_label(
        self, media_id: int, table_row: LabelTableRow, target: RowTarget, edited_fields: set[str]
    ) -> Label:
        """Return the row's label. Where the target is verified, it keeps its unedited fields."""
        row, outcome = table_row.prediction, read_outcome(table_row, self._resolve_outcome)
        if not table_row.snapshot and table_row.status_text == "unknown" and row.label:
            # Only the stored row shows whether the status or the label is what was edited.
            stored_row = read_stored_row(self._store, media_id, target)
            if stored_row and stored_row.label == outcome and is_same_prediction(row, stored_row):
                outcome = PLACEHOLDERS["unknown"]
        count = row.count or None
        if target.row and target.row.verified and edited_fields == {"count"}:
            outcome = self.resolver.locator.get_outcome(target.row)
        elif target.row and target.row.verified and edited_fields == {"outcome"}:
            count = None
        label = Label(media_id, outcome, target.row_index, count, subject=target.subject)
        if "count" in edited_fields and row.count is not None:
            check_count(replace(label, count=row.count))
            if outcome == EMPTY_OUTCOME and row.count and "outcome" not in edited_fields:
                raise FieldshotError(f"the count is {row.count}, but the row has no label")
        return label

    def _handle_repeated_row(
        self, table_row: LabelTableRow, label: Label, has_user_label: bool
    ) -> bool:
        """Count a row that has no new edit, and return whether it is to be applied even so."""
        description = f"line {table_row.line_number}"
        if is_label_current(self._store, label):
            self._edits.unchanged_count += has_user_label
        elif not has_user_label:
            if not table_row.prediction.verified:
                self._edits.unedited_rows.append(description)
        elif self._repeated == "apply":
            return True
        else:
            self._edits.superseded_rows.append(description)
        return False


def _list_edited_fields(values: RowValues, base: RowValues) -> set[str]:
    """Return the fields that differ from `base`. Clearing `verified` is not an edit."""
    edited_fields = {name for name in _BLANK_VALUES if values[name] != base[name]}
    return edited_fields if values["verified"] else edited_fields - {"verified"}


def _shows_no_label(table_row: LabelTableRow) -> bool:
    """Return whether the row itself shows that it is still an unverified prediction."""
    is_unedited = table_row.original_checksum is not None and not table_row.is_user_label()
    return is_unedited and not table_row.prediction.verified
