"""The TensorRT back end on a fake GPU, which checks only that its API is used correctly."""

import gc
import logging
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from click.testing import CliRunner

import fieldshot
from fieldshot.api.deploy.benchmark import benchmark_backend
from fieldshot.api.deploy.diagnostics import check_backend
from fieldshot.calib.parity import create_sample_images
from fieldshot.commands import main
from fieldshot.export.devices import load_model, open_model
from fieldshot.export.engines.store import get_engine_directory
from fieldshot.runtime.backends.batching import MAX_BATCH_SIZE, BatchingSession
from fieldshot.runtime.base.errors import DeviceError
from fieldshot.runtime.heads.prototype import PrototypeHead
from fieldshot.runtime.models.bundle import open_bundle
from tests.fakes.tensorrt import VERSIONS
from tests.helpers import SHARED_DIRECTORY, requires_shared_data


@pytest.fixture
def bundle(small_bundles):
    return open_bundle(small_bundles["esmc"])


def get_confidences(rows):
    """Return the confidences (rows, classes), with the classes in alphabetical order."""
    rankings = [sorted(row.top, key=lambda candidate: candidate.label) for row in rows]
    return np.array([[candidate.confidence for candidate in ranking] for ranking in rankings])


@pytest.mark.parametrize("library", ["cuda-bindings", "pycuda"])
@pytest.mark.parametrize("method", ["wpgn", "esmc"])
def test_tensorrt_matches_cpu(gpu_installer, small_bundles, dataset, tmp_path, method, library):
    gpu, _ = gpu_installer(library=library)
    model = fieldshot.export_model(tmp_path / "m", model=small_bundles[method], precision="fp32")
    actual, expected = (
        fieldshot.Classifier(dataset, model=model, device=device) for device in ("auto", "cpu")
    )
    assert (actual.device, actual.precision) == ("tensorrt", "fp32")
    allocations = gpu.count("cuMemAlloc"), gpu.count("cuMemAllocHost")
    assert get_confidences(actual.classify(dataset, top_k=99)) == pytest.approx(
        get_confidences(expected.classify(dataset, top_k=99)), abs=1e-3
    )
    assert (gpu.count("cuMemAlloc"), gpu.count("cuMemAllocHost")) == allocations
    assert bool(gpu.count("cuGraphLaunch")) == (library == "cuda-bindings")
    assert gpu.depth == 0


def test_default_model_runs_in_fp16_with_support_file_from_cpu(
    gpu_installer, support, query, tmp_path
):
    fieldshot.enroll(support, tmp_path / "birds", device="cpu")
    expected = fieldshot.Classifier(tmp_path / "birds", device="cpu").classify(query)
    _, tensorrt = gpu_installer("10.3.0")
    classifier = fieldshot.Classifier(tmp_path / "birds")
    assert classifier.precision == "fp16"
    assert [row.label for row in classifier.classify(query)] == [row.label for row in expected]
    pinned = tensorrt._builds[0]["pinned to FP32"]
    assert (pinned.count("SOFTMAX"), pinned.count("NORMALIZATION")) == (12, 25)
    # The cosines of the two token merges, and no other product.
    assert pinned.count("MATRIX_MULTIPLY") == 2


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_precision_is_set_by_graph_types_or_builder_flags(
    gpu_installer, bundle, version, precision
):
    _, tensorrt = gpu_installer(version)
    open_model(bundle, "tensorrt", precision)
    backbone, *heads = tensorrt._builds
    assert [(head["flags"], head["half"]) for head in heads] == [([], False)] * 2
    uses_flags = version == "10.3.0" and precision != "fp32"
    assert ("FP16" in backbone["flags"]) == uses_flags
    assert ("INT8" in backbone["flags"]) == (uses_flags and precision == "int8")
    assert backbone["half"] == (precision != "fp32" and not uses_flags)
    assert "TF32" not in backbone["flags"]


def test_engines_are_cached_until_stale_or_damaged(gpu_installer, bundle):
    def list_timing_cache_sizes(version="11.4.0", name="Fake GPU", failing=()):
        """Load the model, and return the timing cache size that each new build started with."""
        gpu, tensorrt = gpu_installer(version)
        gpu.name, gpu.failing = name, set(failing)
        load_model(bundle, "tensorrt")
        return [build["timings"] for build in tensorrt._builds]

    assert list_timing_cache_sizes() == [0, 1, 2]
    assert list_timing_cache_sizes() == []
    plan = next(get_engine_directory().glob("backbone-*.plan"))
    plan.write_bytes(plan.read_bytes()[:-1] + b"!")
    assert list_timing_cache_sizes() == [3]
    plan.unlink()
    assert list_timing_cache_sizes(failing=["set_timing_cache"]) == [0]
    assert (
        list_timing_cache_sizes(version="10.16.1")
        == list_timing_cache_sizes(name="Another GPU")
        == [0, 1, 2]
    )


