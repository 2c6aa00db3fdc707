"""Frames: references to a photo or a video frame, and on-demand access to their pixels."""

import hashlib
import io
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import IO, TypeVar

from PIL import Image

from fieldshot.runtime.base.arrays import Pixels
from fieldshot.runtime.base.errors import PhotoError, wrap_photo_errors
from fieldshot.runtime.base.files import StatSignature, get_stat_signature, hash_stream
from fieldshot.runtime.base.workers import map_parallel
from fieldshot.runtime.media.colour import to_8bit, to_srgb
from fieldshot.runtime.media.crops import compute_crop_fraction, crop_square
from fieldshot.runtime.media.decoding import (
    decode_image,
    open_file,
    open_image_header,
    read_pixel_count,
    reduce_oversized,
)
from fieldshot.runtime.media.metadata import Metadata, get_orientation_transpose, read_metadata
from fieldshot.runtime.types import Box, Media

# Takes the minimum length of the short side, and returns an upright image.
VideoRenderer = Callable[[int], Image.Image]
AnyFrame = TypeVar("AnyFrame", bound="LoadedFrame")
Result = TypeVar("Result")

# A larger file is streamed from the disk each time that it is needed, to bound memory.
MAX_BUFFERED_BYTES = 16 * 10**6
_CHANGED_MESSAGE = "the file was changed while it was being read"
_VIDEO_PIXEL_COUNT = 1920 * 1080
# An image with this fraction of the requested resolution is upsampled, and not decoded again.
_MIN_RESOLUTION_FRACTION = 0.9


@dataclass(frozen=True)
class FileContent:
    """What an earlier step has read from a file, so that it is not read or hashed again."""

    digest: str  # SHA-256, in hexadecimal
    data: bytes | None = None  # None for a file larger than MAX_BUFFERED_BYTES
    exact_signature: str | None = None  # the file's stat signature, if it was stable while read


@dataclass(frozen=True)
class Frame:
    """A reference to one photo or video frame. Creating it reads nothing."""

    media: Media
    source: str | bytes | Image.Image | VideoRenderer  # a path, an encoded file, or pixels
    content: FileContent | None = None

    def crop_box(self, box: Box | None, side: int) -> Pixels:
        """Return the (side, side, 3) crop around `box`, or the largest centred square for None."""
        return LoadedFrame(self).crop_independently(box, side)


