"""The `label` command, which imports labels into a project."""

import logging
from pathlib import Path
from typing import Literal

import click

from fieldshot.commands import options
from fieldshot.runtime.base.defaults import KEYWORDS

logger = logging.getLogger(__name__)


@click.command("label")
@click.argument("labels", type=options.PATH, required=False)
@options.project
@click.option("--keywords", is_flag=True, help="Import the photos' XMP and IPTC keywords.")
@options.keyword_root
@options.species_columns
@click.option("--skip-missing", is_flag=True, help="Skip photos that are not in the project.")
@click.option(
    "--repeated",
    type=click.Choice(["skip", "apply"]),
    help="What to do with rows that would restore a label that has been replaced since.",
)
@click.option("--undo", is_flag=True, help="Undo the last import of labels.")
def import_labels(
    *,
    labels: Path | None,
    project: Path,
    keywords: bool,
    keyword_root: str,
    species_columns: tuple[str, ...],
    skip_missing: bool,
    repeated: Literal["skip", "apply"] | None,
    undo: bool,
) -> None:
    """Import your labels, or your corrections of a results file, into a project.

    LABELS is a CSV file with the columns path and label, an edited file from `results`, a Timelapse
    CSV export, a camtrapR record table, a Camtrap DP directory, COCO Camera Traps JSON, or class
    directories. A model's classifications are imported only where a person has verified them.
    """
    from fieldshot.api.projects import Project
    from fieldshot.importers.sources import LabelSource

    if sum(map(bool, (labels, keywords, undo))) != 1:
        raise click.UsageError("Give either LABELS, --keywords or --undo.")
    if undo:
        logger.info("Set aside the labels from %s.", Project(project).undo())
        return
    source = LabelSource(labels or KEYWORDS, keyword_root, species_columns)
    summary = Project(project, progress=True).label(
        source, skip_missing=skip_missing, repeated=repeated
    )
    for name, count in summary.new_classes.items():
        logger.info("New species: %s (%d)", name, count)
    other_counts = {"corrected times": summary.times, "rows skipped": summary.skipped}
    logger.info(
        "%d rows are verified by %s, %d of them for the first time or with a change%s.",
        summary.labelled,
        "keywords" if keywords else "this file",
        summary.changed,
        "".join(f"; {count} {text}" for text, count in other_counts.items() if count),
    )
    if summary.changed:
        logger.info("`fieldshot classify --project %s` learns from them.", project)
