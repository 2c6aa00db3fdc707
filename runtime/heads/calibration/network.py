"""The confidence network: fitted to many tasks, as a small support set cannot calibrate itself."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import safetensors.numpy

from fieldshot.runtime.base.arrays import Floats

# Bounds on MobileNet's weight relative to DINOv2's.
BACKBONE_WEIGHT_RANGE = (0.3, 3.0)
# The safetensors key of `weighting`. The other fields are stored under their names.
_WEIGHTING_KEY = "gate"


@dataclass(frozen=True)
class ConfidenceNet:
    """Two linear models and a three-layer perceptron. The last row of each weight is its bias.

    Attributes:
        weighting: (weighting features + 1,) linear model of the second backbone's log weight.
        bounds: (2, query features) range that the perceptron was fitted on.
        first: (query features + 1, hidden) input layer.
        second: (hidden + 1, hidden) hidden layer.
        third: (hidden + 1, 2) output layer.
        threshold: (task features + 1,) linear model of the known logit that nearly all queries
            of the enrolled classes reach.
    """

    weighting: Floats
    bounds: Floats
    first: Floats
    second: Floats
    third: Floats
    threshold: Floats

    def predict_backbone_weight(self, weighting_features: Floats) -> float:
        """Return the second backbone's weight in the metric, within `BACKBONE_WEIGHT_RANGE`."""
        log_weight = _apply_affine(weighting_features, self.weighting)
        return float(np.clip(np.exp(log_weight), *BACKBONE_WEIGHT_RANGE))

    def predict(self, query_features: Floats) -> tuple[Floats, Floats]:
        """Return (Q,) logit factors and (Q,) log odds that each query is of an enrolled class."""
        activations = np.clip(query_features, *self.bounds)
        for layer in (self.first, self.second):
            activations = np.tanh(_apply_affine(activations, layer))
        log_factors, known_logits = _apply_affine(activations, self.third).T
        return np.exp(log_factors), known_logits

    def predict_known_threshold(self, task_features: Floats) -> float:
        """Return the known logit at which `known` is 0.5 for this task."""
        bounds = self.bounds[:, -len(task_features) :]
        return float(_apply_affine(np.clip(task_features, *bounds), self.threshold))

    def to_bytes(self) -> bytes:
        """Serialize the weights as safetensors."""
        arrays = {name: np.ascontiguousarray(array) for name, array in vars(self).items()}
        return safetensors.numpy.save({_WEIGHTING_KEY: arrays.pop("weighting"), **arrays})

    @staticmethod
    @lru_cache(maxsize=4)
    def from_bytes(content: bytes) -> "ConfidenceNet":
        """Deserialize the output of `to_bytes`."""
        arrays = safetensors.numpy.load(content)
        return ConfidenceNet(arrays.pop(_WEIGHTING_KEY), **arrays)


def _apply_affine(inputs: Floats, weights: Floats) -> Floats:
    # float64 keeps the batch size from affecting the reported digits.
    outputs: Floats = inputs.astype(np.float64) @ weights[:-1] + weights[-1]
    return outputs
