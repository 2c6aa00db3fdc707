"""A fake GPU, and fakes of the cuda-bindings and PyCUDA driver APIs on it.

A stream's work runs only when the stream is synchronized, so an early read returns uninitialized
bytes. A violation of the API's contract raises AssertionError, which the product never catches.
"""

import ctypes
import gc
import itertools
import threading
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver

_UNINITIALIZED_BYTE = 0xFF


class FakeGpu:
    """The state of a GPU, with a log of the API calls made on it."""

    def __init__(self):
        self.name = "Fake GPU"
        self.memory = {}  # device buffers, by address
        self.pinned = {}  # page-locked host buffers, by address
        self.streams = {}  # pending work, by stream handle
        self.graphs = {}  # captured work, by graph handle
        self.capturing = {}  # the work captured so far, by stream handle
        self.calls = []  # (name, size)
        self.failing = set()  # the names of calls that report failure
        self.handles = itertools.count(1 << 32, 1 << 32)
        self._thread_state = threading.local()

    def push_context(self):
        """Make the context current in the calling thread."""
        self._thread_state.depth = self.depth + 1

    def pop_context(self):
        """Undo one `push_context` of the calling thread."""
        assert self.depth, "no context to pop"
        self._thread_state.depth -= 1

    @property
    def depth(self):
        """Return the depth of the calling thread's context stack."""
        return getattr(self._thread_state, "depth", 0)

    def record_call(self, name, size=0):
        """Log a call that needs a current context, and return whether it succeeds."""
        assert self.depth, f"{name} with no current context in this thread"
        self.calls.append((name, size))
        return name not in self.failing

    def count(self, name):
        """Return the number of logged calls to the function `name`."""
        return sum(called == name for called, _ in self.calls)

    def allocate_device_memory(self, size):
        """Allocate `size` bytes on the device, and return their address."""
        assert size > 0
        address = next(self.handles)
        self.memory[address] = np.full(size, _UNINITIALIZED_BYTE, np.uint8)
        return address

    def allocate_pinned_memory(self, size):
        """Allocate `size` bytes of page-locked host memory, and return them as an array."""
        host = np.full(size, _UNINITIALIZED_BYTE, np.uint8)
        self.pinned[host.ctypes.data] = host
        return host

    def create_stream(self):
        """Create a stream, and return its handle."""
        handle = next(self.handles)
        self.streams[handle] = []
        return handle

    def enqueue_work(self, stream, work):
        """Append the callable `work` to `stream`, or to the graph that it is capturing."""
        assert stream in self.streams, "the default stream, or a destroyed one"
        self.capturing.get(stream, self.streams[stream]).append(work)

    def synchronize_stream(self, stream):
        """Run all the pending work of `stream`."""
        assert stream not in self.capturing, "waiting for a stream that is being captured"
        while self.streams[stream]:
            self.streams[stream].pop(0)()

    def view_device_memory(self, address, size):
        """Return a view of the first `size` bytes of the device buffer at `address`."""
        assert size <= len(self.memory[address]), "past the end of device memory"
        return self.memory[address][:size]

    def enqueue_copy(self, device_address, host_address, size, stream, *, to_device):
        """Enqueue a copy of `size` bytes between a device buffer and a pinned host buffer."""
        assert size <= len(self.pinned[host_address]), "past the end of pinned memory"
        device, host = (
            self.view_device_memory(device_address, size),
            self.pinned[host_address][:size],
        )
        target, source = (device, host) if to_device else (host, device)
        self.enqueue_work(stream, lambda: np.copyto(target, source))

    def get_free_bytes(self):
        """Return the unallocated part of 8 GB of device memory."""
        return 8_000_000_000 - sum(map(len, list(self.memory.values())))


