"""Run `python -m benchmarks.cluster --help`."""

import os
import statistics
import tempfile
from pathlib import Path

import click

import fieldshot
from benchmarks.cluster.nodes import start_local_cluster
from benchmarks.options import ABSOLUTE_PATH
from benchmarks.speed.processes import time_cli, time_python
from benchmarks.tables import print_header, print_row
from fieldshot.runtime.base.workers import get_core_count
from fieldshot.runtime.media.discovery import find_classes

_SECTIONS = ("throughput", "driver")
_SHOT = 5
_FILES_PER_CAMERA = 5000


@click.command(context_settings={"show_default": True})
@click.argument("frames", type=ABSOLUTE_PATH)
@click.option("--only", type=click.Choice(_SECTIONS), multiple=True, default=_SECTIONS)
@click.option("--photos", "photo_count", default=2000, help="Repeat the frames up to this count.")
@click.option("--rounds", "round_count", default=1, help="Interleaved runs; medians are reported.")
@click.option(
    "--files",
    "file_counts",
    multiple=True,
    default=(100_000, 1_000_000),
    help="File counts to measure the driver at.",
)
def main(
    frames: Path,
    only: tuple[str, ...],
    photo_count: int,
    round_count: int,
    file_counts: tuple[int, ...],
) -> None:
    """Time whole processes on FRAMES, which has a subdirectory of trap frames for each class."""
    classes = {label: paths for label, paths in find_classes(frames).items() if label != "blank"}
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        support_path = directory / "support.fieldshot"
        fieldshot.enroll({label: paths[:_SHOT] for label, paths in classes.items()}, support_path)
        command = "classify", "--support", support_path, "--no-cache", "--overwrite"
        if "throughput" in only:
            frame_paths = [path for paths in classes.values() for path in paths]
            _report_throughput(command, frame_paths, photo_count, directory, round_count)
        if "driver" in only:
            _report_driver_capacity(command, directory, file_counts)


def _report_throughput(
    command: tuple[object, ...],
    frame_paths: list[str],
    photo_count: int,
    directory: Path,
    round_count: int,
) -> None:
    """Print the throughput of `command` without Ray, with local Ray and on one-core nodes."""
    query_directory = directory / "query"
    query_directory.mkdir()
    for index in range(photo_count):
        (query_directory / f"{index}.jpg").symlink_to(frame_paths[index % len(frame_paths)])
    durations: dict[str, list[float]] = {"plain": [], "local": [], "nodes": []}

    def time_mode(mode: str, *ray_options: str) -> None:
        options = "--query", query_directory, "--out", directory / f"{mode}.csv", *ray_options
        durations[mode].append(time_cli(*command, *options).seconds)

    for _ in range(round_count):
        time_mode("plain")
        time_mode("local", "--ray", "local")
        with start_local_cluster(get_core_count()) as cluster:
            time_mode("nodes", "--ray", cluster.address)
    print_header("run", "s", "photos a second", "relative to plain", "identical output")
    plain_seconds = statistics.median(durations["plain"])
    expected_output = (directory / "plain.csv").read_bytes()
    for mode, mode_durations in durations.items():
        seconds = statistics.median(mode_durations)
        print_row(
            mode,
            f"{seconds:.0f}",
            f"{photo_count / seconds:.1f}",
            f"{plain_seconds / seconds:.0%}",
            (directory / f"{mode}.csv").read_bytes() == expected_output,
        )


def _report_driver_capacity(
    command: tuple[object, ...], directory: Path, file_counts: tuple[int, ...]
) -> None:
    """Print the driver's throughput and memory with fake workers, at each of `file_counts`."""
    print_header("files", "s", "photos a second", "driver's private MB after each fifth")
    archive_directory = directory / "archive"
    created_count = 0
    for file_count in sorted(file_counts):
        for index in range(created_count, file_count):
            _create_empty_photo(archive_directory, index)
        created_count = file_count
        options = "--query", archive_directory, "--out", directory / f"{file_count}.csv"
        with start_local_cluster(2) as cluster:
            result = time_python(
                "-m", "benchmarks.cluster.fake_worker", *command, *options, "--ray", cluster.address
            )
        print_row(
            f"{file_count:,}",
            f"{result.seconds:.0f}",
            f"{file_count / result.seconds:,.0f}",
            result.stdout.strip(),
        )


def _create_empty_photo(archive_directory: Path, index: int) -> None:
    """Create file number `index` of the archive, as a hard link to its camera's first file."""
    camera_index, photo_index = divmod(index, _FILES_PER_CAMERA)
    camera_directory = archive_directory / f"camera-{camera_index:04}" / "DCIM" / "100RECNX"
    first_path = camera_directory / "IMG_0000.JPG"
    if photo_index == 0:
        camera_directory.mkdir(parents=True)
        first_path.touch()
    else:
        os.link(first_path, camera_directory / f"IMG_{photo_index:04}.JPG")


if __name__ == "__main__":
    main()
