"""GPU memory and streams on the first device, through cuda-bindings or pycuda.

Both use the primary context, which TensorRT, torch and ONNX Runtime share.
"""

import ctypes
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from fieldshot.runtime.base.errors import DeviceError, UnavailableError

# A function that enqueues work on a stream.
EnqueueFunction = Callable[[], object]


@dataclass(frozen=True, eq=False)
class Buffer:
    """Device memory and pinned host memory of the same size, both freed with this object."""

    host: NDArray[np.uint8]
    device: Any  # `int(device)` is the device address


@dataclass(frozen=True, eq=False)
class Stream:
    """A CUDA stream, as an integer handle for TensorRT and as the driver library's object."""

    handle: int
    native: Any


class Cuda(Protocol):
    """The CUDA driver interface. Call all other methods inside `activate_context()`."""

    name: str  # GPU model and compute capability

    def activate_context(self) -> AbstractContextManager[None]:
        """Make the CUDA context current on this thread for the duration of the block."""

    def get_free_bytes(self) -> int:
        """Return the free device memory in bytes."""

    def allocate_buffer(self, byte_count: int) -> Buffer:
        """Allocate `byte_count` bytes on the device and in pinned host memory."""

    def create_stream(self) -> Stream:
        """Create a CUDA stream."""

    def upload_buffer(self, buffer: Buffer, byte_count: int, stream: Stream) -> None:
        """Enqueue a host-to-device copy of the first `byte_count` bytes of `buffer`."""

    def download_buffer(self, buffer: Buffer, byte_count: int, stream: Stream) -> None:
        """Enqueue a device-to-host copy of the first `byte_count` bytes of `buffer`."""

    def synchronize_stream(self, stream: Stream) -> None:
        """Block until all work enqueued on `stream` has finished."""

    def capture_graph(self, enqueue: EnqueueFunction, stream: Stream) -> EnqueueFunction | None:
        """Capture the work of `enqueue` as a CUDA graph, and return a function that launches it.

        Returns None if the work cannot be captured.
        """


def open_cuda() -> Cuda:
    """Open GPU 0 with cuda-bindings or else pycuda, or raise `UnavailableError`."""
    failures = []
    for package_name, module_name, driver_class in (
        ("cuda-bindings", "cuda.bindings.driver", _CudaBindingsDriver),
        ("pycuda", "pycuda.driver", _PyCudaDriver),
    ):
        try:
            cuda: Cuda = driver_class(import_module(module_name))
        except ModuleNotFoundError:
            failures.append(f"{package_name} is not installed")
        except Exception as error:
            # The exception type for a missing driver differs between libraries and versions.
            failures.append(f"{package_name}: {error}")
        else:
            return cuda
    raise UnavailableError(f"no CUDA device can be used ({'; '.join(failures)})")


