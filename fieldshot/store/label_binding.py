"""Keeping each label on its subject when a file's detections or predictions are replaced.

A label's subject is identified by its anchor: the box and frame of the prediction that it was
given for. A label is published in place of the prediction that has its row index, so binding
gives the two the same index. In a project, the label keeps its index, so that a row id keeps
its meaning. A label whose subject is not detected any more stays as a row of its own.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fieldshot.runtime.base.arrays import Floats
from fieldshot.runtime.detection.boxes import compute_iou, convert_to_xyxy
from fieldshot.store.counts import assign_row_animals
from fieldshot.store.database import ID_LIST_SQL, Store, encode_id_list
from fieldshot.store.serialization import (
    pack_box,
    unpack_boxes,
    unpack_detections,
)

# A duplicate row is a smaller error than a label on a neighbouring animal, so this is not lower.
MIN_BINDING_IOU = 0.5

# For queries with `labels l`: whether another species is also labelled for that whole file. Only a
# box then shows which detection is which.
SHARES_FILE_SQL = """EXISTS (
    SELECT 1 FROM labels other WHERE other.media_id = l.media_id AND other.replaced_by IS NULL
    AND other.covers_file AND other.status IN ('named', 'unknown')
    AND other.class_id IS NOT l.class_id)"""

# The ways in which a label can match a prediction, the strongest first. An IoU is added to the
# first two.
_ANCHOR_BOX_SCORE = 7
_DRAWN_BOX_SCORE = 5
_LABEL_CLASS_SCORE = 4
_ANCHOR_CLASS_SCORE = 3
_SAME_FRAME_SCORE = 2
_SAME_ROW_SCORE = 1

# The files with a label that may not be in its subject's row. Nearly all others are skipped here.
_UNBOUND_MEDIA_QUERY = f"""
SELECT DISTINCT l.media_id FROM labels l
LEFT JOIN predictions p ON p.media_id = l.media_id AND p.row_index = l.row_index
LEFT JOIN detections d ON d.id = l.detection_id
WHERE l.media_id IN {ID_LIST_SQL} AND l.replaced_by IS NULL
AND NOT (p.status IS NOT NULL AND p.frame_number IS l.frame_number
    AND p.box IS coalesce(d.box, l.anchor_box))
AND NOT (l.covers_file AND l.row_index = 0 AND NOT EXISTS (
    SELECT 1 FROM predictions WHERE media_id = l.media_id AND row_index > 0))
"""
# The photos with a row for several animals, and a label that was given for a single row.
_SHARED_ROW_QUERY = f"""
SELECT p.media_id, p.row_index, p.count, p.box, p.frame_detections FROM predictions p
WHERE p.media_id IN {ID_LIST_SQL} AND p.count > 1 AND p.status IN ('named', 'unknown')
AND p.frame_number IS NULL AND EXISTS (
    SELECT 1 FROM labels WHERE media_id = p.media_id AND replaced_by IS NULL AND NOT covers_file)
"""
_COPY_ROW_STATEMENT = """
INSERT INTO predictions (media_id, row_index, count, box, status, class_id, confidence, known,
    top_classes, frame_detections, detection_confidence, detection_classes)
SELECT media_id, (SELECT max(row_index) + 1 FROM predictions WHERE media_id = ?1), ?3, ?4, status,
    class_id, confidence, known, top_classes, frame_detections, detection_confidence,
    detection_classes
