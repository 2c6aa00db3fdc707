"""Tests of importing labels and corrected times into a project."""

from functools import partial
from pathlib import Path

import pytest

import fieldshot
from tests.helpers import edit_csv, read_csv, run_cli, run_failing_cli, write_csv


def get_verified_outcomes(project):
    return {Path(row.path).name: row.outcome for row in project.rows() if row.verified}


@pytest.fixture
def results_csv(project):
    project.write(path := Path("rows.csv"))
    return path


def test_label_table_verifies_every_labelled_row(project):
    text = (
        "My labels;;\r\n;;\r\nID; Path ;LABEL\r\n"
        "1;season/camA/DCIM/100RECNX/1.JPG;pink  wader\r\n"
        "2;camB\\5.jpg;Héron\r\n3;6.JPG;(No Animal)\r\n4;7.JPG;\r\n;;\r\n"
    )
    Path("labels.csv").write_text(text, "utf-8-sig")
    assert (
        "New species: Héron (1)" in run_cli("label", "--project", project.path, "labels.csv").stderr
    )
    assert get_verified_outcomes(project) == {
        "1.JPG": "Pink Wader",
        "5.JPG": "Héron",
        "6.JPG": "(no animal)",
    }
    assert project.label("labels.csv").changed == 0


def test_edited_results_verify_only_changed_or_marked_rows(project, results_csv):
    # Meanwhile the model's predictions change, and a clock is shifted.
    project.label({"1.JPG": "Heron"})
    project.classify()
    project.shift_clock("camA", "+1h")
    changes = {
        "4.JPG": {"label": "Egret"},
        "5.JPG": {"verified": "WAHR"},
        "6.JPG": {"status": "empty"},
        "7.JPG": {"count": "3"},
    }
    assert project.label(edit_csv(results_csv, changes)).times == 0
    assert get_verified_outcomes(project) == {
        "1.JPG": "Heron",
        "4.JPG": "Egret",
        "5.JPG": "Blue Longtail",
        "6.JPG": "(no animal)",
        "7.JPG": "Blue Longtail",
    }
    assert list(project.rows())[6].count == 3


@pytest.mark.parametrize("dropped_columns", [(), ("written",), ("written", "id", "verified")])
def test_stale_results_do_not_revert_later_labels(project, dropped_columns):
    project.label({"5.JPG": "Magpie"})
    project.write(old_csv := Path("old.csv"))
    project.label({"5.JPG": "Jay", "1.JPG": "Heron"})
    project.classify()
    reduced_rows = [
        {column: cell for column, cell in row.items() if column not in dropped_columns}
        for row in read_csv(old_csv)
    ]
    assert project.label(write_csv(old_csv, reduced_rows)).changed == 0
    assert get_verified_outcomes(project) == {"1.JPG": "Heron", "5.JPG": "Jay"}


def test_import_distinguishes_corrected_from_reformatted_times(project, results_csv):
    edited_rows = read_csv(results_csv)
    for row in edited_rows:
        time = row["time"]
        row["time"] = time and f"{time[8:10]}/{time[5:7]}/{time[:4]} {time[11:16]}"
    edited_rows[6]["time"] = "03/06/2026 08:00"
    summary = project.label(write_csv(results_csv, edited_rows))
    assert (summary.times, summary.labelled) == (1, 0)
    times = [row.time for row in project.rows()]
    assert (times[1], times[6]) == ("2026-05-01T06:00:02", "2026-06-03T08:00:00")
    project.undo()
    assert [row.time for row in project.rows()] == [*times[:6], None]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("path,label\n1.JPG,a\n9.JPG,b\n", "line 3: no photo has the path 9.JPG"),
        ("path,label\n1.JPG,a\n1.JPG,b\n", "b here, and a on line 2"),
        ("path,label,count\n1.JPG,a,many\n", "line 2.*not a number"),
        ("path,label,verified\n1.JPG,a,perhaps\n", "neither true nor false"),
        ("file,species\n1.JPG,a\n", "header row"),
    ],
)
def test_invalid_table_imports_nothing(project, text, expected_message):
    Path("labels.csv").write_text(text)
    with pytest.raises(fieldshot.FieldshotError, match=expected_message):
        project.label("labels.csv")
    assert get_verified_outcomes(project) == {}


def test_skip_missing_skips_unknown_photos(project):
    Path("labels.csv").write_text("path,label\n1.JPG,a\n9.JPG,b\n")
    assert project.label("labels.csv", skip_missing=True).skipped == 1
    assert get_verified_outcomes(project) == {"1.JPG": "a"}


def test_undo_restores_previous_label_and_keeps_history(project):
    for label in ("Heron", "Egret", "(person)"):
        project.label({"1.JPG": label})
    run_cli("label", "--project", project.path, "--undo")
    history = [(record.label, record.is_current) for record in project.history("1.JPG")]
    assert history == [("Heron", False), ("Egret", True), ("(person)", False)]
    project.undo()
    project.undo()
    assert get_verified_outcomes(project) == {}


def test_write_refuses_to_overwrite_unimported_corrections(project, results_csv):
    edit_csv(results_csv, {"1.JPG": {"label": "Heron"}})
    assert "1 correction" in run_failing_cli(
        "results", "--project", project.path, "--out", results_csv, "--overwrite"
    )
    project.label(results_csv)
    project.write(results_csv, overwrite=True)
    assert read_csv(results_csv)[0]["verified"] == "true"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_non_utf8_file_is_neither_imported_nor_overwritten(project, results_csv, encoding):
    text = edit_csv(results_csv, {"1.JPG": {"label": "Héron"}}).read_text("utf-8-sig")
    results_csv.write_text(text, encoding)
    for operation in (project.label, partial(project.write, overwrite=True)):
        with pytest.raises(fieldshot.FieldshotError, match="not UTF-8"):
            operation(results_csv)
    assert results_csv.read_text(encoding) == text


def test_new_class_name_is_nfc_normalized(project):
    assert project.label({"1.JPG": "He\u0301ron"}).new_classes == {"H\xe9ron": 1}
