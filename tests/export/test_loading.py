"""Building, exporting and verifying the default bundle."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import safetensors.numpy

from fieldshot.export.default.builder import build_backbone_graph
from fieldshot.export.default.dinov2 import resample_patch_grid
from fieldshot.export.default.pretrained import DINOV2, MOBILENET
from fieldshot.export.graph import CpuGraphBuilder
from fieldshot.runtime.models.bundle import CPU_BACKBONE, DETECTOR, PROBE, write_bundle
from tests.helpers import build_cli_command, is_correct, run_classify, run_cli, run_failing_cli


def test_concurrent_first_runs_build_default_bundle_once(support, query, tmp_path, monkeypatch):
    monkeypatch.setenv("FIELDSHOT_CACHE", str(tmp_path / "cache"))
    older, newer = (
        tmp_path / "cache" / "models" / name for name in ("default-2-best", "default-99")
    )
    for directory in (older, newer):
        directory.mkdir(parents=True)
    arguments = build_cli_command("classify", "--support", support, "--query", query)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    processes = [subprocess.Popen(arguments, text=True, **pipes) for _ in range(2)]
    outputs, messages = zip(*(process.communicate() for process in processes), strict=True)
    assert [process.returncode for process in processes] == [0, 0]
    assert outputs[0] == outputs[1]
    assert "".join(messages).count("Building the default model") == 1
    assert newer.exists() and not older.exists()

    next((tmp_path / "cache").glob(f"models/*/{CPU_BACKBONE}")).write_text("damaged")
    for optimized in (tmp_path / "cache").glob("models/optimized-*.onnx"):
        optimized.write_bytes(optimized.read_bytes()[:-9999] + bytes(9999))
    assert (
        run_cli("classify", "--support", support, "--query", query, "--no-cache").stdout
        == outputs[0]
    )

    next((tmp_path / "cache").glob(f"models/*/{DETECTOR}")).write_text("damaged")
    result = run_cli(
        "classify", "--support", support, "--query", query, "--find", "always", status=2
    )
    assert "it will be rebuilt" in result.stderr
    assert "not built yet" in run_cli("info").stdout


def test_offline_first_run_suggests_model_option(support, query, tmp_path):
    offline = {
        "FIELDSHOT_CACHE": tmp_path / "a",
        "HF_HUB_CACHE": tmp_path / "b",
        "HF_HUB_OFFLINE": 1,
    }
    result = run_cli("classify", "--support", support, "--query", query, status=2, **offline)
    assert "--model" in result.stderr.splitlines()[-1]
    assert "not built yet" in run_cli("info", **offline).stdout


def test_exported_bundle_is_self_contained(support, query, tmp_path):
    assert "fieldshot-model" in run_cli("export", cwd=tmp_path).stderr
    bundle = shutil.move(tmp_path / "fieldshot-model", tmp_path / "moved")
    offline_environment = {"FIELDSHOT_CACHE": tmp_path / "empty", "HF_HUB_OFFLINE": 1}
    assert run_classify(support, query, "--model", bundle, **offline_environment) == run_classify(
        support, query
    )
    (bundle / "head.onnx").write_text("damaged")
    assert "head.onnx" in run_failing_cli("info", "--model", bundle)


def test_support_file_works_in_every_precision(support, query, tmp_path):
    run_cli("enroll", "--support", support, "--out", tmp_path / "birds")
    run_cli("export", "--precision", "fp32", "--out", tmp_path / "fp32")
    description = json.loads(
        run_cli(
            "info", "--model", tmp_path / "fp32", "--support", tmp_path / "birds", "--json"
        ).stdout
    )
    assert description["model"]["precision here"] == "fp32"
    assert description["model"]["embedding space"] == description["support"]["embedding space"]
    assert all(
        map(is_correct, run_classify(tmp_path / "birds", query, "--model", tmp_path / "fp32"))
    )


def test_export_overwrites_only_bundles(support, tmp_path):
    assert "not a bundle" in run_failing_cli("export", "--out", support, "--overwrite")
    run_cli("export", "--out", tmp_path / "model")
    assert "already exists" in run_failing_cli("export", "--out", tmp_path / "model")
    run_cli("export", "--out", tmp_path / "model", "--overwrite")
    (tmp_path / "model" / "notes.txt").touch()
    assert "notes.txt" in run_failing_cli("export", "--out", tmp_path / "model", "--overwrite")


@pytest.fixture
def files(model):
    return {name: model.bundle.read_file(name) for name in model.bundle.manifest.files}


def test_inaccurate_int8_falls_back_to_fp32(model, files, tmp_path):
    # A graph that prunes nearly everything simulates a processor with faulty INT8 kernels.
    weights = resample_patch_grid(DINOV2.load_weights(), 224, 16)
    files[CPU_BACKBONE] = build_backbone_graph(
        CpuGraphBuilder(), weights, MOBILENET.load_weights(), {0: 2}
    )
    write_bundle(tmp_path / "model", model.bundle.manifest, files)
    result = run_cli("info", "--model", tmp_path / "model")
    assert "precision here: fp32" in result.stdout
    assert "inaccurate" in result.stderr


def test_bundle_with_wrong_probe_embedding_is_rejected(model, files, tmp_path):
    probe = safetensors.numpy.load(files[PROBE])
    files[PROBE] = safetensors.numpy.save({**probe, "embedding": np.roll(probe["embedding"], 1)})
    write_bundle(tmp_path / "model", model.bundle.manifest, files)
    assert "wrong results" in run_cli("info", "--model", tmp_path / "model", status=2).stderr
