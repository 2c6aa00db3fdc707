"""Merging fitted low-rank updates (LoRA) into pretrained weights."""

import numpy as np

from fieldshot.export.graph import Weights


def merge_lora(weights: Weights, lora_factors: Weights) -> Weights:
    """Return `weights` with each product `NAME.up @ NAME.down` added to the tensor NAME.

    `lora_factors` has `NAME.up` as (outputs, rank) and `NAME.down` as (rank, inputs). Where NAME
    is a layer, the update goes to `NAME.weight`.
    """
    merged = dict(weights)
    for name in (key.removesuffix(".up") for key in lora_factors if key.endswith(".up")):
        up = lora_factors[f"{name}.up"].astype(np.float32)
        down = lora_factors[f"{name}.down"].astype(np.float32)
        target = name if name in weights else f"{name}.weight"
        merged[target] = weights[target] + (up @ down).reshape(weights[target].shape)
    return merged
