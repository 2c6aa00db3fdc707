"""Resolution of a run's settings from its method and preset, and its validation split."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from fieldshot.calib.evaluation.datasets import PathsByClass
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.train.settings import DEFAULT_BACKBONES, Settings, is_pretrained_backbone

logger = logging.getLogger(__name__)

_COMMON_PRESET_SETTINGS = {
    "way": 5,
    "shot": 1,
    "fixed_episodes": True,
    "validate_every": 1000,
    "class_weight": 0,
    "dropout": 1,
}
_WPGN_PAPER_SETTINGS = {
    "backbone": "eca-resnet12",
    "width": 128,
    "joint": True,
    "steps": 40_000,
    "episodes": 30,
    "decay_every": 12_000,
}
_ESMC_PAPER_SETTINGS = {
    "joint": True,
    "steps": 100_000,
    "episodes": 40,
    "weight_decay": 1e-6,
    "decay_every": 15_000,
    "decay": 0.5,
}
_PRESET_SETTINGS_BY_METHOD: dict[str, Mapping[str, Any]] = {
    "wpgn": _WPGN_PAPER_SETTINGS,
    "dpgn": {**_WPGN_PAPER_SETTINGS, "backbone": "resnet12", "decay_every": 15_000},
    "protonet": {**_WPGN_PAPER_SETTINGS, "backbone": "resnet12", "joint": False},
    "esmc": _ESMC_PAPER_SETTINGS,
    "egnn": _ESMC_PAPER_SETTINGS,
}
# The methods or backbones that each setting applies to. With others it is rejected, not ignored.
_SETTING_SCOPES = {
    "words": ("wpgn",),
    "activation": ("wpgn", "dpgn"),
    "point_weight": ("wpgn", "dpgn"),
    "metric_start": ("esmc", "egnn"),
    "edge_networks": ("wpgn", "dpgn"),
    "matrices": ("wpgn", "dpgn", "esmc", "egnn"),
    "layers": ("wpgn", "dpgn", "esmc", "egnn"),
    "distance": ("wpgn", "dpgn", "esmc", "egnn"),
    "joint": ("wpgn", "dpgn", "esmc", "egnn"),
    "width": ("convnet",),
    "attention": ("convnet",),
    "dropout": ("convnet",),
}
_BACKBONE_SETTING_NAMES = ("backbone", "width", "attention", "image_size", "unit_length")


def resolve_settings(
    overrides: Mapping[str, Any], preset: str | None, source_settings: Settings | None = None
) -> Settings:
    """Return the settings of a new run: `overrides`, then the preset's, then the method's defaults.

    Args:
        overrides: the fields of Settings that the user specified.
        preset: the name of a benchmark, which selects the hyperparameters of the method's paper.
        source_settings: the settings of the run whose backbone this run starts from.
    """
    method = Settings(method=overrides.get("method", "wpgn")).method
    values = dict(overrides)
    if preset:
        values = {**_COMMON_PRESET_SETTINGS, **_PRESET_SETTINGS_BY_METHOD[method], **overrides}
    if source_settings:
        for name in _BACKBONE_SETTING_NAMES:
            values[name] = getattr(source_settings, name)
            if overrides.get(name, values[name]) != values[name]:
                raise FieldshotError(
                    f"the run to start from has {name} {values[name]}, not {overrides[name]}"
                )
    backbone = values.get("backbone", "convnet")
    is_pretrained = is_pretrained_backbone(backbone)
    for name in sorted(overrides.keys() & _SETTING_SCOPES.keys()):
        if not {method, backbone} & set(_SETTING_SCOPES[name]):
            raise FieldshotError(f"{name} is a setting of {', '.join(_SETTING_SCOPES[name])} only")
    if overrides.get("frozen") and not (is_pretrained or source_settings):
        raise FieldshotError(f"backbone {backbone} has no pretrained weights to freeze")
    if backbone in DEFAULT_BACKBONES and (
        method == "protonet" or not overrides.get("frozen", True)
    ):
        raise FieldshotError(
            "the default model stays frozen and takes only graph layers; "
            "omit --fine-tune and --method protonet"
        )
    use_matrices = values.get("matrices", backbone not in DEFAULT_BACKBONES)
    defaults = {
        "layers": 3 if method in ("esmc", "egnn") else 5,
        "attention": "4" if method == "esmc" else "none",
        "edge_networks": method == "dpgn" and use_matrices,
        "matrices": use_matrices,
        "frozen": is_pretrained,
        "unit_length": method != "protonet",
        "class_weight": 0 if is_pretrained or overrides.get("frozen") else 4,
        "dropout": 0,
        "image_size": 224 if is_pretrained else 32 if preset == "cifarfs" else 84,
    }
    return Settings(**{**defaults, **values})


def split_classes(classes: PathsByClass, settings: Settings) -> tuple[PathsByClass, PathsByClass]:
    """Return the training and the validation classes. The split does not depend on the seed."""
    validation_count = max(2, round(settings.validation_share * len(classes)))
    if not settings.validation_share or len(classes) - validation_count < 2:
        logger.warning("no classes are held out for validation, so the last step will be kept")
        return classes, {}
    labels = list(classes)
    validation_indices = np.random.default_rng(0).permutation(len(labels))[:validation_count]
    validation_labels = {labels[index] for index in validation_indices}
    return (
        {label: classes[label] for label in labels if label not in validation_labels},
        {label: classes[label] for label in labels if label in validation_labels},
    )
