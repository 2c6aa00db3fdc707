"""Writers of each job's input files, from labelled photos. Existing files are reused."""

import itertools
import json
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.projects.seasons import insert_capture_time
from benchmarks.speed.media_encoders import MediaFormat, encode_image
from fieldshot.calib.evaluation.camera_traps import (
    BLANK_LABEL,
    LabelledFrame,
    read_labelled_frames,
    sample_group_episode,
    split_train_test,
)
from fieldshot.runtime.base.files import write_file_atomically
from fieldshot.runtime.base.workers import map_ordered, split_batches
from fieldshot.runtime.media.discovery import find_photos

_FRAME_WIDTH = 2048
_FRAMES_PER_BURST = 3
_FRAME_SHOT = 5
_JPEG_COMMENT_MARKER = b"\xff\xfe"


@dataclass(frozen=True)
class Workload:
    """The input files of a job. Both directories have one level of subdirectories."""

    support_directory: Path
    query_directory: Path
    true_labels: Mapping[str, str]  # by query path


def write_close_up_workload(
    paths_by_label: Mapping[str, Sequence[str]],
    directory: Path,
    shot: int,
    query_count: int,
    query_format: MediaFormat,
    support_format: MediaFormat | None = None,
) -> Workload:
    """Write `shot` support photos per class, and `query_count` queries spread over the classes.

    `support_format` defaults to `query_format`.
    """
    rng = random.Random(0)
    encoders: dict[Path, Callable[[], bytes]] = {}
    true_labels = {}
    for class_index, (label, paths) in enumerate(paths_by_label.items()):
        class_query_count = len(range(class_index, query_count, len(paths_by_label)))
        for index, source_path in enumerate(rng.sample(paths, shot + class_query_count)):
            if index < shot:
                media_format = support_format or query_format
                path = directory / "support" / label / f"{index}.{media_format.extension}"
            else:
                media_format = query_format
                path = directory / "query" / label / f"{index}.{media_format.extension}"
                true_labels[str(path)] = label
            encoders[path] = partial(media_format.encode_file, source_path)
    _write_missing_files(encoders)
    return Workload(directory / "support", directory / "query", true_labels)


def write_frame_workload(table_path: Path, directory: Path, query_count: int) -> Workload:
    """Write `query_count` single frames with an animal, repeating those in the table."""
    frames = _write_support_frames(table_path, directory)
    animal_frames = itertools.cycle(frame for frame in frames if frame.label != BLANK_LABEL)
    bursts = [[frame] for frame in itertools.islice(animal_frames, query_count)]
    return _write_query_bursts(directory, bursts)


def write_burst_workload(
    table_path: Path, directory: Path, query_count: int, empty_fraction: float
) -> Workload:
    """Write bursts of three consecutive frames, which are all empty or all have an animal."""
    frames = _write_support_frames(table_path, directory)
    frames.sort(key=lambda frame: Path(frame.path).name)
    complete_bursts = [
        burst
        for _, sequence in itertools.groupby(frames, lambda frame: (frame.group, frame.label))
        for burst in split_batches(sequence, _FRAMES_PER_BURST)
        if len(burst) == _FRAMES_PER_BURST
    ]
    rng = random.Random(0)
    rng.shuffle(complete_bursts)
    bursts: list[list[LabelledFrame]] = []
    for is_empty, fraction in ((True, empty_fraction), (False, 1 - empty_fraction)):
        matching = [
            burst for burst in complete_bursts if (burst[0].label == BLANK_LABEL) == is_empty
        ]
        burst_count = round(fraction * query_count / _FRAMES_PER_BURST)
        bursts += itertools.islice(itertools.cycle(matching), burst_count)
    return _write_query_bursts(directory, rng.sample(bursts, len(bursts)))


def _encode_frame(source_path: str, capture_time: datetime | None = None) -> bytes:
    jpeg = encode_image(source_path, _FRAME_WIDTH, crop=True)
    return insert_capture_time(jpeg, capture_time) if capture_time else jpeg


def _write_support_frames(table_path: Path, directory: Path) -> list[LabelledFrame]:
    """Write five frames per species from the test split, and return the other groups' frames."""
    frames = split_train_test(read_labelled_frames(table_path))[1]
    species = sorted({frame.label for frame in frames} - {BLANK_LABEL})
    classes = np.array(
        [-1 if frame.label == BLANK_LABEL else species.index(frame.label) for frame in frames]
    )
    groups = np.unique([frame.group for frame in frames], return_inverse=True)[1]
    shots = np.full(len(species), _FRAME_SHOT)
    episode, _ = sample_group_episode(np.random.default_rng(0), classes, groups, shots)
    encoders: dict[Path, Callable[[], bytes]] = {}
    for row in episode.support:
        path = directory / "support" / frames[row].label / f"{row}.jpg"
        encoders[path] = partial(_encode_frame, frames[row].path)
    _write_missing_files(encoders)
    return [frames[row] for row in np.flatnonzero(~np.isin(groups, groups[episode.support]))]


def _write_query_bursts(directory: Path, bursts: Sequence[Sequence[LabelledFrame]]) -> Workload:
    """Write one camera's frames, with the bursts an hour apart and their frames a second apart."""
    encoders: dict[Path, Callable[[], bytes]] = {}
    true_labels = {}
    for burst_index, burst in enumerate(bursts):
        for frame_index, frame in enumerate(burst):
            capture_time = datetime(2026, 5, 1) + timedelta(hours=burst_index, seconds=frame_index)
            path = directory / "query" / "cam1" / f"IMG_{len(encoders):04}.JPG"
            encoders[path] = partial(_encode_frame, frame.path, capture_time)
            true_labels[str(path)] = frame.label
    _write_missing_files(encoders)
    return Workload(directory / "support", directory / "query", true_labels)


def _write_missing_files(encoders: Mapping[Path, Callable[[], bytes]]) -> None:
    """Write each path that does not exist with the output of its encoder, in parallel."""

    def write_file(path: Path) -> None:
        if not path.exists():
            with write_file_atomically(path, overwrite=False) as stream:
                stream.write(encoders[path]())

    list(map_ordered(write_file, encoders))


def write_unique_copies(dataset_directory: Path, directory: Path, way: int, shot: int) -> Path:
    """Fill `way` subdirectories of `directory` with `shot` JPEG copies each, and return it.

    Each copy has a unique comment segment, so that no two have the same cache key.
    """
    source_paths = itertools.cycle(find_photos(dataset_directory))
    for class_index, photo_index in itertools.product(range(way), range(shot)):
        jpeg = Path(next(source_paths)).read_bytes()
        comment = f"{directory.name} {class_index} {photo_index}".encode()
        segment = _JPEG_COMMENT_MARKER + (len(comment) + 2).to_bytes(2, "big") + comment
        path = directory / str(class_index) / f"{photo_index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(jpeg[:2] + segment + jpeg[2:])
    return directory


def write_detections(query_directory: Path) -> Path:
    """Write a MegaDetector file with one small box in each photo, and return its path."""
    detections = [{"category": "1", "conf": 0.9, "bbox": [0.4, 0.4, 0.2, 0.2]}]
    images = [{"file": path, "detections": detections} for path in find_photos(query_directory)]
    output_path = query_directory.parent / "boxes.json"
    output_path.write_text(json.dumps({"detection_categories": {"1": "animal"}, "images": images}))
    return output_path
