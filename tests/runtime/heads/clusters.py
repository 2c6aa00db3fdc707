"""Synthetic embeddings for the heads' unit tests: one Gaussian cluster per species."""

import numpy as np

from fieldshot.runtime.base.arrays import normalize_rows


class SpeciesClusters:
    """Samples embeddings in which each backbone's columns have unit length, as real ones do."""

    def __init__(self, head_weights, noise, species_count=8):
        """`noise` is the standard deviation within a species, relative to that between species."""
        self._rng = np.random.default_rng(0)
        self._widths = head_weights.settings.widths
        self._noise = noise
        self._centres = self._rng.normal(size=(species_count, sum(self._widths)))

    def sample_embeddings(self, species):
        """Return (n, d) embeddings, one for each of the n indices in `species`."""
        centres = self._centres[np.asarray(species, int)]
        embeddings = centres + self._noise * self._rng.normal(size=centres.shape)
        parts = np.split(embeddings, np.cumsum(self._widths)[:-1], axis=1)
        return np.hstack([normalize_rows(part) for part in parts]).astype(np.float32)
