"""The store's tables. Capture metadata, the model's predictions and people's labels are separate.

Paths and names are BLOBs, as they need not be valid Unicode. `serialization` encodes all BLOBs.
In the scripts, a semicolon at the end of a line separates two statements.
"""

VERSION = 4
APPLICATION_ID = int.from_bytes(b"fsht", "big")

_TABLES_SINCE_VERSION_2 = """
-- Settings and state, as JSON values.
CREATE TABLE metadata (name TEXT PRIMARY KEY, value TEXT);
CREATE TABLE classes (id INTEGER PRIMARY KEY, name BLOB UNIQUE NOT NULL);
-- The project's support file.
CREATE TABLE support_chunks (chunk_index INTEGER PRIMARY KEY, chunk BLOB NOT NULL);
-- One for each directory of photos. `is_grouped` is 0 while its bursts have to be assigned again.
CREATE TABLE cameras (
    id INTEGER PRIMARY KEY, directory TEXT UNIQUE NOT NULL, station TEXT NOT NULL,
    is_grouped INTEGER NOT NULL DEFAULT 0);
-- The encoders, options and detections file that some files were processed with.
CREATE TABLE inference_configs (
    id INTEGER PRIMARY KEY, space_id TEXT, settings TEXT, detections_source TEXT);
-- A photo or a clip. `path` is as the run was given it. `timestamp` is `capture_time` in seconds,
-- and `corrected_timestamp` is a person's. `inference_config_id` is NULL until it has been
-- processed. `displaced` is not 0 if another file has taken its path. `FileIdentity` describes
-- the digests, `capture_key` and `change_marker`. `has_explicit_station` is set by `--station`.
-- `clock_shift` is in seconds, and is added to `timestamp`. `capture_method` is Camtrap DP's term
-- for what the camera recorded: '' if it recorded none, and NULL until it is read. `read_error`
-- is why only the first part of a clip could be decoded.
CREATE TABLE media (
    id INTEGER PRIMARY KEY AUTOINCREMENT, content_digest BLOB, pixel_digest BLOB,
    absolute_path BLOB NOT NULL, path BLOB NOT NULL, stat_signature TEXT, first_run INTEGER,
    displaced INTEGER NOT NULL DEFAULT 0, inference_config_id INTEGER, camera_id INTEGER,
    capture_time TEXT, timestamp INTEGER, corrected_timestamp INTEGER, trigger_number INTEGER,
    burst_id INTEGER, frame_rate REAL, latitude REAL, longitude REAL,
    from_builtin_detector INTEGER, payload_digest BLOB, capture_key TEXT, change_marker TEXT,
    has_explicit_station INTEGER NOT NULL DEFAULT 0, clock_shift INTEGER NOT NULL DEFAULT 0,
    capture_method TEXT, read_error BLOB);
-- A photo's digests from before its metadata was rewritten, so that its old ids still find it.
CREATE TABLE previous_digests (
    content_digest BLOB PRIMARY KEY, media_id INTEGER NOT NULL REFERENCES media ON DELETE CASCADE);
-- Other files with the same content.
CREATE TABLE media_copies (
    absolute_path BLOB PRIMARY KEY, path BLOB NOT NULL, stat_signature TEXT,
    media_id INTEGER NOT NULL REFERENCES media ON DELETE CASCADE, change_marker TEXT);
-- The detector's output, including that below `min_detection`. `box` is NULL for a whole photo.
-- `rank` counts from 0 in each frame. A box that a person drew has -1, and is only an example.
CREATE TABLE detections (
    id INTEGER PRIMARY KEY, media_id INTEGER NOT NULL REFERENCES media ON DELETE CASCADE,
    frame_number INTEGER, seconds REAL, rank INTEGER, category INTEGER, confidence REAL,
    motion REAL, box BLOB);
CREATE TABLE embeddings (
    detection_id INTEGER PRIMARY KEY REFERENCES detections ON DELETE CASCADE, vector BLOB NOT NULL);
-- The model's rows. One with a NULL status is a placeholder for a label that has no prediction.
-- In an empty row, `detection_confidence` is that of the best rejected detection.
-- `class_counts` is NULL unless the row's animals have several outcomes: see `counts`.
-- `detection_classes` has a class and its confidence for each of `frame_detections`. It is NULL
-- if there is only one, and in the rows of earlier releases.
CREATE TABLE predictions (
    media_id INTEGER NOT NULL REFERENCES media ON DELETE CASCADE, row_index INTEGER NOT NULL,
    status TEXT, class_id INTEGER, confidence REAL, known REAL, count INTEGER, box BLOB,
    frame_number INTEGER, seconds REAL, top_classes BLOB, frame_detections BLOB, frame_time TEXT,
    error BLOB, detection_confidence REAL, class_counts TEXT, detection_classes BLOB,
    PRIMARY KEY (media_id, row_index)) WITHOUT ROWID;
-- Bursts whose predictions are out of date.
CREATE TABLE pending_bursts (burst_id INTEGER PRIMARY KEY);
-- Each import of labels, and each action in the review app.
CREATE TABLE decisions (
    id INTEGER PRIMARY KEY AUTOINCREMENT, created_at TEXT NOT NULL, source BLOB NOT NULL,
    is_undone INTEGER NOT NULL DEFAULT 0);
-- Every label ever given. One that `covers_file` hides all of the file's unlabelled rows.
-- `replaced_by` is NULL while it is current, and then a later decision, or 0 after an undo.
-- `anchor_box`, `frame_number` and `anchor_class_id` are those of the prediction that it was given
-- for, and identify its subject. `box` differs from `anchor_box` if the person drew it or removed
-- it. `detection_id` is the subject's current detection. See `label_binding`.
CREATE TABLE labels (
    id INTEGER PRIMARY KEY, decision_id INTEGER NOT NULL REFERENCES decisions,
    media_id INTEGER NOT NULL REFERENCES media, row_index INTEGER NOT NULL, status TEXT NOT NULL,
    class_id INTEGER, count INTEGER, box BLOB, frame_number INTEGER, seconds REAL,
    covers_file INTEGER NOT NULL, replaced_by INTEGER, anchor_box BLOB, anchor_class_id INTEGER,
    detection_id INTEGER REFERENCES detections ON DELETE SET NULL, class_counts TEXT);
-- The decisions that were spot checks, each with the fraction of its rows that were wrong.
CREATE TABLE spot_checks (
    decision_id INTEGER PRIMARY KEY REFERENCES decisions, error_fraction REAL NOT NULL);
-- The decisions that renamed a class. They also apply to the support set's classes.
CREATE TABLE class_renames (
    decision_id INTEGER PRIMARY KEY REFERENCES decisions, old_class_id INTEGER NOT NULL,
    new_class_id INTEGER NOT NULL)
"""

