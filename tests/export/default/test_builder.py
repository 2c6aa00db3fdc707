"""The default bundle's graphs, compared with timm and with the training code."""

import numpy as np
import onnx
import pytest
import timm
import torch
from onnx import TensorProto, helper, numpy_helper
from timm.models.vision_transformer import checkpoint_filter_fn

from fieldshot.calib.synthetic_images import SPECIES, draw_bird
from fieldshot.export.default.builder import (
    PATCH_SIZE,
    PATCH_TOKENS_AFTER_BLOCK,
    build_backbone_graph,
)
from fieldshot.export.default.dinov2 import resample_patch_grid
from fieldshot.export.default.lora import merge_lora
from fieldshot.export.default.pretrained import DINOV2, MOBILENET
from fieldshot.export.default.token_merging import merge_tokens
from fieldshot.export.graph import GraphBuilder
from fieldshot.runtime.backends.onnx_runtime import OnnxSession
from fieldshot.runtime.base.arrays import normalize_rows
from fieldshot.runtime.media.inputs import load_photo
from fieldshot.runtime.models.bundle import BACKBONE, CPU_BACKBONE, HEAD
from fieldshot.train.default.student import LoraTransformer
from fieldshot.train.tracing.metric_head import trace_metric_head

PIXELS = np.stack([load_photo(draw_bird(label, 7), 224) for label in SPECIES])


def convert_to_tensors(weights):
    return {name: torch.tensor(array) for name, array in weights.items()}


def test_backbone_graph_matches_timm_without_token_merging():
    transformer = timm.create_model("vit_small_patch14_dinov2", img_size=224).eval()
    transformer.load_state_dict(
        checkpoint_filter_fn(convert_to_tensors(DINOV2.load_weights()), transformer)
    )
    mobilenet = timm.create_model("mobilenetv3_large_100").eval()
    mobilenet.load_state_dict(convert_to_tensors(MOBILENET.load_weights()))
    mobilenet.reset_classifier(0)
    normalized = (PIXELS / 255 - timm.data.IMAGENET_DEFAULT_MEAN) / timm.data.IMAGENET_DEFAULT_STD
    images = torch.tensor(normalized).float().permute(0, 3, 1, 2)
    with torch.no_grad():
        expected = np.hstack(
            [normalize_rows(network(images).numpy()) for network in (transformer, mobilenet)]
        )
    graph = build_backbone_graph(
        GraphBuilder(),
        resample_patch_grid(DINOV2.load_weights(), 224, 14),
        MOBILENET.load_weights(),
        {},
    )
    assert np.abs(OnnxSession(graph).run({"pixels": PIXELS})[0] - expected).max() < 1e-4


def test_backbone_graph_matches_distillation_student():
    torch.manual_seed(0)
    student = LoraTransformer(
        DINOV2.load_weights(), PATCH_SIZE, PATCH_TOKENS_AFTER_BLOCK, rank=2
    ).requires_grad_(False)
    without_lora = student(torch.tensor(PIXELS)).numpy()
    for name, factor in student.named_parameters():
        if name.endswith(".up"):
            factor.normal_(std=0.05)
    expected = student(torch.tensor(PIXELS)).numpy()
    weights = merge_lora(
        resample_patch_grid(DINOV2.load_weights(), 224, PATCH_SIZE), student.export_lora_weights()
    )
    graph = build_backbone_graph(
        GraphBuilder(), weights, MOBILENET.load_weights(), PATCH_TOKENS_AFTER_BLOCK
    )
    actual = OnnxSession(graph).run({"pixels": PIXELS})[0][:, :384]
    assert np.median((actual * expected).sum(axis=1)) > 0.9999
    assert np.median((actual * without_lora).sum(axis=1)) < 0.99


def test_int8_backbone_is_close_to_batched_fp32(model):
    fp32_session = OnnxSession(model.bundle.read_file(BACKBONE))
    fp32_embeddings = fp32_session.run({"pixels": PIXELS})[0]
    assert fp32_embeddings[2] == pytest.approx(
        fp32_session.run({"pixels": PIXELS[2:3]})[0][0], abs=1e-5
    )
    assert model.precision == "int8"
    int8_embeddings = model.encoder.embed_batch(PIXELS)
    assert (normalize_rows(fp32_embeddings) * normalize_rows(int8_embeddings)).sum(
        axis=1
    ).min() > 0.95


def test_int8_weight_pairs_cannot_overflow_int16(model):
    graph = onnx.load_from_string(model.bundle.read_file(CPU_BACKBONE)).graph
    arrays = map(numpy_helper.to_array, graph.initializer)
    matrices = [array.astype(int) for array in arrays if array.dtype == np.int8 and array.ndim == 2]
    assert len(matrices) == 74
    assert max(255 * np.abs(matrix[0::2] + matrix[1::2]).max() for matrix in matrices) < 2**15


@pytest.mark.parametrize("name", [BACKBONE, HEAD])
def test_portable_graph_uses_only_standard_opset(model, name):
    graph = onnx.load_from_string(model.bundle.read_file(name))
    onnx.checker.check_model(graph, full_check=True)
    assert [(opset.domain, opset.version) for opset in graph.opset_import] == [("", 17)]


def test_merge_tokens_averages_similar_tokens_and_keeps_class_token():
    graph = GraphBuilder()
    tokens = np.array([[[1, 0], [1, 0], [3, 0.1], [0, 1], [0, 2]]])
    attention = np.broadcast_to([0.0, 0.4, 0.3, 0.2, 0.1], (1, 1, 5, 5))
    sizes = np.array([[[1.0, 1, 1, 3, 1]]])
    merged, _ = merge_tokens(graph, tokens, sizes, attention, token_count=5, kept_count=3)
    output = helper.make_tensor_value_info("merged", TensorProto.FLOAT, [1, 3, 2])
    (result,) = OnnxSession(graph.build_model([], merged, output).SerializeToString()).run({})
    assert result[0] == pytest.approx(np.array([[1, 0], [2, 0.05], [0, 1.25]]))


def test_shipped_head_matches_torch_head(model):
    rng = np.random.default_rng(0)
    shapes = {
        "queries": (3, 9),
        "centre": 9,
        "scale": 9,
        "directions": (9, 2),
        "prototypes": (5, 9),
        "offsets": 5,
    }
    inputs = {name: rng.normal(size=shape).astype("f") for name, shape in shapes.items()}
    expected = OnnxSession(trace_metric_head()).run(inputs)[0]
    assert model.head.run(inputs)[0] == pytest.approx(expected, abs=1e-5)
