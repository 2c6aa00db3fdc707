"""The columnar `Detections` record."""

import numpy as np
import pytest

from fieldshot.runtime.detection.detections import Detections
from fieldshot.runtime.types import Detection

PERSON = Detection("person", 0.9, (0.1, 0.2, 0.3, 0.4))
ANIMAL = Detection("animal", 0.8, (0.5, 0.5, 0.25, 0.125))
CLOSE_UP = Detection("animal", 1.0, None)


@pytest.fixture
def detections():
    """A batch of four frames, of which the second and the last are empty."""
    return Detections.from_records({2: [CLOSE_UP], 0: [PERSON, ANIMAL, ANIMAL]})


def test_from_records_sorts_by_frame_and_round_trips(detections):
    assert detections.frame_index.tolist() == [0, 0, 0, 2]
    assert detections.is_animal.tolist() == [False, True, True, True]
    assert detections.to_records() == [PERSON, ANIMAL, ANIMAL, CLOSE_UP]
    assert (detections.get_box(0), detections.get_box(3)) == (PERSON.box, None)
    assert detections.xywh[3].tolist() == [0, 0, 1, 1]


def test_split_frames_includes_empty_frames(detections):
    records = [part.to_records() for part in detections.split_frames(4)]
    assert records == [[PERSON, ANIMAL, ANIMAL], [], [CLOSE_UP], []]


def test_concatenate_sorts_by_frame_and_keeps_order_within_frame(detections):
    other = Detections.from_records({0: [PERSON], 1: [CLOSE_UP]})
    merged = Detections.concatenate([detections, Detections.from_records({}), other])
    assert merged.frame_index.tolist() == [0, 0, 0, 0, 1, 2]
    assert merged.to_records() == [PERSON, ANIMAL, ANIMAL, PERSON, CLOSE_UP, CLOSE_UP]


@pytest.mark.parametrize("rows", [np.array([0, 3]), np.arange(4) % 3 == 0, slice(0, 4, 3)])
def test_select_accepts_indices_mask_or_slice(detections, rows):
    assert detections.select(rows).to_records() == [PERSON, CLOSE_UP]


def test_update_rows_does_not_modify_original(detections):
    updated = detections.update_rows(np.array([1, 2]), confidence=[0.1, 0.2])
    assert updated.confidence.tolist() == [0.9, 0.1, 0.2, 1]
    assert detections.confidence.tolist() == [0.9, 0.8, 0.8, 1]


def test_embeddings_may_be_missing_or_differ_in_width(detections):
    embedded = detections.set_embeddings(np.array([1, 2]), [np.zeros(2), np.ones(2)])
    embedded = embedded.set_embeddings(np.array([0, 3]), [None, np.ones(5)])
    assert embedded.is_embedded.tolist() == [False, True, True, True]
    assert embedded.stack_embeddings(np.array([2, 1])).tolist() == [[1, 1], [0, 0]]
    assert embedded.stack_embeddings(np.array([3])).shape == (1, 5)
    assert not detections.is_embedded.any()


def test_ranks_and_counts_are_per_frame(detections):
    assert detections.compute_ranks().tolist() == [0, 1, 2, 0]
    assert detections.compute_ranks(detections.is_animal).tolist() == [0, 0, 1, 0]
    assert detections.count_per_frame(detections.is_animal, 4).tolist() == [2, 0, 1, 0]


def test_methods_accept_no_detections():
    empty = Detections.concatenate([])
    assert (len(empty), empty.xywh.shape, empty.to_records()) == (0, (0, 4), [])
    assert empty.compute_ranks(empty.is_embedded).tolist() == []
    assert empty.count_per_frame(empty.is_animal, 2).tolist() == [0, 0]
    assert list(map(len, empty.split_frames(2))) == [0, 0]
    assert len(empty.set_embeddings(np.zeros(0, int), [])) == 0
