"""The routes that read and write the survey forms."""

from dataclasses import dataclass
from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel

from fieldshot.project.stations import list_stations
from fieldshot.server import survey_forms
from fieldshot.server.actions import StaleRequestError
from fieldshot.server.routes.dependencies import Session
from fieldshot.store.connection import open_project

FormName = Literal["deployments.csv", "species.csv", "survey.csv"]

router = APIRouter(prefix="/api/forms")


class FormEdit(BaseModel):
    """A form's new rows, and those that the page displayed before the edit."""

    rows: survey_forms.FormRows
    previous_rows: survey_forms.FormRows


@dataclass(frozen=True)
class FormsView:
    """The rows of each form by file name, and what the forms still lack."""

    rows: dict[str, survey_forms.FormRows]
    problems: survey_forms.FormProblems


@router.get("")
def get_forms(session: Session) -> FormsView:
    """Return all three forms."""
    with session.open_snapshot() as store:
        stations = list_stations(store)
        return FormsView(
            survey_forms.read_forms(store, stations),
            survey_forms.find_form_problems(store, stations),
        )


@router.post("/{name}")
def post_form(session: Session, name: FormName, edit: FormEdit) -> None:
    """Overwrite the file `name`, or answer 409 if it was changed elsewhere."""
    # The write lock serializes the edits of several tabs.
    with open_project(session.project_path) as store, store.transaction():
        if not survey_forms.write_form(store, name, edit.rows, edit.previous_rows):
            title = survey_forms.FORM_TITLES[name]
            raise StaleRequestError(f"{title} was changed in another tab or program")
