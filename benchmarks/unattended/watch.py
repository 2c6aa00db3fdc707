"""The visit detection accuracy of `watch`, and its CPU and memory use over time."""

import itertools
import json
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import psutil
from PIL import Image, ImageDraw

import fieldshot
from benchmarks.speed.processes import build_cli_command
from benchmarks.tables import print_header, print_row
from benchmarks.unattended.camera import (
    DISCONNECT,
    encode_h264_parts,
    encode_mjpeg_part,
    generate_noisy_frames,
    serve_fake_camera,
)
from fieldshot.calib.evaluation.camera_traps import BLANK_LABEL, LabelledFrame

_FRAME_SIZE = (1280, 720)
_FRAMES_PER_SECOND = 10
_SHOT = 5
_ANIMAL_FRAMES_PER_STREAM = 4
_COOLDOWN_SECONDS = 3
_VISIT_GAP_SECONDS = 5
_MAX_SMALL_BOX_AREA = 0.03  # as a fraction of the frame's area
_MAX_EDGE_DISTANCE = 0.1  # as a fraction of the frame's width or height


def enroll_and_select_test_bursts(
    frames: Sequence[LabelledFrame], support_path: Path
) -> list[list[LabelledFrame]]:
    """Enroll two bursts of each species into `support_path`, and return the test bursts.

    A test burst is one that was not enrolled, and has a blank frame and four animal frames.
    """
    bursts: dict[str, list[LabelledFrame]] = {}
    for frame in frames:
        bursts.setdefault(frame.group, []).append(frame)
    label_by_group = {frame.group: frame.label for frame in frames if frame.label != BLANK_LABEL}
    testable_groups = [
        group
        for group, burst in bursts.items()
        if any(frame.label == BLANK_LABEL for frame in burst)
        and sum(bool(frame.subjects) for frame in burst) >= _ANIMAL_FRAMES_PER_STREAM
    ]
    support = {}
    for label in sorted(set(label_by_group.values())):
        groups = [group for group in label_by_group if label_by_group[group] == label]
        # Bursts that cannot be tested on are enrolled first.
        groups.sort(key=lambda group: group in testable_groups)
        paths = [
            frame.path for group in groups[:2] for frame in bursts.pop(group) if frame.subjects
        ]
        support[label] = paths[:: max(len(paths) // _SHOT, 1)][:_SHOT]
    fieldshot.enroll(support, support_path)
    return [bursts[group] for group in testable_groups if group in bursts]


def report_visits(
    bursts: Sequence[Sequence[LabelledFrame]], support_path: Path, directory: Path
) -> None:
    """Print how many visits `watch` reports exactly once, and with the correct label.

    Each burst becomes a stream with two visits, two disconnections and truncated frames.
    """
    all_counts: Counter[str] = Counter()
    small_animal_counts: Counter[str] = Counter()
    for burst in bursts:
        animals = [frame for frame in burst if frame.subjects]
        animals.sort(key=_has_small_animal_at_edge, reverse=True)
        blank = next(frame for frame in burst if frame.label == BLANK_LABEL)
        script = [
            *_encode_scene(blank, seconds=2),
            *_encode_scene(animals[0], seconds=2),
            DISCONNECT,  # during the first visit
            *_encode_scene(animals[1], seconds=2),
            *_encode_scene(blank, seconds=_VISIT_GAP_SECONDS),
            DISCONNECT,
            *_encode_scene(blank, seconds=1),
            *_encode_scene(animals[2], seconds=2),
            *_encode_scene(animals[3], seconds=2),
            *_encode_scene(blank, seconds=_VISIT_GAP_SECONDS),
        ]
        options = "--save", directory / "visits", "--cooldown", _COOLDOWN_SECONDS
        with (
            serve_fake_camera(script, _FRAMES_PER_SECOND) as (url, finished),
            _start_watch(support_path, url, *options) as process,
        ):
            finished.wait()
            process.terminate()
            rows = list(map(json.loads, process.communicate()[0].splitlines()))
        shutil.rmtree(directory / "visits")
        boundary_seconds = 8 + _VISIT_GAP_SECONDS / 2
        for is_second_visit, visit_frames in ((False, animals[:2]), (True, animals[2:4])):
            labels = [
                row["label"]
                for row in rows
                if (row["seconds"] > boundary_seconds) == is_second_visit and row["path"]
            ]
            outcomes = ["total", ("missed", "once", "repeated")[min(len(labels), 2)]]
            if labels == [visit_frames[0].label]:
                outcomes.append("correct")
            all_counts.update(outcomes)
            if all(map(_has_small_animal_at_edge, visit_frames)):
                small_animal_counts.update(outcomes)
        reported = [(row["seconds"], row["label"]) for row in rows]
        print(burst[0].group, animals[0].label, reported, file=sys.stderr)
    print_header("visits", "total", "reported once", "more than once", "missed", "correct label")
    subsets = {"all": all_counts, "with a small animal at the edge": small_animal_counts}
    for name, counts in subsets.items():
        print_row(
            name, *(counts[key] for key in ("total", "once", "repeated", "missed", "correct"))
        )


def report_idle_cpu(blank: LabelledFrame, support_path: Path) -> None:
    """Print the CPU use of `watch` on a static 720p scene with sensor noise and a timestamp."""
    print_header("static scene", "fraction of one core")
    for codec, frame_rate in (("MJPEG", 30), ("H.264", 15), ("H.264", 30)):
        noisy_frames = generate_noisy_frames(_load_image(blank), 10)
        images = _overlay_timestamps(noisy_frames, frame_rate, seconds=60)
        script = (
            list(map(encode_mjpeg_part, images))
            if codec == "MJPEG"
            else encode_h264_parts(images, frame_rate)
        )
        with (
            serve_fake_camera(script, frame_rate) as (url, _),
            _start_watch(support_path, url, "--visits") as process,
        ):
            time.sleep(15)
            cpu_percent = psutil.Process(process.pid).cpu_percent(interval=40)
            print_row(f"{codec}, {frame_rate} frames a second", f"{cpu_percent:.1f}%")


def report_memory(
    burst: Sequence[LabelledFrame], support_path: Path, directory: Path, frame_count: int
) -> None:
    """Print the memory of `watch` on a fast stream with periodic visits and disconnections."""
    blank = next(frame for frame in burst if frame.label == BLANK_LABEL)
    animal = next(frame for frame in burst if frame.subjects)
    blank_images = generate_noisy_frames(_load_image(blank), 10)
    animal_images = generate_noisy_frames(_load_image(animal), 10)
    parts = encode_h264_parts(blank_images * 90 + animal_images * 10, 25)
    samples_mb = []

    def generate_script() -> Iterator[bytes]:
        for sent_count, part in enumerate(itertools.islice(itertools.cycle(parts), frame_count), 1):
            yield part
            if sent_count % (frame_count // 10) == 0:
                samples_mb.append(psutil.Process(process.pid).memory_info().rss // 10**6)
                yield DISCONNECT

    options = "--fps", 100, "--cooldown", 0.5, "--project", directory / "watch.db", "--max-disk", 2
    with (
        serve_fake_camera(generate_script(), 400) as (url, finished),
        _start_watch(support_path, url, *options) as process,
    ):
        finished.wait()
        process.terminate()
        visit_count = len(process.communicate()[0].splitlines())
    print_header("frames", "visits", "MB after each tenth")
    print_row(frame_count, visit_count, " ".join(map(str, samples_mb)))


@contextmanager
def _start_watch(support_path: Path, url: str, *options: object) -> Iterator[subprocess.Popen[str]]:
    """Yield a `watch` process that writes JSON Lines to a pipe, and terminate it on exit."""
    command = build_cli_command(
        "watch", "--support", support_path, "--source", url, *options, "--format", "jsonl"
    )
    environment = os.environ | {"no_proxy": "*"}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, env=environment
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def _encode_scene(frame: LabelledFrame, seconds: int) -> list[bytes]:
    """Return MJPEG parts that show `frame` for `seconds`. Every seventh part is truncated."""
    images = generate_noisy_frames(_load_image(frame), 7)
    parts = [encode_mjpeg_part(image, truncated=index == 3) for index, image in enumerate(images)]
    return list(itertools.islice(itertools.cycle(parts), seconds * _FRAMES_PER_SECOND))


def _overlay_timestamps(
    images: Iterable[Image.Image], frame_rate: int, seconds: int
) -> Iterator[Image.Image]:
    """Repeat `images` for `seconds`, with the running time drawn on each frame."""
    for index, image in zip(range(frame_rate * seconds), itertools.cycle(images)):
        text = str(datetime(2026, 5, 1, 6, 0, index // frame_rate))
        annotated = image.copy()
        ImageDraw.Draw(annotated).text((30, 60), text, "white", font_size=32)
        yield annotated


def _load_image(frame: LabelledFrame) -> Image.Image:
    return Image.open(frame.path).convert("RGB").resize(_FRAME_SIZE)


def _has_small_animal_at_edge(frame: LabelledFrame) -> bool:
    left, top, width, height = frame.subjects[0].box or (0, 0, 1, 1)
    edge_distance = min(left, top, 1 - left - width, 1 - top - height)
    return width * height < _MAX_SMALL_BOX_AREA and edge_distance < _MAX_EDGE_DISTANCE
