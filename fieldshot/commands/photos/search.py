"""The `search` command, which ranks photos by similarity to examples."""

import logging
import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from fieldshot.commands import options
from fieldshot.runtime.base.defaults import FIND_MODES

logger = logging.getLogger(__name__)

_SEARCH_FORMATS = ("table", "jsonl", "csv", "html")


@click.command("search")
@click.option(
    "--like",
    type=options.PATH,
    multiple=True,
    required=True,
    help="A photo of the species, or a directory of them. May be repeated.",
)
@click.option(
    "--query",
    "queries",
    type=options.PATH,
    multiple=True,
    help="A file or a directory to search. May be repeated.",
)
@click.option("--project", type=options.PATH, metavar="FILE", help="Search this project instead.")
@options.model
@options.device
@options.project_effort
@click.option("--find", type=click.Choice(FIND_MODES), help="As for `classify`.")
@click.option("--video", is_flag=True, help="Also search the videos in directories.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(_SEARCH_FORMATS),
    help="html shows the best matches as images.  [default: by the suffix of --out; else table]",
)
@click.option("--out", type=options.PATH, help="Write the results here, not to standard output.")
@options.overwrite
@options.no_cache
def search_photos(
    project: Path | None,
    output_format: str | None,
    out: Path | None,
    overwrite: bool,
    no_cache: bool,
    **kwargs: Any,
) -> None:
    """Rank photos by their similarity to a few photos of one species, the best first."""
    from fieldshot.api import search
    from fieldshot.outputs.matches import format_matches, render_matches_page
    from fieldshot.runtime.base.files import check_writable, write_lines

    suffix = out.suffix.lower()[1:] if out else ""
    output_format = output_format or (suffix if suffix in _SEARCH_FORMATS else "table")
    if out:
        if project and out.resolve() == project.resolve():
            raise click.UsageError("--out would replace the project.")
        check_writable(out, overwrite=overwrite)
    matches = search.search(project=project, cache=not no_cache, progress=True, **kwargs)
    if output_format == "html":
        lines = render_matches_page(matches, partial(search.open_match_frame, project=project))
    else:
        lines = format_matches(matches, output_format)
    if out:
        write_lines(out, lines, overwrite=overwrite)
        logger.info("Wrote %s", out)
    else:
        if output_format in ("csv", "html"):
            options.configure_stdout_for_csv()
        sys.stdout.writelines(f"{line}\n" for line in lines)
    if unreadable_count := sum(match.error is not None for match in matches):
        logger.warning("%d photo(s) were unreadable", unreadable_count)
        sys.exit(1)
