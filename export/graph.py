"""A small builder for ONNX graphs, so that pretrained weights become a bundle without torch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from fieldshot.calib.graph_editing import quantize_weight
from fieldshot.runtime.base.arrays import Floats

OPSET = 17
IR_VERSION = 8
# The domain of the operators that only ONNX Runtime implements.
CONTRIB_DOMAIN = "com.microsoft"

Weights = dict[str, Floats]
# A tensor's name, or a value that becomes a constant.
Operand = str | float | Sequence[int] | NDArray[Any]


class GraphBuilder:
    """Builds an FP32 graph of standard operators, which every back end can run.

    Methods take and return tensor names. Names are numbered in order of creation, so reordering
    calls changes the graph's bytes and with them the hashes in a bundle's manifest.
    """

    batch_dimension: int | str = "batch"

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def add_multi_output_node(
        self, op_type: str, output_count: int, *inputs: Operand, **attributes: Any
    ) -> list[str]:
        """Add an operator, and return the names of its `output_count` outputs."""
        node_name = f"{op_type}_{len(self._nodes)}"
        output_names = [f"{node_name}:{index}" for index in range(output_count)]
        input_names = [self._resolve_operand(operand) for operand in inputs]
        node = helper.make_node(op_type, input_names, output_names, node_name, **attributes)
        self._nodes.append(node)
        return output_names

    def add_node(self, op_type: str, *inputs: Operand, **attributes: Any) -> str:
        """Add an operator with one output, and return that output's name."""
        return self.add_multi_output_node(op_type, 1, *inputs, **attributes)[0]

    def add_linear(self, tensor: str, weight: Floats, bias: Floats) -> str:
        """Add a layer (..., inputs) -> (..., outputs) whose `weight` is (outputs, inputs)."""
        return self.add_fp32_linear(tensor, weight, bias)

    def add_fp32_linear(self, tensor: str, weight: Floats, bias: Floats) -> str:
        """Add a linear layer as `add_linear` does, but one that no subclass quantizes."""
        return self.add_node("Add", self.add_node("MatMul", tensor, weight.T), bias)

    def add_gelu(self, tensor: str) -> str:
        """Add the exact GELU activation."""
        gate = self.add_node("Add", self.add_node("Erf", self.add_node("Div", tensor, 2**0.5)), 1.0)
        return self.add_node("Mul", self.add_node("Mul", tensor, gate), 0.5)

    def add_l2_normalization(self, tensor: str, axis: int = 1) -> str:
        """Add nodes that scale `tensor` to unit length along `axis`."""
        return self.add_node("Div", tensor, self.add_node("ReduceL2", tensor, axes=[axis]))

    def build_model(
        self, inputs: Sequence[onnx.ValueInfoProto], result: str, output: onnx.ValueInfoProto
    ) -> onnx.ModelProto:
        """Return the model whose only output is the tensor `result`, declared as `output`."""
        nodes = [*self._nodes, helper.make_node("Identity", [result], [output.name])]
        opsets = [helper.make_opsetid("", OPSET)]
        if any(node.domain == CONTRIB_DOMAIN for node in nodes):
            opsets.append(helper.make_opsetid(CONTRIB_DOMAIN, 1))
        graph = helper.make_graph(nodes, output.name, inputs, [output], self._constants)
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="fieldshot"
        )

    def _resolve_operand(self, operand: Operand) -> str:
        """Return a tensor name for `operand`, adding it as a constant unless it is a name."""
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand)
        if array.dtype.kind == "f":
            array = array.astype(np.float32)
        elif not isinstance(operand, np.ndarray):
            array = array.astype(np.int64)
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name


class CpuGraphBuilder(GraphBuilder):
    """Builds a graph with dynamic INT8 products and fused operators, for ONNX Runtime's CPU."""

    # Dynamic INT8 takes its range over the whole input: in a batch, photos would affect each other.
    batch_dimension = 1

    def add_linear(self, tensor: str, weight: Floats, bias: Floats) -> str:
        """Add a linear layer with INT8 weights, whose input is quantized at run time."""
        quantized_weight, scales = quantize_weight(weight)
        zero_points = np.zeros(len(scales), np.int8)
        return self.add_node(
            "DynamicQuantizeMatMul",
            tensor,
            quantized_weight.T,
            scales,
            zero_points,
            bias,
            domain=CONTRIB_DOMAIN,
        )

    def add_gelu(self, tensor: str) -> str:
        """Add GELU's tanh approximation, which takes 0.6 of the time and errs less than INT8."""
        return self.add_node("FastGelu", tensor, domain=CONTRIB_DOMAIN)
