"""From stored detections to rows, with a fake head whose scores are the embeddings."""

from types import SimpleNamespace

import numpy as np
import pytest

from fieldshot.project.prediction_builder import PredictionBuilder
from fieldshot.runtime.detection.detections import CATEGORIES
from fieldshot.runtime.detection.false_positives import FalsePositiveFilter
from fieldshot.runtime.models.manifest import DetectorSettings
from fieldshot.runtime.options import InferenceOptions
from fieldshot.runtime.postprocess.burst_fusion import DetectionScores
from fieldshot.store.detections import NO_FRAME, DetectionBatch
from fieldshot.store.serialization import NO_CLASS

DEER, FOX, BOAR = CLASS_IDS = 7, 3, 5
LEFT = (0.1, 0.1, 0.2, 0.2)
RIGHT = (0.6, 0.5, 0.3, 0.3)
FRAME_RATE = 10


class FakeHeads:
    """Reads an embedding as the probabilities of `CLASS_IDS`, followed by `known`."""

    model = SimpleNamespace(
        get_comparison_encoder=lambda is_crop: None,
        bundle=SimpleNamespace(manifest=SimpleNamespace(detector=DetectorSettings())),
    )

    def __init__(self, has_classes):
        self.has_classes = has_classes

    def predict_scores(self, encoder, embeddings):
        if not self.has_classes:
            return DetectionScores(np.ones((len(embeddings), 1)), np.zeros(len(embeddings)))
        return DetectionScores(embeddings[:, :-1], embeddings[:, -1])


def build_rows(detections, *, class_ids=CLASS_IDS, filters=None, media_ids=(), **options):
    """Return the rows for the results of `make_detection`, ordered by file and row index."""
    builder = PredictionBuilder(
        FakeHeads(bool(class_ids)),
        np.array(class_ids, np.int64),
        filters or {},
        InferenceOptions(**options),
    )
    media_ids = list({*media_ids, *(detection.media_id for detection in detections)})
    batches = builder.build_file_predictions(
        media_ids, make_batch(detections) if detections else None
    )
    rows = [select_row(batch, index) for batch in batches for index in range(len(batch.status))]
    return sorted(rows, key=lambda row: (row.media_id, row.row_index))


def make_batch(detections):
    def make_column(name, dtype=None):
        return np.array([getattr(detection, name) for detection in detections], dtype)

    frame_numbers, from_file = make_column("frame_number", float), make_column("from_file")
    has_box = np.array([detection.box is not None for detection in detections])
    has_embedding = np.array([detection.embedding is not None for detection in detections])
    embedding_indices = {
        is_whole: indices
        for is_whole in (False, True)
        if len(indices := np.flatnonzero(has_embedding & (has_box != is_whole)))
    }
    return DetectionBatch(
        media_id=make_column("media_id"),
        burst_id=make_column("burst_id"),
        station=make_column("station", object),
        from_builtin_detector=has_box & ~from_file,
        from_detections_file=from_file,
        frame_number=np.nan_to_num(frame_numbers, nan=NO_FRAME).astype(int),
        seconds=frame_numbers / FRAME_RATE,
        rank=make_column("rank"),
        category=np.array([CATEGORIES.index(detection.category) for detection in detections]),
        confidence=make_column("confidence"),
        motion=make_column("motion", float),
        box=np.array([detection.box or (0.0,) * 4 for detection in detections]),
        label_class_id=np.array([detection.label or NO_CLASS for detection in detections]),
        embedding_indices=embedding_indices,
        embeddings={
            is_whole: np.array([detections[index].embedding for index in indices], np.float32)
            for is_whole, indices in embedding_indices.items()
        },
    )


def select_row(batch, index):
    """Return one row of a `PredictionBatch`, with None for the values that it lacks."""
    row = SimpleNamespace(
        media_id=batch.media_id[index],
        row_index=batch.row_index[index],
        status=batch.status[index],
        count=batch.count[index],
        detection_confidence=batch.detection_confidence[index],
        **dict.fromkeys(["box", "frame_number", "seconds", "class_id", "known", "confidence"]),
        detections=[],
        top=[],
    )
    if subjects := batch.subjects:
        row.box = tuple(subjects.box[index]) if subjects.box[index].any() else None
        if subjects.frame_number[index] != NO_FRAME:
            row.frame_number, row.seconds = subjects.frame_number[index], subjects.seconds[index]
        lists = subjects.frame_detections
        row.detections = [
            (CATEGORIES[lists.category[item]], tuple(lists.box[item]))
            for item in range(lists.start[index], lists.stop[index])
        ]
    if classes := batch.classes:
        row.class_id, row.known = classes.class_id[index] or None, classes.known[index]
        row.top = classes.top_class_ids[index].tolist()
        row.confidence = classes.top_confidences[index, 0] if row.top else None
    return row


