"""A baseline script for frames: MegadetectorLite's top box, DINOv2-small and nearest class mean.

Usage: detector_job.py onnxruntime|openvino SUPPORT QUERY DETECTOR GRAPH
Prints one JSON row for each query photo.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from benchmarks.peers.plain_job import (
    BATCH_SIZE,
    NETWORK_LOADERS,
    Array,
    Network,
    classify_directory,
    normalize_images,
)
from fieldshot.runtime.base.workers import map_ordered, split_batches

_DETECTOR_INPUT_SIZE = 640


def load_frame(path: Path) -> tuple[Image.Image, Array]:
    """Return the image and its (1, 3, 640, 640) detector input, preprocessed as in zamba."""
    image = Image.open(path).convert("RGB")
    padded = ImageOps.pad(image, (_DETECTOR_INPUT_SIZE, _DETECTOR_INPUT_SIZE), centering=(0, 0))
    return image, np.asarray(padded, np.float32).transpose(2, 0, 1)[None].copy()


def crop_top_detection(detector: Network, image: Image.Image, detector_input: Array) -> Image.Image:
    """Return a square crop around the top box, with no threshold so that no animal is missed."""
    boxes = detector(detector_input)[0]
    top_box = boxes[(boxes[:, 4] * boxes[:, 5]).argmax()]
    x, y, width, height = (top_box[:4] * max(image.size) / _DETECTOR_INPUT_SIZE).tolist()
    radius = max(width, height, 8) / 2
    return image.crop((x - radius, y - radius, x + radius, y + radius)).resize((224, 224))


def embed_crops(detector: Network, backbone: Network, paths: list[Path]) -> Array:
    """Return (photos, width) features of the top crops. One thread per core prefetches images."""
    crops = [
        crop_top_detection(detector, image, detector_input)
        for image, detector_input in map_ordered(load_frame, paths)
    ]
    batches = split_batches(crops, BATCH_SIZE)
    return np.concatenate([backbone(normalize_images(batch)) for batch in batches])


if __name__ == "__main__":
    runtime, support_directory, query_directory, *graph_paths = sys.argv[1:]
    detector, backbone = (NETWORK_LOADERS[runtime](Path(path)) for path in graph_paths)
    classify_directory(
        partial(embed_crops, detector, backbone), Path(support_directory), Path(query_directory)
    )
