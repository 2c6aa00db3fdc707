"""Measuring a model's speed and memory on each back end and in each precision."""

import itertools
import logging
import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from fieldshot.calib.parity import create_sample_images
from fieldshot.export.devices import DEVICES_BY_SPEED, list_precisions, open_model
from fieldshot.export.loading import use_bundle
from fieldshot.runtime.backends.cuda import open_cuda
from fieldshot.runtime.base.arrays import Pixels
from fieldshot.runtime.base.errors import DeviceError, UnavailableError
from fieldshot.runtime.base.files import PathLike
from fieldshot.runtime.base.workers import map_ordered
from fieldshot.runtime.heads.prototype import PrototypeHead
from fieldshot.runtime.models.bundle import open_bundle

logger = logging.getLogger(__name__)

_CLASS_COUNT = 4


@dataclass(frozen=True)
class BenchmarkResult:
    """The cost from decoded pixels to probabilities. The fields are `bench --json`'s keys."""

    device: str
    precision: str
    median_ms: float  # latency, with one photo at a time
    p99_ms: float
    samples: int  # the number of latencies measured
    photos_per_second: float  # throughput, with the device saturated
    host_mb: float  # the process's resident memory
    gpu_mb: float | None  # None on the CPU, or without a CUDA binding to query


def benchmark_backends(
    *, model: PathLike | None = None, device: str = "auto", seconds: float = 3.0
) -> Iterator[BenchmarkResult]:
    """Yield a result for each precision of each device, measured in a process of its own.

    Args:
        model: a bundle's directory; None for the default model.
        device: a device's name, or auto for every available one.
        seconds: the duration of each latency and each throughput measurement.
    """
    bundle = use_bundle(model, lambda opened_bundle: opened_bundle)
    for device_name in DEVICES_BY_SPEED if device == "auto" else [device]:
        for precision in list_precisions(bundle, device_name):
            try:
                # Build the engines in this process, so that the build's memory is not counted.
                open_model(bundle, device_name, precision)
            except UnavailableError as error:
                if device != "auto":
                    raise
                logger.info("Not on %s: %s.", device_name, error)
                break
            except DeviceError as error:
                logger.warning("%s", error)
                continue
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
                yield executor.submit(
                    benchmark_backend, bundle.directory, device_name, precision, seconds
                ).result()


def benchmark_backend(
    bundle_directory: Path, device: str, precision: str, seconds: float
) -> BenchmarkResult:
    """Measure latency and then throughput in this process, each for `seconds`."""
    free_mb_before = _get_free_gpu_mb(device)
    model = open_model(open_bundle(bundle_directory), device, precision)
    images = create_sample_images(model.bundle.manifest.image_size)
    embeddings = model.encoder.embed_batch(np.stack(images))
    head = PrototypeHead(
        model.encoder.head_weights, embeddings, np.arange(len(images)) % _CLASS_COUNT
    )

    def measure_latency_ms(pixels: Pixels) -> float:
        start_time = time.perf_counter()
        head.predict_probabilities(model.encoder.embed_batch(pixels[None]))
        return 1000 * (time.perf_counter() - start_time)

    latencies_ms = list(map(measure_latency_ms, _cycle_images(images, seconds)))
    throughput = measure_throughput(measure_latency_ms, images, seconds, model.thread_count)
    median_ms, p99_ms = np.percentile(latencies_ms, [50, 99]).tolist()
    free_mb_after = _get_free_gpu_mb(device)
    gpu_mb = None
    if free_mb_before is not None and free_mb_after is not None:
        gpu_mb = free_mb_before - free_mb_after
    return BenchmarkResult(
        device=device,
        precision=precision,
        median_ms=median_ms,
        p99_ms=p99_ms,
        samples=len(latencies_ms),
        photos_per_second=throughput,
        host_mb=psutil.Process().memory_info().rss / 1e6,
        gpu_mb=gpu_mb,
    )


def measure_throughput(
    process_image: Callable[[Pixels], object],
    images: Sequence[Pixels],
    seconds: float,
    thread_count: int,
) -> float:
    """Return the calls per second of `process_image` on `thread_count` threads, over `seconds`."""
    start_time = time.perf_counter()
    results = map_ordered(process_image, _cycle_images(images, seconds), thread_count)
    call_count = sum(1 for _ in results)
    return call_count / (time.perf_counter() - start_time)


def _cycle_images(images: Sequence[Pixels], seconds: float) -> Iterator[Pixels]:
    """Yield at least one image, and repeat `images` until `seconds` have passed."""
    deadline = time.perf_counter() + seconds
    yield images[0]
    yield from itertools.takewhile(
        lambda _: time.perf_counter() < deadline, itertools.cycle(images)
    )


def _get_free_gpu_mb(device: str) -> float | None:
    if device == "cpu":
        return None
    try:
        cuda = open_cuda()
    except UnavailableError:
        return None
    with cuda.activate_context():
        return cuda.get_free_bytes() / 1e6
