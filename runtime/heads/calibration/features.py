"""The confidence network's input features, computed from a support set and its queries."""

from collections.abc import Sequence

import numpy as np

from fieldshot.runtime.base.arrays import Floats, Indices, normalize_rows
from fieldshot.runtime.heads.calibration.related_species import RelatedSpeciesFeatures
from fieldshot.runtime.heads.metric import compute_class_means

# The largest task that the network was fitted on. Features of larger tasks are clipped to it.
MAX_WAY = 200
MAX_SHOT = 10
# Index of the task feature that is 1 if any class has more than one example.
MULTI_SHOT_FEATURE_INDEX = 3

# Inverse temperature of the log-sum-exp that measures how many classes are near the top one.
_CROWDING_SCALE = 15
# The spread of between-class cosines is estimated from this many classes.
_MAX_SAMPLED_CLASSES = 200


class ConfidenceFeatures:
    """Computes features from the statistics of one support set.

    Each backbone's columns of an embedding must have unit length. B is the number of backbones.
    """

    def __init__(
        self,
        embeddings: Floats,
        classes: Indices,
        widths: Sequence[int],
        species_means: Floats | None = None,
    ) -> None:
        """Compute the support set's statistics.

        Args:
            embeddings: (S, d) support embeddings.
            classes: (S,) class indices.
            widths: the number of columns of each backbone.
            species_means: (species, d) mean embeddings of the model's reference species.
        """
        self._widths = widths
        self._column_starts = np.cumsum([0, *widths[:-1]])
        self._means = compute_class_means(embeddings, classes)
        self._related_species = None
        if species_means is not None:
            self._related_species = RelatedSpeciesFeatures(species_means, self._means, widths)
        self._shots = np.bincount(classes)
        self._centre = self._means.mean(axis=0)
        way = len(self._means)
        mean_squares = self._dot_by_backbone(self._means, self._means)
        centre_squares = self._dot_by_backbone(self._centre, self._centre)
        # (B,) mean cosines of two examples from different classes, and from the same class.
        self._between_cosines = (way * centre_squares - mean_squares.mean(axis=0)) / (way - 1)
        self._has_multi_shot_class = len(classes) > way
        within_sums = (self._shots[:, None] * mean_squares - 1).sum(axis=0)
        self._within_cosines = within_sums / max(len(classes) - way, 1)
        # How similar classes are by chance. It is high if the subjects vary in few dimensions.
        centred_means = self._means[:_MAX_SAMPLED_CLASSES] - self._centre
        pairs = np.triu_indices(len(centred_means), 1)
        self._between_std = np.array(
            [
                (normalize_rows(part) @ normalize_rows(part).T)[pairs].std()
                for part in np.split(centred_means, self._column_starts[1:], axis=1)
            ]
        )

    def compute_weighting_features(self) -> Floats:
        """Return the (B + d,) features that predict the second backbone's weight.

        The backbone with the higher between-class cosine is the less discriminative one.
        """
        log_cosines = np.log(np.maximum(self._between_cosines, 0) + 0.1)
        return np.concatenate([log_cosines, normalize_rows(self._centre)])

    def compute_task_features(self, backbone_weight: float) -> Floats:
        """Return the (5 + 3 * B,) features of the support set, given the last backbone's weight."""
        way, shots = len(self._means), np.minimum(self._shots, MAX_SHOT)
        sizes = [np.log(min(way, MAX_WAY)), 1 / way, np.mean(1 / shots), self._has_multi_shot_class]
        within = self._rescale_cosines(self._within_cosines) * self._has_multi_shot_class
        return np.concatenate(
            [sizes, [np.log(backbone_weight)], self._between_cosines, self._between_std, within]
        )

    def compute_query_features(
        self,
        queries: Floats,
        cosines: Floats,
        backbone_weight: float,
        query_classes: Indices | None = None,
        species_penalty: Floats | float = 0,
    ) -> Floats:
        """Return (Q, features): query features, then any related-species ones, then the task's.

        Args:
            queries: (Q, d) embeddings.
            cosines: (Q, N) layer 0 cosines to the class prototypes.
            backbone_weight: the last backbone's weight in the metric.
            query_classes: (Q,) class indices, if the queries are support examples. Each is then
                removed from its class's mean.
            species_penalty: see `RelatedSpeciesFeatures.compute_for_means`.
        """
        rows = np.arange(len(queries))
        top_classes = cosines.argmax(axis=1)
        top_cosines = cosines[rows, top_classes]
        margins = cosines.astype(np.float64) - top_cosines[:, None]
        crowding = np.log(np.exp(_CROWDING_SCALE * margins).sum(axis=1))
        margins[rows, top_classes] = -np.inf
        second_classes = margins.argmax(axis=1)
        columns = [
            top_cosines,
            cosines[rows, second_classes],
            crowding,
            cosines.std(axis=1, dtype=float),
            self._rescale_cosines(self._dot_by_backbone(queries, self._centre)),
        ]
        for classes in (top_classes, second_classes):
            shots = self._shots[classes, None]
            is_member = (
                np.zeros_like(shots)
                if query_classes is None
                else (classes == query_classes)[:, None]
            )
            cosine_sums = shots * self._dot_by_backbone(queries, self._means[classes]) - is_member
            columns += [
                self._rescale_cosines(cosine_sums / (shots - is_member)),
                1 / np.minimum(shots - is_member, MAX_SHOT),
            ]
        top_means = self._means[top_classes]
        pair_cosines = self._dot_by_backbone(top_means, self._means[second_classes])
        columns.append(self._rescale_cosines(pair_cosines))
        related = self._related_species
        if related and query_classes is None and not np.any(species_penalty):
            columns.append(related.compute_for_classes(queries, top_classes))
        elif related:
            if query_classes is not None:
                shots = self._shots[top_classes, None]
                is_member = (top_classes == query_classes)[:, None]
                top_means = (shots * top_means - is_member * queries) / (shots - is_member)
            columns.append(related.compute_for_means(queries, top_means, species_penalty))
        task_features = np.tile(self.compute_task_features(backbone_weight), (len(rows), 1))
        return np.column_stack([*columns, task_features])

    def _rescale_cosines(self, cosines: Floats) -> Floats:
        """Map the between-class cosine to 0 and keep 1, to cancel what all examples share."""
        ranges = np.maximum(1 - self._between_cosines, 0.02)
        rescaled: Floats = (cosines - self._between_cosines) / ranges
        return rescaled

    def _dot_by_backbone(self, left: Floats, right: Floats) -> Floats:
        """Return the (..., B) dot products of two (..., d) arrays over each backbone's columns."""
        products: Floats = np.add.reduceat(left * right, self._column_starts, axis=-1)
        return products
