"""Tracing of a trainable head to the ONNX graph that the runtime runs on one episode."""

from torch import Tensor, nn

from fieldshot.train.heads.base import GRAPH_INPUT_NAMES, Head, HeadInputs
from fieldshot.train.tracing.to_onnx import trace_module

_INPUT_AXES = {
    "support": ("supports", None),
    "queries": ("queries", None),
    "support_nodes": ("supports", None),
    "query_nodes": ("queries", None),
    "shares": ("supports", "classes"),
    "prototypes": ("classes", None),
    "offsets": (None, "classes"),
    "words": ("classes", None),
    "kinship": ("classes", "classes"),
}
_OUTPUT_AXES = {
    "log_probabilities": (None, "queries", "classes"),
    "edges": (None, "queries", "columns"),
    "nodes": ("rows", None),
}
# The tensors whose last axis is the embedding width.
_EMBEDDING_NAMES = ("support", "queries", "support_nodes", "query_nodes", "prototypes", "nodes")


class _SingleEpisodeHead(nn.Module):
    """Wraps a head so that its inputs and outputs have no batch axis."""

    def __init__(self, head: Head) -> None:
        super().__init__()
        self.head = head

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        outputs = self.head(HeadInputs._make(tensor.unsqueeze(0) for tensor in inputs))
        return outputs.log_probabilities[:, 0], outputs.edges[:, 0], outputs.nodes[0]


def get_graph_inputs(inputs: HeadInputs) -> dict[str, Tensor]:
    """Return the tensors of the first episode in `inputs`, keyed by the traced graph's names."""
    return {name: tensor[0] for name, tensor in zip(GRAPH_INPUT_NAMES, inputs, strict=True)}


def trace_graph_layers(head: Head, example: HeadInputs, *, dynamic_width: bool = False) -> bytes:
    """Return `head` as a serialized ONNX graph for any number of supports, classes and queries.

    Args:
        example: a batch of one episode.
        dynamic_width: also accept any embedding width. Only for a head without weight matrices.
    """
    axes = {**_INPUT_AXES, **_OUTPUT_AXES}
    if dynamic_width:
        axes |= {name: (axes[name][0], "width") for name in _EMBEDDING_NAMES}
    inputs = {
        name: (tensor.clone(), axes[name]) for name, tensor in get_graph_inputs(example).items()
    }
    outputs = {name: axes[name] for name in _OUTPUT_AXES}
    return trace_module(_SingleEpisodeHead(head), inputs, outputs)
