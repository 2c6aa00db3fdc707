"""The review app's ASGI application."""

import sqlite3
from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from fieldshot.runtime.base.errors import FieldshotError, PhotoError
from fieldshot.runtime.base.text import escape_unprintable
from fieldshot.server.actions import StaleRequestError
from fieldshot.server.guard import RequestGuardMiddleware
from fieldshot.server.routes import browse, decisions, downloads, forms, images, names, start
from fieldshot.server.same_user import SameUserMiddleware
from fieldshot.server.workspace import Workspace


def create_review_app(workspace: Workspace) -> FastAPI:
    """Create the application that serves the page and the routes for the project of `workspace`."""
    app = FastAPI(openapi_url=None)
    app.state.workspace = workspace
    app.add_middleware(SameUserMiddleware)
    app.add_middleware(RequestGuardMiddleware)

    @app.exception_handler(FieldshotError)
    def handle_error(_: object, error: FieldshotError) -> JSONResponse:
        return JSONResponse({"detail": escape_unprintable(str(error))}, _get_status_code(error))

    app.include_router(start.router)
    app.include_router(start.private_router)
    for module in (browse, decisions, downloads, forms, images, names):
        app.include_router(module.router, prefix="/projects/{project_id}")
    app.mount("/", StaticFiles(directory=Path(__file__).parent / "static", html=True))
    return app


def _get_status_code(error: FieldshotError) -> int:
    if isinstance(error.__cause__, sqlite3.OperationalError):
        # A full disk or a locked database may be transient, and the page retries after a 503.
        return 503
    if isinstance(error, StaleRequestError):
        return 409
    return 404 if isinstance(error, PhotoError) else 400
