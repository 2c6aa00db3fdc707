"""Conversion of the API's inputs (paths, bytes, Pillow images and arrays) to frames."""

import os
from collections.abc import Iterable, Iterator, Sized
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fieldshot.runtime.base.arrays import Pixels
from fieldshot.runtime.base.errors import PhotoError, wrap_photo_errors
from fieldshot.runtime.base.files import PathLike
from fieldshot.runtime.media.discovery import find_photos, find_queries
from fieldshot.runtime.media.formats.names import is_video
from fieldshot.runtime.media.frame import Frame
from fieldshot.runtime.media.video import iter_video_frames
from fieldshot.runtime.types import Media, UnreadableMedia

Photo = PathLike | bytes | Image.Image | NDArray[Any]
Photos = Photo | Iterable[Photo]


def create_frame(photo: Photo) -> Frame:
    """Wrap `photo` in a `Frame`. A path is not opened yet.

    An array or a Pillow image is copied, because the caller may reuse or close it.

    Raises:
        PhotoError: The array has an unsupported dtype or shape, or the image cannot be loaded.
    """
    if isinstance(photo, np.ndarray | Image.Image):
        with wrap_photo_errors():
            image = _convert_array_to_image(photo) if isinstance(photo, np.ndarray) else photo
            return Frame(Media(None), image.copy())
    if isinstance(photo, bytes):
        return Frame(Media(None), photo)
    path = os.fspath(photo)
    return Frame(Media(path), path)


def load_photo(photo: Photo, side: int) -> Pixels:
    """Return the largest centred square of `photo` as (side, side, 3), or raise `PhotoError`."""
    return create_frame(photo).crop_box(None, side)


def load_still_frame(path: str, frame_index: int | None) -> Frame:
    """Return the photo at `path` or, for a video, its frame `frame_index` (0 if None).

    Raises:
        PhotoError: The video is unreadable or has no such frame.
    """
    if not is_video(path):
        return create_frame(path)
    frame = next(iter_video_frames(path, {frame_index or 0}), None)
    if not isinstance(frame, Frame):
        raise PhotoError(frame.error if frame else "there is no such frame")
    return frame


def iter_frames(photos: Photos, *, video: bool = False) -> Iterator[Frame | UnreadableMedia]:
    """Yield a frame for each of `photos` in order, expanding directories sorted by path.

    A video file is yielded as one item, which `sample_videos` expands.

    Args:
        photos: A single photo or an iterable of them, which is consumed lazily.
        video: Whether to include the videos in directories.
    """
    if isinstance(photos, str | os.PathLike):
        # A single missing path raises an error. In an iterable, it gets an error row instead.
        photos = find_queries([photos], video=video)
    elif _is_single_photo(photos):
        photos = [cast(Photo, photos)]
    for photo in cast(Iterable[Photo], photos):
        if not _is_single_photo(photo):
            raise TypeError(
                f"expected a path, bytes, a Pillow image or an array, not {type(photo)}"
            )
        if isinstance(photo, str | os.PathLike) and os.path.isdir(photo):
            yield from map(create_frame, find_photos(photo, video=video))
            continue
        try:
            yield create_frame(photo)
        except PhotoError as error:
            yield UnreadableMedia(Media(None), str(error))


def is_non_streaming(photos: Photos) -> bool:
    """Return whether `photos` is a single photo or a sized collection, so reading cannot block."""
    return isinstance(photos, Sized) or _is_single_photo(photos)


def _is_single_photo(value: object) -> bool:
    """Return False for a collection, including an (n, height, width, 3) or a string array."""
    if isinstance(value, np.ndarray):
        return value.ndim < 4 and value.dtype.kind not in "UO"
    return isinstance(value, str | os.PathLike | bytes | Image.Image)


def _convert_array_to_image(array: NDArray[Any]) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[:, :, 0]
    has_image_shape = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))
    if array.dtype != np.uint8 or not has_image_shape or not array.size:
        raise PhotoError(
            "an array must be uint8 of shape (height, width) or (height, width, 3 or 4), "
            f"not {array.dtype} of shape {array.shape}"
        )
    return Image.fromarray(array)
