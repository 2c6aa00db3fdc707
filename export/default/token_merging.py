"""Reducing a vision transformer's tokens by merging, which loses less accuracy than dropping."""

import numpy as np
from onnx import TensorProto

from fieldshot.export.graph import GraphBuilder

# Larger than any cosine or priority, and still finite in FP16.
DOMINANT_SCORE = 100.0


def merge_tokens(
    graph: GraphBuilder,
    tokens: str,
    token_sizes: str | None,
    attention: str,
    token_count: int,
    kept_count: int,
) -> tuple[str, str]:
    """Keep the most attended, least redundant tokens, and average the others into them.

    Args:
        tokens: (batch, token_count, width), the class token first.
        token_sizes: (batch, 1, token_count) patches in each token; None before the first merge.
        attention: (batch, heads, token_count, token_count).

    Returns:
        Tokens (batch, kept_count, width), the class token first and unchanged, and their sizes.
    """
    directions = graph.add_l2_normalization(tokens, axis=2)
    cosines = graph.add_node("MatMul", directions, _add_transpose(graph, directions))
    # A kept token always merges with itself, and nothing merges with the class token.
    bias = np.zeros((token_count, token_count), np.float32)
    bias[0] = bias[:, 0] = -DOMINANT_SCORE
    np.fill_diagonal(bias, DOMINANT_SCORE)
    affinity = graph.add_node("Add", cosines, bias)

    kept_indices = _select_tokens(graph, affinity, attention, token_count, kept_count)
    kept_indices = graph.add_node("Unsqueeze", kept_indices, [2])
    affinity_to_kept = graph.add_node("GatherND", affinity, kept_indices, batch_dims=1)
    assignments = graph.add_node("ArgMax", affinity_to_kept, axis=1)
    is_member = graph.add_node("Equal", assignments, np.arange(kept_count)[:, None])
    member_weights = graph.add_node("Cast", is_member, to=TensorProto.FLOAT)
    if token_sizes is not None:
        member_weights = graph.add_node("Mul", member_weights, token_sizes)
    merged_sizes = graph.add_node("ReduceSum", member_weights, [2])
    merged = graph.add_node("MatMul", graph.add_node("Div", member_weights, merged_sizes), tokens)
    return merged, _add_transpose(graph, merged_sizes)


def _select_tokens(
    graph: GraphBuilder, affinity: str, attention: str, token_count: int, kept_count: int
) -> str:
    """Return the indices (batch, kept_count) of the tokens with the highest priority.

    A token's priority is the class token's attention to it, times the square of its cosine
    distance to the nearest token that gets more attention.
    """
    class_attention = graph.add_node("Gather", attention, 0, axis=2)
    importance = graph.add_node("ReduceMean", class_attention, axes=[1])
    is_more_important = graph.add_node("Greater", importance, _add_transpose(graph, importance))
    mask = graph.add_node("Cast", is_more_important, to=TensorProto.FLOAT)
    masked_affinity = graph.add_node("Mul", affinity, mask)
    redundancy = graph.add_node("ReduceMax", masked_affinity, axes=[2], keepdims=0)
    distance = graph.add_node("Sub", 1.0, redundancy)
    priority = graph.add_node(
        "Mul", graph.add_node("Flatten", importance), graph.add_node("Mul", distance, distance)
    )
    class_token_bonus = np.eye(1, token_count) * DOMINANT_SCORE
    priority = graph.add_node("Add", priority, class_token_bonus)
    _, indices = graph.add_multi_output_node("TopK", 2, priority, [kept_count])
    return indices


def _add_transpose(graph: GraphBuilder, matrices: str) -> str:
    return graph.add_node("Transpose", matrices, perm=[0, 2, 1])