def create_fake_bindings(gpu):
    """Return a fake `cuda.bindings.driver` that validates arguments with the real functions."""

    def end_capture(stream):
        handle = next(gpu.handles)
        gpu.graphs[handle] = gpu.capturing.pop(int(stream))
        return driver.CUgraph(handle)

    def instantiate_graph(graph, flags):
        handle = next(gpu.handles)
        gpu.graphs[handle] = gpu.graphs[int(graph)]
        return driver.CUgraphExec(handle)

    def begin_capture(stream, mode):
        assert mode != driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
        gpu.capturing[int(stream)] = []

    def launch_graph(graph, stream):
        for work in gpu.graphs[int(graph)]:
            gpu.enqueue_work(int(stream), work)

    def copy_to_device(device_pointer, host_address, size, stream):
        gpu.enqueue_copy(int(device_pointer), host_address, size, int(stream), to_device=True)

    def copy_to_host(host_address, device_pointer, size, stream):
        gpu.enqueue_copy(int(device_pointer), host_address, size, int(stream), to_device=False)

    def create_destructor(table):
        return lambda handle: table.__delitem__(int(handle))

    context_free_calls = {
        "cuInit": lambda flags: None,
        "cuDeviceGet": driver.CUdevice,
        "cuDevicePrimaryCtxRetain": lambda device: driver.CUcontext(1),
        "cuDeviceGetAttribute": lambda attribute, device: 8,
        "cuDeviceGetName": lambda size, device: gpu.name.encode().ljust(size, b"\0"),
        "cuCtxPushCurrent": lambda context: gpu.push_context(),
        "cuCtxPopCurrent": gpu.pop_context,
    }
    context_calls = {
        "cuMemGetInfo": gpu.get_free_bytes,
        "cuMemAlloc": lambda size: driver.CUdeviceptr(gpu.allocate_device_memory(size)),
        "cuMemAllocHost": lambda size: gpu.allocate_pinned_memory(size).ctypes.data,
        "cuMemFree": create_destructor(gpu.memory),
        "cuMemFreeHost": create_destructor(gpu.pinned),
        "cuStreamCreate": lambda flags: driver.CUstream(gpu.create_stream()),
        "cuStreamDestroy": create_destructor(gpu.streams),
        "cuStreamSynchronize": lambda stream: gpu.synchronize_stream(int(stream)),
        "cuMemcpyHtoDAsync": copy_to_device,
        "cuMemcpyDtoHAsync": copy_to_host,
        "cuStreamBeginCapture": begin_capture,
        "cuStreamEndCapture": end_capture,
        "cuGraphInstantiate": instantiate_graph,
        "cuGraphLaunch": launch_graph,
        "cuGraphDestroy": create_destructor(gpu.graphs),
        "cuGraphExecDestroy": create_destructor(gpu.graphs),
    }
    checked_names = set()

    def wrap_function(name, function):
        def call_function(*arguments):
            if name not in checked_names:
                checked_names.add(name)
                _check_arguments(getattr(driver, name), arguments)
            size = arguments[2] if "Memcpy" in name else 0
            if name in context_calls and not gpu.record_call(name, size):
                return (driver.CUresult.CUDA_ERROR_UNKNOWN, None)
            return (driver.CUresult.CUDA_SUCCESS, function(*arguments))

        return call_function

    functions = {
        name: wrap_function(name, function)
        for name, function in (context_free_calls | context_calls).items()
    }
    enums = ("CUresult", "CUdevice_attribute", "CUstream_flags", "CUstreamCaptureMode")
    return SimpleNamespace(**functions, **{name: getattr(driver, name) for name in enums})


def _check_arguments(function, arguments):
    """Call the real `function` if no driver is installed: it converts `arguments`, then fails."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        # It holds a lock while it loads the driver, and a buffer's finalizer would deadlock on it.
        gc.disable()
        try:
            function(*arguments)
        except RuntimeError as error:
            assert "cuda" in str(error).lower()
        finally:
            gc.enable()


def create_fake_pycuda(gpu):
    """Return a fake `pycuda.driver`."""

    class Error(Exception):
        pass

    def require_context(name, function):
        def call_function(*arguments):
            if not gpu.record_call(name):
                raise Error(f"{name} failed")
            return function(*arguments)

        return call_function

    def create_stream():
        handle = gpu.create_stream()
        synchronize = require_context("cuStreamSynchronize", lambda: gpu.synchronize_stream(handle))
        return SimpleNamespace(handle=handle, synchronize=synchronize)

    def copy_to_device(device_address, host, stream):
        gpu.enqueue_copy(
            device_address, host.ctypes.data, host.nbytes, stream.handle, to_device=True
        )

    def copy_to_host(host, device_address, stream):
        gpu.enqueue_copy(
            device_address, host.ctypes.data, host.nbytes, stream.handle, to_device=False
        )

    device = SimpleNamespace(
        name=lambda: gpu.name,
        compute_capability=lambda: (8, 7),
        retain_primary_context=lambda: SimpleNamespace(push=gpu.push_context, pop=gpu.pop_context),
    )
    return SimpleNamespace(
        Error=Error,
        init=lambda: None,
        Device=lambda index: device,
        Stream=require_context("cuStreamCreate", create_stream),
        mem_get_info=require_context("cuMemGetInfo", lambda: (gpu.get_free_bytes(), 0)),
        mem_alloc=require_context("cuMemAlloc", gpu.allocate_device_memory),
        pagelocked_empty=require_context(
            "cuMemAllocHost", lambda size, dtype: gpu.allocate_pinned_memory(size)
        ),
        memcpy_htod_async=require_context("cuMemcpyHtoDAsync", copy_to_device),
        memcpy_dtoh_async=require_context("cuMemcpyDtoHAsync", copy_to_host),
    )
