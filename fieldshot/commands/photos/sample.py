"""The `sample` command, which writes a synthetic dataset."""

import logging
from pathlib import Path

import click

from fieldshot.commands import options

logger = logging.getLogger(__name__)


@click.command("sample")
@click.option("--out", type=options.PATH, default="drawings", help="The directory to write.")
def write_sample(out: Path) -> None:
    """Draw cartoon birds to try the other commands on."""
    from fieldshot.calib.synthetic_images import write_sample_dataset

    write_sample_dataset(out)
    logger.info("Wrote drawings of invented birds to %s and %s", out / "support", out / "query")
