"""The refinement stage's encoders: DINOv2-small at a higher resolution, and DINOv2-base."""

from fieldshot.export import shipped
from fieldshot.export.default.adapter import build_shipped_adapter
from fieldshot.export.default.crop_encoder import build_dinov2_files
from fieldshot.export.default.manifest import (
    HIGH_RESOLUTION_IMAGE_SIZE,
    HIGH_RESOLUTION_PATCH_TOKENS,
)
from fieldshot.export.graph import Weights
from fieldshot.runtime.models import bundle


def build_high_resolution_files(small_weights: Weights) -> dict[str, bytes]:
    """Return the bundle files of the high-resolution encoder, from DINOv2-small's weights."""
    return build_dinov2_files(
        bundle.HIGH_RESOLUTION_BACKBONE,
        small_weights,
        HIGH_RESOLUTION_IMAGE_SIZE,
        HIGH_RESOLUTION_PATCH_TOKENS,
    )


def build_best_effort_files(base_weights: Weights, image_size: int) -> dict[str, bytes]:
    """Return the bundle files of DINOv2-base, with a head for close-ups and another for crops."""
    return {
        **build_dinov2_files(bundle.BEST_BACKBONE, base_weights, image_size, {}),
        bundle.BEST_ADAPTER: build_shipped_adapter(shipped.BEST_ADAPTER),
        bundle.BEST_CONFIDENCE_NET: shipped.read_file(shipped.BEST_CONFIDENCE_NET),
        bundle.BEST_SPECIES_MEANS: shipped.read_file(shipped.BEST_SPECIES),
        bundle.BEST_CROP_ADAPTER: build_shipped_adapter(shipped.BEST_CROP_ADAPTER),
        bundle.BEST_CROP_CONFIDENCE_NET: shipped.read_file(shipped.BEST_CROP_CONFIDENCE_NET),
    }
