"""Projects through the Python API and the command line: ingest, labels, stations and bursts."""

import json
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest
from PIL import Image

import fieldshot
from fieldshot.calib.synthetic_images import draw_bird
from fieldshot.project.examples import MAX_EXAMPLES_PER_CLASS, select_examples
from fieldshot.project.stations import get_camera_directory
from fieldshot.runtime.media.frame import LoadedFrame
from fieldshot.store.connection import open_project
from fieldshot.store.labels import Label, add_labels
from tests.helpers import (
    SHARED_DIRECTORY,
    build_cli_command,
    requires_shared_data,
    run_cli,
    run_failing_cli,
)
from tests.sample_media import BIRD_BOXES, SEASON_PHOTOS, write_clip, write_photo


def list_events(project, **options):
    return [
        (event.station, event.species, event.start[5:16], event.photos)
        for event in project.events(**options)
    ]


def get_outcomes(project):
    return {Path(row.path).name: row.outcome for row in project.rows()}


def test_photos_are_grouped_into_stations_bursts_and_events(project):
    rows = list(project.rows())
    assert [row.label for row in rows] == [label for label, _ in SEASON_PHOTOS.values()]
    assert [row.station for row in rows] == ["camA"] * 4 + ["camB"] * 3
    assert len({row.burst for row in rows}) == 6 and rows[0].top == rows[1].top
    assert list_events(project) == [
        ("camA", "Pink Wader", "05-01 06:00", 3),
        ("camA", "Pink Wader", "05-14 18:00", 1),
        ("camB", "Blue Longtail", "05-02 07:00", 1),
        ("camB", "Red-capped Crow", "05-02 07:10", 1),
    ]
    assert len(list_events(project, interval=10)) == 5
    result = run_cli("results", "--project", project.path, "--format", "events")
    assert result.stdout.startswith("\ufeffStation,Species,DateTimeOriginal,")
    assert "1 photo(s) with a species have no time" in result.stderr


def test_later_run_needs_no_support_cache_or_decoding(project, tmp_path, monkeypatch):
    monkeypatch.setenv("FIELDSHOT_CACHE_MB", "0")
    previous = list(project.rows())
    project.label({"5.JPG": "Magpie"})
    Path("season").rename("renamed")
    monkeypatch.setattr(LoadedFrame, "_decode", None)
    project.classify("renamed")
    rows = list(project.rows())
    assert [row.id for row in rows] == [row.id for row in previous]
    assert rows[4].path == "renamed/camB/5.JPG" and rows[4].verified
    assert "Magpie" in [candidate.label for candidate in rows[6].top[:2]]


def test_second_card_at_same_mount_keeps_both_rows(project):
    shutil.rmtree("season/camB")
    write_photo(Path("season/camB/5.JPG"), "Yellow Duckling", "2026:06:01 07:00:00")
    project.classify("season")
    same_path_rows = [row for row in project.rows() if row.path.endswith("5.JPG")]
    assert [row.label for row in same_path_rows] == ["Blue Longtail", "Yellow Duckling"]
    with pytest.raises(fieldshot.FieldshotError, match="2 photos match"):
        project.label({same_path_rows[0].path: "Heron"})
    project.label({same_path_rows[0].id: "Heron"})
    project.write(format="xmp")
    assert "Heron" not in Path("season/camB/5.JPG.xmp").read_text()


def test_copies_and_rewritten_metadata_add_no_row(project):
    project.label({"1.JPG": "Heron"})
    original = next(project.rows())
    Path("season/best").mkdir()
    shutil.copy("season/camB/5.JPG", "season/best/5.JPG")
    content = Path(original.path).read_bytes()
    Path(original.path).write_bytes(content[:2] + b"\xff\xfe\0\6note" + content[2:])
    project.classify("season")
    rows = list(project.rows())
    assert [row.station for row in rows] == ["camA"] * 4 + ["camB"] * 3
    assert (rows[0].label, rows[0].verified) == ("Heron", True)
    project.label({"best/5.JPG": "Magpie", original.id: "Egret"})
    assert (get_outcomes(project)["5.JPG"], get_outcomes(project)["1.JPG"]) == ("Magpie", "Egret")


def test_label_propagates_within_burst_except_to_second_species(project):
    write_photo(Path("season/camA/DCIM/100RECNX/2b.JPG"), "Yellow Duckling", "2026:05:01 06:00:04")
    project.label({"1.JPG": "Red-capped Crow"})
    project.classify("season")
    first, second, third, *_ = project.rows()
    assert first.burst == second.burst == third.burst
    assert (second.label, second.verified) == ("Red-capped Crow", False)
    assert third.label == "Yellow Duckling"


