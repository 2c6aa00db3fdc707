"""Classifying a live source's frames, skipping inference while the view is still."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
from PIL import Image

from fieldshot.runtime.base.arrays import Pixels
from fieldshot.runtime.media.frame import Frame
from fieldshot.runtime.media.video import convert_video_frame
from fieldshot.runtime.pipeline import InferencePipeline
from fieldshot.runtime.postprocess.smoothing import TemporalSmoother
from fieldshot.runtime.stream.background import THUMBNAIL_HEIGHT, THUMBNAIL_WIDTH, BackgroundModel
from fieldshot.runtime.stream.motion_gate import MotionGate
from fieldshot.runtime.stream.region import Region
from fieldshot.runtime.stream.source import Capture
from fieldshot.runtime.types import FULL_FRAME_BOX, Prediction, split_rows_by_species

# A label with this confidence is trusted from a single frame.
_MIN_SINGLE_FRAME_CONFIDENCE = 0.8


@dataclass(frozen=True)
class StreamResult:
    """One captured frame and its predictions."""

    capture: Capture
    rows: Sequence[Prediction]  # empty while the source is down
    # For each of `split_rows_by_species(rows)`, whether its subject differs from the background.
    foreground_flags: Sequence[bool]

    def render_image(self) -> Image.Image:
        """Return the whole view, upright and at full resolution."""
        frame, aspect_ratio = self.capture.video_frame, self.capture.pixel_aspect_ratio
        return convert_video_frame(frame, aspect_ratio, max(frame.width, frame.height))


class _PredictionWithImage(Prediction):
    # It is a slot so that it is not serialized with the row's fields.
    __slots__ = ("_result",)
    _result: StreamResult

    def picture(self) -> Image.Image:
        return self._result.render_image()


def attach_images(result: StreamResult) -> Iterator[Prediction]:
    """Yield copies of the result's rows whose `picture()` returns the captured frame."""
    for row in result.rows:
        row_with_image = _PredictionWithImage(**vars(row))
        object.__setattr__(row_with_image, "_result", result)
        yield row_with_image


def classify_stream(
    pipeline: InferencePipeline, captures: Iterable[Capture], region: Region
) -> Iterator[StreamResult]:
    """Yield a result per capture, taking the next one only when the last result was consumed.

    Args:
        region: the part of the view to classify. Boxes are reported relative to the whole view.
    """
    from av.video.reformatter import VideoReformatter

    reformatter, motion_gate, background = VideoReformatter(), MotionGate(), BackgroundModel()
    smoother = TemporalSmoother(pipeline.options.smooth)
    batch = None
    for capture in captures:
        if capture.video_frame is None:
            yield StreamResult(capture, (), ())
            continue
        thumbnail = _create_thumbnail(reformatter, capture.video_frame, region)
        seconds = capture.media.seconds or 0
        if (
            batch is None
            or batch.frames[0].error
            or motion_gate.needs_inference(thumbnail, seconds)
        ):
            frame = Frame(capture.media, partial(_render_region, capture, region))
            batch = pipeline.classify_frame(frame)
            boxes = [record.box for record in batch.detections.to_records() if record.box]
            motion_gate.record_inference(thumbnail, seconds, boxes)
        else:
            batch.frames[0].media = capture.media
        rows = pipeline.predict_batch(batch, smoother)
        subjects = split_rows_by_species(rows)
        foreground_flags = [
            background.is_foreground(
                thumbnail,
                row.box or FULL_FRAME_BOX,
                max(get_detection_confidence(row), is_confident(row)),
            )
            for row in subjects
        ]
        named_rows = (row for row in compress(subjects, foreground_flags) if row.label is not None)
        background.update(thumbnail, seconds, (row.box or FULL_FRAME_BOX for row in named_rows))
        yield StreamResult(capture, list(map(region.map_to_full_frame, rows)), foreground_flags)


def is_confident(row: Prediction) -> bool:
    """Return whether the row has a label that can be trusted from a single frame."""
    return row.label is not None and (row.confidence or 0) >= _MIN_SINGLE_FRAME_CONFIDENCE


def get_detection_confidence(row: Prediction) -> float:
    """Return the detector's confidence in the row's box, or 0 if it has none."""
    matches = (detection for detection in row.detections or () if detection.box == row.box)
    return max((detection.confidence for detection in matches), default=0)


def _render_region(capture: Capture, region: Region, min_side: int) -> Image.Image:
    frame_side = math.ceil(min_side / min(region.width, region.height))
    image = convert_video_frame(capture.video_frame, capture.pixel_aspect_ratio, frame_side)
    return region.crop_image(image)


def _create_thumbnail(reformatter: Any, video_frame: Any, region: Region) -> Pixels:
    """Return the region's upright (THUMBNAIL_HEIGHT, THUMBNAIL_WIDTH) greyscale thumbnail."""
    quarter_turns = round(video_frame.rotation / 90)
    width, height = round(THUMBNAIL_WIDTH / region.width), round(THUMBNAIL_HEIGHT / region.height)
    if quarter_turns % 2:
        width, height = height, width
    width, height = min(width, video_frame.width), min(height, video_frame.height)
    scaled = reformatter.reformat(video_frame, width, height, "gray", interpolation="AREA")
    view = Image.fromarray(np.rot90(scaled.to_ndarray(), quarter_turns))
    size, bounds = (THUMBNAIL_WIDTH, THUMBNAIL_HEIGHT), region.to_pixel_bounds(*view.size)
    return np.asarray(view.resize(size, Image.Resampling.BOX, bounds))
