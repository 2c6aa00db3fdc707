"""Running TensorRT engines."""

import math
import queue
import threading
from collections import deque
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fieldshot.runtime.backends import Arrays
from fieldshot.runtime.backends.cuda import Cuda, EnqueueFunction
from fieldshot.runtime.base.arrays import Floats
from fieldshot.runtime.base.errors import DeviceError, InstallationError, UnavailableError

Shape = tuple[int, ...]

_MIN_VERSION = (10, 3)
_MAX_LOG_MESSAGES = 1000
# TensorRT keeps the first logger that it is given for the lifetime of the process.
_wrapper_by_module: dict[Any, "TensorRT"] = {}


@dataclass(frozen=True)
class TensorRT:
    """The `tensorrt` module with its logger, which holds the causes of failures."""

    module: Any
    logger: Any
    messages: deque[str]  # the latest warnings and errors

    @property
    def version(self) -> tuple[int, ...]:
        """The library's (major, minor) version."""
        return tuple(map(int, self.module.__version__.split(".")[:2]))

    def create_object(self, class_name: str) -> Any:
        """Create a "Builder" or a "Runtime", or raise `InstallationError`."""
        try:
            return getattr(self.module, class_name)(self.logger)
        except TypeError as error:
            # The bindings report a null pointer as a TypeError.
            raise InstallationError(
                f"TensorRT cannot start ({self._get_last_message(200)}); if the driver is for "
                "CUDA 12, uninstall tensorrt and run "
                'pip install tensorrt-cu12 "cuda-bindings==12.*"'
            ) from error

    def check_result(self, result: Any, action: str) -> Any:
        """Return a TensorRT call's `result`, or raise `DeviceError` if it is None or False.

        `action` completes the message "TensorRT cannot ...", which ends with the logged cause.
        """
        if result is None or result is False:
            raise DeviceError(f"TensorRT cannot {action}: {self._get_last_message(300)}")
        return result

    def _get_last_message(self, max_length: int) -> str:
        return self.messages[-1][:max_length] if self.messages else "no cause was logged"


def wrap_tensorrt(module: Any) -> TensorRT:
    """Return the process-wide `TensorRT` wrapper of a TensorRT Python `module`."""
    messages: deque[str] = deque(maxlen=_MAX_LOG_MESSAGES)

    class Logger(module.ILogger):  # type: ignore[misc]
        """Collects warnings and errors in `messages`."""

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(module.ILogger.Severity.WARNING):
                messages.append(message)

    return _wrapper_by_module.setdefault(module, TensorRT(module, Logger(), messages))


def import_tensorrt() -> TensorRT:
    """Import and wrap `tensorrt`.

    Raises:
        UnavailableError: It is not installed.
        InstallationError: It fails to load, or is older than version 10.3.
    """
    try:
        tensorrt = wrap_tensorrt(import_module("tensorrt"))
    except Exception as error:
        # Its native dependencies can fail to load with any exception type.
        is_missing = isinstance(error, ModuleNotFoundError) and error.name == "tensorrt"
        error_class = UnavailableError if is_missing else InstallationError
        raise error_class(f"TensorRT cannot be imported ({error})") from error
    if tensorrt.version < _MIN_VERSION:
        raise InstallationError(f"TensorRT {tensorrt.module.__version__} is older than 10.3")
    return tensorrt


@dataclass(frozen=True)
class _ShapeRange:
    """The shapes that an engine's optimization profile allows for one input."""

    min_shape: Shape
    max_shape: Shape

    def __contains__(self, shape: Shape) -> bool:
        return len(shape) == len(self.max_shape) and all(
            min_size <= size <= max_size
            for min_size, size, max_size in zip(self.min_shape, shape, self.max_shape, strict=True)
        )


class EngineSession:
    """A thread-safe session for a TensorRT engine.

    Each call has its own execution slot, so one call's copies overlap another's computation.

    Args:
        tensorrt: The TensorRT library.
        cuda: The device to run on.
        plan: The serialized engine.
        batched: Whether to create two slots instead of one, and a third with a CUDA graph for
            the minimum shapes, which are those of a single image.
    """

    def __init__(self, tensorrt: TensorRT, cuda: Cuda, plan: bytes, *, batched: bool) -> None:
        with cuda.activate_context():
            self._runtime = tensorrt.create_object("Runtime")
            engine = tensorrt.check_result(
                self._runtime.deserialize_cuda_engine(plan), "load an engine"
            )
            self._shape_ranges = _read_shape_ranges(tensorrt, engine)
            self._min_shapes = {name: limit.min_shape for name, limit in self._shape_ranges.items()}
            max_shapes = {name: limit.max_shape for name, limit in self._shape_ranges.items()}
            self._idle_slots: queue.SimpleQueue[_ExecutionSlot] = queue.SimpleQueue()
            for _ in range(2 if batched else 1):
                self._idle_slots.put(_ExecutionSlot(tensorrt, cuda, engine, max_shapes))
            self._graph_slot = None
            if batched:
                self._graph_slot = _ExecutionSlot(tensorrt, cuda, engine, self._min_shapes)
                self._graph_slot.capture_graph()
        self._graph_slot_lock = threading.Lock()

    def supports_shapes(self, arrays: Arrays) -> bool:
        """Return whether the shapes of `arrays` are within the engine's optimization profile."""
        return all(
            arrays[name].shape in shape_range for name, shape_range in self._shape_ranges.items()
        )

    def run(self, arrays: Arrays) -> list[Floats]:
        """Run the engine on the entries of `arrays` that are its inputs, and return its outputs."""
        inputs = {name: arrays[name] for name in self._shape_ranges}
        shapes = {name: array.shape for name, array in inputs.items()}
        if not self.supports_shapes(inputs):
            raise DeviceError(f"the engine was not built for the shapes {shapes}")
        if (
            self._graph_slot
            and shapes == self._min_shapes
            and self._graph_slot_lock.acquire(blocking=False)
        ):
            try:
                return self._graph_slot.run(inputs)
            finally:
                self._graph_slot_lock.release()
        slot = self._idle_slots.get()
        try:
            return slot.run(inputs)
        finally:
            self._idle_slots.put(slot)


