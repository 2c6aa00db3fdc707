"""Parity checks against FP32 for the detector, the scene classifier and the secondary encoders."""

import logging

import numpy as np
from PIL import Image

from fieldshot.calib.parity import MIN_MEAN_COSINE_BY_PRECISION
from fieldshot.calib.synthetic_images import SPECIES, draw_bird, draw_scene
from fieldshot.runtime.backends import Session
from fieldshot.runtime.backends.onnx_runtime import OnnxSession
from fieldshot.runtime.base.arrays import Floats, Pixels, normalize_rows
from fieldshot.runtime.base.errors import DeviceError
from fieldshot.runtime.base.workers import map_ordered
from fieldshot.runtime.models.bundle import (
    DETECTOR,
    DETECTOR_GRAPHS,
    SCENE_CLASSIFIER,
    TOKEN_DETECTOR,
    Bundle,
)
from fieldshot.runtime.models.model import MINIMUM_COSINE

logger = logging.getLogger(__name__)

# Applies to logits, and to the log distances from a cell to its box's edges.
_MAX_ABSOLUTE_ERROR = 0.3
_BOX_GRAPHS = (DETECTOR, TOKEN_DETECTOR)


def create_test_batch(graph_name: str, size: tuple[int, int]) -> Pixels:
    """Return (6, height, width, 3) synthetic inputs: four by day, one by night, one overexposed.

    Args:
        graph_name: the graph's file name. The detector gets scenes, an encoder gets close-ups,
            and the scene classifier gets both.
        size: (width, height).
    """
    images = []
    for index, label in enumerate(SPECIES):
        is_scene = graph_name in _BOX_GRAPHS or (graph_name == SCENE_CLASSIFIER and index % 2 == 0)
        images.append(draw_scene(label, 0) if is_scene else draw_bird(label, 0))
    night = images[0].convert("L").point(lambda level: level // 5).convert("RGB")
    overexposed = Image.blend(images[1], Image.new("RGB", images[1].size, "white"), 0.7)
    return np.stack([np.asarray(image.resize(size)) for image in (*images, night, overexposed)])


def check_graph_parity(
    bundle: Bundle, graph_name: str, precision: str, title: str, session: Session
) -> str:
    """Compare `session` with the bundle's FP32 graph `graph_name`, and describe the difference.

    Args:
        precision: the session's, which sets the tolerance.
        title: identifies the session in messages.

    Raises:
        DeviceError: if the outputs are not finite, or are outside the tolerance.
    """
    reference = OnnxSession(bundle.get_verified_path(graph_name))
    height, width = reference.get_input_shape("pixels")[1:3]
    pixels = create_test_batch(graph_name, (width, height))
    expected = np.concatenate(
        list(map_ordered(lambda image: reference.run({"pixels": image[None]})[0], pixels))
    )
    # An engine has separate code paths for one image and for a batch. CPU INT8 takes no batches.
    batches = np.split(pixels, len(pixels) if precision == "int8" else [1])
    actual = np.concatenate([session.run({"pixels": batch})[0] for batch in batches])
    if not np.isfinite(actual).all():
        raise DeviceError(f"{title} gives values that are not finite")
    if graph_name in DETECTOR_GRAPHS:
        is_close, difference = _compare_logits(bundle, graph_name, actual, expected)
    else:
        is_close, difference = _compare_embeddings(precision, actual, expected)
    report = f"against FP32 on {len(pixels)} drawings: {difference}"
    if not is_close:
        raise DeviceError(f"{title} drifts {report}")
    logger.info("Checked %s %s.", title, report)
    return report


def _compare_embeddings(precision: str, actual: Floats, expected: Floats) -> tuple[bool, str]:
    """Return whether the (n, d) embeddings are within tolerance, and a summary of the cosines."""
    all_cosines = normalize_rows(actual) @ normalize_rows(expected).T
    cosines = all_cosines.diagonal()
    is_close = (
        cosines.mean() >= MIN_MEAN_COSINE_BY_PRECISION[precision]
        and cosines.min() >= MINIMUM_COSINE
        # The images are similar, so another image's embedding could have a high cosine too.
        and (cosines == all_cosines.max(axis=1)).all()
    )
    return bool(is_close), f"mean cosine {cosines.mean():.4f}, lowest {cosines.min():.4f}"


def _compare_logits(
    bundle: Bundle, graph_name: str, actual: Floats, expected: Floats
) -> tuple[bool, str]:
    """Return whether the logits are within tolerance, and a summary of the maximum error."""
    errors, scope = np.abs(actual - expected), ""
    if graph_name in _BOX_GRAPHS and (settings := bundle.manifest.detector):
        # Nearly all cells are background. Their values affect no result, so they are excluded.
        errors = errors[np.maximum(actual, expected)[..., 0] >= settings.min_proposal_logit]
        scope = f" in the {len(errors)} cells with a subject"
    return bool(errors.max() <= _MAX_ABSOLUTE_ERROR), f"logits within {errors.max():.3f}{scope}"
