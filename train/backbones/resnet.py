"""The ResNet-12 of DPGN and WPGN, whose blocks have 1x1, 3x3 and 1x1 convolutions."""

from torch import Tensor, nn
from torch.nn import functional

from fieldshot.train.backbones.attention import EfficientChannelGate


def build_resnet12(use_eca: bool) -> tuple[nn.Module, int]:
    """Return the network and the number of its output features.

    `use_eca` adds efficient channel attention to the 128-channel block only, as WPGN does.
    """
    network = nn.Sequential(
        _build_conv_norm(3, 64, 3),
        nn.LeakyReLU(0.2, inplace=True),
        _ResidualBlock(64, 64),
        _ResidualBlock(64, 128, use_eca),
        _ResidualBlock(128, 256),
        _ResidualBlock(256, 512),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
    )
    return network, 512


class _ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, use_eca: bool = False) -> None:
        super().__init__()
        self.main = nn.Sequential(
            _build_conv_norm(in_channels, out_channels, 1),
            nn.LeakyReLU(0.2, inplace=True),
            _build_conv_norm(out_channels, out_channels, 3),
            nn.LeakyReLU(0.2, inplace=True),
            _build_conv_norm(out_channels, out_channels, 1),
            EfficientChannelGate() if use_eca else nn.Identity(),
        )
        self.shortcut = _build_conv_norm(in_channels, out_channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        # Max pooling commutes with a monotonic activation, and quarters its input.
        pooled = functional.max_pool2d(self.main(features) + self.shortcut(features), 3, 2, 1)
        return functional.leaky_relu(pooled, 0.2)


def _build_conv_norm(in_channels: int, out_channels: int, kernel_size: int) -> nn.Module:
    convolution = nn.Conv2d(
        in_channels, out_channels, kernel_size, padding=kernel_size // 2, bias=False
    )
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out", nonlinearity="leaky_relu")
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels))
