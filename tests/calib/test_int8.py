"""INT8 calibration and FP16 conversion."""

import shutil

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import fieldshot
from fieldshot.calib.fp16 import convert_to_fp16
from fieldshot.calib.int8 import calibrate_int8
from fieldshot.export.graph import GraphBuilder
from fieldshot.runtime.models.bundle import BACKBONE, INT8_BACKBONE, open_bundle


@pytest.mark.parametrize("method", ["wpgn", "esmc"])
def test_int8_graph_is_symmetric_with_float_biases_and_is_loaded(small_bundles, dataset, method):
    model = onnx.load(small_bundles[method] / INT8_BACKBONE)
    onnx.checker.check_model(model, full_check=True)
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 17)]
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    qdq_nodes = [node for node in model.graph.node if node.op_type.endswith("uantizeLinear")]
    assert qdq_nodes
    for node in qdq_nodes:
        scale, zero_point = constants[node.input[1]], constants[node.input[2]]
        assert (scale > 0).all() and zero_point.dtype == np.int8 and not zero_point.any()
        assert node.input[0] in constants or scale.ndim == 0
    for node in model.graph.node:
        if node.op_type == "Conv" and len(node.input) == 3:
            assert constants[node.input[2]].dtype == np.float32
    assert (
        fieldshot.Classifier(dataset, model=small_bundles[method], device="cpu").precision == "int8"
    )


def test_calibrate_int8_excludes_sensitive_layer():
    rng, graph = np.random.default_rng(0), GraphBuilder()
    values = graph.add_node("Flatten", graph.add_node("Cast", "pixels", to=TensorProto.FLOAT))
    first = graph.add_node(
        "MatMul", graph.add_node("Sub", values, 128.0), rng.normal(size=(12, 12))
    )
    # One huge channel that the next layer ignores leaves the others no quantization levels.
    weight = rng.normal(size=(12, 12)) * (np.arange(12) > 0)[:, None]
    second = graph.add_node("MatMul", graph.add_node("Add", first, 1e6 * np.eye(1, 12)), weight)
    third = graph.add_node("MatMul", second, rng.normal(size=(12, 12)))
    pixels = helper.make_tensor_value_info("pixels", TensorProto.UINT8, ["batch", 2, 2, 3])
    model = graph.build_model(
        [pixels],
        third,
        helper.make_tensor_value_info("embeddings", TensorProto.FLOAT, ["batch", 12]),
    )
    photos = list(rng.integers(0, 256, (20, 2, 2, 3), np.uint8))
    assert calibrate_int8(model.SerializeToString(), photos)[1] == [second.split(":")[0]]


def test_export_rejects_too_few_distinct_calibration_photos(small_bundles, dataset, tmp_path):
    for index in range(30):
        shutil.copy(dataset / "owl" / "0.png", tmp_path / f"{index}.png")
    with pytest.raises(fieldshot.FieldshotError, match="16 different photos"):
        fieldshot.export_model(tmp_path / "out", model=small_bundles["esmc"], calib=tmp_path)


def test_export_writes_nothing_if_parity_check_fails(small_bundles, tmp_path, monkeypatch):
    def negate_largest_weight(graph):
        model = onnx.load_from_string(graph)
        weight = max(model.graph.initializer, key=lambda tensor: len(tensor.raw_data))
        weight.raw_data = (-numpy_helper.to_array(weight)).tobytes()
        return model.SerializeToString()

    monkeypatch.setattr("fieldshot.calib.fp16.convert_to_fp16", negate_largest_weight)
    with pytest.raises(fieldshot.FieldshotError, match="drifts"):
        fieldshot.export_model(tmp_path / "out", model=small_bundles["esmc"], precision="fp16")
    assert not (tmp_path / "out").exists()


def test_convert_to_fp16_keeps_softmax_norms_and_outputs_in_fp32(small_bundles, model):
    for bundle in (model.bundle, open_bundle(small_bundles["wpgn"])):
        graph = onnx.load_from_string(convert_to_fp16(bundle.get_verified_path(BACKBONE)))
        onnx.checker.check_model(graph, full_check=True)
        fp16_ops = {node.op_type for node in graph.graph.node if node.input[0].endswith(".fp16")}
        assert "Conv" in fp16_ops
        assert not fp16_ops & {"Softmax", "LayerNormalization", "ReduceL2", "TopK", "ArgMax"}
        assert graph.graph.output[0].type.tensor_type.elem_type == TensorProto.FLOAT
