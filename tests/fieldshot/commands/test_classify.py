"""Tests of `fieldshot classify` without a project."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from PIL import Image

from fieldshot.runtime.models.bundle import SEEN_CLASSES
from tests.helpers import (
    SHARED_DIRECTORY,
    build_cli_command,
    is_correct,
    requires_shared_data,
    run_classify,
    run_cli,
    run_failing_cli,
)


def test_rows_have_documented_fields(support, query):
    rows = run_classify(support, query)
    assert [row["path"] for row in rows] == sorted(map(str, query.iterdir()))
    for row in rows:
        assert list(row) == [
            "path",
            "label",
            "confidence",
            "known",
            "top",
            "error",
            "status",
            "count",
            "counts",
        ]
        assert is_correct(row)
        assert row["top"][0] == {"label": row["label"], "confidence": row["confidence"]}
        confidences = [candidate["confidence"] for candidate in row["top"]]
        assert confidences == sorted(confidences, reverse=True)
        assert sum(confidences) == pytest.approx(1, abs=1e-4)
        assert 0.5 < row["known"] <= 1
        assert (row["error"], row["status"]) == (None, "named")


def test_row_is_independent_of_batch(support, query):
    rows = run_classify(support, query)
    assert run_classify(support, rows[5]["path"], "--no-cache") == [rows[5]]
    batch_rows = run_classify(support, rows[6]["path"], "--query", rows[1]["path"], rows[6]["path"])
    assert batch_rows == [rows[1], rows[6]]


def test_unreadable_queries_yield_error_rows_and_exit_status_1(support, query):
    content = next(query.iterdir()).read_bytes()
    (query / "a-cut.jpg").write_bytes(content[: len(content) // 3])
    (query / "a-empty.JPG").touch()
    (query / "a-gone.jpg").symlink_to("nowhere")
    os.mkfifo(query / "a-pipe.jpg")
    (query / "a-text.png").write_text("not a photo")
    rows = run_classify(support, query, status=1)
    causes = ["truncated", "empty", "a link to nowhere", "not a regular file", "not a JPEG"]
    for row, cause in zip(rows[:5], causes, strict=True):
        assert cause in row["error"]
        assert (row["label"], row["top"], row["status"]) == (None, [], "error")
    assert sum(map(is_correct, rows)) == 8


def test_out_of_distribution_photo_is_unknown_unless_min_known_is_zero(support, tmp_path):
    Image.effect_noise((300, 300), 90).save(tmp_path / "noise.png")
    (row,) = run_classify(support, tmp_path / "noise.png", "--top-k", 2)
    assert (row["label"], row["error"], len(row["top"])) == (None, None, 2)
    assert row["status"] == "unknown"
    (row,) = run_classify(support, tmp_path / "noise.png", "--min-known", 0)
    assert row["label"] == row["top"][0]["label"]


def test_labels_equal_directory_names(support, query):
    names = ["007", "=cmd|' x'", "Ñandú, común ", "丹頂鶴"]
    for directory, name in zip(sorted(support.iterdir()), names, strict=True):
        directory.rename(support / name)
    assert [row["label"] for row in run_classify(support, query)][::2] == names


def test_table_escapes_unprintable_names(support, query):
    (support / "Pink Wader").rename(support / "鶴\x1b[2J")
    (query / "pink-wader-3.jpg").rename(query / os.fsdecode(b"two\nlines\xff.JPG"))
    table = run_cli(
        "classify", "--support", support, "--query", query, PYTHONIOENCODING="ascii"
    ).stdout
    assert len(table.splitlines()) == 9
    assert r"two\nlines\udcff.JPG" in table
    assert r"\u9db4\x1b[2J" in table
    assert all(os.path.exists(row["path"]) for row in run_classify(support, query))


def test_support_may_be_imbalanced_and_nested(support, query):
    for photo in sorted((support / "Pink Wader").iterdir())[1:]:
        photo.unlink()
    (support / "Blue Longtail").rename(support.parent / "May")
    (support / "Blue Longtail" / "2026").mkdir(parents=True)
    (support.parent / "May").rename(support / "Blue Longtail" / "2026" / "May")
    assert all(map(is_correct, run_classify(support, query)))


def test_errors_name_invalid_path(support, query, tmp_path):
    def get_error(support, query, *arguments):
        return run_failing_cli("classify", "--support", support, "--query", query, *arguments)

    (tmp_path / "empty").mkdir()
    assert "typo does not exist" in get_error(support, tmp_path / "typo")
    assert "typo does not exist" in get_error(tmp_path / "typo", query)
    assert "no photos" in get_error(support, tmp_path / "empty")
    assert f"{query} has no classes" in get_error(query, query)
    assert "not a support file" in get_error(next(query.iterdir()), query)
    assert "not a model bundle" in get_error(support, query, "--model", query)
    (support / "Pink Wader" / "bad.jpg").write_text("x")
    assert str(support / "Pink Wader" / "bad.jpg") in get_error(support, query)
    (support / "Dodo").mkdir()
    assert str(support / "Dodo") in get_error(support, query)


def test_output_is_replaced_only_with_overwrite_on_success(support, query, tmp_path):
    out = tmp_path / "results" / "rows.jsonl"
    arguments = ["classify", "--support", support, "--query", query, "--out", out]
    assert run_cli(*arguments).stdout == ""
    assert list(map(json.loads, out.read_text().splitlines())) == run_classify(support, query)
    out.write_text("existing content")
    assert "already exists" in run_failing_cli(*arguments)
    run_failing_cli(*arguments, "--overwrite", "--model", tmp_path)
    assert out.read_text() == "existing content"
    run_cli(*arguments, "--overwrite")
    assert len(out.read_text().splitlines()) == 8


def test_cache_is_keyed_by_file_content(support, query, model, tmp_path):
    environment = {"FIELDSHOT_CACHE": tmp_path / "cache"}

    def classify_rows(*arguments):
        return run_classify(
            support, query, "--model", model.bundle.directory, *arguments, **environment
        )

    uncached_rows = classify_rows("--no-cache")
    assert not (tmp_path / "cache").exists()
    assert classify_rows() == classify_rows() == uncached_rows
    photo = support / "Pink Wader" / "pink-wader-0.jpg"
    original_stat = photo.stat()
    shutil.copyfile(query / "pink-wader-3.jpg", photo)
    os.utime(photo, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    modified_rows = classify_rows()
    assert modified_rows == classify_rows("--no-cache") != uncached_rows
    (tmp_path / "cache" / "embeddings.sqlite").write_text("damaged " * 99)
    assert classify_rows() == modified_rows


@pytest.mark.parametrize("status", [130, 141])
def test_sigint_and_broken_pipe_exit_without_traceback(support, query, status):
    for index in range(300):
        (query / f"{index}.jpg").symlink_to("pink-wader-3.jpg")
    with subprocess.Popen(
        build_cli_command("classify", "--support", support, "--query", query),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT) if status == 130 else process.stdout.close()
        assert process.wait() == status
        assert process.stderr.read().splitlines()[1:] in ([], [b"Interrupted."])


def test_classify_avoids_heavy_imports_sockets_and_home_directory(support, query, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    script = f"""
import sys, fieldshot
sys.addaudithook(lambda event, _: event.startswith("socket.") and sys.exit(event))
list(fieldshot.Classifier({str(support)!r}).classify({str(query)!r}))
assert not {{"torch", "onnx", "huggingface_hub"}} & set(sys.modules)
"""
    # ONNX Runtime's telemetry, if enabled, stores a device identifier in the home directory.
    environment = {"HOME": str(home), "FIELDSHOT_CACHE": os.environ["FIELDSHOT_CACHE"]}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert list(home.iterdir()) == []


@requires_shared_data
@pytest.mark.parametrize(("name", "min_accuracy"), [("birds-whole", 0.93), ("butterflies", 0.8)])
def test_accuracy_on_real_photos_meets_minimum(model, tmp_path, name, min_accuracy):
    seen_classes = model.bundle.manifest.provenance[SEEN_CLASSES]
    unseen_directories = [
        path
        for path in sorted((SHARED_DIRECTORY / "photos" / name).iterdir())
        if path.name not in seen_classes
    ]
    for directory in unseen_directories[:15]:
        for index, photo in enumerate(sorted(directory.iterdir())[:9]):
            target = tmp_path / ("support" if index < 5 else "query") / directory.name
            target.mkdir(parents=True, exist_ok=True)
            shutil.copy(photo, target)
    rows = run_classify(tmp_path / "support", tmp_path / "query")
    assert sum(row["label"] == row["path"].split(os.sep)[-2] for row in rows) >= min_accuracy * 60
