"""Tests of the rules for stations, clock shifts and bursts."""

import shutil
from itertools import count
from pathlib import Path

import av
import numpy as np
import pytest

import fieldshot
from fieldshot.project.stations import strip_dcim_directories
from tests.helpers import read_csv, write_csv
from tests.sample_media import write_photo

_seeds = count(100)


def add_photo(path, time="2026:06:01 07:00:00"):
    write_photo(Path(path), "Pink Wader", time, seed=next(_seeds))


def get_photo_counts(project):
    return {station.name: station.photos for station in project.stations()}


def get_row(project, path):
    return next(row for row in project.rows() if row.path.endswith(path))


@pytest.mark.parametrize(
    ("path", "expected_path"),
    [
        ("101_EAST", "101_EAST"),
        ("101NORTH", "101NORTH"),
        ("101_2026", "101_2026"),
        ("camA/101RECNX", "camA"),
        ("camA/102_0531", "camA"),
        ("camA/DCIM/101_EAST", "camA"),
    ],
)
def test_strip_dcim_directories_keeps_numbered_stations(path, expected_path):
    assert "/".join(strip_dcim_directories(path.split("/"))) == expected_path


def test_numbered_directories_are_two_stations(project, caplog):
    for name in ("101_EAST", "102_WEST", "camC/100ABCDE", "camC/101ABCDE"):
        add_photo(f"season/{name}/1.JPG")
    project.classify("season")
    assert {"101_EAST", "102_WEST"} <= get_photo_counts(project).keys()
    assert "camC/100ABCDE and camC/101ABCDE are two stations" in caplog.text


@pytest.mark.parametrize("suffix", ["", "/cam1"])
def test_equal_names_in_separate_runs_are_two_stations(project, caplog, suffix):
    for site in ("north", "south", "north", "south"):
        add_photo(f"{site}/cam1/{next(_seeds)}.JPG")
        project.classify(site + suffix)
    assert get_photo_counts(project) == {"cam1": 2, "camA": 4, "camB": 3, "south/cam1": 2}
    assert caplog.text.count("already in use") == 1
    project.set_station_level(1)
    assert get_photo_counts(project)["cam1"] == 4
    project.set_station_level("all")
    assert get_photo_counts(project)["cam1"] == 2


@pytest.mark.parametrize("transfer", [shutil.move, shutil.copytree])
def test_transferred_season_keeps_stations_for_new_photos(project, caplog, transfer):
    project.classify("season/camA", station="river")
    transfer("season", "disk")
    for name in ("camA/0.JPG", "camB/0.JPG", "camB/9.JPG"):
        add_photo(f"disk/{name}")
    project.classify("disk")
    assert get_photo_counts(project) == {"camB": 5, "river": 5}
    assert "already in use" not in caplog.text


def test_new_photo_joins_explicit_station_of_its_directory(project):
    project.classify("season/camA", station="river")
    add_photo("season/camA/DCIM/102RECNX/1.JPG")
    project.classify("season")
    assert get_photo_counts(project) == {"camB": 3, "river": 5}


def test_later_visit_does_not_inherit_clock_shift(project, caplog):
    add_photo("season/june/camC/1.JPG", "2025:06:01 07:00:00")
    project.classify("season")
    project.set_station_level(2)
    project.shift_clock("june/camC", "+365d")
    add_photo("season/july/camC/1.JPG", "2026:07:01 07:00:00")
    project.classify("season")
    station = project.stations()[-1]
    assert (station.first, station.last) == ("2026-06-01 07:00:00", "2026-07-01 07:00:00")
    assert "new photos of camC have no clock shift" in caplog.text


def test_clock_shift_follows_photos_of_swapped_directories(project):
    add_photo("season/camC/1.JPG", "2026:06:01 07:00:00")
    add_photo("season/camD/1.JPG", "2026:07:01 07:00:00")
    project.classify("season")
    project.shift_clock("camC", "+1h")
    for old_name, new_name in (("camC", "swap"), ("camD", "camC"), ("swap", "camD")):
        Path("season", old_name).rename(Path("season", new_name))
    project.classify("season")
    assert [(station.name, station.first) for station in project.stations()[2:]] == [
        ("camC", "2026-07-01 07:00:00"),
        ("camD", "2026-06-01 08:00:00"),
    ]


def test_clock_shift_takes_path_and_regroups_bursts(project):
    project.shift_clock("season/camA/DCIM/101RECNX", "-20m")
    rows = list(project.rows())[:4]
    assert [row.time[11:] for row in rows] == ["06:00:00", "06:00:02", "06:00:00", "17:40:00"]
    assert rows[0].burst == rows[2].burst
    with pytest.raises(fieldshot.FieldshotError, match="no photo at that path"):
        project.shift_clock("season/cam", "+1h")


def test_corrected_time_and_its_undo_regroup_bursts(project):
    project.write(table_path := Path("rows.csv"))
    rows = read_csv(table_path)
    rows[1]["time"] = "2026-06-01 06:00:02"
    write_csv(table_path, rows)
    project.label(table_path)
    assert get_row(project, "1.JPG").burst != get_row(project, "2.JPG").burst
    project.undo()
    assert get_row(project, "1.JPG").burst == get_row(project, "2.JPG").burst


def test_truncated_clip_without_animal_is_an_error(project, monkeypatch):
    with av.open(path := "season/camB/8.avi", "w") as container:
        stream = container.add_stream("mjpeg", 30, width=64, height=64, pix_fmt="yuvj420p")
        frame = av.VideoFrame.from_ndarray(np.zeros((64, 64, 3), np.uint8))
        container.mux([packet for _ in range(40) for packet in stream.encode(frame)])
    with av.open(path) as container:
        cut_offset = list(container.demux())[13].pos
    Path(path).write_bytes(Path(path).read_bytes()[:cut_offset])
    # A stub for a detector that finds nothing.
    monkeypatch.setattr("fieldshot.project.ingest._iter_detection_records", lambda result: ())
    assert project.classify("season", video=True).unreadable == 1
    project.label({"1.JPG": "Heron"})
    assert project.classify().unreadable == 1
    assert "truncated" in get_row(project, "8.avi").error
