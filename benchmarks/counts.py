"""Counts by species in made-up frames, with and without the frame prior.

A frame is a set of labelled crops, so this measures classification, and not detection.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np

from benchmarks.options import EXISTING_DIRECTORY, EXISTING_FILE
from benchmarks.peers.cache import load_cached_features
from benchmarks.tables import print_header, print_row
from fieldshot.calib.evaluation.camera_traps import read_labelled_frames, sample_group_episode
from fieldshot.export.loading import resolve_model
from fieldshot.runtime.base.arrays import Floats, Indices
from fieldshot.runtime.base.defaults import MIN_KNOWN
from fieldshot.runtime.heads.fitting import fit_head
from fieldshot.runtime.media.inputs import create_frame
from fieldshot.runtime.models.encoder import Encoder
from fieldshot.runtime.postprocess.burst_fusion import DetectionScores
from fieldshot.runtime.postprocess.frame_prior import apply_frame_prior
from fieldshot.runtime.stages.embedding import Embedder
from fieldshot.runtime.types import Box

_SHOT = 5
_BIRD_CLASS_COUNT = 20
_PHOTOS_PER_BIRD_CLASS = 20
_FRAMES_PER_EPISODE = 20
_HIGH_CONFIDENCE = 0.9
_UNNAMED = -1
# For each kind of frame: the animals of each enrolled species, and of one that is not enrolled.
FRAME_KINDS = {
    "2 of one species": ((2,), 0),
    "5 of one species": ((5,), 0),
    "1 and 1": ((1, 1), 0),
    "1 and 2": ((1, 2), 0),
    "1 and 8": ((1, 8), 0),
    "5 each of 8 species": ((5,) * 8, 0),
    "3, and 1 not enrolled": ((3,), 1),
    "4 not enrolled": ((), 4),
}


@dataclass(frozen=True)
class CropSet:
    """Embedded crops with their labels, as columns (n,)."""

    name: str
    encoder: Encoder
    embeddings: Floats  # (n, d)
    classes: Indices
    groups: Indices  # no group has both examples and queries
    sites: Indices  # a frame's animals of one species are from one site


@dataclass(frozen=True)
class MadeUpFrames:
    """The animals of some frames, as columns (n,)."""

    scores: DetectionScores
    frame_index: Indices
    classes: Indices  # _UNNAMED for a species that is not enrolled


def load_crop_sets(trap_table: Path, bird_directory: Path) -> list[CropSet]:
    """Embed the first true box of each trap frame, and some photos of the first bird classes."""
    embedder = Embedder.create(resolve_model(None, "auto"), cache=False)
    encoder = embedder.model.get_cascade(is_crop=True)[0]

    def embed_crops(paths: list[str], boxes: Sequence[Box | None]) -> Floats:
        crops = zip(map(create_frame, paths), boxes, strict=True)
        return load_cached_features(
            f"true boxes {encoder.space_id}",
            paths,
            lambda: np.stack([embedder.embed_crop(frame, box, encoder) for frame, box in crops]),
        )

    def index_values(values: list[str]) -> Indices:
        return np.unique(values, return_inverse=True)[1]

    frames = [frame for frame in read_labelled_frames(trap_table) if frame.subjects]
    embeddings = embed_crops(
        [frame.path for frame in frames], [frame.subjects[0].box for frame in frames]
    )
    classes = index_values([frame.label for frame in frames])
    sites = index_values([frame.group for frame in frames])
    traps = CropSet(trap_table.stem, encoder, embeddings, classes, sites, sites)

    paths = [
        path
        for directory in sorted(bird_directory.iterdir())[:_BIRD_CLASS_COUNT]
        for path in sorted(directory.iterdir())[:_PHOTOS_PER_BIRD_CLASS]
    ]
    embeddings = embed_crops(list(map(str, paths)), [None] * len(paths))
    classes = index_values([path.parent.name for path in paths])
    groups = np.arange(len(paths))
    return [traps, CropSet(bird_directory.name, encoder, embeddings, classes, groups, classes)]


def sample_frames(crops: CropSet, episode_count: int) -> Iterator[tuple[str, MadeUpFrames]]:
    """Yield frames of each of FRAME_KINDS for each episode, which leaves one species out."""
    rng = np.random.default_rng(0)
    class_count = int(crops.classes.max())
    for episode_index in range(episode_count):
        classes = (crops.classes + episode_index) % (class_count + 1) - 1
        shots = np.full(class_count, _SHOT)
        episode, _ = sample_group_episode(rng, classes, crops.groups, shots)
        support = episode.support
        head = fit_head(
            crops.encoder.head_weights, crops.embeddings[support], classes[support], support
        )
        scores = head.predict_scores(crops.embeddings)
        is_query = ~np.isin(crops.groups, crops.groups[support]) | (classes == _UNNAMED)
        for kind, (sizes, unenrolled_size) in FRAME_KINDS.items():
            if len(sizes) > class_count:
                continue
            frames = []
            for _ in range(_FRAMES_PER_EPISODE):
                species = [*rng.permutation(class_count)[: len(sizes)], _UNNAMED]
                herds = [
                    _sample_herd(rng, np.flatnonzero(is_query & (classes == index)), crops, size)
                    for index, size in zip(species, (*sizes, unenrolled_size), strict=True)
                ]
                frames.append(np.concatenate(herds))
            rows = np.concatenate(frames)
            frame_index = np.repeat(np.arange(len(frames)), list(map(len, frames)))
            row_scores = DetectionScores(scores.probabilities[rows], scores.known[rows])
            yield kind, MadeUpFrames(row_scores, frame_index, classes[rows])


def _sample_herd(rng: np.random.Generator, rows: Indices, crops: CropSet, size: int) -> Indices:
    """Return `size` of `rows` from as few sites as possible, so that their errors correlate."""
    site_priorities = rng.random(int(crops.sites.max()) + 1)
    shuffled = rng.permutation(rows)
    return shuffled[np.argsort(site_priorities[crops.sites[shuffled]], kind="stable")][:size]


def measure_frames(
    episodes: Sequence[MadeUpFrames], fuse: Callable[[DetectionScores, Indices], DetectionScores]
) -> list[float]:
    """Return four percentages: right outcomes, exact frames, count error, and right at 0.9."""
    is_right, is_exact, is_confident, error_count = [], [], [], 0
    for frames in episodes:
        scores = fuse(frames.scores, frames.frame_index)
        outcomes = np.where(scores.known >= MIN_KNOWN, scores.probabilities.argmax(1), _UNNAMED)
        differences = np.zeros((frames.frame_index[-1] + 1, scores.probabilities.shape[1] + 1))
        np.add.at(differences, (frames.frame_index, outcomes), 1)
        np.add.at(differences, (frames.frame_index, frames.classes), -1)
        error_count += differences.clip(0).sum()
        is_exact += (~differences.any(axis=1)).tolist()
        is_right += (outcomes == frames.classes).tolist()
        is_confident += (
            (outcomes != _UNNAMED) & (scores.probabilities.max(axis=1) >= _HIGH_CONFIDENCE)
        ).tolist()
    precision = np.sum(is_right, where=is_confident) / max(sum(is_confident), 1)
    fractions = np.mean(is_right), np.mean(is_exact), error_count / len(is_right), precision
    return [100 * float(fraction) for fraction in fractions]


@click.command()
@click.argument("trap_table", type=EXISTING_FILE)
@click.argument("bird_directory", type=EXISTING_DIRECTORY)
@click.option("--tasks", "episode_count", default=24, help="Episodes per dataset.")
def main(trap_table: Path, bird_directory: Path, episode_count: int) -> None:
    """Measure the frame prior on a table of trap boxes, and on a directory of cropped birds."""
    print_header("set", "frame", "animals right", "frames exact", "miscounted", "right at 0.9")
    for crops in load_crop_sets(trap_table, bird_directory):
        samples = list(sample_frames(crops, episode_count))
        for kind in FRAME_KINDS:
            if episodes := [frames for frame_kind, frames in samples if frame_kind == kind]:
                before = measure_frames(episodes, lambda scores, _: scores)
                after = measure_frames(episodes, apply_frame_prior)
                cells = (f"{old:.0f} / {new:.0f}" for old, new in zip(before, after, strict=True))
                print_row(crops.name, kind, *cells)


if __name__ == "__main__":
    main()
