"""`Classifier.watch` and `Classifier.visits`, with snapshots, hooks and projects."""

import itertools
import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image

import fieldshot
from benchmarks.unattended.camera import DISCONNECT, encode_mjpeg_part, serve_fake_camera
from benchmarks.unattended.watch import enroll_and_select_test_bursts
from fieldshot.calib.evaluation.camera_traps import read_labelled_frames
from fieldshot.runtime.pipeline import InferencePipeline
from tests.helpers import SHARED_DIRECTORY, build_cli_command, requires_shared_data
from tests.sample_media import write_clip

WADER = "Pink Wader"
CROW = "Red-capped Crow"


@pytest.fixture
def clip(tmp_path):
    return write_clip(tmp_path / "a.mp4", [WADER] * 10 + [CROW] * 10)


def test_watch_skips_inference_on_static_frames_and_attaches_pictures(
    classifier, clip, monkeypatch
):
    inference_calls, classify_frame = [], InferencePipeline.classify_frame

    def record_inference(*arguments):
        inference_calls.append(arguments)
        return classify_frame(*arguments)

    monkeypatch.setattr(InferencePipeline, "classify_frame", record_inference)
    rows = list(classifier.watch(clip, fps=10, smooth=0.1, pictures=True))
    assert (rows[0].label, rows[-1].label) == (WADER, CROW)
    assert len(inference_calls) <= 3 < len(rows)
    assert next(classifier.classify(rows[0].picture())).label == WADER
    pictureless_row = next(classifier.watch(clip))
    assert pictureless_row.to_row().keys() == rows[0].to_row().keys()
    with pytest.raises(fieldshot.FieldshotError, match="pictures=True"):
        pictureless_row.picture()


def test_hook_receives_label_as_data_and_its_failure_is_only_logged(
    support, clip, tmp_path, caplog
):
    label = "$(touch x); `touch x` 'crow'"
    (support / CROW).rename(support / label)
    script = "import os, sys; print(os.environ['FIELDSHOT_LABEL'], input(), sep='\\n', "
    script += "file=open(sys.argv[1], 'w')); sys.exit(3)"
    output_path = tmp_path / "hook output"
    command = shlex.join([sys.executable, "-c", script, str(output_path)])
    (visit,) = fieldshot.Classifier(support).visits(
        clip, only=label.upper(), run=command, save=tmp_path / "visits", fps=10
    )
    label_variable, row = output_path.read_text().splitlines()
    assert label_variable == json.loads(row)["label"] == visit.label == label
    assert [json.loads(row)["path"]] == [str(path) for path in (tmp_path / "visits").iterdir()]
    assert "status 3" in caplog.text


def test_eviction_keeps_labelled_snapshots_and_unrelated_files(classifier, clip, tmp_path):
    project, options = fieldshot.Project(tmp_path / "nest.db"), {"fps": 10}
    first, second = classifier.visits(clip, project=project.path, **options)
    rows = list(project.rows())
    assert {row.path: row.label for row in rows} == {first.path: WADER, second.path: CROW}
    assert rows[0].burst != rows[1].burst and rows[0].time
    project.label({first.path: "Heron"})
    unrelated_file = Path(shutil.copy(second.path, Path(second.path).with_name("mine.jpg")))
    (last,) = classifier.visits(clip, only=CROW, project=project.path, max_disk=0.001, **options)
    assert set(unrelated_file.parent.iterdir()) == {
        unrelated_file,
        Path(first.path),
        Path(last.path),
    }


def test_visits_of_consecutive_runs_are_separate_bursts(classifier, tmp_path):
    project = fieldshot.Project(tmp_path / "nest.db")
    for label in (WADER, CROW):
        clip = write_clip(tmp_path / f"{label}.mp4", [label] * 3)
        list(classifier.visits(clip, project=project.path, fps=10))
    rows = list(project.rows())
    assert sorted(row.label for row in rows) == [WADER, CROW]
    assert rows[0].burst != rows[1].burst


