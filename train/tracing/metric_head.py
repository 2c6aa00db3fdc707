"""The default head's graph, which ships with the package so that users need no torch.

After changing the head, run `python -m fieldshot.train.tracing.metric_head`.
"""

import torch

from fieldshot.export import shipped
from fieldshot.runtime.base.files import write_file_atomically
from fieldshot.train.heads.metric import MetricHead
from fieldshot.train.tracing.to_onnx import trace_module


def trace_metric_head() -> bytes:
    """Return MetricHead as a serialized ONNX graph in which every axis is dynamic."""
    inputs = {
        "queries": (torch.ones(2, 8), ("queries", "width")),
        "centre": (torch.ones(8), ("width",)),
        "scale": (torch.ones(8), ("width",)),
        "directions": (torch.ones(8, 3), ("width", "rank")),
        "prototypes": (torch.ones(4, 8), ("classes", "width")),
        "offsets": (torch.ones(4), ("classes",)),
    }
    return trace_module(
        MetricHead(), inputs, {"logits": ("queries", "classes"), "nodes": ("queries", "width")}
    )


if __name__ == "__main__":
    with write_file_atomically(shipped.DIRECTORY / shipped.HEAD, overwrite=True) as stream:
        stream.write(trace_metric_head())
