"""The graphs of the animal detector and the scene classifier, both built on MobileNetV3."""

import numpy as np

from fieldshot.export import shipped
from fieldshot.export.default import mobilenet
from fieldshot.export.default.graph_io import add_normalization, serialize_image_graph
from fieldshot.export.default.lora import merge_lora
from fieldshot.export.graph import GraphBuilder, Weights
from fieldshot.runtime.base.arrays import Floats
from fieldshot.runtime.detection.decoding import (
    CHANNELS,
    DETECTOR_INPUT_SIZE,
    SCENE_CLASSIFIER_INPUT_SIZE,
    STRIDE,
)
from fieldshot.runtime.models import bundle


def build_detector_files(pretrained_weights: Weights) -> dict[str, bytes]:
    """Return the bundle files that detection needs, from MobileNet's published weights."""
    folded_weights = mobilenet.fold_batch_norm(pretrained_weights)
    scene_layer = shipped.load_arrays(shipped.SCENE_CLASSIFIER)
    detector_weights = shipped.load_arrays(shipped.DETECTOR)
    return {
        bundle.SCENE_CLASSIFIER: build_scene_classifier_graph(
            folded_weights, scene_layer["weight"], scene_layer["bias"]
        ),
        bundle.DETECTOR: build_detector_graph(folded_weights, detector_weights),
        bundle.RESCORER: shipped.read_file(shipped.RESCORER),
    }


def build_scene_classifier_graph(folded_weights: Weights, weight: Floats, bias: Floats) -> bytes:
    """Return the graph uint8 (batch, 96, 128, 3) -> (batch, outputs): a linear map of features.

    Args:
        folded_weights: MobileNet's, from `fold_batch_norm`.
        weight: (outputs, 1280).
        bias: (outputs,).
    """
    graph = GraphBuilder()
    _, image = add_normalization(graph, SCENE_CLASSIFIER_INPUT_SIZE[0])
    features = mobilenet.add_mobilenet(graph, image, folded_weights)
    logits = graph.add_linear(features, weight, bias)
    return serialize_image_graph(graph, SCENE_CLASSIFIER_INPUT_SIZE, logits, "scene", [len(bias)])


def build_detector_graph(folded_weights: Weights, detector_weights: Weights) -> bytes:
    """Return the graph uint8 (batch, 384, 512, 3) -> prediction maps (batch, 24, 32, channels).

    Args:
        folded_weights: MobileNet's, from `fold_batch_norm`.
        detector_weights: the fitted LoRA factors, and the layers of the neck and the head.
    """
    graph = GraphBuilder()
    weights = merge_lora(folded_weights, detector_weights) | detector_weights
    width, height = DETECTOR_INPUT_SIZE

    def add_conv(tensor: str, name: str, stride: int = 1) -> str:
        return mobilenet.add_convolution(graph, tensor, weights, f"finder.{name}", stride)

    _, image = add_normalization(graph, width)
    _, stride_8, _, stride_16, stride_32 = mobilenet.add_stages(graph, image, weights)
    upsampled = graph.add_node(
        "Resize",
        add_conv(stride_32, "coarse"),
        "",
        np.array([1.0, 1, 2, 2]),
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )
    hidden = graph.add_node("Add", add_conv(stride_8, "fine", 2), add_conv(stride_16, "middle"))
    hidden = graph.add_node("Add", hidden, upsampled)
    for name in ("first", "second", "last"):
        hidden = add_conv(graph.add_node("Relu", hidden), name)
    maps = graph.add_node("Transpose", hidden, perm=[0, 2, 3, 1])
    map_shape = [height // STRIDE, width // STRIDE, CHANNELS]
    return serialize_image_graph(graph, DETECTOR_INPUT_SIZE, maps, "maps", map_shape)
