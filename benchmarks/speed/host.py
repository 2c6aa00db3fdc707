"""This checkout against another release: the host's CPU time per photo, or whole jobs."""

import json
import math
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

import click
from PIL import Image

from benchmarks.options import ABSOLUTE_PATH
from benchmarks.speed.inputs import (
    Workload,
    write_burst_workload,
    write_close_up_workload,
    write_frame_workload,
)
from benchmarks.speed.media_encoders import WEB_FORMAT, MediaFormat, encode_image
from benchmarks.speed.processes import REPOSITORY_ROOT, TimedRun, time_python
from benchmarks.tables import print_header, print_row
from fieldshot.export.default.manifest import IMAGE_SIZE
from fieldshot.export.loading import resolve_model
from fieldshot.runtime.base.files import get_cache_directory
from fieldshot.runtime.detection.decoding import DETECTOR_INPUT_SIZE, SCENE_CLASSIFIER_INPUT_SIZE
from fieldshot.runtime.media.crops import compute_crop_fraction, crop_square
from fieldshot.runtime.media.discovery import find_classes
from fieldshot.runtime.types import Box

Result = TypeVar("Result")

# The title and query count of each job.
_JOBS = {
    "easy": ("500 px close-ups", 400),
    "alike": ("look-alikes at one shot", 486),
    "frames": ("3 MP frames", 470),
    "large": ("12 MP photos", 70),
    "project": ("a project of bursts", 474),
    "cached": ("close-ups, fully cached", 400),
    "first": ("first answer", 1),
}
_REPLAYED_JOBS = ("easy", "frames")
_MAX_REPLAYED_QUERIES = 120
# The cache does not trust the stat signature of a file that was written more recently.
_SETTLE_SECONDS = 3
_REPLAY_PATH = Path(__file__).with_name("replay.py")


@dataclass(frozen=True)
class Release:
    """An importable copy of fieldshot."""

    directory: Path  # contains the package
    cache_directory: Path  # not shared, because a new default model deletes older ones

    def time_code(self, code: str, *arguments: object) -> TimedRun:
        """Run `code` in a subprocess that imports this release, with `arguments` in `sys.argv`."""
        prelude = f"import runpy, sys; sys.path[0] = {str(self.directory)!r}"
        environment = {"FIELDSHOT_CACHE": str(self.cache_directory)}
        return time_python("-c", f"{prelude}\n{code}", *arguments, extra_environment=environment)

    def time_job(self, job_name: str, workload: Workload) -> TimedRun:
        """Run `fieldshot classify` on `workload`. Only the job "cached" uses the cache."""
        with tempfile.TemporaryDirectory() as directory:
            arguments: list[object] = ["classify", "--out", Path(directory, "rows.csv")]
            arguments += "--support", workload.support_directory
            arguments += "--query", workload.query_directory
            if job_name != "cached":
                arguments.append("--no-cache")
            if job_name == "project":
                arguments += "--project", Path(directory, "season.db")
            return self.time_code("from fieldshot.commands import main; main()", *arguments)


def run_rounds(
    functions: Sequence[Callable[[], Result]], round_count: int
) -> Sequence[Sequence[Result]]:
    """Return each function's results. The order reverses every round, to cancel any drift."""
    results: list[list[Result]] = [[] for _ in functions]
    indices = list(range(len(functions)))
    for _ in range(round_count):
        for index in indices:
            results[index].append(functions[index]())
        indices.reverse()
    return results


def time_pillow(boxes_by_path: Mapping[str, Sequence[Box | None]]) -> float:
    """Return the CPU seconds per JPEG to decode it once and resize it for the first stages.

    Args:
        boxes_by_path: the main subject's box, which is None in a close-up and absent in a blank.
    """
    start_time = time.process_time()
    for path, boxes in boxes_by_path.items():
        is_scene = None not in boxes
        with Image.open(path) as image:
            min_sides = [IMAGE_SIZE / compute_crop_fraction(box, image.size) for box in boxes]
            min_side = math.ceil(max([*min_sides, min(DETECTOR_INPUT_SIZE) if is_scene else 0]))
            image.draft(None, (min_side, min_side))
            resized: Image.Image = image
            if is_scene:
                resized = image.resize(
                    DETECTOR_INPUT_SIZE, Image.Resampling.BILINEAR, reducing_gap=1
                )
            resized.resize(SCENE_CLASSIFIER_INPUT_SIZE, Image.Resampling.BILINEAR, reducing_gap=1)
            for box in boxes:
                crop_square(image, None, box, IMAGE_SIZE)
    return (time.process_time() - start_time) / len(boxes_by_path)


