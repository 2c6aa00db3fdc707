"""Tests of the survey forms, detection histories and Camtrap DP packages."""

import json
import shutil
from pathlib import Path

import pytest

import fieldshot
from fieldshot.outputs.survey import forms
from fieldshot.outputs.survey.camtrap_dp import Survey, write_package
from fieldshot.outputs.survey.deployments import read_deployments
from fieldshot.outputs.survey.media_contents import group_media
from fieldshot.project.events import SpeciesObservation
from fieldshot.runtime.base.times import parse_timestamp
from fieldshot.runtime.types import Detection, Prediction
from fieldshot.store.connection import open_project
from fieldshot.store.queries.results import list_clips_with_people
from tests.helpers import (
    SHARED_DIRECTORY,
    fill_survey_tables,
    read_csv,
    requires_shared_data,
    run_failing_cli,
)

SURVEY_DIRECTORY = Path("season-survey")
DEPLOYMENTS_CSV = """station;start;end;latitude;longitude;time_zone
cama;01/05/2026;14/05/2026;52,12345;5,06789;Europe/Amsterdam
camB;2026-05-01 12:00;2026-05-03;-33.86;151.2;UTC+10
camB;2026-05-20;2026-05-21;-33.86;151.2;UTC+10
camC;2026-05-08;2026-05-14;0;0;UTC
"""
REQUIRED_SURVEY_CSV = """field,value
title,A trial
contact,The office
sampling_design,targeted
capture_method,activityDetection
"""
PUBLICATION_CSV = """description,Two cameras
rights_holder,The institute
data_license,cc-by-4.0
media_license,https://example.org/terms
"""


@pytest.fixture
def survey_project(project):
    """A project whose three survey forms are filled in."""
    with pytest.raises(fieldshot.FieldshotError, match="needs survey metadata"):
        project.write("package", format="camtrap-dp")
    fill_survey_tables(SURVEY_DIRECTORY, "")
    (SURVEY_DIRECTORY / "deployments.csv").write_text(DEPLOYMENTS_CSV)
    return project


def test_history_requires_completed_deployments_form(project):
    assert "fill in deployments.csv" in run_failing_cli(
        "results", "--project", project.path, "--format", "history"
    )
    first, second = read_csv(SURVEY_DIRECTORY / "deployments.csv")
    assert (first["station"], first["start"], first["latitude"]) == ("camA", "", "")
    assert second["last_photo"] == "2026-05-02 07:10:00"
    with pytest.raises(fieldshot.FieldshotError, match="line 2: camA has no start"):
        project.write(format="history")


def test_history_and_effort_are_na_outside_deployments(survey_project):
    survey_project.write(out := Path("history.csv"), format="history", species="pink wader")
    assert out.read_text("utf-8-sig").splitlines() == [
        "Species,Station,2026-05-01,2026-05-08,2026-05-15",
        "Pink Wader,camA,1,1,NA",
        "Pink Wader,camB,0,NA,0",
        "Pink Wader,camC,NA,0,NA",
    ]
    survey_project.write(out, format="effort", overwrite=True)
    assert out.read_text().splitlines()[2] == "camB,2.0,NA,1.0"


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("14/05/2026", "12/05/2026", "ambiguous"),
        ("camB;2026-05-20", ";2026-05-20", "line 4: the row has no station"),
        ("camB;2026-05-20", "cam B;2026-05-20", "line 4: cam B is not a station, but camB is"),
        ("cama", "camD", "no row for the station camA"),
        ("UTC+10", "Sydney", "time_zone"),
        ("52,12345", "52°7'", "decimal degrees"),
    ],
)
def test_camtrap_dp_rejects_invalid_deployments(survey_project, old, new, expected_message):
    (SURVEY_DIRECTORY / "deployments.csv").write_text(DEPLOYMENTS_CSV.replace(old, new))
    with pytest.raises(fieldshot.FieldshotError, match=expected_message):
        survey_project.write("package", format="camtrap-dp", gps=True)
    assert not Path("package").exists()