class LoadedFrame:
    """A frame that keeps its file's bytes, digest and pixels once it has first needed them.

    Formats that allow it are decoded at a reduced scale, and again only when a crop needs a
    higher resolution. One thread may use it at a time. Methods raise PhotoError if the file is
    missing or damaged.
    """

    def __init__(self, frame: Frame) -> None:
        self.media = frame.media  # gains the capture time when the image is decoded
        self.source = frame.source
        self.error: str | None = None  # set by `map_frames`
        self.expected_digest: str | None = None  # set when cached results were used for it
        self._content = frame.content
        self._data = frame.content.data if frame.content else None
        self._stat_signature: StatSignature | None = None
        self._metadata: Metadata | None = None
        self._image: Image.Image | None = None  # upright, with 8 bits per channel
        self._decoded_size: tuple[int, int] | None = None  # of `_image`, before it was rotated
        self._max_side = 0.0  # the largest short side that `_image` can serve
        self._resized: Image.Image | None = None  # the largest result of `resize_image`
        self._icc_profile: bytes | None = None

    @property
    def is_encoded(self) -> bool:
        """Whether the source is a file or its bytes, as opposed to decoded pixels."""
        return isinstance(self.source, str | bytes)

    def read_content(self) -> FileContent | None:
        """Return the encoded file's digest and bytes, or None if the source is decoded pixels."""
        if self._content is None and self.is_encoded:
            with self.open_stream() as stream:
                data = self._data
                digest = hashlib.sha256(data).hexdigest() if data else hash_stream(stream)
            if self.expected_digest not in (None, digest):
                raise PhotoError(_CHANGED_MESSAGE)
            signature = self._stat_signature
            self._content = FileContent(digest, data, signature.exact if signature else None)
        return self._content

    def get_digest(self) -> str | None:
        """Return the encoded file's SHA-256, reading the file only if that is not yet known."""
        if self.expected_digest:
            return self.expected_digest
        content = self.read_content()
        return content.digest if content else None

    def count_pixels(self) -> int:
        """Return the number of pixels at full resolution, or 0 if the header is damaged."""
        if isinstance(self.source, Image.Image):
            return self.source.width * self.source.height
        if not self.is_encoded:
            return _VIDEO_PIXEL_COUNT
        with self.open_stream() as stream, suppress(PhotoError), wrap_photo_errors():
            return read_pixel_count(stream)
        return 0

    def read_metadata(self) -> Metadata:
        """Return the capture time, trigger number and coordinates, without decoding the image."""
        if self._metadata is None and self.is_encoded:
            with self.open_stream() as stream, wrap_photo_errors():
                self._metadata = read_metadata(open_image_header(stream))
        return self._metadata or Metadata()

    def decode_image(self, min_side: int) -> tuple[int, int]:
        """Decode with a short side of at least `min_side` if possible. Return (width, height)."""
        return self._get_image(min_side).size

    def crop_boxes(self, boxes: Sequence[Box | None], side: int) -> list[Pixels]:
        """Return a (side, side, 3) crop per box, decoding at the scale that the smallest needs."""
        # While the aspect ratio is unknown, a square image is the case that needs most pixels.
        image_size = self._image.size if self._image and self._max_side else (1, 1)
        fraction = min((compute_crop_fraction(box, image_size) for box in boxes), default=1)
        image = self._get_image(math.ceil(side / fraction))
        with wrap_photo_errors():
            return [crop_square(image, self._icc_profile, box, side) for box in boxes]

    def crop_independently(self, box: Box | None, side: int) -> Pixels:
        """Return the (side, side, 3) crop that a newly loaded frame would give."""
        self.reset_scale()
        return self.crop_boxes([box], side)[0]

    def resize_image(self, size: tuple[int, int]) -> Image.Image:
        """Return the whole frame in sRGB, stretched to `size` (width, height)."""
        if self._resized and self._resized.width >= size[0] and self._resized.height >= size[1]:
            return self._resized.resize(size, Image.Resampling.BILINEAR, reducing_gap=1)
        image = self._get_image(round(_MIN_RESOLUTION_FRACTION * min(size)))
        with wrap_photo_errors():
            resized = image.resize(size, Image.Resampling.BILINEAR, reducing_gap=1)
            self._resized = to_srgb(resized, self._icc_profile)
        return self._resized

    def reset_scale(self) -> None:
        """Make the next crop choose its decoding scale as a newly loaded frame would.

        Its pixels then do not depend on earlier operations, which a cache hit would have skipped.
        The decoded image is still reused if it has that scale.
        """
        self._max_side = 0

    def release_pixels(self) -> None:
        """Free the buffered file and the decoded images. They are loaded again on demand."""
        self._content = self._data = self._image = self._decoded_size = self._resized = None
        self._max_side = 0

    @contextmanager
    def open_stream(self) -> Iterator[IO[bytes]]:
        """Yield the encoded file at offset 0, from memory unless it is too large to buffer."""
        if isinstance(self.source, bytes):
            self._data = self.source
        if self._data is None:
            assert isinstance(self.source, str)
            with open_file(self.source) as stream:
                self._stat_signature = self._stat_signature or get_stat_signature(self.source)
                if os.fstat(stream.fileno()).st_size > MAX_BUFFERED_BYTES:
                    yield stream
                else:
                    self._data = stream.read()
            self._check_unchanged(self.source)
        if self._data is not None:
            yield io.BytesIO(self._data)

    def _check_unchanged(self, path: str) -> None:
        """Raise PhotoError if the file's size or date differs from when it was first opened."""
        before, after = self._stat_signature, get_stat_signature(path)
        if before and after and before.portable != after.portable:
            raise PhotoError(_CHANGED_MESSAGE)

    def _get_image(self, min_side: int) -> Image.Image:
        """Return the upright image with a short side of at least `min_side` if possible."""
        if self._image is None or self._max_side < min_side:
            with wrap_photo_errors():
                self._decode(min_side)
        assert self._image is not None
        if self._max_side < min_side:
            # An image that came out smaller than was requested has no higher resolution.
            short_side = min(self._image.size)
            self._max_side = short_side if short_side >= min_side else math.inf
        return self._image

    def _decode(self, min_side: int) -> None:
        if isinstance(self.source, Image.Image):
            self._keep_image(self.source, min_side)
        elif callable(self.source):
            self._keep_image(self.source(min_side), min_side)
        else:
            if self.expected_digest:
                self.read_content()
            with (
                self.open_stream() as stream,
                decode_image(stream, min_side, skip_size=self._decoded_size) as image,
            ):
                if image is not None:
                    self._keep_image(image, min_side)

    def _keep_image(self, image: Image.Image, min_side: int) -> None:
        self._metadata = self._metadata or read_metadata(image)
        self.media = replace(self.media, time=self.media.time or self._metadata.time)
        self._icc_profile = image.info.get("icc_profile")
        transpose = get_orientation_transpose(image)
        image = reduce_oversized(to_8bit(image), min_side)
        self._decoded_size = image.size
        self._image = image if transpose is None else image.transpose(transpose)


def map_frames(
    function: Callable[[int, AnyFrame], Result], frames: Sequence[AnyFrame]
) -> dict[int, Result]:
    """Call `function(index, frame)` on all cores, and return the results by index, in order.

    A frame whose call raises PhotoError gets its `error` set. Frames with an error are left out,
    so that one damaged file does not fail its batch.
    """
    results: dict[int, Result] = {}

    def process_frame(index: int) -> None:
        with record_error(frames[index]):
            results[index] = function(index, frames[index])

    map_parallel(process_frame, [index for index, frame in enumerate(frames) if not frame.error])
    return dict(sorted(results.items()))


@contextmanager
def record_error(frame: LoadedFrame) -> Iterator[None]:
    """Store a PhotoError's message in `frame.error`, instead of raising it."""
    try:
        yield
    except PhotoError as error:
        frame.error = str(error)
