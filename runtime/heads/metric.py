"""The Mahalanobis metric of WPGN's point graph, fitted to a support set on the host."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fieldshot.runtime.base.arrays import EPSILON, Floats, Indices, group_rows_by_class

MAX_HOLDOUT_EXAMPLES = 600

_CHUNK_ROWS = 2048
# Scatter and norms below this are rounding noise between copies of one photo.
_NOISE_FLOOR = 1e-6


@dataclass(frozen=True)
class MahalanobisMetric:
    """A whitening transform, and the class means under it.

    The mean of few examples is noisy. The noise lengthens it and pulls the centre toward it. Both
    would bias queries away from the smallest classes, so their expected effect is subtracted.

    Attributes:
        centre: (d,) subtracted from an embedding first.
        scale: (d,) factor that weights the backbones.
        directions: (d, rank) axes of within-class variation, scaled by their shrinkage.
        means: (N, d) whitened class means.
        ridge: the regularizer added to the scatter; infinite if nothing is whitened.
        excess_noise: (N,) each mean's squared error, minus the average over the classes.
        class_weight: each class mean's weight in `centre`.
    """

    centre: Floats
    scale: Floats
    directions: Floats
    means: Floats
    ridge: float
    excess_noise: Floats
    class_weight: float

    @property
    def prototypes(self) -> Floats:
        """The (N, d) class means, divided by their noise-corrected norms."""
        return self.means / self.estimate_mean_norms(np.square(self.means).sum(axis=1))[:, None]

    @property
    def prototype_offsets(self) -> Floats:
        """The (N,) bias corrections to add to dot products with `prototypes`."""
        return self.offsets / self.estimate_mean_norms(np.square(self.means).sum(axis=1))

    @property
    def offsets(self) -> Floats:
        """The (N,) bias corrections to add to dot products with `means`."""
        return self.excess_noise * self.class_weight

    def estimate_mean_norms(self, squared_norms: Floats) -> Floats:
        """Return the class means' noise-corrected norms, from their (..., N) `squared_norms`."""
        corrected = squared_norms - self.excess_noise * (1 - 2 * self.class_weight)
        norms: Floats = np.sqrt(np.maximum(corrected, squared_norms / 4) + EPSILON)
        return norms

    def whiten(self, embeddings: Floats) -> Floats:
        """Return (n, d) `embeddings` centred, scaled and shrunk along `directions`."""
        return _shrink_directions((embeddings - self.centre) * self.scale, self.directions)

    def compute_cosines(self, embeddings: Floats) -> Floats:
        """Return the (n, N) cosines of (n, d) `embeddings` to the prototypes, as layer 0 does."""
        nodes = self.whiten(embeddings)
        norms = np.maximum(np.linalg.norm(nodes, axis=1, keepdims=True), _NOISE_FLOOR)
        cosines: Floats = (nodes @ self.prototypes.T + self.prototype_offsets) / norms
        return cosines


def compute_class_means(embeddings: Floats, classes: Indices) -> Floats:
    """Return the (N, d) means of (S, d) `embeddings`, grouped by their (S,) class indices."""
    return np.stack([embeddings[rows].mean(axis=0) for rows in group_rows_by_class(classes)])


