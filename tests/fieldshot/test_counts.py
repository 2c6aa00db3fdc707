"""Counts by species through the public interfaces, with a fake detector and the real encoder."""

import json
import shutil
from pathlib import Path

import av
import pytest
from PIL import ExifTags, Image

import fieldshot
from fieldshot.calib.synthetic_images import draw_bird
from fieldshot.runtime.detection.detections import Detections
from fieldshot.runtime.detection.detector import AnimalDetector
from fieldshot.runtime.stages.embedding import MAX_CHUNK_CROPS_PER_FRAME
from fieldshot.runtime.stream.source import Capture
from fieldshot.runtime.types import Detection, Media, Prediction
from fieldshot.store.connection import open_store
from fieldshot.store.labels import Label, add_labels, rename_class
from tests.helpers import fill_survey_tables, read_csv

WADER, LONGTAIL, CROW = "Pink Wader", "Blue Longtail", "Red-capped Crow"
LABELS = [WADER, LONGTAIL, LONGTAIL]
COUNTS = {WADER: 1, LONGTAIL: 2}
BOXES = [(left, 0.25, 0.25, 0.5) for left in (0.0, 0.375, 0.75)]
FRAME_SIZE = 1024, 512
BACKGROUND_COLOUR = 120, 150, 90
PHOTO = "card/flock.jpg"
MEDIA_ID = 1


def install_fake_detector(monkeypatch, boxes):
    """Make the detector report `boxes` in every wide frame, and take any other for a close-up."""

    def detect_batch(detector, frames):
        records = {}
        for index, frame in enumerate(frames):
            width, height = frame.decode_image(64)
            frame_boxes = boxes if width > height else [None]
            records[index] = [Detection("animal", 0.99, box) for box in frame_boxes]
        return Detections.from_records(records)

    monkeypatch.setattr(AnimalDetector, "detect_batch", detect_batch)


@pytest.fixture(scope="module")
def template_directory(classifier, drawings, tmp_path_factory):
    """A directory with PHOTO, classified into flock.db and rows.jsonl."""
    directory = tmp_path_factory.mktemp("flock")
    frame = Image.new("RGB", FRAME_SIZE, BACKGROUND_COLOUR)
    for seed, (label, (left, top, _, _)) in enumerate(zip(LABELS, BOXES, strict=True), 9):
        frame.paste(draw_bird(label, seed), (round(left * frame.width), round(top * frame.height)))
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "2026:05:01 06:00:00"
    (directory / "card").mkdir()
    frame.save(directory / PHOTO, exif=exif, quality=92)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        install_fake_detector(patch, BOXES)
        classifier.write("card", "rows.jsonl")
        fieldshot.Project("flock.db").classify("card", support=drawings / "support")
    return directory


