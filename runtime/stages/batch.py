"""The records that pass from stage to stage."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fieldshot.runtime.base.arrays import Mask, Pixels
from fieldshot.runtime.detection.detections import Detections
from fieldshot.runtime.detection.detector import AnimalDetector
from fieldshot.runtime.detection.protocol import WHOLE_PHOTO, Detector
from fieldshot.runtime.media.frame import Frame, LoadedFrame
from fieldshot.runtime.postprocess.burst_fusion import DetectionScores
from fieldshot.runtime.types import UnreadableMedia


@dataclass(frozen=True)
class FramePlan:
    """How one frame's subjects are to be located and embedded."""

    detector: Detector = WHOLE_PHOTO
    max_embedded: int | None = None  # how many of its animals get an embedding; None for all
    # Whether the frame is known to hold a subject. If the detector reports no animal, its best
    # box or else the whole photo becomes one, with confidence 0.
    require_animal: bool = False
    each_animal: bool = False  # whether each animal gets a row, and not only the main one


class BatchFrame(LoadedFrame):
    """A frame on its way through the stages, with what they have determined about it."""

    def __init__(self, frame: Frame | UnreadableMedia, plan: FramePlan) -> None:
        super().__init__(frame if isinstance(frame, Frame) else Frame(frame.media, b""))
        if isinstance(frame, UnreadableMedia):
            self.error = frame.error
        self.detector = plan.detector
        self.max_embedded = plan.max_embedded
        self.require_animal = plan.require_animal
        self.each_animal = plan.each_animal
        # Whether its boxes' confidences are calibrated probabilities that they hold a subject.
        self.is_calibrated = isinstance(plan.detector, AnimalDetector) and not plan.require_animal
        self.pixel_count = 0
        self.cache_key: str | None = None
        self.cached_detections: Detections | None = None
        self.trigger: int | None = None  # the camera's burst number, which is not cached
        self.background_hash = b""
        self.thumbnail: Pixels | None = None  # of a scene, if motion is measured

    def release(self) -> None:
        """Drop all that is large or cannot be pickled, once the last stage has run."""
        self.release_pixels()
        self.detector, self.cached_detections = WHOLE_PHOTO, None
        if not isinstance(self.source, str):
            self.source = b""


@dataclass(frozen=True)
class FrameResult:
    """One frame with its own detections, for consumers that work file by file."""

    frame: BatchFrame
    detections: Detections

    @property
    def has_calibrated_boxes(self) -> bool:
        """Whether it has boxes whose confidences come from the animal detector."""
        return self.frame.is_calibrated and bool(self.detections.is_crop.any())


@dataclass(frozen=True)
class Batch:
    """Consecutive frames, and the columns of their detections."""

    frames: Sequence[BatchFrame]
    detections: Detections
    scores: DetectionScores | None = None  # one row per detection, valid where it is embedded

    @staticmethod
    def from_results(results: Sequence[FrameResult]) -> "Batch":
        """Collect single frames into one batch."""
        parts = [
            replace(result.detections, frame_index=np.full(len(result.detections), index))
            for index, result in enumerate(results)
        ]
        return Batch([result.frame for result in results], Detections.concatenate(parts))

    @property
    def is_scorable(self) -> Mask:
        """(n,), whether each detection has an embedding and its frame has no error."""
        return self.detections.is_embedded & self.gather_flags(lambda frame: not frame.error)

    def gather_flags(self, predicate: Callable[[BatchFrame], object]) -> Mask:
        """Return (n,): whether `predicate` holds for each detection's frame."""
        flags = np.array([bool(predicate(frame)) for frame in self.frames], bool)
        return np.asarray(flags[self.detections.frame_index])


Stage = Callable[[Batch], Batch]


def split_results(batches: Iterable[Batch]) -> Iterator[FrameResult]:
    """Yield every frame of `batches` with its own detections."""
    for batch in batches:
        yield from map(FrameResult, batch.frames, batch.detections.split_frames(len(batch.frames)))
