"""The inference pipeline that every interface uses, and the function that sets it up.

Its stages are: load, detect, measure motion, rescore, crop and embed, classify, refine, fuse over
time and within each frame, and build predictions.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby

from fieldshot.runtime.base.workers import split_batches
from fieldshot.runtime.cascade import CascadeClassifier
from fieldshot.runtime.detection.detector import create_animal_detector
from fieldshot.runtime.detection.megadetector import MegaDetectorFile
from fieldshot.runtime.detection.protocol import WHOLE_PHOTO
from fieldshot.runtime.media.frame import Frame
from fieldshot.runtime.media.video import sample_videos
from fieldshot.runtime.models.model import ModelBundle
from fieldshot.runtime.options import InferenceOptions
from fieldshot.runtime.postprocess.smoothing import TemporalSmoother
from fieldshot.runtime.stages.batch import (
    Batch,
    BatchFrame,
    FramePlan,
    FrameResult,
    Stage,
    split_results,
)
from fieldshot.runtime.stages.embedding import Embedder
from fieldshot.runtime.stages.extractor import FeatureExtractor
from fieldshot.runtime.stages.predictions import create_records, fuse_scores
from fieldshot.runtime.support.enrollment import embed_support
from fieldshot.runtime.support.heads import FittedHeads, SupportHeads
from fieldshot.runtime.support.listing import SupportListing
from fieldshot.runtime.types import Prediction, UnreadableMedia

logger = logging.getLogger(__name__)

# In queries. A transductive head's memory is quadratic in it.
TRANSDUCTIVE_BATCH_SIZE = 2000
# Where later evidence can overrule the detector, boxes down to this confidence are kept.
MIN_CANDIDATE_CONFIDENCE = 0.03

Frames = Iterable[Frame | UnreadableMedia]


@dataclass(frozen=True, eq=False)
class InferencePipeline:
    """A model, a support set's heads and one run's settings. Threads may share it.

    It stores no results. Derive the pipeline for other settings with `dataclasses.replace`.
    """

    embedder: Embedder
    heads: SupportHeads | None  # None in a project that has no support set
    options: InferenceOptions = field(default_factory=InferenceOptions)
    detection_file: MegaDetectorFile | None = None  # replaces the detector for photo files
    # A project keeps low-confidence boxes and measures motion, as it decides on them later.
    for_project: bool = False
    expect_scenes: bool = False  # whether most queries are whole frames, whatever the examples are

    @property
    def model(self) -> ModelBundle:
        """The loaded bundle."""
        return self.embedder.model

    @property
    def labels(self) -> tuple[str, ...]:
        """The support set's class names."""
        return self.heads.support.labels if self.heads else ()

    def require_heads(self) -> SupportHeads:
        """Return the support set's heads, which only a project's pipeline can lack."""
        assert self.heads
        return self.heads

    def predict_frames(self, frames: Frames, *, streaming: bool = False) -> Iterator[Prediction]:
        """Lazily yield the predictions for photos and videos, in order.

        Args:
            streaming: whether `frames` may block, so that no frame must wait for a batch to fill.
        """
        if self.options.joint:
            return self.predict_transductively(self.embed_frames(frames))
        return self._predict_batches(self._run_stages(frames, self._scoring_stages, streaming))

    def embed_frames(self, frames: Frames) -> Iterator[FrameResult]:
        """Lazily yield each frame's detections, embedded by the model's comparison encoders."""
        return split_results(self._run_stages(frames, [self._classifier.make_comparable]))

    def predict_transductively(self, results: Iterable[FrameResult]) -> Iterator[Prediction]:
        """Yield predictions for the output of `embed_frames`, letting queries inform each other."""
        frame_lists = split_batches(results, TRANSDUCTIVE_BATCH_SIZE, _count_queries)
        batches = map(Batch.from_results, frame_lists)
        return self._predict_batches(map(self._classifier.classify_transductively, batches))

    def classify_frame(self, frame: Frame) -> Batch:
        """Return one frame as a scored batch, for a caller that cannot wait for more frames."""
        return self._extractor.extract_frame(self._plan_frame(frame), self._scoring_stages)

    def predict_batch(self, batch: Batch, smoother: TemporalSmoother) -> list[Prediction]:
        """Return a scored batch's predictions, continuing the video that `smoother` follows."""
        return create_records(fuse_scores(batch, smoother), self.labels, self.options)

    def _predict_batches(self, batches: Iterable[Batch]) -> Iterator[Prediction]:
        smoother = TemporalSmoother(self.options.smooth)
        return (row for batch in batches for row in self.predict_batch(batch, smoother))

    def _run_stages(
        self, frames: Frames, stages: Sequence[Stage], streaming: bool = False
    ) -> Iterator[Batch]:
        planned = map(self._plan_frame, sample_videos(frames, self.options.fps))
        return self._extractor.extract_batches(planned, stages, streaming=streaming)

    def _plan_frame(self, frame: Frame | UnreadableMedia) -> BatchFrame:
        if self.detection_file and self.detection_file.covers(frame.media):
            return BatchFrame(frame, FramePlan(self.detection_file, each_animal=True))
        return BatchFrame(frame, self._default_plan)

    @cached_property
    def _classifier(self) -> CascadeClassifier:
        return CascadeClassifier(self.embedder, self.heads)

    @property
    def _scoring_stages(self) -> list[Stage]:
        return [self._classifier.classify_batch, self._classifier.refine_batch]

    @cached_property
    def _extractor(self) -> FeatureExtractor:
        options = self.options
        has_frame_examples = self.heads is not None and self.heads.support.is_from_frames
        min_confidence = options.min_detection
        if self.for_project:
            min_confidence = min(min_confidence, MIN_CANDIDATE_CONFIDENCE)
        detector = create_animal_detector(
            self.model,
            options.find,
            min_confidence,
            expect_scenes=self.expect_scenes or has_frame_examples,
            target_confidence=options.min_detection,
            tile=options.tile,
        )
        return FeatureExtractor(self.embedder, detector, options.gps, use_motion=self.for_project)

    @cached_property
    def _default_plan(self) -> FramePlan:
        detector, support = self._extractor.detector, self.heads and self.heads.support
        require_animal = bool(
            detector and self.options.find == "auto" and support and not support.is_of_animals
        )
        if require_animal:
            logger.warning(
                "the detector finds no animal in many of the examples, so no photo will be called "
                "empty; --find always overrides this"
            )
        return FramePlan(
            detector or WHOLE_PHOTO,
            require_animal=require_animal,
            each_animal=self.options.each_animal,
        )


