"""Run `python -m benchmarks.unattended --help`."""

import tempfile
from pathlib import Path

import click

import fieldshot
from benchmarks.options import ABSOLUTE_PATH
from benchmarks.tables import print_header
from benchmarks.unattended.serve import report_throughput
from benchmarks.unattended.watch import (
    enroll_and_select_test_bursts,
    report_idle_cpu,
    report_memory,
    report_visits,
)
from fieldshot.calib.evaluation.camera_traps import BLANK_LABEL, read_labelled_frames
from fieldshot.runtime.media.discovery import find_classes

_SECTIONS = ("visits", "still", "memory", "serve")


@click.command(context_settings={"show_default": True})
@click.option(
    "--bursts",
    "table_path",
    type=ABSOLUTE_PATH,
    required=True,
    help="A table of frames in bursts, with blanks.",
)
@click.option("--birds", type=ABSOLUTE_PATH, help="Close-ups by class, to also time `serve` on.")
@click.option("--only", type=click.Choice(_SECTIONS), multiple=True, default=_SECTIONS)
@click.option("--frames", "frame_count", default=100_000, help="Frames to measure the memory over.")
@click.option("--rounds", "round_count", default=3, help="Runs of `serve`; medians are reported.")
def main(
    table_path: Path, birds: Path | None, only: tuple[str, ...], frame_count: int, round_count: int
) -> None:
    """Evaluate on a table with the columns path, label, group, left, top, width and height."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        support_path = directory / "frames.fieldshot"
        bursts = enroll_and_select_test_bursts(read_labelled_frames(table_path), support_path)
        if "visits" in only:
            report_visits(bursts, support_path, directory)
        if "still" in only:
            blank_frame = next(frame for frame in bursts[0] if frame.label == BLANK_LABEL)
            report_idle_cpu(blank_frame, support_path)
        if "memory" in only:
            report_memory(bursts[0], support_path, directory, frame_count)
        if "serve" in only:
            titles = "command", "served", "ratio", "same prediction", "max difference"
            print_header("photos a second", *titles)
            frame_paths = sorted(frame.path for burst in bursts for frame in burst)
            report_throughput("trap frames", support_path, frame_paths, round_count)
        if "serve" in only and birds:
            classes = dict(list(find_classes(birds).items())[:20])
            support_path = directory / "birds.fieldshot"
            fieldshot.enroll({label: paths[:5] for label, paths in classes.items()}, support_path)
            photo_paths = sorted(path for paths in classes.values() for path in paths[5:30])
            report_throughput("close-ups", support_path, photo_paths, round_count)


if __name__ == "__main__":
    main()
