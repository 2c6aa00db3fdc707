"""Importing other programs' labels, and fieldshot's own exports, into a project."""

import shutil
from pathlib import Path

import pytest

import fieldshot
from fieldshot.importers.annotations import MACHINE_REASON, Annotation, SkipReport, Subject
from fieldshot.importers.events import distribute_events
from fieldshot.importers.matching import MatchedAnnotation
from fieldshot.store.queries.imports import SubjectCounts
from tests.helpers import fill_survey_tables
from tests.sample_media import write_photo

TIMELAPSE_TABLE = """\
File,RelativePath,DateTime,DeleteFlag,Species,Count
1.JPG,camA\\DCIM\\100RECNX,2026-05-01 06:00:00,false,"Ostrich, Common",3
2.JPG,camA\\DCIM\\100RECNX,2026-05-01 06:00:02,false,Empty,0
3.JPG,camA\\DCIM\\101RECNX,2026-05-01 06:20:00,false,(none of these),2
5.JPG,camB,2026-05-02 07:00:00,false,blue longtail,2
5.JPG,camB,2026-05-02 07:00:00,false,elk/deer,4
6.JPG,camB,2026-05-02 07:10:00,false,Human,2
9.JPG,camB,2026-05-02 07:10:00,false,elk,1
"""
EXPECTED_LABELS = [
    ("1.JPG", "Ostrich, Common", 3),
    ("2.JPG", "(no animal)", 0),
    ("3.JPG", "(none of these)", 2),
    ("5.JPG", "Blue Longtail", 2),
    ("5.JPG", "elk/deer", 4),
    ("6.JPG", "(person)", 2),
]


def list_labels(project):
    rows = (row for row in project.rows() if row.verified)
    return sorted((Path(row.path).name, row.outcome, row.count) for row in rows)


@pytest.fixture
def new_project(project):
    """An unlabelled project of the same photos as `project`, which gets TIMELAPSE_TABLE."""
    shutil.copy(project.path, "new.db")
    Path("season/TimelapseData.csv").write_text(TIMELAPSE_TABLE)
    project.label("season/TimelapseData.csv")
    return fieldshot.Project("new.db")


def test_timelapse_import_is_reported_repeatable_and_undoable(new_project):
    summary = new_project.label("season/TimelapseData.csv")
    assert list_labels(new_project) == EXPECTED_LABELS
    assert (summary.labelled, summary.skipped) == (6, 1)
    assert summary.skip_reasons == {"no photo has this path": 1}
    assert new_project.label("season/TimelapseData.csv").changed == 0
    new_project.undo()
    assert list_labels(new_project) == []


@pytest.mark.parametrize("format", ["megadetector", "xmp", "camtrap-dp", "copies", "links"])
def test_export_imports_with_same_labels_and_counts(project, new_project, format):
    if format == "xmp":
        project.write(format="xmp")
        summary = new_project.label(keywords=True)
    else:
        if format == "camtrap-dp":
            with pytest.raises(fieldshot.FieldshotError):
                project.write("export", format=format, gps=True)
            deployment = "2026-04-30,2026-05-20,51,4,Europe/Paris\n"
            fill_survey_tables(Path("season-survey"), f"camA,{deployment}camB,{deployment}")
        if format in ("copies", "links"):
            project.sort(**{"copy_to" if format == "copies" else "link_to": "export"})
        else:
            project.write("export", format=format, gps=format == "camtrap-dp")
        summary = new_project.label("export")
    assert list_labels(new_project) == EXPECTED_LABELS
    assert list(summary.skip_reasons) == [MACHINE_REASON]


def test_events_table_imports_with_same_verified_events(project, new_project):
    def list_events(source):
        events = (event for event in source.events() if event.verified)
        return [(event.station, event.species, event.count) for event in events]

    project.write("events.csv", format="events")
    new_project.label("events.csv")
    assert len(list_events(project)) == 3
    assert list_events(new_project) == list_events(project)


def test_correction_of_exported_keyword_is_a_label(project):
    project.write(format="xmp")
    with pytest.raises(fieldshot.FieldshotError, match=f"7 skipped: {MACHINE_REASON}"):
        project.label(keywords=True)
    sidecar = Path("season/camB/5.JPG.xmp")
    sidecar.write_text(sidecar.read_text().replace("Blue Longtail</rdf:li>", "elk</rdf:li>"))
    project.label(keywords=True)
    assert list_labels(project) == [("5.JPG", "elk", 1)]


def test_photo_moved_between_class_directories_is_a_label(project):
    project.sort(copy_to="sorted")
    Path("sorted/elk/camB").mkdir(parents=True)
    Path("sorted/Blue Longtail/camB/5.JPG").rename("sorted/elk/camB/5.JPG")
    project.label("sorted")
    assert list_labels(project) == [("5.JPG", "elk", 1)]


def test_table_of_swapped_card_does_not_label_stored_photo(project):
    write_photo(Path("season/camB/5.JPG"), "Pink Wader", "2026:08:01 07:00:00", seed=99)
    table = Path("season/TimelapseData.csv")
    table.write_text("File,RelativePath,DateTime,Species\n5.JPG,camB,2026-08-01 07:00:00,elk")
    with pytest.raises(fieldshot.FieldshotError, match="another photo now has this path"):
        project.label(table)


def test_corrected_clock_matches_only_beside_the_photos(project):
    Path("tables").mkdir()
    table = Path("tables/TimelapseData.csv")
    table.write_text("File,RelativePath,DateTime,Species\n5.JPG,camB,2025-05-02 07:00:00,elk")
    with pytest.raises(fieldshot.FieldshotError, match="has another date"):
        project.label(table)
    project.label(table.rename("season/TimelapseData.csv"))
    assert list_labels(project) == [("5.JPG", "elk", 1)]


def test_station_directories_are_not_classes(project):
    with pytest.raises(fieldshot.FieldshotError, match="camA is not a known species"):
        project.label("season")


def test_scientific_name_joins_existing_class(project):
    project.label({"season/camB/6.JPG": "mallard"})
    Path("datapackage.json").write_text('{"taxonomic": [{"scientificName": "Anas platyrhynchos"}]}')
    time = "2026-05-02T07:00:00Z"
    Path("media.csv").write_text(
        f"mediaID,deploymentID,timestamp,filePath,fileName\nm,d,{time},https://host.test/m,5.JPG"
    )
    Path("observations.csv").write_text(
        "observationID,deploymentID,eventStart,eventEnd,observationType,scientificName,count\n"
        f"o,d,{time},{time},animal,Anas platyrhynchos,4"
    )
    project.label("datapackage.json")
    assert list_labels(project) == [("5.JPG", "mallard", 4), ("6.JPG", "mallard", 1)]


@pytest.mark.parametrize(
    ("subjects", "expected"),
    [
        ([Subject("elk", 5)], {1: [5], 2: [1]}),
        ([Subject("elk", 2)], {1: [2], 2: [1]}),
        ([Subject("elk", 2), Subject("wolf", 1)], {1: [2, 1]}),
    ],
)
def test_event_label_skips_empty_frames_and_keeps_its_count(subjects, expected):
    counts = dict(enumerate(SubjectCounts(count, count) for count in (0, 3, 1)))
    annotation = Annotation("1.JPG", tuple(subjects), event_id="e")
    matches = [MatchedAnnotation(media_id, annotation, False) for media_id in counts]
    skipped = SkipReport()
    labels = distribute_events(matches, counts, skipped)
    assert {key: [subject.count for subject in items] for key, items in labels} == expected
    assert skipped.counts.total() == len(counts) - len(expected)
