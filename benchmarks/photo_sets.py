"""Labelled close-up datasets, with fieldshot's embeddings and the peers' features."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks.peers.easyfsl_job import DINOV2, MOBILENET
from benchmarks.peers.features import load_peer_features
from fieldshot.calib.evaluation.episodes import Episode, sample_episode
from fieldshot.runtime.base.arrays import Floats, Indices, group_rows_by_class, normalize_rows
from fieldshot.runtime.base.workers import map_ordered
from fieldshot.runtime.heads.metric import compute_class_means
from fieldshot.runtime.media.discovery import find_classes
from fieldshot.runtime.models.model import ModelBundle
from fieldshot.runtime.stages.embedding import Embedder

_MAX_CONFUSABLE_CLASSES = 40


@dataclass(frozen=True)
class PhotoSet:
    """A dataset of n labelled photos, embedded by fieldshot and by each peer backbone."""

    name: str
    labels: list[str]
    classes: Indices  # (n,) indices into `labels`
    paths: list[str]
    embeddings: Floats  # (n, width), from the first encoder of the cascade
    peer_features: dict[str, Floats]  # (n, width), by timm model name
    episode_count: int

    def sample_episodes(self, shot: int, class_fraction: float = 1) -> Iterator[Episode]:
        """Yield episodes with `shot` support photos for each of `class_fraction` of the classes.

        All the other photos of those classes are queries.
        """
        rng = np.random.default_rng(shot)
        rows_by_class = group_rows_by_class(self.classes)
        way = int(class_fraction * len(rows_by_class))
        shots, query_counts = np.full(way, shot), np.full(way, len(self.embeddings))
        for _ in range(self.episode_count):
            yield sample_episode(rng, rows_by_class, shots, query_counts, repeat=False)

    def find_unknown_rows(self, episode: Episode) -> Indices:
        """Return the rows of the photos whose class is not in `episode`."""
        return np.flatnonzero(~np.isin(self.classes, episode.classes))

    def select_confusable_classes(self) -> "PhotoSet":
        """Return the third of the classes, at most 40, that are most similar to another class.

        Similarity is measured on the DINOv2 peer's features.
        """
        means = compute_class_means(normalize_rows(self.peer_features[DINOV2]), self.classes)
        means = normalize_rows(means - means.mean(axis=0))
        cosines = means @ means.T - 2 * np.eye(len(means))
        class_count = min(2 * (len(means) // 6 + 1), _MAX_CONFUSABLE_CLASSES)
        selected = np.sort(np.argsort(-cosines.max(axis=1), kind="stable")[:class_count])
        mask = np.isin(self.classes, selected)
        return replace(
            self,
            name=f"confusable {self.name.partition(',')[0]}, {len(selected)}",
            labels=[self.labels[index] for index in selected],
            classes=np.searchsorted(selected, self.classes[mask]),
            paths=[self.paths[row] for row in np.flatnonzero(mask)],
            embeddings=self.embeddings[mask],
            peer_features={name: features[mask] for name, features in self.peer_features.items()},
        )


def load_photo_set(
    directory: Path,
    model: ModelBundle,
    max_photos_per_class: int,
    episode_count: int,
    *,
    all_classes: bool = False,
) -> PhotoSet:
    """Embed a dataset that has one subdirectory for each class.

    Unless `all_classes` is set, only the odd-numbered classes are loaded, because the default
    model was fitted to the even-numbered ones.
    """
    classes = list(find_classes(directory).items())
    paths_by_label = {
        label: paths[:max_photos_per_class]
        for label, paths in (classes if all_classes else classes[1::2])
    }
    paths = [path for class_paths in paths_by_label.values() for path in class_paths]
    class_sizes = list(map(len, paths_by_label.values()))
    return PhotoSet(
        name=f"{directory.name}, {len(paths_by_label)}",
        labels=list(paths_by_label),
        classes=np.repeat(np.arange(len(class_sizes)), class_sizes),
        paths=paths,
        embeddings=np.stack(
            list(map_ordered(Embedder.create(model, cache=True).embed_photo, paths))
        ),
        peer_features={name: load_peer_features(name, paths) for name in (DINOV2, MOBILENET)},
        episode_count=episode_count,
    )
