"""Classification jobs that fieldshot and its peers run on the same files."""

import json
import statistics
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import fieldshot
from benchmarks.peers.cache import DINOV2_BASE, export_peer_graph
from benchmarks.speed.inputs import (
    Workload,
    write_burst_workload,
    write_close_up_workload,
    write_frame_workload,
)
from benchmarks.speed.media_encoders import (
    DNG_FORMAT,
    HEIC_FORMAT,
    MP4_FORMAT,
    WEB_FORMAT,
    MediaFormat,
    encode_image,
)
from benchmarks.speed.processes import TimedRun, time_cli, time_python, time_snippet
from benchmarks.tables import print_row
from fieldshot.calib.evaluation.camera_traps import BLANK_LABEL
from fieldshot.export.loading import resolve_model
from fieldshot.runtime.media.discovery import find_classes

_CLASSIFY_SNIPPET = """
import json
for row in fieldshot.Classifier(support, effort=effort, cache=False).classify(query, video=True):
    print(json.dumps(row.to_row()))
"""

# Classifies a workload in a subprocess that prints one JSON row for each query.
Tool = Callable[[Workload], TimedRun]


@dataclass(frozen=True)
class Job:
    """A workload, and the tools that are compared on it."""

    name: str
    write_workload: Callable[[Path], Workload]  # into a directory
    create_tools: Callable[[str], dict[str, Tool]]  # for an effort level, with fieldshot first


def list_jobs(
    birds_directory: Path, confusable_directory: Path, frames_table: Path, bursts_table: Path
) -> Iterator[Job]:
    """Yield the jobs. No input file is written until a job's `write_workload` is called."""

    def create_bird_job(
        name: str,
        query_format: MediaFormat,
        *,
        way: int,
        shot: int,
        query_count: int,
        support_format: MediaFormat | None = None,
    ) -> Job:
        classes = dict(list(find_classes(birds_directory).items())[:way])

        def write_workload(directory: Path) -> Workload:
            return write_close_up_workload(
                classes, directory, shot, query_count, query_format, support_format
            )

        return Job(name, write_workload, _create_close_up_tools)

    def write_confusable_workload(directory: Path) -> Workload:
        classes = _find_confusable_classes(confusable_directory)
        return write_close_up_workload(classes, directory, 1, 486, WEB_FORMAT)

    large_format = MediaFormat("jpg", partial(encode_image, long_side=4000))
    png_format = MediaFormat("png", partial(encode_image, long_side=1000, image_format="PNG"))
    yield create_bird_job("first", WEB_FORMAT, way=9, shot=3, query_count=1)
    yield create_bird_job("easy", WEB_FORMAT, way=20, shot=5, query_count=400)
    yield Job("alike", write_confusable_workload, _create_close_up_tools)
    yield create_bird_job("large", large_format, way=10, shot=3, query_count=70)
    yield create_bird_job("png", png_format, way=10, shot=3, query_count=70)
    yield create_bird_job("heic", HEIC_FORMAT, way=5, shot=3, query_count=35)
    yield create_bird_job("raw", DNG_FORMAT, way=5, shot=3, query_count=35)
    yield create_bird_job(
        "video", MP4_FORMAT, way=10, shot=3, query_count=10, support_format=WEB_FORMAT
    )
    write_frames = partial(write_frame_workload, frames_table, query_count=470)
    yield Job("frames", write_frames, _create_frame_tools)
    write_bursts = partial(write_burst_workload, bursts_table, query_count=474, empty_fraction=0.7)
    yield Job("project", write_bursts, _create_project_tools)


def compare_tools(
    job_name: str, workload: Workload, tools: Mapping[str, Tool], round_count: int
) -> None:
    """Run the tools in `round_count` interleaved rounds, and print each one's median time."""
    rounds = [[run_tool(workload) for run_tool in tools.values()] for _ in range(round_count)]
    median_seconds = [
        statistics.median(run.seconds for run in runs) for runs in zip(*rounds, strict=True)
    ]
    for tool_name, seconds, first_run in zip(tools, median_seconds, rounds[0], strict=True):
        print_row(
            job_name,
            tool_name,
            f"{seconds:.2f}",
            f"{seconds / median_seconds[0]:.2f}",
            f"{first_run.peak_memory_mb:.0f}",
            *_format_accuracy(first_run, workload),
        )


