"""The adapter graph, which attenuates each backbone's directions of within-species variation."""

from collections.abc import Mapping

import numpy as np
from onnx import TensorProto, helper

from fieldshot.export import shipped
from fieldshot.export.graph import GraphBuilder
from fieldshot.runtime.base.arrays import Floats

CENTRE_KEY = "centre"


def build_adapter_graph(arrays: Mapping[str, Floats]) -> bytes:
    """Return the graph (queries, d) -> (queries, d), with each backbone's part L2-normalized.

    Args:
        arrays: each backbone's directions (width, rank), under keys that sort in the order of the
            embedding's parts. An optional centre (d,) under `CENTRE_KEY` is subtracted first.
    """
    graph = GraphBuilder()
    direction_matrices = [arrays[key] for key in sorted(arrays.keys() - {CENTRE_KEY})]
    embeddings = "embeddings"
    if CENTRE_KEY in arrays:
        embeddings = graph.add_node("Sub", embeddings, arrays[CENTRE_KEY])
    widths = [len(directions) for directions in direction_matrices]
    parts = graph.add_multi_output_node("Split", len(widths), embeddings, widths, axis=1)
    adapted_parts = []
    for part, directions in zip(parts, direction_matrices, strict=True):
        coefficients = graph.add_node("MatMul", part, directions)
        projection = graph.add_node("MatMul", coefficients, np.ascontiguousarray(directions.T))
        adapted_parts.append(graph.add_l2_normalization(graph.add_node("Sub", part, projection)))
    shape: list[str | int] = ["queries", sum(widths)]
    model = graph.build_model(
        [helper.make_tensor_value_info("embeddings", TensorProto.FLOAT, shape)],
        graph.add_node("Concat", *adapted_parts, axis=1),
        helper.make_tensor_value_info("adapted", TensorProto.FLOAT, shape),
    )
    serialized: bytes = model.SerializeToString()
    return serialized


def build_shipped_adapter(file_name: str) -> bytes:
    """Return the adapter graph for the directions in the shipped file `file_name`."""
    return build_adapter_graph(shipped.load_arrays(file_name))
