"""Adding examples again with `enroll --add`, and adding a stream's classes to a project."""

import shutil
from pathlib import Path

import pytest

import fieldshot
from fieldshot.calib.synthetic_images import draw_bird
from tests.helpers import REPOSITORY_ROOT
from tests.sample_media import write_clip, write_photo, write_tag

# They are small, and have no detector.
MODEL = REPOSITORY_ROOT / "tests/stored/2/bundle"
OTHER_MODEL = REPOSITORY_ROOT / "tests/stored/1/bundle"


def draw_support(*labels):
    return {label: [draw_bird(label, seed) for seed in range(2)] for label in labels}


def enroll(support, **options):
    return dict(fieldshot.enroll(support, "s.fieldshot", model=MODEL, overwrite=True, **options))


@pytest.fixture
def small_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index in range(2):
        write_photo(Path(f"season/{index}.jpg"), "Pink Wader", seed=index + 5)
    enroll(draw_support("Pink Wader", "Blue Longtail"))
    project = fieldshot.Project("p.db")
    project.classify("season", support="s.fieldshot", model=MODEL)
    return project


def test_adding_project_again_follows_its_corrections(small_project):
    base_counts = {"Pink Wader": 2, "Blue Longtail": 2}
    small_project.label({"0.jpg": "Heron", "1.jpg": "Heron"})
    for _ in range(2):
        assert enroll("s.fieldshot", add="p.db") == base_counts | {"Heron": 2}
    write_tag(Path("season/0.jpg"), "checked")
    small_project.label({"0.jpg": "Egret"})
    assert enroll("s.fieldshot", add="p.db") == base_counts | {"Heron": 1, "Egret": 1}
    small_project.label({"1.jpg": "(no animal)"})
    assert enroll("s.fieldshot", add="p.db") == base_counts | {"Egret": 1}


def test_adding_directory_again_changes_nothing(small_project):
    shutil.copytree("season", "more/Heron")
    assert enroll("s.fieldshot", add="more")["Heron"] == 2
    expected = fieldshot.describe(support="s.fieldshot")["support"]
    enroll("s.fieldshot", add="more")
    assert fieldshot.describe(support="s.fieldshot")["support"] == expected


def test_watch_adds_its_classes_to_those_of_project(small_project):
    clip = write_clip(Path("a.mp4"), ["Red-capped Crow"] * 5)
    classifier = fieldshot.Classifier(
        draw_support("Red-capped Crow", "Yellow Duckling"), model=MODEL
    )
    for _ in range(2):
        list(classifier.visits(clip, project="p.db", fps=10))
    small_project.classify()
    rows = [row for row in small_project.rows() if row.path.startswith("season")]
    assert [row.top[0].label for row in rows] == ["Pink Wader"] * 2
    assert list(enroll("p.db").values()) == [2] * 4
    other_classifier = fieldshot.Classifier(draw_support("Red-capped Crow"), model=OTHER_MODEL)
    with pytest.raises(fieldshot.FieldshotError, match="give `watch` the same"):
        list(other_classifier.visits(clip, project="p.db"))
