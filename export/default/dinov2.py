"""DINOv2 (Oquab et al., 2023) with token merging as an ONNX graph, from timm's weights."""

from collections.abc import Mapping

import numpy as np
from PIL import Image

from fieldshot.export.default.token_merging import merge_tokens
from fieldshot.export.graph import GraphBuilder, Weights
from fieldshot.runtime.base.arrays import Floats

SMALL_WIDTH = 384
BASE_WIDTH = 768
PRETRAINED_PATCH_SIZE = 14
_ATTENTION_HEAD_WIDTH = 64
_BLOCK_COUNT = 12
_NORM_EPSILON = 1e-6
# Model width -> layers that stay FP32. A few of their inputs are outliers, a hundred times the
# others, and INT8 would round those others to zero.
_FP32_LAYERS_BY_WIDTH = {BASE_WIDTH: ("blocks.8.mlp.fc2", "blocks.11.mlp.fc2")}


def add_dinov2(
    graph: GraphBuilder, image: str, weights: Weights, patch_tokens_after_block: Mapping[int, int]
) -> str:
    """Add the transformer, and return its class token (batch, width).

    Args:
        image: normalized, (batch, side, side, 3).
        weights: from `resample_patch_grid`.
        patch_tokens_after_block: maps a block's index to the number of patch tokens that remain
            after its attention. Other blocks merge none.
    """
    token_count = weights["pos_embed"].shape[1]
    grid_size = round((token_count - 1) ** 0.5)
    tokens = _add_patch_embedding(graph, image, weights, (grid_size, grid_size))
    token_sizes = None
    for index in range(_BLOCK_COUNT):
        block = f"blocks.{index}"
        is_last = index == _BLOCK_COUNT - 1
        update, attention = _add_attention(
            graph, tokens, token_sizes, weights, block, class_token_only=is_last
        )
        if is_last:
            tokens = _select_class_token(graph, tokens)
        tokens = graph.add_node("Add", tokens, update)
        if index in patch_tokens_after_block:
            kept_count = patch_tokens_after_block[index] + 1
            tokens, token_sizes = merge_tokens(
                graph, tokens, token_sizes, attention, token_count, kept_count
            )
            token_count = kept_count
        tokens = _add_mlp(graph, tokens, weights, block)
    return graph.add_node("Flatten", _add_layer_norm(graph, tokens, weights, "norm"))


