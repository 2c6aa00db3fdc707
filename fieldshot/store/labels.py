"""People's labels. None is ever deleted: a later label, or an undo, only marks it as replaced."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import NamedTuple

from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.types import PLACEHOLDERS
from fieldshot.store.counts import rename_counted_class
from fieldshot.store.database import Store
from fieldshot.store.label_binding import bind_detections, bind_predictions
from fieldshot.store.label_rows import Label as Label
from fieldshot.store.label_rows import label_rows, replace_file_rows
from fieldshot.store.serialization import pack_text, unpack_text

_SET_CORRECTED_TIMESTAMP = "UPDATE media SET corrected_timestamp = ? WHERE id = ?"
# The metadata key of the corrected timestamps that a decision replaced.
_PREVIOUS_TIMESTAMPS_KEY = "times before {decision_id}"


@dataclass(frozen=True)
class FileLabels:
    """Labels that together replace all the rows of a project's file."""

    media_id: int
    labels: Sequence[Label]


@dataclass(frozen=True)
class LabelRecord:
    """One label in a photo's history."""

    label: str
    count: int
    made: str  # when, in ISO 8601
    source: str
    is_current: bool


class AddedLabels(NamedTuple):
    """The result of `add_labels`."""

    decision_id: int | None  # None if the labels changed nothing
    changed_row_count: int


class UndoneDecision(NamedTuple):
    """The result of `undo_decision`."""

    source: str
    media_ids: list[int]  # the files that it had labelled


@contextmanager
def open_durable_transaction(store: Store) -> Iterator[None]:
    """Run the block in a transaction that is synced to disk when it commits."""
    store.execute("PRAGMA synchronous = FULL")
    with store.transaction():
        yield
    store.execute("PRAGMA synchronous = NORMAL")


def add_labels(store: Store, labels: Iterable[Label | FileLabels], source: str) -> AddedLabels:
    """Store `labels` as one decision, which `undo_decision` can revert.

    Args:
        source: where they came from, such as a file name, for the history.
    """
    with store.transaction():
        decision_id = _add_decision(store, source)
        changed_count = sum(_apply_label(store, decision_id, label) for label in labels)
        if not changed_count:
            store.execute("DELETE FROM decisions WHERE id = ?", decision_id)
            return AddedLabels(None, 0)
        bind_detections(store, _list_labelled_media_ids(store, decision_id))
        _increment_label_revision(store)
    return AddedLabels(decision_id, changed_count)


def correct_timestamps(
    store: Store, timestamps: Mapping[int, int], source: str, decision_id: int | None
) -> int | None:
    """Store corrected capture times, and return the id of their decision, if there is one.

    Args:
        timestamps: the times in seconds, by media id.
        source: where they came from, if they need a new decision.
        decision_id: the decision that they are part of, or None for a new one.
    """
    query = "SELECT corrected_timestamp FROM media WHERE id = ?"
    with store.transaction():
        previous = [
            (old_timestamp, media_id)
            for media_id, timestamp in timestamps.items()
            if (old_timestamp := store.fetch_scalar(query, media_id)) != timestamp
        ]
        if previous:
            decision_id = decision_id or _add_decision(store, source)
            key = _PREVIOUS_TIMESTAMPS_KEY.format(decision_id=decision_id)
            store.set_metadata(**{key: previous})
            rows = ((timestamps[media_id], media_id) for _, media_id in previous)
            store.execute_many(_SET_CORRECTED_TIMESTAMP, rows)
    return decision_id


def rename_class(store: Store, old_name: str, new_name: str) -> int:
    """Rename a class, or merge it into another, in the labels and in the support set.

    It returns the id of the decision.
    """
    with store.transaction():
        decision_id = _add_decision(store, f"renaming {old_name} to {new_name}")
        old_id, new_id = store.register_class(old_name), store.register_class(new_name)
        store.execute("INSERT INTO class_renames VALUES (?, ?, ?)", decision_id, old_id, new_id)
        store.execute(
            "UPDATE labels SET replaced_by = ?1 WHERE replaced_by IS NULL AND (class_id = ?2 OR "
            "?2 IN (SELECT json_extract(value, '$[0]') FROM json_each(class_counts)))",
            decision_id,
            old_id,
        )
        store.execute(
            "INSERT INTO labels SELECT NULL, ?1, media_id, row_index, status, "
            "CASE class_id WHEN ?2 THEN ?3 ELSE class_id END, count, box, "
            "frame_number, seconds, covers_file, NULL, anchor_box, anchor_class_id, detection_id, "
            "class_counts FROM labels WHERE replaced_by = ?1",
            decision_id,
            old_id,
            new_id,
        )
        rename_counted_class(store, decision_id, old_id, new_id)
        store.execute("UPDATE predictions SET class_id = ? WHERE class_id = ?", new_id, old_id)
        statement = "UPDATE labels SET anchor_class_id = ? WHERE anchor_class_id = ?"
        store.execute(statement, new_id, old_id)
        _increment_label_revision(store)
    return decision_id


