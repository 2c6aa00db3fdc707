"""Files written by earlier releases must open, and give the results that those releases gave."""

import hashlib
import io
import json
import os
import shutil
import sqlite3
import zipfile
from collections import Counter
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

import pytest
from PIL import Image

import fieldshot
from fieldshot.calib.synthetic_images import SPECIES, draw_bird, draw_scene
from fieldshot.outputs.report.reader import read_results
from fieldshot.runtime.models.bundle import open_bundle
from tests.helpers import REPOSITORY_ROOT, read_csv
from tests.sample_media import write_tag
from tests.stored_rows import remove_counts

STORED_DIRECTORY = REPOSITORY_ROOT / "tests" / "stored"
RELEASE_0_3 = "release-0.3.0"
# The samples' files had this modification time, which git does not keep.
SAMPLE_MTIME = 1_780_000_000
QUERIES = [draw_bird(label, 9) for label in SPECIES]


def read_jsonl(path):
    """Return the records of a JSON lines file, without `written`, which the samples lack."""
    records = map(json.loads, Path(path).read_text().splitlines())
    return [{key: record[key] for key in record if key != "written"} for record in records]


def convert_to_json(records):
    return json.loads(json.dumps(list(records)))


def reset_mtime(path):
    os.utime(path, (SAMPLE_MTIME, SAMPLE_MTIME))


@pytest.fixture
def sample_copier(tmp_path, monkeypatch):
    """A function that copies a directory of tests/stored, changes to the copy and returns it."""

    def copy_sample(name):
        directory = shutil.copytree(STORED_DIRECTORY / name, tmp_path / "sample")
        for path in directory.rglob("*"):
            reset_mtime(path)
        monkeypatch.chdir(directory)
        return directory

    return copy_sample


@pytest.fixture
def journal_directory(request, sample_copier):
    """A copy of a sample with version 1 journals, as if they had been written in that copy."""
    directory = sample_copier(getattr(request, "param", "2"))
    for journal_path in directory.glob(".*.run"):
        with closing(sqlite3.connect(journal_path)) as database, database:
            query = "SELECT value FROM facts WHERE name = 'folder'"
            paths = json.loads(database.execute(query).fetchone()[0]), str(directory)
            database.execute("UPDATE facts SET value = replace(value, ?, ?)", paths)
            database.execute("UPDATE files SET place = CAST(replace(place, ?, ?) AS BLOB)", paths)
    return directory


@pytest.mark.parametrize(
    ("sample", "name"),
    [
        ("1", "bundle"),
        ("1", "wpgn.safetensors"),
        ("1", "esmc.safetensors"),
        ("2", "bundle"),
        ("2", "wpgn.safetensors"),
        (RELEASE_0_3, "bundle"),
        (RELEASE_0_3, "checkpoint.safetensors"),
    ],
)
def test_bundle_or_checkpoint_gives_recorded_confidences(sample, name, tmp_path):
    directory = STORED_DIRECTORY / sample
    if name == "bundle":
        exported = fieldshot.export_model(tmp_path / "model", model=directory / name)
        bundles = [exported, directory / name]
    else:
        bundles = [fieldshot.export_model(tmp_path / "model", checkpoint=directory / name)]
    expected_rows = json.loads((directory / "answers.json").read_text())[name]
    for bundle in bundles:
        classifier = fieldshot.Classifier(directory / "support.fieldshot", model=bundle)
        for row, expected in zip(classifier.classify(QUERIES), expected_rows, strict=True):
            confidences = {candidate.label: candidate.confidence for candidate in row.top}
            assert confidences == pytest.approx(expected, abs=0.01)


def replace_manifest(bundle_directory, manifest):
    """Write `manifest` with the hashes of the bundle's files, which differ between machines."""
    hashes = {
        name: hashlib.sha256((bundle_directory / name).read_bytes()).hexdigest()
        for name in manifest["files"]
    }
    (bundle_directory / "manifest.json").write_text(json.dumps(manifest | {"files": hashes}))


