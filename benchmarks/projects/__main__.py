"""Run `python -m benchmarks.projects --help`."""

import tempfile
from pathlib import Path

import click

from benchmarks.options import EXISTING_FILE
from benchmarks.projects.accuracy import report_event_accuracy, report_learning
from benchmarks.projects.large_project import report_large_project
from benchmarks.projects.responsiveness import report_responsiveness
from benchmarks.projects.reviewer import plot_curves, simulate_reviews
from benchmarks.projects.season_project import SeasonProject
from fieldshot.calib.evaluation.camera_traps import read_labelled_frames

_SECTIONS = ("events", "learning", "reviewer", "scale", "app")


@click.command(context_settings={"show_default": True})
@click.option("--bursts", type=EXISTING_FILE, required=True, help="Frames grouped by burst.")
@click.option("--sites", type=EXISTING_FILE, required=True, help="Frames grouped by site.")
@click.option("--tasks", "episode_count", default=20)
@click.option("--reviews", "review_count", default=10, help="Simulations of each review strategy.")
@click.option("--only", type=click.Choice(_SECTIONS), multiple=True, default=_SECTIONS)
@click.option("--curves", type=click.Path(path_type=Path), help="Plot the reviews to this file.")
def main(
    bursts: Path,
    sites: Path,
    episode_count: int,
    review_count: int,
    only: tuple[str, ...],
    curves: Path | None,
) -> None:
    """Evaluate on tables with the columns path, label, group, left, top, width and height."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        burst_season = SeasonProject(
            read_labelled_frames(bursts), directory / "bursts", station_count=4
        )
        seasons = {bursts: burst_season}
        if "learning" in only or "reviewer" in only:
            seasons[sites] = SeasonProject(
                read_labelled_frames(sites), directory / "sites", station_count=None
            )
        if "events" in only:
            report_event_accuracy(burst_season, read_labelled_frames(bursts), episode_count)
        if "learning" in only:
            report_learning(seasons[sites], read_labelled_frames(sites), episode_count)
        if "reviewer" in only:
            curves_by_dataset = {
                table_path.stem: simulate_reviews(table_path.stem, season, review_count)
                for table_path, season in seasons.items()
            }
            if curves:
                plot_curves(curves_by_dataset, curves)
        if "scale" in only:
            report_large_project(burst_season.path, directory, 1_000_000)
        if "app" in only:
            photo_paths = [photo.path for photo in burst_season.photos]
            report_responsiveness(burst_season.path, photo_paths, directory, 100_000)


if __name__ == "__main__":
    main()
