"""Creating the schema of a new store, and migrating the stores of earlier releases.

Version 1 is a journal with each file's rows as JSON. Version 2 is a project or a journal with
the tables of version 3 under other names, and with labels that are keyed by row index alone.
Version 3 lacks some columns and tables of version 4, among them the payload digests.
"""

import json

from fieldshot.runtime.types import Prediction
from fieldshot.store.database import Store
from fieldshot.store.inference_configs import add_journal_config, get_latest_config_id
from fieldshot.store.label_binding import bind_identical_detections
from fieldshot.store.predictions import save_file_predictions
from fieldshot.store.schema import (
    APPLICATION_ID,
    INDEXES_AND_VIEWS,
    TABLES,
    TABLES_SINCE_VERSION_4,
    VERSION,
)

_VERSION_2_TABLE_RENAMES = {
    "facts": "metadata",
    "support": "support_chunks",
    "looks": "inference_configs",
    "former_contents": "previous_digests",
    "copies": "media_copies",
    "boxes": "detections",
    "answers": "predictions",
    "pending": "pending_bursts",
    "renamings": "class_renames",
}
# By the table's new name.
_VERSION_2_COLUMN_RENAMES = {
    "support_chunks": {"part": "chunk_index", "bytes": "chunk"},
    "cameras": {"folder": "directory", "shift": "clock_shift"},
    "inference_configs": {"space": "space_id", "detections": "detections_source"},
    "media": {
        "content": "content_digest",
        "pixels": "pixel_digest",
        "place": "absolute_path",
        "stamp": "stat_signature",
        "run": "first_run",
        "look": "inference_config_id",
        "camera": "camera_id",
        "time": "capture_time",
        "moment": "timestamp",
        "corrected": "corrected_timestamp",
        "trigger": "trigger_number",
        "burst": "burst_id",
        "by_finder": "from_builtin_detector",
    },
    "previous_digests": {"content": "content_digest", "media": "media_id"},
    "media_copies": {"place": "absolute_path", "stamp": "stat_signature", "media": "media_id"},
    "detections": {"media": "media_id", "frame": "frame_number"},
    "embeddings": {"box": "detection_id"},
    "predictions": {
        "media": "media_id",
        "part": "row_index",
        "class": "class_id",
        "frame": "frame_number",
        "top": "top_classes",
        "detections": "frame_detections",
        "time": "frame_time",
        "found": "detection_confidence",
    },
    "pending_bursts": {"burst": "burst_id"},
    "decisions": {"made": "created_at"},
    "labels": {
        "decision": "decision_id",
        "media": "media_id",
        "part": "row_index",
        "class": "class_id",
        "frame": "frame_number",
        "is_whole": "covers_file",
    },
    "spot_checks": {"decision": "decision_id", "wrong": "error_fraction"},
    "class_renames": {"decision": "decision_id", "old": "old_class_id", "new": "new_class_id"},
}
_VERSION_3_LABEL_COLUMNS = (
    "anchor_box BLOB",
    "anchor_class_id INTEGER",
    "detection_id INTEGER REFERENCES detections ON DELETE SET NULL",
)

# The next run that reaches a file reads it, and fills in its payload digest and change marker.
_VERSION_3_TO_4_SCRIPT = """
ALTER TABLE media ADD COLUMN payload_digest BLOB;
ALTER TABLE media ADD COLUMN capture_key TEXT;
ALTER TABLE media ADD COLUMN change_marker TEXT;
ALTER TABLE media ADD COLUMN has_explicit_station INTEGER NOT NULL DEFAULT 0;
ALTER TABLE media ADD COLUMN clock_shift INTEGER NOT NULL DEFAULT 0;
ALTER TABLE media ADD COLUMN capture_method TEXT;
ALTER TABLE media ADD COLUMN read_error BLOB;
ALTER TABLE predictions ADD COLUMN class_counts TEXT;
ALTER TABLE predictions ADD COLUMN detection_classes BLOB;
ALTER TABLE labels ADD COLUMN class_counts TEXT;
ALTER TABLE media_copies ADD COLUMN change_marker TEXT;
UPDATE media SET
    clock_shift = coalesce((SELECT c.clock_shift FROM cameras c WHERE c.id = media.camera_id), 0),
    capture_key = CASE WHEN pixel_digest IS NOT NULL
        THEN coalesce(capture_time, '') || ' ' || coalesce(trigger_number, '') END;
CREATE TABLE new_cameras (
    id INTEGER PRIMARY KEY, directory TEXT UNIQUE NOT NULL, station TEXT NOT NULL,
    is_grouped INTEGER NOT NULL DEFAULT 0);
INSERT INTO new_cameras SELECT id, directory, station, 0 FROM cameras;
DROP TABLE cameras;
ALTER TABLE new_cameras RENAME TO cameras
"""

