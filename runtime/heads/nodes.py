"""Clustering of a class's examples into a few graph nodes, which bounds the graph's cost."""

import numpy as np

from fieldshot.runtime.base.arrays import Floats

MAX_NODES_PER_CLASS = 5
_ITERATION_COUNT = 5


def compute_class_nodes(embeddings: Floats) -> tuple[Floats, Floats]:
    """Return (n, d) k-means centroids of one class's embeddings, and the (n,) fraction in each.

    The seeds are the most central example and then the farthest ones, so the result is
    deterministic and independent of the examples' order.
    """
    if len(embeddings) <= MAX_NODES_PER_CLASS:
        return embeddings, np.full(len(embeddings), 1 / len(embeddings), np.float32)
    mean = embeddings.mean(axis=0, keepdims=True)
    centroids = embeddings[[_compute_squared_distances(embeddings, mean).argmin()]]
    while len(centroids) < MAX_NODES_PER_CLASS:
        farthest_row = _compute_squared_distances(embeddings, centroids).min(axis=1).argmax()
        centroids = np.vstack([centroids, embeddings[farthest_row]])
    for _ in range(_ITERATION_COUNT):
        assignments = _compute_squared_distances(embeddings, centroids).argmin(axis=1)
        clusters, counts = np.unique(assignments, return_counts=True)
        centroids = np.stack([embeddings[assignments == index].mean(axis=0) for index in clusters])
    return centroids, (counts / len(embeddings)).astype(np.float32)


def _compute_squared_distances(embeddings: Floats, centroids: Floats) -> Floats:
    distances = [np.square(embeddings - centroid).sum(axis=1) for centroid in centroids]
    return np.stack(distances, axis=1)
