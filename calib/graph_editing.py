"""Utilities shared by the passes that rewrite an ONNX graph."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray

from fieldshot.runtime.base.arrays import EPSILON, Floats


def load_graph(source: Path | bytes) -> onnx.ModelProto:
    """Load an ONNX model, naming every node, inferring types and making constants initializers."""
    model = onnx.load_from_string(source.read_bytes() if isinstance(source, Path) else source)
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        node.name = node.name or node.output[0]
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            value = node.attribute[0].t
        elif node.op_type == "Identity" and node.input[0] in constants:
            value = constants[node.input[0]]
        else:
            nodes.append(node)
            continue
        constants[node.output[0]] = constant = graph.initializer.add()
        constant.CopyFrom(value)
        constant.name = node.output[0]
    del graph.node[:]
    graph.node.extend(nodes)
    return onnx.shape_inference.infer_shapes(model)


def serialize_with_nodes(model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto]) -> bytes:
    """Serialize `model` with its nodes replaced by `nodes`, dropping dead nodes and constants."""
    source = model.graph
    live_tensors = {output.name for output in source.output}
    live_nodes = []
    for node in reversed(nodes):
        if not live_tensors.isdisjoint(node.output):
            live_tensors.update(node.input)
            live_nodes.append(node)
    constants = [tensor for tensor in source.initializer if tensor.name in live_tensors]
    graph = onnx.helper.make_graph(
        live_nodes[::-1], source.name, source.input, source.output, constants
    )
    edited_model = onnx.helper.make_model(
        graph, opset_imports=model.opset_import, ir_version=model.ir_version
    )
    serialized: bytes = edited_model.SerializeToString()
    return serialized


def quantize_weight(weight: Floats) -> tuple[NDArray[np.int8], Floats]:
    """Return an (outputs, inputs) `weight` as symmetric INT8, and its (outputs,) scales."""
    # x86 without VNNI adds adjacent uint8 x int8 products in 16 bits. That cannot saturate if the
    # sum of each pair of weights is also within the int8 range.
    pair_sums = weight[:, 0:-1:2] + weight[:, 1::2]
    scales = np.maximum(np.abs(np.hstack([weight, pair_sums])).max(axis=1), EPSILON) / 127
    return np.rint(weight / scales[:, None]).astype(np.int8), scales