def test_inputs_beyond_profile_build_larger_engine(gpu_installer, bundle):
    gpu, tensorrt = gpu_installer()
    model, rng = load_model(bundle, "tensorrt"), np.random.default_rng(0)
    support, classes = rng.normal(size=(1200, 128)).astype("f"), np.arange(1200) % 600
    gpu_head = PrototypeHead(model.encoder.head_weights, support, classes)
    cpu_head = PrototypeHead(load_model(bundle, "cpu").encoder.head_weights, support, classes)
    assert gpu_head.predict_probabilities(support[:130]) == pytest.approx(
        cpu_head.predict_probabilities(support[:130]), abs=1e-4
    )
    assert tensorrt._builds[-1]["profile"]["prototypes"][2][0] >= 600
    gpu.calls.clear()
    gpu_head.predict_probabilities(support[:1])
    # The support set's tables stay on the device.
    assert max(size for _, size in gpu.calls) < 600 * 128 * 4


def test_session_is_thread_safe_and_frees_resources(gpu_installer, bundle):
    gpu, _ = gpu_installer()
    images = [image[None] for image in create_sample_images(24)] * 20
    expected = list(map(open_model(bundle, "cpu", "fp32").encoder.embed_batch, images))
    model = open_model(bundle, "tensorrt", "fp32")
    with ThreadPoolExecutor(40) as pool:
        assert np.allclose(list(pool.map(model.encoder.embed_batch, images)), expected, atol=1e-4)
    del model
    gc.collect()
    assert not (gpu.memory or gpu.pinned or gpu.streams or gpu.graphs)


def test_batching_session_batches_queued_requests():
    batch_sizes, release = [], threading.Event()

    class BlockingSession:
        def run(self, arrays):
            batch_sizes.append(len(arrays["pixels"]))
            release.wait(30)
            return [arrays["pixels"] * 2]

    session = BatchingSession(BlockingSession())
    with ThreadPoolExecutor(20) as pool:
        results = pool.map(
            lambda value: session.run({"pixels": np.array([[value]])})[0].item(), range(20)
        )
        while len(session._queue) + sum(batch_sizes) < 20:
            release.wait(0.001)
        release.set()
        assert list(results) == list(range(0, 40, 2))
    assert sum(batch_sizes) == 20 and max(batch_sizes) == MAX_BATCH_SIZE


@pytest.mark.parametrize(
    "call",
    [
        *("parse", "build_serialized_network", "deserialize_cuda_engine", "set_input_shape"),
        *("create_execution_context", "set_tensor_address", "execute_async_v3", "cuMemAlloc"),
        *("cuMemAllocHost", "cuStreamCreate", "cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync"),
        *("cuStreamSynchronize", "cuGraphLaunch"),
    ],
)
def test_failed_call_raises_on_explicit_device_and_falls_back_on_auto(
    gpu_installer, bundle, call, caplog
):
    gpu, _ = gpu_installer()
    gpu.failing.add(call)
    with pytest.raises(DeviceError, match="not supported" if call == "parse" else call):
        load_model(bundle, "tensorrt")
    assert gpu.depth == 0
    caplog.clear()
    assert load_model(bundle).device == "cpu"
    assert "trying" in caplog.text


@pytest.mark.parametrize("call", ["cuStreamBeginCapture", "cuGraphInstantiate"])
def test_engine_runs_without_cuda_graphs_if_capture_fails(gpu_installer, bundle, call):
    gpu, _ = gpu_installer()
    gpu.failing.add(call)
    assert load_model(bundle, "tensorrt").precision == "int8"
    assert not gpu.count("cuGraphLaunch")


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda output: output * np.nan, "not finite"),
        (lambda output: np.roll(output, 1, axis=-1), "drifts"),
    ],
)
def test_inaccurate_engine_is_rejected_once_and_not_cached(
    gpu_installer, bundle, corrupt, cause, caplog
):
    _, tensorrt = gpu_installer()
    tensorrt._spoil = lambda outputs, build: [
        corrupt(output) if build["half"] else output for output in outputs
    ]
    assert load_model(bundle, "tensorrt").precision == "fp32"
    assert cause in caplog.text
    assert not list(get_engine_directory().glob("*-fp16-*.plan"))
    tensorrt._builds.clear()
    assert load_model(bundle, "tensorrt").precision == "fp32"
    assert not tensorrt._builds
    with pytest.raises(DeviceError, match=cause):
        fieldshot.build_engines(bundle.directory)
    tensorrt._spoil = lambda outputs, build: outputs
    assert fieldshot.build_engines(bundle.directory) == "int8"


