"""Runs with `--out`: resuming from the journal, overwriting, and keeping corrections."""

import json
import os
import resource
import shutil
import signal
import subprocess
import time
from contextlib import suppress

import pytest

import fieldshot
from fieldshot.api.jobs import plan_job
from fieldshot.runtime.base import files
from fieldshot.runtime.base.defaults import FORMATS
from fieldshot.runtime.media.frame import LoadedFrame
from fieldshot.runtime.options import InferenceOptions
from fieldshot.runtime.pipeline import InferencePipeline
from fieldshot.store.connection import acquire_run_lock, get_journal_path, open_store
from tests.helpers import (
    build_cli_command,
    edit_csv,
    interrupt_at_statement,
    read_csv,
    run_cli,
    run_failing_cli,
)
from tests.sample_media import write_photo


@pytest.fixture
def embedded_paths(monkeypatch):
    """The paths that reach the pipeline, whether or not their embeddings are cached."""
    paths, predict_frames = [], InferencePipeline.predict_frames

    def record_path(frame):
        paths.append(frame.media.path)
        return frame

    def predict_recorded_frames(self, frames):
        return predict_frames(self, map(record_path, frames))

    monkeypatch.setattr(InferencePipeline, "predict_frames", predict_recorded_frames)
    return paths


@pytest.mark.parametrize("output_format", FORMATS)
def test_interrupted_run_resumes_to_identical_file(
    classifier, query, tmp_path, monkeypatch, embedded_paths, output_format
):
    classifier.write(query, tmp_path / "whole", format=output_format)
    statement_number = 0
    while True:
        results_path = tmp_path / str(statement_number := statement_number + 7)
        with interrupt_at_statement(monkeypatch, statement_number) as interrupted:
            classifier.write(query, results_path, format=output_format)
        if not interrupted:
            break
        with open_store(get_journal_path(results_path)) as store:
            done_count = store.fetch_scalar("SELECT count(*) FROM media WHERE inference_config_id")
        embedded_paths.clear()
        classifier.write(query, results_path, format=output_format, resume=True)
        assert results_path.read_bytes() == (tmp_path / "whole").read_bytes()
        assert len(embedded_paths) == 8 - done_count
    assert statement_number > 100


def test_run_resumes_after_kill_and_full_disk(support, query, tmp_path):
    for index in range(250):
        (query / f"{index}.jpg").symlink_to("pink-wader-3.jpg")
    arguments = ["classify", "--support", support, "--query", query, "--out"]
    run_cli(*arguments, tmp_path / "whole.csv")
    results_path = tmp_path / "rows.csv"

    def count_stored_rows():
        with (
            suppress(fieldshot.FieldshotError),
            open_store(get_journal_path(results_path), write=False) as store,
        ):
            return store.fetch_scalar("SELECT count(*) FROM predictions")
        return 0

    with subprocess.Popen(build_cli_command(*arguments, results_path, "--no-cache")) as process:
        while process.poll() is None:
            if count_stored_rows() > 20:
                process.kill()
            time.sleep(0.005)
    assert process.returncode == -signal.SIGKILL and not results_path.exists()
    assert "--resume" in run_failing_cli(*arguments, results_path)
    assert 0 < count_stored_rows() < 258

    def limit_file_size():
        resource.setrlimit(
            resource.RLIMIT_FSIZE, (get_journal_path(results_path).stat().st_size,) * 2
        )

    resume_command = build_cli_command(*arguments, results_path, "--resume")
    result = subprocess.run(
        resume_command, preexec_fn=limit_file_size, capture_output=True, text=True
    )
    assert result.returncode == 2 and "Traceback" not in result.stderr
    assert "258 named, 0 none of these" in run_cli(*arguments, results_path, "--resume").stderr
    assert results_path.read_bytes() == (tmp_path / "whole.csv").read_bytes()


