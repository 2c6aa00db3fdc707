"""The entry point of the review app."""

import logging
import socket
import threading
import webbrowser
from contextlib import ExitStack, suppress
from pathlib import Path

from fieldshot.api.jobs import list_query_directories
from fieldshot.api.results import list_query_roots
from fieldshot.importers.sources import Labels
from fieldshot.runtime.base.defaults import REVIEW_PORT
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import PathLike
from fieldshot.runtime.support.listing import SupportSource
from fieldshot.server.app import create_review_app
from fieldshot.server.desktop.directories import is_media_file
from fieldshot.server.desktop.user_state import register_instance
from fieldshot.server.listener import LOOPBACK_HOST, get_listener_url, open_listener, run_app
from fieldshot.server.workspace import Workspace, WorkspaceOptions
from fieldshot.store.connection import is_store_file, open_project

logger = logging.getLogger(__name__)


def review(
    photos: PathLike | None = None,
    *,
    project: PathLike | None = None,
    support: SupportSource | None = None,
    labels: Labels | None = None,
    model: PathLike | None = None,
    device: str = "auto",
    effort: str | None = None,
    find: str | None = None,
    video: bool | None = None,
    port: int | None = None,
    browser: bool = True,
) -> None:
    """Serve the review app on loopback until Ctrl-C, or until the user quits it.

    Without `photos` and `project`, it shows a start screen that opens or creates projects.
    The arguments from `model` to `video` are those of `Project.classify`.

    Args:
        photos: a directory to classify in the background, or a project file.
        project: the project file to create or open. The default is a file in the working
            directory that is named after the directory `photos`.
        support: an optional support set to start from.
        labels: as for `Classifier`.
        port: the TCP port. The default is 8347, or any free port if that is in use.
        browser: whether to open the page in the default web browser.
    """
    if photos is not None and project is None and is_store_file(Path(photos)):
        photos, project = None, photos
    if photos is not None and Path(photos).is_file() and not is_media_file(str(photos)):
        raise FieldshotError(f"{photos} is not a directory of photos, a photo or a project")
    if labels is not None and support is None:
        raise FieldshotError(
            "--labels needs --support; `fieldshot label` imports a project's own labels"
        )
    project_path = Path(project) if project else None
    if project_path is None and photos is not None:
        project_path = _choose_project_path(Path(photos))
    if project_path is None and support is not None:
        raise FieldshotError("--support needs a directory of photos, or a project with --project")
    workspace = Workspace(WorkspaceOptions(model, device, effort, find, video))
    with ExitStack() as stack:
        listener = stack.enter_context(_open_review_listener(port))
        stack.callback(workspace.close_project)
        url = get_listener_url(listener)
        url += f"?key={workspace.access_key}" if workspace.access_key else ""
        if project_path:
            listing = None if support is None else workspace.list_examples(support, labels)
            workspace.open_project(project_path, photos, listing)
        elif browser and port is None:
            # A second click on the desktop shortcut returns to the app that is running.
            running_url = stack.enter_context(register_instance(url))
            if running_url != url:
                logger.info("The app is already running at %s", running_url)
                webbrowser.open(running_url)
                return
        subject = f"Reviewing {project_path}" if project_path else "The start screen is"
        logger.info("%s at %s (Ctrl-C stops it; every decision is saved).", subject, url)
        if browser:
            # `webbrowser.open` blocks while a text-mode browser runs.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        run_app(create_review_app(workspace), listener)


def _choose_project_path(photos: Path) -> Path:
    """Return the default project for `photos`, unless it holds only other directories' photos."""
    directory = Path(list_query_directories([photos])[0])
    project_path = Path(f"{directory.name or 'photos'}.db")
    if project_path.exists() and photos.exists():
        with open_project(project_path) as store:
            roots = list_query_roots(store)
        if roots and not any(directory.is_relative_to(root) for root in roots):
            raise FieldshotError(
                f"{project_path} has the photos of {roots[0]}; add --project {project_path} to "
                f"add those of {photos} to it, or --project with a new name to keep them apart"
            )
    return project_path


def _open_review_listener(port: int | None) -> socket.socket:
    if port is None:
        with suppress(FieldshotError):
            return open_listener(LOOPBACK_HOST, REVIEW_PORT)
    return open_listener(LOOPBACK_HOST, port or 0)
