"""A perceptual hash of a frame's background, which shows whether two frames have the same view."""

import numpy as np

from fieldshot.runtime.media.frame import LoadedFrame

_GRID_SIZE = (48, 36)
# Cameras print an information bar along the top and the bottom.
_INFO_BAR_ROWS = 4


def compute_background_hash(frame: LoadedFrame) -> bytes:
    """Return one bit per grid cell, set if it is brighter than its four neighbours' mean.

    Illumination hardly changes these bits.
    """
    grey = np.asarray(frame.resize_image(_GRID_SIZE).convert("L"), np.int16)
    neighbour_sums = grey[:-2, 1:-1] + grey[2:, 1:-1] + grey[1:-1, :-2] + grey[1:-1, 2:]
    is_brighter = 4 * grey[1:-1, 1:-1] > neighbour_sums
    return np.packbits(is_brighter[_INFO_BAR_ROWS:-_INFO_BAR_ROWS]).tobytes()
