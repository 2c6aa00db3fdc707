"""Labels stay on their animals when a file's detections and predictions are replaced."""

import json
from typing import NamedTuple

import numpy as np
import pytest

import fieldshot
from fieldshot.runtime.types import Media, Prediction
from fieldshot.store.connection import open_store
from fieldshot.store.detections import (
    NO_FRAME,
    DetectionRecord,
    read_detection_batch,
    replace_detections,
)
from fieldshot.store.inference_configs import InferenceConfig, register_config
from fieldshot.store.labels import FileLabels, Label, add_labels, rename_class, undo_decision
from fieldshot.store.media.bursts import IngestedFile, save_burst
from fieldshot.store.media.cameras import add_camera, set_media_camera
from fieldshot.store.media.files import save_capture_metadata
from fieldshot.store.media.identity import FileIdentity, Fingerprint
from fieldshot.store.media.index import MediaIndex
from fieldshot.store.predictions import (
    ClassColumns,
    DetectionLists,
    PredictionBatch,
    SubjectColumns,
    read_predictions,
    replace_predictions,
    save_file_predictions,
)
from fieldshot.store.queries.examples import read_false_positives, read_labelled_examples

MEDIA_ID = CONFIG_ID = 1
ROW_ID = "m" + "ab" * 8
EMPTY = "(no animal)"


class Animal(NamedTuple):
    label: str
    box: tuple
    frame: int | None = None
    animal_count: int = 1

    def move(self, distance):
        return self._replace(box=(self.box[0] + distance, *self.box[1:]))


DEER = Animal("deer", (0.0, 0.1, 0.2, 0.2))
FOX = Animal("fox", (0.3, 0.4, 0.2, 0.2))
BOAR = Animal("boar", (0.7, 0.7, 0.2, 0.2))


@pytest.fixture
def journal(tmp_path):
    """A store with one file, which has no rows yet."""
    with open_store(tmp_path / "store.db") as store:
        fingerprint = Fingerprint(b"\xab" * 16, b"\xcd" * 16, " ")
        MediaIndex(store, []).register_file(FileIdentity("a.jpg", "1 1", "1", fingerprint))
        yield store


@pytest.fixture
def store(journal):
    """A project with one file, in which each animal gets a row."""
    register_config(journal, InferenceConfig("space", "auto", True, False, 1, 0.2, None))
    save_capture_metadata(journal, MEDIA_ID, Media("a.jpg"), CONFIG_ID)
    set_media_camera(journal, MEDIA_ID, add_camera(journal, "north", "north").camera_id)
    save_burst(journal, [IngestedFile(MEDIA_ID, None, True)])
    journal.set_metadata(options={"each_animal": True})
    return journal


def detect_animals(store, *animals):
    """Store `animals` as the file's detections, and predict a row for each, in this order."""
    records = [
        DetectionRecord(
            animal.frame, None, rank, "animal", 0.9, None, animal.box, np.array(animal.box)
        )
        for rank, animal in enumerate(animals)
    ]
    replace_detections(store, MEDIA_ID, records)
    predict_animals(store, *animals)


def predict_animals(store, *animals):
    """Replace the file's predictions by a row for each of `animals`, or by an empty row."""
    count = max(len(animals), 1)
    ones, zeros = np.ones(count), np.zeros(count, int)
    media_ids = np.full(count, MEDIA_ID)
    if not animals:
        empty_row = PredictionBatch(media_ids, zeros, ["empty"], zeros, 0 * ones)
        replace_predictions(store, [MEDIA_ID], [empty_row])
        return
    class_ids = np.array([store.register_class(animal.label) for animal in animals])
    boxes = np.array([animal.box for animal in animals])
    frame_numbers = [NO_FRAME if animal.frame is None else animal.frame for animal in animals]
    batch = PredictionBatch(
        media_id=media_ids,
        row_index=np.arange(count),
        status=["named"] * count,
        count=np.array([animal.animal_count for animal in animals]),
        detection_confidence=ones,
        subjects=SubjectColumns(
            boxes,
            np.array(frame_numbers),
            np.nan * ones,
            DetectionLists(zeros, zeros + count, zeros, ones, boxes),
        ),
        classes=ClassColumns(class_ids, ones, class_ids[:, None], ones[:, None]),
    )
    replace_predictions(store, [MEDIA_ID], [batch])


def add_label(store, outcome, row_index=None, **fields):
    return add_labels(store, [Label(MEDIA_ID, outcome, row_index, **fields)], "a test")


