"""In-memory training data: decoded images or, for a frozen backbone, their embeddings."""

import hashlib
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from fieldshot.calib.evaluation.datasets import PathsByClass, drop_small_classes, map_photos
from fieldshot.runtime.base.arrays import Floats, Indices
from fieldshot.runtime.base.files import get_cache_directory
from fieldshot.runtime.base.progress import track_progress
from fieldshot.runtime.media.inputs import load_photo
from fieldshot.runtime.models.cache import open_cache

# One support photo and one query.
MIN_PHOTOS_PER_CLASS = 2

_EMBEDDING_BATCH_SIZES = {"cpu": 8, "cuda": 128}


@dataclass(frozen=True)
class Dataset:
    """Labelled samples, grouped by class."""

    labels: list[str]
    class_indices: list[Indices]  # for each class, the indices of its samples
    samples: NDArray[Any]  # pixels (photos, side, side, 3) or embeddings (photos, d)


def decode_dataset(paths_by_class: PathsByClass, image_size: int, progress: bool) -> Dataset:
    """Decode all photos to squares of `image_size` pixels, dropping classes that have too few.

    The pixels are memory-mapped from an anonymous file, so a data set may exceed the memory.
    """
    get_cache_directory().mkdir(parents=True, exist_ok=True)
    indices_by_label: dict[str, list[int]] = defaultdict(list)
    with tempfile.TemporaryFile(dir=get_cache_directory()) as stream:
        photos = map_photos(
            paths_by_class, lambda path: load_photo(path, image_size), "Decoding", progress
        )
        for index, (label, pixels) in enumerate(photos):
            stream.write(pixels.tobytes())
            indices_by_label[label].append(index)
        stream.flush()
        usable_classes = drop_small_classes(indices_by_label, MIN_PHOTOS_PER_CLASS)
        samples = np.memmap(stream, np.uint8, "r").reshape(-1, image_size, image_size, 3)
    class_indices = [np.array(indices) for indices in usable_classes.values()]
    return Dataset(list(usable_classes), class_indices, samples)


def compute_fingerprint(*datasets: Dataset | None) -> str:
    """Return a SHA-256 hash of the data sets' labels, class sizes and samples."""
    digest = hashlib.sha256()
    for dataset in filter(None, datasets):
        class_sizes = [len(indices) for indices in dataset.class_indices]
        digest.update(ascii([dataset.labels, class_sizes]).encode())
        digest.update(dataset.samples.data)
    return digest.hexdigest()


@torch.no_grad()
def embed_batches(
    backbone: nn.Module,
    pixels: NDArray[Any],
    indices: Indices,
    device: torch.device,
    progress: bool,
) -> Iterator[Floats]:
    """Yield the embeddings of `pixels[indices]` in batches of shape (batch, d)."""
    batch_size = _EMBEDDING_BATCH_SIZES[device.type]
    starts = range(0, len(indices), batch_size)
    for start in track_progress(starts, len(starts), "Embedding", show=progress, unit="batch"):
        batch = torch.from_numpy(pixels[indices[start : start + batch_size]]).to(device)
        yield backbone(batch).cpu().numpy()


def embed_dataset(
    dataset: Dataset,
    backbone: nn.Module,
    space_id: str,
    device: torch.device,
    use_cache: bool,
    progress: bool,
) -> Dataset:
    """Return `dataset` with its pixels replaced by a frozen backbone's embeddings.

    With `use_cache`, embeddings persist between runs, keyed by `space_id` and the pixels' hash.
    """
    keys = [f"{space_id}/{hashlib.sha256(pixels).hexdigest()}" for pixels in dataset.samples]
    cache = open_cache(use_cache)
    embeddings: dict[int, Floats] = {
        index: np.frombuffer(cached, "<f4")
        for index, key in enumerate(keys)
        if (cached := cache.get(key))
    }
    missing = np.array([index for index in range(len(keys)) if index not in embeddings])
    batches = embed_batches(backbone, dataset.samples, missing, device, progress)
    for index, embedding in zip(missing.tolist(), chain.from_iterable(batches), strict=True):
        embeddings[index] = embedding
        cache.put(keys[index], embedding.astype("<f4").tobytes())
    return replace(dataset, samples=np.stack([embeddings[index] for index in range(len(keys))]))
