"""A connection to a store, with its transactions, metadata and class names."""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fieldshot.store.serialization import pack_text, unpack_text

_FLUSH_INTERVAL_SECONDS = 0.25
_BUFFERED_CACHE_KILOBYTES = 16_000

# For `WHERE id IN {ID_LIST_SQL}`, with `encode_id_list(ids)` as the parameter.
ID_LIST_SQL = "(SELECT value FROM json_each(?))"


def encode_id_list(ids: Iterable[int]) -> str:
    """Return `ids` as the single parameter of `ID_LIST_SQL`, which has no length limit."""
    return json.dumps(list(ids))


class Store:
    """One thread's connection. Other threads and processes may read and write concurrently.

    The methods that take SQL are for the modules of `fieldshot.store` only.
    """

    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self.path = path
        self._connection = connection
        self._in_transaction_block = False
        self._last_flush_time = 0.0
        self._class_ids: dict[str, int] = {}

    def execute(self, statement: str, *parameters: object) -> sqlite3.Cursor:
        """Run one statement, and return its cursor."""
        return self._connection.execute(statement, parameters)

    def execute_many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        """Run one statement for each of the parameter `rows`."""
        self._connection.executemany(statement, rows)

    def fetch_scalar(self, query: str, *parameters: object) -> Any:
        """Return the first column of the query's first row, or None if there is no row."""
        row = self.execute(query, *parameters).fetchone()
        return row[0] if row else None

    def fetch_column(self, query: str, *parameters: object) -> list[Any]:
        """Return the first column of all the query's rows."""
        return [row[0] for row in self.execute(query, *parameters)]

    def insert_row(self, statement: str, *parameters: object) -> int:
        """Run an insert statement, and return the id of the new row."""
        return self.execute(statement, *parameters).lastrowid or 0

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[None]:
        """Make the block atomic. A nested block joins the outer transaction.

        Args:
            write: whether to take the write lock. Without it, the block reads one snapshot.
        """
        if self._in_transaction_block:
            yield
            return
        is_buffered = self._connection.in_transaction
        self.execute("SAVEPOINT block" if is_buffered else "BEGIN IMMEDIATE" if write else "BEGIN")
        self._in_transaction_block = True
        try:
            yield
        except BaseException:
            self._class_ids.clear()
            # After some failures, such as a full disk, SQLite has already rolled back.
            if self._connection.in_transaction:
                self._connection.execute("ROLLBACK TO block" if is_buffered else "ROLLBACK")
            raise
        finally:
            self._in_transaction_block = False
        self._connection.execute("RELEASE block" if is_buffered else "COMMIT")
        if is_buffered and time.monotonic() - self._last_flush_time > _FLUSH_INTERVAL_SECONDS:
            self._connection.commit()
            self._connection.execute("BEGIN IMMEDIATE")
            self._last_flush_time = time.monotonic()

    @contextmanager
    def buffer_writes(self) -> Iterator[None]:
        """Commit the block's transactions in groups, a few times a second.

        The block holds the write lock throughout, so it suits a store with a single writer.
        """
        # Each new file is inserted at a random position in the index of content digests.
        self.execute(f"PRAGMA cache_size = -{_BUFFERED_CACHE_KILOBYTES}")
        self.execute("BEGIN IMMEDIATE")
        try:
            yield
        finally:
            self._connection.commit()

    def is_intact(self) -> bool:
        """Return whether the file passes SQLite's quick integrity check."""
        return bool(self.fetch_scalar("PRAGMA quick_check") == "ok")

    def get_metadata(self, name: str, default: Any = None) -> Any:
        """Return the JSON value that is stored under `name`, or `default` if there is none."""
        value = self.fetch_scalar("SELECT value FROM metadata WHERE name = ?", name)
        return default if value is None else json.loads(value)

    def set_metadata(self, **values: object) -> None:
        """Store each keyword's value as JSON under its name, in one transaction."""
        rows = [(name, json.dumps(value)) for name, value in values.items()]
        with self.transaction():
            self.execute_many("INSERT OR REPLACE INTO metadata VALUES (?, ?)", rows)

    def register_class(self, name: str) -> int:
        """Return the permanent id of a class name, adding the name if it is new. Ids start at 1."""
        if name in self._class_ids:
            return self._class_ids[name]
        query = "SELECT id FROM classes WHERE name = ?"
        if (class_id := self.fetch_scalar(query, pack_text(name))) is None:
            self.execute("INSERT OR IGNORE INTO classes (name) VALUES (?)", pack_text(name))
            class_id = self.fetch_scalar(query, pack_text(name))
        return self._class_ids.setdefault(name, class_id)

    def read_class_names(self) -> dict[int, str]:
        """Return the name of every class that was ever registered, by class id."""
        rows = self.execute("SELECT id, name FROM classes")
        return {class_id: unpack_text(name) for class_id, name in rows}
