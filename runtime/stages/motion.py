"""The motion stage: comparing each scene with its neighbours in the same burst."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from fieldshot.runtime.base.arrays import Pixels
from fieldshot.runtime.detection.motion import (
    NEIGHBOUR_COUNT,
    create_thumbnail,
    measure_box_motion,
)
from fieldshot.runtime.media.bursts import CaptureInfo
from fieldshot.runtime.media.frame import map_frames
from fieldshot.runtime.stages.batch import Batch, BatchFrame


def add_thumbnails(batch: Batch) -> Batch:
    """Give a thumbnail to each frame that the animal detector searched as a scene."""
    close_up_indices = set(batch.detections.frame_index[~batch.detections.is_crop].tolist())

    def add_thumbnail(index: int, frame: BatchFrame) -> None:
        frame.trigger = frame.read_metadata().trigger if frame.is_calibrated else None
        if frame.is_calibrated and index not in close_up_indices:
            frame.thumbnail = create_thumbnail(frame)

    map_frames(add_thumbnail, batch.frames)
    return batch


def measure_motion(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Yield the batches with their detections' `motion` filled in.

    Frames must be in capture order. A burst may continue in the next batch, so each batch is
    held until NEIGHBOUR_COUNT more frames have arrived.
    """
    preceding = deque[BatchFrame](maxlen=NEIGHBOUR_COUNT)
    held = deque[Batch]()

    def release_batches(min_following: int) -> Iterator[Batch]:
        while held:
            following = [frame for batch in list(held)[1:] for frame in batch.frames]
            if len(following) < min_following:
                return
            batch = held.popleft()
            yield _measure_batch(batch, list(preceding), following[:NEIGHBOUR_COUNT])
            preceding.extend(batch.frames)

    for batch in batches:
        held.append(batch)
        yield from release_batches(NEIGHBOUR_COUNT)
    yield from release_batches(0)


def _measure_batch(
    batch: Batch, preceding: Sequence[BatchFrame], following: Sequence[BatchFrame]
) -> Batch:
    frames = [*preceding, *batch.frames, *following]
    motions = []
    frame_detections = batch.detections.split_frames(len(batch.frames))
    for index, detections in enumerate(frame_detections, len(preceding)):
        thumbnail = frames[index].thumbnail
        if thumbnail is None or not len(detections):
            motions.append(detections.motion)
        else:
            neighbours = [*_list_neighbours(frames, index, -1), *_list_neighbours(frames, index, 1)]
            motions.append(measure_box_motion(thumbnail, neighbours, detections.xywh))
    return replace(batch, detections=replace(batch.detections, motion=np.concatenate(motions)))


def _list_neighbours(frames: Sequence[BatchFrame], index: int, step: int) -> list[Pixels]:
    """Return the thumbnails of the adjacent scenes of `frames[index]`'s burst, in one direction."""
    thumbnails: list[Pixels] = []
    while len(thumbnails) < NEIGHBOUR_COUNT and 0 <= index + step < len(frames):
        frame, neighbour = frames[index], frames[index + step]
        if neighbour.thumbnail is None or not _is_same_sequence(frame, neighbour):
            break
        thumbnails.append(neighbour.thumbnail)
        index += step
    return thumbnails


def _is_same_sequence(first: BatchFrame, second: BatchFrame) -> bool:
    """Return whether two adjacent frames are of the same clip or the same burst."""
    if first.media.frame is not None:
        return first.media.path == second.media.path
    return _get_capture_info(first).continues_burst(_get_capture_info(second))


def _get_capture_info(frame: BatchFrame) -> CaptureInfo:
    directory = os.path.dirname(frame.media.path or "")
    return CaptureInfo.from_media(frame.media, directory, frame.trigger)
