"""Sampling of episodes from embedded classes, with out-of-distribution (OOD) queries."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fieldshot.calib.evaluation.episodes import sample_open_set_episode
from fieldshot.runtime.base.arrays import Floats, Indices, group_rows_by_class, normalize_rows
from fieldshot.runtime.heads.calibration.features import MAX_SHOT, MAX_WAY
from fieldshot.train.default.datasets import EmbeddedClass

_MAX_ENROLLED_QUERIES = 48
_MAX_OOD_QUERIES = 32
# The fraction of episodes whose classes stay among the reference species, as a user's may be.
_UNMASKED_SPECIES_RATE = 0.1
# The largest difference between two cosines, so that a masked species is never the nearest.
_MASKED_SPECIES_PENALTY = 2.0

_TRANSDUCTIVE_MAX_WAY = 12
_TRANSDUCTIVE_MAX_SHOT = 5
_TRANSDUCTIVE_QUERY_COUNT = 110
_EMPTY_FRAME_PERCENT = 12


@dataclass(frozen=True)
class EmbeddedEpisode:
    """The support and query embeddings of one episode, with its reference species."""

    domain: tuple[int, int]  # the data set's index, and the corruption
    support: Floats  # (S, d)
    support_classes: Indices  # (S,)
    queries: Floats  # (Q, d)
    query_classes: Indices  # (Q,); each sampler documents its value for an OOD query
    species_means: Floats | None = None  # (species, d): the reference species
    # The index in `species_means` of each class (N,) and each query (Q,). -1 masks nothing.
    class_species: Indices | None = None
    query_species: Indices | None = None

    def compute_species_penalty(self, predicted_classes: Indices) -> Floats | float:
        """Return a penalty (Q, species) that masks each query's true and predicted species.

        In use, neither is likely to be a reference species.
        """
        if self.species_means is None or self.class_species is None or self.query_species is None:
            return 0
        species = np.arange(len(self.species_means))
        is_true = species == self.query_species[:, None]
        is_predicted = species == self.class_species[predicted_classes, None]
        penalty: Floats = _MASKED_SPECIES_PENALTY * (is_true | is_predicted)
        return penalty


class _ClassPool(NamedTuple):
    """The shuffled classes that an episode chooses from."""

    dataset_index: int
    corruption: int
    has_all_datasets: bool
    classes: list[EmbeddedClass]


def sample_calibration_episode(
    rng: np.random.Generator,
    classes: Sequence[EmbeddedClass],
    max_shot: int,
    *,
    is_new_domain: bool = False,
) -> EmbeddedEpisode:
    """Sample an episode of log-uniform way, usually of similar classes from one data set.

    An OOD query has the class -1.

    Args:
        is_new_domain: exclude the episode's data set from the reference species.
    """
    dataset_index, corruption, has_all_datasets, pool = _sample_class_pool(rng, classes)
    way = min(round(np.exp(rng.uniform(np.log(2), np.log(MAX_WAY)))), len(pool))
    pool = _sample_similar_classes(rng, pool, way)
    shot = 1 if rng.random() < 0.35 else int(rng.integers(1, min(max_shot, MAX_SHOT) + 1))
    shots = np.full(way, shot) if rng.random() < 0.6 else rng.integers(1, shot + 1, way)
    support, queries = [], []
    for embedded, class_shot in zip(pool, shots, strict=False):
        embeddings = rng.permutation(embedded.embeddings)
        support_count = min(class_shot, len(embeddings) - 1)
        support.append(embeddings[:support_count])
        queries.append(embeddings[support_count:])
    random_classes = [classes[index] for index in rng.integers(len(classes), size=2).tolist()]
    ood_classes = pool[way : way + 10]
    if not has_all_datasets:
        ood_classes += [other for other in random_classes if other.dataset_index != dataset_index]
    query_classes = np.repeat(np.arange(way), list(map(len, queries)))
    query_indices = rng.permutation(len(query_classes))[:_MAX_ENROLLED_QUERIES]
    # The empty slice gives the result its width if there are no OOD classes.
    ood_queries = np.concatenate([support[0][:0], *(other.embeddings for other in ood_classes)])
    ood_indices = rng.permutation(len(ood_queries))[:_MAX_OOD_QUERIES]

    reference_species = [
        embedded
        for embedded in classes
        if embedded.is_clean and not (is_new_domain and embedded.dataset_index == dataset_index)
    ]
    masked_indices = {embedded.key: index for index, embedded in enumerate(reference_species)}
    if rng.random() < _UNMASKED_SPECIES_RATE:
        masked_indices = {}
    species_indices = np.array(
        [masked_indices.get(embedded.key, -1) for embedded in (*pool[:way], *ood_classes)]
    )
    ood_species = np.repeat(species_indices[way:], [len(other.embeddings) for other in ood_classes])
    return EmbeddedEpisode(
        domain=(dataset_index, corruption),
        support=np.concatenate(support),
        support_classes=np.repeat(np.arange(way), list(map(len, support))),
        queries=np.vstack([np.concatenate(queries)[query_indices], ood_queries[ood_indices]]),
        query_classes=np.append(query_classes[query_indices], np.full(len(ood_indices), -1)),
        species_means=np.stack([embedded.mean for embedded in reference_species]),
        class_species=species_indices[:way],
        query_species=np.append(
            species_indices[query_classes[query_indices]], ood_species[ood_indices]
        ),
    )


def sample_transductive_episode(
    rng: np.random.Generator, classes: Sequence[EmbeddedClass]
) -> EmbeddedEpisode:
    """Sample an episode with a large, imbalanced query set, like a camera's memory card.

    An OOD query has a class index of the way or more. Photos from other data sets substitute for
    empty frames.
    """
    dataset_index, corruption, _, pool = _sample_class_pool(rng, classes)
    way = min(int(rng.integers(2, _TRANSDUCTIVE_MAX_WAY + 1)), len(pool))
    pool = _sample_similar_classes(rng, pool, way)
    embeddings = np.vstack([embedded.embeddings for embedded in pool])
    class_sizes = [len(embedded.embeddings) for embedded in pool]
    class_indices = group_rows_by_class(np.repeat(np.arange(len(pool)), class_sizes))
    shot = 1 if rng.random() < 0.5 else int(rng.integers(1, _TRANSDUCTIVE_MAX_SHOT + 1))
    # Some query sets are tiny, so that the layers also learn to classify a single photo.
    query_count = _TRANSDUCTIVE_QUERY_COUNT if rng.random() < 0.85 else int(rng.integers(1, 10))
    episode = sample_open_set_episode(
        rng, class_indices, np.full(way, shot), query_count, repeat=False
    )
    random_indices = rng.integers(len(classes), size=query_count * _EMPTY_FRAME_PERCENT // 100)
    empty_frames = [
        rng.choice(classes[index].embeddings)
        for index in random_indices.tolist()
        if classes[index].dataset_index != dataset_index
    ]
    empty_frame_classes = len(episode.classes) + np.arange(len(empty_frames))
    episode_labels = {pool[index].label for index in episode.classes}
    species_means = [
        embedded.mean
        for embedded in classes
        if embedded.is_clean and embedded.label not in episode_labels
    ]
    return EmbeddedEpisode(
        domain=(dataset_index, corruption),
        support=embeddings[episode.support],
        support_classes=episode.support_classes,
        queries=np.vstack([embeddings[episode.queries], *empty_frames]),
        query_classes=np.append(episode.query_classes, empty_frame_classes),
        species_means=np.stack(species_means),
    )


def _sample_class_pool(rng: np.random.Generator, classes: Sequence[EmbeddedClass]) -> _ClassPool:
    """Choose a corruption and a data set (occasionally all of them), and shuffle the classes."""
    # Only a data set with many classes can give a large way, so it is sampled more often.
    class_counts = np.bincount(
        [embedded.dataset_index for embedded in classes if embedded.is_clean]
    )
    weights = np.sqrt(class_counts)
    dataset_index = int(rng.choice(len(weights), p=weights / weights.sum()))
    has_all_datasets = rng.random() < 0.1
    corruptions = sorted({int(embedded.corruption) for embedded in classes})
    corruption = int(rng.choice(corruptions)) if rng.random() < 0.5 else 0
    pool = [
        embedded
        for embedded in classes
        if embedded.corruption == corruption
        and (has_all_datasets or embedded.dataset_index == dataset_index)
    ]
    shuffled = [pool[index] for index in rng.permutation(len(pool))]
    return _ClassPool(dataset_index, corruption, has_all_datasets, shuffled)


def _sample_similar_classes(
    rng: np.random.Generator, pool: list[EmbeddedClass], way: int
) -> list[EmbeddedClass]:
    """Return, at random: `pool` itself, one class's nearest neighbours, or confusable pairs."""
    if (strategy := rng.random()) < 0.35:
        return pool
    means = np.stack([embedded.mean for embedded in pool])
    if strategy < 0.65:
        nearest = np.argsort(-normalize_rows(means) @ means[0])[: max(2 * way, 6)]
        return [pool[index] for index in rng.permutation(nearest)]
    centred = normalize_rows(means - means.mean(axis=0))
    cosines = centred @ centred.T - 2 * np.eye(len(pool))
    anchors = np.argsort(-cosines.max(axis=1) * rng.uniform(0.6, 1, len(pool)))
    pairs = np.column_stack([anchors, cosines[anchors].argmax(axis=1)]).ravel().tolist()
    indices = list(dict.fromkeys(pairs))[: way + max(way // 2, 2)]
    # In this order both classes of a pair are enrolled. After shuffling, one is often OOD.
    return [pool[index] for index in (rng.permutation(indices) if rng.random() < 0.5 else indices)]
