"""Small torch modules that several heads use."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

_MAX_NODE_WIDTH = 128
# Scalar parameters are stored divided by this, which multiplies their effective learning rate.
SCALAR_LR_MULTIPLIER = 10


class PositiveScalars(nn.Module):
    """Learned positive scalars, parameterized by their logarithm over SCALAR_LR_MULTIPLIER."""

    def __init__(self, initial_values: float | Sequence[float]) -> None:
        super().__init__()
        logarithms = torch.tensor(initial_values).float().log()
        self.scaled_log = nn.Parameter(logarithms / SCALAR_LR_MULTIPLIER)

    def forward(self) -> Tensor:
        """Return the current values, in the shape of the initial ones."""
        return (SCALAR_LR_MULTIPLIER * self.scaled_log).exp()


class NodeNorm(nn.BatchNorm1d):
    """Batch normalization for features on the last axis of a tensor of any rank."""

    def forward(self, input: Tensor) -> Tensor:
        """Return `input` (..., features), normalized over all the leading axes."""
        return super().forward(input.reshape(-1, self.num_features)).reshape(input.shape)


def build_projection(width: int, use_matrices: bool) -> tuple[nn.Module, int]:
    """Return a projection to at most 128 dimensions that roughly preserves norms, and its width.

    It is the identity if `width` is already that small, or if the head has no weight matrices.
    """
    if width <= _MAX_NODE_WIDTH or not use_matrices:
        return nn.Identity(), width
    projection = nn.Linear(width, _MAX_NODE_WIDTH, bias=False)
    nn.init.normal_(projection.weight, std=_MAX_NODE_WIDTH**-0.5)
    return projection, _MAX_NODE_WIDTH


def build_mlp(*widths: int) -> nn.Module:
    """Return an MLP with batch normalization and leaky ReLU. `widths` starts with the input's."""
    layers: list[nn.Module] = []
    for in_width, out_width in pairwise(widths):
        layers += [nn.Linear(in_width, out_width, bias=False), NodeNorm(out_width), nn.LeakyReLU()]
    return nn.Sequential(*layers)
