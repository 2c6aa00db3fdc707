"""Which stored photo a file is: after tagging, moving, copying, repairing and changing cards."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import fieldshot
from fieldshot.runtime.base import files
from fieldshot.runtime.media import frame
from fieldshot.store.connection import open_project
from fieldshot.store.media.frames import locate_media_file
from tests.helpers import REPOSITORY_ROOT, edit_csv, read_csv, requires_exiftool
from tests.sample_media import write_clip, write_noise_photo, write_raw, write_tag

# It is small, and has no detector.
MODEL = REPOSITORY_ROOT / "tests/stored/2/bundle"
SUPPORT = MODEL.with_name("support.fieldshot")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_card(directory, first_seed, count=2):
    """Write photos that are an hour apart, on a day that depends on `first_seed`."""
    for index in range(count):
        time = f"2026:05:{first_seed // 10:02} {index:02}:00:00"
        write_noise_photo(Path(directory, f"{index}.JPG"), first_seed + index, time)


def classify(*queries, **options):
    project = fieldshot.Project("p.db")
    project.classify(queries, support=SUPPORT, model=MODEL, **options)
    return project


def list_rows(project):
    """Return each row's path and station, and its label if it is verified."""
    return [(row.path, row.station, row.label if row.verified else None) for row in project.rows()]


def run_exiftool(*arguments):
    subprocess.run(["exiftool", "-q", "-overwrite_original", *arguments], check=True)


@requires_exiftool
def test_tagged_and_renamed_files_keep_their_rows():
    write_card("season/camA", 10)
    write_clip(Path("season/camA/2.mp4"), ["Pink Wader"] * 2)
    project = classify("season")
    project.label({"0.JPG": "elk", "2.mp4": "lynx"})
    old_id = next(project.rows()).id
    run_exiftool("-XMP:Subject=checked", "season/camA")
    Path("season/camA").rename("season/north")
    project.classify("season")
    assert [(path, label) for path, _, label in list_rows(project)] == [
        ("season/north/0.JPG", "elk"),
        ("season/north/1.JPG", None),
        ("season/north/2.mp4", "lynx"),
    ]
    assert [record.label for record in project.history(old_id)] == ["elk"]


@pytest.mark.parametrize("tagged", ["camA", "backup/camA"])
@pytest.mark.parametrize("root", ["season", "renamed"])
def test_tagging_one_copy_of_card_leaves_label_on_original(tagged, root):
    write_card("season/camA", 10)
    shutil.copytree("season/camA", "season/backup/camA")
    project = classify("season")
    project.label({"season/camA/0.JPG": "elk"})
    for path in Path("season").rename(root).glob(f"{tagged}/*"):
        write_tag(path, "checked")
    project.classify(root)
    assert list_rows(project) == [
        (f"{root}/camA/0.JPG", "camA", "elk"),
        (f"{root}/camA/1.JPG", "camA", None),
    ]


def test_backup_takes_over_only_when_original_is_gone():
    write_card("season/camA", 10, count=1)
    project = classify("season")
    project.label({"0.JPG": "elk"})
    shutil.copytree("season/camA", "season/backup")
    write_tag(Path("season/camA/0.JPG"), "checked")
    with open_project(project.path) as store:
        assert locate_media_file(store, 1) == os.path.abspath("season/camA/0.JPG")
    for query in ("season", "season/backup"):
        project.classify(query)
        assert list_rows(project) == [("season/camA/0.JPG", "camA", "elk")]
    shutil.rmtree("season/camA")
    project.classify("season")
    assert list_rows(project) == [("season/backup/0.JPG", "camA", "elk")]


def test_identical_frames_with_other_times_are_separate_photos(caplog):
    for hour in range(3):
        write_noise_photo(Path(f"season/camA/{hour}.JPG"), 0, f"2026:05:01 0{hour}:00:00")
    project = classify("season")
    assert "are counted separately" in caplog.text
    project.label({"1.JPG": "elk"})
    for path in Path("season").rename("renamed").glob("camA/*"):
        write_tag(path, "checked")
    project.classify("renamed")
    assert [label for _, _, label in list_rows(project)] == [None, "elk", None]


@requires_exiftool
@pytest.mark.parametrize("root", ["season", "renamed"])
def test_time_rewritten_with_preserved_date_replaces_clock_shift(root):
    write_card("season/camA", 10, count=1)
    path = Path("season/camA/0.JPG")
    run_exiftool("-Artist=A person", path)  # the next rewrite then keeps the file's size
    os.utime(path, (1_780_000_000,) * 2)
    project, signature = classify("season"), files.get_portable_signature(path)
    project.label({"0.JPG": "elk"})
    project.shift_clock("camA", "+11h")
    run_exiftool("-P", "-AllDates+=12", path)
    assert files.get_portable_signature(path) == signature
    project.classify(Path("season").rename(root))
    assert [(row.label, row.time) for row in project.rows()] == [("elk", "2026-05-01T12:00:00")]


