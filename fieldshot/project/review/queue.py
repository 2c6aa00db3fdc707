"""Selects unverified bursts for review, by priority or at random."""

import random
from collections.abc import Collection

from fieldshot.store.database import Store
from fieldshot.store.queries.review import (
    list_bursts_by_expected_errors,
    list_unverified_row_bursts,
    select_unverified_bursts,
)

# The priority, in expected wrong rows, that a burst gains if no label confirms its class yet.
_RARITY_WEIGHT = 0.7
# Rows of one burst may be drawn repeatedly, so more rows are drawn than bursts are needed.
_SAMPLED_ROWS_PER_BURST = 100


def rank_unverified_bursts(store: Store, count: int) -> list[int]:
    """Return the ids of the `count` unverified bursts with the most expected wrong rows.

    A burst whose class has few labels ranks higher, because that species may be rare.
    """
    return list_bursts_by_expected_errors(store, _RARITY_WEIGHT, count)


def sample_unverified_bursts(
    store: Store, count: int, rng: random.Random, excluded_burst_ids: Collection[int] = ()
) -> list[int]:
    """Return the ids of up to `count` random bursts, weighted by their unverified rows."""
    row_burst_ids = list_unverified_row_bursts(store, excluded_burst_ids)
    sample_size = min(len(row_burst_ids), _SAMPLED_ROWS_PER_BURST * count)
    return list(dict.fromkeys(rng.sample(row_burst_ids, sample_size)))[:count]


def filter_unverified_bursts(store: Store, burst_ids: Collection[int]) -> list[int]:
    """Return those of `burst_ids` that have an unverified row, in the same order."""
    unverified_ids = select_unverified_bursts(store, burst_ids)
    return [burst_id for burst_id in burst_ids if burst_id in unverified_ids]
