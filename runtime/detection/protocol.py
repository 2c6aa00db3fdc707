"""The `Detector` protocol, and its implementation for subjects whose box is already known."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from fieldshot.runtime.detection.detections import Detections
from fieldshot.runtime.media.frame import LoadedFrame
from fieldshot.runtime.types import Box, Detection, Media


class Detector(Protocol):
    """A source of boxes. Threads may share it."""

    def get_cache_key(self, media: Media) -> str:
        """Return a text that identifies all that the detections depend on, besides the pixels."""

    def detect_batch(self, frames: Sequence[LoadedFrame]) -> Detections:
        """Return the frames' detections, and set `error` on any frame that cannot be processed."""


@dataclass(frozen=True)
class FixedBoxDetector:
    """Reports one animal at `box` in every frame, or the whole photo if `box` is None."""

    box: Box | None

    def get_cache_key(self, media: Media) -> str:
        """Return the box as text."""
        return str(self.box)

    def detect_batch(self, frames: Sequence[LoadedFrame]) -> Detections:
        """Return one detection per frame, with confidence 1."""
        records = [Detection("animal", 1.0, self.box)]
        return Detections.from_records(dict.fromkeys(range(len(frames)), records))


WHOLE_PHOTO = FixedBoxDetector(None)
