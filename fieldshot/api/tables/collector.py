"""Collects the labels and errors of a table's rows, and refuses two labels for one target."""

from collections.abc import Callable
from pathlib import Path

from fieldshot.api.tables.history import (
    TableEdits,
)
from fieldshot.outputs.label_table import LabelTableRow
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.store.labels import FileLabels, Label


class EditCollector:
    """Accumulates the `edits` of the table at `path`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.edits = TableEdits()
        # The line number and the label of each target, by media id and row index.
        self._labels: dict[tuple[int, int | None], tuple[int, Label]] = {}

    def run_for_row(self, step: Callable[[LabelTableRow], None], table_row: LabelTableRow) -> None:
        """Call `step`, and record its error under the row's line number."""
        try:
            step(table_row)
        except FieldshotError as error:
            message = str(error).removeprefix(f"{self._path}, line {table_row.line_number}: ")
            message = f"{self._path}, line {table_row.line_number}: {message}"
            self.edits.row_errors.append(type(error)(message))

    def add_label(self, table_row: LabelTableRow, label: Label) -> None:
        """Add `label`, unless an earlier row has given its target the same one."""
        if self.register_label(table_row, label):
            is_whole_file = label.row_index is None
            self.edits.labels.append(
                FileLabels(label.media_id, [label]) if is_whole_file else label
            )

    def register_label(self, table_row: LabelTableRow, label: Label) -> bool:
        """Return whether `label` is its target's first. Raise FieldshotError if that differs."""
        entry = table_row.line_number, label
        line_number, first = self._labels.setdefault((label.media_id, label.row_index), entry)
        if first.outcome != label.outcome:
            raise FieldshotError(
                f"{table_row.prediction.path} is {label.outcome} here, and {first.outcome} on "
                f"line {line_number}; for a second species in one photo, give a row its id "
                "with -2 at the end"
            )
        if first.count != label.count:
            raise FieldshotError(
                f"{table_row.prediction.path} has another count on line {line_number}"
            )
        return first is label
