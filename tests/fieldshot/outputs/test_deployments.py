"""Tests of deployment periods, UTC offsets and capture methods in the survey outputs."""

import json
from pathlib import Path

import pytest
from PIL import ExifTags, Image

import fieldshot
from fieldshot.outputs.survey.deployments import find_deployment, read_deployments
from fieldshot.outputs.survey.history import SamplingOccasions, format_detection_history
from fieldshot.project.events import SpeciesObservation, group_events
from fieldshot.runtime.base.times import format_timestamp, parse_timestamp, parse_utc_offset
from tests.helpers import SHARED_DIRECTORY, fill_survey_tables, read_csv, requires_shared_data
from tests.sample_media import write_photo


def parse_rows(directory, *rows, header="station,start,end", stations=("camA",), **options):
    (directory / "deployments.csv").write_text("\n".join([header, *rows]))
    return read_deployments(directory, stations, **options)


def build_observations(*times):
    return [
        SpeciesObservation(
            "camA", "elk", parse_timestamp(time), 1, 1, False, "", parse_utc_offset(time)
        )
        for time in sorted(times)
    ]


def write_package(project, time_zone):
    """Export `project`, whose two stations ran all year, to the directory package/."""
    with pytest.raises(fieldshot.FieldshotError, match="needs survey metadata"):
        project.write("package", format="camtrap-dp")
    rows = [f"{name},2026-01-01,2026-12-31,1,1,{time_zone}\n" for name in ("camA", "camB")]
    fill_survey_tables(Path("season-survey"), "".join(rows))
    project.write("package", format="camtrap-dp", gps=True)
    return {row["fileName"]: row for row in read_csv(Path("package/media.csv"))}


@pytest.mark.parametrize(
    ("times", "minutes", "expected_count"),
    [
        (["2026-05-01T06:00:00", "2026-05-01T06:29:59"], 30, 1),
        (["2026-05-01T06:00:00", "2026-05-01T06:30:00"], 30, 2),
        (["2026-05-01T06:00:00", "2026-05-01T06:00:00", "2026-05-01T06:00:01"], 0, 2),
        (["2026-10-25T02:30:00+02:00", "2026-10-25T02:30:00+01:00"], 30, 2),
        (["2026-03-29T01:55:00+01:00", "2026-03-29T03:05:00+02:00"], 30, 1),
        (["2026-05-01T06:00:00+02:00", "2026-05-01T06:01:00"], 30, 1),
    ],
)
def test_elapsed_gap_of_at_least_interval_starts_event(times, minutes, expected_count):
    assert len(list(group_events(build_observations(*times), minutes))) == expected_count


def test_date_counts_as_noon_in_effort_and_includes_whole_day(tmp_path):
    deployments = parse_rows(tmp_path, "camA,2026-05-01,2026-05-15")
    assert SamplingOccasions(deployments, 7).compute_effort_days("camA") == [6.5, 7, 0.5]
    for time in ("2026-05-01T00:00:00", "2026-05-15T23:59:59"):
        assert find_deployment(deployments, "camA", parse_timestamp(time), "")


@pytest.mark.parametrize(
    ("end_time", "start_time", "expected_time"),
    [("", "", "12:00:00"), (" 09:30", "", "09:30:00"), ("", " 16:00", "16:00:00")],
)
def test_deployments_with_shared_date_meet(tmp_path, caplog, end_time, start_time, expected_time):
    deployments = parse_rows(
        tmp_path, f"camA,2026-05-04{start_time},2026-05-07", f"camA,2026-05-01,2026-05-04{end_time}"
    )
    first, second = deployments["camA"]
    assert first.end == second.start
    assert format_timestamp(first.end) == f"2026-05-04 {expected_time}"
    assert SamplingOccasions(deployments, 7).compute_effort_days("camA") == [6]
    assert not caplog.text


def test_two_cameras_at_station_count_once_in_effort(tmp_path, caplog):
    rows = ["camA,2026-05-01,2026-05-05,left", "camA,2026-05-03,2026-05-07,right"]
    deployments = parse_rows(tmp_path, *rows, header="station,start,end,camera")
    timestamp = parse_timestamp("2026-05-04T00:00:00")
    assert find_deployment(deployments, "camA", timestamp, "camA/right/1.JPG").camera == "right"
    assert not caplog.text
    deployments = parse_rows(tmp_path, *rows, header="station,start,end,notes")
    assert SamplingOccasions(deployments, 7).compute_effort_days("camA") == [6]
    assert "lines 2 and 3 overlap" in caplog.text


