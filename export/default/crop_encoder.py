"""The crop encoder: DINOv2-small with all its tokens, for animals cropped out of a frame.

Such crops are dark, blurred and few, and lose much more accuracy to token merging than close-ups.
"""

from collections.abc import Mapping

from fieldshot.export import shipped
from fieldshot.export.default import dinov2
from fieldshot.export.default.adapter import build_shipped_adapter
from fieldshot.export.default.graph_io import (
    add_normalization,
    build_graph_variants,
    serialize_image_graph,
)
from fieldshot.export.graph import GraphBuilder, Weights
from fieldshot.runtime.models import bundle


def build_crop_encoder_files(pretrained_weights: Weights, image_size: int) -> dict[str, bytes]:
    """Return the bundle files of the crop encoder and its head, from DINOv2-small's weights."""
    return {
        **build_dinov2_files(bundle.CROP_BACKBONE, pretrained_weights, image_size, {}),
        bundle.CROP_ADAPTER: build_shipped_adapter(shipped.CROP_ADAPTER),
        bundle.CROP_CONFIDENCE_NET: shipped.read_file(shipped.CROP_CONFIDENCE_NET),
    }


def build_dinov2_files(
    file_name: str,
    pretrained_weights: Weights,
    image_size: int,
    patch_tokens_after_block: Mapping[int, int],
) -> dict[str, bytes]:
    """Return a DINOv2 encoder's FP32 graph under `file_name`, and its INT8 variant for CPUs."""
    return build_graph_variants(
        file_name,
        lambda graph: build_dinov2_graph(
            graph, pretrained_weights, image_size, patch_tokens_after_block
        ),
    )


def build_dinov2_graph(
    graph: GraphBuilder,
    pretrained_weights: Weights,
    image_size: int,
    patch_tokens_after_block: Mapping[int, int],
) -> bytes:
    """Return the graph uint8 (batch, image_size, image_size, 3) -> L2-normalized (batch, width).

    Args:
        graph: an empty builder, whose class decides the precision.
        pretrained_weights: DINOv2's, as published.
        patch_tokens_after_block: the token merging schedule; empty to keep every token.
    """
    patch_size = dinov2.PRETRAINED_PATCH_SIZE
    weights = dinov2.resample_patch_grid(pretrained_weights, image_size, patch_size)
    image, _ = add_normalization(graph, image_size)
    class_token = dinov2.add_dinov2(graph, image, weights, patch_tokens_after_block)
    embeddings = graph.add_l2_normalization(class_token)
    width = len(weights["norm.bias"])
    return serialize_image_graph(graph, (image_size, image_size), embeddings, "embeddings", [width])