@pytest.mark.parametrize(
    ("manifest_name", "export_options"),
    [
        (f"{RELEASE_0_3}/manifests/default.json", {}),
        (f"{RELEASE_0_3}/manifests/best.json", {"effort": "best"}),
        (f"{RELEASE_0_3}/manifests/graph-head.json", {"head": "wpgn"}),
        ("5/manifest.json", {}),
    ],
)
def test_older_manifest_gives_same_rows_as_current_one(manifest_name, export_options, tmp_path):
    """The large graphs are not stored, so today's stand in, with the thresholds of that time."""
    bundle = fieldshot.export_model(tmp_path / "model", **export_options)
    current, version_5 = (
        json.loads((directory / "manifest.json").read_text())
        for directory in (bundle, STORED_DIRECTORY / "5")
    )
    current["detector"] = version_5["detector"] | {"min_crowd_size": None, "tile_logit_bias": 0}
    current["files"] = [name for name in current["files"] if not name.startswith("token-")]
    replace_manifest(bundle, current)
    expected_settings = open_bundle(bundle).manifest.detector
    queries = [
        *QUERIES[:2],
        Image.blend(QUERIES[0], QUERIES[1], 0.5),  # ambiguous, so it is refined
        draw_scene("Red-capped Crow", 2),  # a frame, so it goes to the crop encoder
    ]

    def classify_queries():
        classifier = fieldshot.Classifier(
            STORED_DIRECTORY / RELEASE_0_3 / "support.fieldshot",
            model=bundle,
            effort=export_options.get("effort", "normal"),
        )
        return list(classifier.classify(queries, joint="head" in export_options))

    expected = classify_queries()
    replace_manifest(bundle, json.loads((STORED_DIRECTORY / manifest_name).read_text()))
    assert open_bundle(bundle).manifest.detector == expected_settings
    assert classify_queries() == expected
    assert expected[-1].box


def test_version_3_default_bundle_keeps_its_confidence_network(tmp_path):
    """That bundle had today's main backbone and no high-resolution encoder."""
    sample_directory = STORED_DIRECTORY / "3"
    bundle = fieldshot.export_model(tmp_path / "model")
    shutil.copy(sample_directory / "priors.safetensors", bundle)
    manifest = json.loads((sample_directory / "manifest.json").read_text())
    excluded_prefixes = ("closer", "field", "manifest", "token")
    names = [path.name for path in bundle.iterdir() if not path.name.startswith(excluded_prefixes)]
    replace_manifest(bundle, manifest | {"files": names, "field_space": None, "field_head": None})
    classifier = fieldshot.Classifier(sample_directory / "support.fieldshot", model=bundle)
    assert [row.label for row in classifier.classify(QUERIES)] == [*list(SPECIES)[:3], None]


@pytest.mark.parametrize("sample", ["1", "2", "3", "4", RELEASE_0_3])
def test_support_file_opens(sample):
    classifier = fieldshot.Classifier(STORED_DIRECTORY / sample / "support.fieldshot")
    rows = list(classifier.classify(QUERIES))
    assert [row.top[0].label for row in rows[:3]] == list(SPECIES)[:3]
    # From version 2 on, the file has a photo of the last species as a negative example.
    assert sample == "1" or rows[3].known < 0.05


def copy_with_blank_crops(source_path, output_path, *, keep_extra_embeddings):
    blank_jpeg = io.BytesIO()
    Image.new("RGB", (336, 336), "grey").save(blank_jpeg, "JPEG")
    with zipfile.ZipFile(source_path) as source, zipfile.ZipFile(output_path, "w") as output:
        for name in source.namelist():
            content = blank_jpeg.getvalue() if name.startswith("crops/") else source.read(name)
            if name == "support.json" and not keep_extra_embeddings:
                content = json.dumps(json.loads(content) | {"further": {}})
            output.writestr(name, content)
    return output_path


def test_support_file_supplies_extra_embeddings(tmp_path):
    """With its crops blanked, only the stored DINOv2-base embeddings can give the same row."""
    support_path = STORED_DIRECTORY / RELEASE_0_3 / "support.fieldshot"
    ambiguous_query = Image.blend(QUERIES[0], QUERIES[1], 0.5)

    def classify_query(path):
        classifier = fieldshot.Classifier(path, effort="best", cache=False)
        return next(classifier.classify(ambiguous_query))

    expected = classify_query(support_path)
    for keep in (True, False):
        path = copy_with_blank_crops(support_path, tmp_path / f"{keep}", keep_extra_embeddings=keep)
        assert (classify_query(path) == expected) == keep


@pytest.mark.parametrize(("name", "row_count"), [("finished.csv", 4), ("interrupted.csv", 2)])
def test_version_1_journal_resumes_with_its_rows(journal_directory, name, row_count):
    expected = read_csv(journal_directory / "finished.csv")
    # Zero the photos, so that only the journal can give their rows.
    for path in sorted(journal_directory.glob("card/*"))[:row_count]:
        path.write_bytes(bytes(path.stat().st_size))
        reset_mtime(path)
    fieldshot.Classifier("support.fieldshot", model="bundle").write("card", name, resume=True)
    rows = read_csv(journal_directory / name)
    assert [row.pop("status") for row in rows] == ["named"] * 3 + ["unknown"]
    resumed_rows = [{column: row[column] for column in expected[0]} for row in rows[:row_count]]
    assert resumed_rows == expected[:row_count]
    assert [row["label"] for row in rows] == [row["label"] for row in expected]