@pytest.mark.parametrize("name", ["cam 1", "Cam-01", "cam_1."])
def test_misspelled_station_is_refused(tmp_path, name):
    with pytest.raises(fieldshot.FieldshotError, match=r"line 2: .* is not a station, but cam1 is"):
        parse_rows(tmp_path, f"{name},2026-05-01,2026-05-05", stations=["cam1"])


def test_station_without_photos_is_accepted_with_warning(tmp_path, caplog):
    rows = [f"{name},2026-05-01,2026-05-05" for name in ("1-11", "11-1")]
    assert list(parse_rows(tmp_path, *rows, stations=["1-11"])) == ["1-11", "11-1"]
    assert "no photos of 11-1 (line 3)" in caplog.text


def test_event_that_starts_before_deployment_is_detected(tmp_path):
    occasions = SamplingOccasions(parse_rows(tmp_path, "camA,2026-05-01 12:00,2026-05-05"), 7)
    observations = build_observations("2026-05-01T11:50:00", "2026-05-01T12:05:00")
    *_, line = format_detection_history(observations, ["elk"], occasions, 30)
    assert line.strip() == "elk,camA,1"


def test_named_zone_keeps_offset_of_first_deployment(tmp_path, caplog):
    deployments = parse_rows(
        tmp_path,
        "camA,2026-03-01,2026-04-15,1,1,Europe/Paris",
        "camA,2026-04-15,2026-05-15,1,1,Europe/Paris",
        "camA,2026-05-15,2026-06-15,1,1,UTC+2",
        header="station,start,end,latitude,longitude,time_zone",
        require_location=True,
    )
    zones = [str(deployment.time_zone) for deployment in deployments["camA"]]
    assert zones == ["UTC+01:00", "UTC+01:00", "UTC+02:00"]
    assert "line 3: the clock at camA keeps UTC+01:00" in caplog.text


def test_package_has_offsets_that_photos_state(project):
    for name, offset in (("8.JPG", "+02:00"), ("9.JPG", "+01:00")):
        write_photo(Path("season/camB", name), "Pink Wader", f"2026:10:25 02:30:00{offset}")
    project.classify("season")
    assert len({row.burst for row in project.rows() if "10-25" in (row.time or "")}) == 2
    media = write_package(project, "Europe/Paris")
    expected_times = ["2026-10-25T02:30:00+02:00", "2026-10-25T02:30:00+01:00"]
    assert [media[name]["timestamp"] for name in ("8.JPG", "9.JPG")] == expected_times
    assert media["1.JPG"]["timestamp"] == "2026-05-01T06:00:00+01:00"
    rows = [row for row in read_csv(Path("package/observations.csv")) if "10-25" in row["eventEnd"]]
    assert [row["eventStart"] for row in rows] == expected_times * 2
    assert rows[0]["eventID"] == rows[2]["eventID"] != rows[1]["eventID"] == rows[3]["eventID"]


@requires_shared_data
@pytest.mark.parametrize(("model_name", "mode_offset"), [("hc500", 0x0C), ("hf2", 0x34)])
def test_reconyx_time_lapse_frame_has_its_capture_method(project, model_name, mode_offset):
    with Image.open(SHARED_DIRECTORY / "cards" / "times" / f"reconyx-{model_name}.jpg") as image:
        note = bytearray(image.getexif().get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.MakerNote])
    assert note[mode_offset] == ord("M")
    note[mode_offset] = ord("T")
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif).update(
        {
            ExifTags.Base.MakerNote: bytes(note),
            ExifTags.Base.DateTimeOriginal: "2026:06:01 12:00:00",
        }
    )
    with Image.open("season/camB/7.JPG") as image:
        image.rotate(5).save("season/camB/8.JPG", exif=exif)
    project.classify("season")
    media = write_package(project, "UTC")
    methods = [media[name]["captureMethod"] for name in ("5.JPG", "8.JPG")]
    assert methods == ["activityDetection", "timeLapse"]
    descriptor = json.loads(Path("package/datapackage.json").read_text())
    assert descriptor["project"]["captureMethod"] == methods
