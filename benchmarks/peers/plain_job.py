"""A baseline script for close-ups: unpruned DINOv2-small, and cosine similarity to class means.

Usage: plain_job.py onnxruntime|openvino|tensorrt SUPPORT QUERY GRAPH
Prints one JSON row for each query photo.
"""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from benchmarks.peers.media_io import decode_files, print_predictions

BATCH_SIZE = 4
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)

Array = NDArray[np.floating[Any]]
# Maps a batch of images to the graph's first output.
Network = Callable[[Array], Array]


def load_onnxruntime_network(graph_path: Path) -> Network:
    """Load an ONNX graph with ONNX Runtime's default settings."""
    import onnxruntime

    session = onnxruntime.InferenceSession(graph_path)
    return lambda images: session.run(None, {"images": images})[0]


def load_openvino_network(graph_path: Path) -> Network:
    """Compile an ONNX graph with OpenVINO, cached. It uses bfloat16 if the CPU supports that."""
    # Importing OpenVINO would otherwise report usage to Intel.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    config = {"CACHE_DIR": str(graph_path.parent / "ov")}
    model = openvino.Core().compile_model(graph_path, "CPU", config)
    return lambda images: model(images)[0]


def load_tensorrt_network(graph_path: Path) -> Network:
    """Build a plain FP16 TensorRT engine, cached, and run it through fieldshot's back end."""
    from fieldshot.runtime.backends.cuda import open_cuda
    from fieldshot.runtime.backends.tensorrt import EngineSession, import_tensorrt

    tensorrt, cuda = import_tensorrt(), open_cuda()
    plan_path = graph_path.with_suffix(".plan")
    if not plan_path.exists():
        from fieldshot.export.engines.builder import build_plan

        profile = {"batch": (1, BATCH_SIZE, BATCH_SIZE)}
        plan_path.write_bytes(build_plan(tensorrt, graph_path, "fp16", profile)[0])
    session = EngineSession(tensorrt, cuda, plan_path.read_bytes(), batched=False)
    return lambda images: session.run({"images": images})[0]


NETWORK_LOADERS = {
    "onnxruntime": load_onnxruntime_network,
    "openvino": load_openvino_network,
    "tensorrt": load_tensorrt_network,
}


def load_batch(paths: list[Path]) -> Array:
    """Decode the files into a normalized (images, 3, 224, 224) array of centre crops."""
    return normalize_images([ImageOps.fit(image, (224, 224)) for image in decode_files(paths)])


def normalize_images(images: Sequence[Image.Image]) -> Array:
    """Stack RGB images into an (images, 3, height, width) array with ImageNet normalization."""
    pixels = np.stack(list(map(np.asarray, images))).astype(np.float32)
    normalized = (pixels / 255 - _IMAGENET_MEAN) / _IMAGENET_STD
    return np.ascontiguousarray(normalized.transpose(0, 3, 1, 2), np.float32)


def embed_files(backbone: Network, paths: list[Path]) -> Array:
    """Return the (images, width) features of the files. One thread per core prefetches images."""
    batch_size = 1 if paths[0].suffix == ".mp4" else BATCH_SIZE
    batches = [paths[start : start + batch_size] for start in range(0, len(paths), batch_size)]
    with ThreadPoolExecutor(os.cpu_count()) as executor:
        return np.concatenate(list(map(backbone, executor.map(load_batch, batches))))


def predict_nearest_means(
    support: Array, support_labels: NDArray[Any], queries: Array
) -> NDArray[Any]:
    """Return the label of each query's nearest class mean, by cosine about the support mean."""
    labels, centre = np.unique(support_labels), support.mean(axis=0)
    means = np.stack([support[support_labels == label].mean(axis=0) for label in labels]) - centre
    scores = (queries - centre) @ means.T / np.linalg.norm(means, axis=1)
    return np.asarray(labels[scores.argmax(axis=1)])


def classify_directory(
    embed_paths: Callable[[list[Path]], Array], support_directory: Path, query_directory: Path
) -> None:
    """Print a prediction for each file in the subdirectories of `query_directory`."""
    support_paths = sorted(support_directory.glob("*/*"))
    query_paths = sorted(query_directory.glob("*/*"))
    support_labels = np.array([path.parent.name for path in support_paths])
    support, queries = embed_paths(support_paths), embed_paths(query_paths)
    print_predictions(query_paths, predict_nearest_means(support, support_labels, queries).tolist())


if __name__ == "__main__":
    runtime, support_directory, query_directory, graph_path = sys.argv[1:]
    backbone = NETWORK_LOADERS[runtime](Path(graph_path))
    classify_directory(
        partial(embed_files, backbone), Path(support_directory), Path(query_directory)
    )