def create_pipeline(
    model: ModelBundle,
    support: SupportListing | FittedHeads | None,
    options: InferenceOptions,
    *,
    name_overrides: Mapping[str, str] | None = None,
    cache: bool = True,
    cache_queries: bool = True,
    for_project: bool = False,
    progress: bool = False,
) -> InferencePipeline:
    """Embed the support set, and return a pipeline that classifies against it.

    Args:
        support: the example photos, or the heads that another process has fitted to them.
        options: their `find` also applies to the example photos.
        name_overrides: the meanings of class names, for a model with semantic tables.
        cache: whether to use the embedding cache at all.
        cache_queries: whether to use it for queries, which is useless if no photo comes twice.
        for_project: see `InferencePipeline`. A project stores its queries' embeddings itself.
        progress: whether to show a progress bar while the examples are embedded.
    """
    embedder = Embedder.create(model, cache=cache)
    heads = None
    if isinstance(support, SupportListing):
        detector = create_animal_detector(model, options.find)
        embedded = embed_support(support, embedder, detector, progress=progress)
        heads = SupportHeads(embedded, embedder, name_overrides)
        heads.prepare_embeddings()
    elif support:
        heads = SupportHeads.restore(support, embedder)
    if for_project or not cache_queries:
        embedder = Embedder.create(model, cache=False)
    return InferencePipeline(embedder, heads, options, for_project=for_project)


def _count_queries(result: FrameResult) -> int:
    """Return the frame's number of embedded animals, and at least 1."""
    return max(int(result.detections.is_embedded.sum()), 1)


def group_by_file(results: Iterable[FrameResult]) -> Iterator[tuple[str, Iterator[FrameResult]]]:
    """Yield each file's path with its consecutive frames."""
    return groupby(results, lambda result: result.frame.media.path or "")
