"""The `report` command, which writes an HTML report."""

import logging
from pathlib import Path
from typing import Any

import click

from fieldshot.commands import options
from fieldshot.runtime.base.defaults import REPORT_PHOTO_COUNT

logger = logging.getLogger(__name__)


@click.command("report")
@click.argument("results", type=options.PATH, required=False)
@click.option("--project", type=options.PATH, metavar="FILE", help="A project, instead of RESULTS.")
@click.option("--out", type=options.PATH, help="[default: RESULTS with the suffix .html]")
@click.option(
    "--support", type=options.PATH, help="Examples to show beside the photos.  [default: the run's]"
)
@options.labels
@options.model
@options.device
@click.option(
    "--photos",
    type=click.IntRange(0, 5000),
    default=REPORT_PHOTO_COUNT,
    help="The maximum number of photos to show.",
)
@options.interval
@options.overwrite
@options.no_cache
def write_html_report(
    results: Path | None, project: Path | None, no_cache: bool, **kwargs: Any
) -> None:
    """Write one offline HTML page from a project, or from the RESULTS of `classify`."""
    from fieldshot.api.report import write_report

    if not (source := results or project) or (results and project):
        raise click.UsageError("Give either RESULTS or --project.")
    logger.info("Wrote %s", write_report(source, cache=not no_cache, progress=True, **kwargs))
