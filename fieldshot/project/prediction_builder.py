"""Building the predictions of some bursts from their detections. It does no input or output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fieldshot.project.heads import ProjectHeads
from fieldshot.runtime.base.arrays import Floats, Indices, Mask
from fieldshot.runtime.detection.detections import ANIMAL, Detections
from fieldshot.runtime.detection.false_positives import FalsePositiveFilter
from fieldshot.runtime.detection.motion import apply_motion_evidence
from fieldshot.runtime.models.manifest import DetectorSettings
from fieldshot.runtime.options import InferenceOptions
from fieldshot.runtime.postprocess.burst_fusion import NO_LABEL, DetectionScores, fuse_burst_scores
from fieldshot.runtime.postprocess.frame_prior import apply_frame_prior
from fieldshot.runtime.postprocess.predictions import (
    NO_INDEX,
    PredictionColumns,
    blend_with_uniform,
    build_predictions,
)
from fieldshot.store.counts import StoredCount
from fieldshot.store.detections import NO_FRAME, DetectionBatch
from fieldshot.store.predictions import (
    ClassColumns,
    DetectionLists,
    PredictionBatch,
    SubjectColumns,
)
from fieldshot.store.serialization import NO_CLASS

_PUBLISHED_CONFIDENCE_DECIMALS = 4
_MIN_CROWD_DETECTIONS = 3


@dataclass(frozen=True)
class _ScoredDetections:
    """A batch of n detections, each scored by itself."""

    batch: DetectionBatch
    frame_index: Indices  # (n,), counted over the batch
    confidence: Floats  # (n,), after motion evidence; 0 for a known false positive
    scores: DetectionScores  # zeros without an embedding
    has_embedding: Mask  # (n,)
    # The detections that pass the thresholds, by frame, with each frame's most confident first.
    accepted: Indices

    @property
    def listed(self) -> Indices:
        """The accepted detections that have a box, which the rows of their frame list."""
        return self.accepted[self.batch.box[self.accepted].any(axis=1)]


@dataclass(frozen=True)
class PredictionBuilder:
    """Scores detections, fuses the scores over each burst, and selects the rows of each file."""

    heads: ProjectHeads
    class_ids: Indices  # the store's ids for `heads.labels`
    # By station, and then by whether the filter is for whole photos.
    false_positive_filters: Mapping[str, Mapping[bool, FalsePositiveFilter]]
    options: InferenceOptions

    def build_file_predictions(
        self, media_ids: Sequence[int], detections: DetectionBatch | None
    ) -> list[PredictionBatch]:
        """Return at least one row for each of `media_ids`.

        A file with animals gets their rows, one with only people or vehicles gets one row for
        those, and any other an empty row.

        Args:
            media_ids: the files of whole bursts.
            detections: all of those files' detections, or None if they have none.
        """
        batches: list[PredictionBatch] = []
        remaining_ids = np.unique(np.array(media_ids, np.int64))
        max_confidences = np.zeros(len(remaining_ids))
        if detections is not None:
            scored = self._score_detections(detections)
            media_indices = np.searchsorted(remaining_ids, detections.media_id)
            np.maximum.at(max_confidences, media_indices, scored.confidence)
            has_row = np.zeros(len(remaining_ids), bool)
            columns = self._predict_frames(scored)
            if animal_rows := self._merge_animal_rows(scored, columns):
                batches.append(animal_rows)
                has_row |= np.isin(remaining_ids, animal_rows.media_id)
            if other_rows := _merge_non_animal_rows(scored, columns, ~has_row[media_indices]):
                batches.append(other_rows)
                has_row |= np.isin(remaining_ids, other_rows.media_id)
            remaining_ids, max_confidences = remaining_ids[~has_row], max_confidences[~has_row]
        zeros = np.zeros(len(remaining_ids), np.int64)
        empty_rows = PredictionBatch(
            media_id=remaining_ids,
            row_index=zeros,
            status=["empty"] * len(remaining_ids),
            count=zeros,
            detection_confidence=max_confidences,
        )
        return [*batches, empty_rows]

    def _score_detections(self, batch: DetectionBatch) -> _ScoredDetections:
        count = len(batch.media_id)
        scores = DetectionScores(np.zeros((count, max(len(self.class_ids), 1))), np.zeros(count))
        has_embedding, is_false_positive = np.zeros(count, bool), np.zeros(count, bool)
        for is_whole, indices in batch.embedding_indices.items():
            embeddings, stations = batch.embeddings[is_whole], batch.station[indices]
            encoder = self.heads.model.get_comparison_encoder(is_crop=not is_whole)
            head_scores = self.heads.predict_scores(encoder, embeddings)
            scores.probabilities[indices] = head_scores.probabilities
            scores.known[indices] = head_scores.known
            has_embedding[indices] = True
            for station in self.false_positive_filters.keys() & set(stations):
                if station_filter := self.false_positive_filters[station].get(is_whole):
                    is_at_station = stations == station
                    is_false_positive[indices[is_at_station]] = station_filter.match_boxes(
                        embeddings[is_at_station], batch.box[indices[is_at_station]]
                    )
        frame_index = np.cumsum(batch.rank == 0) - 1
        confidence = apply_motion_evidence(batch.confidence, batch.motion)
        # Many animals of a herd or a colony stand still, so that is no evidence against them.
        is_in_crowd = np.bincount(frame_index)[frame_index] >= _MIN_CROWD_DETECTIONS
        confidence = np.maximum(confidence, batch.confidence * is_in_crowd) * ~is_false_positive
        order = np.lexsort((-confidence, frame_index))
        min_detection = self.options.min_detection
        settings = self.heads.model.bundle.manifest.detector or DetectorSettings()
        thresholds = np.where(
            _mark_run_starts(frame_index[order]),
            min_detection,
            max(min_detection, settings.secondary_confidence),
        )
        # The boxes of a detections file were filtered when it was read.
        thresholds = thresholds * batch.from_builtin_detector[order]
        accepted = order[(confidence[order] >= thresholds) & ~is_false_positive[order]]
        return _ScoredDetections(batch, frame_index, confidence, scores, has_embedding, accepted)

    def _predict_frames(self, scored: _ScoredDetections) -> PredictionColumns:
        """Return the predictions of each frame, with the whole batch's detection indices."""
        batch, accepted = scored.batch, scored.accepted
        # Motion is evidence for animals, so people and vehicles are ranked without it.
        is_animal = batch.category[accepted] == ANIMAL
        priority = np.where(is_animal, -np.inf, -batch.confidence[accepted])
        indices = accepted[np.lexsort((priority, scored.frame_index[accepted]))]
        detections = Detections(
            frame_index=scored.frame_index[indices],
            xywh=batch.box[indices],
            is_crop=np.asarray(batch.box[indices].any(axis=1)),
            confidence=scored.confidence[indices],
            category=batch.category[indices],
            logit=np.full(len(indices), np.nan),
            motion=batch.motion[indices],
            embedding=np.full(len(indices), None),
        )
        # In a project from an earlier release, only a frame's first animals have embeddings.
        rows = np.flatnonzero(detections.is_animal & scored.has_embedding[indices])
        is_frame_start = batch.rank == 0
        columns = build_predictions(
            detections,
            rows,
            self._fuse_scores(scored, indices[rows]),
            self._mark_separate_rows(batch)[is_frame_start],
            len(self.class_ids),
            self.options,
            each_outcome=batch.frame_number[is_frame_start] != NO_FRAME,
        )
        classes, confidences = np.full(len(batch.rank), NO_INDEX), np.zeros(len(batch.rank))
        classes[indices] = columns.detection_classes
        confidences[indices] = columns.detection_class_confidences
        return replace(
            columns,
            detection_index=np.append(indices, NO_INDEX)[columns.detection_index],
            detection_classes=classes,
            detection_class_confidences=confidences,
        )

    def _mark_separate_rows(self, batch: DetectionBatch) -> Mask:
        """Return (n,): whether the animals of each detection's frame get separate rows."""
        has_separate_row = batch.from_detections_file | self.options.each_animal
        return np.asarray(has_separate_row & (batch.frame_number == NO_FRAME))

    def _merge_animal_rows(
        self, scored: _ScoredDetections, columns: PredictionColumns
    ) -> PredictionBatch | None:
        """Return a row for each animal that has its own, and else for each outcome of a file."""
        batch, rows = scored.batch, np.flatnonzero(columns.is_classified)
        if not len(rows):
            return None
        indices, top_confidences = columns.detection_index[rows], columns.top_confidences[rows]
        ids_by_index = np.append(self.class_ids, NO_CLASS)
        class_ids = ids_by_index[columns.class_index[rows]]
        # A file's detections with equal keys share a row: that of the best, with the largest count.
        media_ids = batch.media_id[indices]
        keys = np.where(
            self._mark_separate_rows(batch)[indices], batch.rank[indices], -1 - class_ids
        )
        quality = scored.confidence[indices] * (
            top_confidences[:, 0] if top_confidences.size else 1
        )
        order = np.lexsort((-quality, keys, media_ids))
        starts = np.flatnonzero(_mark_run_starts(media_ids[order]) | _mark_run_starts(keys[order]))
        best = order[starts]
        # The rows of outcomes are numbered from 0 in each file.
        positions = np.arange(len(best))
        file_starts = np.maximum.accumulate(positions * _mark_run_starts(media_ids[best]))
        listed = scored.listed
        return PredictionBatch(
            media_id=media_ids[best],
            row_index=np.where(keys[best] < 0, positions - file_starts, keys[best]),
            status=[columns.status[row] for row in rows[best].tolist()],
            count=np.maximum.reduceat(columns.count[rows[order]], starts),
            detection_confidence=scored.confidence[indices[best]],
            subjects=_select_subjects(scored, indices[best]),
            classes=ClassColumns(
                class_id=class_ids[best],
                known=columns.known[rows[best]],
                top_class_ids=self.class_ids[columns.top_classes[rows[best]]],
                top_confidences=top_confidences[best],
                class_counts={
                    index: [
                        StoredCount(int(ids_by_index[class_index]), animal_count, confidence)
                        for class_index, animal_count, confidence in columns.class_counts[row]
                    ]
                    for index, row in enumerate(rows[best].tolist())
                    if row in columns.class_counts
                },
                detection_class_ids=ids_by_index[columns.detection_classes[listed]],
                detection_confidences=columns.detection_class_confidences[listed],
            ),
        )

    def _fuse_scores(self, scored: _ScoredDetections, indices: Indices) -> DetectionScores:
        """Return the scores of the detections `indices`, given their frames, bursts and labels."""
        batch = scored.batch
        confidence = np.where(batch.from_builtin_detector, scored.confidence, 1)[indices]
        scores = scored.scores.select(indices)
        if not len(indices):
            return scores
        scores = apply_frame_prior(scores, scored.frame_index[indices])
        scores = blend_with_uniform(scores, confidence)
        class_indices = {class_id: index for index, class_id in enumerate(self.class_ids.tolist())}
        label_ids = batch.label_class_id[indices].tolist()
        labels = np.array([class_indices.get(class_id, NO_LABEL) for class_id in label_ids])
        return fuse_burst_scores(
            scores, confidence, batch.burst_id[indices], scored.frame_index[indices], labels
        )


