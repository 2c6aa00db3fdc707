"""Building one TensorRT engine from an ONNX graph, for TensorRT 10.3 to 11."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx

from fieldshot.calib.fp16 import convert_to_fp16, find_fp16_nodes
from fieldshot.calib.graph_editing import load_graph
from fieldshot.runtime.backends.tensorrt import TensorRT
from fieldshot.runtime.base.errors import DeviceError

# An optimization profile: each dynamic axis's minimum, optimal and maximum size, by its name.
Profile = Mapping[str, tuple[int, int, int]]

# Before this version, a graph's tensor types do not reliably set the precision. JetPack 6 has 10.3.
_MIN_STRONG_TYPING_VERSION = (10, 12)
_PRECISION_SENSITIVE_LAYER_TYPES = (
    "SOFTMAX",
    "NORMALIZATION",
    "REDUCE",
    "MATRIX_MULTIPLY",
    "ELEMENTWISE",
    "UNARY",
)
_MAX_MESSAGE_LENGTH = 300


def read_input_axes(graph_path: Path) -> dict[str, list[str | int]]:
    """Return each input's axes by its name: a name for a dynamic axis, or else a size."""
    return {
        tensor.name: [
            axis.dim_param or axis.dim_value for axis in tensor.type.tensor_type.shape.dim
        ]
        for tensor in onnx.load(graph_path).graph.input
    }


def build_plan(
    tensorrt: TensorRT,
    graph_path: Path,
    precision: str,
    profile: Profile,
    timing_cache: bytes = b"",
) -> tuple[bytes, bytes]:
    """Return the serialized engine and the updated timing cache, or raise DeviceError.

    Args:
        precision: fp32, fp16 or int8. For int8 the graph must have Q/DQ nodes, and the layers
            without them run in FP16.
        timing_cache: the kernel timings of earlier builds.
    """
    try:
        return _build_plan(tensorrt, graph_path, precision, profile, timing_cache)
    except (RuntimeError, MemoryError, ValueError) as error:
        # The bindings translate C++ exceptions to these.
        raise DeviceError(f"TensorRT cannot build {graph_path.name}: {error!r}") from error


def _build_plan(
    tensorrt: TensorRT, graph_path: Path, precision: str, profile: Profile, timing_cache: bytes
) -> tuple[bytes, bytes]:
    module, check_result = tensorrt.module, tensorrt.check_result
    tensorrt.messages.clear()
    is_weakly_typed = (
        hasattr(module.BuilderFlag, "FP16") and tensorrt.version < _MIN_STRONG_TYPING_VERSION
    )
    builder = tensorrt.create_object("Builder")
    flags = 0 if is_weakly_typed else 1 << int(module.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = check_result(builder.create_network(flags), "create a network")
    parser = module.OnnxParser(network, tensorrt.logger)
    needs_fp16_graph = not is_weakly_typed and precision != "fp32"
    serialized_graph = convert_to_fp16(graph_path) if needs_fp16_graph else graph_path.read_bytes()
    if not parser.parse(serialized_graph):
        cause = str(parser.get_error(0)) if parser.num_errors else "the parser reports no error"
        raise DeviceError(f"TensorRT cannot parse {graph_path.name}: {cause[:_MAX_MESSAGE_LENGTH]}")

    config = check_result(builder.create_builder_config(), "create a builder configuration")
    # TF32 has FP16's precision, and is on by default.
    config.clear_flag(module.BuilderFlag.TF32)
    if is_weakly_typed and precision != "fp32":
        _set_precision_flags(module, network, config, precision, load_graph(graph_path))
    optimization_profile = builder.create_optimization_profile()
    for input_name, axes in read_input_axes(graph_path).items():
        ranges = [profile[axis] if isinstance(axis, str) else (axis,) * 3 for axis in axes]
        min_shape, optimal_shape, max_shape = zip(*ranges, strict=True)
        optimization_profile.set_shape(input_name, min_shape, optimal_shape, max_shape)
    profile_index = config.add_optimization_profile(optimization_profile)
    check_result(profile_index >= 0, "add the optimization profile")
    cache = config.create_timing_cache(timing_cache)
    if cache is None or not config.set_timing_cache(cache, False):
        cache = check_result(config.create_timing_cache(b""), "create a timing cache")
        check_result(config.set_timing_cache(cache, False), "set a timing cache")

    plan = check_result(
        builder.build_serialized_network(network, config), f"build {graph_path.name}"
    )
    for message in tensorrt.messages:
        # TensorRT only warns, but such an engine fails at some of the shapes in its profile.
        if "self-consistent" in message:
            raise DeviceError(
                f"{graph_path.name} does not work at every size in its profile: "
                f"{message[:_MAX_MESSAGE_LENGTH]}"
            )
    return bytes(plan), bytes(cache.serialize() or b"")


def _set_precision_flags(
    module: Any, network: Any, config: Any, precision: str, model: onnx.ModelProto
) -> None:
    """Configure a weakly typed build to keep the same layers in FP32 as `convert_to_fp16` does."""
    config.set_flag(module.BuilderFlag.FP16)
    if precision == "int8":
        config.set_flag(module.BuilderFlag.INT8)
    config.set_flag(module.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)
    nodes = model.graph.node
    dequantized = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    float_node_names = {node.name for node in nodes if dequantized.isdisjoint(node.input)}
    fp32_node_names = float_node_names - find_fp16_nodes(model)
    sensitive_types = [getattr(module.LayerType, name) for name in _PRECISION_SENSITIVE_LAYER_TYPES]
    for layer in map(network.get_layer, range(network.num_layers)):
        needs_fp32 = layer.name in fp32_node_names and layer.type in sensitive_types
        if needs_fp32 and layer.get_output(0).dtype == module.DataType.FLOAT:
            layer.precision = module.DataType.FLOAT
            layer.set_output_type(0, module.DataType.FLOAT)
