"""The cached input features of easyfsl's heads."""

from pathlib import Path

import torch

from benchmarks.peers.cache import load_cached_features
from benchmarks.peers.easyfsl_job import BATCH_SIZE, load_backbone, load_batch
from fieldshot.runtime.base.arrays import Floats
from fieldshot.runtime.base.workers import split_batches


def load_peer_features(backbone_name: str, paths: list[str]) -> Floats:
    """Return the (photos, width) features of the FP32 timm model `backbone_name`, cached."""

    @torch.inference_mode()
    def compute_features() -> Floats:
        backbone = load_backbone(backbone_name)
        batches = map(load_batch, split_batches(map(Path, paths), BATCH_SIZE))
        return torch.cat([backbone(images) for images in batches]).numpy()

    return load_cached_features(backbone_name, paths, compute_features)