def make_embedding(class_id, probability=0.96875, known=1.0):
    """Return the embedding that `FakeHeads` scores as `class_id` with this probability."""
    rest = (1 - probability) / 2
    return [*(probability if other == class_id else rest for other in CLASS_IDS), known]


def make_detection(media_id, embedding=None, **overrides):
    """Return a confident animal detection in a photo that is a burst by itself."""
    defaults = {
        "burst_id": media_id,
        "station": "north",
        "from_file": False,
        "frame_number": None,
        "rank": 0,
        "category": "animal",
        "confidence": 1.0,
        "motion": None,
        "box": LEFT,
        "label": None,
    }
    return SimpleNamespace(media_id=media_id, embedding=embedding, **defaults | overrides)


def test_confident_detection_gets_named_row():
    (row,) = build_rows([make_detection(1, make_embedding(FOX))], top_k=2)
    assert (row.media_id, row.row_index, row.status, row.class_id) == (1, 0, "named", FOX)
    assert (row.count, row.box, row.frame_number, row.seconds) == (1, LEFT, None, None)
    assert (row.confidence, row.known) == pytest.approx((0.96875, 1), abs=1e-4)
    assert row.top == [FOX, DEER]
    assert row.detections == [("animal", LEFT)]


def test_close_up_has_no_box_and_no_detections():
    (row,) = build_rows([make_detection(1, make_embedding(BOAR), box=None)])
    assert (row.status, row.class_id, row.box, row.detections) == ("named", BOAR, None, [])


def test_known_below_min_known_gives_unknown_row_with_ranking():
    detections = [make_detection(1, make_embedding(FOX, known=0.25))]
    (row,) = build_rows(detections, min_known=0.5)
    assert (row.status, row.class_id, row.top[0]) == ("unknown", None, FOX)
    assert build_rows(detections, min_known=0.2)[0].class_id == FOX


def test_project_without_classes_gives_unknown_rows():
    (row,) = build_rows([make_detection(1, make_embedding(FOX))], class_ids=())
    assert (row.status, row.class_id, row.confidence, row.top) == ("unknown", None, None, [])


def test_detection_confidence_limits_known_and_flattens_probabilities():
    (row,) = build_rows([make_detection(1, make_embedding(FOX), confidence=0.6)], min_known=0)
    assert row.known == pytest.approx(0.6)
    assert row.detection_confidence == pytest.approx(0.6)
    assert 0.5 < row.confidence < 0.9


def test_empty_row_keeps_highest_rejected_confidence():
    detections = [
        make_detection(1, make_embedding(FOX), confidence=0.1),
        make_detection(1, make_embedding(FOX), confidence=0.15, rank=1, box=RIGHT),
    ]
    (row,) = build_rows(detections, min_detection=0.2)
    assert (row.status, row.count, row.box, row.known) == ("empty", 0, None, None)
    assert row.detection_confidence == pytest.approx(0.15)


def test_min_detection_does_not_apply_to_detections_file():
    detections = [make_detection(1, make_embedding(FOX), confidence=0.1, from_file=True)]
    (row,) = build_rows(detections, min_detection=0.2)
    assert (row.status, row.known) == ("named", pytest.approx(1))


@pytest.mark.parametrize(("motion", "is_empty"), [(None, True), (3.0, False), (-1.0, True)])
def test_motion_raises_detection_above_min_detection(motion, is_empty):
    detections = [make_detection(1, make_embedding(FOX), confidence=0.15, motion=motion)]
    (row,) = build_rows(detections, min_detection=0.2)
    assert (row.status == "empty") == is_empty


@pytest.mark.parametrize(("confidence", "expected_count"), [(0.7, 1), (0.9, 2)])
def test_secondary_detection_is_counted_only_at_high_confidence(confidence, expected_count):
    detections = [
        make_detection(1, make_embedding(FOX), confidence=confidence, box=RIGHT),
        make_detection(1, make_embedding(DEER), rank=1),
    ]
    (row,) = build_rows(detections)
    assert (row.class_id, row.box, row.count) == (DEER, LEFT, expected_count)
    assert row.detections == [("animal", LEFT), ("animal", RIGHT)][:expected_count]


@pytest.mark.parametrize(("each_animal", "from_file"), [(True, False), (False, True)])
def test_per_animal_rows_are_indexed_by_detection_rank(each_animal, from_file):
    detections = [
        make_detection(1, make_embedding(FOX), confidence=0.9, box=RIGHT, from_file=from_file),
        make_detection(1, make_embedding(DEER), rank=1, from_file=from_file),
    ]
    rows = build_rows(detections, each_animal=each_animal)
    assert [(row.row_index, row.class_id, row.box, row.count) for row in rows] == [
        (0, FOX, RIGHT, 1),
        (1, DEER, LEFT, 1),
    ]


