from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
import torch
from PIL import Image

from fieldshot.calib.evaluation.camera_traps import LabelledFrame, read_labelled_frames
from fieldshot.calib.synthetic_images import draw_bird
from fieldshot.export import shipped
from fieldshot.export.default.detector import build_detector_graph
from fieldshot.export.default.mobilenet import fold_batch_norm
from fieldshot.export.default.pretrained import DINOV2, MOBILENET
from fieldshot.export.default.token_detector import build_token_detector_graph, build_token_graph
from fieldshot.export.graph import GraphBuilder
from fieldshot.runtime.backends.onnx_runtime import OnnxSession
from fieldshot.runtime.detection.decoding import (
    CHANNELS,
    DETECTOR_INPUT_SIZE,
    TOKEN_DETECTOR_INPUT_SIZE,
    decode_detections,
)
from fieldshot.runtime.media.discovery import find_classes
from fieldshot.runtime.models.manifest import DetectorSettings
from fieldshot.runtime.types import Detection
from fieldshot.train.default import confidence
from fieldshot.train.detector import fitting, scene_classifier
from fieldshot.train.detector.data.annotated import IGNORED_CATEGORY, AnnotatedImage
from fieldshot.train.detector.data.splits import TrainingData
from fieldshot.train.detector.data.teacher import select_trusted_frames
from fieldshot.train.detector.loss import compute_view_loss
from fieldshot.train.detector.network import DetectorNetwork, TokenHead
from tests.helpers import SHARED_DIRECTORY, requires_shared_data


def get_shapes(arrays):
    return {name: array.shape for name, array in arrays.items()}


def test_detector_graph_matches_torch_network():
    torch.manual_seed(0)
    weights = fold_batch_norm(MOBILENET.load_weights())
    network = DetectorNetwork(weights).eval()
    pixels = np.array(draw_bird("Pink Wader", 0).resize(DETECTOR_INPUT_SIZE))[None]
    with torch.no_grad():
        without_lora = network(torch.tensor(pixels)).numpy()
        for name, parameter in network.named_parameters():
            if name.endswith(".up"):
                parameter.normal_(std=0.05)
        expected = network(torch.tensor(pixels)).numpy()
    session = OnnxSession(build_detector_graph(weights, network.export_weights()))
    (actual,) = session.run({"pixels": pixels})
    assert np.abs(actual - expected).max() < 0.02 < np.abs(actual - without_lora).max()


def test_token_detector_graph_matches_torch_head():
    torch.manual_seed(0)
    weights, head = DINOV2.load_weights(), TokenHead()
    pixels = np.array(draw_bird("Pink Wader", 0).resize(TOKEN_DETECTOR_INPUT_SIZE))[None]
    (tokens,) = OnnxSession(build_token_graph(GraphBuilder(), weights)).run({"pixels": pixels})
    with torch.no_grad():
        head(torch.tensor(tokens))  # gives the batch norms statistics to fold
        expected = head.eval()(torch.tensor(tokens)).numpy()
    graph = build_token_detector_graph(GraphBuilder(), weights, head.export_weights())
    (actual,) = OnnxSession(graph).run({"pixels": pixels})
    assert np.abs(actual - expected).max() < 0.01 < expected[..., 0].std()


def test_teacher_boxes_are_dropped_if_weak_or_recurring():
    def create_frame(label, *subjects):
        return LabelledFrame(label, label, "site", subjects)

    bush, animal = (
        Detection("animal", 0.7, (0, 0, 0.2, 0.2)),
        Detection("animal", 0.9, (0.5, 0.5, 0.2, 0.2)),
    )
    frames = [
        create_frame("deer", animal, bush),
        create_frame("hare", bush),
        create_frame("boar", bush, Detection("animal", 0.3, (0.3, 0.1, 0.1, 0.1))),
        create_frame("blank"),
    ]
    assert select_trusted_frames(frames) == [create_frame("deer", animal), frames[-1]]


def test_uncertain_box_has_no_gradient():
    boxes, categories = np.array([[64.0, 64, 128, 128]]), np.array([IGNORED_CATEGORY])
    view = AnnotatedImage(
        Image.new("RGB", (256, 256)), boxes, categories, has_unboxed_subject=False
    )
    maps = torch.zeros(16, 16, CHANNELS, requires_grad=True)
    compute_view_loss(maps, view).backward()
    assert not maps.grad[4:8, 4:8].any()
    assert (maps.grad[12:, 12:, 0] > 0).all()


def test_minimizer_of_view_loss_decodes_to_true_boxes():
    boxes = np.array([[32.0, 48, 128, 112], [160, 16, 240, 200]])
    view = AnnotatedImage(
        Image.new("RGB", (256, 256)), boxes, np.array([0, 2]), has_unboxed_subject=False
    )
    maps = torch.zeros(16, 16, CHANNELS, requires_grad=True)
    optimizer = torch.optim.Adam([maps], 0.1)
    for _ in range(200):
        optimizer.zero_grad()
        compute_view_loss(maps, view).backward()
        optimizer.step()
    settings = DetectorSettings(min_proposal_logit=1)
    detections = sorted(
        (box, category_logits.argmax())
        for _, category_logits, box in decode_detections(maps.detach().numpy(), settings)
    )
    assert [category for _, category in detections] == [0, 2]
    expected = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]) / 256
    assert np.array([box for box, _ in detections]) == pytest.approx(expected, abs=0.02)


@requires_shared_data
def test_fitting_writes_every_detector_file_with_shipped_shapes(dataset, monkeypatch):
    monkeypatch.setattr(confidence, "_MLP_STEPS", 5)
    monkeypatch.setattr(fitting, "_MAX_CLOSE_UP_CLASSES", 2)
    monkeypatch.setattr(scene_classifier, "_SCENES_PER_TRAP_DATASET", 16)
    table = SHARED_DIRECTORY / "traps" / "caltech.csv"
    frames = [frame for frame in read_labelled_frames(table) if frame.subjects]
    trap_frames = []
    for label in ("deer", "coyote"):
        trap_frames += [frame for frame in frames if frame.label == label][:8]
    # Animals relabelled as people and vehicles substitute for general photos.
    general_frames = [
        replace(frame, label=category, subjects=(replace(frame.subjects[0], category=category),))
        for category, start in (("person", -24), ("vehicle", -28))
        for frame in frames[start::6]
    ]
    data = TrainingData(
        trap_datasets=[trap_frames, trap_frames[1:]],
        general_frames=general_frames,
        close_up_datasets=[find_classes(dataset)],
        unlabelled_close_ups=[],
        validation_datasets=[frames[:8]],
    )
    shipped_weights = map(shipped.load_arrays, (shipped.DETECTOR, shipped.TOKEN_DETECTOR))
    files = dict(
        [
            *fitting.fit_detector(data, steps=1),
            *fitting.fit_token_detector(data, view_count=2),
            fitting.fit_scene_layer(data),
            *fitting.fit_crop_models(data, *shipped_weights, 12),
        ]
    )
    assert len(files) == 6
    # The shipped network of the normal effort has fewer hidden units than a newly fitted one.
    files[shipped.BEST_CROP_CONFIDENCE_NET] = files.pop(shipped.CROP_CONFIDENCE_NET)
    for name, content in files.items():
        assert get_shapes(safetensors.numpy.load(content)) == get_shapes(shipped.load_arrays(name))