def _format_accuracy(run: TimedRun, workload: Workload) -> tuple[str, str]:
    """Format the top-1 accuracy on animals, and the fraction of blanks that get no label."""
    correct_flags, rejected_flags = [], []
    for row in map(json.loads, run.stdout.splitlines()):
        true_label = workload.true_labels[row["path"]]
        if true_label == BLANK_LABEL:
            rejected_flags.append(row["label"] is None)
        else:
            top_label = row["top"][0]["label"] if row.get("top") else row["label"]
            correct_flags.append(top_label == true_label)
    rejected = f"{statistics.mean(rejected_flags):.0%}" if rejected_flags else ""
    return f"{statistics.mean(correct_flags):.1%}", rejected


def _find_confusable_classes(directory: Path) -> dict[str, Sequence[str]]:
    """Return the paths by label of the classes that `benchmarks.accuracy --confusable` uses."""
    from benchmarks.photo_sets import load_photo_set

    model = resolve_model(None, "auto")
    dataset = load_photo_set(directory, model, max_photos_per_class=20, episode_count=0)
    labels = dataset.select_confusable_classes().labels
    return {label: paths for label, paths in find_classes(directory).items() if label in labels}


def _run_classify_command(effort: str, workload: Workload, *extra_options: object) -> TimedRun:
    inputs = "--support", workload.support_directory, "--query", workload.query_directory
    options = "--effort", effort, "--no-cache", "--video", "--format", "jsonl"
    return time_cli("classify", *inputs, *options, *extra_options)


def _run_classify_api(effort: str, workload: Workload) -> TimedRun:
    return time_snippet(
        _CLASSIFY_SNIPPET,
        support=workload.support_directory,
        query=workload.query_directory,
        effort=effort,
    )


def _run_peer(
    script: str, runtime: str | None, graph_paths: Sequence[Path], workload: Workload
) -> TimedRun:
    command = ["-m", f"benchmarks.peers.{script}"]
    if runtime:
        command.append(runtime)
    return time_python(*command, workload.support_directory, workload.query_directory, *graph_paths)


def _create_fieldshot_tools(effort: str) -> dict[str, Tool]:
    return {
        "fieldshot": partial(_run_classify_command, effort),
        "from Python": partial(_run_classify_api, effort),
    }


def _create_peer_tools(script: str, *graph_paths: Path) -> dict[str, Tool]:
    """Return the peer `script` on each inference runtime that is available."""
    runtimes = {"OpenVINO": "openvino", "ONNX Runtime": "onnxruntime"}
    if fieldshot.describe()["back ends"]["tensorrt"].startswith("available"):
        runtimes["plain FP16 engine"] = "tensorrt"
    return {
        name: partial(_run_peer, script, runtime, graph_paths) for name, runtime in runtimes.items()
    }


def _export_peer_backbone(effort: str) -> Path:
    if effort == "best":
        return export_peer_graph("export_plain", DINOV2_BASE)
    return export_peer_graph("export_plain")


def _create_detector_peer_tools(effort: str) -> dict[str, Tool]:
    detector_path = export_peer_graph("export_detector")
    return _create_peer_tools("detector_job", detector_path, _export_peer_backbone(effort))


def _create_close_up_tools(effort: str) -> dict[str, Tool]:
    return {
        **_create_fieldshot_tools(effort),
        **_create_peer_tools("plain_job", _export_peer_backbone(effort)),
        "easyfsl": partial(_run_peer, "easyfsl_job", None, ()),
    }


def _create_frame_tools(effort: str) -> dict[str, Tool]:
    return _create_fieldshot_tools(effort) | _create_detector_peer_tools(effort)


def _create_project_tools(effort: str) -> dict[str, Tool]:
    def run_with_project(workload: Workload) -> TimedRun:
        with tempfile.TemporaryDirectory() as directory:
            project_path = Path(directory, "season.db")
            return _run_classify_command(effort, workload, "--project", project_path)

    return {"fieldshot": run_with_project} | _create_detector_peer_tools(effort)
