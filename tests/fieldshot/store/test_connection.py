"""Opening a store: its URI, and copying it while it is open."""

import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import PurePosixPath, PureWindowsPath

import pytest

from fieldshot.store import connection
from fieldshot.store.connection import build_sqlite_uri, open_project


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (PureWindowsPath(r"\\nas\share\a b.db"), "file:////nas/share/a%20b.db?mode=rw"),
        (PureWindowsPath(r"C:\50%\a#.db"), "file:///C:/50%25/a%23.db?mode=rw"),
        (PurePosixPath("/a/b?.db"), "file:///a/b%3F.db?mode=rw"),
    ],
)
def test_build_sqlite_uri_has_no_authority(path, expected):
    assert build_sqlite_uri(path, "mode=rw") == expected


def test_sqlite_opens_uri_of_share(tmp_path):
    """POSIX resolves //tmp/directory/file like /tmp/directory/file, so it stands for a share."""
    share_path = PureWindowsPath(f"/{tmp_path}/a.db")
    with closing(sqlite3.connect(build_sqlite_uri(share_path, "mode=rwc"), uri=True)) as database:
        database.execute("CREATE TABLE a (b)")
    assert share_path.drive and (tmp_path / "a.db").exists()


def test_copy_of_open_project_gets_latest_commit(tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "_CHECKPOINT_INTERVAL_SECONDS", 0.01)
    path, copy_path = tmp_path / "a.db", tmp_path / "copy.db"
    with open_project(path, create=True):
        with open_project(path) as store:
            store.set_metadata(decision="the latest")
        deadline = time.monotonic() + 10
        # In another process, because closing the file would release this one's locks.
        while b"the latest" not in subprocess.check_output(["cat", path]):
            assert time.monotonic() < deadline
        time.sleep(0.1)
        subprocess.run(["cp", path, copy_path], check=True)
    with open_project(copy_path) as store:
        assert store.get_metadata("decision") == "the latest"
