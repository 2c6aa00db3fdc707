"""A fingerprint of this machine's arithmetic and decoders.

It runs no fieldshot code. If it did, a fault there would change the fingerprint and so switch off
the strict comparison that should catch it.
"""

import hashlib
import platform
from importlib import metadata

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

_DECODER_PACKAGES = ("av", "pillow", "pillow-heif", "rawpy")
_CONTRIB_DOMAIN = "com.microsoft"
_WIDTH = 96


def compute_fingerprint() -> dict[str, str]:
    """Return the architecture, the libraries' versions and a hash of ONNX Runtime's results."""
    return {
        "architecture": platform.machine(),
        "kernels": hashlib.sha256(_run_kernels()).hexdigest()[:16],
        "onnxruntime": onnxruntime.__version__,
        **{package: metadata.version(package) for package in _DECODER_PACKAGES},
    }


def _run_kernels() -> bytes:
    """Run the encoders' kinds of operator on fixed inputs, and return every output's bytes."""
    rng = np.random.RandomState(0)  # Unlike a Generator's, its stream is stable across releases.
    constants = {
        "kernel": rng.randn(_WIDTH, _WIDTH, 3, 3).astype(np.float32) / 30,
        "matrix": rng.randn(_WIDTH, _WIDTH).astype(np.float32) / 10,
        # The full INT8 range, which saturates on processors without VNNI.
        "quantized": rng.randint(-127, 128, (_WIDTH, _WIDTH)).astype(np.int8),
        "scale": np.full(_WIDTH, 1e-3, np.float32),
    }
    nodes = [
        helper.make_node("Conv", ["input", "kernel"], ["conv"], pads=[1] * 4),
        helper.make_node("LayerNormalization", ["conv", "scale"], ["norm"]),
        helper.make_node("MatMul", ["conv", "matrix"], ["product"]),
        helper.make_node("Softmax", ["product"], ["softmax"]),
        helper.make_node("FastGelu", ["product"], ["gelu"], domain=_CONTRIB_DOMAIN),
        helper.make_node(
            "DynamicQuantizeMatMul",
            ["gelu", "quantized", "scale"],
            ["int8"],
            domain=_CONTRIB_DOMAIN,
        ),
    ]
    shape = (1, _WIDTH, 4, _WIDTH)
    graph = helper.make_graph(
        nodes,
        "fingerprint",
        [helper.make_tensor_value_info("input", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(node.output[0], TensorProto.FLOAT, shape) for node in nodes],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(_CONTRIB_DOMAIN, 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    outputs = session.run(None, {"input": rng.randn(*shape).astype(np.float32)})
    return b"".join(output.tobytes() for output in outputs)
