"""The first half of the pipeline, from files to embedded detections, and its scheduling."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from fieldshot.runtime.base.workers import map_ordered
from fieldshot.runtime.detection.detector import AnimalDetector
from fieldshot.runtime.media.background import compute_background_hash
from fieldshot.runtime.media.frame import map_frames
from fieldshot.runtime.stages.batch import Batch, BatchFrame, Stage
from fieldshot.runtime.stages.detection import detect_subjects
from fieldshot.runtime.stages.embedding import Embedder
from fieldshot.runtime.stages.loading import FrameLoader
from fieldshot.runtime.stages.motion import add_thumbnails, measure_motion
from fieldshot.runtime.stages.rescoring import ProposalRescorer, add_required_animals

# While one batch waits for its slowest frame or for the device, the others keep the cores busy.
CONCURRENT_BATCHES = 3
# A CPU copies nothing to a device, so a third running batch would only hold more decoded images.
_CPU_BATCH_THREADS = 2


@dataclass(frozen=True)
class FeatureExtractor:
    """Loads, detects, filters by motion, rescores, crops and embeds. Threads may share it."""

    embedder: Embedder
    detector: AnimalDetector | None  # the one that the frames' plans use, if any
    gps: bool = False  # whether to read coordinates
    use_motion: bool = False  # this needs frames in capture order, and a disabled cache
    hash_backgrounds: bool = False  # whether frames with boxes get a `background_hash`

    def extract_batches(
        self,
        frames: Iterable[BatchFrame],
        later_stages: Sequence[Stage] = (),
        *,
        streaming: bool = False,
    ) -> Iterator[Batch]:
        """Lazily yield the frames in order, in batches, with their animals embedded.

        Args:
            later_stages: run on each batch while its frames still hold their decoded images.
            streaming: whether the source may block, so that no frame must wait for a batch.
        """
        if streaming:
            process = partial(self.extract_frame, later_stages=later_stages)
            return map_ordered(process, frames, self.embedder.model.thread_count)
        is_cpu = self.embedder.model.device == "cpu"
        thread_count = _CPU_BATCH_THREADS if is_cpu else CONCURRENT_BATCHES
        schedule = partial(map_ordered, thread_count=thread_count, max_pending=CONCURRENT_BATCHES)
        frame_lists = self._loader.load_batches(frames)
        finish = partial(self._finish_batch, later_stages=later_stages)
        if not self.use_motion:
            return schedule(lambda loaded: finish(detect_subjects(loaded)), frame_lists)
        detected = schedule(lambda loaded: add_thumbnails(detect_subjects(loaded)), frame_lists)
        return schedule(finish, measure_motion(detected))

    def extract_frame(self, frame: BatchFrame, later_stages: Sequence[Stage] = ()) -> Batch:
        """Run every stage but the motion stage on one frame, and return it as a batch."""
        return self._finish_batch(detect_subjects([self._loader.load_frame(frame)]), later_stages)

    @cached_property
    def _loader(self) -> FrameLoader:
        variant = f"backgrounds={self.hash_backgrounds}"
        return FrameLoader(self.embedder.cache, self.embedder.model.device, variant, self.gps)

    @cached_property
    def _stages(self) -> list[Stage]:
        stages: list[Stage] = []
        if self.detector:
            rescorer = ProposalRescorer(self.detector, self.embedder)
            stages += [rescorer.filter_proposals, rescorer.rescore_proposals, add_required_animals]
        return [
            *stages,
            self.embedder.embed_animals,
            self._describe_frames,
            self.embedder.cache.save_batch,
        ]

    def _finish_batch(self, batch: Batch, later_stages: Sequence[Stage]) -> Batch:
        for stage in (*self._stages, *later_stages):
            batch = stage(batch)
        for frame in batch.frames:
            frame.release()
        return batch

    def _describe_frames(self, batch: Batch) -> Batch:
        """Read each new frame's trigger number, and its background hash if that was requested."""
        detections = batch.detections
        is_hashed = detections.is_crop & detections.is_embedded & self.hash_backgrounds
        hashed_frames = [batch.frames[index] for index in detections.frame_index[is_hashed]]
        new_frames = [frame for frame in batch.frames if frame.cached_detections is None]

        def describe_frame(_: int, frame: BatchFrame) -> None:
            # This finds the capture time, and any damage, of a frame that no stage has decoded.
            frame.decode_image(self.embedder.model.encoder.image_size)
            frame.trigger = frame.read_metadata().trigger
            if frame in hashed_frames:
                frame.background_hash = compute_background_hash(frame)

        map_frames(describe_frame, new_frames)
        return batch
