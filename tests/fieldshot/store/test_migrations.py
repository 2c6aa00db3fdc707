"""The mechanics of migrating a store. tests/test_stored.py checks the rows of each old sample."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from fieldshot.store.connection import open_store
from fieldshot.store.predictions import read_predictions
from fieldshot.store.schema import VERSION
from fieldshot.store.serialization import unpack_box
from tests.helpers import REPOSITORY_ROOT, interrupt_at_statement
from tests.stored_rows import remove_counts

STORED_DIRECTORY = REPOSITORY_ROOT / "tests" / "stored"
LABELLED_PROJECT = "project-2-labels/season.db"
SAMPLES = ["3/.finished.jsonl.run", "project-2/season.db", LABELLED_PROJECT]
SAMPLES += ["project-3/season.db", "project-3/.finished.csv.run"]
SAMPLES += sorted(
    path.relative_to(STORED_DIRECTORY).as_posix()
    for path in STORED_DIRECTORY.glob("release-0.3.0/.*.run")
)


def copy_sample(name, directory):
    return shutil.copyfile(STORED_DIRECTORY / name, directory / "store.db")


def read_version(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


def read_rows(path, *, write):
    with open_store(path, write=write) as store:
        return list(read_predictions(store, gps=True))


def describe_schema(store):
    """Return the columns and foreign keys of each table, and the SQL of each index and view."""
    schema = {}
    for kind, name, sql in store.execute("SELECT type, name, sql FROM sqlite_master").fetchall():
        schema[name] = sql
        if kind == "table":
            columns = store.execute(f"PRAGMA table_info({name})").fetchall()
            keys = {row[2:] for row in store.execute(f"PRAGMA foreign_key_list({name})")}
            schema[name] = columns, keys
    return schema


@pytest.mark.parametrize("name", SAMPLES)
def test_migrated_schema_equals_new_schema(name, tmp_path):
    path = copy_sample(name, tmp_path)
    with open_store(path) as migrated, open_store(tmp_path / "new.db") as new:
        assert describe_schema(migrated) == describe_schema(new)
        assert migrated.fetch_column("PRAGMA integrity_check") == ["ok"]
        assert migrated.fetch_column("PRAGMA foreign_key_check") == []
    assert read_version(path) == VERSION


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("is_writable", [True, False])
def test_reading_migrates_in_memory(name, is_writable, tmp_path, monkeypatch):
    path = copy_sample(name, tmp_path)
    content = path.read_bytes()
    with monkeypatch.context() as patch:
        # Root may write anywhere, so permissions cannot make the file read-only.
        patch.setattr(os, "access", lambda path, mode: is_writable)
        rows = read_rows(path, write=False)
    assert path.read_bytes() == content
    assert rows and rows == read_rows(path, write=True)


@pytest.mark.parametrize("name", [SAMPLES[0], LABELLED_PROJECT, "project-3/season.db"])
def test_interrupted_migration_leaves_old_version_whole(name, tmp_path, monkeypatch):
    path = copy_sample(name, tmp_path)
    expected_version, expected_rows = read_version(path), read_rows(path, write=False)
    for statement_number in range(10, 1000, 11):
        with interrupt_at_statement(monkeypatch, statement_number) as interrupted, open_store(path):
            pass
        if not interrupted:
            break
        assert read_version(path) == expected_version
    assert statement_number > 50
    assert read_version(path) == VERSION
    assert read_rows(path, write=True) == expected_rows


def test_migration_keeps_published_rows(tmp_path):
    lines = (STORED_DIRECTORY / "project-2-labels" / "rows.jsonl").read_text().splitlines()
    rows = read_rows(copy_sample(LABELLED_PROJECT, tmp_path), write=True)
    actual = [json.loads(json.dumps(row.to_row())) for row in rows]
    assert remove_counts(actual) == list(map(json.loads, lines))


def read_animal_labels(store):
    """Return the box, anchor box and detection's box of each current label of a single animal."""
    rows = store.execute(
        "SELECT l.box, l.anchor_box, d.box FROM labels l "
        "LEFT JOIN detections d ON d.id = l.detection_id "
        "WHERE l.replaced_by IS NULL AND NOT l.covers_file ORDER BY l.id"
    )
    return [tuple(map(unpack_box, row)) for row in rows]


@pytest.mark.parametrize(
    "version_2_change",
    [
        pytest.param("SELECT 1", id="as labelled"),
        pytest.param(
            "UPDATE answers SET box = zeroblob(32) WHERE (media, part) IN "
            "(SELECT media, part FROM labels WHERE NOT is_whole AND box IS NOT NULL)",
            id="row taken by another animal",
        ),
        pytest.param(
            "UPDATE answers SET status = NULL, box = NULL WHERE (media, part) IN "
            "(SELECT media, part FROM labels WHERE NOT is_whole); "
            "UPDATE labels SET status = 'empty', class = NULL, box = NULL WHERE NOT is_whole",
            id="false positive",
        ),
    ],
)
def test_migration_anchors_labels_to_their_detections(version_2_change, tmp_path):
    with open_store(copy_sample(LABELLED_PROJECT, tmp_path)) as store:
        expected = [(box, box) for box, _, _ in read_animal_labels(store) if box]
    assert expected
    path = copy_sample(LABELLED_PROJECT, tmp_path)
    with closing(sqlite3.connect(path)) as database:
        database.executescript(version_2_change)
    with open_store(path) as store:
        anchors = [(anchor, detected) for _, anchor, detected in read_animal_labels(store)]
    assert set(expected) <= set(anchors)
