"""The engine builder on TensorRT-RTX, which can build engines without a GPU but not run them."""

import pytest
from onnx import TensorProto, helper

import fieldshot
from fieldshot.calib.fp16 import find_fp16_nodes
from fieldshot.calib.graph_editing import load_graph
from fieldshot.export.engines.builder import build_plan
from fieldshot.export.engines.sessions import get_initial_profile
from fieldshot.export.graph import GraphBuilder
from fieldshot.export.loading import use_bundle
from fieldshot.runtime.backends.tensorrt import wrap_tensorrt
from fieldshot.runtime.base.errors import DeviceError
from fieldshot.runtime.models.bundle import (
    BEST_BACKBONE,
    CPU_BACKBONE,
    CROP_BACKBONE,
    DETECTOR,
    FP16_BACKBONE,
    HIGH_RESOLUTION_BACKBONE,
    INT8_BACKBONE,
    SCENE_CLASSIFIER,
    TOKEN_DETECTOR,
    open_bundle,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*Timing cache operations are no-ops")


@pytest.fixture(scope="module")
def tensorrt():
    return wrap_tensorrt(pytest.importorskip("tensorrt_rtx"))


def build_bundle_plan(tensorrt, bundle, graph_name, precision):
    profile = get_initial_profile(bundle, graph_name)
    return build_plan(tensorrt, bundle.get_verified_path(graph_name), precision, profile)[0]


def list_fp32_op_types(graph_path):
    """Return the operator types of an INT8 graph's nodes that run in neither INT8 nor FP16."""
    model = load_graph(graph_path)
    fp16_names = find_fp16_nodes(model)
    nodes = model.graph.node
    dequantized = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    return [
        node.op_type
        for node in nodes
        if node.name not in fp16_names and dequantized.isdisjoint(node.input)
    ]


@pytest.mark.parametrize("name", ["default", "wpgn", "esmc"])
def test_every_gpu_graph_builds(tensorrt, small_bundles, drawings, tmp_path, name):
    directory = small_bundles.get(name) or fieldshot.export_model(tmp_path / "m", calib=drawings)
    bundle, plan_sizes = open_bundle(directory), {}
    for precision in ("fp32", "fp16", "int8"):
        graph_name = bundle.select_backbone_file("tensorrt", precision)
        plan_sizes[precision] = len(build_bundle_plan(tensorrt, bundle, graph_name, precision))
        assert not [message for message in tensorrt.messages if "profile" in message.lower()]
    assert name == "esmc" or max(plan_sizes["int8"], plan_sizes["fp16"]) < 0.8 * plan_sizes["fp32"]
    assert {DETECTOR, SCENE_CLASSIFIER} < bundle.manifest.files.keys()
    fp16_graphs = [DETECTOR, SCENE_CLASSIFIER, CROP_BACKBONE, HIGH_RESOLUTION_BACKBONE]
    fp16_graphs.append(TOKEN_DETECTOR)
    for file_name in bundle.manifest.files:
        is_encoder = file_name.startswith("backbone") or ".cpu." in file_name
        if file_name.endswith(".onnx") and not is_encoder and file_name not in fp16_graphs:
            assert build_bundle_plan(tensorrt, bundle, file_name, "fp32")
    if name == "default":
        # Between the INT8 layers, attention and GELU run in FP16.
        op_types = list_fp32_op_types(bundle.get_verified_path(INT8_BACKBONE))
        assert (op_types.count("Erf"), op_types.count("MatMul")) == (0, 2)
        # The other bundles have the same detector graphs, so these are built only once.
        for graph_name in fp16_graphs:
            assert build_bundle_plan(tensorrt, bundle, graph_name, "fp16")


def test_best_effort_graph_builds(tensorrt):
    bundle = use_bundle(None, lambda opened_bundle: opened_bundle, "best")
    assert build_bundle_plan(tensorrt, bundle, BEST_BACKBONE, "fp16")


def test_stored_fp16_graph_builds(tensorrt, small_bundles, tmp_path):
    source = small_bundles["esmc"]
    bundle = open_bundle(fieldshot.export_model(tmp_path / "m", model=source, precision="fp16"))
    assert INT8_BACKBONE not in bundle.manifest.files
    assert build_bundle_plan(tensorrt, bundle, FP16_BACKBONE, "fp32")


def test_build_plan_rejects_hard_coded_batch_size(tensorrt, tmp_path):
    graph = GraphBuilder()
    result = graph.add_node("Relu", graph.add_node("Reshape", "input", [8, 2, 2]))
    model = graph.build_model(
        [helper.make_tensor_value_info("input", TensorProto.FLOAT, ["batch", 4])],
        result,
        helper.make_tensor_value_info("output", TensorProto.FLOAT, None),
    )
    graph_path = tmp_path / "graph.onnx"
    graph_path.write_bytes(model.SerializeToString())
    with pytest.raises(DeviceError, match="every size"):
        build_plan(tensorrt, graph_path, "fp32", {"batch": (1, 8, 16)})


def test_build_plan_names_unsupported_operator(tensorrt, model):
    graph_path = model.bundle.get_verified_path(CPU_BACKBONE)
    with pytest.raises(DeviceError, match="DynamicQuantizeMatMul"):
        build_plan(tensorrt, graph_path, "fp32", {"batch": (1, 1, 1)})
