"""Estimates how many unverified rows are wrong.

Only random spot checks are used, because the review queue is biased toward errors.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fieldshot.store.database import Store
from fieldshot.store.labels import apply_class_renames
from fieldshot.store.queries.review import (
    count_unverified_rows,
    insert_spot_check,
    iter_decision_error_fractions,
    read_first_class_decisions,
)

MIN_SPOT_CHECKS = 10
# The model learns from each spot check, so older ones measure a worse model.
_MAX_SPOT_CHECKS = 100
_Z_SCORE_95 = 1.96


@dataclass(frozen=True)
class ErrorEstimate:
    """The estimated number of wrong rows. The review page reads these fields by name.

    Attributes:
        errors: the point estimate.
        low, high: the bounds of its 95% confidence interval.
        checks: the number of spot checks that it is based on.
        since: the number of other decisions since the last spot check, which make it too high.
    """

    errors: int
    low: int
    high: int
    checks: int
    since: int


class SpotCheckRun(NamedTuple):
    """A run of consecutive spot checks."""

    error_fractions: list[float]  # the newest first
    later_decision_count: int


def record_spot_check(store: Store, decision_id: int, error_flags: Sequence[bool]) -> None:
    """Record a decision as a spot check, unless `error_flags` is empty.

    Args:
        error_flags: for each row that was unverified before the decision, whether it was wrong.
    """
    if error_flags:
        insert_spot_check(store, decision_id, sum(error_flags) / len(error_flags))


def get_latest_spot_checks(store: Store) -> SpotCheckRun:
    """Return the last run of consecutive spot checks, and the number of decisions after it.

    A spot check that adds a class ends its run and starts a new one, because the model now
    avoids errors that the earlier checks counted.
    """
    error_fractions: list[float] = []
    later_decision_count = 0
    for decision_id, error_fraction in iter_decision_error_fractions(store):
        if error_fraction is not None:
            if not error_fractions:
                new_class_decision_ids = _select_new_class_decisions(store)
            if decision_id in new_class_decision_ids:
                break
            error_fractions.append(error_fraction)
            if len(error_fractions) == _MAX_SPOT_CHECKS:
                break
        elif error_fractions:
            break
        else:
            later_decision_count += 1
    return SpotCheckRun(error_fractions, later_decision_count)


def _select_new_class_decisions(store: Store) -> set[int]:
    """Return the ids of the decisions that first used a class that is not in the support set."""
    class_names = store.read_class_names()
    support_classes = apply_class_renames(store, store.get_metadata("labels", []))
    return {
        decision_id
        for class_id, decision_id in read_first_class_decisions(store).items()
        if class_names[class_id] not in support_classes
    }


def estimate_errors(store: Store) -> ErrorEstimate | None:
    """Return the estimated number of wrong unverified rows, or None with too few spot checks.

    The interval is Wilson's with a continuity correction, scaled by the number of unverified rows.
    """
    error_fractions, later_decision_count = get_latest_spot_checks(store)
    check_count = len(error_fractions)
    if check_count < MIN_SPOT_CHECKS:
        return None
    row_count, sum_of_squared_burst_sizes = count_unverified_rows(store)
    # The remaining bursts are a sample too, which matters when they are few.
    sample_size = 1 / (1 / check_count + sum_of_squared_burst_sizes / max(row_count, 1) ** 2)
    error_rate = sum(error_fractions) / check_count

    def compute_bound(sign: int) -> float:
        """Return the lower bound in rows for a `sign` of -1, and the upper bound for 1."""
        z = _Z_SCORE_95
        rate = min(max(error_rate + sign / (2 * sample_size), 0), 1)
        margin = z * math.sqrt(rate * (1 - rate) / sample_size + (z / (2 * sample_size)) ** 2)
        centre = rate + z**2 / (2 * sample_size)
        return row_count * (centre + sign * margin) / (1 + z**2 / sample_size)

    return ErrorEstimate(
        errors=round(row_count * error_rate),
        low=max(math.floor(compute_bound(-1)), 0),
        high=min(math.ceil(compute_bound(1)), row_count),
        checks=check_count,
        since=later_decision_count,
    )