FROM predictions WHERE media_id = ?1 AND row_index = ?2
"""


class _Label(NamedTuple):
    label_id: int
    row_index: int
    frame_number: int | None
    anchor_box: bytes | None
    box: bytes | None
    class_id: int | None
    anchor_class_id: int | None
    covers_file: bool
    detection_id: int | None
    subject_count: int | None


class _Prediction(NamedTuple):
    row_index: int
    frame_number: int | None
    box: bytes | None
    class_id: int | None
    is_animal: bool
    # Whether it stands for all that is in its frame: it has no box, or counts several animals.
    covers_frame: bool


def bind_detections(store: Store, media_ids: Collection[int]) -> None:
    """Set `detection_id` of those current labels of these files that have none."""
    query = (
        f"SELECT DISTINCT media_id FROM labels WHERE media_id IN {ID_LIST_SQL} "
        "AND replaced_by IS NULL AND detection_id IS NULL AND anchor_box IS NOT NULL"
    )
    bind_identical_detections(store, media_ids)
    for media_id in store.fetch_column(query, encode_id_list(media_ids)):
        labels = _read_labels(store, media_id)
        bound_ids = [label.detection_id for label in labels if label.detection_id]
        detections = store.execute(
            "SELECT id, frame_number, box FROM detections "
            f"WHERE media_id = ? AND rank >= 0 AND id NOT IN {ID_LIST_SQL}",
            media_id,
            encode_id_list(bound_ids),
        ).fetchall()
        if not detections:
            continue
        labels = [label for label in labels if not label.detection_id]
        detection_ids, frame_numbers, boxes = zip(*detections, strict=True)
        scores = _score_overlaps([label.anchor_box for label in labels], boxes, _ANCHOR_BOX_SCORE)
        scores *= _compare_values([label.frame_number for label in labels], frame_numbers)
        store.execute_many(
            "UPDATE labels SET detection_id = ? WHERE id = ?",
            [
                (detection_ids[detection_index], labels[label_index].label_id)
                for label_index, detection_index in _match_greedily(scores)
            ],
        )


def bind_identical_detections(store: Store, media_ids: Iterable[int]) -> None:
    """Do the part of `bind_detections` in which a detection has exactly the anchor's box."""
    # Without a box or a frame, a row other than the first is a subject that a person added.
    store.execute(
        "UPDATE labels SET detection_id = (SELECT d.id FROM detections d "
        "WHERE d.media_id = labels.media_id AND d.rank >= 0 AND d.box IS labels.anchor_box "
        "AND d.frame_number IS labels.frame_number) "
        f"WHERE media_id IN {ID_LIST_SQL} AND replaced_by IS NULL AND detection_id IS NULL "
        "AND (anchor_box IS NOT NULL OR frame_number IS NOT NULL OR row_index = 0)",
        encode_id_list(media_ids),
    )


def bind_predictions(store: Store, media_ids: Iterable[int], *, is_journal: bool = False) -> None:
    """Give each current label of these files the row index of its subject's prediction.

    Args:
        is_journal: whether the labels are renumbered, and not the predictions. A journal has no
            row ids, and its rows must stay in frame order. A clip has a row for each frame
            there, and a row for each outcome in a project.
    """
    id_list = encode_id_list(media_ids)
    for shared_row in store.execute(_SHARED_ROW_QUERY, id_list).fetchall():
        _split_shared_row(store, *shared_row)
    for media_id in store.fetch_column(_UNBOUND_MEDIA_QUERY, id_list):
        labels, predictions = _read_labels(store, media_id), _read_predictions(store, media_id)
        scores = _score_predictions(labels, predictions, match_clip_outcomes=not is_journal)
        pairs = [
            (labels[label_index].row_index, predictions[prediction_index].row_index)
            for label_index, prediction_index in _match_greedily(scores)
        ]
        label_rows = [label.row_index for label in labels]
        prediction_rows = [prediction.row_index for prediction in predictions]
        if is_journal:
            moves = _assign_row_indices(label_rows, dict(pairs), prediction_rows)
            _move_rows(store, "labels", "replaced_by IS NULL", media_id, moves)
        else:
            matches = {prediction_row: label_row for label_row, prediction_row in pairs}
            moves = _assign_row_indices(prediction_rows, matches, label_rows)
            store.execute("DELETE FROM predictions WHERE media_id = ? AND status IS NULL", media_id)
            _move_rows(store, "predictions", "status IS NOT NULL", media_id, moves)
    # A label is published only where its row index has a prediction, or this placeholder.
    store.execute(
        "INSERT OR IGNORE INTO predictions (media_id, row_index) "
        f"SELECT media_id, row_index FROM labels WHERE media_id IN {ID_LIST_SQL}",
        id_list,
    )


