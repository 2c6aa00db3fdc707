"""Selection of a run's episode size from its data and the device's memory."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import psutil
import torch

from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.train.settings import Settings

# Upper estimates of the activation memory of one input pixel during training.
_CONVNET_BYTES_PER_PIXEL = 1500
_DEFAULT_BYTES_PER_PIXEL = 7000
_MAX_PHOTOS_PER_STEP = {"cpu": 70, "cuda": 560}
_FROZEN_EPISODES_PER_STEP = 4
_QUERIES_PER_CLASS = 2


def adjust_episode_size(
    settings: Settings, overrides: Mapping[str, Any], class_sizes: list[int], device: torch.device
) -> Settings:
    """Return `settings` with way, shot, queries, episodes and validate_every fitted to the run.

    Args:
        overrides: the settings that the user specified, which are never changed.
        class_sizes: the number of photos in each training class.
    """
    class_count = len(class_sizes)
    if overrides.get("way", 0) > class_count:
        raise FieldshotError(
            f"way is {overrides['way']}, but there are {class_count} training classes"
        )
    if overrides.get("shot", 0) >= max(class_sizes):
        raise FieldshotError(
            f"shot is {overrides['shot']}, but the largest class has {max(class_sizes)} photos, "
            "and a query needs one more than the shot"
        )

    def apply_defaults(settings: Settings, **values: Any) -> Settings:
        return replace(settings, **{name: values[name] for name in values.keys() - overrides})

    max_shot = max(1, int(np.median(class_sizes)) - 1)
    settings = apply_defaults(
        settings, way=min(settings.way, class_count), shot=min(settings.shot, max_shot)
    )
    if settings.fixed_episodes:
        return apply_defaults(settings, queries=settings.way)
    if settings.frozen:
        settings = apply_defaults(settings, episodes=_FROZEN_EPISODES_PER_STEP)
    else:
        photos_per_class = settings.shot + _QUERIES_PER_CLASS
        classes_per_step = _compute_photos_per_step(settings, device) // photos_per_class
        settings = apply_defaults(
            settings,
            episodes=max(1, classes_per_step // settings.way),
            way=min(settings.way, max(2, classes_per_step)),
        )
    return apply_defaults(
        settings,
        queries=_QUERIES_PER_CLASS * settings.way,
        validate_every=int(np.clip(settings.steps // 10, 25, 500)),
    )


def _compute_photos_per_step(settings: Settings, device: torch.device) -> int:
    """Return the batch size in photos, limited so that activations fit in half of the memory."""
    if device.type == "cuda":
        total_bytes = int(torch.cuda.get_device_properties(device).total_memory)
    else:
        total_bytes = psutil.virtual_memory().total
    is_convnet = settings.backbone == "convnet"
    bytes_per_pixel = _CONVNET_BYTES_PER_PIXEL if is_convnet else _DEFAULT_BYTES_PER_PIXEL
    photo_capacity: int = total_bytes // 2 // (bytes_per_pixel * settings.image_size**2)
    return min(photo_capacity, _MAX_PHOTOS_PER_STEP[device.type])
