"""Locating and embedding the subjects of support photos, in the same way as those of queries."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fieldshot.runtime.base.arrays import Floats, normalize_rows
from fieldshot.runtime.detection.detector import AnimalDetector
from fieldshot.runtime.detection.protocol import FixedBoxDetector
from fieldshot.runtime.media.frame import Frame, map_frames
from fieldshot.runtime.models.encoder import Encoder
from fieldshot.runtime.stages.batch import Batch, BatchFrame, FramePlan
from fieldshot.runtime.stages.embedding import CropRequest, Embedder
from fieldshot.runtime.stages.extractor import FeatureExtractor
from fieldshot.runtime.support.file import CLOSE_UP_CROP_SIZE, CROP_SIZE, Framing, encode_crop
from fieldshot.runtime.support.listing import StoredPhoto, SupportPhoto
from fieldshot.runtime.types import Box


@dataclass(frozen=True)
class EmbeddedExample:
    """One support photo's subject, with its embeddings."""

    embedding: Floats  # (d,), by the primary encoder
    extra_embeddings: Mapping[str, Floats]  # by the `space_id` of other encoders
    framing: Framing
    box: Box | None
    source_digest: bytes  # identifies what it was made from
    time: str | None = None
    background_hash: bytes = b""
    encoded_crop: bytes = b""  # set if a support file is being written


class ExampleFrame(BatchFrame):
    """A support photo in a batch. After the last stage it has an `example`, or an `error`."""

    def __init__(self, photo: SupportPhoto, frame: Frame, plan: FramePlan) -> None:
        super().__init__(frame, plan)
        self.photo = photo
        self.stored = photo.source if isinstance(photo.source, StoredPhoto) else None
        self.box: Box | None = None
        self.framing: Framing = "unseen"
        self.embeddings: dict[str, Floats | None] = {}  # by `space_id`
        self.example: EmbeddedExample | None = None


