"""Motion between a burst's frames, as evidence that a box holds an animal and not a stump."""

import math
from collections.abc import Sequence

import numpy as np

from fieldshot.runtime.base.arrays import Floats, Pixels, sigmoid
from fieldshot.runtime.media.frame import LoadedFrame

# A frame is compared with up to this many frames on either side.
NEIGHBOUR_COUNT = 2

_THUMBNAIL_WIDTH = 64
_THUMBNAIL_HEIGHT = 48
# Added to both differences, in grey levels, so that the ratio of two tiny ones is near 1.
_NOISE_LEVEL = 0.5
# The motion that is no evidence either way, and the log odds that each unit beyond it adds.
_NEUTRAL_MOTION = 0.7
_MOTION_WEIGHT = 1.4


def create_thumbnail(frame: LoadedFrame) -> Pixels:
    """Return the (height, width) greyscale thumbnail on which motion is measured."""
    return np.asarray(frame.resize_image((_THUMBNAIL_WIDTH, _THUMBNAIL_HEIGHT)).convert("L"))


def measure_box_motion(thumbnail: Pixels, neighbours: Sequence[Pixels], xywh: Floats) -> Floats:
    """Return (n,): the log ratio of each box's change to the whole frame's, or NaN if it is alone.

    Args:
        thumbnail: the frame's own.
        neighbours: the thumbnails of nearby frames of its burst. The median ratio is taken.
        xywh: (n, 4) normalized boxes.
    """
    if not (len(neighbours) and len(xywh)):
        return np.full(len(xywh), np.nan)
    centred = thumbnail - thumbnail.mean()
    # A flash fades during a burst, so brightness and contrast are matched first.
    matched = [
        (other - other.mean()) * centred.std() / max(float(other.std()), 1) for other in neighbours
    ]
    changes = np.abs(centred - np.stack(matched))
    box_changes = [changes[(..., *_to_slices(box))].mean(axis=(1, 2)) for box in xywh.tolist()]
    ratios = (np.array(box_changes) + _NOISE_LEVEL) / (changes.mean(axis=(1, 2)) + _NOISE_LEVEL)
    motions: Floats = np.log(np.median(ratios, axis=1))
    return motions


def apply_motion_evidence(confidences: Floats, motions: Floats) -> Floats:
    """Return (n,) detection `confidences` updated by their `motions`, unchanged where it is NaN."""
    bounded = confidences.clip(1e-4, 1 - 1e-4)
    evidence = _MOTION_WEIGHT * np.nan_to_num(motions - _NEUTRAL_MOTION)
    updated = sigmoid(np.log(bounded / (1 - bounded)) + evidence)
    return np.where(np.isnan(motions), confidences, updated)


def _to_slices(box: Sequence[float]) -> tuple[slice, slice]:
    """Return the thumbnail's rows and columns that a box covers, at least one of each."""
    left = min(int(box[0] * _THUMBNAIL_WIDTH), _THUMBNAIL_WIDTH - 1)
    top = min(int(box[1] * _THUMBNAIL_HEIGHT), _THUMBNAIL_HEIGHT - 1)
    right = math.ceil((box[0] + box[2]) * _THUMBNAIL_WIDTH)
    bottom = math.ceil((box[1] + box[3]) * _THUMBNAIL_HEIGHT)
    return slice(top, max(bottom, top + 1)), slice(left, max(right, left + 1))
