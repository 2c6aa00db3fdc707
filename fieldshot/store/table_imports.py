"""What each imported table held, so that its next import can tell which rows were edited."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from fieldshot.runtime.types import PLACEHOLDERS
from fieldshot.store.database import Store
from fieldshot.store.serialization import pack_text, unpack_text


class ImportedRow(NamedTuple):
    """The values of one table row at an import."""

    media_id: int
    row_key: str  # identifies the row in its table, and in copies of that table
    values: dict[str, Any]
    is_applied: bool  # False if the row only repeated an earlier import


class ImportRecord(NamedTuple):
    """An `ImportedRow`, with the import that it is from."""

    row: ImportedRow
    import_id: int
    table_path: str
    is_undone: bool


class PastLabel(NamedTuple):
    """A current, replaced or undone label of a file."""

    row_index: int
    outcome: str
    subject_count: int
    is_current: bool
    # The name of its source, unless its decision is undone or is a recorded import.
    unrecorded_source: str | None


def save_import(
    store: Store, table_path: str, decision_id: int | None, rows: Iterable[ImportedRow]
) -> None:
    """Record an import of the table at `table_path`. Undoing `decision_id` also undoes this."""
    statement = "INSERT INTO table_imports (table_path, decision_id) VALUES (?, ?)"
    import_id = store.insert_row(statement, pack_text(table_path), decision_id)
    store.execute_many(
        "INSERT INTO imported_rows VALUES (?, ?, ?, ?, ?)",
        (
            (import_id, row.media_id, row.row_key, json.dumps(row.values), row.is_applied)
            for row in rows
        ),
    )


def get_latest_import_id(store: Store) -> int:
    """Return the id of the last recorded import, or 0 if there is none."""
    return int(store.fetch_scalar("SELECT max(id) FROM table_imports") or 0)


def get_capture_timestamp(store: Store, media_id: int) -> int | None:
    """Return a file's own capture timestamp, without any clock shift or correction."""
    timestamp: int | None = store.fetch_scalar("SELECT timestamp FROM media WHERE id = ?", media_id)
    return timestamp


def iter_import_records(store: Store) -> Iterator[ImportRecord]:
    """Yield the rows of all imports, the oldest first."""
    rows = store.execute(
        "SELECT r.media_id, r.row_key, r.row_values, r.is_applied, i.id, i.table_path, d.is_undone "
        "FROM imported_rows r JOIN table_imports i ON i.id = r.import_id "
        "LEFT JOIN decisions d ON d.id = i.decision_id ORDER BY r.rowid"
    )
    for media_id, row_key, values, is_applied, import_id, table_path, is_undone in rows:
        row = ImportedRow(media_id, row_key, json.loads(values), bool(is_applied))
        yield ImportRecord(row, import_id, unpack_text(table_path), bool(is_undone))


def list_past_labels(store: Store, media_id: int) -> list[PastLabel]:
    """Return every label that a file has had, the oldest first."""
    rows = store.execute(
        "SELECT l.row_index, l.status, c.name, l.count, l.replaced_by IS NULL, "
        "CASE WHEN NOT d.is_undone AND NOT EXISTS ("
        "SELECT 1 FROM imported_rows r JOIN table_imports i ON i.id = r.import_id "
        "WHERE r.media_id = l.media_id AND i.decision_id = d.id) THEN d.source END "
        "FROM labels l JOIN decisions d ON d.id = l.decision_id "
        "LEFT JOIN classes c ON c.id = l.class_id WHERE l.media_id = ? ORDER BY l.id",
        media_id,
    )
    return [
        PastLabel(
            row_index,
            unpack_text(name) if name else PLACEHOLDERS[status],
            count or 0,
            bool(is_current),
            unpack_text(source) if source else None,
        )
        for row_index, status, name, count, is_current, source in rows
    ]
