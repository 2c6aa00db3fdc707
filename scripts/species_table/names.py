"""Building the name index: which taxon each name denotes when the sources disagree."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from enum import IntEnum

from fieldshot.runtime.taxonomy.keys import compute_key, strip_accents

from .tree import Node, read_supplement

MAIN_CLASSES = frozenset({"Aves", "Mammalia"})
# A group name denotes a family or an order that has this fraction of the species so named.
MIN_GROUP_FRACTION = 0.9

_INDEXABLE_PATTERN = re.compile(r"[A-Za-z][A-Za-z .'-]{2,}")


class Source(IntEnum):
    """The origin of a name. Of the sources that have a key, the first decides its taxon."""

    CURATED = 0
    MAIN_COMMON = 1  # the accepted English name of a bird or mammal
    SCIENTIFIC = 2
    GROUP = 3  # the last words of such names of birds and mammals
    OTHER = 4  # a synonym, or the English name of a species in another class


Candidates = dict[Source, list[tuple[str, Node]]]


def build_name_index(nodes: list[Node]) -> Iterator[tuple[str, Node | None, int]]:
    """Yield a name for each key, with its taxon (None if ambiguous) and completion priority."""
    candidates_by_key: dict[str, Candidates] = defaultdict(lambda: defaultdict(list))
    nouns = Counter(_get_noun(node.common_name) for node in nodes if _is_main(node))
    for node in nodes:
        for source, name in _generate_names(node, nouns):
            if _INDEXABLE_PATTERN.fullmatch(ascii_name := strip_accents(name)):
                candidates_by_key[compute_key(ascii_name)][source].append((ascii_name, node))
    ambiguous_names = [name for taxon, names in read_supplement() if not taxon for name in names]
    for name in ambiguous_names:
        candidates_by_key.pop(compute_key(name), None)
        yield name, None, 0
    for candidates in candidates_by_key.values():
        source, taxon = _resolve_candidates(candidates)
        name = candidates[source][0][0]
        if source == Source.CURATED and Source.MAIN_COMMON in candidates:
            name = candidates[Source.MAIN_COMMON][0][0]
        yield name[0].upper() + name[1:], taxon, _get_priority(source, taxon)


def _generate_names(node: Node, nouns: Counter[str]) -> Iterator[tuple[Source, str]]:
    """Yield the names of `node`. `nouns` counts the last words of bird and mammal names."""
    yield Source.SCIENTIFIC if _is_main(node) else Source.OTHER, node.scientific_name
    yield from ((Source.CURATED, name) for name in node.curated_names)
    yield from ((Source.OTHER, name) for name in node.synonyms + node.scientific_synonyms)
    # The other classes are incomplete, so an informal or partial name may mean an absent species.
    if node.rank != "species" or not _is_main(node):
        return
    yield Source.MAIN_COMMON, node.common_name
    # An article gives "painted lady" for an avocet, and no bird is a "lady" or a "winter".
    for name in node.informal_names:
        if nouns[_get_noun(name)] > 1 or _get_noun(name) == _get_noun(node.common_name):
            yield Source.OTHER, name
    words = node.common_name.split()
    for start in range(1, len(words)):
        if start < len(words) - 1 or nouns[_get_noun(node.common_name)] > 1:
            yield Source.GROUP, " ".join(words[start:])


def _get_noun(name: str) -> str:
    return compute_key(name.rpartition(" ")[2])


def _is_main(node: Node) -> bool:
    return node.lineage[0].scientific_name in MAIN_CLASSES


def _get_priority(source: Source, taxon: Node | None) -> int:
    source_priority = 0 if source <= Source.MAIN_COMMON else 1 if source <= Source.GROUP else 2
    return source_priority if taxon and _is_main(taxon) else 3


def _resolve_candidates(candidates: Candidates) -> tuple[Source, Node | None]:
    """Return the deciding source of one key, and its taxon, which is None if it is ambiguous."""
    taxa = {source: [node for _, node in pairs] for source, pairs in candidates.items()}
    source = min(taxa)
    if source < Source.GROUP:
        return source, _find_common_taxon(taxa[source])
    members = taxa.get(Source.GROUP, [])
    named_taxa = taxa.get(Source.OTHER, [])
    is_one_word = " " not in candidates[source][0][0]
    if named_taxa and not (members and (is_one_word or set(named_taxa) & set(members))):
        # "Rock Pigeon" is a species, although two others have names that end with it.
        return Source.OTHER, _find_common_taxon(named_taxa)
    group = _find_common_taxon(members + named_taxa, MIN_GROUP_FRACTION)
    if group and not set(named_taxa) <= set(group.walk_nodes()):
        return source, None
    return source, group


def _find_common_taxon(nodes: list[Node], min_fraction: float = 1.0) -> Node | None:
    """Return the finest taxon below a class that holds all `nodes`, or None if there is none.

    For a family or an order, `min_fraction` of `nodes` suffices.
    """
    nodes = list(dict.fromkeys(nodes))
    if len(nodes) == 1:
        return nodes[0]
    counts = Counter(ancestor for node in nodes for ancestor in node.lineage[1:])
    ancestors = [
        ancestor
        for ancestor, count in counts.items()
        if count >= len(nodes) * (min_fraction if ancestor.rank in ("family", "order") else 1)
    ]
    return max(ancestors, key=lambda ancestor: len(ancestor.lineage), default=None)
