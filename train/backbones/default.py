"""The default model as a frozen backbone, for training graph layers on top of it."""

import torch
from torch import Tensor, nn

from fieldshot.export.loading import resolve_model
from fieldshot.runtime.base.arrays import Floats, Indices
from fieldshot.runtime.heads.calibration.network import ConfidenceNet
from fieldshot.runtime.heads.metric import MahalanobisMetric
from fieldshot.runtime.heads.tuning import tune_metric_with_network


class DefaultBackbone(nn.Module):
    """One of the default model's encoders. It runs on ONNX Runtime, so it has no gradients."""

    encoder_id: Tensor  # UTF-8 bytes

    def __init__(self, *, for_crops: bool) -> None:
        """Load the encoder for crops of detected animals, or else the one for close-ups."""
        super().__init__()
        self.encoder = resolve_model(None, "cpu").get_cascade(is_crop=for_crops)[0]
        self.width = sum(self.encoder.head_weights.settings.widths)
        # Stored instead of weights, so that a checkpoint identifies the embeddings it trained on.
        self.register_buffer("encoder_id", torch.tensor(list(self.encoder.space_id.encode())))

    def forward(self, pixels: Tensor) -> Tensor:
        """Return adapted embeddings (photos, width) of uint8 pixels (photos, side, side, 3)."""
        embeddings = self.encoder.embed_batch(pixels.cpu().numpy())
        return torch.from_numpy(self.encoder.head_weights.adapt_embeddings(embeddings)).to(
            pixels.device
        )

    def fit_metric(self, embeddings: Floats, classes: Indices) -> MahalanobisMetric:
        """Fit layer 0's metric to support embeddings (S, d), in the same way as `classify`."""
        weights = self.encoder.head_weights
        network = ConfidenceNet.from_bytes(weights.confidence_net)
        return tune_metric_with_network(embeddings, classes, weights.settings, network).metric
