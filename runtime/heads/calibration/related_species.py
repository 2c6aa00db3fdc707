"""Confidence features that compare a query with the model's reference species.

A species that resembles an enrolled class but is not enrolled is often close to one of them.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fieldshot.runtime.base.arrays import EPSILON, Floats, Indices

# The mean of this many of the most similar reference species is subtracted from a class.
RELATED_SPECIES_COUNT = 40
FEATURES_PER_BACKBONE = 4

_TOP_K = 3
# Each takes about 35 kB.
_MAX_CACHED_CLASSES = 500
# Up to this many rows are multiplied without BLAS's threads, which compete with the encoder's.
_MAX_SINGLE_THREAD_ROWS = 16


class _ClassStatistics(NamedTuple):
    """What one backbone's features need of Q class means."""

    means: Floats  # (Q, width)
    similarities: Floats  # (Q, species)
    centres: Floats  # (Q, width), the mean of each class's related species


class RelatedSpeciesFeatures:
    """Computes 4 features per backbone, which stay valid if a class is itself a reference species.

    They are: the cosine of the query and its class, both centred on the related species; and the
    top-k means of the query's similarity to the reference species minus the class's, of the
    query's similarity, and of the class's.
    """

    def __init__(self, species_means: Floats, class_means: Floats, widths: Sequence[int]) -> None:
        """Take (species, d) and (N, d) mean embeddings, and each backbone's number of columns."""
        self._boundaries = np.cumsum(widths)[:-1]
        self._species_means, self._class_means = species_means, class_means
        self._cached_statistics: dict[int, list[_ClassStatistics]] = {}

    def compute_for_classes(self, queries: Floats, top_classes: Indices) -> Floats:
        """Return (Q, 4 * backbones) features of `queries` (Q, d), given their (Q,) top classes."""
        by_backbone = zip(*map(self._get_statistics, top_classes.tolist()), strict=True)
        statistics = [
            _ClassStatistics(*map(np.concatenate, zip(*rows, strict=True))) for rows in by_backbone
        ]
        return self._compute_features(queries, statistics, 0)

    def compute_for_means(
        self, queries: Floats, top_means: Floats, species_penalty: Floats | float
    ) -> Floats:
        """Return the same features, given each query's own version of its top class's mean.

        Args:
            top_means: (Q, d), such as means from which the query was held out.
            species_penalty: (Q, species), subtracted from the similarities so that training can
                exclude species.
        """
        statistics = self._describe_classes(top_means, species_penalty)
        return self._compute_features(queries, statistics, species_penalty)

    def _get_statistics(self, class_index: int) -> list[_ClassStatistics]:
        if (statistics := self._cached_statistics.get(class_index)) is None:
            statistics = self._describe_classes(self._class_means[[class_index]], 0)
            if len(self._cached_statistics) < _MAX_CACHED_CLASSES:
                self._cached_statistics[class_index] = statistics
        return statistics

    @cached_property
    def _species_parts(self) -> list[Floats]:
        return self._split_backbones(self._species_means)

    def _split_backbones(self, embeddings: Floats) -> list[Floats]:
        # float64 keeps the batch size from affecting the reported digits.
        return [part.astype(np.float64) for part in np.split(embeddings, self._boundaries, axis=1)]

    def _describe_classes(self, means: Floats, penalty: Floats | float) -> list[_ClassStatistics]:
        statistics = []
        for part, species in zip(self._split_backbones(means), self._species_parts, strict=True):
            similarities = _compute_dot_products(part, species)
            related_count = min(RELATED_SPECIES_COUNT, len(species))
            cutoffs = np.sort(similarities - penalty, axis=1)[:, -related_count, None]
            is_related = similarities - penalty >= cutoffs
            if len(part) == 1:
                related_sums = species[is_related[0]].sum(axis=0, keepdims=True)
            else:
                related_sums = is_related.astype(np.float64) @ species
            centres = related_sums / is_related.sum(axis=1, keepdims=True)
            statistics.append(_ClassStatistics(part, similarities, centres))
        return statistics

    def _compute_features(
        self, queries: Floats, statistics: Sequence[_ClassStatistics], penalty: Floats | float
    ) -> Floats:
        columns = []
        parts = zip(self._split_backbones(queries), self._species_parts, statistics, strict=True)
        for part, species, classes in parts:
            similarities = _compute_dot_products(part, species)
            centred_queries, centred_means = part - classes.centres, classes.means - classes.centres
            norms = np.linalg.norm(centred_queries, axis=1) * np.linalg.norm(centred_means, axis=1)
            columns += [
                (centred_queries * centred_means).sum(axis=1) / (norms + EPSILON),
                _average_top_k(similarities - classes.similarities - penalty),
                _average_top_k(similarities - penalty),
                _average_top_k(classes.similarities - penalty),
            ]
        return np.column_stack(columns)


def _compute_dot_products(rows: Floats, species: Floats) -> Floats:
    """Return the (Q, species) dot products of (Q, width) and (species, width) arrays."""
    if len(rows) > _MAX_SINGLE_THREAD_ROWS:
        return np.asarray(rows @ species.T)
    return np.asarray(species[:, None, None, :] @ rows[:, :, None])[:, :, 0, 0].T


def _average_top_k(similarities: Floats) -> Floats:
    means: Floats = np.sort(similarities, axis=1)[:, -_TOP_K:].mean(axis=1)
    return means
