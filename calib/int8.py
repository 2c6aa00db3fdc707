"""Static INT8 calibration on the user's photos, with sensitive layers left in higher precision."""

import logging
from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import onnx

from fieldshot.calib.evaluation.datasets import map_photos
from fieldshot.calib.graph_editing import load_graph
from fieldshot.calib.quantize import Quantizer, find_int8_tensors, find_quantizable_nodes
from fieldshot.calib.ranges import measure_clipping_limits
from fieldshot.runtime.backends.onnx_runtime import OnnxSession, create_static_int8_session
from fieldshot.runtime.base.arrays import EPSILON, Floats, Pixels
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import PathLike
from fieldshot.runtime.base.workers import map_ordered
from fieldshot.runtime.media.discovery import find_queries
from fieldshot.runtime.media.inputs import load_photo

logger = logging.getLogger(__name__)

_MIN_PHOTO_COUNT = 16
_MAX_PHOTO_COUNT = 96
# Layer errors and embedding drift are measured on this many of the calibration photos.
_SENSITIVITY_PHOTO_COUNT = 24
# The embeddings' mean squared error, as a fraction of their variance across photos.
_MAX_DRIFT = 0.04


def load_calibration_photos(directory: PathLike, side: int) -> tuple[list[Pixels], list[Pixels]]:
    """Return a calibration set and a held-out set of distinct photos, sampled from `directory`.

    Each photo is (side, side, 3).
    """
    paths = find_queries([directory])
    order = np.random.default_rng(0).permutation(len(paths))
    sampled_paths = [paths[index] for index in order[:_MAX_PHOTO_COUNT]]
    results = map_photos(
        {"": sampled_paths}, lambda path: load_photo(path, side), "Reading", progress=False
    )
    photos = list({pixels.tobytes(): pixels for _, pixels in results}.values())
    if len(photos) < _MIN_PHOTO_COUNT:
        raise FieldshotError(
            f"calibration needs {_MIN_PHOTO_COUNT} different photos, "
            f"and {directory} has {len(photos)}"
        )
    held_out_count = max(_MIN_PHOTO_COUNT // 2, len(photos) // 3)
    return photos[held_out_count:], photos[:held_out_count]


def calibrate_int8(backbone: Path | bytes, photos: Sequence[Pixels]) -> tuple[bytes, list[str]]:
    """Return the serialized Q/DQ graph of `backbone`, and the names of the unquantized layers.

    Layers are ranked by the error that INT8 causes in their own output. A binary search finds how
    few of the worst must stay in higher precision to keep the embedding drift within its limit.
    """
    model = load_graph(backbone)
    layers = find_quantizable_nodes(model)
    if not layers:
        raise FieldshotError("this backbone has no layers that INT8 could speed up")
    names = [layer.name for layer in layers]
    logger.info("Calibrating %d layers on %d photos.", len(layers), len(photos))
    tensors = sorted({layer.input[0] for layer in layers} | find_int8_tensors(model, names))
    limits = measure_clipping_limits(model, tensors, photos)
    sample = photos[:_SENSITIVITY_PHOTO_COUNT]
    errors = _measure_layer_errors(Quantizer(model, limits).build_probe_graph(), layers, sample)
    ranked_names = [names[index] for index in np.argsort(errors, kind="stable")[::-1]]
    expected = _embed_photos(OnnxSession(backbone), sample)

    def quantize_graph(excluded_count: int) -> bytes:
        return Quantizer(model, limits).quantize_layers(ranked_names[excluded_count:])

    @cache
    def is_drift_acceptable(excluded_count: int) -> bool:
        actual = _embed_photos(create_static_int8_session(quantize_graph(excluded_count)), sample)
        drift = np.square(actual - expected).mean() / max(expected.var(axis=0).mean(), EPSILON)
        logger.debug("%d layers excluded: drift %.4f", excluded_count, drift)
        return bool(drift <= _MAX_DRIFT)

    excluded_count = 0
    if not is_drift_acceptable(0):
        excluded_count = bisect_left(range(len(layers)), True, key=is_drift_acceptable)
    if excluded_count == len(layers):
        raise FieldshotError("no layer of this backbone is accurate in INT8; use another precision")
    logger.info("%d sensitive layers of %d stay in higher precision.", excluded_count, len(layers))
    return quantize_graph(excluded_count), ranked_names[:excluded_count]


def _measure_layer_errors(
    probe_graph: bytes, layers: Sequence[onnx.NodeProto], photos: Sequence[Pixels]
) -> Floats:
    """Return each layer's squared error as a fraction of its variance, averaged over channels.

    Channels have equal weight, because the next layer may amplify the smallest.
    """
    session = OnnxSession(probe_graph)

    def compute_moments(pixels: Pixels) -> list[Floats]:
        """Return each layer's (3, channels) mean, mean square and mean squared error."""
        outputs = session.run({"pixels": pixels[None]})
        moments = []
        for layer, expected, actual in zip(layers, outputs[::2], outputs[1::2], strict=True):
            terms = np.stack([expected, np.square(expected), np.square(actual - expected)])
            channels_last = np.moveaxis(terms, 2, -1) if layer.op_type == "Conv" else terms
            axes = tuple(range(1, terms.ndim - 1))
            moments.append(channels_last.mean(axis=axes, dtype=np.float64))
        return moments

    errors = []
    for layer_moments in zip(*map_ordered(compute_moments, photos), strict=True):
        mean, mean_square, squared_error = np.mean(layer_moments, axis=0)
        variance = np.maximum(mean_square - np.square(mean), EPSILON)
        errors.append(np.minimum(squared_error / variance, 1).mean())
    return np.array(errors)


def _embed_photos(session: OnnxSession, photos: Sequence[Pixels]) -> Floats:
    embeddings = map_ordered(lambda pixels: session.run({"pixels": pixels[None]})[0], photos)
    return np.concatenate(list(embeddings))