def _split_shared_row(
    store: Store, media_id: int, row_index: int, total_count: int, box: bytes, detections: bytes
) -> None:
    """Give each labelled animal in a row of `total_count` animals its own row.

    Otherwise a labelled animal would be counted twice, or its label would hide the others.

    Args:
        box, detections: the row's packed box, and the packed detections of its frame.
    """
    labels = [label for label in _read_labels(store, media_id) if not label.covers_file]
    animals = (item for item in unpack_detections(detections) if item.category == "animal")
    other_rows = [row for row in _read_predictions(store, media_id) if row.row_index != row_index]
    other_boxes = {row.box for row in other_rows}
    boxes = list(dict.fromkeys([box, *(pack_box(item.box) for item in animals)]))
    boxes = [item for item in boxes if item not in other_boxes]
    scores = _score_overlaps([label.anchor_box for label in labels], boxes, _ANCHOR_BOX_SCORE)
    matches = {box_index: labels[index] for index, box_index in _match_greedily(scores)}
    # Beside a subject that a person added, the label of the row's own box is for the whole row.
    has_added_subject = any(label.anchor_box is None for label in labels)
    if not matches or (has_added_subject and set(matches) == {0}):
        return
    rows = [(1, boxes[index]) for index in sorted(matches)]
    remaining_count = total_count - sum(label.subject_count or 1 for label in matches.values())
    remaining_boxes = [item for index, item in enumerate(boxes) if index not in matches]
    if remaining_count > 0:
        rows.insert(int(0 in matches), (remaining_count, next(iter(remaining_boxes), None)))
    store.execute_many(_COPY_ROW_STATEMENT, [(media_id, row_index, *row) for row in rows[1:]])
    statement = "UPDATE predictions SET count = ?, box = ? WHERE media_id = ? AND row_index = ?"
    store.execute(statement, *rows[0], media_id, row_index)
    for animal_count, first_box in rows:
        row_boxes = remaining_boxes[:animal_count] if first_box in remaining_boxes else [first_box]
        assign_row_animals(store, media_id, row_boxes)


def _read_labels(store: Store, media_id: int) -> list[_Label]:
    rows = store.execute(
        "SELECT id, row_index, frame_number, anchor_box, box, class_id, anchor_class_id, "
        "covers_file, detection_id, count FROM labels WHERE media_id = ? AND replaced_by IS NULL "
        "ORDER BY row_index",
        media_id,
    )
    return list(map(_Label._make, rows))


def _read_predictions(store: Store, media_id: int) -> list[_Prediction]:
    rows = store.execute(
        "SELECT row_index, frame_number, box, class_id, status IN ('named', 'unknown'), "
        "box IS NULL OR status IN ('named', 'unknown') AND count > 1 "
        "FROM predictions WHERE media_id = ? AND status IS NOT NULL ORDER BY row_index",
        media_id,
    )
    return list(map(_Prediction._make, rows))


