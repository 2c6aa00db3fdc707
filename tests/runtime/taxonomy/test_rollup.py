"""The taxon fields of a row, and their columns in tables."""

from dataclasses import replace
from pathlib import Path

import pytest

from fieldshot.outputs.table import format_prediction_table
from fieldshot.runtime.taxonomy.cells import TAXON_FIELDS
from fieldshot.runtime.types import Candidate, Prediction
from tests.helpers import read_csv, write_csv

TERNS = {"Common Tern": 0.55, "Caspian Tern": 0.43, "Mallard": 0.02}


def create_prediction(probabilities, known):
    top = tuple(Candidate(*item) for item in probabilities.items())
    label, status = (top[0].label, "named") if known >= 0.5 else (None, "unknown")
    return Prediction("a.jpg", label, top[0].confidence, known, top, status=status)


@pytest.mark.parametrize(
    ("probabilities", "known", "expected"),
    [
        ({"Common Tern": 0.99, "Mallard": 0.01}, 0.99, ("Sterna hirundo", "species")),
        ({"COTE": 0.5, "common_tern": 0.5}, 0.99, ("Sterna hirundo", "species")),
        ({"Common Tern": 0.6, "Arctic Tern": 0.39}, 0.99, ("Sterna", "genus")),
        ({"Common Tern": 1.0}, 0.92, ("Sterna", "genus")),
        (TERNS, 0.99, ("Laridae", "family")),
        ({"deer": 1.0}, 0.99, ("Cervidae", "family")),
        ({"mule deer": 0.6, "deer": 0.4}, 0.99, ("Cervidae", "family")),
        (TERNS, 0.3, ("Charadriiformes", "order")),
        ({"Common Tern": 0.6, "Mallard": 0.4}, 0.99, ("Aves", "class")),
        (TERNS, 0.05, (None, None)),
        ({"Common Tern": 0.6, "bobcat": 0.4}, 0.99, (None, None)),
        ({"Common Tern": 0.6, "cam69": 0.4}, 0.99, (None, None)),
        ({"cam69": 1.0}, 0.99, (None, None)),
    ],
)
def test_taxon_is_the_finest_confident_one(probabilities, known, expected):
    prediction = create_prediction(probabilities, known)
    assert (prediction.taxon, prediction.taxon_rank) == expected
    row = prediction.to_row()
    assert (row.get("taxon"), row.get("taxon_rank")) == expected
    assert Prediction.from_row(row) == prediction


def test_scientific_name_is_the_labels():
    assert create_prediction(TERNS, 0.9).to_row()["scientific_name"] == "Sterna hirundo"
    assert "scientific_name" not in create_prediction(TERNS, 0.3).to_row()
    assert not Prediction("a.jpg", status="empty").to_row().keys() & set(TAXON_FIELDS)


def test_verified_row_has_its_labels_taxon():
    verified = replace(create_prediction(TERNS, 0.6), verified=True)
    assert replace(verified, label="bobcat").taxon == "Lynx rufus"
    assert replace(verified, label="gull").taxon_rank == "family"
    assert replace(verified, label="cam69").taxon is None
    assert replace(verified, label=None, status="unknown").taxon is None


def test_terminal_table_shows_the_taxon_of_doubtful_rows():
    rows = [create_prediction(TERNS, 0.9), create_prediction({"Mallard": 1.0}, 0.9)]
    _, doubtful, confident = format_prediction_table(rows, [], list(TERNS), has_parts=False)
    assert doubtful.endswith("Mallard 2% (family Laridae)")
    assert confident.endswith("0.90")


def test_csv_follows_the_label_and_keeps_a_typed_name(project):
    path = Path("results.csv")
    project.label({"5.JPG": "bobcat", "6.JPG": "elk"})
    project.write(path)
    rows = read_csv(path)
    bobcat, elk = (row for row in rows if row["scientific_name"])
    assert [bobcat[name] for name in TAXON_FIELDS] == ["Lynx rufus", "Lynx rufus", "species"]
    bobcat["label"], elk["scientific_name"] = "deer", "Alces alces"
    write_csv(path, rows)
    project.label(path)
    for _ in range(2):
        project.write(path, overwrite=True)
        deer, elk = (row for row in read_csv(path) if row["scientific_name"])
        assert [deer[name] for name in TAXON_FIELDS] == ["Cervidae", "Cervidae", "family"]
        assert elk["scientific_name"] == "Alces alces"
        assert path.read_text("utf-8").count("scientific_name") == 1
