"""Embedding a listing of labelled photos into a support set."""

import hashlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fieldshot.runtime.base.arrays import Floats, Indices, group_rows_by_class
from fieldshot.runtime.base.errors import FieldshotError, PhotoError
from fieldshot.runtime.base.files import get_portable_signature
from fieldshot.runtime.base.progress import track_progress
from fieldshot.runtime.base.workers import get_core_count, map_ordered, split_batches
from fieldshot.runtime.detection.detector import AnimalDetector
from fieldshot.runtime.media.frame import Frame, LoadedFrame
from fieldshot.runtime.media.inputs import create_frame
from fieldshot.runtime.models.encoder import Encoder
from fieldshot.runtime.stages.embedding import CropRequest, Embedder
from fieldshot.runtime.stages.extractor import CONCURRENT_BATCHES
from fieldshot.runtime.support.file import NEGATIVE_CLASS, SupportSet, SupportWriter, open_crops
from fieldshot.runtime.support.holdout_groups import assign_holdout_groups
from fieldshot.runtime.support.listing import StoredPhoto, SupportListing, SupportPhoto
from fieldshot.runtime.support.preprocessing import (
    EmbeddedExample,
    SupportPreprocessor,
    embed_examples,
    load_stored_example,
)

logger = logging.getLogger(__name__)

# Embedding more examples than this in the middle of a job is announced.
_MAX_SILENT_COUNT = 100
_MAX_LISTED_FAILURES = 5


@dataclass(frozen=True)
class EmbeddedSupportSet:
    """A support set, with the photos that it was made from."""

    support: SupportSet
    photos: tuple[SupportPhoto, ...]  # with the boxes that the detector gave them


def embed_support(
    listing: SupportListing,
    embedder: Embedder,
    detector: AnimalDetector | None,
    *,
    progress: bool,
    writer: SupportWriter | None = None,
) -> EmbeddedSupportSet:
    """Locate and embed each photo's subject, reusing a support file's embeddings where possible.

    Args:
        writer: if given, receives each photo's crop.
    """
    photos, encoder = listing.photos, embedder.model.encoder
    stored_photos = (photo.source for photo in photos if isinstance(photo.source, StoredPhoto))
    if any(stored.support_set.space_id != encoder.space_id for stored in stored_photos):
        logger.info("The support file is from another model: embedding its crops again.")
    preprocessor = SupportPreprocessor(embedder, detector, encode_crops=writer is not None)
    embeddings = np.empty((len(photos), sum(encoder.head_weights.settings.widths)), np.float32)
    examples_by_row: dict[int, EmbeddedExample] = {}
    failures = []
    results = _iter_examples(photos, preprocessor)
    for row, example in track_progress(results, len(photos), "Enrolling", show=progress):
        if isinstance(example, PhotoError):
            failures.append(f"{_describe_photo(photos[row])} ({example})")
            continue
        embeddings[row] = example.embedding
        examples_by_row[row] = replace(example, embedding=embeddings[row], encoded_crop=b"")
        if writer:
            writer.add_crop(row, example.encoded_crop)
    if failures:
        unlisted_count = len(failures) - _MAX_LISTED_FAILURES
        suffix = f" and {unlisted_count} more" if unlisted_count > 0 else ""
        listed = ", ".join(failures[:_MAX_LISTED_FAILURES])
        raise FieldshotError(f"cannot read the support photo {listed}{suffix}")
    examples = [examples_by_row[row] for row in range(len(photos))]
    support = _build_support_set(listing, examples, embeddings, encoder.space_id)
    pairs = zip(photos, examples, strict=True)
    return EmbeddedSupportSet(support, tuple(replace(photo, box=item.box) for photo, item in pairs))


def embed_support_with(
    embedded: EmbeddedSupportSet, embedder: Embedder, encoder: Encoder
) -> Floats:
    """Return the examples' (photos, d) embeddings by `encoder`, computing those not yet stored."""
    if encoder is embedder.model.encoder:
        return embedded.support.embeddings
    embeddings = dict(embedded.support.extra_embeddings.get(encoder.space_id, {}))
    rows = [row for row in range(len(embedded.photos)) if row not in embeddings]
    if len(rows) > _MAX_SILENT_COUNT:
        purpose = "for refinement" if encoder.previous else "to compare them with whole frames"
        logger.info("Embedding %d examples again, %s.", len(rows), purpose)
    previous = None
    if encoder.previous and rows:
        previous = embed_support_with(embedded, embedder, encoder.previous)

    def create_request(row: int, frame: Frame) -> CropRequest:
        photo = embedded.photos[row]
        path = photo.source.path if isinstance(photo.source, StoredPhoto) else frame.media.path
        if path and get_portable_signature(str(path)) != photo.stat_signature:
            raise FieldshotError(f"{path} was changed or removed while it was in use")
        return CropRequest(
            LoadedFrame(frame), photo.box, None if previous is None else previous[row]
        )

    def embed_batch(requests: list[CropRequest]) -> list[Floats]:
        results = embed_examples(embedder, requests, encoder)
        if errors := [request.frame.error for request in requests if request.frame.error]:
            raise PhotoError(errors[0])
        return [embedding for embedding in results if embedding is not None]

    frames = iter_support_frames(embedded.photos[row] for row in rows)
    batches = split_batches(map(create_request, rows, frames), get_core_count())
    results = map_ordered(embed_batch, batches, CONCURRENT_BATCHES, max_pending=CONCURRENT_BATCHES)
    embeddings.update(zip(rows, (item for batch in results for item in batch), strict=True))
    return np.stack([embeddings[row] for row in range(len(embeddings))])


