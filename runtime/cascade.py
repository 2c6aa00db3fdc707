"""The classification stages: scoring with the cheapest encoder, and refining uncertain queries."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fieldshot.runtime.base.arrays import Floats, Indices, Mask
from fieldshot.runtime.models.encoder import Encoder
from fieldshot.runtime.models.manifest import ExitThresholds
from fieldshot.runtime.postprocess.burst_fusion import DetectionScores
from fieldshot.runtime.stages.batch import Batch
from fieldshot.runtime.stages.embedding import CropRequest, Embedder, split_crop_chunks
from fieldshot.runtime.support.heads import SupportHeads


def needs_refinement(probabilities: Floats, known: Floats, thresholds: ExitThresholds) -> Mask:
    """Return (n,): whether each query is neither confidently classified nor confidently unknown.

    Args:
        probabilities, known: (n, classes) and (n,), from the previous stage.
    """
    is_confident = probabilities.max(axis=1) >= thresholds.min_confidence
    is_classified = is_confident & (known >= thresholds.min_known)
    return np.asarray(~is_classified & (known > thresholds.max_unknown))


@dataclass(frozen=True)
class CascadeClassifier:
    """Runs a batch's embedded animals through the model's cascades. Threads may share it."""

    embedder: Embedder
    heads: SupportHeads | None  # None in a project with no support set, which only embeds

    def classify_batch(self, batch: Batch) -> Batch:
        """Return `batch` with `scores` from the head of each cascade's first stage."""
        batch = self._clear_scores(batch)
        for is_crop, rows in _group_rows(batch):
            self._score_rows(batch, rows, self.embedder.model.get_cascade(is_crop=is_crop)[0])
        return batch

    def refine_batch(self, batch: Batch) -> Batch:
        """Replace the embeddings and scores of uncertain animals with those of later stages."""
        for is_crop, rows in _group_rows(batch):
            later_encoders = self.embedder.model.get_cascade(is_crop=is_crop)[1:]
            batch = self._refine_rows(batch, rows, later_encoders)
        return batch

    def make_comparable(self, batch: Batch) -> Batch:
        """Bring every embedding into its cascade's comparison space, for scoring in bulk later.

        Stages after the comparison encoder share its space, so only uncertain animals get those.
        """
        model = self.embedder.model
        for is_crop, rows in _group_rows(batch):
            cascade = model.get_cascade(is_crop=is_crop)
            comparison_index = cascade.index(model.get_comparison_encoder(is_crop=is_crop))
            for encoder in cascade[1 : comparison_index + 1]:
                batch, rows = self._embed_rows(batch, rows, encoder)
            if self.heads and (later_encoders := cascade[comparison_index + 1 :]):
                batch = self._clear_scores(batch)
                self._score_rows(batch, rows, cascade[comparison_index])
                batch = self._refine_rows(batch, rows, later_encoders)
        return replace(batch, scores=None)

    def classify_transductively(self, batch: Batch) -> Batch:
        """Score a batch from `make_comparable`, letting its queries inform each other."""
        assert self.heads
        batch = self._clear_scores(batch)
        assert batch.scores
        for is_crop, rows in _group_rows(batch):
            encoder = self.embedder.model.get_cascade(is_crop=is_crop)[-1]
            embeddings = batch.detections.stack_embeddings(rows)
            scores = self.heads.predict_transductively(encoder, embeddings)
            batch.scores.probabilities[rows] = scores.probabilities
            batch.scores.known[rows] = scores.known
        return batch

    def _refine_rows(self, batch: Batch, rows: Indices, encoders: tuple[Encoder, ...]) -> Batch:
        assert self.heads and batch.scores
        scores = batch.scores
        for encoder in encoders:
            thresholds = encoder.spec.skip_thresholds
            if thresholds:
                rows = rows[
                    needs_refinement(scores.probabilities[rows], scores.known[rows], thresholds)
                ]
            if len(rows) and self.heads.benefits_from_stage(encoder):
                batch, rows = self._embed_rows(batch, rows, encoder)
                self._score_rows(batch, rows, encoder)
        return batch

    def _embed_rows(self, batch: Batch, rows: Indices, encoder: Encoder) -> tuple[Batch, Indices]:
        """Embed `rows` with a later stage. Return the batch, and the rows that did not fail."""
        detections = batch.detections
        for chunk in split_crop_chunks(detections, rows):
            requests = [
                CropRequest(batch.frames[index], detections.get_box(row), detections.embedding[row])
                for row, index in zip(chunk.tolist(), detections.frame_index[chunk], strict=True)
            ]
            embeddings = self.embedder.embed_crops(requests, encoder)
            detections = detections.set_embeddings(chunk, embeddings)
        return replace(batch, detections=detections), rows[detections.is_embedded[rows]]

    def _clear_scores(self, batch: Batch) -> Batch:
        assert self.heads
        shape = len(batch.detections), len(self.heads.support.labels)
        return replace(batch, scores=DetectionScores(np.zeros(shape), np.zeros(shape[0])))

    def _score_rows(self, batch: Batch, rows: Indices, encoder: Encoder) -> None:
        """Write the scores of `encoder`'s head into `batch.scores` at `rows`."""
        assert self.heads and batch.scores
        if len(rows):
            embeddings = batch.detections.stack_embeddings(rows)
            scores = self.heads.get_head(encoder).predict_scores(embeddings)
            batch.scores.probabilities[rows] = scores.probabilities
            batch.scores.known[rows] = scores.known


def _group_rows(batch: Batch) -> Iterator[tuple[bool, Indices]]:
    """Yield `is_crop` and the embedded detections of that kind, for each kind in the batch."""
    detections = batch.detections
    is_usable = batch.is_scorable
    for is_crop in (False, True):
        if len(rows := np.flatnonzero(is_usable & (detections.is_crop == is_crop))):
            yield is_crop, rows