@dataclass(frozen=True)
class SupportPreprocessor:
    """Turns support photos into embedded examples, with the stages that queries go through."""

    embedder: Embedder
    detector: AnimalDetector | None
    encode_crops: bool  # whether each example gets its `encoded_crop`

    def is_reusable(self, photo: SupportPhoto) -> bool:
        """Return whether the photo is in a support file that has its embedding for this model."""
        return isinstance(photo.source, StoredPhoto) and (
            self._has_current_space(photo.source) and not self._needs_detection(photo.source)
        )

    def embed_photos(self, photos: Iterable[tuple[SupportPhoto, Frame]]) -> Iterator[ExampleFrame]:
        """Lazily process each photo, given with its frame, and yield the results in order."""
        frames = (ExampleFrame(photo, frame, self._plan_photo(photo)) for photo, frame in photos)
        extractor = FeatureExtractor(self.embedder, self.detector, hash_backgrounds=True)
        stages = [self._choose_subjects, self._add_embeddings, self._build_examples]
        for batch in extractor.extract_batches(frames, stages):
            yield from _list_frames(batch)

    def _has_current_space(self, stored: StoredPhoto) -> bool:
        return stored.support_set.space_id == self.embedder.model.encoder.space_id

    def _needs_detection(self, stored: StoredPhoto) -> bool:
        """Return whether a stored crop is a photo's centre that no detector has searched."""
        return bool(self.detector) and stored.support_set.framings[stored.index] == "unseen"

    def _plan_photo(self, photo: SupportPhoto) -> FramePlan:
        stored = photo.source if isinstance(photo.source, StoredPhoto) else None
        max_embedded = 0 if stored else 1
        if self.detector and (self._needs_detection(stored) if stored else not photo.box):
            return FramePlan(self.detector, max_embedded, require_animal=True)
        return FramePlan(FixedBoxDetector(None if stored else photo.box), max_embedded)

    def _choose_subjects(self, batch: Batch) -> Batch:
        """Set each frame's `box` and `framing` from its main detection."""
        frames, detections = _list_frames(batch), batch.detections
        for row in np.flatnonzero(detections.compute_ranks() == 0).tolist():
            frame, box = frames[detections.frame_index[row]], detections.get_box(row)
            is_missed = not detections.confidence[row]
            if frame.stored and (is_missed or not box):
                # The animal may have been outside the stored square, so a miss says nothing.
                framing = frame.stored.support_set.framings[frame.stored.index]
                frame.framing = "close-up" if self._needs_detection(frame.stored) else framing
                continue
            frame.box = box
            if box or is_missed:
                frame.framing = "missed" if is_missed else "box"
            elif self.detector:
                frame.framing = "close-up"
            encoder = self.embedder.model.get_cascade(is_crop=bool(box))[0]
            frame.embeddings[encoder.space_id] = detections.embedding[row]
        return batch

    def _add_embeddings(self, batch: Batch) -> Batch:
        """Give each frame the primary encoder's embedding, and each box the crop encoder's too."""
        model, frames = self.embedder.model, _list_frames(batch)
        crop_encoder, primary_id = model.get_cascade(is_crop=True)[0], model.encoder.space_id
        if model.has_crop_encoder and (boxed := [frame for frame in frames if frame.box]):
            requests = [CropRequest(frame, frame.box) for frame in boxed]
            unmirrored = [frame.embeddings[crop_encoder.space_id] for frame in boxed]
            embeddings = embed_examples(self.embedder, requests, crop_encoder, unmirrored)
            for frame, embedding in zip(boxed, embeddings, strict=True):
                frame.embeddings[crop_encoder.space_id] = embedding
        for frame in frames:
            if frame.stored and not frame.box and self._has_current_space(frame.stored):
                frame.embeddings[primary_id] = frame.stored.support_set.embeddings[
                    frame.stored.index
                ]
        missing = [frame for frame in frames if frame.embeddings.get(primary_id) is None]
        requests = [CropRequest(frame, frame.box) for frame in missing]
        embeddings = self.embedder.embed_crops(requests, model.encoder)
        for frame, embedding in zip(missing, embeddings, strict=True):
            frame.embeddings[primary_id] = embedding
        return batch

    def _build_examples(self, batch: Batch) -> Batch:
        map_frames(lambda _, frame: self._build_example(frame), _list_frames(batch))
        return batch

    def _build_example(self, frame: ExampleFrame) -> None:
        encoder = self.embedder.model.encoder
        embeddings = {key: value for key, value in frame.embeddings.items() if value is not None}
        embedding = embeddings.pop(encoder.space_id)
        if frame.stored:
            assert isinstance(frame.source, bytes)
            stored_example = load_stored_example(frame.stored, frame.source)
            digest = stored_example.source_digest
            if not self._has_current_space(frame.stored):
                digest = hashlib.sha256(frame.source).hexdigest().encode()
            if not frame.box:
                frame.example = replace(
                    stored_example, embedding=embedding, framing=frame.framing, source_digest=digest
                )
                return
        else:
            content_digest = (
                frame.get_digest()
                or hashlib.sha256(
                    frame.crop_independently(None, encoder.image_size).tobytes()
                ).hexdigest()
            )
            digest = f"{content_digest}{frame.photo.box or ''}".encode()
        encoded_crop = b""
        if self.encode_crops:
            side = max(encoder.image_size, CROP_SIZE if frame.box else CLOSE_UP_CROP_SIZE)
            encoded_crop = encode_crop(frame.crop_independently(frame.box, side))
        frame.example = EmbeddedExample(
            embedding=embedding,
            extra_embeddings=embeddings,
            framing=frame.framing,
            box=frame.box,
            source_digest=digest,
            time=frame.media.time,
            background_hash=frame.background_hash,
            encoded_crop=encoded_crop,
        )
        frame.release_pixels()


def load_stored_example(stored: StoredPhoto, encoded_crop: bytes) -> EmbeddedExample:
    """Return a support file's example as it was saved. Encoding its crop again would be lossy."""
    support, index = stored.support_set, stored.index
    embedding = support.embeddings[index]
    extra_embeddings = {
        space_id: embeddings[index]
        for space_id, embeddings in support.extra_embeddings.items()
        if index in embeddings
    }
    digest = hashlib.sha256(embedding.tobytes()).digest()
    framing = support.framings[index]
    return EmbeddedExample(
        embedding, extra_embeddings, framing, None, digest, encoded_crop=encoded_crop
    )


def embed_examples(
    embedder: Embedder,
    requests: Sequence[CropRequest],
    encoder: Encoder,
    unmirrored: Sequence[Floats | None] | None = None,
) -> list[Floats | None]:
    """Return each example's (d,) embedding, or None where its frame failed.

    A crop encoder's is averaged with that of the mirror image, because animals pass a camera in
    both directions and a few examples seldom show both.

    Args:
        unmirrored: the examples' plain embeddings by `encoder`, if they are known.
    """
    if unmirrored is None or any(embedding is None for embedding in unmirrored):
        unmirrored = embedder.embed_crops(requests, encoder)
    if encoder.spec.input_kind != "crop":
        return list(unmirrored)
    mirrored = embedder.embed_crops(requests, encoder, mirrored=True)
    return [
        None if first is None or second is None else normalize_rows(first + second)
        for first, second in zip(unmirrored, mirrored, strict=True)
    ]


def _list_frames(batch: Batch) -> list[ExampleFrame]:
    return [frame for frame in batch.frames if isinstance(frame, ExampleFrame)]
