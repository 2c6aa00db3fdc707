"""Cross-validation on the support set: leave-one-out, or by holdout group."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fieldshot.runtime.base.arrays import Floats, Indices, group_rows_by_class, log_softmax
from fieldshot.runtime.heads.metric import (
    MahalanobisMetric,
    compute_leave_one_out_cosines,
    sample_holdout_rows,
)

_FOLD_COUNT = 5
_BATCH_SIZE = 1000
_LOG_FACTOR_GRID = np.linspace(-1.2, 1.2, 25)


@dataclass(frozen=True)
class HoldoutBatch:
    """Support examples that were scored as queries.

    Attributes:
        rows: (n,) indices into the support set.
        cosines: (n, N) cosines to the class prototypes.
        training_rows: the rows that the metric was fitted to, or None for leave-one-out.
    """

    rows: Indices
    cosines: Floats
    training_rows: Indices | None


def hold_out_examples(
    metric: MahalanobisMetric, embeddings: Floats, classes: Indices, max_count: int
) -> Iterator[HoldoutBatch]:
    """Yield leave-one-out scores for up to `max_count` examples whose class has another example."""
    holdout_rows = sample_holdout_rows(classes, max_count)
    for start in range(0, len(holdout_rows), _BATCH_SIZE):
        rows = holdout_rows[start : start + _BATCH_SIZE]
        yield HoldoutBatch(rows, score_leave_one_out(metric, embeddings, classes, rows), None)


def hold_out_groups(
    fit_metric: Callable[[Floats, Indices], MahalanobisMetric],
    embeddings: Floats,
    classes: Indices,
    holdout_groups: Indices,
    max_count: int,
) -> Iterator[HoldoutBatch]:
    """Yield grouped k-fold scores for examples whose class has more than one holdout group.

    Args:
        fit_metric: fits a metric to embeddings and their classes. It is called once per fold.
        embeddings: (S, d) support embeddings.
        classes: (S,) class indices.
        holdout_groups: (S,) group ids. A group is never split between folds.
        max_count: approximate limit on the number of examples that are scored.
    """
    folds = np.full(len(classes), -1)
    for class_index, rows in enumerate(group_rows_by_class(classes)):
        group_indices = np.unique(holdout_groups[rows], return_inverse=True)[1]
        if group_indices.max():
            # The offset staggers the classes, so that a fold leaves most of them complete.
            folds[rows] = (group_indices + class_index) % _FOLD_COUNT
    for fold in np.unique(folds[folds >= 0]):
        rows, training_rows = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
        rows = rows[:: len(rows) * _FOLD_COUNT // max_count + 1]
        metric = fit_metric(embeddings[training_rows], classes[training_rows])
        yield HoldoutBatch(rows, metric.compute_cosines(embeddings[rows]), training_rows)


def score_leave_one_out(
    metric: MahalanobisMetric, embeddings: Floats, classes: Indices, rows: Indices
) -> Floats:
    """Return the (rows, N) leave-one-out cosines of `rows`, whose classes need a second example."""
    shots = np.bincount(classes)[classes[rows]]
    return compute_leave_one_out_cosines(metric, embeddings[rows], classes[rows], shots)


def fit_logit_factor(logits: Floats, classes: Indices, prior_std: float) -> tuple[float, float]:
    """Return the logit multiplier that minimizes log loss plus a prior, and that minimum.

    Args:
        logits: (n, N) held-out logits.
        classes: (n,) true class indices.
        prior_std: standard deviation of the zero-mean normal prior on the multiplier's log.
    """
    targets = (np.arange(len(classes)), classes)
    losses = np.array(
        [-log_softmax(np.exp(value) * logits)[targets].sum() for value in _LOG_FACTOR_GRID]
    )
    losses += np.square(_LOG_FACTOR_GRID / prior_std) / 2
    return float(np.exp(_LOG_FACTOR_GRID[losses.argmin()])), float(losses.min())