# A label of version 2 has a copy of its row's box, unless it was drawn or the label is "empty".
_LABELLED_PREDICTION_SQL = """FROM predictions p WHERE p.media_id = labels.media_id
    AND p.row_index = labels.row_index AND p.status IS NOT NULL"""
_FRAME_DETECTIONS_SQL = """FROM detections d WHERE d.media_id = labels.media_id
    AND d.frame_number IS labels.frame_number AND d.rank >= 0"""
_SET_ANCHORS_STATEMENT = f"""
UPDATE labels SET anchor_class_id = (SELECT p.class_id {_LABELLED_PREDICTION_SQL}),
anchor_box = CASE
    -- A journal stores no detections, and has no drawn boxes.
    WHEN box IS NOT NULL AND (NOT EXISTS (SELECT 1 FROM cameras)
        OR box IN (SELECT d.box {_FRAME_DETECTIONS_SQL})) THEN box
    -- A false positive has lost its prediction. Its row index was the rank of its detection.
    WHEN status = 'empty' AND NOT covers_file THEN coalesce(
        (SELECT p.box {_LABELLED_PREDICTION_SQL} AND p.frame_number IS labels.frame_number),
        (SELECT d.box {_FRAME_DETECTIONS_SQL} AND d.rank = labels.row_index))
    WHEN EXISTS (SELECT 1 {_LABELLED_PREDICTION_SQL})
        THEN (SELECT p.box {_LABELLED_PREDICTION_SQL} AND p.frame_number IS labels.frame_number)
    ELSE box END
"""


def migrate_store(store: Store, version: int) -> None:
    """Bring a store from `version`, which is 0 for a new file, to the current one, atomically."""
    with store.transaction():
        if version == 0:
            _execute_script(store, TABLES)
            _execute_script(store, INDEXES_AND_VIEWS)
        elif version == 1:
            _migrate_version_1(store)
        else:
            _migrate_tables(store, version)
        store.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        store.execute(f"PRAGMA user_version = {VERSION}")


def _migrate_version_1(store: Store) -> None:
    """Convert a journal that identified each file by its path, size and modification time."""
    _execute_script(store, TABLES)
    _execute_script(store, INDEXES_AND_VIEWS)
    store.execute("INSERT INTO metadata SELECT name, value FROM facts")
    add_journal_config(store)
    config_id = get_latest_config_id(store)
    for absolute_path, path, state, rows in store.execute(
        "SELECT place, path, done, rows FROM files"
    ):
        # The state of a file that is done is its stat signature.
        signature = None if state in ("stale", "gone") else state
        media_id = store.insert_row(
            "INSERT INTO media (absolute_path, path, stat_signature, first_run) "
            "VALUES (?, ?, ?, 0)",
            absolute_path,
            path,
            signature,
        )
        predictions = list(map(Prediction.from_row, json.loads(rows)))
        save_file_predictions(store, media_id, predictions, config_id if signature else None)
    store.execute("DROP TABLE files")
    store.execute("DROP TABLE facts")


def _migrate_tables(store: Store, version: int) -> None:
    """Alter the tables of `version` 2 or 3 in place, and give the labels of version 2 anchors."""
    for kind, name in store.execute(
        "SELECT type, name FROM sqlite_master WHERE type != 'table' AND sql IS NOT NULL"
    ).fetchall():
        store.execute(f'DROP {kind} "{name}"')
    if version == 2:
        _alter_version_2_tables(store)
    _execute_script(store, _VERSION_3_TO_4_SCRIPT)
    _execute_script(store, TABLES_SINCE_VERSION_4)
    _execute_script(store, INDEXES_AND_VIEWS)
    if version == 2:
        store.execute(_SET_ANCHORS_STATEMENT)
        bind_identical_detections(store, store.fetch_column("SELECT DISTINCT media_id FROM labels"))


def _alter_version_2_tables(store: Store) -> None:
    """Give the tables the names and columns of version 3, which copies no rows."""
    for old_name, new_name in _VERSION_2_TABLE_RENAMES.items():
        store.execute(f"ALTER TABLE {old_name} RENAME TO {new_name}")
    for table, renames in _VERSION_2_COLUMN_RENAMES.items():
        for old_name, new_name in renames.items():
            store.execute(f'ALTER TABLE {table} RENAME COLUMN "{old_name}" TO {new_name}')
    for definition in _VERSION_3_LABEL_COLUMNS:
        store.execute(f"ALTER TABLE labels ADD COLUMN {definition}")


def _execute_script(store: Store, script: str) -> None:
    # `executescript` would commit the open transaction.
    for statement in script.split(";\n"):
        store.execute(statement)