class _CudaBindingsDriver:
    """The `Cuda` protocol on cuda-bindings."""

    def __init__(self, driver: Any) -> None:
        self._driver = driver
        self._call_driver("cuInit", 0)
        device = self._call_driver("cuDeviceGet", 0)
        self._context = self._call_driver("cuDevicePrimaryCtxRetain", device)
        major, minor = (
            self._call_driver("cuDeviceGetAttribute", attribute, device)
            for attribute in (
                driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        gpu_name = self._call_driver("cuDeviceGetName", 256, device).split(b"\0")[0].decode()
        self.name = f"{gpu_name} ({major}.{minor})"

    @contextmanager
    def activate_context(self) -> Iterator[None]:
        self._call_driver("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            self._call_driver("cuCtxPopCurrent")

    def get_free_bytes(self) -> int:
        return int(self._call_driver("cuMemGetInfo"))

    def allocate_buffer(self, byte_count: int) -> Buffer:
        address = int(self._call_driver("cuMemAllocHost", byte_count))
        pinned_memory = (ctypes.c_uint8 * byte_count).from_address(address)
        self._register_finalizer(pinned_memory, "cuMemFreeHost", address)
        buffer = Buffer(
            np.ctypeslib.as_array(pinned_memory), self._call_driver("cuMemAlloc", byte_count)
        )
        self._register_finalizer(buffer, "cuMemFree", buffer.device)
        return buffer

    def create_stream(self) -> Stream:
        flags = int(self._driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
        native = self._call_driver("cuStreamCreate", flags)
        stream = Stream(int(native), native)
        self._register_finalizer(stream, "cuStreamDestroy", native)
        return stream

    def upload_buffer(self, buffer: Buffer, byte_count: int, stream: Stream) -> None:
        self._call_driver(
            "cuMemcpyHtoDAsync", buffer.device, buffer.host.ctypes.data, byte_count, stream.native
        )

    def download_buffer(self, buffer: Buffer, byte_count: int, stream: Stream) -> None:
        self._call_driver(
            "cuMemcpyDtoHAsync", buffer.host.ctypes.data, buffer.device, byte_count, stream.native
        )

    def synchronize_stream(self, stream: Stream) -> None:
        self._call_driver("cuStreamSynchronize", stream.native)

    def capture_graph(self, enqueue: EnqueueFunction, stream: Stream) -> EnqueueFunction | None:
        # In global mode, an allocation on another thread would fail and invalidate the capture.
        mode = self._driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        try:
            self._call_driver("cuStreamBeginCapture", stream.native, mode)
            try:
                enqueue()
            finally:
                graph = self._call_driver("cuStreamEndCapture", stream.native)
                self._register_finalizer(stream, "cuGraphDestroy", graph)
            executable = self._call_driver("cuGraphInstantiate", graph, 0)
        except DeviceError:
            return None
        self._register_finalizer(stream, "cuGraphExecDestroy", executable)
        return lambda: self._call_driver("cuGraphLaunch", executable, stream.native)

    def _call_driver(self, function_name: str, *arguments: object) -> Any:
        """Call a driver API function and return its first result, or raise `DeviceError`."""
        status, *results = getattr(self._driver, function_name)(*arguments)
        if status != self._driver.CUresult.CUDA_SUCCESS:
            raise DeviceError(f"{function_name} failed with {status.name}")
        return results[0] if results else None

    def _register_finalizer(self, owner: object, function_name: str, handle: object) -> None:
        """Free `handle` with the driver function when `owner` is garbage-collected."""

        def release_handle() -> None:
            with self.activate_context():
                self._call_driver(function_name, handle)

        # At process exit the driver frees everything, and may already be unloaded.
        weakref.finalize(owner, release_handle).atexit = False


class _PyCudaDriver:
    """The `Cuda` protocol on pycuda, which frees its own objects and has no CUDA graphs."""

    def __init__(self, driver: Any) -> None:
        self._driver = driver
        driver.init()
        device = driver.Device(0)
        self._context = device.retain_primary_context()
        major, minor = device.compute_capability()
        self.name = f"{device.name()} ({major}.{minor})"

    @contextmanager
    def activate_context(self) -> Iterator[None]:
        self._context.push()
        try:
            yield
        except self._driver.Error as error:
            raise DeviceError(str(error)) from error
        finally:
            self._context.pop()

    def get_free_bytes(self) -> int:
        return int(self._driver.mem_get_info()[0])

    def allocate_buffer(self, byte_count: int) -> Buffer:
        return Buffer(
            self._driver.pagelocked_empty(byte_count, np.uint8), self._driver.mem_alloc(byte_count)
        )

    def create_stream(self) -> Stream:
        native = self._driver.Stream()
        return Stream(native.handle, native)

    def upload_buffer(self, buffer: Buffer, byte_count: int, stream: Stream) -> None:
        self._driver.memcpy_htod_async(buffer.device, buffer.host[:byte_count], stream.native)

    def download_buffer(self, buffer: Buffer, byte_count: int, stream: Stream) -> None:
        self._driver.memcpy_dtoh_async(buffer.host[:byte_count], buffer.device, stream.native)

    def synchronize_stream(self, stream: Stream) -> None:
        stream.native.synchronize()

    def capture_graph(self, enqueue: EnqueueFunction, stream: Stream) -> None:
        return None
