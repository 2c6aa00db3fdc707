"""A prior on a class's mean embedding, learned from reference species with similar names."""

import json
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import safetensors.numpy

from fieldshot.runtime.base.arrays import EPSILON, Floats, normalize_rows
from fieldshot.runtime.heads.names.semantics import ClassSemantics

_RIDGE = 1.0
# Inverse bandwidth of the kernel on word vectors.
_WORD_KERNEL_SCALE = 4.0
# The weight of an informative name, relative to one example.
_NAME_WEIGHT = 1.0
# This many standard errors of the agreement between names and examples are attributed to chance.
_SIGNIFICANCE_STD_ERRORS = 3.0
_MIN_NAMED_CLASSES = 3


@dataclass(frozen=True)
class NamePrior:
    """A kernel ridge regression from class names to mean embeddings."""

    species: ClassSemantics
    coefficients: Floats  # (species, d)

    def predict_prototype_shifts(self, semantics: ClassSemantics, class_means: Floats) -> Floats:
        """Return the (N, d) vectors to add to each class's sum of embeddings.

        The shifts are scaled by how well the names predict the (N, d) `class_means`, so
        meaningless names give zeros.
        """
        kernel = _compute_kernel(semantics, self.species)
        is_named = kernel.any(axis=1)
        shifts = np.zeros_like(class_means)
        if is_named.sum() < _MIN_NAMED_CLASSES:
            return shifts
        predicted, observed = kernel[is_named] @ self.coefficients, class_means[is_named]
        predicted, observed = predicted - predicted.mean(axis=0), observed - observed.mean(axis=0)
        # The standard deviation of the sum of products, under a random permutation of the names.
        covariance_product = np.vdot(predicted.T @ predicted, observed.T @ observed)
        std_error = np.sqrt(covariance_product / (len(predicted) - 1))
        agreement = (predicted * observed).sum() - _SIGNIFICANCE_STD_ERRORS * std_error
        slope = agreement / (np.square(predicted).sum() + EPSILON)
        shifts[is_named] = _NAME_WEIGHT * np.clip(2 * slope, 0, 1) * predicted
        return shifts

    def to_bytes(self) -> bytes:
        """Serialize the regression as safetensors, with the lineages as JSON bytes."""
        lineages = np.frombuffer(json.dumps(self.species.lineages).encode(), np.uint8)
        arrays = {"words": self.species.word_vectors, "coefficients": self.coefficients}
        return safetensors.numpy.save({**arrays, "lineages": lineages})

    @staticmethod
    @lru_cache(maxsize=4)
    def from_bytes(content: bytes) -> "NamePrior":
        """Deserialize the output of `to_bytes`."""
        arrays = safetensors.numpy.load(content)
        lineages = tuple(json.loads(arrays["lineages"].tobytes()))
        return NamePrior(ClassSemantics(arrays["words"], lineages), arrays["coefficients"])


def fit_name_prior(species: ClassSemantics, species_means: Floats) -> NamePrior:
    """Fit the regression from the names of `species` to their (species, d) mean embeddings."""
    kernel = _compute_kernel(species, species) + _RIDGE * np.eye(len(species_means))
    coefficients = np.linalg.solve(kernel, species_means - species_means.mean(axis=0))
    return NamePrior(species, np.ascontiguousarray(coefficients, np.float32))


def _compute_kernel(classes: ClassSemantics, species: ClassSemantics) -> Floats:
    """Return (classes, species) word similarity plus ancestor overlap; 0 for a blank name."""
    has_words = np.outer(classes.word_vectors.any(axis=1), species.word_vectors.any(axis=1))
    word_cosines = classes.word_vectors @ species.word_vectors.T
    word_kernel = has_words * np.exp(_WORD_KERNEL_SCALE * (word_cosines - 1))
    ancestor_counts = Counter(sense for lineage in species.lineages for sense in lineage)
    # Inverse document frequency: an ancestor of few species is more informative.
    counts = np.array(list(ancestor_counts.values()), np.float32)
    weights = np.log((1 + len(species.lineages)) / counts)

    def encode_ancestors(semantics: ClassSemantics) -> Floats:
        flags = [[sense in lineage for sense in ancestor_counts] for lineage in semantics.lineages]
        return normalize_rows(weights * np.array(flags, np.float32))

    ancestor_kernel = encode_ancestors(classes) @ encode_ancestors(species).T
    kernel: Floats = (word_kernel + ancestor_kernel).astype(np.float32)
    return kernel
