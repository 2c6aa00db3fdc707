"""The parity checks must reject an engine that gives wrong outputs."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from fieldshot.calib.graph_parity import check_graph_parity
from fieldshot.calib.parity import Fp32Reference
from fieldshot.runtime.backends.onnx_runtime import OnnxSession
from fieldshot.runtime.base.errors import DeviceError
from fieldshot.runtime.models.bundle import CROP_BACKBONE, DETECTOR, SCENE_CLASSIFIER, open_bundle


def corrupt_outputs(session, corrupt):
    return SimpleNamespace(run=lambda arrays: list(map(corrupt, session.run(arrays))))


def test_check_parity_runs_graph_layers_for_confident_queries(small_bundles):
    bundle = open_bundle(small_bundles["wpgn"])
    settings = replace(bundle.manifest.head, refine_below=0)
    manifest = bundle.manifest.replace_head("image", settings=settings)
    assert manifest.head.refine_below == 0
    reference = Fp32Reference(replace(bundle, manifest=manifest))
    faulty_model = replace(
        reference.model,
        layers=corrupt_outputs(reference.model.layers, lambda output: output * np.nan),
    )
    with pytest.raises(DeviceError, match="not finite"):
        reference.check_parity(faulty_model, "the layers")


@pytest.mark.parametrize(
    ("name", "corrupt"),
    [
        (SCENE_CLASSIFIER, lambda output: -output),
        (DETECTOR, lambda output: np.minimum(output, [-2, *[99] * 7])),
        (DETECTOR, lambda output: output + np.array([0] * 4 + [0.5] * 4)),
        (CROP_BACKBONE, lambda output: output[::-1]),
    ],
)
def test_check_graph_parity_rejects_errors_that_affect_results(model, name, corrupt):
    faulty_session = corrupt_outputs(OnnxSession(model.bundle.get_verified_path(name)), corrupt)
    with pytest.raises(DeviceError, match="drifts"):
        check_graph_parity(model.bundle, name, "fp16", name, faulty_session)


def test_check_graph_parity_rejects_nan_outputs(model):
    faulty_session = corrupt_outputs(
        OnnxSession(model.bundle.get_verified_path(DETECTOR)), lambda output: output * np.nan
    )
    with pytest.raises(DeviceError, match="not finite"):
        check_graph_parity(model.bundle, DETECTOR, "fp16", DETECTOR, faulty_session)
