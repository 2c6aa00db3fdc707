"""Layer 0 of WPGN's point graph: the Mahalanobis metric that the host fitted to the support set."""

from torch import Tensor, nn


def whiten_embeddings(
    embeddings: Tensor, centre: Tensor, scale: Tensor, directions: Tensor
) -> Tensor:
    """Return nodes (..., photos, d), whose Euclidean distances are the embeddings' in the metric.

    Args:
        centre, scale: standardize each of the d dimensions.
        directions: (..., d, rank), along which the standardized embeddings are shrunk.
    """
    scaled = (embeddings - centre) * scale
    return scaled - scaled @ directions @ directions.transpose(-1, -2)


def compute_class_logits(nodes: Tensor, prototypes: Tensor, offsets: Tensor) -> Tensor:
    """Return logits (..., Q, N) of nodes (..., Q, d): scaled cosines to the class means.

    The logit scale is folded into `prototypes` (..., N, d) and `offsets`.
    """
    products = nodes @ prototypes.transpose(-1, -2) + offsets
    logits: Tensor = products / nodes.norm(dim=-1, keepdim=True).clamp(1e-6)
    return logits


class MetricHead(nn.Module):
    """The default head. Trained layers start from its nodes and add to its logits."""

    def forward(
        self,
        queries: Tensor,
        centre: Tensor,
        scale: Tensor,
        directions: Tensor,
        prototypes: Tensor,
        offsets: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Return the logits (Q, N) and whitened nodes (Q, d) of `queries` (Q, d)."""
        nodes = whiten_embeddings(queries, centre, scale, directions)
        return compute_class_logits(nodes, prototypes, offsets), nodes
