"""The `watch` command, which classifies a camera or a stream."""

import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fieldshot.commands import options
from fieldshot.runtime.base.defaults import COOLDOWN_SECONDS

if TYPE_CHECKING:
    from fieldshot.importers.sources import LabelSource


@click.command("watch")
@options.support
@options.labels
@click.option("--source", required=True, help="A camera such as /dev/video0, a stream or a file.")
@click.option("--input-format", help="FFmpeg's format for a camera: avfoundation (macOS) or dshow.")
@click.option(
    "--ca-file",
    type=options.PATH,
    metavar="FILE",
    help="Trust this PEM certificate: an RTSPS or HTTPS camera's own, or its authority's.",
)
@click.option(
    "--region",
    metavar="L,T,W,H",
    help="Crop to this left, top, width and height, as fractions of the frame's size.",
)
@click.option(
    "--visits", is_flag=True, help="Print visits, not frames. The next six options imply it."
)
@click.option(
    "--only",
    multiple=True,
    metavar="LABEL",
    help="A class, or unknown, person or vehicle. May be repeated.  [default: every animal]",
)
@click.option("--save", type=options.PATH, metavar="DIR", help="Save each visit's best frame.")
@click.option(
    "--run",
    metavar="COMMAND",
    help="Start this for each visit, which it gets as JSON on standard input. No shell is used.",
)
@click.option(
    "--project",
    type=options.PATH,
    metavar="FILE",
    help="Add the saved frames to this project, for `review`.",
)
@click.option(
    "--cooldown",
    type=float,
    metavar="SECONDS",
    help=f"A visit ends after this long without its species.  [default: {COOLDOWN_SECONDS:g}]",
)
@click.option(
    "--max-disk", type=float, metavar="MB", help="Delete the oldest saved frames above this size."
)
@options.model
@options.device
@options.effort
@options.other
@options.top_k
@options.min_known
@options.find
@options.each_animal
@options.min_detection
@options.fps
@options.smooth
@click.option("--format", "output_format", type=click.Choice(["table", "jsonl"]), default="table")
def watch_source(
    *,
    support: Path,
    labels: "LabelSource | None",
    source: str,
    input_format: str | None,
    ca_file: Path | None,
    region: str | None,
    visits: bool,
    only: tuple[str, ...],
    save: Path | None,
    run: str | None,
    project: Path | None,
    cooldown: float | None,
    max_disk: float | None,
    model: Path | None,
    device: str,
    effort: str,
    other: tuple[Path, ...] | None,
    top_k: int,
    min_known: float,
    find: str,
    each_animal: bool,
    min_detection: float,
    fps: float,
    smooth: float,
    output_format: str,
) -> None:
    """Classify a live camera or stream, and report its frames or its visits.

    Frames are dropped to keep up, so each prediction is for the latest frame. A camera or a stream
    that has worked once is reconnected until Ctrl-C. A file is read to its end.
    """
    from fieldshot.api.classifier import Classifier
    from fieldshot.outputs.jsonl import format_jsonl
    from fieldshot.outputs.table import format_prediction_table, format_visit_table
    from fieldshot.runtime.stream.urls import redact_source

    classifier = Classifier(
        support,
        labels=labels,
        model=model,
        device=device,
        effort=effort,
        other=other,
        find=find,
        progress=True,
    )
    # systemd stops a service with SIGTERM. Exiting by an exception lets the active visit be saved.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    is_table = output_format == "table"
    visit_options = (save, run, project, cooldown, max_disk)
    if visits or only or any(option is not None for option in visit_options):
        results = classifier.visits(
            source,
            only=only,
            cooldown=COOLDOWN_SECONDS if cooldown is None else cooldown,
            save=save,
            max_disk=max_disk,
            run=run,
            project=project,
            input_format=input_format,
            ca_file=ca_file,
            region=region,
            min_known=min_known,
            each_animal=each_animal,
            min_detection=min_detection,
            fps=fps,
        )
        lines = (
            format_visit_table(results, classifier.labels) if is_table else format_jsonl(results)
        )
    else:
        rows = classifier.watch(
            source,
            input_format=input_format,
            ca_file=ca_file,
            region=region,
            top_k=top_k,
            min_known=min_known,
            each_animal=each_animal,
            min_detection=min_detection,
            fps=fps,
            smooth=smooth,
        )
        if is_table:
            paths = [redact_source(source)]
            lines = format_prediction_table(rows, paths, classifier.labels, has_parts=True)
        else:
            lines = format_jsonl(rows)
    _print_lines(lines, has_header=is_table)


def _print_lines(lines: Iterator[str], *, has_header: bool) -> None:
    """Print `lines` unbuffered. A header waits for the first row, so a failure prints nothing."""
    pending_header = [next(lines)] if has_header else []
    for line in lines:
        print(*pending_header, line, sep="\n", flush=True)
        pending_header = []
