"""Opening and locking a store."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path, PurePath
from urllib.parse import quote

from filelock import FileLock, Timeout

from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import describe_network_share
from fieldshot.store.database import Store
from fieldshot.store.migrations import migrate_store
from fieldshot.store.schema import APPLICATION_ID, VERSION

# How long to wait for another connection's transaction. The longest is a large label import.
_BUSY_TIMEOUT_SECONDS = 120
_CHECKPOINT_INTERVAL_SECONDS = 1.0
_SQLITE_HEADER = b"SQLite format 3\0"
# A journal of version 1 has no application id, and is recognized by its tables.
_VERSION_1_TABLES = {"facts", "files"}


class DamagedStoreError(FieldshotError):
    """The file is corrupt, or is not a store."""


def get_journal_path(results_path: Path) -> Path:
    """Return the path of the journal, the hidden store beside the file that `--out` names."""
    return results_path.with_name(f".{results_path.name}.run")


def is_store_file(path: Path) -> bool:
    """Return whether `path` starts with SQLite's header.

    This process must not have the database open, as closing the file would release its locks.
    """
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER


@contextmanager
def open_project(path: Path, *, create: bool = False, write: bool = True) -> Iterator[Store]:
    """Open a project as `open_store` does, refusing a journal, or without `create` a new path."""
    if path.is_dir():
        raise FieldshotError(f"{path} is a directory, and a project is a file, such as season.db")
    if not (create or path.exists()):
        raise FieldshotError(f"{path} does not exist; `fieldshot classify --project` creates one")
    with open_store(path, write=write) as store:
        if store.get_metadata("identity"):
            raise FieldshotError(f"{path} is the journal of a run, and not a project")
        with _checkpoint_periodically(path.resolve()) if write else nullcontext():
            yield store


@contextmanager
def open_store(path: Path, *, write: bool = True) -> Iterator[Store]:
    """Open a project or a journal, and raise SQLite's errors in the block as FieldshotError.

    Args:
        write: whether to create a missing file, and to migrate an old one in place. Without it,
            the file may be on a read-only disk, and an old one is migrated in memory.
    """
    try:
        with closing(_connect(path, write)) as connection:
            yield Store(connection, path)
    except sqlite3.OperationalError as error:
        raise FieldshotError(f"cannot use {path}: {error}{describe_network_share(path)}") from error
    except sqlite3.DatabaseError as error:
        if type(error) is not sqlite3.DatabaseError:
            raise
        raise DamagedStoreError(f"{path} is damaged, or is not fieldshot's: {error}") from error


@contextmanager
def acquire_run_lock(target: Path) -> Iterator[None]:
    """Refuse a second run on a results file or a project. Reading and labelling stay possible."""
    lock_path = target.resolve().with_name(f".{target.resolve().name}.lock")
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(lock_path.parent, os.W_OK):
        raise FieldshotError(f"cannot write {target}: its directory is read-only")
    try:
        lock = FileLock(lock_path).acquire(timeout=0)
    except Timeout:
        message = f"another process is writing {target}{describe_network_share(lock_path)}"
        raise FieldshotError(message) from None
    except (OSError, NotImplementedError) as error:
        message = f"cannot lock {target}: {error}{describe_network_share(lock_path)}"
        raise FieldshotError(message) from error
    with lock:
        try:
            yield
        finally:
            # Windows refuses, and there releasing the lock removes the file.
            with suppress(OSError):
                lock_path.unlink()


def build_sqlite_uri(path: PurePath, query: str) -> str:
    """Return SQLite's URI for the absolute `path`, with the parameters in `query`.

    SQLite rejects `file://server/share`, which `as_uri` gives for a Windows share.
    """
    posix_path = path.as_posix()
    root = "" if posix_path.startswith("/") else "/"
    return f"file://{root}{quote(os.fsencode(posix_path), safe='/:')}?{query}"


@contextmanager
def _checkpoint_periodically(path: Path) -> Iterator[None]:
    """Copy all connections' commits from the `-wal` file into the main one, during the block.

    SQLite itself does so only after 1,000 pages, or when the last connection closes, so a copy of
    a project that is open would lack its latest labels.
    """
    stop_event = threading.Event()

    def run_checkpoints() -> None:
        uri = build_sqlite_uri(path, "mode=rw")
        while not stop_event.wait(_CHECKPOINT_INTERVAL_SECONDS):
            with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as connection:
                # It waits for no reader or writer. The next one copies what they held back.
                connection.execute("PRAGMA wal_checkpoint(PASSIVE)")

    thread = threading.Thread(target=run_checkpoints, name="fieldshot-checkpoint", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def _connect(path: Path, write: bool) -> sqlite3.Connection:
    """Return a connection to a store of the current version."""
    path, mode = path.resolve(), "mode=rwc" if write else "mode=rw"
    if not (write or (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK))):
        # Reading in WAL mode needs files beside the database, which cannot be created here.
        mode = "mode=ro" if path.with_name(f"{path.name}-wal").exists() else "immutable=1"
    connection = sqlite3.connect(
        build_sqlite_uri(path, mode), timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None, uri=True
    )
    try:
        if _read_version(Store(connection, path)) < VERSION:
            if write:
                connection.execute("PRAGMA journal_mode = WAL")
            else:
                with closing(connection) as source:
                    source.backup(connection := sqlite3.connect(":memory:", isolation_level=None))
            _migrate_once(Store(connection, path))
        connection.execute("PRAGMA foreign_keys = ON")
        # A power cut may then lose the last predictions, but never the file. Labels use FULL.
        connection.execute("PRAGMA synchronous = NORMAL")
    except BaseException:
        connection.close()
        raise
    return connection


def _read_version(store: Store) -> int:
    """Return the schema version, which is 0 for a new file. Refuse a later or a foreign one."""
    with store.transaction(write=False):
        version: int = store.fetch_scalar("PRAGMA user_version")
        tables = set(store.fetch_column("SELECT name FROM sqlite_master WHERE type = 'table'"))
        has_application_id = store.fetch_scalar("PRAGMA application_id") == APPLICATION_ID
    if has_application_id and version > VERSION:
        raise FieldshotError(f"{store.path} is from a later release; upgrade fieldshot")
    if not (has_application_id or (tables <= _VERSION_1_TABLES and version <= 1)):
        raise DamagedStoreError(f"{store.path} is another program's database")
    return version


def _migrate_once(store: Store) -> None:
    with store.transaction():
        # Another process may have migrated it before this one got the write lock.
        if (version := _read_version(store)) < VERSION:
            migrate_store(store, version)