def test_resume_retries_unreadable_and_detects_replaced_files(
    classifier, query, tmp_path, embedded_paths
):
    results_path, photos = tmp_path / "rows.jsonl", sorted(query.iterdir())
    classifier.write(query, tmp_path / "whole.jsonl")
    photos[3].rename(tmp_path / "away")
    photos[3].symlink_to("nowhere")
    assert classifier.write(query, results_path).unreadable == 1
    (tmp_path / "away").replace(photos[3])
    embedded_paths.clear()
    assert classifier.write(query, results_path, resume=True).unreadable == 0
    assert embedded_paths == [str(photos[3])]
    assert results_path.read_bytes() == (tmp_path / "whole.jsonl").read_bytes()
    shutil.copyfile(photos[0], photos[7])
    photos[1].unlink()
    summary = classifier.write(query, results_path, resume=True)
    assert (summary.classes["Blue Longtail"], sum(summary.classes.values())) == (3, 8)


def test_resume_rejects_changed_settings_and_edited_results(
    classifier, support, query, tmp_path, small_bundles
):
    results_path = tmp_path / "rows.jsonl"
    classifier.write(query, results_path)
    previous = results_path.read_bytes()
    assert fieldshot.Classifier(support).write(query, results_path, resume=True).classes
    with pytest.raises(fieldshot.FieldshotError, match="its top-k"):
        classifier.write(query, results_path, resume=True, top_k=1)
    with pytest.raises(fieldshot.FieldshotError, match="its model"):
        fieldshot.Classifier(support, model=small_bundles["esmc"]).write(
            query, results_path, resume=True
        )
    shutil.copy(query / "pink-wader-3.jpg", support / "Pink Wader" / "pink-wader-0.jpg")
    with pytest.raises(fieldshot.FieldshotError, match="its support set"):
        fieldshot.Classifier(support).write(query, results_path, resume=True)
    with (
        acquire_run_lock(results_path),
        pytest.raises(fieldshot.FieldshotError, match="another process"),
    ):
        classifier.write(query, results_path, resume=True)
    assert results_path.read_bytes() == previous
    results_path.write_text("corrected by hand")
    with pytest.raises(fieldshot.FieldshotError, match="has been changed"):
        classifier.write(query, results_path, resume=True)
    get_journal_path(results_path).unlink()
    with pytest.raises(fieldshot.FieldshotError, match="already exists"):
        classifier.write(query, results_path, resume=True)
    assert results_path.read_text() == "corrected by hand"


def test_run_closes_files_and_keeps_non_unicode_names(classifier, query, tmp_path):
    (query / "pink-wader-3.jpg").rename(query / os.fsdecode(b"\xff\n.jpg"))
    classifier.write(query, tmp_path / "first.jsonl")
    previous = len(os.listdir("/dev/fd"))
    classifier.write(query, tmp_path / "rows.jsonl")
    assert len(os.listdir("/dev/fd")) <= previous
    paths = [
        json.loads(line)["path"] for line in (tmp_path / "rows.jsonl").read_text().splitlines()
    ]
    assert paths == sorted(map(str, query.iterdir()))


def test_overwrite_keeps_corrections_and_backup(support, query, tmp_path):
    results_path = tmp_path / "rows.csv"
    fieldshot.Classifier(support).write(query, results_path)
    edit_csv(results_path, {"pink-wader-3.jpg": {"label": "Heron", "time": "2026-05-01 06:00"}})
    edited = results_path.read_bytes()
    (support / "Blue Longtail").rename(support / "Magpie")
    query, classifier = query.rename(tmp_path / "moved"), fieldshot.Classifier(support)
    for _ in range(2):
        assert classifier.write(query, results_path, overwrite=True).classes["Magpie"] == 2
        (row,) = (row for row in read_csv(results_path) if row["verified"])
        assert (row["label"], row["time"]) == ("Heron", "2026-05-01 06:00:00")
        assert row["path"] == str(query / "pink-wader-3.jpg")
    assert [path.read_bytes() for path in tmp_path.glob("rows.edited*")] == [edited]
    # The file itself says which labels are a person's.
    get_journal_path(results_path).unlink()
    assert classifier.write(query, results_path, overwrite=True).classes["Heron"] == 1


