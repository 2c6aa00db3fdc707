"""A project that holds a whole synthetic season, from which episodes are sampled."""

import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

import fieldshot
from benchmarks.projects.seasons import EMPTY_LABEL, SeasonPhoto, write_season
from fieldshot.calib.evaluation.camera_traps import LabelledFrame

_SUPPORT_BURSTS_PER_SPECIES = 2


def list_species(photos: Sequence[SeasonPhoto]) -> list[str]:
    """Return the sorted species labels of `photos`."""
    return sorted({photo.label for photo in photos} - {EMPTY_LABEL})


def sample_support(
    rng: np.random.Generator, photos: Sequence[SeasonPhoto], shot: int
) -> dict[str, list[str]]:
    """Return `shot` random paths for each species, taken round-robin from its groups."""
    support = {}
    for label in list_species(photos):
        shuffled = (photos[index] for index in rng.permutation(len(photos)).tolist())
        candidates = [photo for photo in shuffled if photo.label == label]
        group_counts: Counter[str] = Counter()
        ranks_in_group = []
        for photo in candidates:
            ranks_in_group.append(group_counts[photo.group])
            group_counts[photo.group] += 1
        selected = np.argsort(ranks_in_group, kind="stable")[:shot]
        support[label] = [candidates[index].path for index in selected]
    return support


class SeasonProject:
    """A season's photos, embedded once in the project at `path`. Episodes use copies of it."""

    def __init__(
        self, frames: Sequence[LabelledFrame], directory: Path, *, station_count: int | None
    ) -> None:
        self.photos = write_season(frames, directory / "season", station_count=station_count)
        self.path = directory / "all.db"
        support = sample_support(np.random.default_rng(0), self.photos, 2)
        fieldshot.Project(self.path).classify(directory / "season", support=support)

    def copy_project(self, photos: Sequence[SeasonPhoto]) -> fieldshot.Project:
        """Return a copy of the project that has only `photos`. It overwrites the last copy."""
        copy_path = self.path.with_name("episode.db")
        copy_path.write_bytes(self.path.read_bytes())
        excluded_paths = {photo.path for photo in self.photos} - {photo.path for photo in photos}
        with closing(sqlite3.connect(copy_path)) as connection, connection:
            connection.execute("PRAGMA foreign_keys = ON")
            connection.executemany(
                "DELETE FROM media WHERE path = ?", [(path.encode(),) for path in excluded_paths]
            )
        return fieldshot.Project(copy_path)

    def sample_burst_episodes(
        self, species: Sequence[str], shot: int, episode_count: int
    ) -> Iterator[tuple[dict[str, list[str]], list[SeasonPhoto]]]:
        """Yield a support set from two bursts of each species, and the photos of all the others."""
        rng = np.random.default_rng(shot)
        label_by_group = {
            photo.group: photo.label for photo in self.photos if photo.label != EMPTY_LABEL
        }
        photos = [photo for photo in self.photos if label_by_group[photo.group] in species]
        for _ in range(episode_count):
            support_groups: set[str] = set()
            for label in species:
                groups = [group for group in label_by_group if label_by_group[group] == label]
                support_groups.update(rng.permutation(groups)[:_SUPPORT_BURSTS_PER_SPECIES])
            support_photos = [photo for photo in photos if photo.group in support_groups]
            query_photos = [photo for photo in photos if photo.group not in support_groups]
            yield sample_support(rng, support_photos, shot), query_photos