def test_clip_has_one_row_per_species(project):
    write_clip(Path("season/camB/8.mp4"), ["Pink Wader"] * 10 + ["Yellow Duckling"] * 10)
    project.classify("season", video=True)
    rows = [row for row in project.rows() if row.path.endswith("mp4")]
    assert {(row.label, row.frame >= 10) for row in rows} == {
        ("Pink Wader", False),
        ("Yellow Duckling", True),
    }
    project.label({"8.mp4": "Heron"})
    project.classify()
    assert [row.label for row in project.rows() if row.path.endswith("mp4")] == ["Heron"]
    assert ("camB", "Heron", "05-01 06:00", 1) in list_events(project)
    assert fieldshot.enroll(project.path, "next.fieldshot")["Heron"] == 1


def test_detections_file_gives_each_animal_a_row_and_label(drawings, card_directory, tmp_path):
    for name in ("empty", "failed"):
        (card_directory / f"{name}.jpg").unlink()
    project = fieldshot.Project(tmp_path / "p.db")
    project.classify(
        card_directory, support=drawings / "support", detections=tmp_path / "boxes.json"
    )
    first, second = project.rows()
    assert (first.label, second.label, second.id) == (
        "Pink Wader",
        "Blue Longtail",
        f"{first.id}-2",
    )
    project.label({second.id: "Magpie"})
    project.classify(card_directory)
    assert [(row.label, row.box) for row in project.rows()] == [
        ("Pink Wader", first.box),
        ("Magpie", second.box),
    ]


def test_clock_shift_and_station_level_change_stations(project):
    listing = run_cli("stations", "--project", project.path, "--shift", "camB=-1d30m").stdout
    assert listing.splitlines()[2].split() == (
        ["camB", "3", "1", "2026-05-01", "06:30:00", "2026-05-01", "06:40:00", "-1d30m"]
    )
    Path("season/2026").mkdir()
    Path("season/camB").rename("season/2026/north")
    project.classify("season")
    assert list_events(project)[0] == ("2026/north", "Blue Longtail", "05-01 06:30", 1)
    project.set_station_level(2)
    assert [station.name for station in project.stations()] == ["camA", "north"]
    project.classify("season/camA", station="river")
    assert [station.name for station in project.stations()] == ["north", "river"]
    for station, shift in (("nowhere", "+1h"), ("north", "soon"), ("north", "+99999999d")):
        with pytest.raises(fieldshot.FieldshotError):
            project.shift_clock(station, shift)


@pytest.mark.parametrize(
    ("path", "root", "expected"),
    [
        ("/s/camA/DCIM/101RECNX/x.JPG", "/s", "camA"),
        ("/s/site/204north/100_BTCF/x.JPG", "/s", "site/204north"),
        ("/s/camA/dcim/203ek113/x.JPG", "/s", "camA"),
        ("/media/card/DCIM/100RECNX/x.JPG", "/media/card/DCIM", "/card"),
    ],
)
def test_get_camera_directory_strips_dcim_directories(path, root, expected):
    assert get_camera_directory(path, root) == expected


def test_select_examples_limits_class_and_balances_cameras(project):
    with open_project(project.path) as store, store.transaction():
        for media_id in range(100, 3100):
            store.execute(
                "INSERT INTO media (id, absolute_path, path, inference_config_id, camera_id, "
                "burst_id) VALUES (?1, x'61', x'61', 1, 1, ?1)",
                media_id,
            )
            store.execute(
                "INSERT INTO detections (id, media_id, confidence) VALUES (?1, ?1, 1)", media_id
            )
            store.execute(
                "INSERT INTO embeddings SELECT ?, vector FROM embeddings LIMIT 1", media_id
            )
        add_labels(
            store, [Label(media_id, "Pink Wader") for media_id in range(100, 3100)], "a test"
        )
    project.label({"6.JPG": "Pink Wader", "5.JPG": "Magpie"})
    with open_project(project.path) as store:
        examples = select_examples(store, [1])
    assert len(examples) == MAX_EXAMPLES_PER_CLASS + 1
    assert {"5.JPG", "6.JPG"} <= {Path(example.absolute_path).name for example in examples}


def test_enroll_adds_project_labels_to_support_file(project, support):
    project.label({"5.JPG": "Magpie", "7.JPG": "magpie", "6.JPG": "(no animal)"})
    run_cli("enroll", "--support", support, "--add", project.path, "--out", "next.fieldshot")
    counts = fieldshot.describe(support="next.fieldshot")["support"]["photos"]
    assert (counts["Magpie"], counts["Red-capped Crow"]) == (2, 3)
    shutil.rmtree("season")
    with pytest.raises(fieldshot.FieldshotError, match="not where they were"):
        fieldshot.enroll(support, "again.fieldshot", add=project.path)


