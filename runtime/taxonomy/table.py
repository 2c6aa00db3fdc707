"""Lazy access to the species table, `species.zip`, which `scripts/species_table` builds.

The archive's members are tab-separated text, and each is decompressed on first use:

- `taxa/N.tsv` has BLOCK_SIZE taxa from index N * BLOCK_SIZE: the rank's initial, the offset back
  to the parent (0 for a class), the scientific name and the common name. Taxa are in pre-order,
  with animals first. An array with a row for each `Taxon.index` can be added in the same blocks.
- `names/LETTER.tsv` has the names whose key starts with LETTER: the name, the taxon's index (empty
  for an ambiguous name) and a priority for completion, with 0 first.
- `codes.tsv` has banding codes: the code, the taxon's index, and 1 if the code is an English word.
"""

import io
import json
import string
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from fieldshot.runtime.taxonomy.keys import fold_names

Rank = Literal["species", "genus", "family", "order", "class"]
RANKS: tuple[Rank, ...] = ("species", "genus", "family", "order", "class")
TABLE_PATH = Path(__file__).with_name("species.zip")
BLOCK_SIZE = 512
SHARD_LETTERS = string.ascii_lowercase

_RANKS_BY_INITIAL = {rank[0]: rank for rank in RANKS}


@dataclass(frozen=True)
class Taxon:
    """A row of the species table. Two taxa are equal if their indices are."""

    index: int
    scientific_name: str = field(compare=False)
    common_name: str = field(compare=False)  # empty if the table has none
    rank: Rank = field(compare=False)
    parent: "Taxon | None" = field(compare=False, repr=False)

    @property
    def lineage(self) -> tuple["Taxon", ...]:
        """The ancestors from the class downwards, followed by this taxon."""
        return (self,) if self.parent is None else (*self.parent.lineage, self)

    @property
    def is_animal(self) -> bool:
        """Whether the taxon is an animal, as opposed to a plant."""
        return self.index < _read_count("animal_count")


class IndexedName(NamedTuple):
    """An entry of the name index."""

    name: str
    taxon_index: int | None  # None for an ambiguous name
    priority: int


@cache
def get_taxon(index: int) -> Taxon:
    """Return the taxon in row `index` of the table."""
    block_index, row_index = divmod(index, BLOCK_SIZE)
    row = _read_block(block_index)[row_index]
    initial, parent_offset, scientific_name, common_name = row.split("\t")
    parent = None if parent_offset == "0" else get_taxon(index - int(parent_offset))
    return Taxon(index, scientific_name, common_name, _RANKS_BY_INITIAL[initial], parent)


def iterate_descendants(ancestor: Taxon) -> Iterator[Taxon]:
    """Yield the taxa below `ancestor`, which are the rows that follow its own."""
    for taxon in map(get_taxon, range(ancestor.index + 1, _read_count("taxon_count"))):
        if ancestor not in taxon.lineage:
            return
        yield taxon


def find_indexed_name(key: str) -> IndexedName | None:
    """Return the entry whose name has the key `key`, or None if the index has none."""
    if not (key.isascii() and key.isalpha()):
        return None
    keys = read_shard_keys(key[0])
    position = keys.find(f"\n{key}\t".encode())
    if position < 0:
        return None
    return parse_indexed_name(read_shard_lines(key[0])[keys.count(b"\n", 0, position)])


def find_code(code: str) -> tuple[Taxon, bool] | None:
    """Return the taxon of the upper-case banding `code`, and whether `code` is an English word."""
    fields = _read_codes().get(code)
    return None if fields is None else (get_taxon(int(fields[0])), fields[1] == "1")


def parse_indexed_name(line: bytes) -> IndexedName:
    """Parse one `line` of a shard of the name index."""
    name, taxon_index, priority = line.decode().split("\t")
    return IndexedName(name, int(taxon_index) if taxon_index else None, int(priority))


@cache
def read_shard_lines(letter: str) -> list[bytes]:
    """Return the lines of the name index whose keys start with `letter`."""
    return _read_member(f"names/{letter}.tsv").splitlines()


@cache
def read_shard_keys(letter: str) -> bytes:
    """Return the lines of `read_shard_lines` with keys for names, each after a newline."""
    return fold_names(b"\n" + b"\n".join(read_shard_lines(letter)))


@cache
def _read_block(block_index: int) -> list[str]:
    return _read_member(f"taxa/{block_index}.tsv").decode().splitlines()


@cache
def _read_codes() -> dict[str, list[str]]:
    rows = (line.split("\t") for line in _read_member("codes.tsv").decode().splitlines())
    return {row[0]: row[1:] for row in rows}


@cache
def _read_count(name: str) -> int:
    return int(json.loads(_read_member("table.json"))[name])


def _read_member(name: str) -> bytes:
    return _open_archive().read(name)


@cache
def _open_archive() -> zipfile.ZipFile:
    # An in-memory copy holds no file descriptor, whose offset forked processes would share.
    return zipfile.ZipFile(io.BytesIO(TABLE_PATH.read_bytes()))
