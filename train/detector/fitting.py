"""The steps that fit the detectors and the models around them, each yielding shipped files."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

import numpy as np
import safetensors.numpy
import torch
from threadpoolctl import threadpool_limits

from fieldshot.calib.evaluation.datasets import PathsByClass
from fieldshot.export import shipped
from fieldshot.export.default.crop_encoder import build_dinov2_graph
from fieldshot.export.default.detector import build_detector_graph
from fieldshot.export.default.manifest import IMAGE_SIZE
from fieldshot.export.default.mobilenet import fold_batch_norm
from fieldshot.export.default.pretrained import DINOV2, DINOV2_BASE, MOBILENET
from fieldshot.export.default.token_detector import build_token_detector_graph, build_token_graph
from fieldshot.export.graph import CpuGraphBuilder, Weights
from fieldshot.runtime.backends.onnx_runtime import OnnxSession
from fieldshot.train.detector.crop_head import (
    build_crop_dataset,
    fit_crop_adapter,
    fit_crop_confidence_net,
)
from fieldshot.train.detector.crops import (
    BACKGROUND_CATEGORY,
    CropSessions,
    EmbeddedCrop,
    embed_close_ups,
    embed_general_crops,
    embed_partial_subjects,
    embed_trap_crops,
)
from fieldshot.train.detector.data.pasting import AnimalPaster
from fieldshot.train.detector.data.splits import TrainingData
from fieldshot.train.detector.network import DetectorNetwork, TokenHead
from fieldshot.train.detector.rescorer import fit_rescorer
from fieldshot.train.detector.scene_classifier import fit_scene_classifier
from fieldshot.train.detector.training import compute_token_views, train_detector, train_token_head

# A shipped file's name and content.
ShippedFile = tuple[str, bytes]

_TOKEN_HEAD_EPOCHS = 8
# Limits for each data set of close-ups.
_MAX_CLOSE_UP_CLASSES = 22
_MAX_PHOTOS_PER_CLOSE_UP_CLASS = 9
_MAX_SCENE_CLASSIFIER_PHOTOS = 1200
# The encoder of the effort "best" is slow, so it embeds this fraction of the non-trap photos.
_BEST_EFFORT_FRACTION = 0.4


def fit_detector(data: TrainingData, steps: int) -> Iterator[ShippedFile]:
    """Train the detector, and yield its weights every 100 steps and at the end."""
    torch.manual_seed(0)
    network = DetectorNetwork(fold_batch_norm(MOBILENET.load_weights()))
    for _ in train_detector(network, data.create_sampler(), steps):
        yield shipped.DETECTOR, safetensors.numpy.save(network.export_weights())


def fit_token_detector(data: TrainingData, view_count: int) -> Iterator[ShippedFile]:
    """Train the token detector's head on `view_count` views, yielding as `fit_detector` does."""
    session = OnnxSession(build_token_graph(CpuGraphBuilder(), DINOV2.load_weights()))
    views = list(compute_token_views(session, data.create_sampler(), view_count))
    torch.manual_seed(0)
    head = TokenHead()
    for _ in train_token_head(head, views, _TOKEN_HEAD_EPOCHS):
        yield shipped.TOKEN_DETECTOR, safetensors.numpy.save(head.export_weights())


def fit_scene_layer(data: TrainingData) -> ShippedFile:
    """Return the scene classifier's linear layer."""
    rng = np.random.default_rng(0)
    close_up_paths = [list(chain(*classes.values())) for classes in data.close_up_datasets]
    sampled_close_ups = [
        str(path)
        for paths in (*close_up_paths, data.unlabelled_close_ups)
        for path in rng.permutation(paths)[:_MAX_SCENE_CLASSIFIER_PHOTOS]
    ]
    weights = fit_scene_classifier(
        fold_batch_norm(MOBILENET.load_weights()),
        data.trap_datasets,
        data.general_frames,
        sampled_close_ups,
        AnimalPaster([*data.trap_datasets, data.general_frames], data.cutouts),
    )
    return shipped.SCENE_CLASSIFIER, safetensors.numpy.save(weights)


