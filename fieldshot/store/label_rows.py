"""Applying one label to a file: which of its rows it is for, and what it inherits from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fieldshot.runtime.types import PLACEHOLDER_STATUSES, Box
from fieldshot.store.counts import StoredCount, pack_counts, register_outcome, unpack_counts
from fieldshot.store.database import Store
from fieldshot.store.label_binding import bind_predictions
from fieldshot.store.serialization import pack_box

_ANIMAL_STATUSES = ("named", "unknown")


class Subject(NamedTuple):
    """The location of an animal in a file."""

    box: Box | None = None
    frame_number: int | None = None
    seconds: float | None = None


@dataclass(frozen=True)
class Label:
    """What a person says of a file, or of one of its rows."""

    media_id: int
    outcome: str  # a class name, or one of `PLACEHOLDERS`
    row_index: int | None = None  # None for the whole file
    count: int | None = None  # None keeps the row's count
    box: Box | None = None  # None keeps the row's box
    subject: Subject | None = None  # where the animal is, if that is not the row's own location
    # The row's animals by outcome, among them `outcome`, in place of `count`. Without it, all are
    # of `outcome`, unless the label has a `row_index` and only confirms that row.
    counts: Mapping[str, int] | None = None


class PublishedRow(NamedTuple):
    """A published row, as far as a label can change or inherit it."""

    row_index: int
    verified: bool = False
    status: str | None = None
    class_id: int | None = None
    subject_count: int | None = None
    box: bytes | None = None
    frame_number: int | None = None
    seconds: float | None = None
    anchor_box: bytes | None = None
    anchor_class_id: int | None = None
    covers_file: bool | None = None
    class_counts: str | None = None


def label_rows(store: Store, decision_id: int, label: Label) -> int:
    """Store `label` for each row that it applies to.

    Returns:
        The number of those rows, or 0 if the label would change none of them.
    """
    media_id, row_index = label.media_id, label.row_index
    status, class_id = _encode_outcome(store, label.outcome)
    file_rows = read_file_rows(store, media_id)
    old_rows = [row for row in file_rows if row_index in (None, row.row_index)]
    covers_file = len(old_rows) == len(file_rows)
    # A clip has one row for each species, and an empty photo has one row, so one row is left.
    is_whole_clip = row_index is None and any(row.frame_number is not None for row in old_rows)
    if status == "empty" or label.count is not None or label.counts or is_whole_clip:
        old_rows = sorted(old_rows, key=lambda row: row.class_id != class_id)[:1]
    old_rows = old_rows or [PublishedRow(row_index or 0)]
    new_rows = [_build_labelled_row(store, row, label) for row in old_rows]
    removes_rows = covers_file and len(new_rows) != len(file_rows)
    if new_rows == old_rows and not removes_rows:
        return 0
    # Naming the only animal that was detected must not hide those that are detected later.
    if covers_file and row_index is not None and _is_single_animal(new_rows[0]):
        covers_file = not has_per_animal_rows(store, media_id)
    _replace_labels(store, decision_id, media_id, None if covers_file else row_index)
    for row in new_rows:
        _insert_label(store, decision_id, media_id, row._replace(covers_file=covers_file))
    return len(new_rows)


def replace_file_rows(
    store: Store, decision_id: int, media_id: int, labels: Sequence[Label]
) -> int:
    """Make `labels` the only rows of a project's file. They inherit nothing from its rows.

    Returns:
        The number of labels, or 0 if they already are the file's rows.
    """
    new_rows = []
    for index, label in enumerate(labels):
        row_index = index if label.row_index is None else label.row_index
        blank_row = PublishedRow(row_index, anchor_box=pack_box(label.box), covers_file=True)
        new_rows.append(_build_labelled_row(store, blank_row, label))
    if new_rows == read_file_rows(store, media_id):
        return 0
    _replace_labels(store, decision_id, media_id, None)
    for row in new_rows:
        _insert_label(store, decision_id, media_id, row)
    bind_predictions(store, [media_id])
    return len(new_rows)


def read_file_rows(store: Store, media_id: int) -> list[PublishedRow]:
    """Return a file's published rows, in order of row index."""
    rows = store.execute(
        "SELECT row_index, verified, status, class_id, count, box, frame_number, seconds, "
        "anchor_box, anchor_class_id, covers_file, class_counts FROM published_rows "
        "WHERE media_id = ? ORDER BY row_index",
        media_id,
    )
    return list(map(PublishedRow._make, rows))


