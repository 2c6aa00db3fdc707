"""Edge cases of real memory cards and disks, through the command line and the API."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import filelock
import psutil
import pytest

import fieldshot
from fieldshot.outputs.class_directories import ClassDirectoryWriter
from fieldshot.runtime.models.encoder import Encoder
from fieldshot.runtime.support.file import read_support
from fieldshot.runtime.types import Prediction
from tests.helpers import run_cli, run_failing_cli
from tests.sample_media import write_clip, write_photo

WADER = "Pink Wader"


def test_run_reports_skipped_files_and_unplugged_disk(support, tmp_path):
    write_photo(tmp_path / "card/1.jpg", WADER, "1970:01:01 00:00:09")
    write_clip(tmp_path / "card/2.mp4", [WADER])
    (tmp_path / "card/log.txt").touch()
    (tmp_path / "card/camB").symlink_to(tmp_path / "unplugged")
    result = run_cli("classify", "--support", support, "--query", tmp_path / "card", status=1)
    assert "camB" in result.stdout and "unplugged, which cannot be reached" in result.stdout
    for line in ("1 file(s) have no capture time", "Skipped 1 video(s)", "log.txt"):
        assert line in result.stderr

    project = fieldshot.Project(tmp_path / "p.db")
    summary = project.classify(tmp_path / "card", support=support)
    assert (summary.classes, summary.unreadable, summary.untimed) == ({WADER: 2}, 1, 1)
    write_photo(tmp_path / "unplugged/3.jpg", WADER, seed=3)
    summary = project.classify(tmp_path / "card")
    assert (summary.classes, summary.unreadable) == ({WADER: 3}, 0)

    (support / "Heron").symlink_to(tmp_path / "gone")
    with pytest.raises(fieldshot.FieldshotError, match="Heron is a link to"):
        fieldshot.Classifier(support)


def test_project_remembers_no_video_option(project):
    write_clip(Path("season/camB/8.mp4"), [WADER])
    for options in ({"video": False}, {}):
        assert project.classify("season", **options).skipped == {"video": ["season/camB/8.mp4"]}


def test_repeated_options_accumulate_or_are_rejected(support, tmp_path):
    for seed, path in enumerate(["a/PINK  WADER", "b/Heron", "c", "d"]):
        write_photo(tmp_path / path / "1.jpg", WADER, seed=20 + seed)
    extra_arguments = ["--add", "a", "--add", "b", "--other", "c", "--other", "d"]
    result = run_cli("enroll", "--support", support, "--out", "s", *extra_arguments, cwd=tmp_path)
    assert "to the class 'Pink Wader'" in result.stderr
    saved = read_support(tmp_path / "s")
    assert saved.photo_counts[WADER] == saved.photo_counts["Blue Longtail"] + 1
    assert (saved.photo_counts["Heron"], len(saved.labels), list(saved.classes).count(-1)) == (
        1,
        5,
        2,
    )
    repeated_option = "--detections", "a.json", "--detections=b.json"
    assert "--detections may be given only once" in run_failing_cli("classify", *repeated_option)


def test_class_directories_avoid_reserved_and_colliding_names(model, tmp_path, caplog):
    labels = ["fox", "Fox", "CON", "nul.txt", "Condor", "é" * 200]
    photo = str(write_photo(tmp_path / "card/1.jpg", WADER))
    with ClassDirectoryWriter(
        tmp_path / "sorted", [tmp_path / "card"], labels, link=True
    ) as writer:
        writer.add_file([Prediction(photo, label, status="named") for label in labels])
    names = sorted(path.name for path in (tmp_path / "sorted").iterdir())
    assert names == ["%43ON", "%6Eul.txt", "Condor", "Fox", "fox (2)", "é" * 120 + "~"]
    fieldshot.Classifier({"fox": photo, "Fox": photo})
    assert "two classes" in caplog.text


def test_detections_file_positions_are_written_only_with_gps(classifier, card_directory, tmp_path):
    document = json.loads((boxes_path := tmp_path / "boxes.json").read_text())
    document["images"][0] |= {"exif_metadata": {"GPSInfo": "-33.86"}, "latitude": -33.86, "a": 1}
    document["images"][0]["detections"][0]["site"] = {"lat": -33.86}
    boxes_path.write_text(json.dumps(document))
    for gps in (False, True):
        classifier.write(
            card_directory, results_path := tmp_path / f"{gps}.json", detections=boxes_path, gps=gps
        )
        assert results_path.read_text().count("33.86") == 3 * gps
        assert '"a": 1' in results_path.read_text()


def test_positions_need_no_inference_and_reach_every_format(project, classifier, monkeypatch):
    list(classifier.classify("season"))
    monkeypatch.setattr(Encoder, "embed_batch", None)
    assert {row.latitude for row in classifier.classify("season", gps=True)} == {-33.86}
    project.classify(gps=True)
    project.classify("season")
    for format in ("table", "csv", "jsonl", "megadetector"):
        classifier.write("season", f"run.{format}", format=format, gps=True)
        project.write(f"project.{format}", format=format, gps=True)
        project.write(f"private.{format}", format=format)
        counts = [
            Path(f"{stem}.{format}").read_text().count("-33.86")
            for stem in ("run", "project", "private")
        ]
        assert counts == [7, 7, 0]


def test_corrupt_cache_entry_is_recomputed(support, query, model, tmp_path, monkeypatch):
    monkeypatch.setenv("FIELDSHOT_CACHE", str(tmp_path))
    classifier = fieldshot.Classifier(support, model=model.bundle.directory)
    expected = list(classifier.classify(query))
    with closing(sqlite3.connect(tmp_path / "embeddings.sqlite")) as cache, cache:
        for key, value in cache.execute("SELECT * FROM embeddings").fetchall():
            damaged = value[:1000] + b"\xff" * 512 + value[1512:]
            cache.execute("UPDATE embeddings SET embedding = ? WHERE key = ?", (damaged, key))
    assert list(classifier.classify(query)) == expected


def test_lock_failure_names_network_share(classifier, query, tmp_path, monkeypatch):
    def raise_timeout(lock, **_):
        raise filelock.Timeout(lock.lock_file)

    fake_mounts = [
        SimpleNamespace(mountpoint="/", fstype="ext4"),
        SimpleNamespace(mountpoint=str(tmp_path / "share"), fstype="cifs"),
    ]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: fake_mounts)
    monkeypatch.setattr(filelock.FileLock, "acquire", raise_timeout)
    with pytest.raises(fieldshot.FieldshotError, match=r"network share \(cifs\)"):
        classifier.write(query, tmp_path / "share/a.csv")
    with pytest.raises(fieldshot.FieldshotError, match=r"is writing \S+a.csv$"):
        classifier.write(query, tmp_path / "a.csv")