def iter_support_frames(photos: Iterable[SupportPhoto]) -> Iterator[Frame]:
    """Yield each photo's frame. That of a photo in a support file is its stored crop."""
    with ExitStack() as stack:
        crop_readers = {}
        for photo in photos:
            if isinstance(source := photo.source, Frame):
                yield source
                continue
            if source.path not in crop_readers:
                crop_readers[source.path] = stack.enter_context(open_crops(source.path))
            yield create_frame(crop_readers[source.path](source.index))


def _iter_examples(
    photos: Sequence[SupportPhoto], preprocessor: SupportPreprocessor
) -> Iterator[tuple[int, EmbeddedExample | PhotoError]]:
    """Yield each photo's row and result: first those that a support file has, then the others."""
    is_reusable = list(map(preprocessor.is_reusable, photos))
    stored_frames = iter_support_frames(
        photo for photo, is_stored in zip(photos, is_reusable, strict=True) if is_stored
    )
    for row, photo in enumerate(photos):
        if is_reusable[row] and isinstance(photo.source, StoredPhoto):
            encoded_crop = next(stored_frames).source if preprocessor.encode_crops else b""
            assert isinstance(encoded_crop, bytes)
            yield row, load_stored_example(photo.source, encoded_crop)
    # Exhausting it closes the support file, which may be about to be replaced.
    if preprocessor.encode_crops:
        next(stored_frames, None)
    rows = [row for row in range(len(photos)) if not is_reusable[row]]
    new_photos = [photos[row] for row in rows]
    frames = preprocessor.embed_photos(
        zip(new_photos, iter_support_frames(new_photos), strict=True)
    )
    for row, frame in zip(rows, frames, strict=True):
        yield row, frame.example or PhotoError(frame.error)


def _build_support_set(
    listing: SupportListing, examples: Sequence[EmbeddedExample], embeddings: Floats, space_id: str
) -> SupportSet:
    labels, classes = listing.labels, listing.classes
    hasher = hashlib.sha256(ascii([labels, classes.tolist()]).encode())
    extra_embeddings: dict[str, dict[int, Floats]] = {}
    for row, example in enumerate(examples):
        hasher.update(example.source_digest)
        for extra_space_id, embedding in example.extra_embeddings.items():
            extra_embeddings.setdefault(extra_space_id, {})[row] = embedding
    return SupportSet(
        labels=labels,
        classes=classes,
        names=tuple(photo.name for photo in listing.photos),
        embeddings=embeddings,
        space_id=space_id,
        framings=tuple(example.framing for example in examples),
        holdout_groups=_assign_groups(listing.photos, examples, classes),
        extra_embeddings=extra_embeddings,
        digest=hasher.hexdigest(),
    )


def _assign_groups(
    photos: Sequence[SupportPhoto], examples: Sequence[EmbeddedExample], classes: Indices
) -> Indices:
    """Return (photos,) holdout groups. A support file has its groups, but no times or hashes."""
    groups = np.arange(len(photos))
    for rows in filter(len, group_rows_by_class(classes - NEGATIVE_CLASS)):
        times = [examples[row].time for row in rows]
        background_hashes = [examples[row].background_hash for row in rows]
        groups[rows] = rows[assign_holdout_groups(times, background_hashes)]
    stored_groups: dict[tuple[Path, int], int] = {}
    for row, photo in enumerate(photos):
        if isinstance(source := photo.source, StoredPhoto):
            key = source.path, int(source.support_set.holdout_groups[source.index])
            groups[row] = stored_groups.setdefault(key, int(groups[row]))
    return groups


def _describe_photo(photo: SupportPhoto) -> str:
    if isinstance(photo.source, StoredPhoto):
        return f"{photo.source.path}: {photo.name}"
    return photo.source.media.path or photo.name
