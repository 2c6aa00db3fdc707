"""Searching files and projects by similarity, and classifying with a single class."""

import json
import shutil
from pathlib import Path

import pytest

import fieldshot
from fieldshot.runtime.media.discovery import find_classes
from tests.helpers import (
    SHARED_DIRECTORY,
    requires_shared_data,
    run_classify,
    run_cli,
    run_failing_cli,
)
from tests.sample_media import write_clip


def test_search_prints_every_query_best_first(support, query, tmp_path):
    (query / "<b>.jpg").write_text("unreadable")
    shutil.copy(query / "pink-wader-3.jpg", query / "<i>.jpg")
    write_clip(query / "clip.mp4", ["Blue Longtail"] * 5 + ["Pink Wader"] * 5)
    arguments = ["search", "--like", support / "Pink Wader", "--query", query, "--video"]
    rows = list(
        map(json.loads, run_cli(*arguments, "--format", "jsonl", status=1).stdout.splitlines())
    )
    assert sorted(row["path"] for row in rows) == sorted(map(str, query.iterdir()))
    best_frames = {Path(row["path"]).name: row.get("frame") for row in rows[:4]}
    assert best_frames == {
        "<i>.jpg": None,
        "clip.mp4": 5,
        "pink-wader-3.jpg": None,
        "pink-wader-4.jpg": None,
    }
    assert rows[3]["score"] > rows[4]["score"] and rows[-1]["score"] is None
    run_cli(*arguments, "--out", tmp_path / "found.html", status=1)
    page = (tmp_path / "found.html").read_text()
    assert page.count("<img") == 10 and "<i>" not in page
    assert "either" in run_failing_cli("search", "--like", support)


def test_search_accepts_single_example_and_query(model, support, query):
    (match,) = fieldshot.search(
        support / "Pink Wader" / "pink-wader-0.jpg", query / "pink-wader-3.jpg"
    )
    assert 0.5 < match.score <= 1


def test_project_search_needs_no_photos(project, support):
    shutil.rmtree("season")
    matches = fieldshot.search(support / "Blue Longtail", project=project.path)
    assert {Path(match.path).name for match in matches[:2]} == {"5.JPG", "7.JPG"}
    assert {match.id for match in matches} == {row.id for row in project.rows()}


def test_support_set_may_have_one_class(support, query, tmp_path):
    for directory in list(support.iterdir()):
        if directory.name != "Pink Wader":
            shutil.rmtree(directory)
    assert (
        "With one class" in run_cli("enroll", "--support", support, "--out", tmp_path / "s").stdout
    )
    rows = run_classify(tmp_path / "s", query, "--joint")
    assert [row["label"] for row in rows] == [None] * 2 + ["Pink Wader"] * 2 + [None] * 4
    classifier = fieldshot.Classifier(support, other=sorted(query.glob("[bry]*3.jpg")))
    batch_rows = list(classifier.classify(query))
    assert [row.label for row in batch_rows] == [row["label"] for row in rows]
    assert batch_rows == [next(classifier.classify(path)) for path in sorted(query.iterdir())]


@requires_shared_data
@pytest.mark.parametrize("joint", [False, True])
def test_one_class_is_separated_from_similar_species(model, joint):
    classes = find_classes(SHARED_DIRECTORY / "photos" / "birds-cropped")
    target_paths, *other_species = (
        paths for name, paths in list(classes.items())[1::2] if "Warbler" in name
    )
    classifier = fieldshot.Classifier({"target": target_paths[:3]})
    queries = [*target_paths[3:13], *(path for paths in other_species for path in paths[:5])]
    is_named = [row.label is not None for row in classifier.classify(queries, joint=joint)]
    assert sum(is_named[:10]) >= 8 and sum(is_named[10:]) <= 7
    ranked_paths = [match.path for match in fieldshot.search(target_paths[:3], queries)]
    assert len(set(ranked_paths[:10]) & set(target_paths)) >= 8
    # Queries that are all of the class must not be treated as negatives.
    assert (
        sum(bool(row.label) for row in classifier.classify(target_paths[3:23], joint=joint)) >= 16
    )