def fit_metric(
    embeddings: Floats,
    classes: Indices,
    widths: Sequence[int],
    weights: Sequence[float],
    *,
    whiten: bool = True,
    centre_prior: float = 0,
) -> MahalanobisMetric:
    """Fit a whitening by the pooled within-class scatter plus its mean non-zero eigenvalue.

    Args:
        embeddings: (S, d) concatenated features of the backbones.
        classes: (S,) class indices, from 0 without gaps.
        widths: the number of columns of each backbone.
        weights: the mean norm that each backbone's centred features are scaled to.
        whiten: False only centres and scales, which leaves the metric Euclidean.
        centre_prior: for embeddings that are already centred, the number of examples at which
            the support set's centre has a weight of one half.
    """
    count, width = embeddings.shape
    means = compute_class_means(embeddings, classes)
    # Classes have equal weight. Otherwise one with most of the examples would be at the origin.
    centre_weight = count / (count + centre_prior)
    centre = centre_weight * means.mean(axis=0)
    column_starts = np.cumsum([0, *widths[:-1]])
    backbone_norms = np.concatenate(
        [
            np.sqrt(np.add.reduceat(np.square(embeddings[rows] - centre), column_starts, axis=1))
            for rows in _iter_chunks(count)
        ]
    )
    gains = np.asarray(weights) / np.maximum(backbone_norms.mean(axis=0), _NOISE_FLOOR)
    scale = np.repeat(gains, widths).astype(np.float32)

    def compute_residuals(rows: slice | Indices) -> Floats:
        return (embeddings[rows] - means[classes[rows]]) * scale

    # The (S, S) and (d, d) products have the same non-zero eigenvalues: decompose the smaller.
    variances: Floats
    axes: Floats
    if not whiten:
        variances, axes = np.empty(0, np.float32), means[:0].T
    elif count < width:
        residuals = compute_residuals(slice(None))
        variances, eigenvectors = _decompose_symmetric(residuals @ residuals.T)
        axes = residuals.T @ (eigenvectors / np.sqrt(variances))
    else:
        scatter = np.zeros((width, width), np.float32)
        for residuals in map(compute_residuals, _iter_chunks(count)):
            scatter += residuals.T @ residuals
        variances, axes = _decompose_symmetric(scatter)
    if len(variances):
        ridge = float(variances.mean())
        directions = axes * np.sqrt(1 - np.sqrt(ridge / (variances + ridge)))
    else:
        # One-shot classes have no scatter. A zero column is the identity, with no empty tensor.
        ridge, directions = np.inf, np.zeros((width, 1), np.float32)

    shots = np.bincount(classes)
    noise = np.zeros(len(shots), np.float32)
    if len(variances) and shots.min() < shots.max():
        rows = sample_holdout_rows(classes)
        squares = np.square(_shrink_directions(compute_residuals(rows), directions)).sum(axis=1)
        squares *= shots[classes[rows]] / (shots[classes[rows]] - 1)
        # Each residual's squared norm under a whitening that was fitted without it.
        noise[:] = np.mean(squares * ridge / np.maximum(ridge - squares, EPSILON)) / shots
    return MahalanobisMetric(
        centre=centre,
        scale=scale,
        directions=directions,
        means=_shrink_directions((means - centre) * scale, directions),
        ridge=ridge,
        excess_noise=noise - noise.mean(),
        class_weight=centre_weight / len(means),
    )


def sample_holdout_rows(classes: Indices, max_count: int = MAX_HOLDOUT_EXAMPLES) -> Indices:
    """Return up to `max_count` evenly spaced rows whose class has more than one example."""
    rows = np.flatnonzero(np.bincount(classes)[classes] > 1)
    return rows[:: len(rows) // max_count + 1]


def compute_leave_one_out_cosines(
    metric: MahalanobisMetric, embeddings: Floats, classes: Indices, shots: Indices
) -> Floats:
    """Return the (n, N) cosines that support examples get when each is left out of the fit.

    Removing an example moves its class mean and subtracts a rank-one term from the scatter, so
    the Sherman-Morrison formula replaces a refit.

    Args:
        metric: fitted to a support set that includes these examples.
        embeddings: (n, d) examples to leave out.
        classes: (n,) their class indices.
        shots: (n,) the size of each one's class, at least 2.
    """
    rows = np.arange(len(classes))
    nodes = metric.whiten(embeddings)
    residuals = nodes - metric.means[classes]
    remaining_means = metric.means[classes] - residuals / (shots[:, None] - 1)
    scatter_weights = shots / (shots - 1)
    denominators = metric.ridge - scatter_weights * np.square(residuals).sum(axis=1)
    gains = scatter_weights / np.maximum(denominators, EPSILON)

    def compute_products(left: Floats, right: Floats) -> Floats:
        """Return row-wise dot products under each row's downdated metric."""
        projections = (left * residuals).sum(axis=1) * (right * residuals).sum(axis=1)
        corrected: Floats = (left * right).sum(axis=1) + gains * projections
        return corrected

    mean_projections = residuals @ metric.means.T
    node_projections = (nodes * residuals).sum(axis=1)
    products = nodes @ metric.means.T + (gains * node_projections)[:, None] * mean_projections
    squares = np.square(metric.means).sum(axis=1) + gains[:, None] * np.square(mean_projections)
    products[rows, classes] = compute_products(nodes, remaining_means)
    squares[rows, classes] = compute_products(remaining_means, remaining_means)
    node_norms = np.sqrt(compute_products(nodes, nodes) + EPSILON)
    norms = node_norms[:, None] * metric.estimate_mean_norms(squares)
    cosines: Floats = (products + metric.offsets) / norms
    return cosines


def _decompose_symmetric(matrix: Floats) -> tuple[Floats, Floats]:
    """Return the eigenvalues above rounding noise, and their eigenvectors as columns."""
    if matrix.trace() < _NOISE_FLOOR:
        return matrix[0, :0], matrix[:, :0]
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    is_significant = eigenvalues > max(eigenvalues[-1] * 1e-5, _NOISE_FLOOR)
    return eigenvalues[is_significant], eigenvectors[:, is_significant]


def _shrink_directions(vectors: Floats, directions: Floats) -> Floats:
    shrunk: Floats = vectors - vectors @ directions @ directions.T
    return shrunk


def _iter_chunks(row_count: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK_ROWS) for start in range(0, row_count, _CHUNK_ROWS))