def read_outcomes(store):
    """Return each row's outcome by the suffix of its id. A label's outcome is in upper case."""
    return {
        row.id.removeprefix(ROW_ID): row.outcome.upper() if row.verified else row.outcome
        for row in read_predictions(store)
    }


def read_example_boxes(store):
    examples = read_labelled_examples(store, [CONFIG_ID], max_per_class=9, max_per_burst=9)
    return {example.label: example.box for example in examples}


@pytest.mark.parametrize(
    ("animals", "expected"),
    [
        pytest.param([DEER, FOX], {"": "deer", "-2": "LYNX"}, id="unchanged"),
        pytest.param([BOAR, DEER, FOX], {"": "boar", "-2": "LYNX", "-3": "deer"}, id="inserted"),
        pytest.param([FOX, DEER], {"": "deer", "-2": "LYNX"}, id="reordered"),
        pytest.param([FOX.move(0.03), DEER.move(0.02)], {"": "deer", "-2": "LYNX"}, id="moved"),
        pytest.param([FOX], {"-2": "LYNX"}, id="other vanished"),
        pytest.param([DEER], {"": "deer", "-2": "LYNX"}, id="vanished"),
        pytest.param([DEER, BOAR], {"": "deer", "-2": "LYNX", "-3": "boar"}, id="replaced"),
        pytest.param([DEER, FOX.move(0.1)], {"": "deer", "-2": "LYNX", "-3": "fox"}, id="low IoU"),
    ],
)
def test_label_keeps_its_animal_and_row_id(store, animals, expected):
    detect_animals(store, DEER, FOX)
    add_label(store, "lynx", 1)
    detect_animals(store, *animals)
    assert read_outcomes(store) == expected
    assert [row.box for row in read_predictions(store) if row.verified] == [FOX.box]
    predict_animals(store, *animals)
    assert read_outcomes(store) == expected


def test_label_binds_again_when_its_animal_returns(store):
    detect_animals(store, DEER, FOX)
    add_label(store, "lynx", 0)
    detect_animals(store)
    assert read_outcomes(store) == {"": "LYNX"}
    assert read_example_boxes(store) == {}
    detect_animals(store, FOX, DEER.move(0.01))
    assert read_outcomes(store) == {"": "LYNX", "-2": "fox"}
    assert read_example_boxes(store) == {"lynx": DEER.move(0.01).box}


def test_overlapping_animals_keep_their_own_labels(store):
    first, second = FOX, FOX.move(0.04)
    detect_animals(store, first, second)
    add_label(store, "lynx", 0)
    add_label(store, "wolf", 1)
    detect_animals(store, second.move(0.01), first.move(0.01))
    assert read_outcomes(store) == {"": "LYNX", "-2": "WOLF"}
    assert read_example_boxes(store) == {
        "lynx": first.move(0.01).box,
        "wolf": second.move(0.01).box,
    }


def test_moved_detection_carries_label_into_learning_and_is_listed_once(store):
    detect_animals(store, DEER, FOX)
    add_label(store, "lynx", 1)
    detect_animals(store, FOX.move(0.03), DEER)
    label_ids = read_detection_batch(store, [MEDIA_ID]).label_class_id
    assert label_ids.tolist() == [store.register_class("lynx"), 0]
    _, labelled_row = read_predictions(store)
    assert [detection.box for detection in labelled_row.detections] == [FOX.box, DEER.box]


def test_empty_label_marks_only_its_own_detection_as_false_positive(store):
    detect_animals(store, DEER, FOX)
    add_label(store, EMPTY, 1)
    detect_animals(store, FOX.move(0.01), DEER)
    assert read_outcomes(store) == {"": "deer", "-2": EMPTY.upper()}
    (false_positives,) = read_false_positives(store, [CONFIG_ID], max_per_station=9)
    assert false_positives.boxes.tolist() == [list(FOX.move(0.01).box)]


@pytest.mark.parametrize("detected", [FOX, BOAR], ids=["old box", "drawn box"])
def test_label_with_drawn_box_binds_by_either_box(store, detected):
    detect_animals(store, DEER, FOX)
    add_label(store, "lynx", 1, box=BOAR.box)
    detect_animals(store, detected, DEER)
    assert read_outcomes(store) == {"": "deer", "-2": "LYNX"}
    # The box that was rejected by drawing another is no example.
    assert read_example_boxes(store) == ({"lynx": BOAR.box} if detected is BOAR else {})