@pytest.mark.parametrize("name", ["finished.csv", "default-finished.csv"])
def test_version_1_journal_gives_report(journal_directory, name):
    statuses = [row.status for row in read_results(journal_directory / name).rows]
    assert statuses == ["named"] * 3 + ["unknown"]
    assert fieldshot.write_report(name).read_text().count("card/") == 4


@pytest.mark.parametrize("name", ["default-finished.csv", "default-interrupted.csv"])
def test_version_1_journal_of_older_default_model_resumes(journal_directory, name, caplog):
    Path("card/0.jpg").unlink()
    fieldshot.Classifier("support.fieldshot").write("card", name, resume=True)
    rows, expected = read_csv(Path(name)), read_csv(Path("default-finished.csv"))
    assert [row["label"] for row in rows] == [row["label"] for row in expected]
    # The deleted photo keeps its row, which has no count. The others are classified again.
    assert [row["count"] for row in rows] == ["", "1", "1", "1"]
    assert "done again" in caplog.text


@pytest.mark.parametrize("journal_directory", ["3"], indirect=True)
def test_version_1_journal_with_boxes_and_clip_is_migrated(journal_directory):
    results_path = Path("finished.jsonl")
    expected = read_jsonl(results_path)

    def read_journal_rows():
        return remove_counts(
            convert_to_json(row.to_row() for row in read_results(results_path).rows)
        )

    assert read_journal_rows() == expected
    fieldshot.Classifier("support.fieldshot").write("card", results_path, resume=True, video=True)
    # The model's files differ between machines, so only the deleted photo's row must be equal.
    assert [row["label"] for row in read_journal_rows()] == [row["label"] for row in expected]
    assert read_journal_rows()[-1] == expected[-1]


def test_version_1_journal_follows_renamed_directory(journal_directory):
    Path("card").rename("renamed")
    classifier = fieldshot.Classifier("support.fieldshot", model="bundle")
    classifier.write("renamed", "finished.csv", resume=True)
    paths = [row["path"] for row in read_csv(Path("finished.csv"))]
    assert paths == [f"renamed/{index}.jpg" for index in range(4)]


@pytest.mark.parametrize(
    ("name", "bundle"), [("finished.csv", "bundle"), ("default-finished.csv", None)]
)
def test_version_2_journal_resumes_with_its_rows_and_correction(sample_copier, name, bundle):
    sample_copier(RELEASE_0_3)
    expected = read_csv(Path(name))
    assert fieldshot.write_report(name, support="support.fieldshot").exists()
    # Only the journal can now give this photo's row, and the label that was corrected.
    Path("card/0.jpg").unlink()
    Path(name).unlink()
    classifier = fieldshot.Classifier("support.fieldshot", model=bundle)
    classifier.write("card", name, resume=True, video=True, gps=True)
    rows = read_csv(Path(name))
    assert [{column: row[column] for column in expected[0]} for row in rows[:2]] == expected[:2]
    assert (rows[1]["label"], rows[1]["verified"]) == ("Flamingo", "true")
    # The default model's files differ between machines, and then its photos are classified again.
    columns = set(expected[0]) - {"error"} if bundle else {"path", "status", "frame", "latitude"}
    for row, expected_row in zip(rows, expected, strict=True):
        assert all(row[column] == expected_row[column] for column in columns), (row, expected_row)


def test_project_opens_and_classifies_again(sample_copier):
    directory = sample_copier("2")
    sample_directory = STORED_DIRECTORY / "project-2"
    project = fieldshot.Project(shutil.copy(sample_directory / "season.db", directory))
    project.write("rows.jsonl")
    assert remove_counts(read_jsonl("rows.jsonl")) == read_jsonl(sample_directory / "rows.jsonl")
    expected = [(row.id, row.outcome, row.time) for row in project.rows()]
    project.classify("card")
    assert [(row.id, row.outcome, row.time) for row in project.rows()] == expected
    assert [record.label for record in project.history("0.jpg")] == ["Jay", "Magpie"]


@pytest.fixture
def labelled_project(sample_copier):
    """The project with every kind of label. tests/stored/README.md lists them."""
    sample_copier("project-2-labels")
    return fieldshot.Project("season.db")


def list_verified_rows(project):
    """Return the verified rows, without the model's labels of the other animals in their frames."""

    def remove_other_labels(row):
        detections = [
            item if item.box == row.box else replace(item, label=None, label_confidence=None)
            for item in row.detections or ()
        ]
        return replace(row, detections=detections)

    return [remove_other_labels(row) for row in project.rows(gps=True) if row.verified]


