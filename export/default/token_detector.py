"""The graph of the token detector: a detection head on DINOv2-small's patch tokens."""

from fieldshot.export import shipped
from fieldshot.export.default import dinov2, mobilenet
from fieldshot.export.default.graph_io import (
    add_normalization,
    build_graph_variants,
    serialize_image_graph,
)
from fieldshot.export.graph import GraphBuilder, Weights
from fieldshot.runtime.detection.decoding import CHANNELS, TOKEN_DETECTOR_INPUT_SIZE
from fieldshot.runtime.models import bundle

# The head's convolutions, in order.
HEAD_LAYERS = ("projection", "first", "second", "last")
_BLOCK_COUNT = 9
_GRID_SHAPE = [side // dinov2.PRETRAINED_PATCH_SIZE for side in TOKEN_DETECTOR_INPUT_SIZE[::-1]]


def build_token_detector_files(pretrained_weights: Weights) -> dict[str, bytes]:
    """Return the token detector's FP32 graph and its INT8 variant, from DINOv2-small's weights."""
    head_weights = shipped.load_arrays(shipped.TOKEN_DETECTOR)
    return build_graph_variants(
        bundle.TOKEN_DETECTOR,
        lambda graph: build_token_detector_graph(graph, pretrained_weights, head_weights),
    )


def build_token_graph(graph: GraphBuilder, pretrained_weights: Weights) -> bytes:
    """Return the graph uint8 (batch, 294, 392, 3) -> tokens (batch, 21, 28, 384), for training."""
    tokens, shape = _add_tokens(graph, pretrained_weights), [*_GRID_SHAPE, dinov2.SMALL_WIDTH]
    return serialize_image_graph(graph, TOKEN_DETECTOR_INPUT_SIZE, tokens, "tokens", shape)


def build_token_detector_graph(
    graph: GraphBuilder, pretrained_weights: Weights, head_weights: Weights
) -> bytes:
    """Return the graph uint8 (batch, 294, 392, 3) -> prediction maps (batch, 21, 28, channels).

    Args:
        graph: an empty builder, whose class decides the precision.
        pretrained_weights: DINOv2-small's, as published.
        head_weights: the weight and bias of each of HEAD_LAYERS.
    """
    hidden = graph.add_node("Transpose", _add_tokens(graph, pretrained_weights), perm=[0, 3, 1, 2])
    for index, name in enumerate(HEAD_LAYERS):
        activation = graph.add_node("Relu", hidden) if index else hidden
        hidden = mobilenet.add_convolution(graph, activation, head_weights, name)
    maps, shape = graph.add_node("Transpose", hidden, perm=[0, 2, 3, 1]), [*_GRID_SHAPE, CHANNELS]
    return serialize_image_graph(graph, TOKEN_DETECTOR_INPUT_SIZE, maps, "maps", shape)


def _add_tokens(graph: GraphBuilder, weights: Weights) -> str:
    image, _ = add_normalization(graph, TOKEN_DETECTOR_INPUT_SIZE[0])
    return dinov2.add_patch_tokens(graph, image, weights, TOKEN_DETECTOR_INPUT_SIZE, _BLOCK_COUNT)
