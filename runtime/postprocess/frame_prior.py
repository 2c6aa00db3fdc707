"""A prior over the classes of one frame's animals, which are usually of few species."""

import numpy as np

from fieldshot.runtime.base.arrays import EPSILON, Floats, Indices
from fieldshot.runtime.postprocess.burst_fusion import DetectionScores

# `benchmarks.counts` measures these three.
# The sum of the Dirichlet prior's pseudo-counts. A lower value expects fewer species in a frame.
CLASS_CONCENTRATION = 1.0
# The pseudo-count of each of "in the support set" and "not in it", for the animals of one class.
KNOWN_PSEUDO_COUNT = 3.0
ITERATION_COUNT = 3
# Small probabilities are not calibrated, so these two bound the prior odds of any two classes.
# Otherwise a large flock, or a long list of classes, would overrule a clearly seen rare species.
_MIN_CLASS_PSEUDO_COUNT = 0.05
_MAX_EXPECTED_COUNT = 8.0


def apply_frame_prior(scores: DetectionScores, frame_index: Indices) -> DetectionScores:
    """Return n animals' scores, each given the other animals of its frame.

    A frame's class frequencies have a Dirichlet prior. Each iteration multiplies an animal's own
    probabilities by the prior's pseudo-counts plus the expected counts of the others, which is
    collapsed variational inference. The scores of a frame's only animal are unchanged.

    Args:
        frame_index: (n,), ascending.
    """
    probabilities, known = scores.probabilities.copy(), scores.known.copy()
    _, starts, sizes = np.unique(frame_index, return_index=True, return_counts=True)
    for start, size in zip(starts[sizes > 1].tolist(), sizes[sizes > 1].tolist(), strict=True):
        rows = slice(start, start + size)
        probabilities[rows] = _infer_classes(probabilities[rows])
        known[rows] = _infer_known(known[rows], probabilities[rows])
    return DetectionScores(probabilities, known)


def _infer_classes(likelihoods: Floats) -> Floats:
    """Return the posteriors (n, classes) of one frame's animals, from their own probabilities."""
    pseudo_count = max(CLASS_CONCENTRATION / likelihoods.shape[1], _MIN_CLASS_PSEUDO_COUNT)
    posteriors = likelihoods
    for _ in range(ITERATION_COUNT):
        expected_counts = np.minimum(posteriors.sum(axis=0) - posteriors, _MAX_EXPECTED_COUNT)
        posteriors = likelihoods * (pseudo_count + expected_counts)
        posteriors /= posteriors.sum(axis=1, keepdims=True)
    return posteriors


def _infer_known(own_known: Floats, probabilities: Floats) -> Floats:
    """Return one frame's `known` (n,), with a Beta prior that the animals of a class share."""
    same_class = probabilities @ probabilities.T
    np.fill_diagonal(same_class, 0)
    same_class /= np.maximum(same_class.sum(axis=1, keepdims=True) / _MAX_EXPECTED_COUNT, 1)
    known = own_known
    for _ in range(ITERATION_COUNT):
        inside = own_known * (KNOWN_PSEUDO_COUNT + same_class @ known)
        outside = (1 - own_known) * (KNOWN_PSEUDO_COUNT + same_class @ (1 - known))
        known = inside / np.maximum(inside + outside, EPSILON)
    return known
