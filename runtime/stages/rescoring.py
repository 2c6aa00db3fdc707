"""The stages that turn the animal detector's proposals into final detections."""

from dataclasses import dataclass, replace

import numpy as np

from fieldshot.runtime.base.arrays import Indices, Mask
from fieldshot.runtime.detection.detections import ANIMAL, Detections
from fieldshot.runtime.detection.detector import AnimalDetector
from fieldshot.runtime.detection.motion import apply_motion_evidence
from fieldshot.runtime.stages.batch import Batch
from fieldshot.runtime.stages.embedding import Embedder
from fieldshot.runtime.types import Detection


@dataclass(frozen=True)
class ProposalRescorer:
    """Filters and rescores the detections that have a `logit`, and passes the others through."""

    detector: AnimalDetector
    embedder: Embedder

    def filter_proposals(self, batch: Batch) -> Batch:
        """Drop the proposals that are unlikely to reach the detector's `target_confidence`.

        Embedding one crop costs three detector passes, and most blank frames need none. Where
        motion was measured, it counts unless the frame's best proposal is convincing by itself.
        """
        detections = batch.detections
        is_proposal = ~np.isnan(detections.logit)
        if not is_proposal.any():
            return batch
        is_best = detections.compute_ranks() == 0
        is_convincing = is_best & (
            detections.confidence >= self.detector.settings.accept_confidence
        )
        uses_motion = batch.gather_flags(lambda frame: frame.thumbnail is not None)
        uses_motion &= ~_is_any_in_frame(detections, is_convincing)
        max_confidence = apply_motion_evidence(
            self.detector.rescorer.estimate_max_confidence(np.nan_to_num(detections.logit)),
            np.where(uses_motion, detections.motion, np.nan),
        )
        is_kept = ~is_proposal | (max_confidence >= self.detector.target_confidence)
        for frame_index in set(detections.frame_index[uses_motion & is_kept].tolist()):
            batch.frames[frame_index].reset_scale()
        # An otherwise empty frame keeps its best box, unembedded, to rank it for review.
        is_fallback = uses_motion & is_best & ~_is_any_in_frame(detections, is_kept)
        for frame_index in detections.frame_index[is_fallback].tolist():
            batch.frames[frame_index].max_embedded = 0
        detections = detections.update_rows(is_fallback, logit=np.nan)
        return replace(batch, detections=detections.select(is_kept | is_fallback))

    def rescore_proposals(self, batch: Batch) -> Batch:
        """Rescore each frame's proposals in order until an animal is accepted, then select boxes.

        Each round embeds at most one crop per frame, as one batch.
        """
        is_proposal = ~np.isnan(batch.detections.logit)
        if not is_proposal.any():
            return batch
        settings = self.detector.settings
        ranks = batch.detections.compute_ranks()
        is_rescored = np.zeros(len(ranks), bool)
        is_pending = is_proposal
        for rank in range(settings.max_rescored_proposals):
            rows = np.flatnonzero(is_pending & (ranks == rank))
            batch = self._rescore_rows(batch, rows)
            is_rescored[rows] = True
            detections = batch.detections
            is_accepted = detections.is_animal & (
                detections.confidence >= settings.accept_confidence
            )
            is_pending = is_pending & ~_is_any_in_frame(detections, is_accepted & is_rescored)
        return replace(batch, detections=self._select_final(batch.detections, is_rescored))

    def _rescore_rows(self, batch: Batch, rows: Indices) -> Batch:
        """Update confidence and category at `rows` from their crops, if the model has a probe."""
        if not self.embedder.model.has_crop_encoder:
            return batch
        batch = self.embedder.embed_rows(batch, rows)
        detections, rescorer = batch.detections, self.detector.rescorer
        rows = rows[detections.is_embedded[rows]]
        if not len(rows):
            return batch
        embeddings = detections.stack_embeddings(rows)
        logits, category_logits = rescorer.combine_logits(detections.logit[rows], embeddings)
        confidence = rescorer.calibrate_logits(logits, is_combined=True)
        category = category_logits.argmax(axis=1)
        return replace(
            batch, detections=detections.update_rows(rows, confidence=confidence, category=category)
        )

    def _select_final(self, detections: Detections, is_rescored: Mask) -> Detections:
        """Put each frame's best rescored box first, and keep only confident boxes beside it."""
        rescored_first = np.where(is_rescored, -detections.confidence, np.inf)
        order = np.lexsort((rescored_first, detections.frame_index))
        detections, is_rescored = detections.select(order), is_rescored[order]
        min_confidence = self.detector.min_confidence
        is_first = detections.compute_ranks() == 0
        is_main = is_first & (detections.confidence >= min_confidence)
        min_secondary = max(self.detector.settings.secondary_confidence, min_confidence)
        is_secondary = (detections.confidence >= min_secondary) & _is_any_in_frame(
            detections, is_main
        )
        # Among people or vehicles, the detector alone takes too many parts of them for animals.
        has_rescored_animal = _is_any_in_frame(detections, is_rescored & detections.is_animal)
        is_secondary &= has_rescored_animal | ~detections.is_animal
        is_final = np.isnan(detections.logit) | is_main | is_secondary
        return replace(detections, logit=np.full(len(detections), np.nan)).select(is_final)


def add_required_animals(batch: Batch) -> Batch:
    """Leave only animals in the frames that `require_animal`, and at least one in each.

    Where the detector found none, its best box or else the whole photo is one, with confidence 0.
    """
    is_required = [
        frame.require_animal and frame.cached_detections is None and not frame.error
        for frame in batch.frames
    ]
    if not any(is_required):
        return batch
    detections = batch.detections
    is_affected = np.array(is_required)[detections.frame_index]
    has_animal = _is_any_in_frame(detections, detections.is_animal)
    is_promoted = is_affected & ~has_animal & (detections.compute_ranks() == 0)
    detections = detections.update_rows(is_promoted, category=ANIMAL, confidence=0)
    detections = detections.select(~is_affected | detections.is_animal)
    empty_indices = set(np.flatnonzero(is_required).tolist()) - set(detections.frame_index.tolist())
    whole_photos = Detections.from_records(
        {index: [Detection("animal", 0.0, None)] for index in empty_indices}
    )
    return replace(batch, detections=Detections.concatenate([detections, whole_photos]))


def _is_any_in_frame(detections: Detections, mask: Mask) -> Mask:
    """Return (n,): whether any detection of the same frame is in `mask`."""
    return np.bincount(detections.frame_index, mask)[detections.frame_index] > 0
