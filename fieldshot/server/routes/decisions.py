"""The routes that save, undo and redo decisions."""

from collections.abc import Callable
from dataclasses import dataclass

from fastapi import APIRouter

from fieldshot.project.rescoring import get_label_revision
from fieldshot.server import actions, views
from fieldshot.server.routes.dependencies import Session
from fieldshot.server.session import ReviewSession
from fieldshot.store.connection import open_project
from fieldshot.store.database import Store
from fieldshot.store.labels import open_durable_transaction
from fieldshot.store.queries.review import read_burst_ids

router = APIRouter(prefix="/api/actions")


@dataclass(frozen=True)
class ActionResponse:
    """The state of the project after a request."""

    history: actions.History
    label_revision: int
    rows: list[views.RowView]  # all rows of the files that it labelled


@router.post("")
def post_action(session: Session, action: actions.Action) -> ActionResponse:
    """Save a decision, or answer 409 if the page displayed an outdated state."""
    return _commit_change(session, lambda store: actions.save_action(store, action))


@router.post("/{request_id}/undo")
def post_undo(session: Session, request_id: str) -> ActionResponse:
    """Undo the latest decision, which must be `request_id`."""

    def undo(store: Store) -> actions.ActionEffect:
        effect = actions.undo_action(store, request_id)
        burst_ids = None if effect.is_rename else read_burst_ids(store, effect.media_ids).values()
        session.record_undo(get_label_revision(store), burst_ids)
        # The uncovered predictions are outdated until they have been rescored.
        return actions.ActionEffect([])

    return _commit_change(session, undo)


@router.post("/{request_id}/redo")
def post_redo(session: Session, request_id: str) -> ActionResponse:
    """Redo the decision that was undone last, which must be `request_id`."""
    return _commit_change(session, lambda store: actions.redo_action(store, request_id))


def _commit_change(
    session: ReviewSession, apply_change: Callable[[Store], actions.ActionEffect]
) -> ActionResponse:
    with open_project(session.project_path) as store, open_durable_transaction(store):
        effect = apply_change(store)
        rows = list(views.build_row_views(store, effect.media_ids).values())
        response = ActionResponse(actions.read_history(store), get_label_revision(store), rows)
    session.notify_change()
    return response