def _merge_non_animal_rows(
    scored: _ScoredDetections, columns: PredictionColumns, is_eligible: Mask
) -> PredictionBatch | None:
    """Return a row for each file's most confident person or vehicle among `is_eligible` (n,)."""
    batch = scored.batch
    rows = np.flatnonzero((columns.detection_index != NO_INDEX) & ~columns.is_classified)
    rows = rows[is_eligible[columns.detection_index[rows]]]
    if not len(rows):
        return None
    indices = columns.detection_index[rows]
    order = np.lexsort((-batch.confidence[indices], batch.media_id[indices]))
    best = order[_mark_run_starts(batch.media_id[indices[order]])]
    return PredictionBatch(
        media_id=batch.media_id[indices[best]],
        row_index=np.zeros(len(best), np.int64),
        status=[columns.status[row] for row in rows[best].tolist()],
        count=columns.count[rows[best]],
        detection_confidence=batch.confidence[indices[best]],
        subjects=_select_subjects(scored, indices[best]),
    )


def _select_subjects(scored: _ScoredDetections, indices: Indices) -> SubjectColumns:
    """Return the locations of the detections `indices`, with their frames' accepted boxes."""
    batch = scored.batch
    with_box = scored.listed
    box_frames, row_frames = scored.frame_index[with_box], scored.frame_index[indices]
    return SubjectColumns(
        box=batch.box[indices],
        frame_number=batch.frame_number[indices],
        seconds=batch.seconds[indices],
        frame_detections=DetectionLists(
            start=np.searchsorted(box_frames, row_frames, "left"),
            stop=np.searchsorted(box_frames, row_frames, "right"),
            category=batch.category[with_box],
            confidence=scored.confidence[with_box].round(_PUBLISHED_CONFIDENCE_DECIMALS),
            box=batch.box[with_box],
        ),
    )


def _mark_run_starts(values: Indices) -> Mask:
    """Return whether each value differs from the one before it. The first one does."""
    is_start: Mask = np.diff(values, prepend=values[:1] - 1) != 0
    return is_start
