"""Calibrating a proposal's confidence from the detector's logit and its crop's embedding."""

from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from fieldshot.runtime.base.arrays import Floats, sigmoid
from fieldshot.runtime.models.manifest import DetectorSettings


@dataclass(frozen=True)
class DetectionRescorer:
    """A linear probe on crop embeddings, and the Platt scaling that turns logits to confidences."""

    probe: Floats  # (d + 1, 1 + categories), with the bias row last and the background column first
    detector_scaling: Floats  # (2,), the slope and offset for the detector's logit alone
    combined_scaling: Floats  # (2,), likewise for its sum with the probe's logit
    settings: DetectorSettings

    def combine_logits(self, logits: Floats, embeddings: Floats) -> tuple[Floats, Floats]:
        """Add the probe's evidence from `embeddings` (n, d) to the detector's `logits` (n,).

        Returns:
            The (n,) combined logits, and the probe's (n, categories) category logits.
        """
        outputs = embeddings.astype(np.float64) @ self.probe[:-1] + self.probe[-1]
        subject_logits = np.logaddexp.reduce(outputs[:, 1:], axis=1) - outputs[:, 0]
        return logits + self.settings.probe_weight * subject_logits, outputs[:, 1:]

    def calibrate_logits(self, logits: Floats, *, is_combined: bool = False) -> Floats:
        """Return the (n,) confidences of detector logits, or of those from `combine_logits`."""
        slope, offset = self.combined_scaling if is_combined else self.detector_scaling
        return sigmoid(slope * logits + offset).round(4)

    def estimate_max_confidence(self, logits: Floats) -> Floats:
        """Return the (n,) confidences that low detector `logits` are likely to reach at most."""
        slope, offset = self.combined_scaling
        return sigmoid(slope * (logits + self.settings.max_probe_gain) + offset)

    def to_bytes(self) -> bytes:
        """Serialize the weights as safetensors. The settings belong to the manifest."""
        arrays = {
            "probe": self.probe,
            "alone": self.detector_scaling,
            "together": self.combined_scaling,
        }
        return safetensors.numpy.save(
            {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        )

    @staticmethod
    def from_bytes(content: bytes, settings: DetectorSettings) -> "DetectionRescorer":
        """Load the weights that `to_bytes` serialized."""
        arrays = safetensors.numpy.load(content)
        return DetectionRescorer(arrays["probe"], arrays["alone"], arrays["together"], settings)
