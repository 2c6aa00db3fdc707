"""The first stage: reading files, looking them up in the cache, and forming batches."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from fieldshot.runtime.backends.batching import MAX_BATCH_SIZE
from fieldshot.runtime.base.workers import get_core_count, map_ordered, split_batches
from fieldshot.runtime.media.frame import record_error
from fieldshot.runtime.stages.batch import BatchFrame
from fieldshot.runtime.stages.caching import FeatureCache

# A batch keeps its decoded images until its last stage, so its pixels are limited too. A CPU
# needs only a few frames per core; a GPU gets a full batch of 3 MP frames.
_CPU_BATCH_PIXELS_PER_CORE = 4_500_000
_GPU_BATCH_PIXELS = MAX_BATCH_SIZE * 3_200_000
# A cached file holds no pixels, and larger batches amortize the head's overhead.
_CACHED_FRAME_WEIGHT = 0.25


@dataclass(frozen=True)
class FrameLoader:
    """Prepares frames for the detector, without decoding them."""

    cache: FeatureCache
    device: str
    cache_variant: str  # see `FeatureCache.load_frame`
    gps: bool = False  # coordinates are never cached, so this reads every file's metadata

    def load_batches(self, frames: Iterable[BatchFrame]) -> Iterator[list[BatchFrame]]:
        """Load `frames` on all cores, and yield them in batches of bounded size and pixels."""
        loaded = map_ordered(
            self.load_frame,
            frames,
            max_pending=2 * get_core_count(),
            get_ready_result=self._load_without_reading,
        )
        return split_batches(loaded, self._batch_size, self._weigh_frame)

    def load_frame(self, frame: BatchFrame) -> BatchFrame:
        """Read and hash the file, and fill in cached results. A failure sets `frame.error`."""
        if frame.error:
            return frame
        with record_error(frame):
            digest = self.cache.read_digest(frame)
            if not (digest and self.cache.load_frame(frame, digest, self.cache_variant)):
                frame.pixel_count = frame.count_pixels()
            if self.gps:
                latitude, longitude = frame.read_metadata().position or (None, None)
                frame.media = replace(frame.media, latitude=latitude, longitude=longitude)
            if frame.cached_detections is not None:
                frame.release_pixels()
        return frame

    @cached_property
    def _batch_size(self) -> int:
        return max(MAX_BATCH_SIZE, get_core_count()) if self.device == "cpu" else MAX_BATCH_SIZE

    @cached_property
    def _batch_pixels(self) -> int:
        cpu_pixels = _CPU_BATCH_PIXELS_PER_CORE * get_core_count()
        return cpu_pixels if self.device == "cpu" else max(cpu_pixels, _GPU_BATCH_PIXELS)

    def _load_without_reading(self, frame: BatchFrame) -> BatchFrame | None:
        """Return the frame if its path and stat signature lead to cached results, or else None."""
        if self.gps or not isinstance(frame.source, str):
            return None
        with record_error(frame):
            digest = self.cache.get_known_digest(frame.source)
            if not (digest and self.cache.load_frame(frame, digest, self.cache_variant)):
                return None
            frame.release_pixels()
        return frame

    def _weigh_frame(self, frame: BatchFrame) -> float:
        if frame.cached_detections is not None and isinstance(frame.source, str):
            return _CACHED_FRAME_WEIGHT
        return max(1, self._batch_size * frame.pixel_count / self._batch_pixels)
