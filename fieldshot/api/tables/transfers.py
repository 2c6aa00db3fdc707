"""Imports the verified rows of a results file that another project wrote."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from fieldshot.api.tables.cells import apply_counts_cell, check_count, read_outcome
from fieldshot.api.tables.collector import EditCollector
from fieldshot.api.tables.history import (
    TableHistory,
)
from fieldshot.api.tables.reversions import RowValues
from fieldshot.api.tables.rows import TableRowResolver, get_row_index
from fieldshot.outputs.label_table import LabelTableRow
from fieldshot.outputs.spreadsheet import compute_outcome_checksum
from fieldshot.store.database import Store
from fieldshot.store.label_rows import Subject
from fieldshot.store.labels import FileLabels, Label
from fieldshot.store.table_imports import list_past_labels


class TransferFinder:
    """Collects the verified rows that the store has never had, and labels their files."""

    def __init__(
        self,
        store: Store,
        history: TableHistory,
        resolver: TableRowResolver,
        collector: EditCollector,
        resolve_outcome: Callable[[str], str],
    ) -> None:
        self._store, self._history, self._resolver = store, history, resolver
        self._collector, self._resolve_outcome = collector, resolve_outcome
        # The rows with their edited fields, by media id.
        self._transfers: dict[int, list[tuple[LabelTableRow, set[str]]]] = defaultdict(list)

    def is_transfer(self, media_id: int, row_key: str, written: RowValues) -> bool:
        """Return whether the row was written as verified, with a label that the store lacks."""
        if not written["verified"]:
            return False
        if any(
            "is_transfer" in item for item in self._history.list_undone_values(media_id, row_key)
        ):
            return True
        return not any(
            compute_outcome_checksum(label.outcome) == written["outcome"]
            and written["count"] in (None, label.subject_count)
            for label in list_past_labels(self._store, media_id)
        )

    def add_row(self, media_id: int, table_row: LabelTableRow, edited_fields: set[str]) -> None:
        """Keep a row for which `is_transfer` is true, until `add_edits`."""
        self._transfers[media_id].append((table_row, edited_fields))

    def add_edits(self) -> None:
        """Give the collector the labels of all the rows."""
        for media_id, transfers in self._transfers.items():
            self._add_transfers(media_id, transfers)

    def _add_transfers(
        self, media_id: int, transfers: list[tuple[LabelTableRow, set[str]]]
    ) -> None:
        """Add a file's verified rows from another project, as its only rows if they were there."""
        labels: list[Label] = []
        is_whole_file = len(transfers) == self._resolver.count_written_rows(transfers[0][0])

        def add_transfer(edited_fields: set[str], table_row: LabelTableRow) -> None:
            row = table_row.prediction
            subject = Subject(table_row.written_box, row.frame, row.seconds)
            label = Label(
                media_id,
                read_outcome(table_row, self._resolve_outcome),
                None,
                row.count,
                subject.box,
            )
            label = apply_counts_cell(label, table_row, edited_fields, self._resolve_outcome)
            check_count(label)
            if is_whole_file and table_row.shows_box:
                labels.append(replace(label, subject=subject))
                return
            target = self._resolver.find_target(media_id, table_row, is_added=False)
            label = replace(label, row_index=target.row_index, subject=target.subject)
            self._collector.add_label(table_row, label)

        for table_row, fields in sorted(transfers, key=lambda item: get_row_index(item[0])):
            self._collector.run_for_row(partial(add_transfer, fields), table_row)
        if labels:
            self._collector.edits.labels.append(FileLabels(media_id, labels))
