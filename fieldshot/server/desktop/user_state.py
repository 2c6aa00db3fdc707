"""What the review app remembers between runs: recent projects, and the running start screen."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import write_lines

logger = logging.getLogger(__name__)

_MAX_RECENT_PROJECTS = 10
_RECENT_PROJECTS_NAME = "recent-projects.json"
_INSTANCE_URL_NAME = "start-screen.url"
_OWNER_ONLY_MODE = 0o700


def list_recent_projects() -> list[Path]:
    """Return the absolute paths of the projects that were opened last, the latest first."""
    with suppress(OSError, ValueError, TypeError):
        text = (_get_state_directory() / _RECENT_PROJECTS_NAME).read_text("utf-8")
        return [Path(path) for path in json.loads(text)]
    return []


def add_recent_project(project_path: Path) -> None:
    """Move `project_path` to the front of the recent projects. A failure is only logged."""
    paths = dict.fromkeys([project_path.resolve(), *list_recent_projects()])
    text = json.dumps([str(path) for path in paths][:_MAX_RECENT_PROJECTS])
    try:
        write_lines(_get_state_directory() / _RECENT_PROJECTS_NAME, [text], overwrite=True)
    except (OSError, FieldshotError) as error:
        logger.debug("cannot save the list of recent projects: %s", error)


@contextmanager
def register_instance(url: str) -> Iterator[str]:
    """Yield the URL of this user's running start screen, which is `url` if it is the first."""
    url_path = _get_state_directory() / _INSTANCE_URL_NAME
    try:
        lock = FileLock(url_path.with_suffix(".lock")).acquire(timeout=0)
    except Timeout:
        yield url_path.read_text("utf-8").strip()
        return
    with lock:
        write_lines(url_path, [url], overwrite=True)
        yield url


def _get_state_directory() -> Path:
    directory = Path(os.environ.get("FIELDSHOT_STATE") or platformdirs.user_state_dir("fieldshot"))
    # The URL may contain the access key.
    directory.mkdir(_OWNER_ONLY_MODE, parents=True, exist_ok=True)
    return directory
