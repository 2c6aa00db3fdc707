"""Fitting of the adapter, which shrinks the directions of highest within-class variance."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from fieldshot.export.default.adapter import build_adapter_graph
from fieldshot.runtime.backends.onnx_runtime import OnnxSession
from fieldshot.runtime.base.arrays import Floats
from fieldshot.train.default.datasets import EmbeddedClass

_DEFAULT_WHITENING_STRENGTH = 0.6
_ADAPTER_RANK = 256


def fit_adapter(
    classes: Sequence[EmbeddedClass],
    widths: Sequence[int],
    strength: float = _DEFAULT_WHITENING_STRENGTH,
) -> dict[str, Floats]:
    """Return each backbone's directions (width, rank), in the form of a MahalanobisMetric's.

    Only uncorrupted classes are used, and every data set has the same total weight.

    Args:
        widths: the embedding width of each backbone. The result is keyed by backbone index.
        strength: how strongly a direction's gain falls with its variance; 0 for no whitening.
    """
    clean_classes = [embedded for embedded in classes if embedded.is_clean]
    degrees_of_freedom: Counter[int] = Counter()
    for embedded in clean_classes:
        degrees_of_freedom[embedded.dataset_index] += len(embedded.embeddings) - 1
    residuals = np.concatenate(
        [
            (embedded.embeddings - embedded.mean)
            / degrees_of_freedom[embedded.dataset_index] ** 0.5
            for embedded in clean_classes
        ]
    )
    directions = {}
    for backbone_index, block in enumerate(np.split(residuals, np.cumsum(widths)[:-1], axis=1)):
        variances, axes = np.linalg.eigh(block.T @ block)
        gains = (1 + strength * variances / variances.mean()) ** -0.5
        # Relative to the mean gain of the remaining directions, which are left unchanged.
        shrinkage = 1 - gains[-_ADAPTER_RANK:] / gains[:-_ADAPTER_RANK].mean()
        scaled_axes = axes[:, -_ADAPTER_RANK:] * np.sqrt(shrinkage)
        directions[str(backbone_index)] = scaled_axes.astype(np.float16)
    return directions


def apply_adapter(
    classes: Sequence[EmbeddedClass], directions: dict[str, Floats]
) -> list[EmbeddedClass]:
    """Return `classes` with their embeddings transformed by the result of `fit_adapter`."""
    session = OnnxSession(build_adapter_graph(directions))
    return [
        replace(embedded, embeddings=session.run({"embeddings": embedded.embeddings})[0])
        for embedded in classes
    ]


def apply_adapter_out_of_fold(
    classes: Sequence[EmbeddedClass],
    widths: Sequence[int],
    get_fold: Callable[[EmbeddedClass], int],
) -> list[EmbeddedClass]:
    """Return `classes` in order, each transformed by an adapter fitted to the other folds."""
    folds = [get_fold(embedded) for embedded in classes]
    adapted_classes = list(classes)
    for held_out_fold in set(folds):
        held_out = [index for index, fold in enumerate(folds) if fold == held_out_fold]
        training = [classes[index] for index, fold in enumerate(folds) if fold != held_out_fold]
        directions = fit_adapter(training, widths)
        adapted = apply_adapter([classes[index] for index in held_out], directions)
        for index, embedded in zip(held_out, adapted, strict=True):
            adapted_classes[index] = embedded
    return adapted_classes
