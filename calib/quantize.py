"""Insertion of symmetric INT8 Q/DQ nodes, in a form that ONNX Runtime and TensorRT both accept."""

from collections.abc import Collection, Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fieldshot.calib.graph_editing import quantize_weight, serialize_with_nodes

# ONNX Runtime runs these on integers if all their inputs and outputs have Q/DQ nodes.
_PROPAGATING_OPS = {"LeakyRelu", "Add", "MaxPool"}


def find_quantizable_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Return the matrix products and dense 2D convolutions that have constant weights.

    Depthwise convolutions are excluded, because INT8 would not speed them up.
    """
    shapes = {tensor.name: tensor.dims for tensor in model.graph.initializer}

    def is_quantizable(node: onnx.NodeProto) -> bool:
        if node.op_type == "Conv":
            shape = shapes.get(node.input[1], ())
            return len(shape) == 4 and shape[0] > 1 and shape[1] > 1
        return node.op_type == "MatMul" and len(shapes.get(node.input[1], ())) == 2

    return list(filter(is_quantizable, model.graph.node))


def find_int8_tensors(model: onnx.ModelProto, layer_names: Collection[str]) -> set[str]:
    """Return the tensors that every consumer reads as INT8 once `layer_names` are quantized.

    They are those layers' convolution outputs, and the outputs of ops that propagate integers.
    """
    tensors: set[str] = set()
    for node in model.graph.node:
        is_int8_conv = node.op_type == "Conv" and node.name in layer_names
        if is_int8_conv or (node.op_type in _PROPAGATING_OPS and tensors.issuperset(node.input)):
            tensors.add(node.output[0])
    return tensors


class Quantizer:
    """Adds Q/DQ nodes to a copy of a graph. An instance builds one graph."""

    def __init__(self, model: onnx.ModelProto, limits: Mapping[str, float]) -> None:
        """Copy `model`. `limits` has, by tensor name, the magnitude that maps to 127."""
        self._model = onnx.ModelProto()
        self._model.CopyFrom(model)
        self._limits = dict(limits)
        self._weights = {tensor.name: tensor for tensor in self._model.graph.initializer}
        self._nodes: list[onnx.NodeProto] = []
        self._quantized_tensors: set[str] = set()

    def quantize_layers(self, layer_names: Collection[str]) -> bytes:
        """Serialize the graph with `layer_names` in INT8. TensorRT requires float biases."""
        int8_tensors = find_int8_tensors(self._model, layer_names)
        for node in self._model.graph.node:
            if node.op_type == "MaxPool" and node.output[0] in int8_tensors:
                self._limits[node.output[0]] = self._limits[node.input[0].removesuffix(".dq")]
            node.input[:] = [f"{name}.dq" if name in int8_tensors else name for name in node.input]
            if node.name in layer_names:
                self._quantize_inputs(node)
            self._nodes.append(node)
            if node.output[0] in int8_tensors:
                self._quantize_tensor(node.output[0])
        return serialize_with_nodes(self._model, self._nodes)

    def build_probe_graph(self) -> bytes:
        """Serialize a graph with two outputs for each quantizable layer.

        The first is the layer's FP32 output, and the second its output if it alone were INT8.
        """
        graph = self._model.graph
        self._nodes = list(graph.node)
        output_names = []
        for node in find_quantizable_nodes(self._model):
            probe = onnx.NodeProto()
            probe.CopyFrom(node)
            fp32_output = node.output[0]
            probe.name = probe.output[0] = int8_output = f"{fp32_output}.probe"
            self._quantize_inputs(probe)
            self._nodes.append(probe)
            if node.op_type == "Conv":
                self._limits[int8_output] = self._limits[fp32_output]
                int8_output = self._quantize_tensor(int8_output)
            output_names += [fp32_output, int8_output]
        del graph.output[:]
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in output_names)
        return serialize_with_nodes(self._model, self._nodes)

    def _quantize_inputs(self, node: onnx.NodeProto) -> None:
        """Rewire a layer to a per-channel INT8 weight and a per-tensor INT8 activation."""
        weight = numpy_helper.to_array(self._weights[node.input[1]])
        is_conv = node.op_type == "Conv"
        # `quantize_weight` needs the accumulation order, which is channels last.
        rows = weight.transpose(0, 2, 3, 1) if is_conv else weight.T
        integers, scales = quantize_weight(rows.reshape(len(rows), -1))
        integers = integers.reshape(rows.shape)
        integers = integers.transpose(0, 3, 1, 2) if is_conv else integers.T
        name = f"{node.name}.weight"
        zero_points = np.zeros(len(scales), np.int8)
        inputs = self._add_initializers(name, values=integers, scale=scales, zero=zero_points)
        node.input[1] = self._add_node("DequantizeLinear", inputs, name, axis=0 if is_conv else 1)
        node.input[0] = self._quantize_tensor(node.input[0].removesuffix(".dq"))

    def _quantize_tensor(self, name: str) -> str:
        """Add a Q/DQ pair after tensor `name` unless it has one, and return the pair's output."""
        if name not in self._quantized_tensors:
            self._quantized_tensors.add(name)
            scale = np.array(self._limits[name] / 127, np.float32)
            parameters = self._add_initializers(name, scale=scale, zero=np.zeros((), np.int8))
            quantized = self._add_node("QuantizeLinear", [name, *parameters], f"{name}.q")
            self._add_node("DequantizeLinear", [quantized, *parameters], f"{name}.dq")
        return f"{name}.dq"

    def _add_initializers(self, prefix: str, **arrays: np.ndarray) -> list[str]:
        """Add each array as the initializer `prefix`.<keyword>, and return those names."""
        tensors = [
            numpy_helper.from_array(array, f"{prefix}.{name}") for name, array in arrays.items()
        ]
        self._model.graph.initializer.extend(tensors)
        return [tensor.name for tensor in tensors]

    def _add_node(
        self, op_type: str, inputs: list[str], output: str, axis: int | None = None
    ) -> str:
        """Append a node that is named after its `output`, and return that name."""
        self._nodes.append(helper.make_node(op_type, inputs, [output], output, axis=axis))
        return output