@requires_shared_data
def test_camtrap_dp_passes_frictionless_validation(survey_project, tmp_path):
    import frictionless
    import jsonschema

    (SURVEY_DIRECTORY / "survey.csv").write_text(REQUIRED_SURVEY_CSV + PUBLICATION_CSV)
    survey_project.label({"2.JPG": "(no animal)", "4.JPG": "Pink Wader", "6.JPG": "(person)"})
    survey_project.write("package", format="camtrap-dp", coarsen=0.1)
    package = json.loads(Path("package/datapackage.json").read_text())
    profile = json.loads((SHARED_DIRECTORY / "camtrap-dp" / "camtrap-dp-profile.json").read_text())
    # Stubs for the two remote references.
    profile["allOf"][0], profile["allOf"][1]["properties"]["spatial"] = {}, {"type": "object"}
    jsonschema.validate(package, profile)
    del package["profile"]
    for resource in package["resources"]:
        resource["schema"] = Path(resource["schema"]).name
        shutil.copy(SHARED_DIRECTORY / "camtrap-dp" / resource["schema"], "package")
    report = frictionless.Package.from_descriptor(package, basepath="package").validate()
    assert report.valid and len(report.tasks) == 3, report.flatten(["message"])
    rows = read_csv(Path("package/observations.csv"))
    events = {row["eventID"]: row for row in rows if row["observationLevel"] == "event"}
    assert [(row["eventStart"], row["classificationMethod"]) for row in events.values()] == [
        ("2026-05-01T06:00:00+02:00", "machine"),
        ("2026-05-14T18:00:00+02:00", "human"),
        ("2026-05-02T07:00:00+10:00", "machine"),
    ]
    assert [(row["observationType"], row["eventID"]) for row in rows[3:]] == [
        ("animal", "e1"),
        ("blank", ""),
        ("animal", "e1"),
        ("animal", "e2"),
        ("animal", "e3"),
        ("human", ""),
    ]
    text = "".join(path.read_text() for path in Path("package").glob("[dmo]*[sae].*"))
    assert "52.1," in text and "52.12" not in text and str(tmp_path) not in text


def test_positions_are_written_only_with_gps_or_coarsen(survey_project):
    with pytest.raises(fieldshot.FieldshotError, match="--coarsen"):
        survey_project.write("package", format="camtrap-dp")
    with pytest.raises(fieldshot.FieldshotError, match="has no positions"):
        survey_project.write("rows.csv", gps=True)
    survey_project.classify("season", gps=True)
    for options, expected in (({}, None), ({"gps": True}, "-33.86"), ({"coarsen": 0.5}, "-34.0")):
        survey_project.write(out := Path("rows.csv"), overwrite=True, **options)
        assert read_csv(out)[0].get("latitude") == expected
    with pytest.raises(fieldshot.FieldshotError, match="something other than a package"):
        survey_project.write("season", format="camtrap-dp", gps=True, overwrite=True)


def write_observations(directory, subjects, ids_with_people=()):
    """Return the observations of a package with a photo of each of `subjects`, a minute apart."""
    (directory / "survey.csv").write_text(REQUIRED_SURVEY_CSV)
    (directory / "deployments.csv").write_text(DEPLOYMENTS_CSV)
    rows, times_by_species = [], {}
    for minute, text in enumerate(subjects):
        main_subject, *others = text.split()
        time = f"2026-05-01 06:{minute:02}:00"
        label = None if main_subject in ("person", "empty") else main_subject
        detections = tuple(Detection(other, 0.9, (0.1, 0.1, 0.2, 0.2)) for other in others)
        status = "named" if label else main_subject
        fields = {"id": f"m{minute}", "station": "cama", "time": time, "detections": detections}
        rows.append(Prediction(str(directory / f"{minute}.jpg"), label, status=status, **fields))
        if label:
            times_by_species.setdefault(label, []).append(time)
    observations = [
        SpeciesObservation("cama", species, parse_timestamp(time), 1, 0.9, False, "")
        for species, times in times_by_species.items()
        for time in times
    ]
    survey = Survey(
        read_deployments(directory, ["cama"], require_location=True),
        {species: species for species in times_by_species},
        forms.read_survey_fields(directory),
    )
    out = directory / "package"
    write_package(
        out,
        survey,
        lambda: group_media(rows, ids_with_people, {}),
        observations,
        30,
        [directory],
        None,
    )
    return read_csv(out / "observations.csv")


