"""Matching of free-form class names to vocabulary words and WordNet senses."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.models.vocabulary import Vocabulary

# In order of preference, for a name that the other classes do not disambiguate.
_KINGDOM_SENSES = ("animal.n.01", "plant.n.02", "fungus.n.01")
# A WordNet offset such as n02012849, or a sense name such as crane.n.05.
_SENSE_ID_PATTERN = re.compile(r"n\d{8}|.+\.n\.\d+", re.IGNORECASE)


@dataclass(frozen=True)
class VocabularyMatch:
    """A class name's words that have a vector, and its WordNet sense if it has one."""

    words: tuple[str, ...]
    sense: str | None


@dataclass(frozen=True)
class _ParsedName:
    words: list[str]
    candidate_senses: list[str]
    is_sense_id: bool


def split_name(name: str) -> list[str]:
    """Split `name` into lowercase words without accents, digits or possessives.

    For example, "001.Cooper'sHawk" gives ["cooper", "hawk"].
    """
    characters = unicodedata.normalize("NFKD", name)
    text = "".join(character for character in characters if not unicodedata.combining(character))
    text = re.sub(r"['\u2019][sS](?![a-z])", " ", text)
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower())


def match_names(
    vocabulary: Vocabulary, labels: Sequence[str], name_overrides: Mapping[str, str]
) -> list[VocabularyMatch]:
    """Return each label's words and sense.

    An ambiguous name gets the sense with the most ancestors that a majority of the labels share.
    Ties go to animals, then plants, then fungi.

    Args:
        name_overrides: by label, the name or sense id to match instead of the label.
    """
    name_overrides = {**vocabulary.name_overrides, **name_overrides}
    names = []
    for label in labels:
        text = name_overrides.get(label, label).strip()
        name = _parse_name(vocabulary, text)
        is_unknown_id = name.is_sense_id and not name.candidate_senses
        if label in name_overrides and vocabulary.senses and is_unknown_id:
            raise FieldshotError(f"the meaning given for {label}, {text}, is not in WordNet")
        names.append(name)

    ancestors = {
        sense: vocabulary.get_ancestor_distances(sense)
        for name in names
        for sense in name.candidate_senses
    }
    ancestor_counts: Counter[str] = Counter()
    for name in names:
        ancestor_counts.update(set().union(*(ancestors[sense] for sense in name.candidate_senses)))
    majority = max(sum(bool(name.candidate_senses) for name in names) / 2, 1)
    common_ancestors = {sense for sense, count in ancestor_counts.items() if count > majority}
    kingdoms = [vocabulary.resolve_sense(name) for name in _KINGDOM_SENSES]

    def get_kingdom_rank(sense: str) -> int:
        ranks = (rank for rank, kingdom in enumerate(kingdoms) if kingdom in ancestors[sense])
        return next(ranks, len(kingdoms))

    def rank_sense(sense: str) -> tuple[int, int]:
        return -len(common_ancestors & ancestors[sense].keys()), get_kingdom_rank(sense)

    matches = []
    for name in names:
        senses = name.candidate_senses
        if common_ancestors.intersection(kingdoms) and not name.is_sense_id:
            # Among species, "Crimson Patch" is better unmatched than matched to a piece of cloth.
            senses = [sense for sense in senses if get_kingdom_rank(sense) < len(kingdoms)]
        words = tuple(word for word in name.words if word in vocabulary.word_indices)
        matches.append(VocabularyMatch(words, min(senses, key=rank_sense, default=None)))
    return matches


def _parse_name(vocabulary: Vocabulary, name: str) -> _ParsedName:
    """Return the name's words, and the senses of each suffix of them, longest suffix first."""
    if _SENSE_ID_PATTERN.fullmatch(name):
        if sense := vocabulary.resolve_sense(name):
            return _ParsedName(split_name(vocabulary.lemmas[sense]), [sense], is_sense_id=True)
        return _ParsedName([], [], is_sense_id=True)
    words = split_name(name)
    senses = []
    for start in range(len(words)):
        suffix = "_".join(words[start:])
        # WordNet hyphenates the first two words of many species, and lists singulars.
        for lemma in (suffix, suffix.replace("_", "-", 1), suffix.removesuffix("s")):
            senses += vocabulary.senses.get(lemma, "").split()
    return _ParsedName(words, senses, is_sense_id=False)