def _score_predictions(
    labels: Sequence[_Label], predictions: Sequence[_Prediction], *, match_clip_outcomes: bool
) -> Floats:
    """Return how well each label matches each prediction (labels, predictions), or 0 for not.

    Args:
        match_clip_outcomes: whether a clip's rows are its outcomes, whose best frames may change.
    """
    if not predictions:
        return np.zeros((len(labels), 0))
    row_indices, frame_numbers, boxes, class_ids, is_animal, covers_frame = map(
        list, zip(*predictions, strict=True)
    )
    is_in_clip = np.array([frame_number is not None for frame_number in frame_numbers])
    is_frame_row = np.array(covers_frame, bool)
    is_file_row = is_frame_row & ~is_in_clip
    # These four are (labels, 1).
    label_in_clip = np.array([[label.frame_number is not None] for label in labels])
    label_has_class = np.array([[label.class_id is not None] for label in labels])
    label_lacks_anchor = np.array([[label.anchor_box is None] for label in labels])
    label_covers_file = np.array([[label.covers_file] for label in labels], bool)

    is_same_frame = _compare_values([label.frame_number for label in labels], frame_numbers)
    is_same_row = _compare_values([label.row_index for label in labels], row_indices)
    # A row for a whole file never moves, as its other subjects would be hidden with it.
    can_overlap = is_same_frame & ~is_file_row
    is_first_row_of_file = (np.array(row_indices) == 0) & (is_file_row | label_lacks_anchor)
    anchor_boxes = [label.anchor_box for label in labels]
    scores = [
        can_overlap * _score_overlaps(anchor_boxes, boxes, _ANCHOR_BOX_SCORE),
        can_overlap * _score_overlaps([label.box for label in labels], boxes, _DRAWN_BOX_SCORE),
        _SAME_FRAME_SCORE * (is_same_frame & is_in_clip & (is_frame_row | label_lacks_anchor)),
        _SAME_ROW_SCORE * (is_same_row & (label_covers_file | is_first_row_of_file)),
    ]
    if match_clip_outcomes:
        is_clip_animal = label_in_clip & is_in_clip & np.array(is_animal, bool)
        has_label_class = _compare_values([label.class_id for label in labels], class_ids)
        has_anchor_class = _compare_values([label.anchor_class_id for label in labels], class_ids)
        scores.append(_LABEL_CLASS_SCORE * (is_clip_animal & label_has_class & has_label_class))
        scores.append(_ANCHOR_CLASS_SCORE * (is_clip_animal & has_anchor_class))
    best_scores: Floats = np.max(scores, axis=0)
    return best_scores


def _score_overlaps(
    first_boxes: Sequence[bytes | None], second_boxes: Sequence[bytes | None], base_score: int
) -> Floats:
    """Return `base_score` plus the IoU (n, m) where that reaches `MIN_BINDING_IOU`, and else 0."""
    iou = compute_iou(
        convert_to_xyxy(unpack_boxes(first_boxes)), convert_to_xyxy(unpack_boxes(second_boxes))
    )
    return np.where(iou >= MIN_BINDING_IOU, base_score + iou, 0)


def _compare_values(first: Sequence[int | None], second: Sequence[int | None]) -> NDArray[np.bool_]:
    """Return whether each of n values equals each of m others, as (n, m). None equals None."""
    is_equal: NDArray[np.bool_] = np.array(first, object)[:, None] == np.array(second, object)
    return is_equal


def _match_greedily(scores: Floats) -> list[tuple[int, int]]:
    """Return one-to-one pairs of a row and a column of `scores`, the highest positive first."""
    rows, columns = np.nonzero(scores)
    order = np.argsort(-scores[rows, columns], kind="stable")
    pairs, matched_rows, matched_columns = [], set(), set()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in matched_rows and column not in matched_columns:
            pairs.append((row, column))
            matched_rows.add(row)
            matched_columns.add(column)
    return pairs


def _assign_row_indices(
    movable_rows: Sequence[int], matches: Mapping[int, int], fixed_rows: Sequence[int]
) -> dict[int, int]:
    """Return the new index of each of `movable_rows` that has to move, by its old index.

    A row in `matches` takes the index of its match among `fixed_rows`. Any other keeps its own
    index unless that is one of `fixed_rows`, and then takes the lowest free one.
    """
    reserved = set(fixed_rows)
    unmatched = [row for row in movable_rows if row not in matches]
    used = reserved.union(unmatched)
    free_rows = (row for row in count() if row not in used)
    moves = {row: next(free_rows) for row in unmatched if row in reserved}
    return moves | {old: new for old, new in matches.items() if old != new}


def _move_rows(
    store: Store, table: str, condition: str, media_id: int, moves: Mapping[int, int]
) -> None:
    """Change the row indices of a file's rows that meet `condition`, from old to new in `moves`."""
    # Through negative indices, as no two rows may have the same index even briefly.
    statement = f"UPDATE {table} SET row_index = ? WHERE media_id = ? AND row_index = ?"
    steps = [(-1 - new, media_id, old) for old, new in moves.items()]
    steps += [(new, media_id, -1 - new) for new in moves.values()]
    store.execute_many(f"{statement} AND {condition}", steps)