@pytest.fixture
def flock_project(template_directory, tmp_path, monkeypatch):
    """A copy of the template's project, in the working directory."""
    shutil.copytree(template_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    install_fake_detector(monkeypatch, BOXES)
    return fieldshot.Project("flock.db")


def store_labels(*labels):
    with open_store(Path("flock.db")) as store:
        add_labels(store, labels, "test")


def get_detection_labels(row):
    return [detection.label for detection in row.detections]


def get_event_counts(project):
    return {event.species: event.count for event in project.events()}


def test_photo_has_one_row_with_counts_and_a_label_for_each_box(flock_project, classifier):
    journal_row = Prediction.from_row(json.loads(Path("rows.jsonl").read_text()))
    (direct_row,), (project_row,) = classifier.classify(PHOTO), flock_project.rows()
    assert journal_row == direct_row
    for row in (direct_row, project_row):
        assert (row.label, row.status, row.count, row.counts) == (WADER, "named", 3, COUNTS)
        assert get_detection_labels(row) == LABELS
        assert row.detections[0].label_confidence == pytest.approx(row.confidence)
    assert get_event_counts(flock_project) == COUNTS


def test_each_animal_rows_count_one_animal_each(flock_project, classifier):
    rows = list(classifier.classify(PHOTO, each_animal=True))
    assert [row.counts for row in rows] == [{label: 1} for label in LABELS]


def test_unnamed_animals_are_counted_under_placeholder(flock_project, classifier):
    (row,) = classifier.classify(PHOTO, min_known=1)
    assert (row.counts, get_detection_labels(row)) == ({"(none of these)": 3}, [None] * 3)


def test_crowd_is_embedded_in_bounded_chunks(classifier, monkeypatch):
    install_fake_detector(monkeypatch, [(index / 400, 0.2, 0.1, 0.1) for index in range(300)])
    crop_encoder = classifier._pipeline.model.get_cascade(is_crop=True)[0]
    embedding = classifier._pipeline.heads.get_embeddings(crop_encoder)[:1]
    chunk_sizes = []

    def embed_batch(encoder, crops, previous):
        chunk_sizes.append(len(crops))
        return embedding.repeat(len(crops), axis=0)

    monkeypatch.setattr(type(crop_encoder), "embed_batch", embed_batch)
    (row,) = classifier.classify(Image.new("RGB", FRAME_SIZE))
    assert row.count == sum(row.counts.values()) == len(row.detections) == 300
    assert sum(chunk_sizes) >= 300
    assert max(chunk_sizes) == MAX_CHUNK_CROPS_PER_FRAME


@pytest.mark.parametrize(
    ("label", "expected_counts", "expected_labels"),
    [
        (Label(MEDIA_ID, WADER, 0), COUNTS, LABELS),
        (Label(MEDIA_ID, WADER), {WADER: 3}, [WADER] * 3),
        (Label(MEDIA_ID, CROW, 0), {CROW: 3}, [CROW] * 3),
        (Label(MEDIA_ID, WADER, 0, count=2), {WADER: 2}, [WADER, WADER, None]),
        (
            Label(MEDIA_ID, WADER, 0, counts={CROW: 4, LONGTAIL: 1, WADER: 1}),
            {WADER: 1, CROW: 4, LONGTAIL: 1},
            [WADER, LONGTAIL, CROW],
        ),
    ],
    ids=["confirmation", "whole file", "other class", "other count", "other counts"],
)
def test_label_sets_counts_and_undo_restores_them(
    flock_project, label, expected_counts, expected_labels
):
    store_labels(label)
    (row,) = flock_project.rows()
    assert row.verified
    assert (row.counts, row.count) == (expected_counts, sum(expected_counts.values()))
    assert get_detection_labels(row) == expected_labels
    assert get_event_counts(flock_project) == expected_counts
    flock_project.undo()
    assert [row.counts for row in flock_project.rows()] == [COUNTS]


@pytest.mark.parametrize("is_verified", [False, True])
@pytest.mark.parametrize(
    ("new_name", "expected"), [("Jay", {WADER: 1, "Jay": 2}), (WADER, {WADER: 3})]
)
def test_renaming_a_class_applies_to_counts(flock_project, is_verified, new_name, expected):
    if is_verified:
        store_labels(Label(MEDIA_ID, WADER, 0))
    with open_store(Path("flock.db")) as store:
        rename_class(store, LONGTAIL, new_name)
    (row,) = flock_project.rows()
    assert (row.counts, get_detection_labels(row)) == (expected, [WADER, new_name, new_name])


@pytest.mark.parametrize("row_index", [0, 1])
def test_label_of_one_animal_leaves_other_animals_their_species(flock_project, row_index):
    flock_project.classify("card", each_animal=True)
    store_labels(Label(MEDIA_ID, LABELS[row_index], row_index))
    flock_project.classify("card", each_animal=False)
    rows = list(flock_project.rows())
    assert sorted(row.count for row in rows) == [1, 2]
    assert get_event_counts(flock_project) == COUNTS


def test_counts_format_has_a_line_for_each_species(flock_project, classifier):
    classifier.write("card", "direct.csv", format="counts")
    classifier.write("card", "each.csv", format="counts", each_animal=True)
    flock_project.write("project.csv", format="counts")
    expected = [
        {"path": PHOTO, "species": species, "count": str(count)}
        for species, count in COUNTS.items()
    ]
    for name in ("direct.csv", "each.csv", "project.csv"):
        assert read_csv(Path(name)) == expected


def test_csv_has_counts_cell(flock_project):
    flock_project.write("rows.csv")
    (row,) = read_csv(Path("rows.csv"))
    assert (row["count"], row["counts"]) == ("3", "Pink Wader=1, Blue Longtail=2")


@pytest.mark.parametrize("is_verified", [False, True])
def test_megadetector_json_classifies_every_box(flock_project, is_verified):
    if is_verified:
        store_labels(Label(MEDIA_ID, WADER, 0))
    flock_project.write("boxes.json")
    document = json.loads(Path("boxes.json").read_text())
    names, (image,) = document["classification_categories"], document["images"]
    assert [
        (tuple(entry["bbox"]), names[entry["classifications"][0][0]])
        for entry in image["detections"]
    ] == list(zip(BOXES, LABELS, strict=True))


def test_sidecar_and_class_directories_have_every_species(flock_project, classifier):
    flock_project.write("sidecars", format="xmp")
    (sidecar,) = Path("sidecars").rglob("*.xmp")
    assert all(species in sidecar.read_text() for species in COUNTS)
    classifier.write("card", "sorted.csv", copy_to="sorted")
    assert {path.parent.name for path in Path("sorted").rglob("*.jpg")} == set(COUNTS)


def test_watch_counts_each_species_in_rows_visits_and_project(
    flock_project, classifier, monkeypatch
):
    images = [Image.new("RGB", (512, 512), BACKGROUND_COLOUR), Image.open(PHOTO), Image.open(PHOTO)]

    def iter_fake_captures(*arguments):
        for index, image in enumerate(images):
            media = Media("camera", f"2026-05-01T06:00:0{index}", index, index)
            yield Capture(media, av.VideoFrame.from_image(image))

    monkeypatch.setattr("fieldshot.api.classifier.iter_captures", iter_fake_captures)
    assert [row.counts for row in classifier.watch("camera")][1:] == [COUNTS] * 2
    visits = classifier.visits("camera", project="watch.db")
    assert {visit.label: visit.count for visit in visits} == COUNTS
    assert get_event_counts(fieldshot.Project("watch.db")) == COUNTS


def test_survey_exports_count_each_species(flock_project):
    with pytest.raises(fieldshot.FieldshotError, match=r"deployments\.csv"):
        flock_project.write("package", format="camtrap-dp")
    survey_directory = next(Path().glob("*/deployments.csv")).parent
    fill_survey_tables(survey_directory, "card,2026-05-01,2026-05-03,1.5,2.5,UTC\n")
    flock_project.write("package", format="camtrap-dp", gps=True)
    observations = read_csv(Path("package/observations.csv"))
    assert len({row["observationID"] for row in observations}) == 4
    for level in ("event", "media"):
        rows = [row for row in observations if row["observationLevel"] == level]
        assert {row["scientificName"]: int(row["count"]) for row in rows} == {
            f"Avis {species}": count for species, count in COUNTS.items()
        }
    flock_project.write("history.csv", format="history")
    history = read_csv(Path("history.csv"))
    assert {row["Species"] for row in history if row["2026-05-01"] == "1"} == set(COUNTS)


def test_report_counts_each_species_and_draws_every_box(flock_project, browser):
    page = browser.new_page()
    page.goto(fieldshot.write_report("rows.jsonl").resolve().as_uri())
    captions = page.locator("#animals figcaption").all_text_contents()
    assert captions == [f"{LONGTAIL} (up to 2)", f"{WADER} (up to 1)"]
    assert page.locator(".box").all_text_contents() == LABELS
    page.select_option("#outcome", label=LONGTAIL)
    assert f"{WADER}, {LONGTAIL} x 2" in page.locator("#rows tbody").text_content()
