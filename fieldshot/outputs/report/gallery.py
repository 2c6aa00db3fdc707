"""Builds the report's gallery: the rows to review first, each with its nearest support photos."""

import base64
import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, zip_longest

import numpy as np

from fieldshot.outputs.report.reader import RunResults
from fieldshot.outputs.thumbnails import encode_crop_jpeg, encode_frame_jpeg
from fieldshot.runtime.base.arrays import normalize_rows
from fieldshot.runtime.base.errors import PhotoError
from fieldshot.runtime.base.progress import track_progress
from fieldshot.runtime.base.workers import map_ordered
from fieldshot.runtime.detection.detector import create_animal_detector
from fieldshot.runtime.media.frame import Frame
from fieldshot.runtime.media.inputs import create_frame
from fieldshot.runtime.media.video import iter_video_frames
from fieldshot.runtime.stages.embedding import Embedder
from fieldshot.runtime.support.enrollment import embed_support, iter_support_frames
from fieldshot.runtime.support.listing import SupportListing
from fieldshot.runtime.types import Box, Prediction

logger = logging.getLogger(__name__)

_FRAME_IMAGE_MAX_SIDE_PIXELS = 448
# The number of support photos that are shown of a row's best class, and of its second best.
_NEIGHBOUR_COUNTS = (2, 1)


@dataclass(frozen=True)
class GalleryItem:
    """The images of one row, as base64 JPEG."""

    row_index: int
    crop_image: str | None = None  # the model's input; None if the photo cannot be read
    frame_image: str | None = None  # the full frame, if the row has a box
    support_indices: Sequence[int] = ()


@dataclass(frozen=True)
class SupportThumbnail:
    """A support photo that the gallery shows."""

    label: str | None
    name: str
    image: str  # base64 JPEG


@dataclass(frozen=True)
class Gallery:
    """The gallery's items, and the support photos that they refer to, by index."""

    items: list[GalleryItem]
    support_thumbnails: dict[int, SupportThumbnail]


class SupportIndex:
    """An embedded support set, for nearest-neighbour search.

    Args:
        find: the `--find` mode that the support photos are cropped with.
        progress: whether to show a progress bar while they are embedded.
    """

    def __init__(
        self, listing: SupportListing, embedder: Embedder, find: str, progress: bool
    ) -> None:
        detector = create_animal_detector(embedder.model, find)
        embedded = embed_support(listing, embedder, detector, progress=progress)
        self.photos = embedded.photos
        self._support = embedded.support
        self._embedder = embedder
        weights = embedder.model.encoder.head_weights
        self._embeddings = normalize_rows(weights.adapt_embeddings(self._support.embeddings))

    def find_neighbours(self, frame: Frame, row: Prediction) -> list[int]:
        """Return the indices in `photos` of the row's nearest photos in its two best classes."""
        encoder = self._embedder.model.encoder
        embedding = self._embedder.embed_crop(frame, row.box, encoder)
        query = encoder.head_weights.adapt_embeddings(embedding[None])[0]
        # A user's corrected label comes before the model's ranking.
        ranked_labels = dict.fromkeys([row.label, *(candidate.label for candidate in row.top)])
        labels = [label for label in ranked_labels if label in self._support.labels]
        neighbours = []
        for label, count in zip(labels, _NEIGHBOUR_COUNTS, strict=False):
            indices = np.flatnonzero(self._support.classes == self._support.labels.index(label))
            similarities = np.einsum("nd,d->n", self._embeddings[indices], query)
            neighbours += indices[np.argsort(-similarities)[:count]].tolist()
        return neighbours


