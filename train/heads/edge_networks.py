"""DPGN's learned edges."""

from torch import Tensor, nn

from fieldshot.train.heads.modules import build_mlp


class EdgeNetwork(nn.Module):
    """An MLP that scores each pair of nodes by their elementwise squared differences."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.net = build_mlp(width, 2 * width, width)
        self.output = nn.Linear(width, 1, bias=False)
        # Near-zero weights make the untrained head rank classes as the metric does.
        nn.init.normal_(self.output.weight, std=1e-3)

    def forward(self, nodes: Tensor, sources: Tensor) -> Tensor:
        """Return scores (B, R, C, ...) to add to the log edges.

        Args:
            nodes: (B, R, ..., width).
            sources: (B, C, ..., width).
        """
        squared_differences = (nodes.unsqueeze(2) - sources.unsqueeze(1)).square()
        scores: Tensor = self.output(self.net(squared_differences)).squeeze(-1)
        return scores