def report_host_time(
    job_name: str, workload: Workload, releases: Sequence[Release], round_count: int
) -> None:
    """Print each release's CPU time per photo with replayed networks, and that of Pillow alone."""
    boxes_by_path: dict[str, list[Box | None]] = {}

    def time_release(release: Release) -> float:
        code = f"runpy.run_path({str(_REPLAY_PATH)!r}, run_name='__main__')"
        run = release.time_code(code, workload.support_directory, workload.query_directory)
        result = json.loads(run.stdout)
        boxes_by_path.update(result["boxes"])
        return float(result["seconds"])

    functions = [partial(time_release, release) for release in releases]
    functions.append(partial(time_pillow, boxes_by_path))
    results = run_rounds(functions, round_count)
    baseline, current, floor = (1000 * statistics.median(seconds) for seconds in results)
    values = baseline, current, current / baseline, floor
    print_row(_JOBS[job_name][0], len(boxes_by_path), *(f"{value:.2f}" for value in values))


def report_wall_time(
    job_name: str, workload: Workload, releases: Sequence[Release], round_count: int
) -> None:
    """Print each release's median wall time and peak memory for a whole command-line job."""
    functions = [partial(release.time_job, job_name, workload) for release in releases]
    if job_name == "cached":
        time.sleep(_SETTLE_SECONDS)
        run_rounds(functions, 1)
    results = run_rounds(functions, round_count)
    baseline, current = (statistics.median(run.seconds for run in runs) for runs in results)
    print_row(
        _JOBS[job_name][0],
        len(workload.true_labels),
        *(f"{value:.2f}" for value in (baseline, current, current / baseline)),
        *(f"{statistics.median(run.peak_memory_mb for run in runs):.0f}" for runs in results),
    )


@click.command(context_settings={"show_default": True})
@click.option(
    "--baseline", type=ABSOLUTE_PATH, required=True, help="Another release's `pip --target`."
)
@click.option("--baseline-cache", type=ABSOLUTE_PATH, help="Its cache; by default, in --inputs.")
@click.option(
    "--birds", type=ABSOLUTE_PATH, required=True, help="20 class directories of 25 or more photos."
)
@click.option(
    "--look-alikes", type=ABSOLUTE_PATH, required=True, help="A dataset of confusable classes only."
)
@click.option("--frames", type=ABSOLUTE_PATH, required=True, help="A table of labelled frames.")
@click.option("--bursts", type=ABSOLUTE_PATH, required=True, help="A table with bursts and blanks.")
@click.option("--inputs", type=ABSOLUTE_PATH, required=True, help="Keeps the generated files.")
@click.option("--real", is_flag=True, help="Time whole commands with the real networks.")
@click.option("--only", type=click.Choice(list(_JOBS)), multiple=True)
@click.option("--photos", "max_query_count", type=click.IntRange(6), help="Queries per job.")
@click.option("--rounds", "round_count", type=click.IntRange(1), default=3)
def main(
    baseline: Path,
    baseline_cache: Path | None,
    birds: Path,
    look_alikes: Path,
    frames: Path,
    bursts: Path,
    inputs: Path,
    real: bool,
    only: tuple[str, ...],
    max_query_count: int | None,
    round_count: int,
) -> None:
    """Compare this checkout with a baseline in alternating rounds, and print the medians."""
    if not (baseline / "fieldshot").is_dir():
        raise click.BadParameter(f"{baseline} has no fieldshot package", param_hint="--baseline")
    # Installed packages have their bytecode, so compilation must not count toward either time.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    resolve_model(None, "auto")
    releases = (
        Release(baseline, baseline_cache or inputs / "baseline-cache"),
        Release(REPOSITORY_ROOT, get_cache_directory().resolve()),
    )

    def write_workload(job_name: str) -> Workload:
        query_count = _JOBS[job_name][1]
        default_limit = query_count if real else _MAX_REPLAYED_QUERIES
        query_count = min(query_count, max_query_count or default_limit)
        directory = inputs / f"{job_name}-{query_count}"
        if job_name == "frames":
            return write_frame_workload(frames, directory, query_count)
        if job_name == "project":
            return write_burst_workload(bursts, directory, query_count, empty_fraction=0.7)
        source, way, shot, media_format = {
            "alike": (look_alikes, None, 1, WEB_FORMAT),
            "large": (birds, 10, 3, MediaFormat("jpg", partial(encode_image, long_side=4000))),
            "first": (birds, 9, 3, WEB_FORMAT),
        }.get(job_name, (birds, 20, 5, WEB_FORMAT))
        classes = dict(islice(find_classes(source).items(), way))
        return write_close_up_workload(classes, directory, shot, query_count, media_format)

    # An untimed run lets each release build its model and compile its bytecode.
    for release in releases:
        release.time_job("first", write_workload("first"))
    if real:
        titles = "baseline, s", "this, s", "ratio", "baseline, MB", "this, MB"
        print_header("job", "photos", *titles)
    else:
        print_header("CPU ms a photo", "photos", "baseline", "this", "ratio", "Pillow alone")
    report_job = report_wall_time if real else report_host_time
    for job_name in only or (_JOBS if real else _REPLAYED_JOBS):
        report_job(job_name, write_workload(job_name), releases, round_count)


if __name__ == "__main__":
    main()
