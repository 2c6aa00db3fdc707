import re

import numpy as np
import onnxruntime
import safetensors.numpy

from fieldshot.export import shipped
from fieldshot.runtime.base.arrays import normalize_rows
from fieldshot.runtime.heads.calibration.network import ConfidenceNet
from fieldshot.runtime.media.discovery import find_photos
from fieldshot.train.default import confidence, distill
from fieldshot.train.default.__main__ import fit_part
from fieldshot.train.default.datasets import EmbeddedClass


def get_shapes(arrays):
    return {name: array.shape for name, array in arrays.items()}


def get_input_names(graph):
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    return [graph_input.name for graph_input in session.get_inputs()]


def test_fit_part_writes_every_close_up_file_with_shipped_shapes(monkeypatch):
    monkeypatch.setattr(confidence, "_MLP_STEPS", 20)
    monkeypatch.setattr("fieldshot.train.default.__main__._FOLD_COUNT", 2)
    rng = np.random.default_rng(0)

    def sample_embeddings(first_width):
        blocks = (
            rng.normal(size=width) + 3 * rng.normal(size=(12, width))
            for width in (first_width, 1280)
        )
        return np.hstack(list(map(normalize_rows, blocks))).astype("f")

    files = {}
    for part, width in (("head", 384), ("best", 768), ("layers", 384)):
        classes = [
            EmbeddedClass(index // 24, str(index), sample_embeddings(width)) for index in range(48)
        ]
        files.update(fit_part(part, classes, episode_count=12, steps=2))
    shipped_names = {path.name for path in shipped.DIRECTORY.glob("[!_]*.*")}
    detector_names = {
        name for name in shipped_names if re.search("finder|token|router|verifier|field", name)
    }
    assert {*files, shipped.HEAD, shipped.LORA} == shipped_names - detector_names
    assert max(len(shipped.read_file(name)) for name in shipped_names) < 3e6
    for name in (shipped.CONFIDENCE_NET, shipped.BEST_CONFIDENCE_NET):
        actual = ConfidenceNet.from_bytes(files[name])
        expected = ConfidenceNet.from_bytes(shipped.read_file(name))
        assert get_shapes(vars(actual)) == get_shapes(vars(expected))
    for name in ("wpgn.onnx", "esmc.onnx"):
        assert get_input_names(files[name]) == get_input_names(shipped.read_file(name))


def test_distill_lora_returns_nonzero_weights_with_shipped_shapes(dataset, monkeypatch):
    monkeypatch.setattr(distill, "_BATCH_SIZE", 1)
    paths = find_photos(dataset)
    weights = distill.distill_lora(distill.sample_views([paths], paths[:3]), steps=1)
    expected = safetensors.numpy.load(shipped.read_file(shipped.LORA))
    assert get_shapes(weights) == get_shapes(expected)
    assert weights["blocks.0.attn.qkv.up"].any()
