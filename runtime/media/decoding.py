"""Decoding image files completely, within limits on size and memory."""

import io
import math
import os
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import IO

from PIL import Image, ImageFile, UnidentifiedImageError

from fieldshot.runtime.base.errors import PhotoError
from fieldshot.runtime.media.formats.names import FORMAT_NAMES
from fieldshot.runtime.media.formats.raw import is_raw, open_raw
from fieldshot.runtime.media.formats.truncation import is_truncated

MAX_PIXELS = 300_000_000
_TOO_LARGE_MESSAGE = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"
# Two 12 MP photos are decoded concurrently; a larger one is decoded alone.
_MAX_CONCURRENT_PIXELS = 26_000_000
# Pillow has many more formats, some of which start other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "HEIF")
_PRELOADED_FORMATS = _FORMATS[:4]
# These decode into buffers of their own, which Pillow then copies.
_DOUBLE_BUFFERED_FORMATS = ("WEBP", "AVIF", "HEIF")
# Developing a raw file takes this many times the memory of its image.
_RAW_MEMORY_FACTOR = 4


class _DecoderState:
    """The Pillow settings and the memory budget that all decoding threads share."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._active_count = 0
        self._reserved_pixels = 0
        self._host_settings = (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES)

    @contextmanager
    def override_pillow_settings(self) -> Iterator[None]:
        """Apply our values of Pillow's global limits, and restore the host program's afterwards."""
        with self._condition:
            if not self._active_count:
                self._host_settings = (Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES)
                Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = MAX_PIXELS, False
            self._active_count += 1
        try:
            yield
        finally:
            with self._condition:
                self._active_count -= 1
                if not self._active_count:
                    Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = self._host_settings

    @contextmanager
    def reserve_pixels(self, pixel_count: int) -> Iterator[None]:
        """Block until `pixel_count` fits in the budget, and hold it for the block."""
        pixel_count = min(pixel_count, _MAX_CONCURRENT_PIXELS)
        with self._condition:
            self._condition.wait_for(
                lambda: self._reserved_pixels + pixel_count <= _MAX_CONCURRENT_PIXELS
            )
            self._reserved_pixels += pixel_count
        try:
            yield
        finally:
            with self._condition:
                self._reserved_pixels -= pixel_count
                self._condition.notify_all()


_state = _DecoderState()


@contextmanager
def open_file(path: str) -> Iterator[IO[bytes]]:
    """Open a non-empty regular file for reading, and raise PhotoError for anything else."""
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            raise PhotoError("a directory that cannot be read")
        if not stat.S_ISREG(status.st_mode):
            raise PhotoError("not a regular file")
        if not status.st_size:
            raise PhotoError("the file is empty")
        with open(path, "rb") as stream:
            yield stream
    except OSError as error:
        if os.path.islink(path) and not os.path.exists(path):
            raise PhotoError(f"a link to {os.readlink(path)}, which cannot be reached") from error
        raise PhotoError(error.strerror or str(error)) from error


@contextmanager
def decode_image(
    stream: IO[bytes], min_side: int, *, skip_size: tuple[int, int] | None = None
) -> Iterator[Image.Image | None]:
    """Yield the file's first image, holding its part of the memory budget for the block.

    Args:
        min_side: the image may be decoded at a reduced scale, down to this short side.
        skip_size: the size that the caller has already decoded. If the result would have that
            size, nothing is decoded and None is yielded.
    """
    with _state.override_pillow_settings():
        if not is_raw(stream):
            with _load_pixels(_open_image(stream), stream, min_side, skip_size) as image:
                yield image
            return
        with open_raw(stream) as raw:
            preview = _open_preview(preview_stream := io.BytesIO(raw.preview or b""))
            if preview and raw.is_preview_sufficient(preview, min_side):
                with _load_pixels(preview, preview_stream, min_side, skip_size) as image:
                    yield image and raw.copy_with_exif(image, preview)
            else:
                with _state.reserve_pixels(_RAW_MEMORY_FACTOR * _check_pixel_count(*raw.size)):
                    yield raw.copy_with_exif(raw.develop_image(min_side), preview)


def reduce_oversized(image: Image.Image, min_side: int) -> Image.Image:
    """Shrink an image that exceeds the memory budget, keeping a short side of `min_side`.

    Several batches keep their decoded images at once, which must not multiply a huge one.
    """
    factor = math.ceil(math.sqrt(image.width * image.height / _MAX_CONCURRENT_PIXELS))
    factor = min(factor, min(image.size) // min_side)
    return image.reduce(factor) if factor > 1 else image


def open_image_header(stream: IO[bytes]) -> Image.Image:
    """Return an undecoded image that is valid only for reading its metadata."""
    with _state.override_pillow_settings():
        if not is_raw(stream):
            return _open_image(stream)
        with open_raw(stream) as raw:
            preview = _open_preview(io.BytesIO(raw.preview or b""))
            return raw.copy_with_exif(Image.new("L", (1, 1)), preview)


def read_pixel_count(stream: IO[bytes]) -> int:
    """Return width times height from the header, or a typical sensor's for a raw file."""
    if is_raw(stream):
        return _MAX_CONCURRENT_PIXELS
    with _state.override_pillow_settings():
        return math.prod(_open_image(stream).size)


@contextmanager
def _load_pixels(
    image: Image.Image, stream: IO[bytes], min_side: int, skip_size: tuple[int, int] | None
) -> Iterator[Image.Image | None]:
    full_pixel_count = _check_pixel_count(*image.size)
    if is_truncated(stream, image.format):
        raise PhotoError("image file is truncated")
    # A JPEG is decoded at a smaller scale, and a HEIC file's thumbnail is used if it suffices.
    image.draft(None, (min_side, min_side))
    if image.size == skip_size:
        yield None
        return
    # A progressive JPEG holds all its coefficients, however small the output.
    pixel_count = full_pixel_count if image.info.get("progressive") else math.prod(image.size)
    buffer_count = 2 if image.format in _DOUBLE_BUFFERED_FORMATS else 1
    with _state.reserve_pixels(pixel_count * buffer_count):
        image.load()
        yield image


def _check_pixel_count(width: int, height: int) -> int:
    if width * height > MAX_PIXELS:
        raise PhotoError(f"{width} x {height} is {_TOO_LARGE_MESSAGE}")
    return width * height


def _open_preview(stream: IO[bytes]) -> Image.Image | None:
    with suppress(OSError):
        return Image.open(stream, formats=["JPEG"])
    return None


def _open_image(stream: IO[bytes]) -> Image.Image:
    try:
        try:
            return Image.open(stream, formats=_PRELOADED_FORMATS)
        except UnidentifiedImageError:
            _register_heif_plugin()
            return Image.open(stream, formats=_FORMATS)
    except UnidentifiedImageError:
        raise PhotoError(f"damaged, or not a {FORMAT_NAMES} photo") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise PhotoError(_TOO_LARGE_MESSAGE) from None


@cache
def _register_heif_plugin() -> None:
    """Import the HEIF decoder on first need, as most jobs have only JPEGs and start sooner."""
    import pillow_heif

    pillow_heif.register_heif_opener(depth_images=False, aux_images=False)
