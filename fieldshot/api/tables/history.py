"""The earlier imports of one table and of its copies, and the changes that a new import makes."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from fieldshot.api.tables.reversions import ReversionTracker, RowValues
from fieldshot.outputs.spreadsheet import compute_outcome_checksum
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.types import PLACEHOLDERS
from fieldshot.store.database import Store
from fieldshot.store.labels import FileLabels, Label
from fieldshot.store.predictions import read_predictions
from fieldshot.store.table_imports import (
    ImportedRow,
    ImportRecord,
    iter_import_records,
    list_past_labels,
)

# What to do with a row that repeats an imported label which has been replaced since.
RepeatedPolicy = Literal["skip", "apply"] | None
# A row's time is recorded apart from its label, under its row key with this prefix.
TIME_KEY_PREFIX = "time "


class RepeatedLabelError(FieldshotError):
    """A table may be a copy of an imported one, and would restore a label that was replaced."""


@dataclass
class TableEdits:
    """What an import of one table would do. The lists of strings describe rows, for messages."""

    labels: list[Label | FileLabels] = field(default_factory=list)
    timestamps: dict[int, int] = field(default_factory=dict)  # by media id
    imported_rows: list[ImportedRow] = field(default_factory=list)
    # One for each possibly edited row that cannot be imported.
    row_errors: list[FieldshotError] = field(default_factory=list)
    unchanged_count: int = 0  # the labels that were imported before, and are still current
    superseded_rows: list[str] = field(default_factory=list)  # imported before, and replaced since
    unedited_rows: list[str] = field(default_factory=list)  # edited only in another copy
    merged_rows: list[str] = field(default_factory=list)  # one label replaces several species


class TableHistory:
    """What the table at `path`, and other tables, held when they were imported.

    Args:
        include_undone: whether the imports that were undone count too.
        skip_reverted: whether to leave out the cells that return to an earlier value.
    """

    def __init__(
        self, store: Store, path: Path, *, include_undone: bool = False, skip_reverted: bool = False
    ) -> None:
        self._store, self._name, self._include_undone = store, path.name, include_undone
        self.table_path = get_table_path(store, path)
        self._records: dict[tuple[int, str], list[ImportRecord]] = defaultdict(list)
        latest_import_id = 0
        for record in iter_import_records(store):
            if record.table_path == self.table_path and not record.is_undone:
                latest_import_id = record.import_id
            self._records[record.row.media_id, record.row.row_key].append(record)
        self.row_keys = {row_key for _, row_key in self._records}
        self.reversions = ReversionTracker(latest_import_id, is_skipping=skip_reverted)

    def get_previous_values(self, media_id: int, row_key: str) -> RowValues | None:
        """Return the row's values at this table's last import, or None if none are recorded."""
        for record in reversed(self._list_records(media_id, row_key)):
            if record.table_path == self.table_path:
                return dict(record.row.values)
        return None

    def list_applied_values(self, media_id: int, row_key: str) -> list[RowValues]:
        """Return the row's values at each import that applied them, from any table."""
        records = self._list_records(media_id, row_key)
        return [record.row.values for record in records if record.row.is_applied]

    def list_undone_values(self, media_id: int, row_key: str) -> list[RowValues]:
        """Return the row's values at each import that was undone."""
        records = self._records.get((media_id, row_key), ())
        return [record.row.values for record in records if record.is_undone]

    def find_reverted_fields(
        self, media_id: int, row_key: str, values: RowValues, written: RowValues
    ) -> set[str]:
        """Return the fields of `values` that return to `written`, or to an earlier import's."""
        records = self._records.get((media_id, row_key), ())
        own_records = [record for record in records if record.table_path == self.table_path]
        row_id = media_id, row_key.removeprefix(TIME_KEY_PREFIX)
        return self.reversions.find_reverted_fields(row_id, own_records, values, written)

    def add_label_reversion(self, labels: Sequence[Label], row_key: str, description: str) -> bool:
        """Record that `labels` revert a row, unless they are current. Return whether they apply."""
        if all(is_label_current(self._store, label) for label in labels):
            return True
        media_id = labels[0].media_id
        old_text = ", ".join(
            _describe_label(past.outcome, past.subject_count)
            for past in list_past_labels(self._store, media_id)
            if past.is_current and labels[0].row_index in (None, past.row_index)
        )
        new_text = ", ".join(_describe_label(label.outcome, label.count) for label in labels)
        description += f": from {old_text or 'no label'} to {new_text}"
        return self.reversions.add_reversion((media_id, row_key), description)

    def has_plain_label(self, label: Label, row_key: str) -> bool:
        """Return whether this table has labelled the row before, or the row has `label` already."""
        return bool(
            self.get_previous_values(label.media_id, row_key)
            or is_label_current(self._store, label)
            or self._is_unrecorded_import([label])
        )

    def add_plain_label(
        self,
        edits: TableEdits,
        label: Label | FileLabels,
        row_key: str,
        description: str,
        repeated: RepeatedPolicy,
    ) -> None:
        """Add `label` to `edits`, unless it repeats an import. Its table has no `written` column.

        Args:
            description: names the row in messages.

        Raises:
            RepeatedLabelError: if only `repeated`, which is None, could decide.
        """
        media_id = label.media_id
        labels = label.labels if isinstance(label, FileLabels) else [label]
        values = {"labels": sorted(map(_encode_label, labels))}
        previous = self.get_previous_values(media_id, row_key)
        is_unedited = previous == values if previous else self._is_unrecorded_import(labels)
        is_copy = not previous and values in self.list_applied_values(media_id, row_key)
        is_applied = False
        if self.find_reverted_fields(media_id, row_key, values, {}) and not is_unedited:
            is_applied = self.add_label_reversion(labels, row_key, description)
        elif not (is_unedited or is_copy):
            is_applied = True
        elif all(is_label_current(self._store, item) for item in labels):
            edits.unchanged_count += len(labels)
        elif repeated == "apply":
            is_applied = True
        elif is_unedited or repeated == "skip":
            edits.superseded_rows.append(description)
        else:
            raise RepeatedLabelError(
                "it repeats a label from another table, which has been replaced since"
            )
        if is_applied:
            edits.labels.append(label)
        if is_applied or previous != values:
            edits.imported_rows.append(ImportedRow(media_id, row_key, values, is_applied))

    def _list_records(self, media_id: int, row_key: str) -> list[ImportRecord]:
        records = self._records.get((media_id, row_key), ())
        return [record for record in records if self._include_undone or not record.is_undone]

    def _is_unrecorded_import(self, labels: Sequence[Label]) -> bool:
        """Return whether release 0.3.0 imported `labels` from a table with this one's name."""
        past_labels = list_past_labels(self._store, labels[0].media_id)
        return all(
            any(
                (past.unrecorded_source, past.outcome) == (self._name, label.outcome)
                and label.count in (None, past.subject_count)
                for past in past_labels
            )
            for label in labels
        )


def is_label_current(store: Store, label: Label) -> bool:
    """Return whether a current label has the outcome of `label`, and any count that it gives."""
    if label.counts:
        rows = read_predictions(store, media_ids=[label.media_id])
        return any(row.verified and row.counts == label.counts for row in rows)
    count = None if label.outcome == PLACEHOLDERS["empty"] else label.count
    return any(
        label.row_index in (None, current.row_index)
        and label.outcome == current.outcome
        and count in (None, current.subject_count)
        for current in list_past_labels(store, label.media_id)
        if current.is_current
    )


def get_table_path(store: Store, path: Path) -> str:
    """Return `path` relative to the store's directory, so that the two can be moved together."""
    # On Windows, there is no relative path to another drive.
    with suppress(ValueError):
        return os.path.relpath(path.resolve(), store.path.resolve().parent)
    return str(path.resolve())


def _describe_label(outcome: str, count: int | None) -> str:
    return f"{outcome} ({count})" if count and count > 1 else outcome


def _encode_label(label: Label) -> list[Any]:
    return [compute_outcome_checksum(label.outcome), label.count or 0, list(label.box or ())]
