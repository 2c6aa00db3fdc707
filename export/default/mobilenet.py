"""MobileNetV3-Large (Howard et al., 2019) as an ONNX graph, from timm's weights."""

import numpy as np

from fieldshot.export.graph import GraphBuilder, Weights

FEATURE_WIDTH = 1280
_BATCH_NORM_EPSILON = 1e-5
# The inverted-residual stages: name, block count, stride of the first block, activation.
_STAGES = (
    ("blocks.1", 2, 2, "Relu"),
    ("blocks.2", 3, 2, "Relu"),
    ("blocks.3", 4, 2, "HardSwish"),
    ("blocks.4", 2, 1, "HardSwish"),
    ("blocks.5", 3, 2, "HardSwish"),
)


def fold_batch_norm(weights: Weights) -> Weights:
    """Return `weights` with each batch normalization folded into the convolution before it."""
    folded = dict(weights)
    for norm in [key.removesuffix(".running_var") for key in weights if "running_var" in key]:
        # In timm's names, `bnN` follows the Nth convolution of its block.
        block, _, norm_number = norm.rpartition("bn")
        execution_order = ["conv_stem", "conv", "conv_pw", "conv_dw", "conv_pwl"]
        if block == "blocks.0.0.":
            execution_order = ["conv_dw", "conv_pw"]
        layers = [block + name for name in execution_order if f"{block}{name}.weight" in weights]
        layer = layers[int(norm_number) - 1]
        std = np.sqrt(weights[f"{norm}.running_var"] + _BATCH_NORM_EPSILON)
        gain = weights[f"{norm}.weight"] / std
        folded[f"{layer}.weight"] = weights[f"{layer}.weight"] * gain[:, None, None, None]
        folded[f"{layer}.bias"] = weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"]
    return folded


def add_mobilenet(graph: GraphBuilder, image: str, weights: Weights) -> str:
    """Add the network up to its classifier, and return the features (batch, 1280).

    Args:
        image: normalized, (batch, 3, height, width).
        weights: from `fold_batch_norm`.
    """
    last_stage = add_stages(graph, image, weights)[-1]
    maps = add_convolution(graph, last_stage, weights, "blocks.6.0.conv")
    maps = graph.add_node("HardSwish", maps)
    pooled = graph.add_node("Flatten", graph.add_node("GlobalAveragePool", maps))
    head_weight = weights["conv_head.weight"].reshape(FEATURE_WIDTH, -1)
    features = graph.add_linear(pooled, head_weight, weights["conv_head.bias"])
    return graph.add_node("HardSwish", features)


def add_stages(graph: GraphBuilder, image: str, weights: Weights) -> list[str]:
    """Add the stem and five stages, and return their feature maps at strides 4, 8, 16, 16, 32.

    `image` and `weights` are as for `add_mobilenet`.
    """

    def add_conv(tensor: str, name: str, stride: int = 1) -> str:
        return add_convolution(graph, tensor, weights, name, stride)

    def add_squeeze_excite(tensor: str, name: str) -> str:
        pooled = graph.add_node("GlobalAveragePool", tensor)
        hidden = graph.add_node("Relu", add_conv(pooled, f"{name}.conv_reduce"))
        gate = graph.add_node("HardSigmoid", add_conv(hidden, f"{name}.conv_expand"), alpha=1 / 6)
        return graph.add_node("Mul", tensor, gate)

    def add_bottleneck(tensor: str, name: str, stride: int, activation: str) -> str:
        expanded = graph.add_node(activation, add_conv(tensor, f"{name}.conv_pw"))
        expanded = graph.add_node(activation, add_conv(expanded, f"{name}.conv_dw", stride))
        if f"{name}.se.conv_reduce.weight" in weights:
            expanded = add_squeeze_excite(expanded, f"{name}.se")
        return add_conv(expanded, f"{name}.conv_pwl")

    stem = graph.add_node("HardSwish", add_conv(image, "conv_stem", stride=2))
    maps = graph.add_node("Relu", add_conv(stem, "blocks.0.0.conv_dw"))
    maps = graph.add_node("Add", stem, add_conv(maps, "blocks.0.0.conv_pw"))
    stage_outputs = []
    for stage, block_count, stride, activation in _STAGES:
        maps = add_bottleneck(maps, f"{stage}.0", stride, activation)
        for index in range(1, block_count):
            residual = add_bottleneck(maps, f"{stage}.{index}", 1, activation)
            maps = graph.add_node("Add", maps, residual)
        stage_outputs.append(maps)
    return stage_outputs


def add_convolution(
    graph: GraphBuilder, tensor: str, weights: Weights, name: str, stride: int = 1
) -> str:
    """Add the layer `name` of `weights` with same padding; depthwise if `name` ends in _dw."""
    kernel, bias = weights[f"{name}.weight"], weights[f"{name}.bias"]
    group_count = len(kernel) if name.endswith("_dw") else 1
    pads = [kernel.shape[-1] // 2] * 4
    return graph.add_node(
        "Conv", tensor, kernel, bias, strides=[stride] * 2, pads=pads, group=group_count
    )
