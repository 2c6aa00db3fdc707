"""The detectors in torch: MobileNetV3 with LoRA and a head, and the token detector's head.

`export/default/` builds the same networks in ONNX, and tests check their parity.
"""

from typing import Any

import timm
import torch
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize

from fieldshot.export.default import dinov2
from fieldshot.export.default.token_detector import HEAD_LAYERS
from fieldshot.export.graph import Weights
from fieldshot.runtime.detection.decoding import CHANNELS

_FIRST_ADAPTED_STAGE = 3
_LORA_RANK = 16
_HEAD_WIDTH = 64
_TOKEN_PROJECTION_WIDTH = 96
_TOKEN_DROPOUT = 0.1
# The prefix of the head's keys in the shipped weights.
_STORED_HEAD_PREFIX = "finder"


class _WeightUpdate(nn.Module):
    """An update to a frozen tensor: low-rank for a 1x1 convolution, and full for small tensors."""

    def __init__(self, frozen: Tensor) -> None:
        super().__init__()
        matrix = frozen.reshape(len(frozen), -1)
        is_low_rank = frozen.shape[2:] == (1, 1)
        if is_low_rank:
            down = torch.randn(_LORA_RANK, matrix.shape[1]) / _LORA_RANK**0.5
        else:
            down = torch.eye(matrix.shape[1])
        self.down = nn.Parameter(down, requires_grad=is_low_rank)
        self.up = nn.Parameter(torch.zeros(len(matrix), len(down)))
        # Scaling by the weights' magnitude lets one learning rate suit every tensor.
        self.gain = matrix.square().mean(1, keepdim=True).sqrt() if frozen.ndim > 1 else 1.0

    def forward(self, frozen: Tensor) -> Tensor:
        return frozen + (self.gain * self.up @ self.down).view(frozen.shape)


class DetectorNetwork(nn.Module):
    """An anchor-free detector that predicts objectness, category and box for each grid cell."""

    def __init__(self, mobilenet_weights: Weights) -> None:
        """Build the network on `mobilenet_weights`, which must have batch norms folded in."""
        super().__init__()
        mobilenet: Any = timm.create_model("mobilenetv3_large_100")
        for name, layer in list(mobilenet.named_modules()):
            if isinstance(layer, nn.BatchNorm2d):
                mobilenet.set_submodule(name, layer.act)
            elif isinstance(layer, nn.Conv2d):
                layer.weight, layer.bias = (
                    nn.Parameter(torch.tensor(mobilenet_weights[key]), requires_grad=False)
                    for key in (f"{name}.weight", f"{name}.bias")
                )
        self.stem = nn.Sequential(mobilenet.conv_stem, mobilenet.bn1)
        self.blocks = mobilenet.blocks[:6]
        for name, layer in list(self.blocks[_FIRST_ADAPTED_STAGE:].named_modules()):
            if isinstance(layer, nn.Conv2d) and ".se." not in name:
                for tensor_name in ("weight", "bias"):
                    update = _WeightUpdate(getattr(layer, tensor_name))
                    parametrize.register_parametrization(layer, tensor_name, update)
        self.head = nn.ModuleDict(
            {
                "fine": _add_batch_norm(nn.Conv2d(40, _HEAD_WIDTH, 3, 2, 1)),
                "middle": _add_batch_norm(nn.Conv2d(112, _HEAD_WIDTH, 1)),
                "coarse": _add_batch_norm(nn.Conv2d(160, _HEAD_WIDTH, 1)),
                "first": _add_batch_norm(nn.Conv2d(_HEAD_WIDTH, _HEAD_WIDTH, 3, padding=1)),
                "second": _add_batch_norm(nn.Conv2d(_HEAD_WIDTH, _HEAD_WIDTH, 3, padding=1)),
            }
        )
        self.output = _create_output_layer()

    def forward(self, pixels: Tensor) -> Tensor:
        """Return maps (batch, rows, columns, CHANNELS) of (batch, height, width, 3) in 0..255."""
        mean, std = torch.tensor([IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD])
        fine = self.blocks[:3](self.stem(((pixels / 255 - mean) / std).permute(0, 3, 1, 2)))
        middle = self.blocks[3:5](fine)
        coarse = functional.interpolate(self.head["coarse"](self.blocks[5](middle)), scale_factor=2)
        fused = (self.head["fine"](fine) + self.head["middle"](middle) + coarse).relu()
        hidden = self.head["second"](self.head["first"](fused).relu()).relu()
        maps: Tensor = self.output(hidden).permute(0, 2, 3, 1)
        return maps

    @torch.no_grad()
    def export_weights(self) -> Weights:
        """Return in FP16 the updates, as `merge_lora` takes them, and the head with norms folded.

        This switches the network to evaluation mode.
        """
        tensors: dict[str, Any] = dict(self.output.named_parameters(f"{_STORED_HEAD_PREFIX}.last"))
        for name, update in self.named_modules():
            if isinstance(update, _WeightUpdate):
                target = name.replace(".parametrizations", "").removesuffix(".0")
                tensors |= {f"{target}.up": update.gain * update.up, f"{target}.down": update.down}
        return _convert_to_arrays(
            tensors | _fold_layers(self.eval().head, f"{_STORED_HEAD_PREFIX}.")
        )