def add_patch_tokens(
    graph: GraphBuilder, image: str, weights: Weights, image_size: tuple[int, int], block_count: int
) -> str:
    """Add the first `block_count` blocks, and return their tokens (batch, rows, columns, width).

    Args:
        image: normalized, (batch, height, width, 3).
        weights: as published.
        image_size: the width and height, which are multiples of the pretrained patch size.
    """
    column_count, row_count = (side // PRETRAINED_PATCH_SIZE for side in image_size)
    weights = {**weights, "pos_embed": _resample_positions(weights, (row_count, column_count))}
    tokens = _add_patch_embedding(graph, image, weights, (row_count, column_count))
    for index in range(block_count):
        block = f"blocks.{index}"
        update, _ = _add_attention(graph, tokens, None, weights, block, class_token_only=False)
        tokens = _add_mlp(graph, graph.add_node("Add", tokens, update), weights, block)
    # The next block's normalization has gains that suit these tokens' outlying channels.
    tokens = _add_layer_norm(graph, tokens, weights, f"blocks.{block_count}.norm1")
    patch_tokens = graph.add_node("Slice", tokens, [1], [1 + row_count * column_count], [1])
    return graph.add_node("Reshape", patch_tokens, [0, row_count, column_count, -1])


def resample_patch_grid(weights: Weights, image_size: int, patch_size: int) -> Weights:
    """Return `weights` adapted to images of `image_size` pixels in patches of `patch_size`.

    The position embeddings are resized to the new grid. The patch kernel acts as if each patch
    had been resized to the pretrained size.
    """
    kernel, grid_size = weights["patch_embed.proj.weight"], image_size // patch_size
    patch_resize = _compute_resize_matrix(patch_size, kernel.shape[-1])
    return {
        **weights,
        "pos_embed": _resample_positions(weights, (grid_size, grid_size)),
        "patch_embed.proj.weight": patch_resize.T @ kernel @ patch_resize,
    }


def _resample_positions(weights: Weights, grid_shape: tuple[int, int]) -> Floats:
    """Return the position embeddings (1, 1 + rows * columns, width) for `grid_shape`."""
    positions = weights["pos_embed"][0]
    grid_size = round((len(positions) - 1) ** 0.5)
    row_resize, column_resize = (_compute_resize_matrix(grid_size, size) for size in grid_shape)
    position_maps = positions[1:].T.reshape(-1, grid_size, grid_size)
    position_maps = row_resize @ position_maps @ column_resize.T
    return np.vstack([positions[:1], position_maps.reshape(len(position_maps), -1).T])[None]


def _compute_resize_matrix(source_size: int, target_size: int) -> Floats:
    """Return the matrix (target_size, source_size) of a bicubic resize, antialiased as in timm."""
    identity = Image.fromarray(np.eye(source_size, dtype=np.float32))
    return np.asarray(identity.resize((source_size, target_size), Image.Resampling.BICUBIC))


def _add_patch_embedding(
    graph: GraphBuilder, image: str, weights: Weights, grid_shape: tuple[int, int]
) -> str:
    """Map (batch, height, width, 3) to tokens (batch, 1 + patches, d), the class token first."""
    kernel, positions = weights["patch_embed.proj.weight"], weights["pos_embed"][0]
    (row_count, column_count), patch_size = grid_shape, kernel.shape[-1]
    # A matrix product replaces the convolution, so that this layer too can be INT8.
    patches = graph.add_node(
        "Reshape", image, [0, row_count, patch_size, column_count, 3 * patch_size]
    )
    patches = graph.add_node("Transpose", patches, perm=[0, 1, 3, 2, 4])
    patch_tokens = graph.add_linear(
        graph.add_node("Reshape", patches, [0, row_count * column_count, -1]),
        kernel.transpose(0, 2, 3, 1).reshape(len(kernel), -1),
        weights["patch_embed.proj.bias"],
    )
    # Zero padding plus a constant gives the class token without reading the batch size.
    padded = graph.add_node("Pad", patch_tokens, [0, 1, 0, 0, 0, 0])
    class_token = weights["cls_token"][0] + positions[:1]
    return graph.add_node("Add", padded, np.concatenate([class_token, positions[1:]]))


def _add_attention(
    graph: GraphBuilder,
    tokens: str,
    token_sizes: str | None,
    weights: Weights,
    block: str,
    class_token_only: bool,
) -> tuple[str, str]:
    """Add a block's self-attention, in which a merged token counts once for each of its patches.

    Args:
        token_sizes: (batch, 1, tokens) patch counts; None before the first merge.
        class_token_only: whether the class token is the only query.

    Returns:
        The residual update (batch, queries, width) and the attention (batch, heads, queries,
        tokens).
    """
    normalized = _add_layer_norm(graph, tokens, weights, f"{block}.norm1")
    query_weight, key_weight, value_weight = np.split(weights[f"{block}.attn.qkv.weight"], 3)
    query_bias, key_bias, value_bias = np.split(weights[f"{block}.attn.qkv.bias"], 3)

    def add_heads(source: str, weight: Floats, bias: Floats, permutation: list[int]) -> str:
        projected = graph.add_linear(source, weight, bias)
        heads = graph.add_node("Reshape", projected, [0, 0, -1, _ATTENTION_HEAD_WIDTH])
        return graph.add_node("Transpose", heads, perm=permutation)

    query_tokens = _select_class_token(graph, normalized) if class_token_only else normalized
    scale = _ATTENTION_HEAD_WIDTH**-0.5
    queries = add_heads(query_tokens, query_weight * scale, query_bias * scale, [0, 2, 1, 3])
    keys = add_heads(normalized, key_weight, key_bias, [0, 2, 3, 1])
    scores = graph.add_node("MatMul", queries, keys)
    if token_sizes is not None:
        log_sizes = graph.add_node("Unsqueeze", graph.add_node("Log", token_sizes), [1])
        scores = graph.add_node("Add", scores, log_sizes)
    attention = graph.add_node("Softmax", scores, axis=-1)
    values = add_heads(normalized, value_weight, value_bias, [0, 2, 1, 3])
    context = graph.add_node("MatMul", attention, values)
    context = graph.add_node("Transpose", context, perm=[0, 2, 1, 3])
    context = graph.add_node("Reshape", context, [0, 0, -1])
    update = _add_scaled_linear(graph, context, weights, f"{block}.attn.proj", f"{block}.ls1")
    return update, attention


def _add_mlp(graph: GraphBuilder, tokens: str, weights: Weights, block: str) -> str:
    """Add a block's feed-forward layers, with their residual connection."""
    hidden = graph.add_linear(
        _add_layer_norm(graph, tokens, weights, f"{block}.norm2"),
        weights[f"{block}.mlp.fc1.weight"],
        weights[f"{block}.mlp.fc1.bias"],
    )
    hidden = graph.add_gelu(hidden)
    update = _add_scaled_linear(graph, hidden, weights, f"{block}.mlp.fc2", f"{block}.ls2")
    return graph.add_node("Add", tokens, update)


def _add_scaled_linear(
    graph: GraphBuilder, tensor: str, weights: Weights, layer: str, layer_scale: str
) -> str:
    """Add the linear `layer`, with the LayerScale `layer_scale` folded into its weights."""
    gain = weights[f"{layer_scale}.gamma"]
    weight, bias = weights[f"{layer}.weight"], weights[f"{layer}.bias"]
    needs_fp32 = layer in _FP32_LAYERS_BY_WIDTH.get(len(gain), ())
    add_linear = graph.add_fp32_linear if needs_fp32 else graph.add_linear
    return add_linear(tensor, weight * gain[:, None], bias * gain)


def _add_layer_norm(graph: GraphBuilder, tokens: str, weights: Weights, name: str) -> str:
    gain, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
    return graph.add_node("LayerNormalization", tokens, gain, bias, epsilon=_NORM_EPSILON)


def _select_class_token(graph: GraphBuilder, tokens: str) -> str:
    return graph.add_node("Gather", tokens, [0], axis=1)