def test_project_is_readable_and_labellable_during_killed_run(project):
    for index in range(200):
        write_photo(Path(f"season/camC/c{index}.jpg"), "Pink Wader", seed=index + 50)
    arguments = ["classify", "--project", project.path, "--query", "season"]
    with subprocess.Popen(build_cli_command(*arguments)) as process:
        while process.poll() is None and len(list(project.rows())) == 7:
            time.sleep(0.02)
        project.label({"1.JPG": "Heron"})
        with pytest.raises(fieldshot.FieldshotError, match="another process"):
            project.classify()
        process.kill()
    assert "was stopped" in run_cli("results", "--project", project.path).stderr
    shutil.rmtree("season/camC")
    rows = list(map(json.loads, run_cli(*arguments, "--format", "jsonl").stdout.splitlines()))
    assert 7 < len(rows) == len({row["id"] for row in rows}) < 207
    assert rows[0]["label"] == "Heron"


def test_foreign_files_are_rejected_and_unchanged(project, support):
    Path("notes.txt").write_text("precious" * 99)
    with closing(sqlite3.connect("other.db")) as database:
        database.execute("CREATE TABLE mine (x)")
    shutil.copy(project.path, "later.db")
    with closing(sqlite3.connect("later.db")) as database:
        database.execute("PRAGMA user_version = 99")
    for name, message in (
        ("notes.txt", "damaged"),
        ("other.db", "another"),
        ("later.db", "upgrade"),
    ):
        previous = Path(name).read_bytes()
        with pytest.raises(fieldshot.FieldshotError, match=message):
            fieldshot.Project(name).classify("season", support=support)
        assert Path(name).read_bytes() == previous
    assert "does not exist" in run_failing_cli("results", "--project", "absent.db")
    assert "needs --support" in run_failing_cli(
        "classify", "--project", "absent.db", "--query", "season"
    )
    with pytest.raises(fieldshot.FieldshotError, match="replace the project"):
        project.write(project.path, format="csv", overwrite=True)
    assert not Path("absent.db").exists()


@requires_shared_data
def test_bursts_follow_trigger_numbers(project):
    for photo in SHARED_DIRECTORY.glob("formats/trailcam/*RCNX*"):
        shutil.copy(photo, "season/camB")
    # The next trigger, in the same second.
    content = photo.read_bytes()
    trigger_offset = content.index(b"RECONYXH2") + 0x3C
    Path("season/camB/next.JPG").write_bytes(
        content[:trigger_offset] + b"\5" + content[trigger_offset + 1 :]
    )
    project.classify("season")
    bursts = [row.burst for row in project.rows() if row.time and row.time < "2022"]
    assert bursts[0] == bursts[1] == bursts[2] != bursts[3]


@requires_shared_data
def test_empty_label_suppresses_false_positives_at_its_station(project):
    # The same bobcat in every frame stands for a static false positive.
    with Image.open(SHARED_DIRECTORY / "traps/caltech/bobcat/bobcat_0000.jpg") as image:
        for quality, name in enumerate(["camA/x.jpg", "camA/y.jpg", "camB/z.jpg"], 90):
            image.save(f"season/{name}", quality=quality)
    project.classify("season", find="always")
    assert "(no animal)" not in [
        get_outcomes(project)[name] for name in ("x.jpg", "y.jpg", "z.jpg")
    ]
    project.label({"x.jpg": "(no animal)"})
    project.classify()
    assert get_outcomes(project)["y.jpg"] == "(no animal)" != get_outcomes(project)["z.jpg"]
    project.undo()
    project.classify()
    assert get_outcomes(project)["y.jpg"] != "(no animal)"


def test_query_directories_with_same_name_are_two_stations(support, tmp_path, caplog):
    for seed, site in enumerate(("north", "south")):
        write_photo(tmp_path / site / "cam1" / "1.JPG", "Pink Wader", seed=seed)
    project, directories = fieldshot.Project(tmp_path / "a.db"), sorted(tmp_path.glob("*th/cam1"))
    project.classify(directories, support=support)
    assert "whose photos are in the station south/cam1" in caplog.text
    project.classify(directories[1], station="south")
    assert [(station.name, station.photos) for station in project.stations()] == [
        ("cam1", 1),
        ("south", 1),
    ]


@pytest.mark.parametrize("in_frames", [False, True])
def test_labels_transfer_between_close_ups_and_frames(card_directory, tmp_path, in_frames):
    project, names = fieldshot.Project(tmp_path / "a.db"), list(BIRD_BOXES)
    close_ups = [
        write_photo(tmp_path / "close" / f"{index}.jpg", name) for index, name in enumerate(names)
    ]
    project.classify(close_ups, support={"Yellow Duckling": [draw_bird("Yellow Duckling", 0)]})
    project.classify(card_directory / "site 1", detections=tmp_path / "boxes.json")

    def list_rows(has_box):
        return [row for row in project.rows() if row.top and bool(row.box) == has_box]

    project.label({row.id: name for row, name in zip(list_rows(in_frames), names, strict=True)})
    project.classify()
    assert [row.top[0].label for row in list_rows(not in_frames)] == names
