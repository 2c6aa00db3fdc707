"""A size-limited key-value cache for embeddings, stored in SQLite."""

import logging
import os
import sqlite3
import threading
import weakref
import zlib
from collections.abc import Callable
from pathlib import Path

from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import get_cache_directory

logger = logging.getLogger(__name__)

# Holds about 240,000 embeddings of the default model.
_DEFAULT_MAX_MEGABYTES = 2000
_WRITES_PER_SIZE_CHECK = 64
# Eviction shrinks the cache to this fraction of its limit.
_EVICTION_TARGET_FRACTION = 0.9
_CHECKSUM_BYTES = 4


class EmbeddingCache:
    """A thread- and process-safe mapping from string keys to bytes, with FIFO eviction.

    A database error disables the cache with a warning, and never fails the job.

    Args:
        path: The SQLite file, or None for a cache that stores nothing.
        max_bytes: Database size above which the oldest entries are evicted.
    """

    def __init__(self, path: Path | None, max_bytes: float) -> None:
        self._path = path
        self._max_bytes = max_bytes
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._write_count = 0

    def get(self, key: str) -> bytes | None:
        """Return the value stored under `key`, or None if it is absent or corrupt."""

        def select_value(connection: sqlite3.Connection) -> bytes | None:
            statement = "SELECT embedding FROM embeddings WHERE key = ?"
            (blob,) = connection.execute(statement, (key,)).fetchone() or (None,)
            if not isinstance(blob, bytes):
                return None
            # SQLite does not detect corruption inside a value.
            value, checksum = blob[:-_CHECKSUM_BYTES], blob[-_CHECKSUM_BYTES:]
            return value if checksum == _compute_checksum(key, value) else None

        return self._run_operation(select_value)

    def put(self, key: str, value: bytes) -> None:
        """Store `value` under `key`, replacing any previous value."""

        def insert_value(connection: sqlite3.Connection) -> None:
            if self._write_count % _WRITES_PER_SIZE_CHECK == 0:
                _evict_oldest_entries(connection, self._max_bytes)
            self._write_count += 1
            blob = value + _compute_checksum(key, value)
            connection.execute("INSERT OR REPLACE INTO embeddings VALUES (?, ?)", (key, blob))

        self._run_operation(insert_value)

    def _run_operation(
        self, operation: Callable[[sqlite3.Connection], bytes | None]
    ) -> bytes | None:
        """Call `operation` under the lock, connecting lazily and disabling the cache on error."""
        with self._lock:
            if self._path is None:
                return None
            try:
                if self._connection is None:
                    self._connection = _open_database(self._path)
                    weakref.finalize(self, self._connection.close)
                return operation(self._connection)
            except (sqlite3.Error, OSError) as error:
                logger.warning(
                    "continuing without the cache %s (safe to delete): %s", self._path, error
                )
                self._path = None
                return None


def open_cache(enabled: bool) -> EmbeddingCache:
    """Return the user's embedding cache, limited to `FIELDSHOT_CACHE_MB` megabytes.

    The cache stores nothing if `enabled` is false or the limit is 0.
    """
    megabytes = os.environ.get("FIELDSHOT_CACHE_MB") or str(_DEFAULT_MAX_MEGABYTES)
    if not megabytes.isdecimal():
        raise FieldshotError(f"FIELDSHOT_CACHE_MB must be a whole number, not {megabytes!r}")
    path = get_cache_directory() / "embeddings.sqlite" if enabled and int(megabytes) else None
    return EmbeddingCache(path, int(megabytes) * 1e6)


def _compute_checksum(key: str, value: bytes) -> bytes:
    return zlib.crc32(value, zlib.crc32(key.encode())).to_bytes(_CHECKSUM_BYTES, "little")


def _open_database(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(parents=True, exist_ok=True)
    connection = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
    if connection.execute("SELECT count(*) FROM sqlite_master").fetchone() == (0,):
        from filelock import FileLock

        # SQLite's busy timeout does not apply when two processes initialize a new file at once.
        with FileLock(path.with_suffix(".lock")):
            connection.executescript(
                "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL; "
                "CREATE TABLE IF NOT EXISTS embeddings (key TEXT PRIMARY KEY, embedding BLOB)"
            )
    connection.execute("PRAGMA synchronous = NORMAL")
    return connection


def _evict_oldest_entries(connection: sqlite3.Connection, max_bytes: float) -> None:
    page_count, free_page_count, page_size = (
        connection.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    used_bytes = (page_count - free_page_count) * page_size
    if used_bytes > max_bytes:
        connection.execute(
            "DELETE FROM embeddings WHERE rowid IN (SELECT rowid FROM embeddings ORDER BY rowid "
            "LIMIT (SELECT CAST(count(*) * ? AS INTEGER) FROM embeddings))",
            (1 - _EVICTION_TARGET_FRACTION * max_bytes / used_bytes,),
        )
