"""Tracing of torch modules to ONNX graphs."""

import io
import warnings
from collections.abc import Mapping, Sequence

import onnx
import torch
from torch import Tensor, nn

from fieldshot.export.graph import OPSET

# For each leading axis of a tensor: a name if it is dynamic, or None if its size is fixed.
Axes = Sequence[str | None]


def trace_module(
    module: nn.Module, inputs: Mapping[str, tuple[Tensor, Axes]], outputs: Mapping[str, Axes]
) -> bytes:
    """Return `module`, in evaluation mode, as a serialized ONNX graph.

    Args:
        inputs: an example tensor and its axes, by input name, in the order of `forward`.
        outputs: the axes by output name, in the order that `forward` returns them.
    """
    axes = {**{name: names for name, (_, names) in inputs.items()}, **outputs}
    stream = io.BytesIO()
    with warnings.catch_warnings():
        # This exporter is deprecated, but the dynamo exporter cannot write this opset.
        warnings.simplefilter("ignore", DeprecationWarning)
        # These warnings concern shape checks; callers compare the graph with torch at other sizes.
        warnings.filterwarnings("ignore", "Converting a tensor to a Python")
        torch.onnx.export(
            module.eval(),
            tuple(example for example, _ in inputs.values()),
            stream,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_axes={
                name: {index: axis for index, axis in enumerate(names) if axis}
                for name, names in axes.items()
            },
            opset_version=OPSET,
            dynamo=False,
        )
    model = onnx.load_from_string(stream.getvalue())
    onnx.checker.check_model(model)
    if [opset.version for opset in model.opset_import] != [OPSET]:
        raise RuntimeError(f"torch did not write opset {OPSET}")
    return stream.getvalue()