def _read_shape_ranges(tensorrt: TensorRT, engine: Any) -> dict[str, _ShapeRange]:
    """Return the allowed shapes of each input of `engine`, by name."""
    shape_ranges = {}
    for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
        if engine.get_tensor_mode(name) == tensorrt.module.TensorIOMode.INPUT:
            min_shape = max_shape = tuple(engine.get_tensor_shape(name))
            if -1 in min_shape:
                min_shape, _, max_shape = map(tuple, engine.get_tensor_profile_shape(name, 0))
            shape_ranges[name] = _ShapeRange(min_shape, max_shape)
    return shape_ranges


class _ExecutionSlot:
    """An execution context with its own stream and buffers, for one thread at a time.

    The buffers are sized for `max_input_shapes`, which has an entry for every input.
    """

    def __init__(
        self, tensorrt: TensorRT, cuda: Cuda, engine: Any, max_input_shapes: dict[str, Shape]
    ) -> None:
        self._check_result = tensorrt.check_result
        self._cuda = cuda
        self._context = self._check_result(engine.create_execution_context(), "make a context")
        self._stream = cuda.create_stream()
        tensor_names = list(map(engine.get_tensor_name, range(engine.num_io_tensors)))
        self._input_names = list(max_input_shapes)
        self._output_names = [name for name in tensor_names if name not in max_input_shapes]
        self._dtypes = {
            name: np.dtype(tensorrt.module.nptype(engine.get_tensor_dtype(name)))
            for name in tensor_names
        }
        self._shapes: dict[str, Shape] = {}
        self._set_input_shapes(max_input_shapes)
        self._buffers = {
            name: cuda.allocate_buffer(self._get_byte_count(name)) for name in tensor_names
        }
        for name, buffer in self._buffers.items():
            is_bound = self._context.set_tensor_address(name, int(buffer.device))
            self._check_result(is_bound, "bind memory")
        # The read-only inputs of the last call, whose device copies are still valid.
        self._resident_inputs: dict[str, NDArray[Any]] = {}
        self._launch_graph: EnqueueFunction | None = None

    def capture_graph(self) -> None:
        """Capture a CUDA graph for the current shapes, which must not change afterwards."""
        for name in self._input_names:
            self._get_host_view(name).fill(0)
        # The first run at a shape does initialization that is not allowed during a capture.
        self._enqueue_inference(self._input_names)
        self._cuda.synchronize_stream(self._stream)
        self._launch_graph = self._cuda.capture_graph(
            lambda: self._enqueue_inference(self._input_names), self._stream
        )

    def run(self, inputs: Arrays) -> list[Floats]:
        """Run the engine on `inputs`, and return copies of its outputs."""
        with self._cuda.activate_context():
            self._set_input_shapes({name: array.shape for name, array in inputs.items()})
            changed_names = [
                name for name in inputs if inputs[name] is not self._resident_inputs.get(name)
            ]
            self._resident_inputs = {}
            for name in changed_names:
                np.copyto(self._get_host_view(name), inputs[name])
            try:
                if self._launch_graph:
                    self._launch_graph()
                else:
                    self._enqueue_inference(changed_names)
            finally:
                # Also after a failure: the next call must not overwrite a buffer during a copy.
                self._cuda.synchronize_stream(self._stream)
        self._resident_inputs = {
            name: array for name, array in inputs.items() if not array.flags.writeable
        }
        return [self._get_host_view(name).copy() for name in self._output_names]

    def _set_input_shapes(self, input_shapes: dict[str, Shape]) -> None:
        if input_shapes.items() <= self._shapes.items():
            return
        self._shapes = {}
        for name, shape in input_shapes.items():
            is_accepted = self._context.set_input_shape(name, shape)
            self._check_result(is_accepted, f"set the shape of {name} to {shape}")
        output_shapes = {
            name: tuple(self._context.get_tensor_shape(name)) for name in self._output_names
        }
        are_resolved = all(shape and min(shape) > 0 for shape in output_shapes.values())
        self._check_result(are_resolved, "infer the output shapes")
        self._shapes = input_shapes | output_shapes

    def _enqueue_inference(self, upload_names: list[str]) -> None:
        """Enqueue the upload of the named inputs, the engine, and the download of all outputs."""
        for name in upload_names:
            self._cuda.upload_buffer(self._buffers[name], self._get_byte_count(name), self._stream)
        self._check_result(self._context.execute_async_v3(self._stream.handle), "run an engine")
        for name in self._output_names:
            self._cuda.download_buffer(
                self._buffers[name], self._get_byte_count(name), self._stream
            )

    def _get_byte_count(self, name: str) -> int:
        byte_count: int = math.prod(self._shapes[name]) * self._dtypes[name].itemsize
        return byte_count

    def _get_host_view(self, name: str) -> NDArray[Any]:
        """Return the pinned buffer of the tensor `name`, viewed at its current shape and dtype."""
        used_bytes = self._buffers[name].host[: self._get_byte_count(name)]
        view: NDArray[Any] = used_bytes.view(self._dtypes[name]).reshape(self._shapes[name])
        return view
