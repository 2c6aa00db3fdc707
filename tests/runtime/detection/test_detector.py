"""The built-in detector on real frames, of species and bursts that it was not trained on."""

import json
import re
import shutil
from collections import defaultdict
from dataclasses import replace

import av
import numpy as np
import pytest
from PIL import Image

import fieldshot
from fieldshot.calib.evaluation.camera_traps import (
    compute_box_iou,
    read_labelled_frames,
    split_train_test,
)
from fieldshot.outputs.label_table import read_label_table
from fieldshot.runtime.detection.detections import CATEGORIES
from fieldshot.runtime.detection.rescoring import DetectionRescorer
from fieldshot.runtime.media.discovery import find_classes
from fieldshot.runtime.types import PLACEHOLDERS
from tests.helpers import REPOSITORY_ROOT, SHARED_DIRECTORY, requires_shared_data

pytestmark = requires_shared_data
TRAILCAM = SHARED_DIRECTORY / "formats" / "trailcam"
BLANK_PATH = SHARED_DIRECTORY / "cards/megadetector/wcs_camera_traps_animals_0245_1477.jpg"
LABELS = ("great_tinamou", "roe_deer", "wild_boar")


@pytest.fixture(scope="module")
def bursts():
    """The test split's bursts, each a list of labelled frames, by label."""
    _, frames = split_train_test(read_labelled_frames(SHARED_DIRECTORY / "traps" / "missouri.csv"))
    frames_by_label = defaultdict(lambda: defaultdict(list))
    for frame in frames:
        frames_by_label[frame.label][frame.group].append(frame)
    return {label: list(groups.values()) for label, groups in frames_by_label.items()}


