"""How often a row's `taxon` is right, and how fine it is, with half of the species not enrolled.

Classes whose names match no taxon are left out, because their true taxon is not known.
"""

import json
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np

import fieldshot
from benchmarks.options import EXISTING_PATH
from benchmarks.tables import print_header, print_row
from fieldshot.calib.evaluation.camera_traps import LabelledFrame, read_labelled_frames
from fieldshot.runtime.media.discovery import find_classes
from fieldshot.runtime.taxonomy.matching import match_name
from fieldshot.runtime.taxonomy.table import RANKS
from fieldshot.runtime.types import Prediction

FramesByLabel = dict[str, list[LabelledFrame]]


@dataclass(frozen=True)
class Outcome:
    """A query's prediction, with the scientific names of its true lineage."""

    prediction: Prediction
    true_lineage: frozenset[str]
    is_enrolled: bool


def load_frames(path: Path, max_photos_per_class: int, class_step: int = 1) -> FramesByLabel:
    """Read a directory of class directories, or the frames with a box in a CSV file.

    Args:
        class_step: 2 selects the odd-numbered classes, which the default model was not fitted to.
    """
    frames: FramesByLabel = defaultdict(list)
    if path.is_dir():
        for label, paths in list(find_classes(path).items())[class_step - 1 :: class_step]:
            frames[label] = [LabelledFrame(photo, label, photo, ()) for photo in paths]
    else:
        for frame in read_labelled_frames(path):
            if frame.subjects:
                frames[frame.label].append(frame)
    return {
        label: class_frames[:: max(len(class_frames) // max_photos_per_class, 1)][
            :max_photos_per_class
        ]
        for label, class_frames in frames.items()
        if match_name(label)
    }


def run_episode(frames: FramesByLabel, shot: int, rng: np.random.Generator) -> Iterator[Outcome]:
    """Enroll half of the classes, and classify the frames of every group that is not enrolled."""
    support: dict[str, list[str]] = {}
    queries: list[LabelledFrame] = []
    enrolled_labels = set(rng.permutation(list(frames))[: (len(frames) + 1) // 2].tolist())
    for label, class_frames in frames.items():
        groups = rng.permutation(sorted({frame.group for frame in class_frames})).tolist()
        support_groups = groups[: min(shot, len(groups) - 1)]
        queries += [frame for frame in class_frames if frame.group not in support_groups]
        if label in enrolled_labels:
            paths = {frame.group: frame.path for frame in class_frames}
            support[label] = [paths[group] for group in support_groups]
    with tempfile.TemporaryDirectory() as directory:
        boxes_path = _write_true_boxes(frames, Path(directory))
        classifier = fieldshot.Classifier(support, support_detections=boxes_path, find="never")
        predictions = classifier.classify([frame.path for frame in queries], detections=boxes_path)
        for frame, prediction in zip(queries, predictions, strict=True):
            true_taxon = match_name(frame.label)
            assert true_taxon
            lineage = frozenset(taxon.scientific_name for taxon in true_taxon.lineage)
            yield Outcome(prediction, lineage, frame.label in enrolled_labels)


def _write_true_boxes(frames: FramesByLabel, directory: Path) -> Path | None:
    """Write each frame's first box as a MegaDetector file, or return None if there are no boxes."""
    images = [
        {
            "file": frame.path,
            "detections": [{"category": "1", "conf": 1, "bbox": frame.subjects[0].box}],
        }
        for class_frames in frames.values()
        for frame in class_frames
        if frame.subjects
    ]
    path = directory / "boxes.json"
    path.write_text(json.dumps({"detection_categories": {"1": "animal"}, "images": images}))
    return path if images else None


def report_outcomes(name: str, shot: int, outcomes: Sequence[Outcome]) -> None:
    """Print the precision and coverage of `taxon`, and the precision of `label` for comparison."""
    rows = [(outcome.prediction.to_row(), outcome.true_lineage) for outcome in outcomes]
    shares = [
        [row["taxon"] in lineage for row, lineage in rows if "taxon" in row],
        ["taxon" in row for row, _ in rows],
        [row.get("taxon_rank") in RANKS[:3] for row, _ in rows],
        [row.get("taxon_rank") == "species" for row, _ in rows],
        [row["scientific_name"] in lineage for row, lineage in rows if row["label"]],
    ]
    print_row(name, shot, *(f"{np.mean(share):.1%}" if share else "-" for share in shares))


@click.command(context_settings={"show_default": True})
@click.argument("data", nargs=-1, type=EXISTING_PATH)
@click.option("--odd", is_flag=True, help="Use only the classes that the model was not fitted to.")
@click.option("--photos", "photo_count", default=12, help="Maximum photos per class.")
@click.option("--shot", "shots", multiple=True, default=(1, 5), help="Examples per class.")
@click.option("--tasks", "episode_count", default=5, help="Episodes per shot.")
def main(
    data: tuple[Path, ...], odd: bool, photo_count: int, shots: tuple[int, ...], episode_count: int
) -> None:
    """Measure `taxon` on directories of class directories, or on CSV files of true boxes."""
    titles = "taxon is right", "has a taxon", "family or finer", "species", "label is right"
    print_header("set, classes", "shots", *titles)
    for path in data:
        frames = load_frames(path, photo_count, class_step=2 if odd else 1)
        for shot in shots:
            rng = np.random.default_rng(shot)
            outcomes = [
                outcome for _ in range(episode_count) for outcome in run_episode(frames, shot, rng)
            ]
            report_outcomes(f"{path.stem}, {len(frames)}", shot, outcomes)


if __name__ == "__main__":
    main()
