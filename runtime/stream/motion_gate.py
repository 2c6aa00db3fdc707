"""Skipping inference while a fixed camera's image is unchanged."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from fieldshot.runtime.base.arrays import Floats, Pixels
from fieldshot.runtime.stream.background import (
    THUMBNAIL_HEIGHT,
    THUMBNAIL_WIDTH,
    compute_change_mask,
    to_array_slices,
)
from fieldshot.runtime.types import Box

_BLOCK_SIDE_PIXELS = 5
_MIN_CHANGED_PIXELS_PER_BLOCK = 2
# Inference runs at least this often, even with no motion.
_MAX_INFERENCE_INTERVAL_SECONDS = 60
# A block that changes in more than this fraction of the inferences is noisy, like a clock overlay.
_NOISY_CHANGE_RATE = 0.4
_MOVING_AVERAGE_WEIGHT = 0.1
# If more of the blocks are noisy, as in wind, they could hide an animal, so none is ignored.
_MAX_IGNORED_BLOCK_FRACTION = 0.02


class MotionGate:
    """A block-wise frame difference against the last frame that inference ran on.

    A `thumbnail` argument is a greyscale array of shape (THUMBNAIL_HEIGHT, THUMBNAIL_WIDTH), and
    `seconds` is its time in the stream.
    """

    def __init__(self) -> None:
        self._reference: Floats | None = None
        self._last_inference_seconds = -math.inf
        # For each block, a moving average of how often it had changed at an inference.
        self._change_rates = np.zeros(
            (THUMBNAIL_HEIGHT // _BLOCK_SIDE_PIXELS, THUMBNAIL_WIDTH // _BLOCK_SIDE_PIXELS)
        )

    def needs_inference(self, thumbnail: Pixels, seconds: float) -> bool:
        """Return whether `thumbnail` has changed since the last inference, or that is too old."""
        if seconds - self._last_inference_seconds >= _MAX_INFERENCE_INTERVAL_SECONDS:
            return True
        changed_blocks = self._find_changed_blocks(thumbnail)
        noisy_blocks = self._change_rates > _NOISY_CHANGE_RATE
        # A clock overlay's tens-of-seconds digit is just left of its noisy last digit.
        noisy_blocks[:, :-1] |= noisy_blocks[:, 1:].copy()
        if noisy_blocks.mean() <= _MAX_IGNORED_BLOCK_FRACTION:
            changed_blocks &= ~noisy_blocks
        return bool(changed_blocks.any())

    def record_inference(
        self, thumbnail: Pixels, seconds: float, detected_boxes: Iterable[Box]
    ) -> None:
        """Make `thumbnail` the reference frame. Blocks in `detected_boxes` never count as noisy."""
        changed_blocks = self._find_changed_blocks(thumbnail)
        self._change_rates += _MOVING_AVERAGE_WEIGHT * (changed_blocks - self._change_rates)
        for box in detected_boxes:
            self._change_rates[to_array_slices(box, self._change_rates.shape)] = 0
        self._reference = thumbnail.astype(np.float32)
        self._last_inference_seconds = seconds

    def _find_changed_blocks(self, thumbnail: Pixels) -> NDArray[np.bool_]:
        """Return a (rows, columns) mask of the blocks that differ from the reference."""
        if self._reference is None:
            return np.ones(self._change_rates.shape, bool)
        row_count, column_count = self._change_rates.shape
        blocks = compute_change_mask(thumbnail, self._reference).reshape(
            row_count, _BLOCK_SIDE_PIXELS, column_count, _BLOCK_SIDE_PIXELS
        )
        return np.asarray(blocks.sum((1, 3)) >= _MIN_CHANGED_PIXELS_PER_BLOCK)
