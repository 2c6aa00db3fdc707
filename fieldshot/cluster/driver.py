"""The driver side of a cluster job: splitting paths into chunks, and merging the results."""

import logging
import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice, takewhile, tee
from typing import Any

import numpy as np

from fieldshot.cluster.connection import LOCAL_ADDRESS, connect_to_ray
from fieldshot.cluster.pool import call_actors_ordered, plan_actors, start_actors
from fieldshot.cluster.worker import Chunk, Worker, WorkerObjectRefs, build_worker_config
from fieldshot.runtime.detection.megadetector import MegaDetectorFile
from fieldshot.runtime.detection.motion import NEIGHBOUR_COUNT
from fieldshot.runtime.media.formats.names import is_video
from fieldshot.runtime.media.frame import Frame
from fieldshot.runtime.pipeline import InferencePipeline
from fieldshot.runtime.stages.batch import FrameResult
from fieldshot.runtime.types import Prediction
from fieldshot.store.media.identity import FileIdentity

logger = logging.getLogger(__name__)


_MIN_CHUNK_SIZE = 4
_MAX_CHUNK_SIZE = 256
# Chunks shrink toward the end of a job, so that all workers finish at about the same time.
_REMAINING_CHUNKS_PER_ACTOR = 6


class Cluster:
    """Runs the per-file stages on Ray actors.

    Each method yields results in the order of its files, with the paths as they were given,
    and reads only a bounded number of chunks ahead.
    """

    def __init__(
        self, ray: Any, actors: list[Any], file_count: int, pipeline: InferencePipeline
    ) -> None:
        self._ray = ray
        self._actors = actors
        self._file_count = file_count
        self._detections = pipeline.detection_file
        # Measuring motion needs the photos on either side of a chunk.
        self._context_size = NEIGHBOUR_COUNT if pipeline.for_project and not self._detections else 0

    def read_files(self, paths: Iterable[str]) -> Iterator[FileIdentity]:
        """Yield the stat signature and the digests of each file."""
        for identities, original_paths in self._map_chunks("read_files", paths, None):
            for identity in identities:
                yield replace(identity, path=original_paths[identity.path])

    def predict_frames(self, frames: Iterable[Frame]) -> Iterator[Prediction]:
        """Yield the predictions of each file, as `InferencePipeline.predict_frames` does."""
        chunk_results = self._map_chunks("predict_frames", _iter_paths(frames), self._detections)
        for predictions, original_paths in chunk_results:
            for prediction in predictions:
                path = original_paths[prediction.path]
                yield prediction if path == prediction.path else replace(prediction, path=path)

    def embed_frames(self, frames: Iterable[Frame]) -> Iterator[FrameResult]:
        """Yield each frame's embedded detections, as `InferencePipeline.embed_frames` does."""
        for results, original_paths in self._map_chunks(
            "embed_frames", _iter_paths(frames), self._detections, self._context_size
        ):
            for result in results:
                media = result.frame.media
                result.frame.media = replace(media, path=original_paths[media.path])
                yield result

    def _map_chunks(
        self,
        method_name: str,
        paths: Iterable[str],
        detections: MegaDetectorFile | None,
        context_size: int = 0,
    ) -> Iterator[tuple[list[Any], dict[str, str]]]:
        """Yield each chunk's results, and a map from its absolute paths to the original ones.

        Args:
            method_name: The `Worker` method to call.
            paths: Absolute, or relative to the driver's working directory.
            detections: Precomputed detections, of which each chunk gets its own entries.
            context_size: Maximum number of neighbouring photos to add on each side of a chunk.
        """
        working_directory = os.getcwd()
        pending_path_maps = deque[dict[str, str]]()
        chunk_paths, lookahead_paths = tee(paths)

        def resolve_context(neighbours: Iterable[str]) -> list[str]:
            """Return the absolute paths of `neighbours`, up to the first video."""
            photos = takewhile(lambda path: not is_video(path), neighbours)
            return [os.path.join(working_directory, path) for path in photos]

        def iter_chunks() -> Iterator[Chunk]:
            preceding = deque[str](maxlen=context_size)
            following = list(islice(lookahead_paths, context_size))
            for batch in self._split_paths(chunk_paths):
                following = [*following, *islice(lookahead_paths, len(batch))][len(batch) :]
                original_paths = {os.path.join(working_directory, path): path for path in batch}
                pending_path_maps.append(original_paths)
                yield Chunk(
                    paths=list(original_paths),
                    probe_path=next(filter(os.path.lexists, original_paths), None),
                    detections=detections and detections.select_paths(original_paths),
                    before=resolve_context(reversed(preceding))[::-1],
                    after=resolve_context(following),
                )
                preceding.extend(batch)

        for results in call_actors_ordered(self._ray, self._actors, method_name, iter_chunks()):
            yield results, pending_path_maps.popleft()

    def _split_paths(self, paths: Iterable[str]) -> Iterator[list[str]]:
        """Yield batches of decreasing size. A video ends its batch."""
        batch = []
        remaining_count = self._file_count
        for path in paths:
            batch.append(path)
            even_size = remaining_count // (_REMAINING_CHUNKS_PER_ACTOR * len(self._actors))
            batch_size = min(max(even_size, _MIN_CHUNK_SIZE), _MAX_CHUNK_SIZE)
            if is_video(path) or len(batch) >= batch_size:
                yield batch
                remaining_count -= len(batch)
                batch = []
        if batch:
            yield batch


@contextmanager
def open_cluster(
    address: str,
    pipeline: InferencePipeline,
    file_count: int,
    worker_class: type = Worker,
) -> Iterator[Cluster]:
    """Connect to Ray and run worker actors for the duration of the block.

    Args:
        address: "local", "auto" or HOST:PORT.
        pipeline: The pipeline that every worker rebuilds.
        file_count: Approximate number of files in the job, which determines the chunk sizes.
        worker_class: The actor class, which has the interface of `Worker`.
    """
    config = build_worker_config(pipeline)
    with connect_to_ray(address) as ray:
        node_resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        plan = plan_actors(node_resources, config.device)
        # Local workers read the bundle's directory. Others get arrays, which Ray does not copy.
        file_names = () if address == LOCAL_ADDRESS else config.bundle.manifest.files
        bundle_files = {
            name: ray.put(np.frombuffer(config.bundle.read_file(name), np.uint8))
            for name in file_names
        }
        # The references must outlive the actors, which read them again after a restart.
        object_refs = WorkerObjectRefs(ray.put(config), bundle_files)
        actors = start_actors(ray, worker_class, plan, object_refs)
        core_count, gpu_count = map(sum, zip(*plan, strict=True))
        logger.info(
            "Ray has %d worker(s), with %d core(s) and %d GPU(s).", len(plan), core_count, gpu_count
        )
        try:
            yield Cluster(ray, actors, file_count, pipeline)
        finally:
            for actor in actors:
                ray.kill(actor)


def _iter_paths(frames: Iterable[Frame]) -> Iterator[str]:
    return (frame.media.path or "" for frame in frames)
