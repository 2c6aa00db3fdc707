"""Converts between a frame's rows and the animals that the review app displays and edits."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fieldshot.runtime.base.text import escape_unprintable
from fieldshot.runtime.types import PLACEHOLDER_STATUSES, PLACEHOLDERS, UNNAMED, Box, Prediction
from fieldshot.store.labels import Label


@dataclass(frozen=True)
class Animal:
    """One box, or several animals of one outcome that have no box."""

    label: str | None  # None if it has no name yet
    box: Box | None
    count: int = 1


def list_animals(row: Prediction, *, has_own_boxes: bool) -> list[Animal]:
    """Return the animals that `row` counts, the one in its own box first.

    Args:
        has_own_boxes: whether the frame's other detections are among them, as when it has one row.
    """
    if row.status in ("empty", "error"):
        return []
    remaining = Counter(row.counts or {row.outcome: row.count or 1})
    boxes = [(row.outcome, row.box)]
    if has_own_boxes and row.is_classified:
        boxes += [
            (detection.label or UNNAMED, detection.box)
            for detection in row.detections or ()
            if detection.category == "animal" and detection.box != row.box
        ]
    animals = []
    for outcome, box in boxes:
        if box and remaining[outcome] > 0:
            remaining[outcome] -= 1
            animals.append(Animal(outcome, box))
    animals += [Animal(outcome, None, count) for outcome, count in (+remaining).items()]
    return [
        replace(animal, label=_format_label(animal.label or UNNAMED, row)) for animal in animals
    ]


def build_frame_labels(media_id: int, animals: Sequence[Animal]) -> list[Label]:
    """Return a label for each box of `animals`, or the label of an empty frame if there are none.

    Animals without a box are counted in the first animal's label. As labels of their own, they
    would teach the model that the frame's best detection is of their species.
    """
    labels: list[Label] = []
    first_index, counts = None, Counter[str]()
    for animal in sorted(animals, key=lambda animal: animal.box is None):
        outcome = animal.label or UNNAMED
        if PLACEHOLDER_STATUSES.get(outcome, "named") in ("named", "unknown"):
            if first_index is None or animal.box is None:
                counts[outcome] += animal.count
            if first_index is None:
                first_index = len(labels)
            elif animal.box is None:
                continue
        labels.append(Label(media_id, outcome, count=animal.count, box=animal.box))
    if first_index is not None:
        labels[first_index] = replace(labels[first_index], count=None, counts=counts)
    return labels or [Label(media_id, PLACEHOLDERS["empty"])]


def _format_label(outcome: str, row: Prediction) -> str | None:
    return None if outcome == UNNAMED and not row.verified else escape_unprintable(outcome)