@requires_shared_data
def test_detector_runs_on_gpu_and_falls_back_if_inaccurate(gpu_installer, bundle, dataset, caplog):
    frame = SHARED_DIRECTORY / "formats" / "trailcam" / "ocelot.jpg"

    def classify_frame(device):
        classifier = fieldshot.Classifier(
            dataset, model=bundle.directory, device=device, cache=False
        )
        return next(classifier.classify(frame))

    _, tensorrt = gpu_installer()
    assert classify_frame("tensorrt").box == pytest.approx(classify_frame("cpu").box, abs=0.02)
    expected = classify_frame("cpu").box

    # In the middle of a job, an inaccurate engine falls back to FP32, and with auto to the CPU.
    def corrupt_detector(is_affected):
        for plan in get_engine_directory().glob("finder-*.plan"):
            plan.unlink()
        tensorrt._spoil = lambda outputs, build: [
            output * 0.8 if output.ndim == 4 and is_affected(build) else output
            for output in outputs
        ]

    corrupt_detector(lambda build: build["half"])
    assert classify_frame("tensorrt").box == expected
    assert "finder.onnx in fp16 on TensorRT drifts" in caplog.text
    corrupt_detector(lambda build: True)
    with pytest.raises(DeviceError, match=r"finder\.onnx in fp32 on TensorRT drifts"):
        classify_frame("tensorrt")
    assert classify_frame("auto").box == expected
    assert "finder.onnx runs on the CPU" in caplog.text


@pytest.mark.parametrize("call", ["Builder", "Runtime"])
def test_driver_mismatch_is_reported_and_not_recorded_as_build_failure(
    gpu_installer, bundle, call, caplog
):
    gpu, _ = gpu_installer()
    gpu.failing.add(call)
    assert load_model(bundle).device == "cpu"
    assert caplog.text.count("tensorrt-cu12") == 1
    if call == "Builder":
        assert (
            "tensorrt-cu12" in fieldshot.describe(model=bundle.directory)["back ends"]["tensorrt"]
        )
    gpu.failing.clear()
    assert load_model(bundle).precision == "int8"


def test_failed_or_crashed_build_is_not_retried_on_every_start(gpu_installer, bundle, monkeypatch):
    gpu, _ = gpu_installer()
    gpu.failing.add("build_serialized_network")
    for _ in range(2):
        assert load_model(bundle).device == "cpu"
    assert gpu.count("build_serialized_network") == 3
    shutil.rmtree(get_engine_directory())

    def simulate_crash(*_):
        """Copy the engine directory as a killed process would leave it, and exit with its path."""
        snapshot = get_engine_directory().with_name("snapshot")
        shutil.copytree(get_engine_directory(), snapshot)
        raise SystemExit(snapshot)

    with monkeypatch.context() as patch:
        patch.setattr("fieldshot.export.engines.store.build_plan", simulate_crash)
        for _ in range(2):
            with pytest.raises(SystemExit) as crash:
                load_model(bundle)
            shutil.rmtree(get_engine_directory())
            crash.value.code.rename(get_engine_directory())
    gpu.failing.clear()
    assert load_model(bundle).precision == "fp16"
    assert fieldshot.build_engines(bundle.directory) == load_model(bundle).precision == "int8"


def test_check_backend_continues_after_inaccurate_graph(gpu_installer, bundle):
    _, tensorrt = gpu_installer()
    tensorrt._spoil = lambda outputs, build: [
        output[..., ::-1] if output.ndim == 4 else output for output in outputs
    ]
    results = check_backend(bundle, "tensorrt", "fp16", 0.01)
    assert {result.graph: (result.passed, bool(result.per_second)) for result in results} == {
        "backbone.onnx": (True, True),
        "router.onnx": (True, True),
        "finder.onnx": (False, False),
    }


def test_inaccurate_head_is_rejected(gpu_installer, bundle):
    _, tensorrt = gpu_installer()
    tensorrt._spoil = lambda outputs, build: [
        output * 0.7 if "shares" in build["profile"] else output for output in outputs
    ]
    with pytest.raises(DeviceError, match="the layers on TensorRT drifts"):
        load_model(bundle, "tensorrt")


def test_export_info_and_bench_use_gpu(gpu_installer, bundle, tmp_path, monkeypatch, caplog):
    gpu_installer()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger("fieldshot"), "handlers", [])
    assert CliRunner().invoke(main, ["export", "--trt", "--model", bundle.directory]).exit_code == 0
    assert caplog.text.count("decisions the same") == 3
    assert all(f"Checked {name}.onnx in fp16" in caplog.text for name in ("router", "finder"))
    assert [path.name for path in tmp_path.iterdir()] == ["engines"]
    assert (
        "11.4.0 on Fake GPU" in fieldshot.describe(model=bundle.directory)["back ends"]["tensorrt"]
    )
    gc.collect()
    assert benchmark_backend(bundle.directory, "tensorrt", "fp16", 0.05).gpu_mb > 0


def test_unsupported_tensorrt_version_is_reported(gpu_installer, bundle):
    gpu_installer("8.6.2")
    with pytest.raises(DeviceError, match=r"8\.6\.2 is older than 10\.3"):
        load_model(bundle, "tensorrt")
