"""Matching names as people write them to taxa, with suggestions for typos and completion."""

import difflib
import re
from collections.abc import Iterator
from functools import lru_cache

from fieldshot.runtime.taxonomy.keys import compute_key, strip_accents
from fieldshot.runtime.taxonomy.table import (
    SHARD_LETTERS,
    IndexedName,
    Taxon,
    find_code,
    find_indexed_name,
    get_taxon,
    iterate_descendants,
    parse_indexed_name,
    read_shard_keys,
    read_shard_lines,
)

# The longest name in the table has under 60 characters.
MAX_NAME_LENGTH = 200
# More than the classes of the largest support set.
MAX_CACHED_NAMES = 1 << 14
MIN_SUGGESTION_SIMILARITY = 0.87
MIN_SUGGESTION_LENGTH = 5

_LEADING_NUMBER_PATTERN = re.compile(r"^\W*\d+[\s.):-]*")
_PARENTHESIZED_PATTERN = re.compile(r"([^()]+)\(([^()]+)\)")
_WORD_SEPARATOR_PATTERN = re.compile(r"[\s.\u2010-\u2015-]+")
# Words that may precede or follow a name without changing its taxon.
_QUALIFIER_PATTERN = re.compile(
    r"spp?|species|unknown|unidentified|unid|other|(fe)?males?|adults?|juveniles?|immature|young"
)
_PLURAL_ENDINGS = (
    ("s", ""),
    ("es", ""),
    ("ies", "y"),
    ("ves", "f"),
    ("geese", "goose"),
    ("mice", "mouse"),
    ("oxen", "ox"),
)


@lru_cache(maxsize=MAX_CACHED_NAMES)
def match_name(name: str, *, allow_codes: bool = True) -> Taxon | None:
    """Return the taxon that `name` denotes, or None if `name` is unknown or ambiguous.

    Case, accents, separators, a leading number, plurals, possessives and qualifiers such as "sp."
    are ignored. A group name such as "deer" matches a higher taxon. A typo never matches.

    Args:
        allow_codes: whether `name` may be a four-letter banding code.
    """
    text = _clean_name(name)
    if parts := _PARENTHESIZED_PATTERN.fullmatch(text):
        return _match_parenthesized(parts[1], parts[2], allow_codes)
    entry = _find_entry(text)
    if entry is not None:
        return None if entry.taxon_index is None else get_taxon(entry.taxon_index)
    if allow_codes and len(text) == 4 and (code := find_code(text.upper())):
        taxon, is_english_word = code
        return taxon if text.isupper() or not is_english_word else None
    return _match_former_binomial(_split_words(text))


def match_scientific_name(name: str) -> str | None:
    """Return the scientific name of the taxon that `name` matches, or None."""
    taxon = match_name(name)
    return None if taxon is None else taxon.scientific_name


def find_taxon(scientific_name: str) -> Taxon | None:
    """Return the taxon whose accepted name is `scientific_name` in any case, or None."""
    # As a class name, the genus "Puma" matches its species.
    match = match_name(scientific_name, allow_codes=False)
    lineage = match.lineage if match else ()
    key = compute_key(scientific_name)
    return next((taxon for taxon in lineage if compute_key(taxon.scientific_name) == key), None)


def is_ambiguous(name: str) -> bool:
    """Return whether the table lists `name` for unrelated taxa, as it does "peacock"."""
    entry = _find_entry(_clean_name(name))
    return entry is not None and entry.taxon_index is None


def suggest_name(name: str) -> str | None:
    """Return the table's most similar name with the same initial, if `name` may be its typo."""
    text = _clean_name(name)
    key = compute_key(text)
    if len(key) < MIN_SUGGESTION_LENGTH or not (key.isascii() and key.isalpha()):
        return None
    if _find_entry(text) is not None:
        return None
    lines = {}
    key_lines = read_shard_keys(key[0]).decode().splitlines()[1:]
    for key_line, line in zip(key_lines, read_shard_lines(key[0]), strict=True):
        indexed_key, taxon_index, _ = key_line.split("\t")
        if taxon_index and abs(len(indexed_key) - len(key)) <= 2:
            lines[indexed_key] = line
    nearest_keys = difflib.get_close_matches(key, lines, n=1, cutoff=MIN_SUGGESTION_SIMILARITY)
    return parse_indexed_name(lines[nearest_keys[0]]).name if nearest_keys else None


