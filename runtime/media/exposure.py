"""Normalizing exposure, as night frames are often nearly black or washed out."""

import numpy as np
from PIL import Image

_TARGET_MEAN = 0.45
# A narrower range is stretched no further, or an empty night frame would be all noise.
_MIN_LEVEL_RANGE = 64
_GAMMA_RANGE = (0.5, 1.5)


def normalize_exposure(image: Image.Image) -> Image.Image:
    """Return the RGB image with its levels stretched to the full range and a mid-grey mean."""
    histogram = np.array(image.convert("L").histogram()) / (image.width * image.height)
    black, white = np.searchsorted(histogram.cumsum(), [0.005, 0.998]).tolist()
    levels = np.clip((np.arange(256) - black) / max(white - black, _MIN_LEVEL_RANGE), 0, 1)
    gamma = np.log(_TARGET_MEAN) / np.log(np.clip(histogram @ levels, 0.02, 0.98))
    lookup_table = np.rint(255 * levels ** np.clip(gamma, *_GAMMA_RANGE)).astype(int).tolist()
    return image.point(3 * lookup_table)