class TokenHead(nn.Module):
    """The token detector's convolutions, whose input is frozen and so is computed only once."""

    def __init__(self) -> None:
        super().__init__()
        convolutions = (
            nn.Conv2d(dinov2.SMALL_WIDTH, _TOKEN_PROJECTION_WIDTH, 1),
            nn.Conv2d(_TOKEN_PROJECTION_WIDTH, _HEAD_WIDTH, 3, padding=1),
            nn.Conv2d(_HEAD_WIDTH, _HEAD_WIDTH, 3, padding=1),
        )
        self.head = nn.ModuleDict(
            dict(zip(HEAD_LAYERS[:-1], map(_add_batch_norm, convolutions), strict=True))
        )
        self.dropout = nn.Dropout2d(_TOKEN_DROPOUT)
        self.output = _create_output_layer()

    def forward(self, tokens: Tensor) -> Tensor:
        """Return maps (batch, rows, columns, CHANNELS) of tokens (batch, rows, columns, 384)."""
        hidden = self.dropout(tokens.permute(0, 3, 1, 2))
        for layer in self.head.values():
            hidden = layer(hidden).relu()
        maps: Tensor = self.output(hidden).permute(0, 2, 3, 1)
        return maps

    @torch.no_grad()
    def export_weights(self) -> Weights:
        """Return the layers in FP16, with norms folded, and switch to evaluation mode."""
        output_tensors = dict(self.output.named_parameters(HEAD_LAYERS[-1]))
        return _convert_to_arrays(_fold_layers(self.eval().head, "") | output_tensors)


def _create_output_layer() -> nn.Conv2d:
    layer = nn.Conv2d(_HEAD_WIDTH, CHANNELS, 1)
    # The priors: few cells contain a subject, and a subject is a few cells wide.
    layer.bias = nn.Parameter(torch.tensor([-4.0, 0, 0, 0, 1, 1, 1, 1]))
    return layer


def _fold_layers(layers: Any, prefix: str) -> dict[str, Any]:
    """Return the tensors of each named convolution, with its batch norm folded in."""
    tensors: dict[str, Any] = {}
    for name, block in layers.items():
        tensors |= nn.utils.fuse_conv_bn_eval(*block.children()).named_parameters(prefix + name)
    return tensors


def _convert_to_arrays(tensors: dict[str, Any]) -> Weights:
    return {name: tensor.half().contiguous().numpy() for name, tensor in tensors.items()}


def _add_batch_norm(convolution: nn.Conv2d) -> nn.Module:
    return nn.Sequential(convolution, nn.BatchNorm2d(convolution.out_channels))
