"""The shipped species table, and matching, suggesting and completing names."""

import subprocess
import sys
from collections import Counter

import pytest

from fieldshot.runtime.taxonomy.matching import (
    complete_name,
    is_ambiguous,
    match_name,
    suggest_name,
)
from fieldshot.runtime.taxonomy.table import RANKS, TABLE_PATH, iterate_descendants
from scripts.species_table.tree import read_supplement


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Caspian Tern", "Hydroprogne caspia"),
        ("CASPIAN  TERNS", "Hydroprogne caspia"),
        ("144.Common_Tern", "Sterna hirundo"),
        ("03 - red fox", "Vulpes vulpes"),
        ("RedFox", "Vulpes vulpes"),
        ("vulpes_vulpes", "Vulpes vulpes"),
        ("Red fox (Vulpes vulpes)", "Vulpes vulpes"),
        ("Fox (red fox)", "Vulpes vulpes"),
        ("Ostrich, Common", "Struthio camelus"),
        ("Anna_Hummingbird", "Calypte anna"),
        ("Anna\u2019s hummingbird", "Calypte anna"),
        ("Ruppells Vulture", "Gyps rueppelli"),
        ("R\u00fcppell's Vulture", "Gyps rueppelli"),
        ("gray heron", "Ardea cinerea"),
        ("Eared Grebe", "Podiceps nigricollis"),
        ("mountain lion", "Puma concolor"),
        ("Rock Pigeon", "Columba livia"),
        ("Accipiter gentilis", "Astur gentilis"),
        ("Sterna caspia", "Hydroprogne caspia"),
        ("Setophaga coronata", "Setophaga coronata"),
        ("wolves", "Canis lupus"),
        ("Canada geese", "Branta canadensis"),
        ("house mice", "Mus musculus"),
        ("mallard female", "Anas platyrhynchos"),
        ("AMRO", "Turdus migratorius"),
        ("amro", "Turdus migratorius"),
        ("SNOW", "Bubo scandiacus"),
        ("cat", "Felis catus"),
        ("dog", "Canis familiaris"),
        ("painted lady", "Vanessa cardui"),
        ("American alligator", "Alligator mississippiensis"),
        ("deer", "Cervidae"),
        ("unknown deer", "Cervidae"),
        ("gull sp.", "Laridae"),
        ("foxes", "Canidae"),
        ("rabbit", "Leporidae"),
        ("woodpeckers", "Picidae"),
        ("chickadee", "Poecile"),
        ("black bear", "Ursus"),
        ("barn owl", "Tyto"),
        ("Larus", "Larus"),
        ("bird", "Aves"),
    ],
)
def test_match_name(name, expected):
    assert match_name(name).scientific_name == expected


@pytest.mark.parametrize(
    "name",
    [
        *("", " ", "A", "7", "cam69", "fox2", "2026", "site_A", "DCIM", "snow", "winter", "north"),
        *("blank", "unknown", "(none of these)", "female", "\u9e7f", "fox\tdeer\n1", "\udcff"),
        *(
            "peacock",
            "Peacocks",
            "buffalo",
            "fox (deer)",
            "fox, deer",
            "Vulpes vulpis",
            "not a fox",
        ),
        "fox" * 100,
    ],
)
def test_codes_ambiguous_names_and_typos_match_nothing(name):
    assert match_name(name) is None


def test_banding_codes_can_be_excluded():
    assert match_name("AMRO", allow_codes=False) is None
    assert match_name("SORA", allow_codes=False).scientific_name == "Porzana carolina"


def test_is_ambiguous():
    assert is_ambiguous("PEACOCK")
    assert not is_ambiguous("cam69")
    assert not is_ambiguous("red fox")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("MANDRIN DUCK", "Mandarin Duck"),
        ("012.Trumpter_Swan", "Trumpeter Swan"),
        ("racoon", "Raccoon"),
        ("Vulpes vulpis", "Vulpes vulpes"),
        ("cam69", None),
        ("A", None),
        ("red fox", None),
        ("peacock", None),
    ],
)
def test_suggest_name(name, expected):
    assert suggest_name(name) == expected


def test_complete_name():
    def get_names(prefix, limit=10):
        return [name for name, _ in complete_name(prefix, limit)]

    assert get_names("red f")[0] == "Red fox"
    assert get_names("AMRO") == ["American Robin"]
    assert "Laridae" in get_names("lari")
    assert get_names("sterna", 2) == ["Sterna", "Sterna hirundo"]
    assert "White-tailed deer" in get_names("tailed de")
    assert "Bobcat" not in get_names("cat", 1000)
    assert get_names("") == get_names("69") == get_names(".*") == get_names("fox", 0) == []


def test_lineage_and_kingdom():
    names = [taxon.scientific_name for taxon in match_name("bobcat").lineage]
    assert names == ["Mammalia", "Carnivora", "Felidae", "Lynx", "Lynx rufus"]
    assert match_name("bumblebee").is_animal
    assert not match_name("oak").is_animal


@pytest.mark.parametrize(("class_name", "species_count"), [("Aves", 11131), ("Mammalia", 5761)])
def test_table_has_every_species_of_its_sources(class_name, species_count):
    taxa = list(iterate_descendants(match_name(class_name)))
    assert Counter(taxon.rank for taxon in taxa)["species"] == species_count
    assert all(RANKS.index(taxon.rank) < RANKS.index(taxon.parent.rank) for taxon in taxa)
    sample = [taxon for taxon in taxa if taxon.rank == "species"][::40]
    assert [match_name(taxon.scientific_name) for taxon in sample] == sample


def test_table_was_rebuilt_after_the_supplement_changed():
    for scientific_name, names in read_supplement():
        for name in filter(None, names):
            taxon = match_name(name)
            assert (taxon.scientific_name if taxon else "") == scientific_name, name
    assert TABLE_PATH.stat().st_size < 1.1e6


def test_table_is_read_lazily_and_in_parts():
    program = """
from fieldshot.runtime.taxonomy import matching, table
assert table._open_archive.cache_info().currsize == 0
matching.match_name("red fox")
assert table.read_shard_lines.cache_info().currsize == 1
assert table._read_block.cache_info().currsize <= 3
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