TABLES_SINCE_VERSION_4 = """
-- Each import of a table. `table_path` is relative to the store's directory. `decision_id` is
-- NULL if it changed nothing.
CREATE TABLE table_imports (
    id INTEGER PRIMARY KEY AUTOINCREMENT, table_path BLOB NOT NULL,
    decision_id INTEGER REFERENCES decisions);
-- The rows that differed from the table's previous state, with their values as JSON.
-- `is_applied` is 0 for one that only repeated another table.
CREATE TABLE imported_rows (
    import_id INTEGER NOT NULL REFERENCES table_imports,
    media_id INTEGER NOT NULL REFERENCES media ON DELETE CASCADE,
    row_key TEXT NOT NULL, row_values TEXT NOT NULL, is_applied INTEGER NOT NULL);
-- The review app's undo history. `request_id` is chosen by the page, so that a retry is harmless.
-- `decision_id` is NULL if nothing changed. `state` is 'done', 'undone', or 'discarded' once it
-- cannot be redone. `request` is the JSON that a redo applies again.
CREATE TABLE review_actions (
    id INTEGER PRIMARY KEY AUTOINCREMENT, request_id TEXT UNIQUE NOT NULL,
    decision_id INTEGER REFERENCES decisions, state TEXT NOT NULL, request TEXT NOT NULL)
"""
TABLES = f"{_TABLES_SINCE_VERSION_2};\n{TABLES_SINCE_VERSION_4}"