def fit_crop_models(
    data: TrainingData, detector_weights: Weights, token_weights: Weights, episode_count: int
) -> Iterator[ShippedFile]:
    """Yield the rescorer and the crop head, which are fitted to the trained detectors' boxes."""
    encoder_weights = DINOV2.load_weights()
    sessions = create_sessions(detector_weights, encoder_weights)
    trap_crops = [embed_trap_crops(sessions, frames) for frames in data.trap_datasets]
    general_crops = embed_general_crops(sessions, data.general_frames)
    partial_crops = embed_partial_subjects(sessions, data.general_frames)
    crops = list(chain(*trap_crops, general_crops, partial_crops))
    token_graph = build_token_detector_graph(CpuGraphBuilder(), encoder_weights, token_weights)
    rescorer = fit_rescorer(crops, sessions, OnnxSession(token_graph), data.validation_datasets)
    yield shipped.RESCORER, rescorer.to_bytes()

    adapter, confidence_net = _fit_crop_head(
        sessions, trap_crops, general_crops, data.close_up_datasets, episode_count
    )
    yield shipped.CROP_ADAPTER, adapter
    yield shipped.CROP_CONFIDENCE_NET, confidence_net


def fit_best_effort_head(
    data: TrainingData, detector_weights: Weights, episode_count: int
) -> Iterator[ShippedFile]:
    """Yield each file of the crop head for the effort "best"."""
    sessions = create_sessions(detector_weights, DINOV2_BASE.load_weights())
    trap_crops = [embed_trap_crops(sessions, frames) for frames in data.trap_datasets]
    general_crops = embed_general_crops(sessions, data.general_frames, _BEST_EFFORT_FRACTION)
    class_count = int(_BEST_EFFORT_FRACTION * _MAX_CLOSE_UP_CLASSES)
    close_ups = [dict(islice(classes.items(), class_count)) for classes in data.close_up_datasets]
    adapter, confidence_net = _fit_crop_head(
        sessions, trap_crops, general_crops, close_ups, episode_count
    )
    yield shipped.BEST_CROP_ADAPTER, adapter
    yield shipped.BEST_CROP_CONFIDENCE_NET, confidence_net


def create_sessions(detector_weights: Weights, encoder_weights: Weights) -> CropSessions:
    """Return CPU sessions of the detector, and of DINOv2 with `encoder_weights`."""
    mobilenet_weights = fold_batch_norm(MOBILENET.load_weights())
    return CropSessions(
        detector=OnnxSession(build_detector_graph(mobilenet_weights, detector_weights)),
        encoder=OnnxSession(build_dinov2_graph(CpuGraphBuilder(), encoder_weights, IMAGE_SIZE, {})),
    )


def _fit_crop_head(
    sessions: CropSessions,
    trap_crops: list[list[EmbeddedCrop]],
    general_crops: list[EmbeddedCrop],
    close_up_datasets: Sequence[PathsByClass],
    episode_count: int,
) -> tuple[bytes, bytes]:
    """Return the serialized adapter and confidence network."""
    candidates = [build_crop_dataset(crops, "trap") for crops in trap_crops]
    candidates.append(build_crop_dataset(general_crops, "general"))
    for classes in close_up_datasets:
        subset = {
            label: paths[:_MAX_PHOTOS_PER_CLOSE_UP_CLASS]
            for label, paths in islice(classes.items(), _MAX_CLOSE_UP_CLASSES)
        }
        candidates.append(build_crop_dataset(embed_close_ups(sessions, subset), "close-up"))
    datasets = [dataset for dataset in candidates if dataset]
    backgrounds = np.stack(
        [
            crop.embedding
            for crop in chain(*trap_crops, general_crops)
            if crop.category == BACKGROUND_CATEGORY
        ]
    )
    with threadpool_limits(1):
        network = fit_crop_confidence_net(datasets, backgrounds, episode_count)
    return safetensors.numpy.save(fit_crop_adapter(datasets, backgrounds)), network.to_bytes()
