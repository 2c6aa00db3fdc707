"""A bundle's probe: an image and its embedding, for a known-answer test."""

import numpy as np
import safetensors.numpy

from fieldshot.calib.synthetic_images import SPECIES, draw_bird
from fieldshot.runtime.backends.onnx_runtime import OnnxSession
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.media.inputs import load_photo


def build_probe(backbone: bytes, image_size: int) -> bytes:
    """Return the probe file: a synthetic image and its embedding by the FP32 graph `backbone`.

    Each machine checks its own arithmetic against it.
    """
    pixels = load_photo(draw_bird(next(iter(SPECIES)), 0), image_size)
    embedding = OnnxSession(backbone).run({"pixels": pixels[None]})[0][0]
    if not np.isfinite(embedding).all():
        raise FieldshotError("the backbone gives an embedding that is not finite")
    return safetensors.numpy.save({"pixels": pixels, "embedding": embedding})
