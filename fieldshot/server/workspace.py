"""Opening and closing the one project that the review app serves at a time."""

import secrets
import threading
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fieldshot.api.jobs import list_query_directories
from fieldshot.api.project_context import open_project_context, resolve_project_options
from fieldshot.importers.sources import Labels
from fieldshot.importers.support import apply_labels
from fieldshot.project.update import IngestRequest
from fieldshot.runtime.base.files import PathLike
from fieldshot.runtime.media.discovery import find_queries
from fieldshot.runtime.models.model import ModelBundle
from fieldshot.runtime.support.listing import SupportListing, SupportSource, list_support
from fieldshot.server.desktop.user_state import add_recent_project
from fieldshot.server.same_user import can_identify_clients
from fieldshot.server.session import ReviewSession
from fieldshot.store.connection import acquire_run_lock, open_project


@dataclass(frozen=True)
class WorkspaceOptions:
    """The arguments of `review` that apply to every project. None keeps a project's own value."""

    model: PathLike | None = None
    device: str = "auto"
    effort: str | None = None
    find: str | None = None
    video: bool | None = None
    loaded_model: ModelBundle | None = None  # `model`, if it is in memory already


class Workspace:
    """Owns the open project's session and lock.

    Attributes:
        access_key: what a request must send to reach files outside the open project. It is empty
            where the system tells which account a request comes from.
    """

    def __init__(self, options: WorkspaceOptions) -> None:
        self.session: ReviewSession | None = None
        self.access_key = "" if can_identify_clients() else secrets.token_urlsafe(16)
        self._options = options
        self._option_overrides = {"find": options.find, "video": options.video}
        self._session_resources = ExitStack()
        self._lock = threading.RLock()

    def list_examples(self, support: SupportSource, labels: Labels | None) -> SupportListing:
        """List the support set `support`, with its classes from `labels` if that is given."""
        options = self._options
        return list_support(
            apply_labels(
                support,
                labels,
                model=options.model,
                device=options.device,
                effort=options.effort,
                find=options.find,
                progress=True,
            )
        )

    def open_project(
        self,
        project_path: Path,
        photos: PathLike | None = None,
        support: SupportListing | None = None,
        station: str | None = None,
    ) -> ReviewSession:
        """Open a project in place of the current one, which stays open if that fails.

        Args:
            photos: a directory to classify in the background. With it, the project may be new.
            support: a support set to replace the project's.
            station: the station of all of `photos`, in place of their directories' names.
        """
        with self._lock, ExitStack() as resources:
            options = resolve_project_options(
                project_path, self._option_overrides, must_exist=photos is None
            )
            request = None if photos is None else _build_request(photos, options.video, station)
            resources.enter_context(acquire_run_lock(project_path))
            with open_project(project_path, create=True) as store:
                open_context = partial(
                    open_project_context,
                    options=options,
                    listing=support,
                    model=self._options.model,
                    device=self._options.device,
                    effort=self._options.effort,
                    loaded_model=self._options.loaded_model,
                )
                session = ReviewSession(store, open_context, request)
            self.close_project()
            resources.enter_context(session.run_in_background())
            self.session, self._session_resources = session, resources.pop_all()
            add_recent_project(project_path)
            return session

    def add_photos(self, session: ReviewSession, photos: PathLike, station: str | None) -> None:
        """Classify the directory `photos` into the project of `session`, in the background."""
        options = resolve_project_options(session.project_path, self._option_overrides)
        session.request_ingest(_build_request(photos, options.video, station))

    def close_project(self) -> None:
        """Stop the open project's background threads and release its lock, if there is one."""
        with self._lock:
            self.session = None
            self._session_resources.close()


def _build_request(photos: PathLike, video: bool, station: str | None) -> IngestRequest:
    """List the media files in `photos`, with the videos if `video`."""
    paths = find_queries([photos], video=video)
    return IngestRequest(paths, list_query_directories([photos]), station=station)