def select_gallery_rows(rows: Sequence[Prediction], count: int) -> list[int]:
    """Return the indices of up to `count` rows: the unknown first, then by ascending confidence.

    The classes' least confident rows are selected round-robin, so that a common class cannot
    crowd out a rare one.
    """

    def get_sort_key(index: int) -> tuple[bool, float]:
        row = rows[index]
        if row.verified:
            return True, math.inf
        if row.status == "unknown":
            return False, -(row.known or 0)
        return True, min(row.confidence or 0, row.known or 0)

    # The frames of a project's burst share one prediction, so one frame represents them. A row
    # with no burst gets a key that no burst id equals.
    representatives = {
        (row.burst or -index, row.label): index
        for index, row in enumerate(rows)
        if row.is_classified
    }
    indices_by_label = defaultdict(list)
    for index in sorted(representatives.values(), key=get_sort_key):
        indices_by_label[rows[index].label].append(index)
    unknown_indices = indices_by_label.pop(None, [])
    round_robin = chain.from_iterable(zip_longest(*indices_by_label.values()))
    named_indices = [index for index in round_robin if index is not None]
    # A stride includes both borderline and clearly out-of-distribution rows.
    unknown_quota = max(count // 3, count - len(named_indices), 1)
    stride = max(math.ceil(len(unknown_indices) / unknown_quota), 1)
    unknown_indices = unknown_indices[::stride][:count]
    named_indices = named_indices[: count - len(unknown_indices)]
    return sorted(unknown_indices + named_indices, key=get_sort_key)


def build_gallery(
    run: RunResults, row_indices: list[int], support_index: SupportIndex | None, progress: bool
) -> Gallery:
    """Return a gallery of the rows at `row_indices`, in that order.

    A row whose photo cannot be read gets an item without images, and a warning is logged.
    """

    def build_item(indexed_frame: tuple[int, Frame | None]) -> GalleryItem:
        row_index, frame = indexed_frame
        if frame is None:
            return GalleryItem(row_index)
        row = run.rows[row_index]
        try:
            neighbours = support_index.find_neighbours(frame, row) if support_index else []
            crop_image = _encode_crop(frame, row.box)
            frame_image = _encode_frame(frame, row.box) if row.box else None
        except PhotoError:
            return GalleryItem(row_index)
        return GalleryItem(row_index, crop_image, frame_image, neighbours)

    built_items = map_ordered(build_item, _iter_row_frames(run, row_indices))
    items = list(track_progress(built_items, len(row_indices), "Drawing", show=progress))
    if unreadable := [item.row_index for item in items if item.crop_image is None]:
        logger.warning(
            "%d photo(s) cannot be shown, such as %s", len(unreadable), run.rows[unreadable[0]].path
        )
    items_by_row = {item.row_index: item for item in items}
    thumbnails = _build_support_thumbnails(support_index, items) if support_index else {}
    return Gallery([items_by_row[row_index] for row_index in row_indices], thumbnails)


def _build_support_thumbnails(
    support_index: SupportIndex, items: Iterable[GalleryItem]
) -> dict[int, SupportThumbnail]:
    """Return a thumbnail of each support photo that `items` refer to, by its index."""
    indices = sorted({index for item in items for index in item.support_indices})
    photos = [support_index.photos[index] for index in indices]
    crops = zip(iter_support_frames(photos), (photo.box for photo in photos), strict=True)
    images = map_ordered(lambda frame_and_box: _encode_crop(*frame_and_box), crops)
    return {
        index: SupportThumbnail(photo.label, photo.name, image)
        for index, photo, image in zip(indices, photos, images, strict=True)
    }


def _iter_row_frames(run: RunResults, row_indices: list[int]) -> Iterator[tuple[int, Frame | None]]:
    """Yield each row index and its frame, or None, file by file so that a video is read once."""
    for path, group in groupby(sorted(row_indices), lambda index: run.find_file(run.rows[index])):
        frame_numbers = {index: run.rows[index].frame for index in group}
        frames: dict[int | None, Frame] = {}  # by frame number, which is None for a photo
        if path:
            frames[None] = create_frame(path)
            if video_numbers := {number for number in frame_numbers.values() if number is not None}:
                for frame in iter_video_frames(str(path), video_numbers):
                    if isinstance(frame, Frame):
                        frames[frame.media.frame] = frame
        for index, frame_number in frame_numbers.items():
            yield index, frames.get(frame_number)


def _encode_crop(frame: Frame, box: Box | None) -> str:
    return base64.b64encode(encode_crop_jpeg(frame, box)).decode()


def _encode_frame(frame: Frame, box: Box) -> str:
    return base64.b64encode(encode_frame_jpeg(frame, _FRAME_IMAGE_MAX_SIDE_PIXELS, box)).decode()
