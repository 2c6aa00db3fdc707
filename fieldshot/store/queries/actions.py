"""The review app's undo history. An action is one request that labels rows or renames a class."""

from typing import Literal, NamedTuple

from fieldshot.store.database import Store

ActionState = Literal["done", "undone", "discarded"]

_SELECT_ACTIONS = (
    "SELECT request_id, decision_id, state, request FROM review_actions a "
    "LEFT JOIN decisions d ON d.id = a.decision_id"
)


class StoredAction(NamedTuple):
    """One entry of the history."""

    request_id: str
    decision_id: int | None  # None if it changed nothing
    state: ActionState
    request: str  # JSON


def get_action(store: Store, request_id: str) -> StoredAction | None:
    """Return the action with `request_id`, or None if there is none."""
    row = store.execute(f"{_SELECT_ACTIONS} WHERE request_id = ?", request_id).fetchone()
    return StoredAction(*row) if row else None


def list_undoable_actions(store: Store, limit: int) -> list[StoredAction]:
    """Return up to `limit` actions, the next to undo first.

    It omits those whose decision was undone outside the app.
    """
    query = f"{_SELECT_ACTIONS} WHERE state = 'done' AND is_undone IS NOT 1 ORDER BY a.id DESC"
    return [StoredAction(*row) for row in store.execute(f"{query} LIMIT ?", limit)]


def list_redoable_actions(store: Store, limit: int) -> list[StoredAction]:
    """Return up to `limit` actions, the next to redo first."""
    query = f"{_SELECT_ACTIONS} WHERE state = 'undone' ORDER BY a.id LIMIT ?"
    return [StoredAction(*row) for row in store.execute(query, limit)]


def insert_action(store: Store, request_id: str, decision_id: int | None, request: str) -> None:
    """Append an action to the history, and discard those that could have been redone."""
    store.execute("UPDATE review_actions SET state = 'discarded' WHERE state = 'undone'")
    statement = "INSERT INTO review_actions VALUES (NULL, ?, ?, 'done', ?)"
    store.execute(statement, request_id, decision_id, request)


def update_action(
    store: Store, request_id: str, state: ActionState, decision_id: int | None
) -> None:
    """Set the state of an action, and the decision that last applied it."""
    statement = "UPDATE review_actions SET state = ?, decision_id = ? WHERE request_id = ?"
    store.execute(statement, state, decision_id, request_id)
