"""Time whole processes: against the peers, command by command, and on a whole season."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

import click

from benchmarks.options import ABSOLUTE_PATH
from benchmarks.speed.against_peers import compare_tools, list_jobs
from benchmarks.speed.commands import time_commands, time_season
from benchmarks.tables import print_header
from fieldshot.export.loading import resolve_model
from fieldshot.runtime.base.defaults import EFFORTS

_JOB_NAMES = "first easy alike large png heic raw video frames project features season"


@click.command(context_settings={"show_default": True})
@click.option(
    "--birds", type=ABSOLUTE_PATH, required=True, help="20 class directories of 25 or more photos."
)
@click.option(
    "--look-alikes", type=ABSOLUTE_PATH, required=True, help="A dataset with confusable classes."
)
@click.option("--frames", type=ABSOLUTE_PATH, required=True, help="A table of labelled frames.")
@click.option("--bursts", type=ABSOLUTE_PATH, required=True, help="A table with bursts and blanks.")
@click.option("--only", type=click.Choice(_JOB_NAMES.split()), multiple=True)
@click.option("--without", "excluded_tools", multiple=True, help="Skip the tool of this name.")
@click.option("--rounds", "round_count", default=3, help="Interleaved runs; medians are reported.")
@click.option("--effort", type=click.Choice(EFFORTS), default="normal")
@click.option("--inputs", type=ABSOLUTE_PATH, help="Cache the input files in this directory.")
@click.option("--season", "season_photo_count", default=20_000, help="Photos in the season job.")
def main(
    birds: Path,
    look_alikes: Path,
    frames: Path,
    bursts: Path,
    only: tuple[str, ...],
    excluded_tools: tuple[str, ...],
    round_count: int,
    effort: str,
    inputs: Path | None,
    season_photo_count: int,
) -> None:
    """Time fieldshot and its peers on the same jobs."""
    # Installed packages have their bytecode, so compilation must not count toward any tool's time.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    resolve_model(None, "auto", effort)
    job_names = only or _JOB_NAMES.split()
    warmed_up = set()
    with tempfile.TemporaryDirectory() as temporary_directory:
        titles = "s", "relative to fieldshot", "MB", "accuracy", "blanks with no label"
        print_header("job", "tool", *titles)
        for job in list_jobs(birds, look_alikes, frames, bursts):
            if job.name not in job_names:
                continue
            workload = job.write_workload(Path(inputs or temporary_directory, job.name))
            tools = {
                name: tool
                for name, tool in job.create_tools(effort).items()
                if name not in excluded_tools
            }
            if job.create_tools not in warmed_up:
                # An untimed run lets each tool build or compile its model.
                for run_tool in tools.values():
                    run_tool(replace(workload, query_directory=workload.support_directory))
                warmed_up.add(job.create_tools)
            compare_tools(job.name, workload, tools, round_count)
        if "features" in job_names:
            time_commands(look_alikes, Path(temporary_directory))
        if "season" in job_names:
            time_season(birds, Path(temporary_directory), season_photo_count)


if __name__ == "__main__":
    main()