def test_low_disk_space_skips_snapshots_but_reports_visits(
    classifier, clip, tmp_path, monkeypatch, caplog
):
    mount_point = tmp_path / "visits"

    def get_disk_usage(path):
        return SimpleNamespace(free=10**6 if path == mount_point else 10**12)

    monkeypatch.setattr(shutil, "disk_usage", get_disk_usage)
    visits = classifier.visits(clip, save=mount_point, fps=10)
    assert [(visit.label, visit.path) for visit in visits] == [(WADER, None), (CROW, None)]
    assert "200 MB" in caplog.text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"only": "Pink Wader,Dodo"}, "not a class"),
        ({"run": "echo a | wc"}, "no shell"),
        ({"run": "echo $FIELDSHOT_LABEL"}, "no shell"),
        ({"run": "absent-program"}, "no such program"),
        ({"run": "echo 'a"}, "quotation"),
        ({"region": "100,100,640,480"}, "shares of the view"),
        ({"region": "0,0,nan"}, "shares of the view"),
        ({"max_disk": 5}, "needs --save"),
        ({"ca_file": "camera.pem"}, "scheme is rtsps"),
        ({"cooldown": -1}, "at least 0"),
    ],
)
def test_invalid_options_are_rejected_before_opening_source(classifier, options, cause):
    with pytest.raises(fieldshot.FieldshotError, match=cause):
        next(classifier.visits("absent.mp4", **options))


@requires_shared_data
def test_visits_on_faulty_stream_are_reported_once_and_saved_on_termination(
    model, tmp_path, monkeypatch
):
    monkeypatch.setenv("no_proxy", "*")
    labels = "common_opossum", "ocelot", "blank"
    frames = [
        frame
        for frame in read_labelled_frames(SHARED_DIRECTORY / "traps" / "missouri.csv")
        if frame.label in labels
    ]
    bursts = enroll_and_select_test_bursts(frames, support := tmp_path / "s.fieldshot")
    burst = next(burst for burst in bursts if burst[0].group == "SEQ75276")
    blank = next(frame for frame in burst if not frame.subjects)
    animal = next(frame for frame in burst if frame.subjects)
    blank_parts, animal_parts = (
        [encode_mjpeg_part(Image.open(frame.path), truncated=index == 3) for index in range(10)]
        for frame in (blank, animal)
    )
    script = [
        *blank_parts * 3,
        *animal_parts * 2,
        DISCONNECT,
        *animal_parts * 2,
        *blank_parts * 3,
        DISCONNECT,
        *animal_parts * 3,
    ]
    with serve_fake_camera(script, 10) as (url, finished):
        options = "--source", url, "--cooldown", 1.5, "--fps", 4, "--format", "jsonl"
        command = build_cli_command(
            "watch", "--support", support, "--project", tmp_path / "p.db", *options
        )
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            finished.wait(120)
            process.terminate()
            visits = list(map(json.loads, process.communicate(timeout=60)[0].splitlines()))
    assert process.returncode == 0
    assert [visit["label"] for visit in visits] == [animal.label] * 2
    assert all(Image.open(visit["path"]).size == Image.open(animal.path).size for visit in visits)
    assert [row.box for row in fieldshot.Project(tmp_path / "p.db").rows()] == [
        pytest.approx(visit["box"], abs=1e-3) for visit in visits
    ]

    left, top, width, height = visits[0]["box"]
    half_index, classifier = int(left + width / 2 > 0.5), fieldshot.Classifier(support)
    with serve_fake_camera(itertools.cycle(animal_parts), 10) as (url, _):
        inside = next(classifier.watch(url, region=(0.3 * half_index, 0, 0.7, 1)))
    with serve_fake_camera(itertools.cycle(animal_parts), 10) as (url, _):
        outside = next(classifier.watch(url, region=(0.7 * (1 - half_index), 0, 0.3, 1)))
    inside_left, inside_top, inside_width, inside_height = inside.box
    assert left < inside_left + inside_width / 2 < left + width
    assert top < inside_top + inside_height / 2 < top + height
    assert not outside.box or abs(outside.box[0] - left) > 0.4
