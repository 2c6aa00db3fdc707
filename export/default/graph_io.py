"""The input normalization and the output declaration that the default model's graphs share."""

from collections.abc import Callable, Sequence

import numpy as np
from onnx import TensorProto, helper

from fieldshot.export.graph import CpuGraphBuilder, GraphBuilder
from fieldshot.runtime.models.bundle import get_cpu_variant

_IMAGENET_MEAN = 255 * np.array([0.485, 0.456, 0.406])
_IMAGENET_STD = 255 * np.array([0.229, 0.224, 0.225])


def add_normalization(graph: GraphBuilder, image_width: int) -> tuple[str, str]:
    """Add ImageNet normalization of the uint8 input `pixels`.

    Returns:
        The normalized image as (batch, height, width, 3), and as (batch, 3, height, width).
    """
    pixels = graph.add_node("Cast", "pixels", to=TensorProto.FLOAT)
    # Normalize whole rows of pixels, because broadcasting along an axis of 3 is slow.
    rows = graph.add_node("Reshape", pixels, [0, 0, -1])
    centred = graph.add_node("Sub", rows, np.tile(_IMAGENET_MEAN, image_width))
    scaled = graph.add_node("Mul", centred, 1 / np.tile(_IMAGENET_STD, image_width))
    image = graph.add_node("Reshape", scaled, [0, 0, image_width, 3])
    return image, graph.add_node("Transpose", image, perm=[0, 3, 1, 2])


def build_graph_variants(
    file_name: str, build_graph: Callable[[GraphBuilder], bytes]
) -> dict[str, bytes]:
    """Return a network's FP32 graph under `file_name`, and its INT8 variant for CPUs."""
    return {
        file_name: build_graph(GraphBuilder()),
        get_cpu_variant(file_name): build_graph(CpuGraphBuilder()),
    }


def serialize_image_graph(
    graph: GraphBuilder,
    image_size: tuple[int, int],
    result: str,
    output_name: str,
    output_shape: Sequence[int],
) -> bytes:
    """Return the serialized model from the uint8 input `pixels` to the tensor `result`.

    Args:
        image_size: the input's width and height.
        output_name: the name under which the model gives `result`.
        output_shape: the shape of `result` without its batch axis.
    """
    width, height = image_size
    batch = graph.batch_dimension
    pixels = helper.make_tensor_value_info("pixels", TensorProto.UINT8, [batch, height, width, 3])
    output = helper.make_tensor_value_info(output_name, TensorProto.FLOAT, [batch, *output_shape])
    serialized: bytes = graph.build_model([pixels], result, output).SerializeToString()
    return serialized
