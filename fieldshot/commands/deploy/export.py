"""The `export` command, which writes a model bundle and builds TensorRT engines."""

from pathlib import Path
from typing import Any

import click

from fieldshot.commands import options
from fieldshot.runtime.base.defaults import BUNDLE_DIRECTORY, EFFORTS, GRAPH_HEADS, PRECISIONS


@click.command("export")
@options.model
@options.checkpoint
@click.option(
    "--effort",
    type=click.Choice(EFFORTS),
    default="normal",
    help="With best, the bundle can serve both efforts.",
)
@click.option(
    "--head", type=click.Choice(GRAPH_HEADS), help="Graph layers to add to the default model."
)
@options.glove
@options.wordnet
@click.option(
    "--out", type=options.PATH, help=f"The directory to write.  [default: {BUNDLE_DIRECTORY}]"
)
@click.option("--trt", is_flag=True, help="Also build TensorRT engines, for this machine's GPU.")
@click.option(
    "--precision",
    type=click.Choice(PRECISIONS),
    help="[default: fp16 on GPUs; on CPUs int8 for the default model, else fp32]",
)
@click.option("--calib", type=options.PATH, metavar="DIR", help="Photos to calibrate int8 on.")
@options.overwrite
def export_bundle(out: Path | None, trt: bool, **kwargs: Any) -> None:
    """Write a model as an ONNX bundle, to copy to an offline machine.

    With --trt and nothing to change or write, it only builds the engines of --model or of the
    default model.
    """
    from fieldshot.api.deploy.export import export_engines, export_model

    if trt:
        export_engines(out, **kwargs)
    else:
        export_model(out or BUNDLE_DIRECTORY, **kwargs)