def test_moved_directory_keeps_one_row_per_photo(classifier, query, tmp_path, embedded_paths):
    classifier.write(query, results_path := tmp_path / "rows.csv")
    moved = shutil.copytree(query, tmp_path / "moved", copy_function=shutil.copy)
    embedded_paths.clear()
    classifier.write(moved, results_path, resume=True)
    assert [row["path"] for row in read_csv(results_path)] == sorted(map(str, moved.iterdir()))
    assert embedded_paths == []


def test_second_card_at_same_mount_keeps_all_rows(classifier, tmp_path):
    card_path, results_path = tmp_path / "card", tmp_path / "rows.csv"
    for label, count in (("Pink Wader", 4), ("Blue Longtail", 2)):
        shutil.rmtree(card_path, ignore_errors=True)
        for index in range(count):
            write_photo(card_path / f"{index}.jpg", label, seed=index + 5)
        summary = classifier.write(card_path, results_path, resume=True, min_known=0)
    assert summary.classes == {"Pink Wader": 4, "Blue Longtail": 2}


def test_resume_from_other_working_directory_gives_identical_file(
    classifier, card_directory, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    classifier.write("card", "rows.json", detections="boxes.json")
    expected = (tmp_path / "rows.json").read_bytes()
    monkeypatch.chdir(card_directory)
    classifier.write(".", "../rows.json", detections="../boxes.json", resume=True)
    assert (tmp_path / "rows.json").read_bytes() == expected


@pytest.mark.parametrize("has_journal", [True, False])
def test_disconnected_disk_during_overwrite_loses_no_rows(classifier, query, tmp_path, has_journal):
    classifier.write(query, results_path := tmp_path / "rows.csv")
    if not has_journal:
        get_journal_path(results_path).unlink()
    expected = results_path.read_bytes()
    with plan_job([query], results_path, InferenceOptions(), overwrite=True) as job:
        query.rename(tmp_path / "pulled")
        with pytest.raises(fieldshot.FieldshotError, match=r"8 photo.s. cannot be reached"):
            classifier.run(job)
    assert results_path.read_bytes() == expected
    (tmp_path / "pulled").rename(query)
    classifier.write(query, results_path, resume=True)
    assert results_path.read_bytes() == expected
    (query / "pink-wader-3.jpg").unlink()
    (query / "pink-wader-3.jpg").symlink_to("a disk that is not there")
    classifier.write(query, results_path, resume=True)
    assert results_path.read_bytes() == expected


def test_second_run_is_rejected_before_model_loads(support, query, tmp_path):
    with plan_job([query], results_path := tmp_path / "rows.csv", InferenceOptions()):
        arguments = ["classify", "--support", support, "--query", query, "--out", results_path]
        assert "another process" in run_failing_cli(*arguments, "--overwrite")
    assert not list(tmp_path.glob(".*"))


def test_cached_photos_are_not_read_for_other_results_file(
    classifier, query, tmp_path, monkeypatch
):
    monkeypatch.setattr(files, "_SETTLED_NANOSECONDS", 0)
    classifier.write(query, tmp_path / "first.csv")
    monkeypatch.setattr(LoadedFrame, "open_stream", None)
    for name in ("first.csv", "second.csv"):
        assert sum(classifier.write(query, tmp_path / name, overwrite=True).classes.values()) == 8


def test_unreadable_edited_file_is_backed_up(classifier, query, tmp_path, caplog):
    (results_path := tmp_path / "rows.csv").write_bytes(
        edited := "path,label\na.jpg,Héron".encode("cp1252")
    )
    classifier.write(query, results_path, overwrite=True)
    assert (tmp_path / "rows.edited-1.csv").read_bytes() == edited and "not UTF-8" in caplog.text
