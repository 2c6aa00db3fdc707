"""Choosing a device and a precision, and reporting why others are unavailable."""

import json
import shutil
import sys
from types import SimpleNamespace

import pytest

import fieldshot
from fieldshot.export.devices import load_model, open_model
from fieldshot.runtime.backends import onnx_runtime
from fieldshot.runtime.backends.onnx_runtime import import_onnxruntime
from fieldshot.runtime.base.errors import DeviceError, UnavailableError
from fieldshot.runtime.models.bundle import open_bundle
from tests.helpers import run_cli, run_failing_cli

NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.mark.parametrize("device", ["cuda", "tensorrt"])
def test_named_device_never_falls_back(support, query, device):
    arguments = ["classify", "--support", support, "--query", query, "--device", device]
    assert f"cannot run on {device}" in run_failing_cli(*arguments, **NO_GPU)


def test_auto_logs_selected_device_and_info_lists_causes(support, query):
    assert (
        "on cpu, in int8"
        in run_cli("classify", "--support", support, "--query", query, **NO_GPU).stderr
    )
    back_ends = json.loads(run_cli("info", "--json", **NO_GPU).stdout)["back ends"]
    assert [text.split(":")[0] for text in back_ends.values()] == ["unavailable"] * 2 + [
        "available"
    ]


def test_export_trt_without_gpu_writes_bundle_and_suggests_command(model, tmp_path):
    for _ in range(2):
        message = run_cli("export", "--trt", status=2, cwd=tmp_path, **NO_GPU).stderr.splitlines()[
            -1
        ]
        assert "fieldshot export --trt --model fieldshot-model" in message
        assert open_bundle(tmp_path / "fieldshot-model").manifest == model.bundle.manifest
    assert "--calib" in run_failing_cli("export", "--trt", "--precision", "int8", cwd=tmp_path)


@pytest.fixture
def fake_cuda(monkeypatch):
    """A fake GPU build of ONNX Runtime that runs on the CPU. Add faults to the returned set."""
    onnxruntime, faults, preloaded = import_onnxruntime(), set(), []
    session_class = onnxruntime.InferenceSession

    class FakeSession(session_class):
        def __init__(self, graph, options, providers, **_):
            self.on_cuda = providers != ["CPUExecutionProvider"]
            super().__init__(graph, options, ["CPUExecutionProvider"])
            # Only the FP16 graphs and the first trial come as bytes.
            if self.on_cuda and "fp16" in faults and isinstance(graph, bytes) and len(graph) > 999:
                raise RuntimeError("no kernel for an operator")

        def get_providers(self):
            is_cuda_active = self.on_cuda and preloaded and "no GPU" not in faults
            return ["CUDAExecutionProvider" if is_cuda_active else "CPUExecutionProvider"]

        def run(self, *arguments):
            if self.on_cuda and "cuDNN" in faults:
                raise RuntimeError("cannot load libcudnn")
            return super().run(*arguments)

    monkeypatch.setattr(onnxruntime, "InferenceSession", FakeSession)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: preloaded.append(True))
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    return faults


@pytest.mark.parametrize(("fault", "cause"), [("no GPU", "finds no GPU"), ("cuDNN", "libcudnn")])
def test_broken_cuda_build_is_detected_before_selection(
    small_bundles, fake_cuda, fault, cause, caplog
):
    fake_cuda.add(fault)
    bundle = open_bundle(small_bundles["esmc"])
    with pytest.raises(UnavailableError, match=cause):
        load_model(bundle, "cuda")
    assert load_model(bundle).device == "cpu"
    assert cause in caplog.text and "[cuda,cudnn]" in caplog.text
    assert cause in fieldshot.describe(model=bundle.directory)["back ends"]["cuda"]


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_silent_cpu_fallback_of_onnx_runtime_raises(model, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(DeviceError):
        onnx_runtime.OnnxSession(model.bundle.get_verified_path("head.onnx"), cuda=True)


def test_graph_rejected_in_fp16_falls_back_with_warning(small_bundles, fake_cuda, caplog):
    bundle = open_bundle(small_bundles["esmc"])
    assert (load_model(bundle).device, load_model(bundle).precision) == ("cuda", "fp16")
    fake_cuda.add("fp16")
    with pytest.raises(DeviceError) as error_info:
        open_model(bundle, "cuda", "fp16")
    assert not isinstance(error_info.value, UnavailableError)
    assert load_model(bundle).precision == "fp32"
    assert "no kernel for an operator; trying fp32 on cuda" in caplog.text


@pytest.mark.parametrize(
    ("version", "online", "expects_warning"),
    [("1.23.2", "0-3", True), ("1.23.2", "0-5", False), ("1.20.1", "0-3", False)],
)
def test_offline_cores_warn_for_affected_onnx_runtime_versions(
    tmp_path, monkeypatch, caplog, version, online, expects_warning
):
    (tmp_path / "present").write_text("0-5")
    (tmp_path / "online").write_text(online)
    monkeypatch.setattr(onnx_runtime, "_CPU_SYSFS_DIRECTORY", tmp_path)
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    monkeypatch.setattr(
        "importlib.metadata.distributions", lambda name: [SimpleNamespace(version=version)]
    )
    onnx_runtime._warn_of_offline_cores.__wrapped__()
    assert ("can abort" in caplog.text) == expects_warning


def test_bench_check_covers_every_graph_and_omits_paths(small_bundles, tmp_path):
    directory = shutil.copytree(small_bundles["esmc"], tmp_path / "Secret Marsh" / "model")
    (directory / "finder.onnx").write_bytes(b"damaged")
    result = run_cli(
        "bench",
        "--check",
        "--model",
        directory,
        "--seconds",
        0.01,
        status=1,
        cwd=tmp_path,
        **NO_GPU,
    )
    text = (tmp_path / "fieldshot-check.json").read_text()
    assert "Marsh" in result.stdout and "Marsh" not in text and "/tmp" not in text
    assert [
        (row["precision"], row["graph"], row["passed"]) for row in json.loads(text)["findings"]
    ] == [
        (precision, f"{graph}.onnx", graph != "finder")
        for precision in ("int8", "fp32")
        for graph in ("backbone", "router", "finder")
    ]


def test_info_reports_conflicting_onnx_runtimes(model, monkeypatch):
    assert "problem" not in fieldshot.describe()
    monkeypatch.setattr("importlib.metadata.version", lambda name: "1.0")
    assert "uninstall both" in fieldshot.describe()["problem"]


def test_bench_times_each_precision(model):
    result = run_cli("bench", "--seconds", 0.1, "--json", **NO_GPU)
    rows = list(map(json.loads, result.stdout.splitlines()))
    assert [(row["device"], row["precision"]) for row in rows] == [("cpu", "int8"), ("cpu", "fp32")]
    assert all(0 < row["median_ms"] <= row["p99_ms"] and row["host_mb"] > 0 for row in rows)
    assert "Not on tensorrt" in result.stderr
