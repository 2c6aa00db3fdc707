"""Matched and entered scientific names in the species form, Camtrap DP and sidecars."""

import json
from pathlib import Path

import pytest

import fieldshot
from fieldshot.outputs.metadata.taxon_keywords import build_taxon_paths
from fieldshot.outputs.survey import forms
from fieldshot.runtime.types import Prediction
from tests.helpers import fill_survey_tables, read_csv, write_csv

SURVEY_DIRECTORY = Path("season-survey")
DEPLOYMENTS = "".join(f"{name},2026-05-01,2026-05-30,1,1,UTC\n" for name in ("camA", "camB"))


def test_species_form_is_prefilled_and_needed_only_for_unmatched_labels(tmp_path):
    forms.require_forms(tmp_path / "a", [forms.SPECIES_FORM], [], ["red_fox", "deer"])
    assert [list(row.values()) for row in read_csv(tmp_path / "a" / "species.csv")] == [
        ["red_fox", "Vulpes vulpes", "Vulpes vulpes"],
        ["deer", "Cervidae", "family Cervidae"],
    ]
    with pytest.raises(fieldshot.FieldshotError, match=r"fill in species\.csv"):
        forms.require_forms(tmp_path / "b", [forms.SPECIES_FORM], [], ["deer", "racoon"])
    with pytest.raises(fieldshot.FieldshotError, match="no scientific name for racoon"):
        forms.read_scientific_names(tmp_path / "b", ["deer", "racoon"])


def test_entry_wins_and_blank_or_absent_rows_get_the_match(tmp_path):
    (tmp_path / "species.csv").write_text("label,scientific_name\nELK,Alces alces\nbobcat,\n")
    assert forms.read_scientific_names(tmp_path, ["elk", "bobcat", "coyote"]) == {
        "elk": "Alces alces",
        "bobcat": "Lynx rufus",
        "coyote": "Canis latrans",
    }


def test_package_marks_matched_names_and_lists_lineages(project):
    with pytest.raises(fieldshot.FieldshotError, match="needs survey metadata"):
        project.write("package", format="camtrap-dp")
    fill_survey_tables(SURVEY_DIRECTORY, DEPLOYMENTS)
    species_path = SURVEY_DIRECTORY / "species.csv"
    write_csv(species_path, [*read_csv(species_path), {"label": "cat", "scientific_name": "Puma"}])
    project.label({"5.JPG": "red fox", "6.JPG": "cat"})
    project.write("package", format="camtrap-dp", gps=True)
    rows = read_csv(Path("package/observations.csv"))
    tags = {row["scientificName"]: row["observationTags"] for row in rows}
    assert tags["Vulpes vulpes"] == "label:red fox|scientificNameSource:matched"
    assert tags["Puma"] == "label:cat"
    entries = json.loads(Path("package/datapackage.json").read_text())["taxonomic"]
    assert list(entries[0]) == ["scientificName"]
    assert entries[-2]["taxonRank"] == "genus"
    assert entries[-1] == {
        "scientificName": "Vulpes vulpes",
        "taxonRank": "species",
        "kingdom": "Animalia",
        "class": "Mammalia",
        "order": "Carnivora",
        "family": "Canidae",
        "genus": "Vulpes",
    }


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("", "Taxon|Mammalia|Artiodactyla|Cervidae|Cervus|Cervus canadensis matched"),
        ("Alces alces", "Taxon|Mammalia|Artiodactyla|Cervidae|Alces|Alces alces entered"),
        (
            "Alces alces gigas",
            "Taxon|Mammalia|Artiodactyla|Cervidae|Alces|Alces alces gigas entered",
        ),
        ("Novum a|b", "Taxon|Novum a-b entered"),
    ],
)
def test_build_taxon_paths(entry, expected):
    row = Prediction("a.jpg", "Elk", status="named")
    taxon_path, source_path = build_taxon_paths(row, forms.SpeciesForm({"elk": entry}))
    assert f"{'|'.join(taxon_path[1:])} {source_path[-1]}" == expected


def test_sidecar_follows_the_species_form(project):
    project.label({"5.JPG": "elk"})
    sidecar = Path("season/camB/5.JPG.xmp")
    project.write(format="xmp")
    assert "Cervus|Cervus canadensis<" in sidecar.read_text()
    SURVEY_DIRECTORY.mkdir()
    (SURVEY_DIRECTORY / "species.csv").write_text("label,scientific_name\nelk,Alces alces\n")
    project.write(format="xmp")
    assert "Alces|Alces alces<" in sidecar.read_text()
    assert "Cervus" not in sidecar.read_text()
