"""The counts by class of the rows whose animals have several outcomes, and their boxes' labels."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fieldshot.runtime.types import UNNAMED, Box, Detection, Prediction
from fieldshot.store.database import Store
from fieldshot.store.serialization import (
    NO_CLASS,
    RANKING_DTYPE,
    pack_box,
    pack_ranking,
    unpack_detections,
    unpack_ranking,
)

# A subquery with one row for each named species of each published row.
SPECIES_ROWS_SQL = f"""(
    SELECT media_id, verified, class_id, count, confidence FROM published_rows
    WHERE status = 'named' AND class_counts IS NULL
    UNION ALL
    SELECT media_id, verified, json_extract(value, '$[0]'), json_extract(value, '$[1]'),
        json_extract(value, '$[2]')
    FROM published_rows, json_each(class_counts)
    WHERE class_counts IS NOT NULL AND json_extract(value, '$[0]') != {NO_CLASS})"""


class StoredCount(NamedTuple):
    """The animals of one outcome in a row."""

    class_id: int  # NO_CLASS for the unnamed
    animal_count: int
    confidence: float | None = 1.0  # of the first of them


def pack_counts(counts: Iterable[StoredCount]) -> str | None:
    """Return `class_counts` as JSON, with equal classes merged, or None for at most one class."""
    merged: dict[int, StoredCount] = {}
    for item in counts:
        first = merged.get(item.class_id, item._replace(animal_count=0))
        merged[item.class_id] = first._replace(animal_count=first.animal_count + item.animal_count)
    return json.dumps(list(merged.values())) if len(merged) > 1 else None


def unpack_counts(packed: str | None) -> list[StoredCount]:
    """Decode the output of `pack_counts`."""
    return list(map(StoredCount._make, json.loads(packed))) if packed else []


def register_outcome(store: Store, outcome: str | None) -> int:
    """Return the class id of a label, registering a new one, or NO_CLASS for None and UNNAMED."""
    return NO_CLASS if outcome is None or outcome == UNNAMED else store.register_class(outcome)


def decode_counts(packed: str, class_names: Mapping[int, str]) -> dict[str, int]:
    """Return `Prediction.counts` for a value of `class_counts`."""
    return {
        class_names.get(item.class_id, UNNAMED): item.animal_count for item in unpack_counts(packed)
    }


def assign_row_animals(store: Store, media_id: int, boxes: Sequence[bytes | None]) -> None:
    """Give the prediction that has the first of `boxes` the classes of the animals in them.

    It is for a row that was split from one with more animals. Any that it counts beyond
    `boxes` have the class of the first.
    """
    row = store.execute(
        "SELECT row_index, count, class_id, frame_detections, detection_classes FROM predictions "
        "WHERE media_id = ? AND box = ? AND detection_classes IS NOT NULL",
        media_id,
        boxes[0],
    ).fetchone()
    if row is None:
        return
    row_index, count, old_class_id, detections, packed_classes = row
    listed_boxes = (pack_box(detection.box) for detection in unpack_detections(detections))
    classes = dict(zip(listed_boxes, unpack_ranking(packed_classes), strict=True))
    class_id, confidence = classes[boxes[0]]
    animals = [StoredCount(classes[box][0], 1, classes[box][1]) for box in boxes]
    class_counts = pack_counts([*animals, StoredCount(class_id, count - len(boxes))])
    condition = "WHERE media_id = ? AND row_index = ?"
    statement = f"UPDATE predictions SET class_counts = ? {condition}"
    store.execute(statement, class_counts, media_id, row_index)
    if class_id != (old_class_id or NO_CLASS):
        store.execute(
            "UPDATE predictions SET status = ?, class_id = ?, confidence = ?, top_classes = ?, "
            f"known = ? {condition}",
            "named" if class_id else "unknown",
            class_id or None,
            confidence,
            pack_ranking([(class_id, confidence)] if class_id else []),
            # An animal's own `known` is not stored.
            confidence if class_id else 0,
            media_id,
            row_index,
        )


def rename_counted_class(store: Store, decision_id: int, old_id: int, new_id: int) -> None:
    """Replace a class in the predictions' counts and detections, and in a decision's labels."""

    def rename_counts(packed: str | None) -> str | None:
        return pack_counts(
            item._replace(class_id=new_id) if item.class_id == old_id else item
            for item in unpack_counts(packed)
        )

    query = "SELECT class_counts, id FROM labels WHERE decision_id = ? AND class_counts IS NOT NULL"
    store.execute_many(
        "UPDATE labels SET class_counts = ? WHERE id = ?",
        [(rename_counts(packed), key) for packed, key in store.execute(query, decision_id)],
    )
    updates = []
    for media_id, row_index, counts, packed_classes in store.execute(
        "SELECT media_id, row_index, class_counts, detection_classes FROM predictions "
        "WHERE class_counts IS NOT NULL OR detection_classes IS NOT NULL"
    ):
        classes = np.frombuffer(packed_classes or b"", RANKING_DTYPE).copy()
        classes["class_id"][classes["class_id"] == old_id] = new_id
        renamed = rename_counts(counts), classes.tobytes() or None
        if renamed != (counts, packed_classes):
            updates.append((*renamed, media_id, row_index))
    store.execute_many(
        "UPDATE predictions SET class_counts = ?, detection_classes = ? "
        "WHERE media_id = ? AND row_index = ?",
        updates,
    )


def reconcile_detection_labels(rows: Sequence[Prediction]) -> list[Prediction]:
    """Return the rows of one frame, with labels on their detections that agree with their counts.

    A row's own box has the row's label. Another animal keeps the model's label while the counts
    have an animal of that label left, and otherwise takes any that is left, or none.
    """
    remaining = Counter[str]()
    for row in rows:
        remaining.update(row.counts)
    sources: dict[Box | None, Prediction | Detection] = {}
    for row in rows:
        if row.is_classified and row.box is not None and row.box not in sources:
            sources[row.box] = row
            remaining[row.outcome] -= 1
    animals = {
        detection.box: detection
        for row in rows
        for detection in row.detections or ()
        if detection.category == "animal" and detection.box not in sources
    }
    for box, detection in animals.items():
        if remaining[detection.label or UNNAMED] > 0:
            sources[box] = detection
            remaining[detection.label or UNNAMED] -= 1
    labels = {
        box: (
            source.label,
            source.label_confidence if isinstance(source, Detection) else source.confidence,
        )
        for box, source in sources.items()
    }
    confidences = {row.outcome: row.confidence for row in rows}
    unassigned_boxes = [box for box in animals if box not in sources]
    for box, outcome in zip(unassigned_boxes, remaining.elements(), strict=False):
        labels[box] = None if outcome == UNNAMED else outcome, confidences.get(outcome, 1.0)

    def relabel_detection(detection: Detection) -> Detection:
        label, confidence = labels.get(detection.box, (None, None))
        if label is None or detection.category != "animal":
            label = confidence = None
        if (label, confidence) == (detection.label, detection.label_confidence):
            return detection
        return replace(detection, label=label, label_confidence=confidence)

    return [
        replace(row, detections=row.detections and tuple(map(relabel_detection, row.detections)))
        for row in rows
    ]
