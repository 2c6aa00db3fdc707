"""Running graphs with ONNX Runtime, on the CPU or through CUDA."""

import logging
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from fieldshot.runtime.backends import Arrays
from fieldshot.runtime.base.arrays import Floats
from fieldshot.runtime.base.errors import DeviceError, InstallationError, UnavailableError

logger = logging.getLogger(__name__)

_CPU_SYSFS_DIRECTORY = Path("/sys/devices/system/cpu")
_DISTRIBUTION_NAMES = ("onnxruntime", "onnxruntime-gpu")
# These versions can abort the process on aarch64 while some cores are offline.
_ABORTING_VERSIONS = ("1.21", "1.22", "1.23", "1.24")
_CUDA_PROVIDER = "CUDAExecutionProvider"
_CUDA_PACKAGE = '"onnxruntime-gpu[cuda,cudnn]"'
# A minimal graph that uses both cuDNN and cuBLAS.
_PROBE_GRAPH = """<ir_version: 8, opset_import: ["": 17]>
probe (float[1, 1, 2, 2] x) => (float[1, 1, 1, 1] y) { c = Conv(x, x) y = MatMul(c, c) }"""
# TF32 has only FP16's precision. An exhaustive algorithm search would repeat for each batch size.
_CUDA_OPTIONS = {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}


class OnnxSession:
    """An ONNX Runtime session. On the CPU, each call uses one core.

    Args:
        graph: An ONNX file or its content. A path takes less memory, as bytes are retained.
        cuda: Whether to run on the GPU. It never falls back to the CPU.
        save_optimized: Where to write the graph after ONNX Runtime has optimized it.
        optimized: Whether `graph` is already optimized, so that optimization is skipped.
    """

    def __init__(
        self,
        graph: Path | bytes,
        *,
        cuda: bool = False,
        save_optimized: Path | None = None,
        optimized: bool = False,
    ) -> None:
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = str(save_optimized or "")
        if optimized:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        # Memory pattern planning would add tens of megabytes and no speed.
        options.enable_mem_pattern = False
        if cuda:
            self._session = _create_cuda_session(graph, options)
        else:
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        self._wrap_errors = _wrap_cuda_errors if cuda else nullcontext
        self._input_names = [graph_input.name for graph_input in self._session.get_inputs()]

    def get_input_shape(self, name: str) -> list[Any]:
        """Return the shape of the graph input `name`. A dynamic axis is a string."""
        return next(
            list(graph_input.shape)
            for graph_input in self._session.get_inputs()
            if graph_input.name == name
        )

    def run(self, arrays: Arrays) -> list[Floats]:
        """Run the graph on the entries of `arrays` that are its inputs, and return its outputs."""
        with self._wrap_errors():
            return list(self._session.run(None, {name: arrays[name] for name in self._input_names}))


def create_static_int8_session(graph: bytes) -> OnnxSession:
    """Return a CPU session for a serialized, symmetrically quantized Q/DQ `graph`.

    x86 kernels are fast only with unsigned activations, so the zero points are shifted by 128,
    which changes no value. ONNX Runtime does that itself, except for a tensor with two consumers.
    """
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return OnnxSession(graph)
    import onnx

    model = onnx.load_from_string(graph)
    zero_point_names = {
        node.input[2] for node in model.graph.node if node.op_type == "QuantizeLinear"
    }
    for initializer in model.graph.initializer:
        if initializer.name in zero_point_names:
            initializer.data_type, initializer.raw_data = onnx.TensorProto.UINT8, bytes([128])
    return OnnxSession(model.SerializeToString())


def import_onnxruntime() -> Any:
    """Import and return `onnxruntime`, with its telemetry disabled."""
    # ONNX Runtime's official builds report usage to Microsoft. Most read the variable on
    # import; older Windows builds need the call.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    _warn_of_offline_cores()
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


@cache
def _warn_of_offline_cores() -> None:
    """Warn before the import, which can abort when a Jetson's power mode turns cores off."""
    if platform.machine() != "aarch64" or not (_CPU_SYSFS_DIRECTORY / "online").exists():
        return
    from importlib import metadata

    installed_versions = (
        distribution.version
        for name in _DISTRIBUTION_NAMES
        for distribution in metadata.distributions(name=name)
    )
    if (_CPU_SYSFS_DIRECTORY / "online").read_text() != (
        _CPU_SYSFS_DIRECTORY / "present"
    ).read_text():
        for version in installed_versions:
            if not version.startswith(_ABORTING_VERSIONS):
                continue
            logger.warning(
                "ONNX Runtime %s can abort while some CPU cores are offline, as they are now; "
                'run pip install "onnxruntime<1.21", or choose a power mode with all cores',
                version,
            )


def require_cuda() -> None:
    """Raise `UnavailableError` unless ONNX Runtime can run a probe graph on CUDA.

    It lists the CUDA provider even with no GPU, and loads cuDNN only when a graph first runs.
    """
    onnxruntime = import_onnxruntime()
    if _CUDA_PROVIDER not in onnxruntime.get_available_providers():
        raise UnavailableError(
            f"this ONNX Runtime has no CUDA: uninstall onnxruntime, then install {_CUDA_PACKAGE}"
        )
    # From 1.21 on, it can load CUDA's libraries from NVIDIA's wheels, but only on request.
    # A Jetson may need an earlier version: see `_ABORTING_VERSIONS`.
    if hasattr(onnxruntime, "preload_dlls"):
        with redirect_stdout(sys.stderr):
            onnxruntime.preload_dlls()
    from onnx.parser import parse_model

    try:
        probe_session = OnnxSession(parse_model(_PROBE_GRAPH).SerializeToString(), cuda=True)
        probe_session.run({"x": np.ones((1, 1, 2, 2), np.float32)})
    except DeviceError as error:
        raise InstallationError(
            f"{error}; {_CUDA_PACKAGE} installs the required libraries"
        ) from error


def _create_cuda_session(graph: Path | bytes, options: Any) -> Any:
    with _wrap_cuda_errors():
        session = import_onnxruntime().InferenceSession(
            graph, options, [(_CUDA_PROVIDER, _CUDA_OPTIONS)], enable_fallback=False
        )
    # If CUDA fails to initialize, the session silently uses the CPU.
    if session.get_providers()[0] != _CUDA_PROVIDER:
        raise DeviceError("ONNX Runtime finds no GPU, or not the CUDA and cuDNN that it needs")
    session.disable_fallback()
    return session


@contextmanager
def _wrap_cuda_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # ONNX Runtime's errors share no base class.
        raise DeviceError(f"ONNX Runtime fails on CUDA: {str(error)[:300]}") from error
