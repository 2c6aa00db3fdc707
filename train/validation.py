"""Evaluation of a model on held-out classes, with the same episodes at every step."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from fieldshot.calib.evaluation.episodes import Episode, sample_episode, sample_open_set_episode
from fieldshot.runtime.base.arrays import Floats, Indices, normalize_rows
from fieldshot.runtime.heads.names.semantics import ClassSemantics
from fieldshot.train.checkpoints import ValidationScore
from fieldshot.train.data import Dataset, embed_batches
from fieldshot.train.episodes import collate_episodes, split_evenly
from fieldshot.train.heads.base import compute_class_loss
from fieldshot.train.heads.metric import compute_class_logits
from fieldshot.train.model import FewShotModel
from fieldshot.train.settings import Settings

_MAX_PHOTOS_PER_CLASS = {"cpu": 40, "cuda": 600}
_BATCH_COUNTS = {"cpu": 8, "cuda": 40}
_EPISODES_PER_BATCH = 25
_QUERIES_PER_CLASS = 3
# The fraction of same-class pairs whose `known` may fall below 0.5, at one shot.
_FALSE_REJECTION_RATE = 0.01


@torch.no_grad()
def validate_model(
    model: FewShotModel,
    dataset: Dataset,
    semantics: ClassSemantics,
    step: int,
    device: torch.device,
) -> ValidationScore:
    """Score the head and its layer 0 on episodes of `dataset`. `step` is only recorded."""
    settings = model.eval().settings
    embeddings, class_indices = _embed_subset(model, dataset, device)
    features = torch.from_numpy(embeddings).to(device)
    head_batches, layer_zero_batches, class_batches, losses = [], [], [], []
    for episodes in _sample_batches(settings, class_indices, _BATCH_COUNTS[device.type]):
        batch = collate_episodes(episodes, semantics, device)
        inputs = model.prepare_inputs(
            features[torch.from_numpy(batch.sample_indices)],
            batch.support_classes,
            batch.word_vectors,
            batch.class_similarity,
        )
        log_probabilities = model.head(inputs).log_probabilities
        metric_logits = compute_class_logits(inputs.query_nodes, inputs.prototypes, inputs.offsets)
        head_batches.append(batch.compute_correctness(log_probabilities[-1]))
        layer_zero_batches.append(batch.compute_correctness(metric_logits))
        losses.append(compute_class_loss(log_probabilities[-1:], batch.query_classes).item())
        support_count, way = inputs.support_weights.shape[1:]
        class_batches.append(batch.dataset_classes[:, support_count:][batch.query_classes < way])
    head_correct = torch.cat(head_batches).cpu().numpy()
    layer_zero_correct = torch.cat(layer_zero_batches).cpu().numpy()
    query_classes = torch.cat(class_batches).cpu().numpy()

    accuracy = 100 * float(head_correct.mean())
    layer_zero_accuracy = 100 * float(layer_zero_correct.mean())
    return ValidationScore(
        step=step,
        accuracy=accuracy,
        standard_error=math.sqrt(accuracy * (100 - accuracy) / len(embeddings)),
        loss=float(np.mean(losses)),
        known_cosine=_compute_known_cosine(embeddings, class_indices),
        layer_zero_accuracy=None if settings.method == "protonet" else layer_zero_accuracy,
        gain_error=_compute_gain_error(head_correct - layer_zero_correct, query_classes),
    )


def _embed_subset(
    model: FewShotModel, dataset: Dataset, device: torch.device
) -> tuple[Floats, list[Indices]]:
    """Return the embeddings of each class's first photos, and each class's indices among them."""
    subsets = [indices[: _MAX_PHOTOS_PER_CLASS[device.type]] for indices in dataset.class_indices]
    sample_indices = np.concatenate(subsets)
    if model.settings.frozen:
        embeddings = dataset.samples[sample_indices]
    else:
        batches = embed_batches(
            model.backbone, dataset.samples, sample_indices, device, progress=False
        )
        embeddings = np.concatenate(list(batches))
    boundaries = np.cumsum([len(subset) for subset in subsets])[:-1]
    return embeddings, np.split(np.arange(len(sample_indices)), boundaries)


def _sample_batches(
    settings: Settings, class_indices: list[Indices], batch_count: int
) -> Iterator[list[Episode]]:
    """Yield the same batches on every call. Unless episodes are fixed, every other is 1-shot."""
    way = min(settings.way, len(class_indices))
    query_count = settings.queries if settings.fixed_episodes else _QUERIES_PER_CLASS * way
    query_counts = split_evenly(query_count, way)
    rng = np.random.default_rng(0)
    for batch_index in range(batch_count):
        shots = np.full(way, settings.shot if settings.fixed_episodes or batch_index % 2 else 1)
        yield [
            sample_open_set_episode(rng, class_indices, shots, query_count, repeat=True)
            if settings.joint and not settings.fixed_episodes
            else sample_episode(rng, class_indices, shots, query_counts, repeat=True)
            for _ in range(_EPISODES_PER_BATCH)
        ]


def _compute_known_cosine(embeddings: Floats, class_indices: list[Indices]) -> float:
    """Return the cosine similarity that all but _FALSE_REJECTION_RATE of same-class pairs reach."""
    normalized = normalize_rows(embeddings)
    cosines = [
        (normalized[indices] @ normalized[indices].T)[np.triu_indices(len(indices), 1)]
        for indices in class_indices
    ]
    return float(np.quantile(np.concatenate(cosines), _FALSE_REJECTION_RATE))


def _compute_gain_error(query_gains: Floats, query_classes: Indices) -> float:
    """Return the standard error of the mean gain, in percentage points.

    It is taken over classes instead of queries, because all episodes reuse the same few classes.
    """
    class_gains = [
        100 * query_gains[query_classes == class_index].mean()
        for class_index in np.unique(query_classes)
    ]
    return float(np.std(class_gains, ddof=1)) / math.sqrt(len(class_gains))