def _encode_outcome(store: Store, outcome: str) -> tuple[str, int | None]:
    """Return the status and the class id of `outcome`, registering a new class."""
    status = PLACEHOLDER_STATUSES.get(outcome, "named")
    return status, store.register_class(outcome) if status == "named" else None


def _build_labelled_row(store: Store, row: PublishedRow, label: Label) -> PublishedRow:
    """Return `row` as `label` changes it."""
    status, class_id = _encode_outcome(store, label.outcome)
    count = sum(label.counts.values()) if label.counts else label.count or row.subject_count or 1
    is_confirmation = label.row_index is not None and (
        (status, class_id, count) == (row.status, row.class_id, row.subject_count)
    )
    class_counts = [item[:2] for item in unpack_counts(row.class_counts) if is_confirmation]
    if label.counts:
        outcomes = dict.fromkeys([label.outcome, *label.counts])
        class_counts = [(register_outcome(store, name), label.counts[name]) for name in outcomes]
    if label.subject:
        box, frame_number, seconds = label.subject
        row = row._replace(frame_number=frame_number, seconds=seconds, anchor_class_id=None)
        row = row._replace(box=pack_box(box), anchor_box=pack_box(box))
    return row._replace(
        verified=True,
        status=status,
        class_id=class_id,
        subject_count=0 if status == "empty" else count,
        class_counts=pack_counts(StoredCount(*item) for item in class_counts),
        box=None if status == "empty" else pack_box(label.box) or row.box,
    )


def _replace_labels(store: Store, decision_id: int, media_id: int, row_index: int | None) -> None:
    """Mark the current label of a row as replaced, or those of all rows if `row_index` is None."""
    store.execute(
        "UPDATE labels SET replaced_by = ? "
        "WHERE media_id = ? AND replaced_by IS NULL AND row_index = coalesce(?, row_index)",
        decision_id,
        media_id,
        row_index,
    )


def _is_single_animal(row: PublishedRow) -> bool:
    """Return whether a labelled row is one animal in a detected box, and hides no other row."""
    return (
        row.status in _ANIMAL_STATUSES
        and row.subject_count == 1
        and row.box is not None
        and row.box == row.anchor_box
        and row.frame_number is None
        and not row.covers_file
    )


def has_per_animal_rows(store: Store, media_id: int) -> bool:
    """Return whether each animal in a photo gets a row: by `each_animal`, or a detections file."""
    if journal_run := store.get_metadata("identity"):
        return bool(journal_run["options"].get("each_animal") or journal_run.get("detections"))
    query = (
        "SELECT i.detections_source FROM media m "
        "JOIN inference_configs i ON i.id = m.inference_config_id WHERE m.id = ?"
    )
    each_animal = store.get_metadata("options", {}).get("each_animal")
    return bool(each_animal or store.fetch_scalar(query, media_id))


def _insert_label(store: Store, decision_id: int, media_id: int, row: PublishedRow) -> None:
    store.execute(
        "INSERT INTO labels (decision_id, media_id, row_index, status, class_id, count, box, "
        "frame_number, seconds, covers_file, anchor_box, anchor_class_id, class_counts) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        decision_id,
        media_id,
        row.row_index,
        row.status,
        row.class_id,
        row.subject_count,
        row.box,
        row.frame_number,
        row.seconds,
        row.covers_file,
        row.anchor_box,
        row.anchor_class_id,
        row.class_counts,
    )
    statement = "INSERT OR IGNORE INTO predictions (media_id, row_index) VALUES (?, ?)"
    store.execute(statement, media_id, row.row_index)
