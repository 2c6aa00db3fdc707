"""A fake of the `tensorrt` module that computes with ONNX Runtime, on a fake GPU.

It defines only the names that the product uses. test_tensorrt.py checks them against the real API.
"""

import enum
import json
import threading
from types import ModuleType

import numpy as np
import onnx

from fieldshot.runtime.backends.onnx_runtime import OnnxSession

VERSIONS = ("10.3.0", "10.16.1", "11.4.0")
_LAYER_TYPES = {
    "Softmax": "SOFTMAX",
    "LayerNormalization": "NORMALIZATION",
    "ReduceL2": "REDUCE",
    "MatMul": "MATRIX_MULTIPLY",
    "Add": "ELEMENTWISE",
    "Log": "UNARY",
    "Conv": "CONVOLUTION",
}


def _is_within_bounds(shape, min_shape, max_shape):
    dimensions = zip(min_shape, shape, max_shape, strict=True)
    return all(lower <= size <= upper for lower, size, upper in dimensions)


def create_fake_tensorrt(gpu, version):
    """Return a fake `tensorrt` module of `version` that runs on the fake `gpu`.

    Its `_builds` lists the settings of each engine built. A test can replace its
    `_spoil(outputs, build)` to corrupt an engine's outputs.
    """
    module = ModuleType("tensorrt")
    module.__version__ = version
    module._builds = []
    module._spoil = lambda outputs, build: outputs

    def add_to_module(member):
        setattr(module, member.__name__, member)
        return member

    weak_typing_flags = (
        [] if version.startswith("11") else ["FP16", "INT8", "PREFER_PRECISION_CONSTRAINTS"]
    )
    flags = add_to_module(enum.IntEnum("BuilderFlag", ["TF32", *weak_typing_flags]))
    add_to_module(enum.IntEnum("NetworkDefinitionCreationFlag", ["STRONGLY_TYPED"]))
    io_modes = add_to_module(enum.Enum("TensorIOMode", ["INPUT", "OUTPUT"]))
    data_types = add_to_module(enum.Enum("DataType", {"FLOAT": np.float32, "UINT8": np.uint8}))
    layer_types = add_to_module(enum.Enum("LayerType", [*_LAYER_TYPES.values(), "SHUFFLE"]))

    @add_to_module
    def nptype(data_type):
        return data_type.value

    @add_to_module
    class ILogger:
        Severity = enum.IntEnum("Severity", ["INTERNAL_ERROR", "ERROR", "WARNING", "INFO"])

    def should_fail(logger, name):
        if gpu.record_call(name):
            return False
        logger.log(ILogger.Severity.ERROR, f"{name} was configured to fail")
        return True

    @add_to_module
    class ITensor:
        dtype = data_types.FLOAT

    @add_to_module
    class ILayer:
        name = type = None

        def __init__(self, node):
            self.name, self.type = node.name, layer_types[_LAYER_TYPES.get(node.op_type, "SHUFFLE")]

        def get_output(self, index):
            return ITensor()

    if weak_typing_flags:
        ILayer.precision, ILayer.set_output_type = None, lambda self, index, data_type: None

    @add_to_module
    class INetworkDefinition:
        num_layers = property(lambda self: len(self._layers))

        def get_layer(self, index):
            return self._layers[index]

    @add_to_module
    class OnnxParser:
        num_errors = 1

        def __init__(self, network, logger):
            self._network = network

        def parse(self, content):
            self._network._model = model = onnx.load_from_string(content)
            self._network._layers = list(map(ILayer, model.graph.node))
            return gpu.record_call("parse") and not any(node.domain for node in model.graph.node)

        def get_error(self, index):
            return "an operator is not supported"

    @add_to_module
    class IOptimizationProfile(dict):
        def set_shape(self, name, minimum, optimal, maximum):
            assert _is_within_bounds(optimal, minimum, maximum)
            self[name] = minimum, optimal, maximum

    @add_to_module
    class ITimingCache:
        def serialize(self):
            return memoryview(self._content + b"+")

    @add_to_module
    class IBuilderConfig:
        def __init__(self):
            self._flags = {flags.TF32}

        def set_flag(self, flag):
            self._flags.add(flag)

        def clear_flag(self, flag):
            self._flags.discard(flag)

        def add_optimization_profile(self, profile):
            self._profile = profile
            return 0

        def create_timing_cache(self, content):
            cache = ITimingCache()
            cache._content = content
            return cache

        def set_timing_cache(self, cache, ignore_mismatch):
            assert not ignore_mismatch
            self._timings = cache._content
            return not cache._content or gpu.record_call("set_timing_cache")

    @add_to_module
    class Builder:
        def __init__(self, logger):
            if should_fail(logger, "Builder"):
                raise TypeError("pybind11::init(): factory function returned nullptr")
            self._logger = logger

        def create_network(self, creation_flags):
            network = INetworkDefinition()
            network._is_strongly_typed = bool(creation_flags)
            return network

        def create_builder_config(self):
            return IBuilderConfig()

        def create_optimization_profile(self):
            return IOptimizationProfile()

        def build_serialized_network(self, network, config):
            graph = network._model.graph
            flag_names = sorted(flag.name for flag in config._flags)
            assert set(config._profile) == {tensor.name for tensor in graph.input}
            assert not (network._is_strongly_typed and set(flag_names) & set(weak_typing_flags)), (
                "flags on a typed network"
            )
            is_quantized = any(node.op_type == "QuantizeLinear" for node in graph.node)
            if is_quantized and not network._is_strongly_typed:
                assert "INT8" in flag_names
            if should_fail(self._logger, "build_serialized_network"):
                return None
            build = {
                "machine": [version, gpu.name],
                "profile": config._profile,
                "flags": flag_names,
                "half": any(
                    tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in graph.initializer
                ),
                "pinned to FP32": [
                    layer.type.name for layer in network._layers if vars(layer).get("precision")
                ],
                "timings": len(config._timings),
            }
            module._builds.append(build)
            return memoryview(
                json.dumps(build).encode() + b"\n" + network._model.SerializeToString()
            )

    @add_to_module
    class Runtime:
        def __init__(self, logger):
            if should_fail(logger, "Runtime"):
                raise TypeError("pybind11::init(): factory function returned nullptr")
            self._logger = logger

        def deserialize_cuda_engine(self, plan):
            header, content = plan.split(b"\n", 1)
            build = json.loads(header)
            assert build["machine"] == [version, gpu.name], "a plan from another machine"
            if should_fail(self._logger, "deserialize_cuda_engine"):
                return None
            return ICudaEngine(build, content, self._logger)

    @add_to_module
    class ICudaEngine:
        num_io_tensors = property(lambda self: len(self._tensors))

        def __init__(self, build, content, logger):
            graph = onnx.load_from_string(content).graph
            self._build, self._session, self._logger = build, OnnxSession(content), logger
            self._profile = dict(build["profile"])
            self._tensors = {
                tensor.name: tensor.type.tensor_type for tensor in (*graph.input, *graph.output)
            }
            self._outputs = [tensor.name for tensor in graph.output]
            self._output_shape_cache = {}

        def get_tensor_name(self, index):
            return list(self._tensors)[index]

        def get_tensor_mode(self, name):
            return io_modes.OUTPUT if name in self._outputs else io_modes.INPUT

        def get_tensor_dtype(self, name):
            return data_types(
                onnx.helper.tensor_dtype_to_np_dtype(self._tensors[name].elem_type).type
            )

        def get_tensor_shape(self, name):
            return [axis.dim_value or -1 for axis in self._tensors[name].shape.dim]

        def get_tensor_profile_shape(self, name, index):
            return self._profile[name]

        def create_execution_context(self):
            return (
                None
                if should_fail(self._logger, "create_execution_context")
                else IExecutionContext(self)
            )

        def _infer_output_shapes(self, shapes):
            if "pixels" in shapes:
                _, *sizes = self.get_tensor_shape(self._outputs[0])
                if -1 not in sizes:
                    return {self._outputs[0]: (shapes["pixels"][0], *sizes)}
            key = tuple(sorted(shapes.items()))
            if key not in self._output_shape_cache:
                inputs = {
                    name: np.ones(shape, self.get_tensor_dtype(name).value)
                    for name, shape in shapes.items()
                }
                output_shapes = (output.shape for output in self._session.run(inputs))
                self._output_shape_cache[key] = dict(zip(self._outputs, output_shapes, strict=True))
            return self._output_shape_cache[key]

    @add_to_module
    class IExecutionContext:
        def __init__(self, engine):
            self._engine, self._shapes, self._addresses = engine, {}, {}
            self._in_flight, self._warmed_up_shapes = threading.Lock(), None
            self._is_captured = False

        def set_input_shape(self, name, shape):
            assert not self._in_flight.locked(), "a context that is still running"
            assert not self._is_captured, "a captured graph's context must not change"
            minimum, _, maximum = self._engine._profile[name]
            if should_fail(self._engine._logger, "set_input_shape"):
                return False
            self._shapes[name] = tuple(shape)
            return _is_within_bounds(shape, minimum, maximum)

        def get_tensor_shape(self, name):
            if set(self._shapes) != set(self._engine._profile):
                return self._engine.get_tensor_shape(name)
            return self._engine._infer_output_shapes(self._shapes)[name]

        def set_tensor_address(self, name, address):
            assert type(address) is int and address in gpu.memory
            self._addresses[name] = address
            return not should_fail(self._engine._logger, "set_tensor_address")

        def execute_async_v3(self, stream):
            engine, shapes = self._engine, dict(self._shapes)
            assert set(self._addresses) == set(engine._tensors), "a tensor has no address"
            if should_fail(engine._logger, "execute_async_v3"):
                return False
            if stream in gpu.capturing:
                assert self._warmed_up_shapes == shapes, (
                    "a capture before a first pass at these shapes"
                )
                self._is_captured = True
            else:
                assert self._in_flight.acquire(False), "one context on two streams or threads"
            self._warmed_up_shapes, holds_lock = shapes, stream not in gpu.capturing

            def view_tensor(name, shape):
                dtype = np.dtype(engine.get_tensor_dtype(name).value)
                size = int(np.prod(shape)) * dtype.itemsize
                return (
                    gpu.view_device_memory(self._addresses[name], size).view(dtype).reshape(shape)
                )

            def run_inference():
                outputs = engine._session.run(
                    {name: view_tensor(name, shapes[name]) for name in shapes}
                )
                outputs = module._spoil(outputs, engine._build)
                for name, output in zip(engine._outputs, outputs, strict=True):
                    view_tensor(name, output.shape)[:] = output
                if holds_lock:
                    self._in_flight.release()

            gpu.enqueue_work(stream, run_inference)
            return True

    return module
