"""Conversion of an FP32 ONNX graph to mixed precision, with FP16 wherever it is safe."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from fieldshot.calib.graph_editing import load_graph, serialize_with_nodes

_WEIGHTED_OPS = {"Conv", "Gemm", "MatMul"}
# These run in FP16 if all their non-constant inputs are FP16. Other ops, such as softmaxes,
# normalizations, sums and rankings, stay FP32, and so do the distances computed from their outputs.
_PROPAGATING_OPS = {
    *("Add", "Sub", "Mul", "Div", "Erf", "Relu", "LeakyRelu", "HardSwish", "HardSigmoid"),
    *("Sigmoid", "MaxPool", "Transpose", "Reshape", "Flatten", "Gather", "Pad", "Concat"),
}


def find_fp16_nodes(model: onnx.ModelProto) -> set[str]:
    """Return the names of the nodes that can run in FP16. `model` must come from `load_graph`."""
    constants = {tensor.name for tensor in model.graph.initializer}
    activations = _find_fp32_tensors(model) - constants
    fp16_nodes: set[str] = set()
    fp16_tensors: set[str] = set()
    dequantized_tensors: set[str] = set()
    int8_layer_outputs: set[str] = set()
    for node in model.graph.node:
        inputs = set(node.input)
        # An INT8 layer and its bias keep their FP32 types, but their outputs may be cast to FP16.
        if node.op_type == "DequantizeLinear":
            dequantized_tensors.update(node.output)
        elif node.op_type in _WEIGHTED_OPS and dequantized_tensors.issuperset(node.input[:2]):
            int8_layer_outputs.update(node.output)
            fp16_tensors.update(node.output)
            continue
        elif node.op_type == "Add" and inputs & int8_layer_outputs and inputs & constants:
            fp16_tensors.update(node.output)
            continue
        fp16_flags = [name in fp16_tensors for name in inputs & activations]
        if node.op_type in _WEIGHTED_OPS:
            is_safe = node.input[1] in constants or any(fp16_flags)
        else:
            is_safe = node.op_type in _PROPAGATING_OPS and bool(fp16_flags) and all(fp16_flags)
        if is_safe:
            fp16_nodes.add(node.name)
            fp16_tensors.update(node.output)
    return fp16_nodes


def convert_to_fp16(source: Path | bytes) -> bytes:
    """Return the serialized mixed-precision graph. Its inputs and outputs keep their types."""
    model = load_graph(source)
    graph = model.graph
    fp16_nodes, fp32_tensors = find_fp16_nodes(model), _find_fp32_tensors(model)
    constants = {tensor.name: tensor for tensor in graph.initializer}
    nodes = []
    fp16_tensors: set[str] = set()
    for node in graph.node:
        if node.name not in fp16_nodes:
            nodes.append(node)
            continue
        for index, name in enumerate(node.input):
            if name not in fp32_tensors:
                continue
            node.input[index] = fp16_name = f"{name}.fp16"
            if fp16_name in fp16_tensors:
                continue
            fp16_tensors.add(fp16_name)
            if name in constants:
                values = numpy_helper.to_array(constants[name]).astype(np.float16)
                graph.initializer.append(numpy_helper.from_array(values, fp16_name))
            else:
                nodes.append(_create_cast(name, fp16_name, fp16_name, TensorProto.FLOAT16))
        name = node.output[0]
        node.output[0] = fp16_name = f"{name}.fp16"
        fp16_tensors.add(fp16_name)
        # Serialization drops this cast unless an FP32 node reads it.
        nodes += [node, _create_cast(fp16_name, name, f"{name}.fp32", TensorProto.FLOAT)]
    return serialize_with_nodes(model, nodes)


def _create_cast(source: str, target: str, node_name: str, data_type: int) -> onnx.NodeProto:
    return helper.make_node("Cast", [source], [target], node_name, to=data_type)


def _find_fp32_tensors(model: onnx.ModelProto) -> set[str]:
    graph = model.graph
    value_infos = (*graph.input, *graph.value_info, *graph.output)
    data_types = {info.name: info.type.tensor_type.elem_type for info in value_infos}
    data_types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    return {name for name, data_type in data_types.items() if data_type == TensorProto.FLOAT}
