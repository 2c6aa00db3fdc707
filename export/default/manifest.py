"""The default model's cascade stages, head settings and thresholds."""

import hashlib
import json
from dataclasses import asdict, replace

from fieldshot.export import shipped
from fieldshot.export.default import dinov2, mobilenet
from fieldshot.export.default.pretrained import DINOV2, DINOV2_BASE, MOBILENET
from fieldshot.runtime.media.crops import PREPROCESSING
from fieldshot.runtime.models import bundle
from fieldshot.runtime.models.manifest import (
    DetectorSettings,
    ExitThresholds,
    HeadSettings,
    HeadSpec,
    Manifest,
    StageSpec,
)

IMAGE_SIZE = 224
# DINOv2 was trained on patches of 14 pixels. This size gives a quarter fewer tokens.
PATCH_SIZE = 16
# Block index -> patch tokens that remain after it, of 196.
PATCH_TOKENS_AFTER_BLOCK = {5: 104, 8: 48}
HIGH_RESOLUTION_IMAGE_SIZE = 336
# Likewise, of 576. Merging any earlier loses the accuracy that the resolution gains.
HIGH_RESOLUTION_PATCH_TOKENS = {5: 288, 8: 128}

HEAD_SETTINGS = HeadSettings(
    widths=[dinov2.SMALL_WIDTH, mobilenet.FEATURE_WIDTH],
    # The confidence network replaces `weightings` and `known_cosine`.
    weightings=[[1, 1]],
    logit_scale=18,
    known_cosine=-1,
    hard_task_recall_drop=0.06,
    uses_species_means=True,
)
CROP_HEAD_SETTINGS = HeadSettings(
    widths=[dinov2.SMALL_WIDTH],
    weightings=[[1]],
    logit_scale=18,
    known_cosine=-1,
    centre_prior=15,
    # Higher than for close-ups, because a low detection confidence also rejects queries.
    target_recall=0.985,
)
BEST_HEAD_SETTINGS = replace(HEAD_SETTINGS, widths=[dinov2.BASE_WIDTH, mobilenet.FEATURE_WIDTH])
BEST_CROP_HEAD_SETTINGS = replace(CROP_HEAD_SETTINGS, widths=[dinov2.BASE_WIDTH])

_NORMAL_THRESHOLDS = ExitThresholds(min_confidence=0.85, min_known=0.7, max_unknown=0.1)
_BEST_THRESHOLDS = replace(_NORMAL_THRESHOLDS, min_confidence=0.95)
# Part of the embedding space's identifier. Change it whenever token merging changes.
_TOKEN_MERGING_VERSION = "merge-1"


def create_manifest(seen_classes: list[str]) -> Manifest:
    """Return the default bundle's manifest, whose `files` are filled in when it is written."""
    image_space_id = _compute_space_id(
        DINOV2.sha256,
        MOBILENET.sha256,
        hashlib.sha256(shipped.read_file(shipped.LORA)).hexdigest(),
        IMAGE_SIZE,
        PREPROCESSING,
        PATCH_SIZE,
        _TOKEN_MERGING_VERSION,
        PATCH_TOKENS_AFTER_BLOCK,
    )
    high_resolution_id = _compute_space_id(
        DINOV2.sha256, HIGH_RESOLUTION_IMAGE_SIZE, HIGH_RESOLUTION_PATCH_TOKENS
    )
    stages = (
        StageSpec(
            name="image",
            input_kind="image",
            space_id=image_space_id,
            image_size=IMAGE_SIZE,
            backbone=bundle.BACKBONE,
            head=HeadSpec(
                HEAD_SETTINGS,
                adapter=bundle.ADAPTER,
                confidence_net=bundle.CONFIDENCE_NET,
                species_means=bundle.SPECIES_MEANS,
            ),
        ),
        StageSpec(
            name="crop",
            input_kind="crop",
            space_id=_compute_space_id(DINOV2.sha256, IMAGE_SIZE, PREPROCESSING),
            image_size=IMAGE_SIZE,
            backbone=bundle.CROP_BACKBONE,
            head=HeadSpec(
                CROP_HEAD_SETTINGS,
                adapter=bundle.CROP_ADAPTER,
                confidence_net=bundle.CROP_CONFIDENCE_NET,
            ),
        ),
        StageSpec(
            name="image-high-resolution",
            input_kind="image",
            space_id=f"{image_space_id}+{high_resolution_id}",
            image_size=HIGH_RESOLUTION_IMAGE_SIZE,
            backbone=bundle.HIGH_RESOLUTION_BACKBONE,
            head=None,
            skip_thresholds=_NORMAL_THRESHOLDS,
            effort="normal",
            logit_factor=1.15,
        ),
    )
    return Manifest(
        name="DINOv2-small + MobileNetV3-Large",
        preprocessing=PREPROCESSING,
        stages=stages,
        provenance={
            "dinov2": asdict(DINOV2),
            "mobilenet": asdict(MOBILENET),
            "patch": PATCH_SIZE,
            "patch tokens after block": PATCH_TOKENS_AFTER_BLOCK,
            bundle.SEEN_CLASSES: seen_classes,
        },
        files={},
        detector=DetectorSettings(),
    )


def add_best_stages(manifest: Manifest) -> Manifest:
    """Return `manifest` with a DINOv2-base stage for the effort "best" in each of its cascades."""
    heads = {
        "image": HeadSpec(
            BEST_HEAD_SETTINGS,
            adapter=bundle.BEST_ADAPTER,
            confidence_net=bundle.BEST_CONFIDENCE_NET,
            species_means=bundle.BEST_SPECIES_MEANS,
        ),
        "crop": HeadSpec(
            BEST_CROP_HEAD_SETTINGS,
            adapter=bundle.BEST_CROP_ADAPTER,
            confidence_net=bundle.BEST_CROP_CONFIDENCE_NET,
        ),
    }
    best_id = _compute_space_id(DINOV2_BASE.sha256, IMAGE_SIZE)
    best_stages = [
        replace(
            stage,
            name=f"{stage.name}-best",
            space_id=f"{stage.space_id}+{best_id}",
            backbone=bundle.BEST_BACKBONE,
            head=heads[stage.name],
            skip_thresholds=_BEST_THRESHOLDS,
            effort="best",
        )
        for stage in manifest.stages
        if stage.name in heads
    ]
    provenance = {**manifest.provenance, "dinov2-base": asdict(DINOV2_BASE)}
    return replace(manifest, stages=(*manifest.stages, *best_stages), provenance=provenance)


def _compute_space_id(*parameters: object) -> str:
    """Return an embedding space's identifier: a hash of all that determines its embeddings."""
    return hashlib.sha256(json.dumps(parameters).encode()).hexdigest()[:16]
