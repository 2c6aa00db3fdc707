"""Fitting of the adapter and the confidence network for crops of detected animals."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fieldshot.calib.evaluation.camera_traps import sample_group_episode
from fieldshot.export.default.adapter import CENTRE_KEY, build_adapter_graph
from fieldshot.export.default.manifest import CROP_HEAD_SETTINGS
from fieldshot.runtime.backends.onnx_runtime import OnnxSession
from fieldshot.runtime.base.arrays import Floats, Indices, group_rows_by_class
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.detection.detections import ANIMAL, CATEGORIES
from fieldshot.runtime.heads.calibration.features import MAX_SHOT
from fieldshot.runtime.heads.calibration.network import ConfidenceNet
from fieldshot.train.default.adapter import fit_adapter
from fieldshot.train.default.confidence import (
    create_unfitted_network,
    fit_confidence_net,
    run_layer_zero,
)
from fieldshot.train.default.datasets import EmbeddedClass
from fieldshot.train.default.episodes import EmbeddedEpisode
from fieldshot.train.detector.crops import EmbeddedCrop

PhotoSource = Literal["trap", "general", "close-up"]

_WHITENING_STRENGTH = 1.0
_MIN_CROPS_PER_CLASS = 5
_MAX_WAY = 30
_MAX_ENROLLED_QUERIES = 48
# For each of the two kinds of out-of-distribution query: other species, and false positives.
_MAX_OOD_QUERIES = 16
# A camera trap data set gives this many times as many episodes as any other.
_TRAP_EPISODE_WEIGHT = 3


@dataclass(frozen=True)
class CropDataset:
    """One data set's crops of labelled species."""

    embeddings: Floats  # (crops, d)
    classes: Indices  # (crops,)
    groups: Indices  # (crops,): the burst or camera
    source: PhotoSource


def build_crop_dataset(crops: Sequence[EmbeddedCrop], source: PhotoSource) -> CropDataset | None:
    """Return the species that have enough crops in two or more groups; None for fewer than two."""
    crops_by_label = defaultdict(list)
    for crop in crops:
        if crop.category == ANIMAL and crop.label not in CATEGORIES:
            crops_by_label[crop.label].append(crop)
    usable_classes = [
        class_crops
        for class_crops in crops_by_label.values()
        if len(class_crops) >= _MIN_CROPS_PER_CLASS
        and len({crop.group for crop in class_crops}) > 1
    ]
    if len(usable_classes) < 2:
        return None
    usable_crops = [crop for class_crops in usable_classes for crop in class_crops]
    return CropDataset(
        embeddings=np.stack([crop.embedding for crop in usable_crops]),
        classes=np.repeat(np.arange(len(usable_classes)), list(map(len, usable_classes))),
        groups=np.unique([crop.group for crop in usable_crops], return_inverse=True)[1],
        source=source,
    )


def fit_crop_adapter(datasets: Sequence[CropDataset], backgrounds: Floats) -> dict[str, Floats]:
    """Return adapter weights that shrink the variance within species and among `backgrounds`.

    Each camera trap data set has the same weight as all the other data sets together.

    Args:
        backgrounds: (crops, d) embeddings of the detector's false positives.
    """
    classes = [EmbeddedClass(-1, "background", backgrounds)]
    for index, dataset in enumerate(datasets):
        dataset_index = index if dataset.source == "trap" else len(datasets)
        classes += [
            EmbeddedClass(dataset_index, "", dataset.embeddings[indices])
            for indices in group_rows_by_class(dataset.classes)
        ]
    # A few poor support photos estimate the centre badly, so the head has this prior for it.
    detected = [dataset.embeddings for dataset in datasets if dataset.source != "close-up"]
    centre = np.vstack(detected).mean(axis=0)
    return fit_adapter(classes, [len(centre)], _WHITENING_STRENGTH) | {CENTRE_KEY: centre}


def fit_crop_confidence_net(
    datasets: Sequence[CropDataset], backgrounds: Floats, episode_count: int
) -> ConfidenceNet:
    """Fit the confidence network. Each data set's episodes use an adapter fitted to the others."""
    rng = np.random.default_rng(0)
    network = create_unfitted_network(weighting=np.zeros(0))
    settings = replace(CROP_HEAD_SETTINGS, widths=[backgrounds.shape[1]])
    weights = np.array(
        [_TRAP_EPISODE_WEIGHT if dataset.source == "trap" else 1 for dataset in datasets]
    )
    fractions = weights / weights.sum()
    scored_episodes = []
    for index, dataset in enumerate(datasets):
        other_datasets = [*datasets[:index], *datasets[index + 1 :]]
        adapter = OnnxSession(build_adapter_graph(fit_crop_adapter(other_datasets, backgrounds)))
        adapted = replace(dataset, embeddings=adapter.run({"embeddings": dataset.embeddings})[0])
        adapted_backgrounds = adapter.run({"embeddings": backgrounds})[0]
        for _ in range(math.ceil(fractions[index] * episode_count)):
            # A draw fails if its supports leave no queries in other groups.
            with suppress(FieldshotError):
                episode = _sample_crop_episode(rng, adapted, adapted_backgrounds)
                scored_episodes.append(run_layer_zero(episode, settings, network))
    return fit_confidence_net(scored_episodes, network, settings)


def _sample_crop_episode(
    rng: np.random.Generator, dataset: CropDataset, backgrounds: Floats
) -> EmbeddedEpisode:
    """Sample an episode whose out-of-distribution queries are other species and backgrounds."""
    class_sizes = np.bincount(dataset.classes)
    way = min(round(np.exp(rng.uniform(np.log(2), np.log(_MAX_WAY)))), len(class_sizes))
    class_order = rng.permutation(len(class_sizes))
    shot = 1 if rng.random() < 0.3 else int(rng.integers(1, MAX_SHOT + 1))
    shots = np.full(way, shot) if rng.random() < 0.6 else rng.integers(1, shot + 1, way)
    shots = np.minimum(shots, np.maximum(class_sizes[class_order[:way]] // 3, 1))
    classes = np.argsort(class_order)[dataset.classes]
    episode, ood_indices = sample_group_episode(
        rng, np.where(classes < way, classes, -1), dataset.groups, shots
    )
    selected = rng.permutation(len(episode.queries))[:_MAX_ENROLLED_QUERIES]
    other_species = dataset.embeddings[rng.permutation(ood_indices)[:_MAX_OOD_QUERIES]]
    ood_queries = np.vstack([other_species, rng.choice(backgrounds, _MAX_OOD_QUERIES)])
    return EmbeddedEpisode(
        domain=(0, 0),
        support=dataset.embeddings[episode.support],
        support_classes=episode.support_classes,
        queries=np.vstack([dataset.embeddings[episode.queries[selected]], ood_queries]),
        query_classes=np.append(episode.query_classes[selected], np.full(len(ood_queries), -1)),
    )
