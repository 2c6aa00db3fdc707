"""The start screen's routes, which choose files, and open, create and extend projects."""

import os
import re
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import platformdirs
from fastapi import APIRouter, Depends, Header, HTTPException, Request
from pydantic import BaseModel, Field

from fieldshot.runtime.base.defaults import KEYWORDS
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.text import escape_unprintable
from fieldshot.server.desktop.directories import DirectoryView, list_directory, parse_user_path
from fieldshot.server.desktop.user_state import list_recent_projects
from fieldshot.server.routes.dependencies import CurrentWorkspace, Session
from fieldshot.server.session import ReviewSession
from fieldshot.store.connection import open_project

_MAX_EXPECTED_NAMES = 2000
_INVALID_NAME_CHARACTERS = re.compile(r'[\\/:*?"<>|\x00-\x1f]')


async def check_access_key(
    workspace: CurrentWorkspace, x_access_key: Annotated[str, Header()] = ""
) -> None:
    """Answer 403 unless the request has the workspace's access key, if it has one."""
    expected_key = workspace.access_key.encode()
    if expected_key and not secrets.compare_digest(x_access_key.encode(), expected_key):
        raise HTTPException(403, "To choose files, open the whole address that fieldshot printed.")


router = APIRouter(prefix="/api")
private_router = APIRouter(dependencies=[Depends(check_access_key)])


@dataclass(frozen=True)
class ProjectView:
    """The open project. Its routes are under `/projects/{id}/`."""

    id: str
    name: str
    path: str


@dataclass(frozen=True)
class RecentProject:
    """A project that was opened earlier."""

    path: str
    exists: bool


@dataclass(frozen=True)
class StartView:
    """The contents of the start screen."""

    recent_projects: list[RecentProject]
    project_directory: str  # the default for a new project


class OpenRequest(BaseModel):
    """A request to open the project at `path`."""

    path: str


class PhotosRequest(BaseModel):
    """A directory of photos to classify."""

    photos: str
    station: str = Field("", max_length=200)  # of all the photos; "" for their directories' names


class CreateRequest(PhotosRequest):
    """A request for the new project `name` in `directory`."""

    name: str = Field(max_length=200)
    directory: str
    support: str | None = None
    labels: str | None = None  # a file that gives the classes of `support`, or "keywords"
    expected_names: list[Annotated[str, Field(max_length=200)]] = Field(
        [], max_length=_MAX_EXPECTED_NAMES
    )


@router.get("/project")
def get_open_project(workspace: CurrentWorkspace) -> ProjectView | None:
    """Return the open project, or None if there is none."""
    session = workspace.session
    return _build_project_view(session) if session else None


@private_router.get("/api/start")
def get_start_view() -> StartView:
    """Return the recent projects, and where to create the next."""
    paths = list_recent_projects()
    return StartView(
        [RecentProject(escape_unprintable(str(path)), os.path.isfile(path)) for path in paths],
        str(platformdirs.user_documents_path() / "fieldshot"),
    )


@private_router.get("/api/directory")
def get_directory(path: str = "~") -> DirectoryView:
    """List the directory `path`, or else the nearest directory above it."""
    start = parse_user_path(path)
    return list_directory(next(filter(os.path.isdir, [start, *start.parents]), Path.home()))


@private_router.post("/api/project/open")
def post_open(workspace: CurrentWorkspace, request: OpenRequest) -> ProjectView:
    """Open an existing project in place of the current one."""
    path, session = parse_user_path(request.path), workspace.session
    if not path.exists():
        raise FieldshotError(f"cannot find {path}; connect its disk, or open it where it is now")
    if session is None or session.project_path.resolve() != path.resolve():
        session = workspace.open_project(path)
    return _build_project_view(session)


@private_router.post("/api/project/create")
def post_create(workspace: CurrentWorkspace, request: CreateRequest) -> ProjectView:
    """Create a project in place of the current one, and start classifying its photos."""
    name = request.name.strip().removesuffix(".db")
    if not name or _INVALID_NAME_CHARACTERS.search(name):
        raise FieldshotError(f"{request.name!r} cannot be the name of a file")
    path = parse_user_path(request.directory) / f"{name}.db"
    if path.exists():
        raise FieldshotError(f"{path} exists already; choose another name, or open that project")
    photos = _parse_directory(request.photos)
    listing = None
    if request.support is not None:
        labels = request.labels
        if labels not in (None, KEYWORDS):
            labels = str(parse_user_path(labels or ""))
        listing = workspace.list_examples(parse_user_path(request.support), labels)
    try:
        session = workspace.open_project(path, photos, listing, request.station.strip() or None)
    except OSError as error:
        raise FieldshotError(f"cannot create {path}: {error.strerror}") from error
    names = (" ".join(name.split()) for name in request.expected_names)
    with open_project(path) as store:
        store.set_metadata(expected_names=list(dict.fromkeys(filter(None, names))))
    return _build_project_view(session)


@private_router.post("/projects/{project_id}/api/photos")
def post_photos(workspace: CurrentWorkspace, session: Session, request: PhotosRequest) -> None:
    """Add a directory of photos to the open project."""
    workspace.add_photos(session, _parse_directory(request.photos), request.station.strip() or None)


@private_router.post("/api/quit")
def post_quit(request: Request) -> None:
    """Stop the server."""
    request.app.state.server.should_exit = True


def _parse_directory(text: str) -> Path:
    if not (path := parse_user_path(text)).is_dir():
        raise FieldshotError(f"there is no directory {path}")
    return path


def _build_project_view(session: ReviewSession) -> ProjectView:
    path = session.project_path.absolute()
    name, path_text = escape_unprintable(path.name), escape_unprintable(str(path))
    return ProjectView(session.project_id, name, path_text)