@pytest.fixture(scope="module")
def examples(bursts, tmp_path_factory):
    """A support directory with the middle frame of three bursts for each of LABELS."""
    directory = tmp_path_factory.mktemp("examples")
    for label in LABELS:
        (directory / label).mkdir()
        for burst in bursts[label][:3]:
            shutil.copy(burst[len(burst) // 2].path, directory / label)
    return directory


@pytest.fixture(scope="module")
def queries(bursts):
    """Every third frame of the bursts that `examples` does not use."""
    return [frame for label in LABELS for burst in bursts[label][3:] for frame in burst[::3]]


def measure_accuracy(classifier, queries):
    """Return the fraction of `queries` whose top class is their label."""
    rows = classifier.classify([frame.path for frame in queries])
    pairs = zip(rows, queries, strict=True)
    return np.mean([bool(row.top) and row.top[0].label == frame.label for row, frame in pairs])


def test_default_options_detect_and_classify_animals(model, examples, queries):
    classifier = fieldshot.Classifier(examples)
    rows = list(classifier.classify([frame.path for frame in queries]))
    is_located = [
        bool(row.box) and compute_box_iou(row.box, frame.subjects[0].box) > 0.3
        for row, frame in zip(rows, queries, strict=True)
    ]
    assert np.mean(is_located) > 0.55
    assert measure_accuracy(classifier, queries) > 0.7


def test_blank_frame_gets_no_label_with_one_shot(model, bursts, examples):
    classifier = fieldshot.Classifier(
        {label: min((examples / label).iterdir()) for label in LABELS}
    )
    row, ambiguous_row = classifier.classify([BLANK_PATH, TRAILCAM / "blank.jpg"])
    assert ambiguous_row.label is None
    assert (row.status, row.label, row.count, row.box) == ("empty", None, 0, None)
    blank_paths = [frame.path for burst in bursts["blank"] for frame in burst[:2]]
    assert np.mean([row.status == "named" for row in classifier.classify(blank_paths)]) < 0.25


def test_close_up_examples_classify_scenes(model, bursts, queries):
    def crop_subject(frame):
        image, (left, top, width, height) = Image.open(frame.path), frame.subjects[0].box
        corners = np.multiply([left, top, left + width, top + height], 2 * image.size)
        return image.crop(corners.tolist())

    support = {
        label: [crop_subject(burst[len(burst) // 2]) for burst in bursts[label][:3]]
        for label in LABELS
    }
    classifier = fieldshot.Classifier(support)
    assert measure_accuracy(classifier, queries) > 0.7
    assert next(classifier.classify(BLANK_PATH)).status == "empty"


def test_support_file_matches_its_directory_and_uncropped_one_works(
    model, examples, queries, tmp_path
):
    paths = [frame.path for frame in queries]
    fieldshot.enroll(examples, tmp_path / "new")
    expected = list(fieldshot.Classifier(examples).classify(paths))
    assert list(fieldshot.Classifier(tmp_path / "new").classify(paths)) == expected
    # Like a support file from before the detector, this has each frame's centre crop.
    fieldshot.enroll(examples, tmp_path / "old", find="never")
    assert measure_accuracy(fieldshot.Classifier(tmp_path / "old"), queries) > 0.55


@pytest.mark.parametrize("name", ["flowers", "butterflies", "birds-whole"])
def test_close_ups_are_not_cropped(model, name):
    class_paths = list(find_classes(SHARED_DIRECTORY / "photos" / name).values())
    photos = [paths[0] for paths in class_paths[1::2]][:12]
    classifier = fieldshot.Classifier({"a": photos[0], "b": photos[1]})
    auto_rows, whole_rows = (
        list(classifier.classify(photos, find=mode)) for mode in ("auto", "never")
    )
    assert all(row.is_classified for row in auto_rows)
    assert sum(row == expected for row, expected in zip(auto_rows, whole_rows, strict=True)) >= 11


def test_examples_without_animals_disable_empty_status(classifier, bursts, caplog):
    blank_paths = [TRAILCAM / "blank.jpg", *(burst[0].path for burst in bursts["blank"])]
    empty_paths = [row.path for row in classifier.classify(blank_paths) if row.status == "empty"]
    classifier = fieldshot.Classifier({"wood": empty_paths[:2], "field": empty_paths[2:4]})
    labels = [row.top[0].label for row in classifier.classify(empty_paths[:4])]
    assert labels == ["wood", "wood", "field", "field"]
    assert "no photo will be called empty" in caplog.text
    assert len(classifier.review().no_animal) == 4
    assert next(classifier.classify(empty_paths[0], find="always")).status == "empty"


def test_count_equals_number_of_each_animal_rows(classifier):
    photo = TRAILCAM / "african_elephants.jpg"
    (main_row,) = classifier.classify(photo)
    rows = list(classifier.classify(photo, each_animal=True))
    assert main_row.count == len(rows) == len({row.box for row in rows}) > 1
    assert rows[0] == replace(main_row, count=1, counts={main_row.outcome: 1})


def test_detector_runs_on_arrays_videos_and_live_sources(classifier, tmp_path):
    with Image.open(TRAILCAM / "ocelot.jpg") as image:
        pixels = np.asarray(image.resize((1024, 768)))
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", rate=2, width=1024, height=768)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")) + stream.encode())
    for rows in (
        classifier.classify(pixels),
        classifier.classify(tmp_path / "a.mp4"),
        classifier.watch(tmp_path / "a.mp4"),
    ):
        # A model-labelled box.
        assert compute_box_iou(next(rows).box, (0.05, 0.55, 0.52, 0.28)) > 0.5


def test_trained_bundle_detects_and_bundle_without_detector_is_rejected(small_bundles, dataset):
    classifier = fieldshot.Classifier(dataset, model=small_bundles["esmc"])
    animal_row, blank_row = classifier.classify([TRAILCAM / "ocelot.jpg", BLANK_PATH])
    assert (bool(animal_row.box), blank_row.status) == (True, "empty")
    with pytest.raises(fieldshot.FieldshotError, match="has no detector"):
        fieldshot.Classifier(
            dataset, model=REPOSITORY_ROOT / "tests/stored/2/bundle", find="always"
        )


@pytest.mark.parametrize(
    ("category", "status", "category_id"),
    [("animal", "unknown", "1"), ("person", "person", "2"), ("vehicle", "vehicle", "3")],
)
def test_every_output_format_distinguishes_categories(
    support, tmp_path, monkeypatch, category, status, category_id
):
    # A fake: no shared photo has people or vehicles, so the heron's category is overridden.
    combine_logits = DetectionRescorer.combine_logits

    def override_category(rescorer, logits, embeddings):
        combined_logits, category_logits = combine_logits(rescorer, logits, embeddings)
        category_logits[:, CATEGORIES.index(category)] = np.inf
        return combined_logits, category_logits

    monkeypatch.setattr(DetectionRescorer, "combine_logits", override_category)
    query_directory = tmp_path / "query"
    query_directory.mkdir()
    shutil.copy(BLANK_PATH, query_directory / "a.jpg")
    shutil.copy(TRAILCAM / "20210531082538-RCNX0031.JPG", query_directory / "b.jpg")
    classifier = fieldshot.Classifier(support, cache=False)
    placeholders = {"(no animal)", PLACEHOLDERS[status]}
    for name in ("rows.txt", "rows.csv", "rows.json"):
        summary = classifier.write(
            query_directory, tmp_path / name, link_to=tmp_path / "sorted", min_known=1
        )
    assert (summary.empty, summary.none_of_these + summary.people + summary.vehicles) == (1, 1)
    assert {path.name for path in (tmp_path / "sorted").iterdir()} == placeholders
    assert all(placeholder in (tmp_path / "rows.txt").read_text() for placeholder in placeholders)
    rows = [entry.prediction for entry in read_label_table(tmp_path / "rows.csv")]
    assert [(row.status, row.count) for row in rows] == [("empty", 0), (status, 1)]
    images = json.loads((tmp_path / "rows.json").read_text())["images"]
    detections = [
        [(entry["category"], entry["bbox"]) for entry in image["detections"]] for image in images
    ]
    assert detections == [[], [(category_id, list(rows[1].box))]]
    page = fieldshot.write_report(tmp_path / "rows.json").read_text()
    report = json.loads(re.search(r'application/json">(.*)</script>', page)[1])
    assert {name for name, *_ in report["outcomes"]} == placeholders
    assert [bool(scene) for *_, scene in report["cards"]] == [True] * (category == "animal")


def test_review_holds_out_whole_bursts(model, bursts):
    support = {
        label: [frame.path for frame in bursts[label][0][:4]] for label in ("roe_deer", "wild_boar")
    }
    assert fieldshot.Classifier(support).review().accuracy is None
    support["roe_deer"] += [frame.path for frame in bursts["roe_deer"][1][:2]]
    accuracies = [entry.accuracy for entry in fieldshot.Classifier(support).review().classes]
    assert accuracies[0] is not None and accuracies[1] is None


def test_small_birds_in_a_large_frame_are_counted_by_species(model, bursts):
    classes = find_classes(SHARED_DIRECTORY / "photos" / "birds-cropped")
    labels = list(classes)[1::20]
    classifier = fieldshot.Classifier({label: classes[label][:3] for label in labels})
    frame = Image.open(bursts["blank"][0][0].path).convert("RGB").resize((4000, 3000))
    for index, width in enumerate([90, 140, 200, 300] * 3):
        photo = Image.open(classes[labels[index % 4]][3 + index]).resize((width, width))
        frame.paste(photo, (200 + 950 * (index // 3), 300 + 850 * (index % 3)))
    (row,) = classifier.classify(frame)
    assert sum(abs(row.counts.get(label, 0) - 3) for label in labels) <= 2
    (untiled_row,) = classifier.classify(frame, tile="never")
    assert untiled_row.count < row.count


def test_gulls_on_unseen_dates_are_counted(classifier):
    _, frames = split_train_test(read_labelled_frames(SHARED_DIRECTORY / "colony" / "gulls.csv"))
    frames = frames[::25]
    true_counts = np.array([len(frame.subjects) for frame in frames])
    counts = [row.count for row in classifier.classify([frame.path for frame in frames])]
    assert np.abs(counts - true_counts).sum() < 0.3 * true_counts.sum()


def test_tight_crops_are_never_empty(model, examples, queries):
    crops = []
    for frame in queries:
        image, (left, top, width, height) = Image.open(frame.path), frame.subjects[0].box
        corners = np.multiply([left, top, left + width, top + height], 2 * image.size)
        crop = image.crop(corners.tolist())
        # A photo with a side under 200 pixels would be a close-up by its size alone.
        crops.append(crop.resize([round(side * 256 / min(crop.size)) for side in crop.size]))
    rows = fieldshot.Classifier(examples).classify(crops)
    assert [row.status for row in rows if not row.is_classified] == []


def test_invalid_tile_mode_is_rejected(classifier):
    with pytest.raises(
        fieldshot.FieldshotError, match="tile must be auto, always or never, not on"
    ):
        classifier.classify(BLANK_PATH, tile="on")