@pytest.mark.parametrize("size", [0, 1500])
def test_label_of_truncated_file_does_not_pass_to_other_card(size):
    write_card("card", 10, count=1)
    os.truncate("card/0.JPG", size)
    project = classify("card", station="north")
    project.label({"0.JPG": "lynx"})
    write_card("card", 20, count=1)
    project.classify("card", station="south")
    assert list_rows(project) == [("card/0.JPG", "north", "lynx"), ("card/0.JPG", "south", None)]


def test_repaired_file_keeps_label_of_truncated_one():
    write_card("card", 10, count=1)
    os.truncate("card/0.JPG", 1500)
    project = classify("card")
    project.label({"0.JPG": "lynx"})
    write_card("card", 10, count=1)
    project.classify("card")
    assert [(row.label, row.time) for row in project.rows()] == [("lynx", "2026-05-01T00:00:00")]


@pytest.mark.parametrize("second_directory", ["100RECNX", "101RECNX"])
def test_second_card_at_same_mount_needs_station(second_directory):
    write_card("card/DCIM/100RECNX", 10)
    project = classify("card", station="north")
    expected = list(project.rows())
    shutil.rmtree("card")
    write_card(f"card/DCIM/{second_directory}", 20)
    for _ in range(2):
        with pytest.raises(fieldshot.FieldshotError, match=r"another card.*--station.*north"):
            project.classify("card")
    assert list(project.rows()) == expected
    project.classify("card", station="south")
    assert {station.name: station.photos for station in project.stations()} == {
        "north": 2,
        "south": 2,
    }


def test_same_card_with_new_photo_and_tags_needs_no_station():
    write_card("card", 10)
    project = classify("card")
    for path in Path("card").iterdir():
        write_tag(path, "checked")
    write_noise_photo(Path("card/-1.JPG"), 0)
    project.classify("card")
    assert [(station.name, station.photos) for station in project.stations()] == [("card", 3)]


@pytest.mark.parametrize(("station", "expected"), [("camA", [2, 2]), ("camB", [1, 3])])
def test_identical_files_at_two_stations_need_station(station, expected):
    write_card("season/camA", 10)
    write_card("season/camB", 20)
    shutil.copy("season/camA/0.JPG", "season/camB/9.JPG")
    for _ in range(2):
        with pytest.raises(fieldshot.FieldshotError, match=r"9.JPG is at camB.*at camA.*--station"):
            classify("season")
    classify(f"season/{station}", station=station)
    assert [station.photos for station in classify("season").stations()] == expected


def test_copy_cannot_have_another_named_station():
    write_card("first", 10)
    shutil.copytree("first", "second")
    project = classify("first", station="north")
    with pytest.raises(fieldshot.FieldshotError, match="whose station is north"):
        project.classify("second", station="south")
    assert list_rows(project) == [("first/0.JPG", "north", None), ("first/1.JPG", "north", None)]
    for query in ("first", "second"):
        project.classify(query, station="south")
    assert [row.station for row in project.rows()] == ["south"] * 2


def test_raw_file_and_its_later_jpeg_are_one_photo():
    write_raw(Path("card/0.dng"), "Pink Wader")
    project = classify("card")
    project.label({"0.dng": "elk"})
    jpeg_path = write_noise_photo(Path("card/0.jpg"), 0, "2026:05:01 06:00:00")
    assert list_rows(classify("card")) == [("card/0.jpg", "card", "elk")]
    jpeg_path.unlink()
    assert list_rows(classify("card")) == [("card/0.dng", "card", "elk")]


def test_deleted_photos_of_other_station_cause_no_conflict():
    write_card("season/camA", 10, count=3)
    classify("season", station="north")
    shutil.rmtree("season/camA")
    write_card("season/camA", 20)
    shutil.copytree("season/camA", "season/old/camA")
    assert [station.photos for station in classify("season").stations()] == [2, 3]


def test_selection_of_copies_is_not_a_station():
    write_card("season/camA", 10)
    write_card("season/best", 10, count=1)
    assert list_rows(classify("season")) == [
        ("season/camA/0.JPG", "camA", None),
        ("season/camA/1.JPG", "camA", None),
    ]


def test_file_is_read_once_and_not_again_while_unchanged(monkeypatch):
    write_card("season/camA", 10)
    shutil.copytree("season/camA", "season/z")
    opened_paths, open_file = [], frame.open_file
    monkeypatch.setattr(
        frame, "open_file", lambda path: opened_paths.append(path) or open_file(path)
    )
    for _ in range(2):
        classify("season", find="never")
        assert sorted(opened_paths) == sorted(map(str, Path("season").glob("*/*")))


def test_journal_of_cached_files_keeps_correction_after_tagging(monkeypatch):
    monkeypatch.setattr(files, "_SETTLED_NANOSECONDS", 0)
    write_card("card", 10)
    classifier = fieldshot.Classifier(SUPPORT, model=MODEL)
    for name in ("first.csv", "second.csv"):
        classifier.write("card", name)
    edit_csv(Path("second.csv"), {"0.JPG": {"label": "elk"}})
    for path in Path("card").rename("renamed").iterdir():
        write_tag(path, "checked")
    classifier.write("renamed", "second.csv", overwrite=True)
    rows = [(row["path"], row["label"] == "elk") for row in read_csv(Path("second.csv"))]
    assert rows == [("renamed/0.JPG", True), ("renamed/1.JPG", False)]
