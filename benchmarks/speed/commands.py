"""The time and peak memory of the other commands, from the command line and from Python."""

import os
import time
from functools import partial
from pathlib import Path

from benchmarks.speed.inputs import write_close_up_workload, write_detections, write_unique_copies
from benchmarks.speed.media_encoders import WEB_FORMAT, MediaFormat, encode_image
from benchmarks.speed.processes import TimedRun, time_cli, time_snippet
from benchmarks.tables import print_header, print_row
from fieldshot.runtime.media.discovery import find_classes

_WARM_LATENCY_SNIPPET = """
import statistics, time
classifier = fieldshot.Classifier(support, cache=False)
durations = []
for _ in range(60):
    start_time = time.perf_counter()
    next(classifier.classify(photo))
    durations.append(time.perf_counter() - start_time)
print(statistics.median(durations))
"""


def _format_run(run: TimedRun) -> str:
    return f"{run.seconds:.2f} s, {run.peak_memory_mb:.0f} MB"


def _print_runs(name: str, cli_run: TimedRun, api_run: TimedRun) -> None:
    print_row(name, _format_run(cli_run), _format_run(api_run))


def time_commands(dataset_directory: Path, directory: Path) -> None:
    """Time each command on photos from `dataset_directory`, with its files in `directory`."""
    classes = dict(list(find_classes(dataset_directory).items())[:10])
    frame_format = MediaFormat("jpg", partial(encode_image, long_side=2000))
    workload = write_close_up_workload(classes, directory / "features", 3, 100, frame_format)
    support, query = workload.support_directory, workload.query_directory
    print_header("job", "command line", "Python")
    print_row("`--help`", f"{min(time_cli('--help').seconds for _ in range(5)):.2f} s", "")
    photo = next(write_unique_copies(dataset_directory, directory / "single", 1, 1).glob("*/*"))
    latency_run = time_snippet(_WARM_LATENCY_SNIPPET, support=support, photo=photo)
    print_row("one warm photo", "", f"{1000 * float(latency_run.stdout):.1f} ms")
    for way, shot in ((10, 5), (200, 5)):
        examples = write_unique_copies(dataset_directory, directory / f"{way} classes", way, shot)
        support_file = directory / f"{way}.set"
        _print_runs(
            f"enrolling {way:,} classes of {shot}",
            time_cli("enroll", "--no-cache", "--support", examples, "--out", support_file),
            time_snippet(
                "fieldshot.enroll(support, out, cache=False, overwrite=True)",
                support=examples,
                out=support_file,
            ),
        )
        _print_runs(
            "first prediction from that file",
            time_cli("classify", "--support", support_file, "--query", photo),
            time_snippet(
                "next(fieldshot.Classifier(support).classify(photo))",
                support=support_file,
                photo=photo,
            ),
        )
    detections = write_detections(query)
    inputs = "--support", support, "--query", query, "--detections", detections
    _print_runs(
        "100 detector crops of 3 MP frames",
        time_cli("classify", "--no-cache", *inputs),
        time_snippet(
            "classifier = fieldshot.Classifier(support, cache=False)\n"
            "list(classifier.classify(query, detections=detections))",
            support=support,
            query=query,
            detections=detections,
        ),
    )
    like = min(support.iterdir())
    _print_runs(
        "`search` in 100 frames",
        time_cli("search", "--no-cache", "--like", like, "--query", query),
        time_snippet("list(fieldshot.search(like, query, cache=False))", like=like, query=query),
    )
    _print_runs(
        "`evaluate`: 100 frames, 1,000 tasks",
        time_cli("evaluate", "--no-cache", "--data", query),
        time_snippet("fieldshot.evaluate(data, cache=False)", data=query),
    )
    _print_runs(
        "`export`",
        time_cli("export", "--out", directory / "exported"),
        time_snippet("fieldshot.export_model(out, overwrite=True)", out=directory / "exported"),
    )


def time_season(dataset_directory: Path, directory: Path, photo_count: int) -> None:
    """Time `classify` and `report` on `photo_count` photos, with a cold and a warm cache."""
    os.environ["FIELDSHOT_CACHE"] = str(directory / "cache")
    time_cli("export", "--out", directory / "built")
    classes = find_classes(dataset_directory)
    workload = write_close_up_workload(classes, directory / "season", 5, 0, WEB_FORMAT)
    support = workload.support_directory
    class_directory = min(support.iterdir())
    withheld_directory = class_directory.rename(directory / class_directory.name)
    print_header("job", "seconds, peak memory", "ms a photo")

    def print_run(name: str, run: TimedRun, count: int = photo_count) -> None:
        print_row(name, _format_run(run), f"{1000 * run.seconds / count:.2f}")

    for count in (photo_count // 10, photo_count):
        query = write_unique_copies(dataset_directory, directory / f"{count}", 20, count // 20)
        csv_path = directory / f"{count}.csv"
        # The cache does not trust the modification time of a file that has just been written.
        os.sync()
        time.sleep(3)
        options = "--support", support, "--query", query, "--out", csv_path, "--overwrite"
        print_run(f"{count:,} photos to CSV", time_cli("classify", *options), count)
    withheld_directory.rename(class_directory)
    print_run("the same, cached, with a new species", time_cli("classify", *options))
    snippet = "fieldshot.Classifier(support).write(query, out, overwrite=True)"
    print_run("that from Python", time_snippet(snippet, support=support, query=query, out=csv_path))
    print_run("`report`", time_cli("report", csv_path))
    snippet = "fieldshot.write_report(results, overwrite=True)"
    print_run("that from Python", time_snippet(snippet, results=csv_path))