def test_person_beside_animal_gets_human_observations(tmp_path):
    rows = write_observations(tmp_path, ["elk person person vehicle", "elk"], {"m1"})
    assert [(row["observationID"], row["observationType"], row["count"]) for row in rows] == [
        ("e1", "animal", "1"),
        ("e1-person", "human", ""),
        ("om0", "animal", ""),
        ("om0-person", "human", "2"),
        ("om0-vehicle", "vehicle", "1"),
        ("om1", "animal", ""),
        ("om1-person", "human", ""),
    ]


def test_list_clips_with_people_finds_person_in_any_frame(project):
    first_row_id = next(project.rows()).id
    with open_project(project.path) as store, store.transaction():
        media_id = store.fetch_scalar("SELECT id FROM media ORDER BY path")
        store.execute("UPDATE media SET frame_rate = 10 WHERE id = ?", media_id)
        store.execute(
            "INSERT INTO detections (media_id, frame_number, category, confidence) "
            "SELECT id, 5, 1, 0.5 FROM media"
        )
        assert list_clips_with_people(store, 0.4) == [first_row_id]
        assert list_clips_with_people(store, 0.6) == []


def test_time_join_gives_overlapping_events_only_their_own_media(tmp_path):
    rows = write_observations(tmp_path, ["elk", "empty", "elk", "fox", "person", "elk", "fox"])
    events = [row for row in rows if row["observationLevel"] == "event"]
    media = [row for row in rows if row["observationLevel"] == "media"]
    joined_media_ids = {
        event["scientificName"]: [
            row["mediaID"]
            for row in media
            if event["eventStart"] <= row["eventStart"] <= event["eventEnd"]
        ]
        for event in events
    }
    assert len(events) == 2
    assert joined_media_ids == {"elk": ["m0", "m1", "m2"], "fox": ["m3"]}
    assert events[0]["observationComments"].endswith("until 2026-05-01T06:05:00+02:00")
    assert [row["mediaID"] for row in media if row["eventID"] == "e1"] == ["m0", "m2", "m5"]


def test_camtrap_dp_has_publication_metadata(survey_project):
    (SURVEY_DIRECTORY / "survey.csv").write_text(REQUIRED_SURVEY_CSV + PUBLICATION_CSV)
    survey_project.label({"4.JPG": "Pink Wader"})
    survey_project.write("package", format="camtrap-dp", gps=True)
    package = json.loads(Path("package/datapackage.json").read_text())
    assert package["description"] == "Two cameras"
    assert package["contributors"][1] == {"title": "The institute", "role": "rightsHolder"}
    assert package["licenses"] == [
        {"name": "CC-BY-4.0", "scope": "data"},
        {"path": "https://example.org/terms", "scope": "media"},
    ]
    rows = read_csv(Path("package/observations.csv"))
    verified_rows = [row for row in rows if row["classificationMethod"] == "human"]
    assert [row["classificationProbability"] for row in verified_rows] == ["1", "1"]


def test_survey_form_without_publication_fields_is_accepted_with_warning(survey_project, caplog):
    (SURVEY_DIRECTORY / "survey.csv").write_text(REQUIRED_SURVEY_CSV)
    survey_project.write("package", format="camtrap-dp", gps=True)
    assert "licenses" not in json.loads(Path("package/datapackage.json").read_text())
    assert "has no description, rights_holder" in caplog.text


@pytest.mark.parametrize(
    ("licenses_csv", "expected_message"),
    [
        ("data_license,CC0-1.0", "or neither"),
        ("data_license,MIT\nmedia_license,MIT", "as CC0-1.0 or"),
        ("data_license,CC0-1.0\nmedia_license,ask us", "or as a URL"),
    ],
)
def test_survey_form_rejects_invalid_licenses(tmp_path, licenses_csv, expected_message):
    (tmp_path / "survey.csv").write_text(REQUIRED_SURVEY_CSV + licenses_csv)
    with pytest.raises(fieldshot.FieldshotError, match=expected_message):
        forms.read_survey_fields(tmp_path)
