"""Counts in crowded frames: a colony, herds, and synthetic 12 MP frames of small birds."""

import io
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import click
import numpy as np
from PIL import Image

import fieldshot
from benchmarks.options import EXISTING_DIRECTORY, EXISTING_FILE
from benchmarks.tables import print_header, print_row
from fieldshot.calib.evaluation.camera_traps import (
    BLANK_LABEL,
    LabelledFrame,
    read_labelled_frames,
    split_train_test,
)
from fieldshot.runtime.detection.boxes import compute_intersections
from fieldshot.runtime.media.discovery import find_classes
from fieldshot.runtime.media.inputs import create_frame

_SHOT = 5
_FRAME_SIZE = (4000, 3000)
_BIRD_COUNT_RANGE = (10, 40)
_BIRD_WIDTH_RANGE = (60, 400)
_SPECIES_COUNT = 8
_BOOTSTRAP_SAMPLES = 2000


def format_count_error(errors: Sequence[int], true_counts: Sequence[int]) -> str:
    """Format the frames' summed `errors` over their summed `true_counts`, with a 95% interval."""
    rows = np.random.default_rng(0).integers(len(errors), size=(_BOOTSTRAP_SAMPLES, len(errors)))
    ratios = np.take(errors, rows).sum(axis=1) / np.take(true_counts, rows).sum(axis=1)
    low, high = np.percentile(ratios, [2.5, 97.5])
    return f"{sum(errors) / sum(true_counts):.0%} ({low:.0%} to {high:.0%})"


def compose_frame(
    rng: np.random.Generator, background_path: str, photos: Mapping[str, Sequence[str]]
) -> tuple[bytes, Counter[str]]:
    """Return a JPEG file with `photos` pasted on an enlarged background, and their counts."""
    frame = Image.open(background_path).convert("RGB").resize(_FRAME_SIZE)
    boxes, counts = np.zeros((0, 4)), Counter[str]()
    bird_count = rng.integers(*_BIRD_COUNT_RANGE, endpoint=True)
    while len(boxes) < bird_count:
        label = str(rng.choice(list(photos)))
        photo = Image.open(rng.choice(photos[label])).convert("RGB")
        width = round(np.exp(rng.uniform(*np.log(_BIRD_WIDTH_RANGE))))
        size = width, round(width * photo.height / photo.width)
        left, top = rng.integers(np.subtract(_FRAME_SIZE, size)).tolist()
        box = np.array([[left, top, left + size[0], top + size[1]]])
        if not compute_intersections(box, boxes).any():
            frame.paste(photo.resize(size), (left, top))
            boxes = np.vstack([boxes, box])
            counts[label] += 1
    stream = io.BytesIO()
    frame.save(stream, "JPEG", quality=90)
    return stream.getvalue(), counts


def report_boxed_frames(
    name: str, frames: Sequence[LabelledFrame], classifier: fieldshot.Classifier
) -> None:
    """Print the error of `count` against the number of labelled boxes."""
    rows = classifier.classify([frame.path for frame in frames])
    counts = [(row.count or 0) if row.is_classified else 0 for row in rows]
    true_counts = [len(frame.subjects) for frame in frames]
    error = format_count_error(np.abs(np.subtract(counts, true_counts)).tolist(), true_counts)
    print_row(name, len(frames), sum(true_counts), sum(counts), error, "")


def report_synthetic_frames(directory: Path, backgrounds: Sequence[str], frame_count: int) -> None:
    """Print the errors on frames of odd-numbered classes, which no part of the model has seen."""
    rng, classes = np.random.default_rng(0), find_classes(directory)
    labels = rng.choice(list(classes)[1::2], _SPECIES_COUNT, replace=False).tolist()
    classifier = fieldshot.Classifier({label: classes[label][:_SHOT] for label in labels})
    photos = {label: classes[label][_SHOT:] for label in labels}
    true_totals, totals, species_errors = [], [], []
    for _ in range(frame_count):
        content, true_counts = compose_frame(rng, rng.choice(backgrounds), photos)
        (row,) = classifier.classify(content)
        counts = row.counts or {}
        true_totals.append(true_counts.total())
        totals.append(sum(counts.values()))
        species_errors.append(sum(abs(counts.get(key, 0) - true_counts[key]) for key in labels))
    print_row(
        f"12 MP frames of {directory.name}",
        frame_count,
        sum(true_totals),
        sum(totals),
        format_count_error(np.abs(np.subtract(totals, true_totals)).tolist(), true_totals),
        format_count_error(species_errors, true_totals),
    )


@click.command(context_settings={"show_default": True})
@click.option("--colony", type=EXISTING_FILE, help="A table whose other half was trained on.")
@click.option("--herds", type=EXISTING_FILE, help="A table of boxed frames, not used in training.")
@click.option("--birds", type=EXISTING_DIRECTORY, help="Photos that are cropped to the bird.")
@click.option(
    "--frames",
    "frames_table",
    type=EXISTING_FILE,
    required=True,
    help="A table whose animals are the examples for --herds, and whose blanks are backgrounds.",
)
@click.option("--synthetic-frames", "synthetic_count", default=20)
def main(
    colony: Path | None,
    herds: Path | None,
    birds: Path | None,
    frames_table: Path,
    synthetic_count: int,
) -> None:
    """Measure count errors with default options. The colony's examples are close-ups."""
    other_frames = read_labelled_frames(frames_table)
    print_header("set", "frames", "animals", "counted", "count error", "count error by species")
    if colony:
        training_frames, test_frames = split_train_test(read_labelled_frames(colony))
        examples = [
            create_frame(frame.path).crop_box(frame.subjects[0].box, 224)
            for frame in training_frames
            if frame.subjects
        ]
        classifier = fieldshot.Classifier({"bird": examples[:_SHOT]})
        report_boxed_frames(colony.stem, test_frames, classifier)
    if herds:
        paths = [frame.path for frame in other_frames if frame.subjects]
        classifier = fieldshot.Classifier({"animal": paths[:: len(paths) // _SHOT]})
        frames = [frame for frame in read_labelled_frames(herds) if frame.subjects]
        report_boxed_frames(herds.stem, frames, classifier)
        crowded = [frame for frame in frames if len(frame.subjects) > 1]
        report_boxed_frames(f"{herds.stem}, two or more animals", crowded, classifier)
    if birds:
        backgrounds = [frame.path for frame in other_frames if frame.label == BLANK_LABEL]
        report_synthetic_frames(birds, backgrounds, synthetic_count)


if __name__ == "__main__":
    main()
