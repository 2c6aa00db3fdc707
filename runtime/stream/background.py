"""Background subtraction on the greyscale thumbnails of a fixed camera."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from fieldshot.runtime.base.arrays import Floats, Pixels
from fieldshot.runtime.types import Box

THUMBNAIL_WIDTH = 160
THUMBNAIL_HEIGHT = 90

# The threshold for a changed pixel is this fraction of the reference's standard deviation, so
# that it is lower in a dim scene, clipped to the following range of grey levels.
_THRESHOLD_STD_FRACTION = 0.3
_MIN_THRESHOLD_LEVELS = 4
_MAX_THRESHOLD_LEVELS = 10
# A box is foreground if at least this fraction of its pixels differs from the background.
_MIN_FOREGROUND_FRACTION = 0.1
# A box with a high confidence needs only the smaller fraction.
_HIGH_CONFIDENCE = 0.9
_MIN_CONFIDENT_FOREGROUND_FRACTION = 0.02
# Time constant of the moving average, and the time after which a lasting change is background.
_ADAPTATION_SECONDS = 60


class BackgroundModel:
    """A running estimate of the scene without animals, which exposes static false positives.

    A `thumbnail` argument is a greyscale array of shape (THUMBNAIL_HEIGHT, THUMBNAIL_WIDTH).
    """

    def __init__(self) -> None:
        self._background: Floats | None = None
        self._last_update_seconds = 0.0
        # For each pixel, the last time at which it matched the background.
        self._last_match_seconds = np.zeros((THUMBNAIL_HEIGHT, THUMBNAIL_WIDTH))

    def is_foreground(self, thumbnail: Pixels, box: Box, confidence: float = 0) -> bool:
        """Return whether the content of `box` differs from the background.

        With a high `confidence` that the box holds an animal, a small change is sufficient.
        """
        if self._background is None:
            return False
        change_mask = compute_change_mask(thumbnail, self._background)
        box_mask = change_mask[to_array_slices(box, thumbnail.shape)]
        if confidence >= _HIGH_CONFIDENCE:
            return bool(box_mask.mean() >= _MIN_CONFIDENT_FOREGROUND_FRACTION)
        # A lighting change also affects the pixels outside the box.
        outside_pixel_count = max(change_mask.size - box_mask.size, 1)
        outside_fraction = (change_mask.sum() - box_mask.sum()) / outside_pixel_count
        return bool(box_mask.mean() >= max(_MIN_FOREGROUND_FRACTION, 2 * outside_fraction))

    def update(self, thumbnail: Pixels, seconds: float, animal_boxes: Iterable[Box]) -> None:
        """Blend the `thumbnail` from stream time `seconds` into the background.

        Pixels in `animal_boxes` are excluded, so a resting animal never becomes background.
        """
        if self._background is None:
            self._background = thumbnail.astype(np.float32)
            self._last_match_seconds[:] = seconds
        change_mask = compute_change_mask(thumbnail, self._background)
        self._last_match_seconds[~change_mask] = seconds
        # Unchanged pixels follow a moving average. A changed pixel is ignored while the change
        # is transient, and replaced outright once it has lasted.
        average_rate = -math.expm1((self._last_update_seconds - seconds) / _ADAPTATION_SECONDS)
        is_lasting = seconds - self._last_match_seconds > _ADAPTATION_SECONDS
        rates = np.where(change_mask, is_lasting, average_rate)
        for box in animal_boxes:
            rates[to_array_slices(box, thumbnail.shape)] = 0
        self._background = self._background + rates * (thumbnail - self._background)
        self._last_update_seconds = seconds


def compute_change_mask(thumbnail: Pixels, reference: Floats) -> NDArray[np.bool_]:
    """Return which pixels of `thumbnail` differ from `reference`; all are (height, width)."""
    difference = thumbnail - reference
    # Auto-exposure drift shifts the whole frame equally.
    difference -= np.median(difference[::3, ::3])
    threshold = np.clip(
        _THRESHOLD_STD_FRACTION * reference.std(), _MIN_THRESHOLD_LEVELS, _MAX_THRESHOLD_LEVELS
    )
    return np.asarray(np.abs(difference) > threshold)


def to_array_slices(box: Box, shape: tuple[int, ...]) -> tuple[slice, slice]:
    """Return the non-empty (row, column) slices that cover `box` in an array of `shape`."""

    def to_slice(start: float, length: float, axis_size: int) -> slice:
        start_index = min(int(start * axis_size), axis_size - 1)
        return slice(start_index, max(math.ceil((start + length) * axis_size), start_index + 1))

    left, top, width, height = box
    return to_slice(top, height, shape[0]), to_slice(left, width, shape[1])