# These hold no data, so a migration drops them and creates them again.
INDEXES_AND_VIEWS = """
CREATE INDEX media_by_content_digest ON media (content_digest, first_run);
CREATE INDEX media_by_payload_digest ON media (payload_digest, capture_key);
CREATE INDEX media_by_pixel_digest ON media (pixel_digest) WHERE pixel_digest IS NOT NULL;
CREATE INDEX media_by_absolute_path ON media (absolute_path);
CREATE INDEX media_by_path ON media (path);
CREATE INDEX media_by_burst ON media (burst_id);
CREATE INDEX media_by_camera ON media (camera_id, timestamp);
CREATE INDEX previous_digests_by_media ON previous_digests (media_id);
CREATE INDEX media_copies_by_media ON media_copies (media_id);
CREATE INDEX media_copies_by_path ON media_copies (path);
CREATE INDEX detections_by_media ON detections (media_id);
CREATE INDEX labels_by_media ON labels (media_id);
CREATE INDEX labels_by_decision ON labels (decision_id);
CREATE INDEX labels_by_detection ON labels (detection_id) WHERE detection_id IS NOT NULL;
CREATE UNIQUE INDEX current_labels ON labels (media_id, row_index) WHERE replaced_by IS NULL;
CREATE INDEX imported_rows_by_media ON imported_rows (media_id);
CREATE TRIGGER regroup_retimed_media AFTER UPDATE OF timestamp, corrected_timestamp, clock_shift
ON media BEGIN UPDATE cameras SET is_grouped = 0 WHERE id = new.camera_id; END;
-- The rows as they are published: a person's label in place of the model's prediction.
CREATE VIEW published_rows AS
SELECT p.media_id, p.row_index, l.id IS NOT NULL AS verified,
    coalesce(l.status, p.status) AS status,
    CASE WHEN l.id IS NULL THEN p.class_id ELSE l.class_id END AS class_id,
    CASE WHEN l.id IS NULL THEN p.confidence WHEN l.class_id THEN 1.0 END AS confidence,
    CASE WHEN l.id IS NULL THEN p.known WHEN l.class_id THEN 1.0
        WHEN l.status = 'unknown' THEN 0.0 END AS known,
    CASE WHEN l.id IS NULL THEN p.count ELSE l.count END AS count,
    CASE WHEN l.id IS NULL THEN p.box ELSE l.box END AS box,
    CASE WHEN l.id IS NULL THEN p.frame_number ELSE l.frame_number END AS frame_number,
    CASE WHEN l.id IS NULL THEN p.seconds ELSE l.seconds END AS seconds,
    CASE WHEN l.id IS NULL THEN p.error END AS error,
    CASE WHEN l.id IS NULL THEN p.box ELSE l.anchor_box END AS anchor_box,
    CASE WHEN l.id IS NULL THEN p.class_id ELSE l.anchor_class_id END AS anchor_class_id,
    CASE WHEN l.id IS NULL THEN p.class_counts ELSE l.class_counts END AS class_counts,
    l.covers_file, l.detection_id, p.detection_classes,
    p.top_classes, p.frame_detections, p.frame_time, p.detection_confidence
FROM predictions p
LEFT JOIN labels l ON l.media_id = p.media_id AND l.row_index = p.row_index
    AND l.replaced_by IS NULL
WHERE l.id IS NOT NULL OR p.status IS NOT NULL AND NOT EXISTS (
    SELECT 1 FROM labels WHERE media_id = p.media_id AND replaced_by IS NULL AND covers_file)
"""

# For queries with `media m`: the capture time in seconds, corrected or shifted.
ADJUSTED_TIMESTAMP_SQL = "coalesce(m.corrected_timestamp, m.timestamp + m.clock_shift)"
