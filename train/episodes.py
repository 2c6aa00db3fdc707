"""Batches of training episodes. A batch depends only on the given generator, so runs can resume."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fieldshot.calib.evaluation.episodes import Episode, sample_episode, sample_open_set_episode
from fieldshot.runtime.base.arrays import Indices
from fieldshot.runtime.heads.names.semantics import ClassSemantics
from fieldshot.train.settings import Settings

# Masking some class names teaches the head to handle species that are in no semantic table.
_NAME_DROPOUT_RATE = 0.2


@dataclass(frozen=True)
class EpisodeBatch:
    """B episodes of equal size. `heads.base` defines the shape symbols."""

    sample_indices: Indices  # (B, T), the supports first
    support_classes: Tensor  # (B, S)
    query_classes: Tensor  # (B, Q), for the loss only; N or more if out of distribution
    dataset_classes: Tensor  # (B, T): each sample's class in the data set, for the loss only
    word_vectors: Tensor  # (B, N, w)
    class_similarity: Tensor  # (B, N, N)

    def compute_correctness(self, scores: Tensor) -> Tensor:
        """Return 1 or 0 for each in-distribution query: whether its top class is the true one.

        Args:
            scores: (B, Q, N) class scores. The result is flat.
        """
        is_correct = scores.argmax(-1) == self.query_classes
        return is_correct[self.query_classes < scores.shape[-1]].float()


def sample_training_batch(
    rng: np.random.Generator,
    class_indices: list[Indices],
    semantics: ClassSemantics,
    settings: Settings,
    device: torch.device,
) -> EpisodeBatch:
    """Sample the episodes of one training step.

    Way and shots vary between steps unless `settings.fixed_episodes` is set. Queries fill the
    remainder, so the number of samples is constant.

    Args:
        class_indices: for each class of the data set, the indices of its samples.
    """
    way, shot = settings.way, settings.shot
    if not settings.fixed_episodes:
        way = int(rng.integers(max(2, way // 2), way + 1))
        shot = int(rng.integers(1, shot + 1))
    shots = np.full(way, shot)
    if not settings.fixed_episodes and rng.random() < 0.5:
        shots = rng.integers(1, shot + 1, way)
    query_count = settings.way * settings.shot + settings.queries - int(shots.sum())

    def sample_next_episode() -> Episode:
        if settings.fixed_episodes:
            query_counts = split_evenly(query_count, way)
        elif settings.joint:
            return sample_open_set_episode(rng, class_indices, shots, query_count, repeat=True)
        else:
            # Random counts keep the head from learning that the queries' classes are balanced.
            query_counts = rng.multinomial(query_count, np.ones(way) / way)
        return sample_episode(rng, class_indices, shots, query_counts, repeat=True)

    episodes = [sample_next_episode() for _ in range(settings.episodes)]
    has_name = rng.random(len(class_indices)) >= _NAME_DROPOUT_RATE
    return collate_episodes(episodes, semantics.mask_names(has_name), device)


def split_evenly(total: int, part_count: int) -> Indices:
    """Return `part_count` integers that sum to `total` and differ by at most 1, largest first."""
    return np.bincount(np.arange(total) % part_count, minlength=part_count)


def collate_episodes(
    episodes: list[Episode], semantics: ClassSemantics, device: torch.device
) -> EpisodeBatch:
    """Stack episodes of equal size into tensors on `device`, with their classes' semantics."""

    def stack_arrays(arrays: list[NDArray[Any]]) -> Tensor:
        return torch.as_tensor(np.stack(arrays), device=device)

    sample_indices = [np.concatenate([episode.support, episode.queries]) for episode in episodes]
    dataset_classes = [
        episode.classes[np.append(episode.support_classes, episode.query_classes)]
        for episode in episodes
    ]
    enrolled = [episode.classes[: episode.support_classes.max() + 1] for episode in episodes]
    similarities = [semantics.compute_path_similarity(classes) for classes in enrolled]
    return EpisodeBatch(
        sample_indices=np.stack(sample_indices),
        support_classes=stack_arrays([episode.support_classes for episode in episodes]),
        query_classes=stack_arrays([episode.query_classes for episode in episodes]),
        dataset_classes=stack_arrays(dataset_classes),
        word_vectors=stack_arrays([semantics.word_vectors[classes] for classes in enrolled]),
        class_similarity=stack_arrays(similarities),
    )