def test_labelled_project_has_its_rows_events_and_history(labelled_project):
    labelled_project.write("actual.jsonl", gps=True)
    assert remove_counts(read_jsonl("actual.jsonl")) == read_jsonl("rows.jsonl")
    assert convert_to_json(map(asdict, labelled_project.events())) == read_jsonl("events.jsonl")
    assert convert_to_json(map(asdict, labelled_project.stations())) == read_jsonl("stations.jsonl")
    for path, expected in json.loads(Path("history.json").read_text()).items():
        assert [asdict(record) for record in labelled_project.history(path)] == expected


@pytest.mark.parametrize("has_photos", [True, False])
def test_labelled_project_keeps_labels_when_it_learns(labelled_project, has_photos):
    expected_labels = list_verified_rows(labelled_project)
    expected_times = [(row.id, row.time) for row in labelled_project.rows()]
    if has_photos:
        labelled_project.classify(["season/camA"])
        labelled_project.classify(["season/camC"], detections="detections.json")
    else:
        shutil.rmtree("season")
    labelled_project.label({"season/camA/7.jpg": "Red-capped Crow"})
    labelled_project.classify()
    labelled_project.undo()
    assert list_verified_rows(labelled_project) == expected_labels
    rows = list(labelled_project.rows())
    assert [(row.id, row.time) for row in rows] == expected_times
    # The renaming still applies to the support set's class.
    assert [row.label for row in rows if row.path == "season/camA/6.jpg"] == ["Magpie"]


def test_labelled_project_undoes_each_stored_decision(labelled_project):
    def get_row(name):
        return next(row for row in labelled_project.rows() if row.path == f"season/{name}")

    labelled_project.undo()  # the renaming
    assert get_row("camA/3.jpg").label == "Blue Longtail"
    labelled_project.undo()  # the drawn box
    assert not get_row("camB/3.jpg").verified
    assert labelled_project.undo() == "results.csv"  # the corrected times
    assert (get_row("camA/6.jpg").time, get_row("camA/7.jpg").time) == ("2026-05-01T10:00:00", None)
    assert labelled_project.undo() == "counts.csv"
    assert get_row("camA/5.jpg").count == 1
    labelled_project.undo()  # the per-animal labels
    labelled_project.undo()  # the label that replaced the first one
    assert get_row("camA/3.jpg").label == "Red-capped Crow"
    labelled_project.undo()
    assert not list_verified_rows(labelled_project)


@pytest.fixture
def version_3_project(sample_copier):
    """The version 3 project, with its model and the photos of its first station."""
    sample_copier("project-3")
    shutil.copytree(STORED_DIRECTORY / "project-2-labels/season/camA", "season/camA")
    shutil.copytree(STORED_DIRECTORY / "2/bundle", "bundle")
    return fieldshot.Project("season.db")


def test_version_3_project_has_its_rows_and_events(version_3_project):
    version_3_project.write("actual.jsonl")
    assert remove_counts(read_jsonl("actual.jsonl")) == read_jsonl("rows.jsonl")
    assert convert_to_json(map(asdict, version_3_project.events())) == read_jsonl("events.jsonl")


@pytest.mark.parametrize("has_first_run", [False, True])
def test_version_3_project_follows_moved_and_tagged_files(version_3_project, has_first_run):
    """A clip has a payload digest only once a run has read it. The photos of camB are gone."""

    def list_labels():
        rows = version_3_project.rows()
        return Counter((Path(row.path).name, row.time, row.verified and row.label) for row in rows)

    expected = list_labels()
    if has_first_run:
        version_3_project.classify("season", model="bundle")
    for path in Path("season").rename("moved").glob("camA/*" if has_first_run else "camA/*.jpg"):
        write_tag(path, "a keyword")
    version_3_project.classify("moved", model="bundle")
    assert list_labels() == expected
    assert sum(row.path.startswith("moved/") for row in version_3_project.rows()) == 8


def test_version_3_journal_follows_moved_and_tagged_files(version_3_project):
    expected = [(row["label"], row["verified"]) for row in read_csv(Path("finished.csv"))]
    for path in Path("season").rename("moved").glob("camA/*.jpg"):
        write_tag(path, "a keyword")
    classifier = fieldshot.Classifier(STORED_DIRECTORY / "2/support.fieldshot", model="bundle")
    classifier.write("moved/camA", "finished.csv", resume=True)
    assert [(row["label"], row["verified"]) for row in read_csv(Path("finished.csv"))] == expected