def test_added_species_hides_no_new_detection(store):
    detect_animals(store, DEER)
    add_label(store, "lynx", 1)
    detect_animals(store, DEER, FOX)
    assert read_outcomes(store) == {"": "deer", "-2": "LYNX", "-3": "fox"}


def test_label_of_only_animal_hides_no_new_detection(store):
    detect_animals(store, DEER)
    add_label(store, "elk", 0)
    detect_animals(store, FOX, DEER)
    assert read_outcomes(store) == {"": "ELK", "-2": "fox"}


@pytest.mark.parametrize(
    ("each_animal", "outcome", "row_index", "count"),
    [
        (True, "elk", None, None),
        (True, "elk", 0, 3),
        (True, EMPTY, 0, None),
        (False, "elk", 0, None),
    ],
)
def test_label_of_whole_photo_hides_new_detections(store, each_animal, outcome, row_index, count):
    store.set_metadata(options={"each_animal": each_animal})
    detect_animals(store, DEER)
    add_label(store, outcome, row_index, count=count)
    detect_animals(store, FOX, BOAR)
    assert read_outcomes(store) == {"": outcome.upper()}


def test_row_that_counts_several_animals_is_not_moved_under_one_label(store):
    detect_animals(store, DEER, FOX)
    add_label(store, "lynx", 1)
    predict_animals(store, FOX._replace(animal_count=2))
    assert read_outcomes(store) == {"": "fox", "-2": "LYNX"}


def test_relabelling_by_row_id_and_renaming_keep_the_animal(store):
    detect_animals(store, DEER, FOX)
    add_label(store, "lynx", 1)
    detect_animals(store, FOX.move(0.02), BOAR, DEER)
    add_label(store, "wolf", 1)
    rename_class(store, "wolf", "jackal")
    detect_animals(store, DEER, BOAR, FOX.move(0.01))
    assert read_outcomes(store) == {"": "deer", "-2": "JACKAL", "-3": "boar"}
    assert read_example_boxes(store) == {"jackal": FOX.move(0.01).box}


def test_undo_binds_restored_label_to_new_detections(store):
    detect_animals(store, DEER, FOX)
    add_label(store, "lynx", 1)
    add_label(store, EMPTY)
    detect_animals(store, FOX.move(0.01), BOAR)
    undo_decision(store)
    assert read_outcomes(store) == {"": "boar", "-2": "LYNX"}
    assert read_example_boxes(store) == {"lynx": FOX.move(0.01).box}
    undo_decision(store)
    assert read_outcomes(store) == {"": "boar", "-2": "fox"}


@pytest.mark.parametrize(
    ("new_row", "expected_count"),
    [
        pytest.param(FOX._replace(label="cat", frame=20), 2, id="same frame and box"),
        pytest.param(BOAR._replace(label="lynx", frame=30), 2, id="labelled class"),
        pytest.param(BOAR._replace(label="fox", frame=30), 2, id="predicted class"),
        pytest.param(FOX._replace(label="cat", frame=30), 3, id="other frame and class"),
    ],
)
def test_clip_label_follows_its_outcome(store, new_row, expected_count):
    detect_animals(store, DEER._replace(frame=0), FOX._replace(frame=20))
    add_label(store, "lynx", 1)
    predict_animals(store, new_row, DEER._replace(frame=0))
    outcomes = read_outcomes(store)
    assert (outcomes["-2"], len(outcomes)) == ("LYNX", expected_count)
    assert "deer" in outcomes.values()


def save_journal_rows(store, *animals):
    rows = [
        Prediction(
            "a.jpg", animal.label, status="named", count=1, box=animal.box, frame=animal.frame
        )
        for animal in animals
    ]
    save_file_predictions(store, MEDIA_ID, rows, CONFIG_ID)


def test_journal_label_follows_its_animal(journal):
    save_journal_rows(journal, DEER, FOX)
    add_label(journal, "lynx", 1)
    save_journal_rows(journal, FOX.move(0.01), BOAR, DEER)
    assert [row.label for row in read_predictions(journal)] == ["lynx", "boar", "deer"]
    save_journal_rows(journal, BOAR, DEER)
    assert [row.label for row in read_predictions(journal)] == ["boar", "deer", "lynx"]