def apply_class_renames(store: Store, labels: Iterable[str]) -> list[str]:
    """Return the current names of a support set's classes, after all renames."""
    class_names, current_names = store.read_class_names(), list(labels)
    for old_id, new_id in store.execute(
        "SELECT old_class_id, new_class_id FROM class_renames JOIN decisions ON id = decision_id "
        "WHERE NOT is_undone ORDER BY id"
    ):
        old_name, new_name = class_names[old_id], class_names[new_id]
        current_names = [new_name if name == old_name else name for name in current_names]
    return current_names


def undo_decision(store: Store, decision_id: int | None = None) -> UndoneDecision:
    """Revert the labels and corrected times of a decision, by default of the latest one."""
    with store.transaction():
        decision = store.execute(
            "SELECT id, source FROM decisions WHERE NOT is_undone AND id = coalesce(?, id) "
            "ORDER BY id DESC",
            decision_id,
        ).fetchone()
        if not decision:
            raise FieldshotError(f"{store.path} has no labels to undo")
        decision_id, source = decision
        media_ids = _list_labelled_media_ids(store, decision_id)
        # The labels that it replaced are restored, unless it has itself been replaced since.
        condition = "media_id = ? AND decision_id = ?"
        for media_id in media_ids:
            key = media_id, decision_id
            query = f"SELECT max(replaced_by) FROM labels WHERE {condition}"
            successor_id = store.fetch_scalar(query, *key)
            store.execute(f"UPDATE labels SET replaced_by = 0 WHERE {condition}", *key)
            store.execute(
                "UPDATE OR IGNORE labels SET replaced_by = ? "
                "WHERE media_id = ? AND replaced_by = ?",
                successor_id,
                *key,
            )
        # The files may have been detected again while the restored labels were replaced.
        bind_detections(store, media_ids)
        bind_predictions(store, media_ids)
        previous = store.get_metadata(_PREVIOUS_TIMESTAMPS_KEY.format(decision_id=decision_id), [])
        store.execute_many(_SET_CORRECTED_TIMESTAMP, previous)
        store.execute("UPDATE decisions SET is_undone = 1 WHERE id = ?", decision_id)
        _increment_label_revision(store)
    return UndoneDecision(unpack_text(source), media_ids)


def read_label_history(store: Store, media_id: int) -> list[LabelRecord]:
    """Return every label that a file has had, the oldest first."""
    class_names = store.read_class_names()
    rows = store.execute(
        "SELECT l.status, l.class_id, l.count, created_at, source, l.replaced_by IS NULL "
        "FROM labels l JOIN decisions ON decisions.id = l.decision_id "
        "WHERE l.media_id = ? ORDER BY l.id",
        media_id,
    )
    return [
        LabelRecord(
            label=class_names.get(class_id) or PLACEHOLDERS[status],
            count=count,
            made=created_at,
            source=unpack_text(source),
            is_current=bool(is_current),
        )
        for status, class_id, count, created_at, source, is_current in rows
    ]


def list_labelled_classes(store: Store) -> list[str]:
    """Return the names of the classes that have a current label, in order of class id."""
    class_names = store.read_class_names()
    class_ids = store.fetch_column(
        "SELECT DISTINCT class_id FROM labels WHERE replaced_by IS NULL AND class_id "
        "ORDER BY class_id"
    )
    return [class_names[class_id] for class_id in class_ids]


def has_label_history(store: Store, absolute_path: str) -> bool:
    """Return whether the file at `absolute_path` has ever had a label, even an undone one."""
    query = "SELECT 1 FROM media m JOIN labels l ON l.media_id = m.id WHERE m.absolute_path = ?"
    return bool(store.fetch_scalar(query, pack_text(absolute_path)))


def _apply_label(store: Store, decision_id: int, label: Label | FileLabels) -> int:
    """Store `label`, and return the number of rows that it changed."""
    if isinstance(label, Label):
        return label_rows(store, decision_id, label)
    return replace_file_rows(store, decision_id, label.media_id, label.labels)


def _add_decision(store: Store, source: str) -> int:
    created_at = datetime.now(timezone.utc).isoformat(timespec="seconds")
    statement = "INSERT INTO decisions (created_at, source) VALUES (?, ?)"
    return store.insert_row(statement, created_at, pack_text(source))


def _list_labelled_media_ids(store: Store, decision_id: int) -> list[int]:
    query = "SELECT DISTINCT media_id FROM labels WHERE decision_id = ?"
    return store.fetch_column(query, decision_id)


def _increment_label_revision(store: Store) -> None:
    store.set_metadata(label_changes=store.get_metadata("label_changes", 0) + 1)
