"""Cropping and embedding: the stage for a batch's animals, and the functions that it shares."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fieldshot.runtime.base.arrays import Floats, Indices, Pixels
from fieldshot.runtime.base.errors import PhotoError
from fieldshot.runtime.detection.detections import Detections
from fieldshot.runtime.media.frame import Frame, LoadedFrame, map_frames
from fieldshot.runtime.media.inputs import Photo, create_frame
from fieldshot.runtime.models.encoder import Encoder
from fieldshot.runtime.models.model import ModelBundle
from fieldshot.runtime.stages.batch import Batch
from fieldshot.runtime.stages.caching import FeatureCache
from fieldshot.runtime.types import Box

MAX_CHUNK_CROPS_PER_FRAME = 16


class CropRequest(NamedTuple):
    """One region to embed."""

    frame: LoadedFrame
    box: Box | None  # None for the largest centred square
    previous_embedding: Floats | None = None  # (d,), by the previous stage, if it is known


@dataclass(frozen=True)
class Embedder:
    """Embeds regions of frames in batches. A frame that fails gets its `error` set."""

    model: ModelBundle
    cache: FeatureCache

    @staticmethod
    def create(model: ModelBundle, *, cache: bool) -> "Embedder":
        """Return an embedder that reads and writes the embedding cache if `cache` is true."""
        return Embedder(model, FeatureCache(model, enabled=cache))

    def embed_animals(self, batch: Batch) -> Batch:
        """Return `batch` with embeddings for exactly each frame's first `max_embedded` animals."""
        detections = batch.detections
        limits = np.array([frame.max_embedded for frame in batch.frames], float)
        is_over_limit = (
            detections.compute_ranks(detections.is_animal) >= limits[detections.frame_index]
        )
        is_required = detections.is_animal & ~is_over_limit
        batch = replace(batch, detections=detections.update_rows(~is_required, embedding=None))
        return self.embed_rows(batch, np.flatnonzero(is_required & ~detections.is_embedded))

    def embed_rows(self, batch: Batch, rows: Indices) -> Batch:
        """Return `batch` with the detections at `rows` embedded by their cascade's first stage.

        A frame's boxes are cropped from the image that it has decoded, if that is fine enough.
        """
        detections = batch.detections
        for is_crop in set(detections.is_crop[rows].tolist()):
            encoder = self.model.get_cascade(is_crop=is_crop)[0]
            for chunk in split_crop_chunks(detections, rows[detections.is_crop[rows] == is_crop]):
                crops = _crop_rows(batch, chunk, encoder.image_size)
                cropped_rows = np.array(list(crops), np.int64)
                frames = [batch.frames[index] for index in detections.frame_index[cropped_rows]]
                embeddings = self._run_encoder(encoder, list(crops.values()), frames)
                detections = detections.set_embeddings(cropped_rows, embeddings)
        return replace(batch, detections=detections)

    def embed_crops(
        self, requests: Sequence[CropRequest], encoder: Encoder, *, mirrored: bool = False
    ) -> list[Floats | None]:
        """Return each request's (d,) embedding by any `encoder`, or None where its frame failed.

        Each crop is cached by itself, and does not depend on what its frame decoded before.
        """
        if encoder.previous:
            requests = self._add_previous_embeddings(requests, encoder.previous, mirrored)
        embeddings: list[Floats | None] = [None] * len(requests)
        misses: dict[int, tuple[str | None, Pixels]] = {}
        indices_by_frame: dict[LoadedFrame, list[int]] = {}
        for index, request in enumerate(requests):
            indices_by_frame.setdefault(request.frame, []).append(index)

        def load_or_crop(_: int, frame: LoadedFrame) -> None:
            for index in indices_by_frame[frame]:
                box = requests[index].box
                key = self.cache.build_crop_key(frame, f"{box} {encoder.space_id} {mirrored}")
                embeddings[index] = self.cache.load_embedding(key)
                if embeddings[index] is None:
                    crop = frame.crop_independently(box, encoder.image_size)
                    misses[index] = key, crop[:, ::-1] if mirrored else crop
            if frame.expected_digest:
                # Cached frames come in large batches, which have no memory budget for pixels.
                frame.release_pixels()

        map_frames(load_or_crop, list(indices_by_frame))
        indices = sorted(misses)
        computed = self._run_encoder(
            encoder,
            [misses[index][1] for index in indices],
            [requests[index].frame for index in indices],
            [requests[index].previous_embedding for index in indices],
        )
        for index, embedding in zip(indices, computed, strict=True):
            embeddings[index] = embedding
            if embedding is not None:
                self.cache.save_embedding(misses[index][0], embedding)
        return embeddings

    def embed_crop(self, frame: Frame, box: Box | None, encoder: Encoder) -> Floats:
        """Return one region's (d,) embedding by `encoder`. Raises PhotoError."""
        loaded = LoadedFrame(frame)
        (embedding,) = self.embed_crops([CropRequest(loaded, box)], encoder)
        if embedding is None:
            raise PhotoError(loaded.error)
        return embedding

    def embed_photo(self, photo: Photo, encoder: Encoder | None = None) -> Floats:
        """Return a whole photo's (d,) embedding, by default the primary one. Raises PhotoError."""
        return self.embed_crop(create_frame(photo), None, encoder or self.model.encoder)

    def _add_previous_embeddings(
        self, requests: Sequence[CropRequest], previous: Encoder, mirrored: bool
    ) -> Sequence[CropRequest]:
        if all(request.previous_embedding is not None for request in requests):
            return requests
        plain_requests = [CropRequest(request.frame, request.box) for request in requests]
        embeddings = self.embed_crops(plain_requests, previous, mirrored=mirrored)
        return [
            request._replace(previous_embedding=embedding)
            for request, embedding in zip(requests, embeddings, strict=True)
        ]

    def _run_encoder(
        self,
        encoder: Encoder,
        crops: Sequence[Pixels],
        frames: Sequence[LoadedFrame],
        previous_embeddings: Sequence[Floats | None] = (),
    ) -> list[Floats | None]:
        """Embed `crops` in one call. A non-finite row becomes None, and fails its frame."""
        if not crops:
            return []
        previous = np.array(previous_embeddings) if encoder.previous else None
        embeddings = encoder.embed_batch(np.stack(crops), previous)
        is_finite = np.isfinite(embeddings).all(axis=1)
        for row in np.flatnonzero(~is_finite).tolist():
            frames[row].error = f"the model's outputs are not finite in {self.model.precision}"
        return [embeddings[row] if is_finite[row] else None for row in range(len(crops))]


