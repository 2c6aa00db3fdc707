"""Labelled camera-trap frames, and episodes whose support and queries share no group."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fieldshot.calib.evaluation.episodes import Episode
from fieldshot.runtime.base.arrays import Indices
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.tables import parse_number, read_table
from fieldshot.runtime.detection.boxes import compute_iou, convert_to_xyxy
from fieldshot.runtime.types import BOX_COLUMNS, Box, Detection, get_category

BLANK_LABEL = "blank"
_MAX_TABLE_BYTES = 10**9
_MAX_SAMPLING_ATTEMPTS = 1000


@dataclass(frozen=True)
class LabelledFrame:
    """A whole frame and its ground truth.

    Attributes:
        label: a species, or "animal", "person", "vehicle" or "blank".
        group: the id of its burst or its camera.
        subjects: its boxes; empty for a blank frame, and for one that has no box annotations.
    """

    path: str
    label: str
    group: str
    subjects: tuple[Detection, ...]


def read_labelled_frames(table_path: Path) -> list[LabelledFrame]:
    """Read a CSV file that has one row per box, or one row for a frame with no boxes.

    The columns are path (relative to the file's directory), label, group, left, top, width and
    height. A table of model-labelled boxes also has the column confidence.
    """
    rows_by_path = defaultdict(list)
    for row in read_table(table_path, ("path", "label", "group", *BOX_COLUMNS), _MAX_TABLE_BYTES):
        row["label"] = " ".join(row["label"].split())
        if bool(row["path"]) != bool(row["label"]):
            name = row["path"] or row["label"]
            raise FieldshotError(f"{table_path}: the row {name} needs both a path and a label")
        if row["path"]:
            rows_by_path[row["path"]].append(row)

    def parse_detection(row: dict[str, str]) -> Detection:
        try:
            left, top, width, height = (parse_number(row, column) for column in BOX_COLUMNS)
            confidence = parse_number(row, "confidence")
        except ValueError as error:
            raise FieldshotError(f"{table_path}: the row {row['path']} has {error}") from error
        if left is None or top is None or width is None or height is None:
            raise FieldshotError(f"{table_path}: the row {row['path']} has an incomplete box")
        box = left, top, width, height
        return Detection(get_category(row["label"]), 1.0 if confidence is None else confidence, box)

    return [
        LabelledFrame(
            path=str(table_path.parent / path),
            label=rows[0]["label"],
            group=rows[0]["group"] or path,
            subjects=tuple(parse_detection(row) for row in rows if any(map(row.get, BOX_COLUMNS))),
        )
        for path, rows in rows_by_path.items()
    ]


def split_train_test(
    frames: Sequence[LabelledFrame],
) -> tuple[list[LabelledFrame], list[LabelledFrame]]:
    """Split `frames` into a training and a test set that share no group.

    If every group has one of several species, the even-indexed species form the training set, so
    the test species are unseen too. Otherwise the even-indexed groups do.
    """
    pairs = {(frame.group, frame.label) for frame in frames if frame.label != BLANK_LABEL}
    groups = sorted({group for group, _ in pairs})
    training_groups = set(groups[::2])
    species = sorted({label for _, label in pairs})
    if len(pairs) == len(groups) and len(species) > 1:
        training_species = species[::2]
        training_groups = {group for group, label in pairs if label in training_species}
    return (
        [frame for frame in frames if frame.group in training_groups],
        [frame for frame in frames if frame.group not in training_groups],
    )


def sample_group_episode(
    rng: np.random.Generator, classes: Indices, groups: Indices, shots: Indices
) -> tuple[Episode, Indices]:
    """Sample an episode of all the classes, with its support from about half of the groups.

    Args:
        classes: (frames,) class indices, or -1 for a frame of no class.
        groups: (frames,) group indices.
        shots: (way,) number of support frames per class.

    Returns:
        The episode, whose queries are all the classes' frames in the other groups; and the rows
        of the frames of no class in those groups.
    """
    rows_by_class = [np.flatnonzero(classes == index) for index in range(len(shots))]
    for _ in range(_MAX_SAMPLING_ATTEMPTS):
        is_support = np.isin(groups, np.flatnonzero(rng.random(groups.max() + 1) < 0.5))
        # If each group has one species, few random splits suit every class, so each is repaired.
        for rows, shot in zip(rows_by_class, shots, strict=True):
            if not shot <= is_support[rows].sum() < len(rows):
                class_groups = rng.permutation(np.unique(groups[rows]))
                is_support[np.isin(groups, class_groups)] = False
                is_support |= np.isin(groups, class_groups[: (len(class_groups) + 1) // 2])
        if all(
            shot <= is_support[rows].sum() < len(rows)
            for rows, shot in zip(rows_by_class, shots, strict=True)
        ):
            support = np.concatenate(
                [
                    rng.choice(rows[is_support[rows]], shot, replace=False)
                    for rows, shot in zip(rows_by_class, shots, strict=True)
                ]
            )
            queries = np.flatnonzero(~is_support & (classes >= 0))
            episode = Episode(
                np.arange(len(shots)), support, classes[support], queries, classes[queries]
            )
            return episode, np.flatnonzero(~is_support & (classes < 0))
    raise FieldshotError(f"a class has too few groups or frames for the shots {shots.tolist()}")


def compute_box_iou(first: Box, second: Box) -> float:
    """Return the intersection over union of two boxes given as left, top, width and height."""
    xyxy = convert_to_xyxy(np.array([first, second]))
    return float(compute_iou(xyxy[:1], xyxy[1:])[0, 0])
