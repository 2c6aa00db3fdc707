"""Checking each back end's parity and speed, for a report that can be attached to a bug."""

import json
import multiprocessing
import platform
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from fieldshot.api.deploy.benchmark import measure_throughput
from fieldshot.api.deploy.system_info import describe_machine
from fieldshot.calib.graph_parity import check_graph_parity, create_test_batch
from fieldshot.calib.parity import Fp32Reference
from fieldshot.export.devices import DEVICES_BY_SPEED, list_precisions, open_model
from fieldshot.export.loading import use_bundle
from fieldshot.runtime.backends import Session
from fieldshot.runtime.backends.onnx_runtime import OnnxSession
from fieldshot.runtime.base.errors import InstallationError, UnavailableError
from fieldshot.runtime.base.files import PathLike, check_writable, get_cache_directory, write_lines
from fieldshot.runtime.models.bundle import BACKBONE, CROP_BACKBONE, Bundle
from fieldshot.runtime.models.model import ModelBundle

_ABSOLUTE_PATH_PATTERN = re.compile(r"(?<![\w.])(?:[A-Za-z]:\\|\\\\|~?/)[^\s'\",;)]+")
# Report key -> the file in which a Jetson states its model, or its JetPack release.
_JETSON_INFO_FILES = {"board": "/proc/device-tree/model", "l4t": "/etc/nv_tegra_release"}


@dataclass(frozen=True)
class CheckResult:
    """The result for one graph, or for a whole back end if `graph` is None.

    The fields are the keys of the report and of `bench --check --json`.
    """

    device: str
    precision: str
    graph: str | None
    passed: bool
    detail: str
    single_ms: float | None = None  # latency, with one image at a time
    per_second: float | None = None  # throughput, with the device saturated
    # `per_second` relative to that of unmodified DINOv2-small on the same device and precision.
    against_plain: float | None = None


def check_machine(
    output_path: Path,
    *,
    model: PathLike | None,
    device: str,
    effort: str,
    seconds: float,
    overwrite: bool,
) -> Iterator[CheckResult]:
    """Yield each graph's result on each back end, and then write the JSON report.

    Args:
        output_path: the report's path. It is written only if the iterator is exhausted.
        device: a device's name, or auto for all. With auto, one that is not installed is skipped.
        seconds: the duration of each graph's speed measurement.
    """
    check_writable(output_path, overwrite=overwrite)
    bundle = use_bundle(model, lambda opened_bundle: opened_bundle, effort)
    results = []
    for device_name in DEVICES_BY_SPEED if device == "auto" else [device]:
        for result in _check_device(bundle, device_name, seconds, is_required=device != "auto"):
            results.append(result)
            yield result
    write_lines(output_path, [_format_report(bundle, results)], overwrite=overwrite)


def check_backend(bundle: Bundle, device: str, precision: str, seconds: float) -> list[CheckResult]:
    """Compare each image graph with FP32 in this process, and time it for `seconds`.

    Raises:
        UnavailableError: if `device` cannot be used. Any other error becomes a failed result.
    """
    try:
        model = open_model(bundle, device, precision, retry=True)
    except UnavailableError:
        raise
    except Exception as error:
        return [CheckResult(device, precision, None, passed=False, detail=_format_error(error))]

    def check_graph(name: str, session: Session, check_parity: Callable[[], str]) -> CheckResult:
        try:
            detail = check_parity()
            latency_ms, throughput = _measure_speed(model, name, session, seconds)
        except Exception as error:
            return CheckResult(device, precision, name, passed=False, detail=_format_error(error))
        return CheckResult(
            device,
            precision,
            name,
            passed=True,
            detail=detail,
            single_ms=latency_ms,
            per_second=throughput,
        )

    results = [
        check_graph(
            BACKBONE, model.backbone, lambda: Fp32Reference(bundle).check_parity(model, BACKBONE)
        )
    ]
    for name, session in model.secondary_sessions.items():
        check_parity = partial(check_graph_parity, bundle, name, precision, name, session)
        results.append(check_graph(name, session, check_parity))
    # The crop encoder is unmodified DINOv2-small.
    baseline = next((result.per_second for result in results if result.graph == CROP_BACKBONE), 0)
    return [
        replace(result, against_plain=result.per_second / baseline)
        if baseline and result.per_second
        else result
        for result in results
    ]


def _check_device(
    bundle: Bundle, device: str, seconds: float, *, is_required: bool
) -> Iterator[CheckResult]:
    """Check each precision in a subprocess, so that a crash is reported like any other failure."""
    for precision in list_precisions(bundle, device):
        try:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
                future = executor.submit(check_backend, bundle, device, precision, seconds)
            yield from future.result()
        except BrokenProcessPool:
            yield CheckResult(device, precision, None, passed=False, detail="the process crashed")
        except UnavailableError as error:
            if is_required or isinstance(error, InstallationError):
                yield CheckResult(device, precision, None, passed=False, detail=str(error))
            return


def _measure_speed(
    model: ModelBundle, graph_name: str, session: Session, seconds: float
) -> tuple[float, float]:
    """Return a graph's latency in milliseconds and its throughput in images per second."""
    graph_path = model.bundle.get_verified_path(graph_name)
    height, width = OnnxSession(graph_path).get_input_shape("pixels")[1:3]
    images = list(create_test_batch(graph_name, (width, height)))

    def measure_rate(thread_count: int) -> float:
        return measure_throughput(
            lambda image: session.run({"pixels": image[None]}), images, seconds / 2, thread_count
        )

    return 1000 / measure_rate(1), measure_rate(model.thread_count)


def _format_report(bundle: Bundle, results: list[CheckResult]) -> str:
    """Return the report as JSON, with every file system path redacted."""
    report = _describe_hardware() | {
        "model": {"space": bundle.manifest.space_id, "graphs": sorted(bundle.manifest.files)},
        "findings": list(map(asdict, results)),
    }
    private_directories = [
        bundle.directory.resolve(),
        bundle.directory,
        get_cache_directory(),
        Path.cwd(),
        Path.home(),
    ]
    prefixes = [str(path) for path in private_directories if path.parent != path]
    return json.dumps(_redact_paths(report, prefixes), indent=2)


def _describe_hardware() -> dict[str, Any]:
    info = describe_machine() | {
        "system": platform.platform(),
        "memory": f"{psutil.virtual_memory().total / 1e9:.1f} GB",
    }
    for key, path in _JETSON_INFO_FILES.items():
        with suppress(OSError):
            info[key] = Path(path).read_text(errors="replace").partition("\n")[0].strip("\0")
    return info


def _format_error(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _redact_paths(value: Any, prefixes: list[str]) -> Any:
    """Return the JSON `value` with absolute paths replaced by a placeholder.

    The directories in `prefixes` are replaced first, because the pattern stops at a space.
    """
    if isinstance(value, dict):
        return {key: _redact_paths(item, prefixes) for key, item in value.items()}
    if isinstance(value, list):
        return [_redact_paths(item, prefixes) for item in value]
    if not isinstance(value, str):
        return value
    for prefix in prefixes:
        value = re.sub(rf"(?<![\w.]){re.escape(prefix)}(?![\w.])", "/_", value)
    return _ABSOLUTE_PATH_PATTERN.sub("(a path)", value)