@pytest.mark.parametrize("box", [None, DEER.box])
def test_journal_label_follows_its_frame_and_rows_stay_in_order(journal, box):
    save_journal_rows(journal, *(Animal("deer", box, frame) for frame in (0, 10, 20)))
    add_label(journal, "elk", 1)
    save_journal_rows(journal, *(Animal("deer", box, frame) for frame in (0, 5, 10, 15)))
    rows = [(row.frame, row.label) for row in read_predictions(journal)]
    assert rows == [(0, "deer"), (5, "deer"), (10, "elk"), (15, "deer")]


def test_project_keeps_label_when_detections_file_changes(drawings, card_directory, tmp_path):
    boxes_path, directory = tmp_path / "boxes.json", card_directory / "site 1"
    project = fieldshot.Project(tmp_path / "p.db")
    project.classify(directory, support=drawings / "support", detections=boxes_path)
    wader, longtail = project.rows()
    project.label({longtail.id: "Magpie"})

    document = json.loads(boxes_path.read_text())
    document["images"][0]["detections"] = [
        {"category": "1", "conf": 0.99, "bbox": [longtail.box[0] + 0.005, *longtail.box[1:]]},
        {"category": "1", "conf": 0.95, "bbox": wader.box},
        {"category": "1", "conf": 0.9, "bbox": [0.4, 0.4, 0.1, 0.1]},
    ]
    boxes_path.write_text(json.dumps(document))
    project.classify(directory, detections=boxes_path)
    rows = {row.box: row for row in project.rows()}
    assert rows.keys() == {wader.box, longtail.box, (0.4, 0.4, 0.1, 0.1)}
    assert (rows[longtail.box].id, rows[longtail.box].label) == (longtail.id, "Magpie")
    assert (rows[wader.box].label, rows[wader.box].verified) == ("Pink Wader", False)


def predict_shared_row(store, *animals):
    """Replace the file's predictions by one row that counts all `animals`, with the first's box."""
    one, zero, count = np.ones(1), np.zeros(1, int), len(animals)
    class_ids = np.array([store.register_class(animals[0].label)])
    boxes = np.array([animal.box for animal in animals])
    detections = DetectionLists(zero, zero + count, np.zeros(count, int), np.ones(count), boxes)
    subjects = SubjectColumns(boxes[:1], zero + NO_FRAME, np.nan * one, detections)
    classes = ClassColumns(class_ids, one, class_ids[:, None], one[:, None])
    batch = PredictionBatch(zero + MEDIA_ID, zero, ["named"], zero + count, one, subjects, classes)
    replace_predictions(store, [MEDIA_ID], [batch])


@pytest.mark.parametrize("labelled_indices", [[0], [1], [0, 2], [0, 1, 2]])
def test_shared_row_counts_each_labelled_animal_once(store, labelled_indices):
    animals = [DEER, FOX, BOAR]
    detect_animals(store, *animals)
    decision_ids = [add_label(store, "elk", index).decision_id for index in labelled_indices]
    predict_shared_row(store, *animals)
    rows = list(read_predictions(store))
    assert sum(row.count for row in rows) == 3
    assert [row.box for row in rows if row.verified] == [animals[i].box for i in labelled_indices]
    for decision_id in decision_ids:
        undo_decision(store, decision_id)
    assert sum(row.count for row in read_predictions(store)) == 3


def test_file_labels_replace_all_rows_and_bind_by_box(store):
    detect_animals(store, DEER, FOX, BOAR)
    boxes = {"elk": BOAR.move(0.01).box, "lynx": DEER.box}
    labels = FileLabels(MEDIA_ID, [Label(MEDIA_ID, name, box=box) for name, box in boxes.items()])
    assert add_labels(store, [labels], "a test").changed_row_count == 2
    assert read_outcomes(store) == {"": "ELK", "-2": "LYNX"}
    assert read_example_boxes(store) == {"elk": BOAR.box, "lynx": DEER.box}
    assert add_labels(store, [labels], "a test").changed_row_count == 0
    undo_decision(store)
    assert sorted(read_outcomes(store).values()) == ["boar", "deer", "fox"]


def test_two_species_without_boxes_give_no_example(store):
    detect_animals(store, DEER, FOX)
    labels = [Label(MEDIA_ID, "elk", count=2), Label(MEDIA_ID, "lynx")]
    add_labels(store, [FileLabels(MEDIA_ID, labels)], "a test")
    assert [(row.label, row.count) for row in read_predictions(store)] == [("elk", 2), ("lynx", 1)]
    assert read_example_boxes(store) == {}
    assert not read_detection_batch(store, [MEDIA_ID]).label_class_id.any()
