"""Array type aliases and shared numerical functions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]
Pixels = NDArray[np.uint8]

EPSILON = 1e-12


def normalize_rows(vectors: Floats) -> Floats:
    """Return `vectors` (..., d) L2-normalized along the last axis. A zero vector stays zero."""
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    normalized: Floats = vectors / np.maximum(norms, EPSILON)
    return normalized


def log_softmax(logits: Floats) -> Floats:
    """Return the log probabilities of `logits` (..., classes) along the last axis."""
    shifted = logits - logits.max(axis=-1, keepdims=True)
    log_probabilities: Floats = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return log_probabilities


def sigmoid(logits: Floats) -> Floats:
    """Return the elementwise logistic function of `logits` in float64, without overflow."""
    probabilities: Floats = np.exp(-np.logaddexp(0, -logits.astype(np.float64)))
    return probabilities


def group_rows_by_class(class_indices: Indices) -> list[Indices]:
    """Return the ascending row indices of each class, given (n,) `class_indices` from 0."""
    boundaries = np.cumsum(np.bincount(class_indices))[:-1]
    return np.split(np.argsort(class_indices, kind="stable"), boundaries)
