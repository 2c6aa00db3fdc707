"""The interface of a trainable head, and the losses that all heads share.

Shape symbols: B episodes, N classes, S supports, Q queries, T = S + Q nodes with the supports
first, C source nodes (see `GraphStructure`), d embedding dimensions and w word vector dimensions.
"""

from typing import NamedTuple

from torch import Tensor, nn


class HeadInputs(NamedTuple):
    """A batch of episodes as a head receives it, which excludes the queries' labels."""

    support: Tensor  # (B, S, d)
    queries: Tensor  # (B, Q, d)
    support_nodes: Tensor  # (B, S, d), whitened by the support set's metric
    query_nodes: Tensor  # (B, Q, d)
    support_weights: Tensor  # (B, S, N): each support's weight in its class; a class's sum to 1
    prototypes: Tensor  # (B, N, d), as `compute_class_logits` takes them, at a logit scale of 1
    offsets: Tensor  # (B, 1, N)
    word_vectors: Tensor  # (B, N, w): L2-normalized, or zeros for a class with no name
    class_similarity: Tensor  # (B, N, N): WordNet path similarity, 1 on the diagonal


# The names of the fields of HeadInputs in a traced graph, in the same order.
GRAPH_INPUT_NAMES = (
    "support",
    "queries",
    "support_nodes",
    "query_nodes",
    "shares",
    "prototypes",
    "offsets",
    "words",
    "kinship",
)


class HeadOutputs(NamedTuple):
    """A head's predictions and graph state, by layer."""

    log_probabilities: Tensor  # (layers, B, Q, N); the last layer's are the prediction
    edges: Tensor  # (layers, B, Q, C), of the primary graph, from 0 to 1
    nodes: Tensor  # (B, T, width), after the last layer
    loss_inputs: tuple[Tensor, ...] = ()  # further tensors that the head's loss needs


class Head(nn.Module):
    """The base class of few-shot heads, which work for any way, shot and number of queries."""

    def forward(self, inputs: HeadInputs) -> HeadOutputs:
        """Classify the queries of a batch of episodes."""
        raise NotImplementedError

    def initialize_as_metric(self, logit_scale: float) -> None:
        """Reset the scales so that the untrained head approximates layer 0 at `logit_scale`."""
        raise NotImplementedError

    def compute_loss(
        self, outputs: HeadOutputs, support_classes: Tensor, query_classes: Tensor
    ) -> Tensor:
        """Return the scalar loss, given the class indices of supports (B, S) and queries (B, Q)."""
        return compute_class_loss(outputs.log_probabilities, query_classes).mean()


def compute_class_loss(log_probabilities: Tensor, query_classes: Tensor) -> Tensor:
    """Return each layer's mean cross-entropy, of shape (layers,).

    Args:
        log_probabilities: (layers, B, Q, N).
        query_classes: (B, Q). An index of N or more is out of distribution, and is ignored.
    """
    is_enrolled = query_classes < log_probabilities.shape[-1]
    index = (query_classes * is_enrolled).expand(log_probabilities.shape[:-1]).unsqueeze(-1)
    log_likelihoods = log_probabilities.gather(-1, index).squeeze(-1)
    return -(log_likelihoods * is_enrolled).sum((1, 2)) / is_enrolled.sum().clamp(min=1)


def sum_layer_losses(losses: Tensor, early_weight: float) -> Tensor:
    """Return the sum of `losses` (layers,), with all but the last multiplied by `early_weight`."""
    return early_weight * losses[:-1].sum() + losses[-1]
