"""Attention gates that reweight a feature map (batch, channels, height, width)."""

import torch
from torch import Tensor, nn


class EfficientChannelGate(nn.Module):
    """ECA (Wang et al., 2020): channel weights from a 1-D convolution over the channel means."""

    def __init__(self) -> None:
        super().__init__()
        self.filter = nn.Conv1d(1, 1, 5, padding=2, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        """Return the feature map with each channel scaled by its gate."""
        gate: Tensor = self.filter(features.mean((2, 3)).unsqueeze(1)).squeeze(1).sigmoid()
        return features * gate[:, :, None, None]


class ChannelGate(nn.Module):
    """CBAM's channel attention (Woo et al., 2018); ESMC eq. 11."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_width = max(channels // 16, 1)
        self.net = nn.Sequential(
            nn.Linear(channels, hidden_width), nn.ReLU(), nn.Linear(hidden_width, channels)
        )

    def forward(self, features: Tensor) -> Tensor:
        """Return the feature map with each channel scaled by its gate."""
        gate: Tensor = (self.net(features.mean((2, 3))) + self.net(features.amax((2, 3)))).sigmoid()
        return features * gate[:, :, None, None]


class SpatialGate(nn.Module):
    """CBAM's spatial attention; ESMC eq. 12."""

    def __init__(self) -> None:
        super().__init__()
        norm = nn.BatchNorm2d(1)
        # Start with a uniform gate. A random one would mask parts of the image early in training.
        nn.init.zeros_(norm.weight)
        self.net = nn.Sequential(nn.Conv2d(2, 1, 7, padding=3, bias=False), norm)

    def forward(self, features: Tensor) -> Tensor:
        """Return the feature map with each position scaled by its gate."""
        # Memory is channels-last; computing on that view keeps the gradients in that layout too.
        channels_last = features.permute(0, 2, 3, 1)
        pooled = torch.stack([channels_last.max(-1).values, channels_last.mean(-1)], dim=1)
        gate: Tensor = self.net(pooled).sigmoid().squeeze(1).unsqueeze(-1)
        return (channels_last * gate).permute(0, 3, 1, 2)
