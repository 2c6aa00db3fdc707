"""Tests of typing errors in the species form and in the other small tables."""

import pytest

from fieldshot import FieldshotError
from fieldshot.calib.evaluation.camera_traps import read_labelled_frames
from fieldshot.outputs.survey.forms import read_scientific_names
from fieldshot.runtime.heads.names.overrides import read_name_overrides


def test_two_scientific_names_for_one_label_are_refused(tmp_path):
    (tmp_path / "species.csv").write_text("label,scientific_name\nelk,Alces alces\nElk,Cervus\n")
    with pytest.raises(FieldshotError, match="line 3: elk is 'Cervus' here"):
        read_scientific_names(tmp_path, ["elk"])


def test_misspelt_species_row_is_reported(tmp_path, caplog):
    (tmp_path / "species.csv").write_text("label,scientific_name\nred dear,Cervus hanglu\n")
    read_scientific_names(tmp_path, ["red deer"])
    assert "its rows for red dear match no label" in caplog.text


def test_meaning_without_class_is_refused(tmp_path):
    (path := tmp_path / "meanings.csv").write_text("class,meaning\n,wild boar\n")
    with pytest.raises(FieldshotError, match="line 2: 'wild boar' has no class"):
        read_name_overrides(path, ["boar"])


def test_labelled_frames_allow_decimal_commas_and_blank_rows(tmp_path):
    header = "path;label;group;left;top;width;height\n"
    (path := tmp_path / "frames.csv").write_text(f"{header}a.jpg;elk;g;0,1;0;0,5;1\n;;;;;;\n")
    (frame,) = read_labelled_frames(path)
    assert frame.subjects[0].box == (0.1, 0, 0.5, 1)
    path.write_text(f"{header}a.jpg;elk;g;;0;0,5;1\n")
    with pytest.raises(FieldshotError, match="incomplete box"):
        read_labelled_frames(path)
    path.write_text(f"{header}Total;;;1;1;1;1\n")
    with pytest.raises(FieldshotError, match="Total needs both a path and a label"):
        read_labelled_frames(path)
