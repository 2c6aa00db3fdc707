"""Applies, undoes and redoes the review app's actions, and refuses those made on a stale page.

Each function must run inside a write transaction, and is idempotent so that the page can retry.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import BaseModel, Field

from fieldshot.api.labels import ClassNameResolver
from fieldshot.project.review.error_estimate import record_spot_check
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.types import PLACEHOLDERS, Box
from fieldshot.server.animals import Animal, build_frame_labels
from fieldshot.server.parameters import BoxCoordinate, BoxSide
from fieldshot.server.survey_forms import copy_scientific_name
from fieldshot.server.views import compute_row_revision, merge_revisions
from fieldshot.store.database import Store
from fieldshot.store.labels import FileLabels, Label, add_labels, rename_class, undo_decision
from fieldshot.store.media.lookup import MediaLookup
from fieldshot.store.queries import actions as history
from fieldshot.store.queries.app import ReviewRow, read_review_rows
from fieldshot.store.queries.review import GROUP_SOURCE

# The page gets this many entries of each stack, so that it can queue several undos while offline.
_HISTORY_PAGE_SIZE = 20
_MAX_BOXES_PER_FRAME = 10_000
_BOX_ROUNDING_ERROR = 0.001

RequestId = Annotated[str, Field(min_length=1, max_length=64)]
AnimalCount = Annotated[int, Field(ge=1, le=10**6)]
RequestBox = tuple[BoxCoordinate, BoxCoordinate, BoxSide, BoxSide]


class StaleRequestError(FieldshotError):
    """The project has changed since the page displayed what the request is about."""


class AnimalLabel(BaseModel):
    """A name for one box, or for `count` animals without a box."""

    label: str
    count: AnimalCount = 1
    box: RequestBox | None = None


class RowLabel(BaseModel):
    """A label for the row whose public id is `id`."""

    id: str
    revision: str  # of the displayed row, or with `animals` of its whole photo
    label: str
    count: AnimalCount | None = None
    box: RequestBox | None = None
    # In place of the three above: all the animals of the row's photo, or of a clip's row.
    animals: list[AnimalLabel] | None = Field(None, max_length=_MAX_BOXES_PER_FRAME)


class Rename(BaseModel):
    """Renames the class `old`, or merges it into `new` if that class exists."""

    old: str
    new: str


class Action(BaseModel):
    """One decision of the user, which is saved and undone as a whole: `rename`, or `labels`."""

    id: RequestId
    description: str = Field(max_length=1000)
    labels: list[RowLabel] = []
    typed_names: list[str] = []  # the only labels that may create a class
    is_spot_check: bool = False
    is_group: bool = False  # whether the rows were offered together for their similarity
    rename: Rename | None = None
    context: dict[str, Any] | None = None  # the page's state, which it restores after an undo


@dataclass(frozen=True)
class HistoryEntry:
    """The fields of an `Action` that the page needs to undo or redo it."""

    id: str
    description: str
    context: dict[str, Any] | None


@dataclass(frozen=True)
class History:
    """The tops of the undo and redo stacks, each with its next action first."""

    undo: list[HistoryEntry]
    redo: list[HistoryEntry]


@dataclass(frozen=True)
class ActionEffect:
    """What an action, its undo or its redo has changed."""

    media_ids: list[int]
    is_rename: bool = False


def read_history(store: Store) -> History:
    """Return the actions that can be undone and redone next."""

    def build_entry(stored: history.StoredAction) -> HistoryEntry:
        action = Action.model_validate_json(stored.request)
        return HistoryEntry(action.id, action.description, action.context)

    return History(
        undo=list(map(build_entry, history.list_undoable_actions(store, _HISTORY_PAGE_SIZE))),
        redo=list(map(build_entry, history.list_redoable_actions(store, _HISTORY_PAGE_SIZE))),
    )


def save_action(store: Store, action: Action) -> ActionEffect:
    """Apply `action` and append it to the history, unless its id is there already."""
    if history.get_action(store, action.id):
        return ActionEffect([])
    decision_id, effect = _apply_action(store, action)
    history.insert_action(store, action.id, decision_id, action.model_dump_json())
    return effect


def undo_action(store: Store, request_id: str) -> ActionEffect:
    """Undo the action `request_id`, which must be the latest one that is not undone."""
    stored = history.get_action(store, request_id)
    if stored is None:
        raise StaleRequestError("that decision was never saved")
    if stored.state != "done":
        return ActionEffect([])
    if [stored] != history.list_undoable_actions(store, 1):
        raise StaleRequestError("another tab or program has made a later change")
    media_ids = undo_decision(store, stored.decision_id).media_ids if stored.decision_id else []
    history.update_action(store, request_id, "undone", stored.decision_id)
    return ActionEffect(media_ids, Action.model_validate_json(stored.request).rename is not None)


def redo_action(store: Store, request_id: str) -> ActionEffect:
    """Apply the action `request_id` again. It must be the one that was undone last."""
    stored = history.get_action(store, request_id)
    if stored and stored.state == "done":
        return ActionEffect([])
    if stored is None or [stored] != history.list_redoable_actions(store, 1):
        raise StaleRequestError("another tab has made a later decision")
    decision_id, effect = _apply_action(store, Action.model_validate_json(stored.request))
    history.update_action(store, request_id, "done", decision_id)
    return effect


def _apply_action(store: Store, action: Action) -> tuple[int | None, ActionEffect]:
    """Return the id of the new decision, or None if nothing changed, and the effect."""
    if action.rename:
        return _apply_rename(store, action.rename), ActionEffect([], is_rename=True)
    lookup = MediaLookup(store)
    keys = [lookup.find_row(row_label.id, None) for row_label in action.labels]
    media_ids = list(dict.fromkeys(media_id for media_id, _ in keys))
    rows_by_media = defaultdict(list)
    for row in read_review_rows(store, media_ids):
        rows_by_media[row.media_id].append(row)
    resolver = ClassNameResolver(store)
    allowed_outcomes = {*resolver.class_names, *PLACEHOLDERS.values()}
    allowed_outcomes.update(map(resolver.resolve_outcome, action.typed_names))

    def resolve_outcome(text: str) -> str:
        if (outcome := resolver.resolve_outcome(text)) not in allowed_outcomes:
            raise StaleRequestError(f"the species {outcome} has been renamed or removed")
        return outcome

    labels: list[Label | FileLabels] = []
    error_flags: list[bool] = []  # for each unverified row, whether its prediction was wrong
    for (media_id, row_index), row_label in zip(keys, action.labels, strict=True):
        rows = _select_displayed_rows(rows_by_media[media_id], row_index, row_label)
        labels.append(_build_label(rows[0], row_label, resolve_outcome))
        names = [animal.label for animal in row_label.animals or ()] or [row_label.label]
        outcomes = set(map(resolve_outcome, names))
        error_flags += [
            row.prediction.outcome not in outcomes for row in rows if not row.prediction.verified
        ]
    source = GROUP_SOURCE if action.is_group else "review"
    decision_id = add_labels(store, labels, source).decision_id
    if decision_id and action.is_spot_check:
        record_spot_check(store, decision_id, error_flags)
    return decision_id, ActionEffect(media_ids)


def _select_displayed_rows(
    file_rows: Sequence[ReviewRow], row_index: int | None, row_label: RowLabel
) -> list[ReviewRow]:
    """Return the rows that `row_label` replaces, or raise if it has another revision."""
    is_whole_photo = row_label.animals is not None and not any(row.is_video for row in file_rows)
    rows = [row for row in file_rows if is_whole_photo or row.row_index == row_index]
    revision = merge_revisions(compute_row_revision(row.prediction) for row in rows)
    if not rows or revision != row_label.revision:
        raise StaleRequestError(
            "these photos were changed in another tab or program after this page showed them"
        )
    return rows


def _build_label(
    row: ReviewRow, row_label: RowLabel, resolve_outcome: Callable[[str], str]
) -> Label | FileLabels:
    if row_label.animals is None:
        outcome, box = resolve_outcome(row_label.label), row_label.box and _clip_box(row_label.box)
        return Label(row.media_id, outcome, row.row_index, row_label.count, box)
    animals = [
        Animal(resolve_outcome(entry.label), entry.box and _clip_box(entry.box), entry.count)
        for entry in row_label.animals
    ]
    labels = build_frame_labels(row.media_id, animals)
    if not row.is_video:
        return FileLabels(row.media_id, labels)
    if len(labels) > 1:
        raise FieldshotError("a clip's row can have only one box, and no person beside an animal")
    return replace(labels[0], row_index=row.row_index)


def _clip_box(box: Box) -> Box:
    """Return the part of `box` that is inside the image, and raise if that part is empty."""
    left, top, width, height = box
    if max(left + width, top + height) <= 1 + _BOX_ROUNDING_ERROR and max(left, top) < 1:
        # A detection's box must stay identical, so that the label finds its embedding.
        return box
    width, height = min(width, 1 - left), min(height, 1 - top)
    if min(width, height) <= 0:
        raise FieldshotError(f"the box {box} is outside its photo")
    return left, top, width, height


def _apply_rename(store: Store, rename: Rename) -> int | None:
    resolver = ClassNameResolver(store)
    old_name = resolver.resolve_outcome(rename.old)
    new_name = resolver.resolve_outcome(rename.new)
    if old_name not in resolver.class_names:
        raise StaleRequestError(f"the species {rename.old} has been renamed or removed")
    if new_name in PLACEHOLDERS.values():
        raise FieldshotError(f"a species cannot be called {rename.new}")
    if new_name == old_name:
        # The resolver ignores case, but a rename may change only the case.
        new_name = " ".join(rename.new.split())
    if new_name == old_name:
        return None
    if new_name not in resolver.class_names:
        copy_scientific_name(store, old_name, new_name)
    return rename_class(store, old_name, new_name)
