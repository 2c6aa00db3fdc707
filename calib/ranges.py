"""Calibration of each tensor's INT8 clipping limit from activation histograms."""

from collections.abc import Collection, Sequence

import numpy as np
import onnx

from fieldshot.runtime.backends.onnx_runtime import OnnxSession
from fieldshot.runtime.base.arrays import Indices, Pixels
from fieldshot.runtime.base.workers import map_ordered

# A float32's exponent and top three mantissa bits index a histogram with eight bins per octave.
_BIN_SHIFT = 20
_BIN_COUNT = 255 << 3
_BIN_EDGES = (
    (np.arange(_BIN_COUNT, dtype=np.uint32) << _BIN_SHIFT).view(np.float32).astype(np.float64)
)
_MIN_LIMIT = 1e-6


def measure_clipping_limits(
    model: onnx.ModelProto, tensor_names: Collection[str], photos: Sequence[Pixels]
) -> dict[str, float]:
    """Return, by tensor name, the clipping magnitude that minimizes squared error on `photos`."""
    instrumented = onnx.ModelProto()
    instrumented.CopyFrom(model)
    del instrumented.graph.output[:]
    instrumented.graph.output.extend(onnx.ValueInfoProto(name=name) for name in tensor_names)
    session = OnnxSession(instrumented.SerializeToString())

    def compute_histograms(pixels: Pixels) -> Indices:
        histograms = []
        for activations in session.run({"pixels": pixels[None]}):
            bins = np.abs(activations).ravel().view(np.int32) >> _BIN_SHIFT
            histograms.append(np.bincount(bins, minlength=_BIN_COUNT)[:_BIN_COUNT])
        return np.stack(histograms)

    totals = np.zeros((len(tensor_names), _BIN_COUNT), np.int64)
    for histograms in map_ordered(compute_histograms, photos):
        totals += histograms
    return dict(zip(tensor_names, map(_select_limit, totals), strict=True))


def _select_limit(histogram: Indices) -> float:
    """Return the bin edge that minimizes the sum of rounding error and clipping error."""
    bins = np.flatnonzero(histogram[:-1])
    centres = (_BIN_EDGES[bins] + _BIN_EDGES[bins + 1]) / 2
    limits = _BIN_EDGES[bins + 1, None]
    rounding_errors = np.minimum(np.square(limits / 127) / 12, np.square(centres))
    clipping_errors = np.square(np.maximum(centres - limits, 0))
    errors = (rounding_errors + clipping_errors) @ histogram[bins]
    return max(float(limits[errors.argmin(), 0]), _MIN_LIMIT)