def complete_name(prefix: str, limit: int = 10) -> list[tuple[str, Taxon]]:
    """Return at most `limit` names with a word that starts with `prefix`, one for each taxon.

    An exact match is first. The order is then by the index's priority, which favors the accepted
    names of birds and mammals, then names that start with `prefix`, then shorter names.
    """
    words = _split_words(_clean_name(prefix).replace("'", ""))
    key = compute_key("".join(words))
    if not (key.isascii() and key.isalpha()):
        return []
    encoded_key = key.encode()
    ranked_entries = []
    for letter in SHARD_LETTERS:
        lines = read_shard_lines(letter)
        for line_index, key_line in enumerate(read_shard_keys(letter).split(b"\n")[1:]):
            if encoded_key in key_line:
                entry = parse_indexed_name(lines[line_index])
                is_inner = not key_line.startswith(encoded_key)
                ranked_entries.append(
                    (entry.priority, is_inner, len(entry.name), line_index, entry)
                )
    completions: dict[Taxon, str] = {}
    if (exact_taxon := match_name(prefix)) is not None:
        exact_entry = find_indexed_name(key)
        accepted_name = exact_taxon.common_name or exact_taxon.scientific_name
        completions[exact_taxon] = exact_entry.name if exact_entry else accepted_name
    for *_, entry in sorted(ranked_entries, key=lambda ranked_entry: ranked_entry[:-1]):
        if len(completions) >= limit:
            break
        if entry.taxon_index is not None and _has_word_prefix(entry.name, key):
            completions.setdefault(get_taxon(entry.taxon_index), entry.name)
    return [(name, taxon) for taxon, name in completions.items()][:limit]


def _clean_name(name: str) -> str:
    """Return `name` without accents, underscores or a leading number, or "" if it is too long."""
    if len(name) > MAX_NAME_LENGTH:
        return ""
    return _LEADING_NUMBER_PATTERN.sub("", strip_accents(name).replace("_", " ")).strip()


def _split_words(text: str) -> list[str]:
    return [word for word in _WORD_SEPARATOR_PATTERN.split(text.lower()) if word]


def _has_word_prefix(name: str, key: str) -> bool:
    words = _split_words(name)
    return any(compute_key("".join(words[start:])).startswith(key) for start in range(len(words)))


def _match_parenthesized(outer: str, inner: str, allow_codes: bool) -> Taxon | None:
    """Match "`outer` (`inner`)" to the finer part, or to nothing if the parts disagree."""
    taxa = [match_name(part, allow_codes=allow_codes) for part in (outer, inner)]
    lineages = sorted((taxon.lineage for taxon in taxa if taxon is not None), key=len)
    if not lineages or lineages[0][-1] not in lineages[-1]:
        return None
    return lineages[-1][-1]


def _match_former_binomial(words: list[str]) -> Taxon | None:
    """Match a bird that has moved to another genus of its family, such as "Sterna caspia".

    In another class the name could be that of a species which the table lacks.
    """
    genus = match_name(words[0], allow_codes=False) if len(words) == 2 else None
    if genus is None or genus.rank != "genus" or genus.scientific_name.lower() != words[0]:
        return None
    if genus.parent is None or genus.lineage[0].scientific_name != "Aves":
        return None
    epithet = f" {words[1]}"
    species = [
        taxon
        for taxon in iterate_descendants(genus.parent)
        if taxon.scientific_name.endswith(epithet)
    ]
    return species[0] if len(species) == 1 else None


def _find_entry(text: str) -> IndexedName | None:
    """Return the entry of the first variant of the cleaned name `text` that the index has."""
    # Checklists invert names, as in "Ostrich, Common".
    head, _, modifier = text.partition(",")
    words = _split_words(f"{modifier} {head}")
    unqualified_words = [word for word in words if not _QUALIFIER_PATTERN.fullmatch(word)]
    keys = dict.fromkeys([*_generate_keys(words), *_generate_keys(unqualified_words)])
    return next(filter(None, map(find_indexed_name, keys)), None)


def _generate_keys(words: list[str]) -> Iterator[str]:
    """Yield the key of `words`, then its singular forms, then those with a possessive added."""
    word_keys = [compute_key(word) for word in words]
    possessive_keys = (
        "".join([*word_keys[:index], "s", *word_keys[index:]]) for index in range(1, len(words))
    )
    for key in ("".join(word_keys), *possessive_keys):
        yield key
        for plural_ending, singular_ending in _PLURAL_ENDINGS:
            if key.endswith(plural_ending):
                yield key.removesuffix(plural_ending) + singular_ending
