"""The embedded data sets that the default model's heads are fitted on."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fieldshot.calib.evaluation.datasets import PathsByClass, map_photos
from fieldshot.runtime.base.arrays import Floats
from fieldshot.runtime.media.discovery import find_classes
from fieldshot.runtime.media.inputs import Photo, load_photo
from fieldshot.runtime.models.model import ModelBundle
from fieldshot.runtime.stages.embedding import Embedder
from fieldshot.train.default.corruptions import (
    draw_stroke_figure,
    extract_outline,
    simulate_distance,
    simulate_night,
)


class _SampleSizes(NamedTuple):
    """Limits for one data set."""

    photos_per_class: int
    corrupted_classes: int
    photos_per_corrupted_class: int


_MAX_PHOTOS_PER_CLASS = 24
_SAMPLE_SIZES = _SampleSizes(_MAX_PHOTOS_PER_CLASS, 30, 10)
_REFINEMENT_SAMPLE_SIZES = _SampleSizes(12, 12, 8)
# The stroke figures' jitter rises geometrically from the first data set to the last.
_STROKE_JITTER_RANGE = (0.04, 0.14)


class Corruption(IntEnum):
    """The transformation that was applied to a class's photos before they were embedded."""

    NONE = 0
    NIGHT = 1
    DISTANCE = 2
    OUTLINE = 3
    STROKE_FIGURE = 4

    @property
    def is_line_drawing(self) -> bool:
        """Whether the result is a line drawing instead of a photo."""
        return self in (Corruption.OUTLINE, Corruption.STROKE_FIGURE)


@dataclass(frozen=True)
class EmbeddedClass:
    """The embeddings of one class's photos under one corruption."""

    dataset_index: int
    label: str
    embeddings: Floats  # (photos, d)
    corruption: Corruption = Corruption.NONE

    @property
    def key(self) -> tuple[int, str]:
        """The class's identity, which is the same under every corruption."""
        return self.dataset_index, self.label

    @property
    def is_clean(self) -> bool:
        """Whether the photos were embedded without corruption."""
        return self.corruption == Corruption.NONE

    @cached_property
    def mean(self) -> Floats:
        """The mean embedding, of shape (d,)."""
        mean: Floats = self.embeddings.mean(axis=0)
        return mean


def find_training_classes(directory: Path) -> dict[str, list[str]]:
    """Return up to 24 evenly spaced photos of each even-numbered class in `directory`.

    The odd-numbered classes are reserved for testing.
    """
    return {
        label: paths[:: max(len(paths) // _MAX_PHOTOS_PER_CLASS, 1)][:_MAX_PHOTOS_PER_CLASS]
        for label, paths in list(find_classes(directory).items())[::2]
    }


def embed_datasets(directories: Sequence[Path], model: ModelBundle) -> list[EmbeddedClass]:
    """Embed each directory's training classes, and a subset of them under every corruption.

    It uses the model's comparison encoder. If that is a later stage, fewer photos are embedded.
    """
    embedder = Embedder.create(model, cache=True)
    encoder = model.get_comparison_encoder(is_crop=False)
    sizes = _REFINEMENT_SAMPLE_SIZES if encoder.previous else _SAMPLE_SIZES
    embedded_classes: list[EmbeddedClass] = []
    for dataset_index, directory in enumerate(directories):
        classes = {
            label: paths[: sizes.photos_per_class]
            for label, paths in find_training_classes(directory).items()
        }
        subset = {
            label: classes[label][: sizes.photos_per_corrupted_class]
            for label in list(classes)[: sizes.corrupted_classes]
        }
        loaders = _build_loaders(directories, dataset_index, subset, model.encoder.image_size)
        for corruption, loader in loaders.items():

            def embed_path(path: str, loader: Callable[[str], Photo] = loader) -> Floats:
                return embedder.embed_photo(loader(path), encoder)

            paths_by_class = classes if corruption == Corruption.NONE else subset
            embeddings_by_label = defaultdict(list)
            for label, embedding in map_photos(paths_by_class, embed_path, directory.name, True):
                embeddings_by_label[label].append(embedding)
            embedded_classes += [
                EmbeddedClass(dataset_index, label, np.stack(embeddings), corruption)
                for label, embeddings in embeddings_by_label.items()
            ]
    return embedded_classes


def _build_loaders(
    directories: Sequence[Path], dataset_index: int, classes: PathsByClass, image_size: int
) -> dict[Corruption, Callable[[str], Photo]]:
    """Return, for each corruption, a function from a photo's path to the image to embed."""
    # The shared background is the first photo of the previous data set.
    background_path = next(iter(find_classes(directories[dataset_index - 1]).values()))[0]
    background = load_photo(background_path, image_size)
    labels = {path: label for label, paths in classes.items() for path in paths}
    jitter = float(np.geomspace(*_STROKE_JITTER_RANGE, len(directories))[dataset_index])
    return {
        Corruption.NONE: str,
        Corruption.NIGHT: lambda path: simulate_night(load_photo(path, image_size)),
        Corruption.DISTANCE: lambda path: simulate_distance(
            load_photo(path, image_size), background
        ),
        Corruption.OUTLINE: lambda path: extract_outline(load_photo(path, image_size)),
        Corruption.STROKE_FIGURE: lambda path: draw_stroke_figure(labels[path], path, jitter),
    }
