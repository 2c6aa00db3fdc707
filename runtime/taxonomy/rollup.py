"""Rolling class probabilities up to the finest taxon that a prediction is confident of."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from fieldshot.runtime.taxonomy.matching import MAX_CACHED_NAMES, match_name
from fieldshot.runtime.taxonomy.table import Rank, Taxon


class RankThresholds(NamedTuple):
    """What a prediction needs to be confident of a taxon at one rank."""

    min_probability: float  # summed over the classes inside the taxon
    min_known: float  # the animal may be a relative that is not enrolled, if `known` is lower


# At the first four ranks, these are close to the values at which a row that is added to the rank is
# right nine times in ten, on birds with half of the species not enrolled. The floor of 0.1 on
# `known` and the thresholds of a class are not fitted, because those queries were all birds.
THRESHOLDS: dict[Rank, RankThresholds] = {
    "species": RankThresholds(min_probability=0.95, min_known=0.98),
    "genus": RankThresholds(min_probability=0.97, min_known=0.9),
    "family": RankThresholds(min_probability=0.97, min_known=0.8),
    "order": RankThresholds(min_probability=0.97, min_known=0.1),
    "class": RankThresholds(min_probability=0.9, min_known=0.1),
}


def roll_up_taxon(candidates: Sequence[tuple[str, float]], known: float) -> Taxon | None:
    """Return the finest taxon in the best class's lineage that meets THRESHOLDS, or None.

    Args:
        candidates: (label, probability) of at least one class, best first. The probability of an
            omitted or unmatched class counts against every taxon.
        known: the score from 0 to 1 that the animal is of one of the classes.
    """
    taxon = match_name(candidates[0][0])
    while taxon is not None:
        thresholds = THRESHOLDS[taxon.rank]
        if known >= thresholds.min_known:
            probability = sum(
                probability
                for label, probability in candidates
                if taxon.index in _get_lineage_indices(label)
            )
            if probability >= thresholds.min_probability:
                return taxon
        taxon = taxon.parent
    return None


@lru_cache(maxsize=MAX_CACHED_NAMES)
def _get_lineage_indices(label: str) -> frozenset[int]:
    taxon = match_name(label)
    return frozenset(ancestor.index for ancestor in taxon.lineage) if taxon else frozenset()
