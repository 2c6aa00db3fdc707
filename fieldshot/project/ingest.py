"""Detecting and embedding a project's new files once, and storing all that scoring needs."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fieldshot.project.bursts import split_bursts
from fieldshot.project.positions import add_capture_methods
from fieldshot.runtime.media.bursts import CaptureInfo
from fieldshot.runtime.media.frame import Frame
from fieldshot.runtime.pipeline import group_by_file
from fieldshot.runtime.stages.batch import BatchFrame, FrameResult
from fieldshot.runtime.types import Prediction
from fieldshot.store.database import Store
from fieldshot.store.detections import DetectionRecord, replace_detections
from fieldshot.store.media.bursts import IngestedFile, save_burst
from fieldshot.store.media.cameras import get_media_camera
from fieldshot.store.media.captures import save_read_error
from fieldshot.store.media.files import save_capture_metadata
from fieldshot.store.media.index import MediaIndex
from fieldshot.store.predictions import save_file_predictions

logger = logging.getLogger(__name__)

# `InferencePipeline.embed_frames`, or its equivalent on a cluster.
EmbedFrames = Callable[[Iterable[Frame]], Iterator[FrameResult]]


@dataclass(frozen=True)
class _EmbeddedFile:
    media_id: int
    results: Sequence[FrameResult]
    failure: BatchFrame | None  # with results, it is the unreadable rest of a clip


def ingest_bursts(
    store: Store,
    embed_frames: EmbedFrames,
    media_index: MediaIndex,
    files: Iterable[tuple[Frame, int]],
    config_id: int,
) -> Iterator[int]:
    """Embed `files`, store each burst atomically as a pending one, and then yield its id.

    Args:
        files: pairs of a file's frame and its media id, from `media_index`.
        config_id: the inference configuration that `embed_frames` implements.
    """
    for burst in split_bursts(_iter_embedded_files(store, embed_frames, files)):
        failure = burst[0].failure
        if failure and media_index.record_if_lost(burst[0].media_id, failure.media.path or ""):
            continue
        with store.transaction():
            burst_id = save_burst(store, [_save_file(store, file, config_id) for file in burst])
        yield burst_id
    add_capture_methods(store)


def _iter_embedded_files(
    store: Store, embed_frames: EmbedFrames, files: Iterable[tuple[Frame, int]]
) -> Iterator[tuple[CaptureInfo, _EmbeddedFile]]:
    media_ids: dict[str | None, int] = {}
    frames = (
        frame for frame, media_id in files if media_ids.setdefault(frame.media.path, media_id)
    )
    for path, file_results in group_by_file(embed_frames(frames)):
        results, failure = [], None
        for result in file_results:
            if result.frame.error:
                failure = result.frame
            else:
                results.append(result)
        media_id, capture = media_ids.pop(path), CaptureInfo(0, None, None, False)
        if results:
            camera, frame = get_media_camera(store, media_id), results[0].frame
            camera_id = camera.camera_id if camera else 0
            capture = CaptureInfo.from_media(frame.media, camera_id, frame.trigger)
        yield capture, _EmbeddedFile(media_id, results, failure)


def _save_file(store: Store, file: _EmbeddedFile, config_id: int) -> IngestedFile:
    """Store a file's metadata and detections, or its error."""
    if file.failure and not file.results:
        row = Prediction(status="error", error=file.failure.error, **vars(file.failure.media))
        save_file_predictions(store, file.media_id, [row], None)
    else:
        save_capture_metadata(store, file.media_id, file.results[0].frame.media, config_id)
    read_error = None
    if file.failure and file.results:
        path, read_error = file.failure.media.path, file.failure.error
        logger.warning("only the first part of %s can be read (%s)", path, read_error)
    save_read_error(store, file.media_id, read_error)
    records = (record for result in file.results for record in _iter_detection_records(result))
    replace_detections(store, file.media_id, records)
    return IngestedFile(
        media_id=file.media_id,
        trigger_number=file.results[0].frame.trigger if file.results else None,
        from_builtin_detector=any(result.has_calibrated_boxes for result in file.results),
    )


def _iter_detection_records(result: FrameResult) -> Iterator[DetectionRecord]:
    media = result.frame.media
    # Animals come first, as an animal's rank becomes the index of its row.
    detections = result.detections.select(np.argsort(~result.detections.is_animal, kind="stable"))
    for rank, detection in enumerate(detections.to_records()):
        motion = float(detections.motion[rank])
        yield DetectionRecord(
            frame_number=media.frame,
            seconds=media.seconds,
            rank=rank,
            category=detection.category,
            confidence=detection.confidence,
            motion=None if math.isnan(motion) else motion,
            box=detection.box,
            embedding=detections.embedding[rank],
        )
