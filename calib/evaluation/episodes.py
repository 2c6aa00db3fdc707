"""Sampling of few-shot episodes for training, validation and evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fieldshot.runtime.base.arrays import Indices

# The Dirichlet concentration of an out-of-distribution class. An enrolled class has 1.
_OUT_OF_DISTRIBUTION_CONCENTRATION = 0.6


@dataclass(frozen=True)
class Episode:
    """One few-shot task.

    Attributes:
        classes: (way,) class indices in the dataset.
        support: (S,) dataset rows.
        support_classes: (S,) indices into `classes`.
        queries: (Q,) dataset rows.
        query_classes: (Q,) indices into `classes`.
    """

    classes: Indices
    support: Indices
    support_classes: Indices
    queries: Indices
    query_classes: Indices


def sample_episode(
    rng: np.random.Generator,
    rows_by_class: Sequence[Indices],
    shots: Indices,
    query_counts: Indices,
    *,
    repeat: bool,
) -> Episode:
    """Sample classes, and disjoint support and query rows of each. The queries are shuffled.

    Args:
        rows_by_class: each class's rows in the dataset.
        shots: (way,) number of support rows per class.
        query_counts: (way,) number of queries per class.
        repeat: repeat the rows of a class that has too few, so that every episode has the same
            shape. Otherwise such a class contributes fewer rows.
    """
    classes = rng.choice(len(rows_by_class), len(shots), replace=False)
    support, queries = [], []
    for class_index, shot, query_count in zip(classes.tolist(), shots, query_counts, strict=True):
        rows = rng.permutation(rows_by_class[class_index])
        support_rows, query_rows = np.split(rows, [min(shot, len(rows) - 1)])
        support.append(np.resize(support_rows, shot) if repeat else support_rows)
        queries.append(np.resize(query_rows, query_count) if repeat else query_rows[:query_count])
    order = rng.permutation(sum(map(len, queries)))
    return Episode(
        classes=classes,
        support=np.concatenate(support),
        support_classes=_build_class_indices(support),
        queries=np.concatenate(queries)[order],
        query_classes=_build_class_indices(queries)[order],
    )


def sample_open_set_episode(
    rng: np.random.Generator,
    rows_by_class: Sequence[Indices],
    shots: Indices,
    query_count: int,
    *,
    repeat: bool,
) -> Episode:
    """Sample an episode like field data: imbalanced queries, some of them out of distribution.

    The out-of-distribution classes come last and have no support rows. `query_count` is the total
    over all classes, and the other arguments are those of `sample_episode`.
    """
    way = len(shots)
    extra_class_count = int(rng.integers(min(len(rows_by_class) - way, way) + 1))
    concentrations = [1.0] * way + [_OUT_OF_DISTRIBUTION_CONCENTRATION] * extra_class_count
    query_counts = rng.multinomial(query_count - 1, rng.dirichlet(concentrations))
    # At least one query is of an enrolled class.
    query_counts[0] += 1
    all_shots = np.append(shots, [0] * extra_class_count).astype(int)
    return sample_episode(rng, rows_by_class, all_shots, query_counts, repeat=repeat)


def _build_class_indices(rows_by_class: Sequence[Indices]) -> Indices:
    """Return the class index of each row in the concatenation of `rows_by_class`."""
    return np.repeat(np.arange(len(rows_by_class)), [len(rows) for rows in rows_by_class])
