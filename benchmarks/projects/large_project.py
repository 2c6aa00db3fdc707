"""A project of a million synthetic photos, whose detections are noisy copies of real ones."""

import csv
from pathlib import Path

import numpy as np

from benchmarks.speed.processes import time_cli
from benchmarks.tables import print_header, print_row
from fieldshot.store.connection import open_project
from fieldshot.store.serialization import pack_embedding, unpack_embeddings

_STATION_COUNT = 200
_FRAMES_PER_BURST = 3
_START_TIMESTAMP = 1_777_600_000


def write_large_project(template_path: Path, output_path: Path, photo_count: int) -> None:
    """Write a project of `photo_count` photos with the detections of the one at `template_path`.

    It is the worst case: every photo has an animal, and every burst of three is an event.
    """
    output_path.write_bytes(template_path.read_bytes())
    rng = np.random.default_rng(0)
    with open_project(output_path) as store:
        template_rows = store.execute(
            "SELECT category, confidence, motion, box, vector FROM detections JOIN embeddings "
            "ON detection_id = id WHERE rank = 0 AND confidence > 0.5 AND box IS NOT NULL"
        ).fetchall()
        embeddings = unpack_embeddings([row[4] for row in template_rows])
        for table in ("media", "cameras"):
            store.execute(f"DELETE FROM {table}")
        store.set_metadata(basis=None, roots=["/data/season"])
        for camera_id in range(1, _STATION_COUNT + 1):
            station = f"site-{camera_id:03}"
            first_media_id = (camera_id - 1) * photo_count // _STATION_COUNT + 1
            last_media_id = camera_id * photo_count // _STATION_COUNT
            media_rows, box_rows, embedding_rows = [], [], []
            for index, media_id in enumerate(range(first_media_id, last_media_id + 1)):
                path = f"season/{station}/DCIM/100RECNX/IMG_{index:04}.JPG".encode()
                burst_index, frame_index = divmod(index, _FRAMES_PER_BURST)
                timestamp = _START_TIMESTAMP + burst_index * 3600 + frame_index
                burst_id = media_id - frame_index
                digests = rng.bytes(16), rng.bytes(8)
                media_rows.append((media_id, *digests, path, camera_id, timestamp, burst_id))
                template_index = media_id % len(template_rows)
                box_rows.append((media_id, *template_rows[template_index][:4]))
                embedding = embeddings[template_index] + rng.normal(0, 0.01, embeddings.shape[1])
                embedding_rows.append((media_id, pack_embedding(embedding)))
            with store.transaction():
                store.execute("INSERT INTO cameras VALUES (?1, ?2, ?2, 1)", camera_id, station)
                store.execute_many(
                    "INSERT INTO media (id, content_digest, pixel_digest, path, camera_id, "
                    "timestamp, burst_id, absolute_path, stat_signature, first_run, "
                    "inference_config_id, capture_time, from_builtin_detector) "
                    "VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, "
                    "CAST('/data/' || ?4 AS BLOB), '912345 1777600000000000000', 1, 1, "
                    "strftime('%Y-%m-%dT%H:%M:%S', ?6, 'unixepoch'), 1)",
                    media_rows,
                )
                store.execute_many(
                    "INSERT INTO detections VALUES (?1, ?1, NULL, NULL, 0, ?2, ?3, ?4, ?5)",
                    box_rows,
                )
                store.execute_many("INSERT INTO embeddings VALUES (?, ?)", embedding_rows)


def report_large_project(template_path: Path, directory: Path, photo_count: int) -> None:
    """Print the time and peak memory of each project command on `photo_count` photos."""
    project_path, labels_path = directory / "large.db", directory / "labels.csv"
    write_large_project(template_path, project_path, photo_count)
    time_cli("classify", "--project", project_path)
    with labels_path.open("w", newline="") as stream:
        photo_path = "season/site-001/DCIM/100RECNX/IMG_0001.JPG"
        csv.writer(stream).writerows([("path", "label"), (photo_path, "a new species")])
    results_command = "results", "--project", project_path, "--out"
    commands = {
        "importing one label": ("label", "--project", project_path, labels_path),
        "rescoring": ("classify", "--project", project_path),
        "writing the events": (*results_command, directory / "events.csv", "--format", "events"),
        "writing the rows as CSV": (*results_command, directory / "rows.csv"),
    }
    print_header(f"{photo_count:,} photos", "seconds", "MB")
    for name, arguments in commands.items():
        result = time_cli(*arguments)
        print_row(name, f"{result.seconds:.1f}", f"{result.peak_memory_mb:.0f}")
    print(f"\nThe project takes {project_path.stat().st_size / photo_count:,.0f} bytes per photo.")