def test_people_get_a_row_only_in_files_without_animals():
    detections = [
        make_detection(1, category="person", confidence=0.9),
        make_detection(1, category="person", confidence=0.95, rank=1, box=RIGHT),
        make_detection(1, category="vehicle", confidence=0.85, rank=2),
        make_detection(2, make_embedding(FOX), confidence=0.9),
        make_detection(2, category="person", rank=1, box=RIGHT),
    ]
    people, fox = build_rows(detections)
    assert (people.status, people.count, people.box, people.top) == ("person", 2, RIGHT, [])
    assert people.detection_confidence == 0.95
    assert (fox.class_id, fox.count) == (FOX, 1)
    assert fox.detections == [("person", RIGHT), ("animal", LEFT)]


@pytest.mark.parametrize(("burst_id", "expected_class_id"), [(1, DEER), (3, FOX)])
def test_burst_overrules_uncertain_frame(burst_id, expected_class_id):
    detections = [
        make_detection(1, make_embedding(DEER)),
        make_detection(2, make_embedding(DEER), burst_id=1),
        make_detection(3, make_embedding(FOX, 0.5), burst_id=burst_id),
    ]
    assert [row.class_id for row in build_rows(detections)] == [DEER, DEER, expected_class_id]


def test_label_decides_other_frames_of_its_burst():
    detections = [
        make_detection(1, make_embedding(DEER, 0.75), label=BOAR),
        make_detection(2, make_embedding(DEER, 0.75), burst_id=1),
        make_detection(3, make_embedding(DEER, 0.75)),
    ]
    assert [row.class_id for row in build_rows(detections)] == [BOAR, BOAR, DEER]


def test_clip_gets_one_row_per_species_with_best_frame_and_maximum_count():
    detections = [
        make_detection(1, make_embedding(DEER), frame_number=0, confidence=0.9),
        make_detection(1, make_embedding(DEER), frame_number=0, confidence=0.85, rank=1),
        make_detection(1, make_embedding(DEER), frame_number=10, box=RIGHT),
        make_detection(1, make_embedding(FOX), frame_number=20),
    ]
    rows = build_rows(detections, each_animal=True)
    assert [(row.row_index, row.class_id, row.frame_number, row.count) for row in rows] == [
        (0, DEER, 10, 2),
        (1, FOX, 20, 1),
    ]
    assert (rows[0].box, rows[0].seconds, rows[0].detections) == (RIGHT, 1, [("animal", RIGHT)])


def test_false_positive_filter_applies_only_to_its_station():
    stump = make_embedding(DEER)
    filters = {"north": {False: FalsePositiveFilter(np.array([stump]), np.array([LEFT]))}}
    detections = [
        make_detection(1, stump),
        make_detection(2, stump, station="south"),
        make_detection(3, make_embedding(FOX)),
    ]
    rows = build_rows(detections, filters=filters)
    assert [row.status for row in rows] == ["empty", "named", "named"]
    assert rows[0].detection_confidence == 0


@pytest.mark.parametrize("other_detections", [[], [make_detection(1, make_embedding(FOX))]])
def test_file_without_detections_gets_empty_row(other_detections):
    *_, row = build_rows(other_detections, media_ids=[2])
    assert (row.media_id, row.status, row.count, row.detection_confidence) == (2, "empty", 0, 0)


def make_frame(media_id, embeddings, **overrides):
    """Return the detections of one frame, with a different box for each of `embeddings`."""
    return [
        make_detection(media_id, embedding, rank=rank, box=(rank / 50, 0, 0.01, 0.01), **overrides)
        for rank, embedding in enumerate(embeddings)
    ]


@pytest.mark.parametrize("each_animal", [False, True])
def test_clip_counts_each_species_of_a_frame_by_itself(each_animal):
    deer, boar = make_embedding(DEER), make_embedding(BOAR)
    detections = [
        *make_frame(1, [deer, boar, boar], frame_number=0),
        *make_frame(1, [boar, deer], frame_number=10),
    ]
    rows = build_rows(detections, each_animal=each_animal)
    assert [(row.class_id, row.count) for row in rows] == [(DEER, 1), (BOAR, 2)]


@pytest.mark.parametrize("frame_number", [None, 0])
def test_animals_without_embedding_are_counted_with_main_animal(frame_number):
    (row,) = build_rows(
        make_frame(1, [make_embedding(DEER), None, None], frame_number=frame_number)
    )
    assert (row.class_id, row.count) == (DEER, 3)


def test_burst_overrules_frame_whose_animals_agree_on_uncertain_class():
    herd = [make_embedding(DEER)] * 2
    detections = [
        *make_frame(1, herd),
        *make_frame(2, herd, burst_id=1),
        *make_frame(3, [make_embedding(FOX, 0.5)] * 2, burst_id=1),
    ]
    assert [(row.class_id, row.count) for row in build_rows(detections)] == [(DEER, 2)] * 3
