"""Cropping an encoder's square input from an upright image."""

import numpy as np
from PIL import Image, ImageOps

from fieldshot.runtime.base.arrays import Pixels
from fieldshot.runtime.media.colour import to_srgb
from fieldshot.runtime.types import Box

# Part of every embedding space's id: increment it when a photo's crop changes visibly.
PREPROCESSING = "centre-square-bicubic-srgb-1"

# Detectors' boxes are tight, and often cut off a tail or a bill.
_BOX_SCALE = 1.1
_PADDING_COLOUR = (124, 116, 104)


def crop_square(
    image: Image.Image, icc_profile: bytes | None, box: Box | None, side: int
) -> Pixels:
    """Return the sRGB (side, side, 3) crop around `box`, or the largest centred square for None."""
    left, top, width, height = _compute_region(image.size, box)
    size = [max(round(side * length / max(width, height)), 1) for length in (width, height)]
    bounds = (left, top, min(left + width, image.width), min(top + height, image.height))
    resized = image.resize(size, Image.Resampling.BICUBIC, bounds, reducing_gap=3)
    resized = to_srgb(resized, icc_profile)
    if size != [side, side]:
        resized = ImageOps.pad(resized, (side, side), color=_PADDING_COLOUR)
    return np.asarray(resized)


def compute_crop_fraction(box: Box | None, image_size: tuple[int, int]) -> float:
    """Return the side of the crop around `box` as a fraction of the image's short side, up to 1."""
    return min(_compute_crop_length(image_size, box) / min(image_size), 1)


def _compute_crop_length(image_size: tuple[int, int], box: Box | None) -> float:
    """Return the side of the square around `box` in pixels, before it is clipped to the image."""
    if box is None:
        return min(image_size)
    return _BOX_SCALE * max(box[2] * image_size[0], box[3] * image_size[1])


def _compute_region(
    image_size: tuple[int, int], box: Box | None
) -> tuple[float, float, float, float]:
    """Return left, top, width and height in pixels: a square, unless the image is too narrow."""
    image_width, image_height = image_size
    box_left, box_top, box_width, box_height = box or (0, 0, 1, 1)
    length = max(_compute_crop_length(image_size, box), _BOX_SCALE if box else 1)
    width, height = min(length, image_width), min(length, image_height)
    left = min(max((box_left + box_width / 2) * image_width - width / 2, 0), image_width - width)
    top = min(max((box_top + box_height / 2) * image_height - height / 2, 0), image_height - height)
    return left, top, width, height
