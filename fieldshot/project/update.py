"""A run on a project: deciding which files need inference, and ingesting them."""

import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from itertools import islice

from fieldshot.cluster.driver import open_cluster
from fieldshot.project.ingest import EmbedFrames, ingest_bursts
from fieldshot.project.rescoring import get_space_id
from fieldshot.project.stations import StationResolver
from fieldshot.project.stations.card_guard import CardGuard
from fieldshot.runtime.base.errors import PhotoError
from fieldshot.runtime.base.workers import map_ordered
from fieldshot.runtime.detection.detector import create_animal_detector
from fieldshot.runtime.detection.megadetector import MegaDetectorFile
from fieldshot.runtime.media.frame import LoadedFrame
from fieldshot.runtime.media.inputs import load_still_frame
from fieldshot.runtime.models.model import ModelBundle
from fieldshot.runtime.options import InferenceOptions
from fieldshot.runtime.pipeline import InferencePipeline
from fieldshot.store.database import Store
from fieldshot.store.inference_configs import InferenceConfig, read_configs, register_config
from fieldshot.store.media.copies import StationConflict, mark_stations_explicit
from fieldshot.store.media.files import count_builtin_detector_media
from fieldshot.store.media.index import MediaIndex

_SCORING_INTERVAL_SECONDS = 1.0
_SCENE_SAMPLE_SIZE = 12

# Takes the paths that need inference and their count, and passes the paths on.
ProgressTracker = Callable[[Iterable[str], int], Iterable[str]]


@dataclass(frozen=True)
class IngestRequest:
    """The files that a run is given, and where it is to process them."""

    paths: Collection[str]
    query_directories: Sequence[str]  # absolute
    detections: MegaDetectorFile | None = None
    station: str | None = None  # of all the files, in place of one from their directories
    ray: str | None = None  # the address of a cluster to run inference on
    is_live: bool = False  # whether the files are a stream's snapshots, and so not a memory card's


@dataclass(frozen=True)
class IngestResult:
    """What a run must report after its files have been ingested."""

    lost_paths: list[str]  # the files that have predictions, and cannot be read now
    station_conflicts: list[StationConflict]


def ingest_files(
    store: Store,
    request: IngestRequest,
    pipeline: InferencePipeline,
    score_pending: Callable[[], object],
    track_paths: ProgressTracker,
) -> IngestResult:
    """Detect, embed and store those of the request's files that need it.

    Args:
        score_pending: is called about once a second, so that rows appear during the run.
        track_paths: reports progress.

    Raises:
        FieldshotError: a card's station is ambiguous. See `CardGuard`.
    """
    model, options = pipeline.model, pipeline.options
    config = _build_config(model, options, request.detections)
    config_id = register_config(store, config)
    reusable_ids = [
        stored_id for stored_id, stored in read_configs(store).items() if _can_reuse(stored, config)
    ]
    station_resolver = StationResolver(store, request.query_directories, request.station)
    card_guard = CardGuard(store, request.station)

    def assign_station(media_id: int, path: str, previous_path: str | None) -> None:
        if not request.is_live:
            card_guard.check_file(media_id, path, previous_path)
        station_resolver.assign_camera(media_id, path, previous_path)

    media_index = MediaIndex(store, reusable_ids, assign_station)
    paths = media_index.filter_unprocessed(request.paths)
    has_scenes = options.find == "auto" and _has_mostly_scenes(store, model, paths)
    pipeline = replace(pipeline, detection_file=request.detections, expect_scenes=has_scenes)
    store.set_metadata(finished=False)
    last_scoring_time, read_identities = time.monotonic(), None
    embed_frames: EmbedFrames = pipeline.embed_frames
    with ExitStack() as stack:
        if request.ray and paths:
            cluster = stack.enter_context(open_cluster(request.ray, pipeline, len(paths)))
            embed_frames, read_identities = cluster.embed_frames, cluster.read_files
        files = media_index.identify_files(
            track_paths(paths, len(paths)), read_identities=read_identities
        )
        for _ in ingest_bursts(store, embed_frames, media_index, files, config_id):
            if time.monotonic() - last_scoring_time > _SCORING_INTERVAL_SECONDS:
                score_pending()
                last_scoring_time = time.monotonic()
    if request.station:
        with store.transaction():
            for media_id in media_index.seen_ids:
                station_resolver.apply_station(media_id)
            mark_stations_explicit(store, media_index.seen_ids)
    station_conflicts = media_index.finish_run()
    station_resolver.finish_run()
    return IngestResult(media_index.lost_paths, station_conflicts)


def count_media_with_higher_threshold(store: Store, min_detection: float) -> int:
    """Return how many files may have detections above `min_detection` that were not embedded."""
    config_ids = [
        config_id
        for config_id, config in read_configs(store).items()
        if (config.min_detection or 0) > min_detection
    ]
    return count_builtin_detector_media(store, config_ids) if config_ids else 0


def _has_mostly_scenes(store: Store, model: ModelBundle, paths: Collection[str]) -> bool:
    """Return whether most photos are whole frames, so that even apparent close-ups are searched."""
    detector = create_animal_detector(model, "auto")

    def is_scene(path: str) -> bool:
        with suppress(PhotoError):
            frame = LoadedFrame(load_still_frame(path, None))
            return detector is not None and detector.scene_classifier.classify_batch([frame])[0]
        return False

    # For a few photos, as at the end of an interrupted run, the earlier result stands.
    if len(paths) >= _SCENE_SAMPLE_SIZE or (paths and store.get_metadata("scenes") is None):
        step = max(len(paths) // _SCENE_SAMPLE_SIZE, 1)
        sample = list(islice(paths, 0, None, step))[:_SCENE_SAMPLE_SIZE]
        store.set_metadata(scenes=2 * sum(map_ordered(is_scene, sample)) > len(sample))
    return bool(store.get_metadata("scenes"))


def _build_config(
    model: ModelBundle, options: InferenceOptions, detections: MegaDetectorFile | None
) -> InferenceConfig:
    source = f"{detections.digest} {detections.min_confidence}" if detections else None
    return InferenceConfig(
        space_id=get_space_id(model),
        find=options.find,
        tile=options.tile,
        each_animal=options.each_animal,
        gps=options.gps,
        fps=options.fps,
        min_detection=options.min_detection,
        detections_source=source,
    )


def _can_reuse(stored: InferenceConfig, requested: InferenceConfig) -> bool:
    """Return whether a file that was processed with `stored` has all that `requested` needs."""
    return (
        stored.space_id == requested.space_id
        and stored.find == requested.find
        and stored.tile == requested.tile
        and stored.fps == requested.fps
        and stored.each_animal >= requested.each_animal
        and stored.gps >= requested.gps
        and (stored.min_detection or 0) <= (requested.min_detection or 0)
        # The boxes of a detections file stay until another such file is given.
        and requested.detections_source in (None, stored.detections_source)
    )
