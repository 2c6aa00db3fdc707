"""The stations' background models, on fake detections that are written straight to a store."""

from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from fieldshot.project import background
from fieldshot.project.background import apply_background_evidence
from fieldshot.project.bursts import regroup_bursts
from fieldshot.store.connection import open_store
from fieldshot.store.detections import DetectionRecord, read_detection_batch, replace_detections
from fieldshot.store.media.bursts import (
    IngestedFile,
    clear_pending_bursts,
    list_burst_ids,
    save_burst,
)
from fieldshot.store.media.cameras import (
    add_camera,
    find_camera,
    set_camera_stations,
    set_clock_shift,
)
from tests.helpers import SHARED_DIRECTORY, requires_shared_data

CONFIG_ID = 1
LOG_BOX = (0.1, 0.1, 0.2, 0.2)
# A confidence of 0.4 has odds of 2 / 3, so these are its odds halved once and twice.
HALVED, QUARTERED = 1 / 4, 1 / 7


@pytest.fixture
def store(tmp_path):
    with open_store(tmp_path / "a.db") as store:
        yield store


def add_photo(store, hour, *, station="north", config_id=CONFIG_ID, is_builtin=True, **overrides):
    """Store a photo with one detection as a burst by itself, and return its media id."""
    camera = find_camera(store, station) or add_camera(store, station, station)
    media_id = store.insert_row(
        "INSERT INTO media (absolute_path, path, camera_id, inference_config_id, timestamp) "
        "VALUES (x'00', x'00', ?, ?, ?)",
        camera.camera_id,
        config_id,
        None if hour is None else round(1_700_000_000 + 3600 * hour),
    )
    store.execute("INSERT OR IGNORE INTO inference_configs (id) VALUES (?)", config_id)
    detection = DetectionRecord(None, None, 0, "animal", 0.4, None, LOG_BOX, np.array([1.0, 0]))
    replace_detections(store, media_id, [detection._replace(**overrides)])
    save_burst(store, [IngestedFile(media_id, None, is_builtin)])
    return media_id


def get_confidence(store, media_id):
    regroup_bursts(store)
    batch = read_detection_batch(store, [media_id])
    return apply_background_evidence(store, batch, [CONFIG_ID]).confidence.item()


def pop_pending_bursts(store):
    regroup_bursts(store)
    burst_ids = list_burst_ids(store, after=0, max_files=100, only_pending=True)
    clear_pending_bursts(store, burst_ids)
    return burst_ids


@pytest.mark.parametrize(
    ("other_hours", "expected"),
    [
        ([], 0.4),
        ([0.1, 0.5, 0.9], 0.4),
        ([None], 0.4),
        ([5], HALVED),
        ([5, 5.1, 5.2], HALVED),
        ([-5, 5], QUARTERED),
        (range(1, 30), QUARTERED),
    ],
)
def test_odds_are_halved_for_up_to_two_recurrences_an_hour_apart(store, other_hours, expected):
    media_id = add_photo(store, 0)
    for hour in other_hours:
        add_photo(store, hour)
    assert get_confidence(store, media_id) == pytest.approx(expected)


@pytest.mark.parametrize(
    "overrides",
    [
        {"box": (0.2, 0.1, 0.2, 0.2)},
        {"embedding": np.array([0.7, 0.7])},
        {"embedding": None},
        {"confidence": 0.6},
        {"station": "south"},
        {"config_id": CONFIG_ID + 1},
        {"is_builtin": False},
    ],
)
def test_dissimilar_or_incomparable_box_is_no_recurrence(store, overrides):
    media_id = add_photo(store, 0)
    add_photo(store, 5, **overrides)
    assert get_confidence(store, media_id) == 0.4


@pytest.mark.parametrize(
    "overrides",
    [
        {"confidence": 0.5},
        {"confidence": 0.6, "motion": -1.0},
        {"motion": 2.0},
        {"is_builtin": False},
        {"hour": None},
    ],
)
def test_confident_moving_imported_or_untimed_box_is_unchanged(store, overrides):
    media_id = add_photo(store, **{"hour": 0} | overrides)
    add_photo(store, 5)
    assert get_confidence(store, media_id) == overrides.get("confidence", 0.4)


def test_one_confident_match_protects_bird_on_nest(store):
    media_id, *_ = (add_photo(store, hour) for hour in (0, 5, 10))
    assert get_confidence(store, media_id) == pytest.approx(QUARTERED)
    add_photo(store, 15, confidence=0.85)
    assert get_confidence(store, media_id) == 0.4


def test_new_card_invalidates_only_uncertain_bursts_of_its_station(store):
    uncertain_id = add_photo(store, 0)
    add_photo(store, 1, confidence=0.7)
    add_photo(store, 2, station="south")
    pop_pending_bursts(store)
    assert pop_pending_bursts(store) == []
    new_id = add_photo(store, 5)
    assert pop_pending_bursts(store) == [uncertain_id, new_id]
    unembedded_id = add_photo(store, 9, embedding=None)
    assert pop_pending_bursts(store) == [unembedded_id]


def test_merged_stations_and_shifted_clocks_update_background(store):
    media_id, other_id = add_photo(store, 0), add_photo(store, 5, station="south")
    pop_pending_bursts(store)
    set_camera_stations(store, {find_camera(store, "south").camera_id: "north"})
    assert pop_pending_bursts(store) == [media_id, other_id]
    assert get_confidence(store, media_id) == pytest.approx(HALVED)
    set_clock_shift(store, "south", -5 * 3600)
    assert pop_pending_bursts(store) == [media_id, other_id]
    assert get_confidence(store, media_id) == 0.4


def test_bounded_sample_is_independent_of_ingestion_order(tmp_path, monkeypatch):
    monkeypatch.setattr(background, "_SAMPLE_SIZE", 4)
    hours, results = list(range(24)), []
    for order in (hours, hours[::-1]):
        with open_store(tmp_path / f"{order[0]}.db") as store:
            media_ids = {}
            for hour in order:
                media_ids[hour] = add_photo(store, hour, box=(hour % 8 / 10, 0, 0.1, 0.1))
                regroup_bursts(store)
            results.append([get_confidence(store, media_ids[hour]) for hour in hours])
    assert results[0] == results[1]
    # With all 24 boxes in the sample, each would have two recurrences.
    assert min(results[0]) < max(results[0]) == 0.4


@requires_shared_data
def test_run_calls_recurring_uncertain_box_empty(project):
    # The same bobcat in every frame, with a fake confidence, stands for a static object.
    names = ["camA/x.jpg", "camA/y.jpg", "camB/z.jpg"]
    with Image.open(SHARED_DIRECTORY / "traps/caltech/bobcat/bobcat_0000.jpg") as image:
        for day, name in enumerate(names, 1):
            exif = Image.Exif()
            exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = (
                f"2026:07:0{day} 06:00:00"
            )
            image.save(f"season/{name}", quality=90 + day, exif=exif)
    project.classify([f"season/{name}" for name in names], find="always")
    with open_store(Path("season.db")) as store:
        store.execute("UPDATE detections SET confidence = 0.3 WHERE box IS NOT NULL")
        store.execute("UPDATE cameras SET is_grouped = 0")
    project.classify()
    empty_names = [Path(row.path).name for row in project.rows() if row.status == "empty"]
    assert empty_names == ["x.jpg", "y.jpg"]
