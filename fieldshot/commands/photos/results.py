"""The `results` command, which writes a project's results."""

import logging
from pathlib import Path
from typing import Any

import click

from fieldshot.commands import options
from fieldshot.runtime.base.defaults import OCCASION_DAYS, PROJECT_FORMATS

logger = logging.getLogger(__name__)


@click.command("results")
@options.project
@click.option(
    "--format",
    type=click.Choice(PROJECT_FORMATS),
    help="[default: by the suffix of --out, .jsonl, .csv or .json; else table]",
)
@click.option("--out", type=options.PATH, help="A file, or for camtrap-dp and xmp a directory.")
@options.overwrite
@options.interval
@click.option(
    "--occasion",
    type=click.IntRange(min=1),
    default=OCCASION_DAYS,
    metavar="DAYS",
    help="The length of each column of a history.",
)
@click.option("--species", help="Limit the events or the history to this species.")
@click.option("--gps", is_flag=True, help="Write exact coordinates.")
@click.option(
    "--coarsen", type=float, metavar="DEGREES", help="Write coordinates, rounded to this step."
)
@click.option("--short-names", is_flag=True, help="Name sidecars IMG_1.xmp, as Lightroom does.")
def write_results(project: Path, out: Path | None, format: str | None, **kwargs: Any) -> None:
    """Write a project's rows, events, detection history, Camtrap DP package or XMP sidecars."""
    from fieldshot.api.projects import Project

    if format in ("csv", "events", "history", "effort"):
        options.configure_stdout_for_csv()
    Project(project).write(out, format=format, **kwargs)
    if out and format != "xmp":
        logger.info("Wrote %s", out)
