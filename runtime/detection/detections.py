"""The columnar record of a batch's detections."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from fieldshot.runtime.base.arrays import Floats, Indices, Mask
from fieldshot.runtime.types import FULL_FRAME_BOX, Box, Category, Detection

# The order is stored in projects, and is that of the detector's category channels.
CATEGORIES: tuple[Category, ...] = get_args(Category)
ANIMAL = CATEGORIES.index("animal")


@dataclass(frozen=True)
class Detections:
    """The n detections of a batch, sorted by frame, with each frame's main subject first."""

    frame_index: Indices  # (n,)
    # (n, 4): left, top, width and height, normalized. Rows and projects keep this form exactly.
    xywh: Floats
    is_crop: Mask  # (n,), False for a close-up, which is one full-frame box
    confidence: Floats  # (n,)
    category: Indices  # (n,), indices into CATEGORIES
    logit: Floats  # (n,), the animal detector's raw output, or NaN for a final detection
    motion: Floats  # (n,), the log motion ratio, or NaN where it was not measured
    # (n,) objects: a (d,) array or None. Close-ups and crops may differ in d.
    embedding: NDArray[np.object_]

    @staticmethod
    def from_records(records_by_frame: Mapping[int, Sequence[Detection]]) -> "Detections":
        """Build the columns from each frame's list of detections, keyed by frame index."""
        pairs = [
            (frame_index, record)
            for frame_index in sorted(records_by_frame)
            for record in records_by_frame[frame_index]
        ]
        records = [record for _, record in pairs]
        return Detections(
            frame_index=np.array([frame_index for frame_index, _ in pairs], np.int64),
            xywh=np.array([record.box or FULL_FRAME_BOX for record in records], float).reshape(
                -1, 4
            ),
            is_crop=np.array([record.box is not None for record in records], bool),
            confidence=np.array([record.confidence for record in records], float),
            category=np.array([CATEGORIES.index(record.category) for record in records], np.int64),
            logit=np.full(len(records), np.nan),
            motion=np.full(len(records), np.nan),
            embedding=np.full(len(records), None),
        )

    @staticmethod
    def concatenate(parts: Sequence["Detections"]) -> "Detections":
        """Merge detections of the same batch, keeping the order within each frame."""
        if len(parts) <= 1:
            return parts[0] if parts else Detections.from_records({})
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        merged = Detections(*map(np.concatenate, columns))
        return merged.select(np.argsort(merged.frame_index, kind="stable"))

    def __len__(self) -> int:
        return len(self.frame_index)

    @property
    def is_animal(self) -> Mask:
        """(n,), whether each detection is a subject to classify."""
        return np.asarray(self.category == ANIMAL)

    @property
    def is_embedded(self) -> Mask:
        """(n,), whether each detection has an embedding."""
        return np.array([embedding is not None for embedding in self.embedding], bool)

    def select(self, rows: Indices | Mask | slice) -> "Detections":
        """Return the detections at `rows`, which are indices, a mask or a slice."""
        return Detections(*(column[rows] for column in vars(self).values()))

    def update_rows(self, rows: Indices | Mask, **values: Any) -> "Detections":
        """Return a copy in which each named column has the given values at `rows`."""
        columns = {name: getattr(self, name).copy() for name in values}
        for name, column in columns.items():
            column[rows] = values[name]
        return replace(self, **columns)

    def set_embeddings(self, rows: Indices, embeddings: Sequence[Floats | None]) -> "Detections":
        """Return a copy with one (d,) embedding, or None, stored at each of `rows`."""
        return self.update_rows(rows, embedding=np.fromiter(embeddings, object, len(rows)))

    def stack_embeddings(self, rows: Indices) -> Floats:
        """Return the (len(rows), d) embeddings of `rows`, which must be of one encoder."""
        return np.stack(self.embedding[rows].tolist())

    def get_box(self, row: int) -> Box | None:
        """Return one detection's box as a tuple, or None for a close-up."""
        left, top, width, height = self.xywh[row].tolist()
        return (left, top, width, height) if self.is_crop[row] else None

    def to_records(self) -> list[Detection]:
        """Return the detections as the records that a prediction holds."""
        pairs = enumerate(zip(self.category.tolist(), self.confidence.tolist(), strict=True))
        return [
            Detection(CATEGORIES[category], confidence, self.get_box(row))
            for row, (category, confidence) in pairs
        ]

    def compute_ranks(self, mask: Mask | None = None) -> Indices:
        """Return (n,): how many earlier detections of the same frame are in `mask`, or exist."""
        counted = np.ones(len(self), bool) if mask is None else mask
        preceding = np.cumsum(counted) - counted
        ranks: Indices = preceding - preceding[np.searchsorted(self.frame_index, self.frame_index)]
        return ranks

    def count_per_frame(self, rows: Indices | Mask, frame_count: int) -> Indices:
        """Return (frame_count,): how many of each frame's detections are among `rows`."""
        return np.bincount(self.frame_index[rows], minlength=frame_count)

    def split_frames(self, frame_count: int) -> Iterator["Detections"]:
        """Yield the detections of each of a batch's `frame_count` frames."""
        bounds = np.searchsorted(self.frame_index, np.arange(frame_count + 1)).tolist()
        for index in range(frame_count):
            yield self.select(slice(bounds[index], bounds[index + 1]))
