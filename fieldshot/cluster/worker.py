"""The Ray actor that processes chunks of files. Its node needs only access to those files."""

import hashlib
import os
import platform
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from filelock import FileLock

from fieldshot.cluster.connection import import_ray
from fieldshot.export.devices import load_model
from fieldshot.runtime.base.errors import BundleError, FieldshotError
from fieldshot.runtime.base.files import get_cache_directory
from fieldshot.runtime.base.workers import map_ordered, set_core_limit
from fieldshot.runtime.detection.megadetector import MegaDetectorFile
from fieldshot.runtime.media.inputs import create_frame
from fieldshot.runtime.models.bundle import Bundle, open_bundle, write_bundle
from fieldshot.runtime.options import InferenceOptions
from fieldshot.runtime.pipeline import InferencePipeline, create_pipeline
from fieldshot.runtime.stages.batch import FrameResult
from fieldshot.runtime.support.heads import FittedHeads
from fieldshot.runtime.types import Prediction
from fieldshot.store.media.identity import FileIdentity, read_file_identity
from fieldshot.version import __version__


@dataclass(frozen=True)
class WorkerConfig:
    """The model, support set and options that a worker needs for a job."""

    bundle: Bundle  # with the driver's directory
    device: str
    effort: str
    fitted_heads: FittedHeads | None  # a worker may be unable to read the example photos
    options: InferenceOptions
    for_project: bool
    expect_scenes: bool
    version: str = __version__


def build_worker_config(pipeline: InferencePipeline) -> WorkerConfig:
    """Return what a worker needs to rebuild `pipeline`, fitting all heads once on the driver."""
    model = pipeline.model
    return WorkerConfig(
        bundle=replace(model.bundle, directory=model.bundle.directory.absolute()),
        device=model.requested_device,
        effort=model.effort,
        fitted_heads=pipeline.heads.fit_all() if pipeline.heads else None,
        options=pipeline.options,
        for_project=pipeline.for_project,
        expect_scenes=pipeline.expect_scenes,
    )


@dataclass(frozen=True)
class WorkerObjectRefs:
    """Ray object references to the data that is too large to pass as an actor argument."""

    config: Any
    bundle_files: Mapping[str, Any]  # file contents, by file name


@dataclass(frozen=True)
class Chunk:
    """Consecutive files of a job, which a worker processes in one call."""

    paths: Sequence[str]  # absolute
    probe_path: str | None  # one of `paths` that exists on the driver
    detections: MegaDetectorFile | None
    # In a project, the neighbouring photos, because a burst may extend beyond the chunk.
    before: Sequence[str] = ()
    after: Sequence[str] = ()


class Worker:
    """A thread-safe actor that loads the model on first use."""

    def __init__(self, object_refs: WorkerObjectRefs, core_count: int) -> None:
        set_core_limit(core_count)
        self._config: WorkerConfig = import_ray().get(object_refs.config)
        self._bundle_file_refs, self._setup_lock = object_refs.bundle_files, threading.Lock()

    def read_files(self, chunk: Chunk) -> list[FileIdentity]:
        """Return the stat signature and the digests of each file in `chunk`."""
        _check_files_accessible(chunk)
        return list(map_ordered(read_file_identity, chunk.paths))

    def predict_frames(self, chunk: Chunk) -> list[Prediction]:
        """Return the predictions of the files in `chunk`, in order."""
        return list(self._get_pipeline(chunk).predict_frames(map(create_frame, chunk.paths)))

    def embed_frames(self, chunk: Chunk) -> list[FrameResult]:
        """Return the embedded frames of `chunk`, for the driver to score jointly or to store."""
        frames = map(create_frame, [*chunk.before, *chunk.paths, *chunk.after])
        results = list(self._get_pipeline(chunk).embed_frames(frames))
        return results[len(chunk.before) : len(results) - len(chunk.after)]

    def _get_pipeline(self, chunk: Chunk) -> InferencePipeline:
        """Set it up on first use, as Ray would treat an error in the constructor as actor death."""
        _check_files_accessible(chunk)
        with self._setup_lock:
            pipeline = self._pipeline
        return replace(pipeline, detection_file=chunk.detections) if chunk.detections else pipeline

    @cached_property
    def _pipeline(self) -> InferencePipeline:
        config = self._config
        if config.version != __version__:
            raise FieldshotError(
                f"the node {platform.node()} has fieldshot {__version__}, "
                f"but the driver has {config.version}"
            )
        model = replace(load_model(self._open_bundle(), config.device), effort=config.effort)
        pipeline = create_pipeline(
            model, config.fitted_heads, config.options, cache=False, for_project=config.for_project
        )
        return replace(pipeline, expect_scenes=config.expect_scenes)

    def _open_bundle(self) -> Bundle:
        """Open the driver's bundle if this node has it, or else a copy in the node's cache."""
        driver_bundle = self._config.bundle
        manifest_digest = hashlib.sha256(repr(driver_bundle.manifest).encode()).hexdigest()[:16]
        copy_directory = get_cache_directory() / "models" / f"sent-{manifest_digest}"
        copy_directory.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(copy_directory.with_suffix(".lock")):
            for directory in (driver_bundle.directory, copy_directory):
                with suppress(BundleError):
                    bundle = open_bundle(directory)
                    if bundle.manifest.files == driver_bundle.manifest.files:
                        return replace(
                            bundle,
                            manifest=driver_bundle.manifest,
                            rebuildable=directory == copy_directory,
                        )
            content = {name: import_ray().get(ref) for name, ref in self._bundle_file_refs.items()}
            return write_bundle(copy_directory, driver_bundle.manifest, content)


def _check_files_accessible(chunk: Chunk) -> None:
    """Raise if this node lacks the chunk's mount, which would otherwise fail for every file."""
    if chunk.probe_path and not os.path.lexists(chunk.probe_path):
        raise FieldshotError(
            f"the node {platform.node()} cannot see {chunk.probe_path}; every node needs the "
            "photos at the same path"
        )
