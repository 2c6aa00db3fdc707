"""Choosing the device and the precision that a bundle runs in."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from fieldshot.runtime.backends import Session
from fieldshot.runtime.backends.batching import BatchingSession, RowParallelSession
from fieldshot.runtime.backends.cuda import Cuda, open_cuda
from fieldshot.runtime.backends.onnx_runtime import OnnxSession, require_cuda
from fieldshot.runtime.backends.tensorrt import TensorRT, import_tensorrt
from fieldshot.runtime.base.defaults import DEVICES
from fieldshot.runtime.base.errors import (
    DeviceError,
    FieldshotError,
    InstallationError,
    UnavailableError,
)
from fieldshot.runtime.models.bundle import CPU_BACKBONE, INT8_BACKBONE, Bundle
from fieldshot.runtime.models.model import ModelBundle, assemble_model, load_cpu_model

logger = logging.getLogger(__name__)

DEVICES_BY_SPEED = ("tensorrt", "cuda", "cpu")


def load_model(bundle: Bundle, device: str = "auto") -> ModelBundle:
    """Load `bundle` in the fastest precision that works on `device`.

    Only "auto" falls back to a slower device. A named device that fails raises DeviceError.
    """
    if device not in DEVICES:
        raise FieldshotError(f"device must be one of {', '.join(DEVICES)}, not {device!r}")
    failure: DeviceError | None = None
    for candidate in DEVICES_BY_SPEED if device == "auto" else [device]:
        for precision in list_precisions(bundle, candidate):
            if failure and type(failure) is not UnavailableError:
                logger.warning("%s; trying %s on %s", failure, precision, candidate)
            try:
                return open_model(bundle, candidate, precision, cpu_fallback=device == "auto")
            except UnavailableError as error:
                failure = type(error)(f"cannot run on {candidate}: {error}")
                break
            except DeviceError as error:
                failure = error
    assert failure
    raise failure


def list_precisions(bundle: Bundle, device: str) -> list[str]:
    """Return the precisions that `bundle` offers on `device`, fastest first."""
    files, precisions = bundle.manifest.files, []
    # ONNX Runtime's CUDA provider would only emulate INT8, as its CPU provider would FP16.
    if (INT8_BACKBONE in files and device != "cuda") or (CPU_BACKBONE in files and device == "cpu"):
        precisions.append("int8")
    if device != "cpu" and bundle.manifest.precision != "fp32":
        precisions.append("fp16")
    return [*precisions, "fp32"]


def open_model(
    bundle: Bundle, device: str, precision: str, *, retry: bool = False, cpu_fallback: bool = False
) -> ModelBundle:
    """Load `bundle` on exactly this device and precision, and verify its primary backbone.

    Secondary graphs are opened when a photo first needs them, and may fail in the middle of a job.

    Args:
        retry: whether to rebuild engines that failed on this machine before, and to raise for any
            graph that fails. Otherwise a secondary graph falls back to FP32.
        cpu_fallback: whether a secondary graph that also fails in FP32 runs on the CPU.
    """
    if device == "cpu":
        return load_cpu_model(bundle, precision).verify_probe()
    open_graph: Callable[[str, str], Session]
    head_sessions = None
    if device == "cuda":
        require_cuda()
        # The heads stay on the CPU, as they are too small to be worth the copies.
        open_graph = partial(_open_on_cuda, bundle)
        backbone = open_graph(bundle.select_backbone_file(device, precision), precision)
    else:
        tensorrt, cuda = open_tensorrt()
        from fieldshot.export.engines.sessions import EngineFactory

        engines = EngineFactory(bundle, tensorrt, cuda, retry=retry)
        backbone, head_sessions = engines.open_backbone(precision), engines.open_heads()
        open_graph = engines.open_graph

    def open_secondary_graph(name: str) -> Session:
        # Only the primary backbone is calibrated for INT8.
        if precision != "fp32":
            try:
                return open_graph(name, "fp16")
            except DeviceError as error:
                if retry:
                    raise
                logger.warning("%s; trying fp32", error)
        try:
            return open_graph(name, "fp32")
        except DeviceError as error:
            if not cpu_fallback:
                raise
            logger.warning("%s; %s runs on the CPU", error, name)
            return RowParallelSession(OnnxSession(bundle.get_verified_path(name)))

    model = assemble_model(bundle, device, precision, backbone, open_secondary_graph)
    if head_sessions:
        model = replace(model, head=head_sessions[0], layers=head_sessions[1])
    return model.verify_probe()


def open_tensorrt() -> tuple[TensorRT, Cuda]:
    """Return the TensorRT and CUDA bindings, or raise UnavailableError."""
    tensorrt = import_tensorrt()
    try:
        return tensorrt, open_cuda()
    except UnavailableError as error:
        # A Jetson has TensorRT preinstalled, and cuda-bindings is easily forgotten.
        raise InstallationError(error) from error


def _open_on_cuda(bundle: Bundle, name: str, precision: str) -> Session:
    from fieldshot.calib.fp16 import convert_to_fp16

    path = bundle.get_verified_path(name)
    session = OnnxSession(convert_to_fp16(path) if precision == "fp16" else path, cuda=True)
    # Some faults show only when the graph runs, which must happen before the device is chosen.
    blank = np.zeros((1, *session.get_input_shape("pixels")[1:]), np.uint8)
    if not np.isfinite(session.run({"pixels": blank})[0]).all():
        raise DeviceError(f"{name} in {precision} on CUDA gives values that are not finite")
    return BatchingSession(session)
