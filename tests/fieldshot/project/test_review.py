"""Tests of the review queue, the tiles and the error estimate."""

import random

from fieldshot.project.review.error_estimate import estimate_errors, record_spot_check
from fieldshot.project.review.queue import rank_unverified_bursts, sample_unverified_bursts
from fieldshot.project.review.tiles import TileFilter, list_tiles
from fieldshot.store.connection import open_project
from fieldshot.store.labels import Label, add_labels, undo_decision


def insert_predictions(
    store, status, count, *, detection_confidence=1, class_name=None, confidence=None, burst_id=None
):
    """Insert `count` media files with one prediction each, and return their ids.

    Each is a burst with the same id, unless `burst_id` is given.
    """
    class_id = store.register_class(class_name) if class_name else None
    known = 1 if class_name else None
    media_ids = []
    for _ in range(count):
        media_id = store.insert_row(
            "INSERT INTO media (absolute_path, path, camera_id) VALUES (x'61', x'61', 1)"
        )
        store.execute(
            "UPDATE media SET burst_id = coalesce(?, id) WHERE id = ?", burst_id, media_id
        )
        store.execute(
            "INSERT INTO predictions (media_id, row_index, status, class_id, confidence, known, "
            "detection_confidence) VALUES (?, 0, ?, ?, ?, ?, ?)",
            media_id,
            status,
            class_id,
            confidence,
            known,
            detection_confidence,
        )
        media_ids.append(media_id)
    return media_ids


def test_queue_and_tiles_order_by_error_probability(tmp_path):
    with open_project(tmp_path / "p.db", create=True) as store:
        store.execute("INSERT INTO cameras (directory, station) VALUES ('a', 'a')")
        confident = insert_predictions(store, "named", 4, class_name="a", confidence=0.99)
        (uncertain,) = insert_predictions(store, "named", 1, class_name="a", confidence=0.5)
        (rare,) = insert_predictions(store, "named", 1, class_name="b", confidence=0.99)
        (unknown,) = insert_predictions(store, "unknown", 1, detection_confidence=0.9)
        (empty,) = insert_predictions(store, "empty", 1, detection_confidence=0)
        (borderline,) = insert_predictions(store, "empty", 1, detection_confidence=0.19)
        for media_id in confident[:3]:
            add_labels(store, [Label(media_id, "a")], "a test")

        expected_order = [unknown, rare, uncertain, borderline, confident[3], empty]
        assert rank_unverified_bursts(store, 99) == expected_order
        page = list_tiles(store, TileFilter("(no animal)"), "doubt", 0, 9)
        assert page == (2, [[(borderline, 0)], [(empty, 0)]])

        insert_predictions(store, "empty", 54, detection_confidence=0, burst_id=99)
        samples = [
            sample_unverified_bursts(store, 1, random.Random(seed))[0] for seed in range(200)
        ]
        assert 165 < samples.count(99) < 195
        assert not set(samples) & set(confident[:3])


def test_estimate_errors_uses_only_latest_spot_check_run(tmp_path):
    with open_project(tmp_path / "p.db", create=True) as store:
        media_ids = iter(insert_predictions(store, "empty", 1032, detection_confidence=0))

        def add_decision(*error_flags):
            decision_id = add_labels(store, [Label(next(media_ids), "owl")], "a test")[0]
            record_spot_check(store, decision_id, error_flags)

        for _ in range(9):
            add_decision(True)
        assert estimate_errors(store) is None
        add_decision()
        for index in range(20):
            add_decision(index < 4)
        add_decision()
        add_decision()
        estimate = estimate_errors(store)
        assert (estimate.errors, estimate.low, estimate.high, estimate.since) == (200, 65, 446, 2)
        undo_decision(store)
        assert estimate_errors(store).since == 1
