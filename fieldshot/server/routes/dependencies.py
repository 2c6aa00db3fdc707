"""The FastAPI dependencies that give a route its workspace, or the session of its project."""

from typing import Annotated

from fastapi import Depends, HTTPException, Request

from fieldshot.server.session import ReviewSession
from fieldshot.server.workspace import Workspace


async def get_workspace(request: Request) -> Workspace:
    """Return the workspace of the application that received `request`."""
    workspace: Workspace = request.app.state.workspace
    return workspace


CurrentWorkspace = Annotated[Workspace, Depends(get_workspace)]


async def get_session(workspace: CurrentWorkspace, project_id: str) -> ReviewSession:
    """Return the open project's session, or answer 410 unless its id is `project_id`."""
    session = workspace.session
    if session is None or session.project_id != project_id:
        raise HTTPException(410, "The project of this tab is not open.")
    return session


Session = Annotated[ReviewSession, Depends(get_session)]