def split_crop_chunks(detections: Detections, rows: Indices) -> Iterator[Indices]:
    """Yield `rows` in chunks with at most MAX_CHUNK_CROPS_PER_FRAME of each frame, to bound memory.

    A frame's chunks do not depend on the other frames. Its smallest boxes come first, so that it
    is decoded at few scales.
    """
    frame_index = detections.frame_index[rows]
    order = np.lexsort((detections.xywh[rows, 2:].max(axis=1), frame_index))
    rows, frame_index = rows[order], frame_index[order]
    ranks = np.arange(len(rows)) - np.searchsorted(frame_index, frame_index)
    chunk_indices = ranks // MAX_CHUNK_CROPS_PER_FRAME
    for chunk_index in np.unique(chunk_indices):
        yield rows[chunk_indices == chunk_index]


def _crop_rows(batch: Batch, rows: Indices, side: int) -> dict[int, Pixels]:
    """Return the (side, side, 3) crop of each detection at `rows` whose frame can be decoded."""
    rows_by_frame: dict[int, list[int]] = {}
    for row, frame_index in zip(rows.tolist(), batch.detections.frame_index[rows], strict=True):
        rows_by_frame.setdefault(frame_index, []).append(row)
    row_lists = list(rows_by_frame.values())

    def crop_frame(index: int, frame: LoadedFrame) -> list[Pixels]:
        return frame.crop_boxes(list(map(batch.detections.get_box, row_lists[index])), side)

    crop_lists = map_frames(crop_frame, [batch.frames[index] for index in rows_by_frame])
    return {
        row: crop
        for index, crops in crop_lists.items()
        for row, crop in zip(row_lists[index], crops, strict=True)
    }
