"""The four-block ConvNet of the WPGN and ESMC papers, with ESMC's attention placements."""

from torch import nn

from fieldshot.train.backbones.attention import ChannelGate, SpatialGate

_BLOCK_PADDINGS = (1, 0, 1, 1)
_BLOCK_DROPOUT_RATES = (0, 0, 0.4, 0.5)


def build_convnet(width: int, attention: str, image_size: int) -> tuple[nn.Module, int]:
    """Return the network and the number of its output features.

    Args:
        width: the number of channels of the first block.
        attention: "none", or a placement: "1" has channel and spatial gates after the first and
            last blocks. After every block, "2" has both, "3" a channel gate and "4" a spatial one.
    """
    layers: list[nn.Module] = []
    in_channels, side = 3, image_size
    for block_index, out_channels in enumerate((width, width * 3 // 2, width * 2, width * 4)):
        padding = _BLOCK_PADDINGS[block_index]
        layers += [
            nn.Conv2d(in_channels, out_channels, 3, padding=padding, bias=False),
            nn.BatchNorm2d(out_channels),
            nn.MaxPool2d(2),
            nn.LeakyReLU(0.2, inplace=True),
            *_build_gates(attention, block_index, out_channels),
        ]
        if dropout_rate := _BLOCK_DROPOUT_RATES[block_index]:
            layers.append(nn.Dropout2d(dropout_rate))
        in_channels, side = out_channels, (side + 2 * padding - 2) // 2
    return nn.Sequential(*layers, nn.Flatten()), in_channels * side * side


def _build_gates(placement: str, block_index: int, channels: int) -> list[nn.Module]:
    if placement == "none" or (placement == "1" and block_index in (1, 2)):
        return []
    gates: list[nn.Module] = []
    if placement != "4":
        gates.append(ChannelGate(channels))
    if placement != "3":
        gates.append(SpatialGate())
    return gates
