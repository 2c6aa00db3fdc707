"""The activations that the WPGN paper compares, for node vectors (..., width)."""

import torch
from torch import Tensor, nn

from fieldshot.train.heads.modules import NodeNorm


class FunnelReLU(nn.Module):
    """FReLU (WPGN eq. 16-17) with a 1x1 kernel. A wider one would depend on the nodes' order."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.kernel = nn.Parameter(torch.randn(width))
        self.norm = NodeNorm(width)

    def forward(self, nodes: Tensor) -> Tensor:
        """Return the elementwise maximum of the nodes and their scaled, normalized values."""
        return torch.maximum(nodes, self.norm(self.kernel * nodes))


def build_activation(name: str, width: int) -> nn.Module:
    """Return the activation called `name`: frelu, relu, prelu, swish, or else leaky ReLU."""
    if name == "frelu":
        return FunnelReLU(width)
    activations = {"relu": nn.ReLU(), "prelu": nn.PReLU(), "swish": nn.SiLU()}
    return activations.get(name, nn.LeakyReLU())
