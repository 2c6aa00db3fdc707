"""The review app's background threads, which ingest new files and rescore after each decision."""

import hashlib
import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from itertools import chain, takewhile
from typing import Any

from fieldshot.api.project_context import ProjectContext
from fieldshot.project.bursts import regroup_bursts
from fieldshot.project.heads import ProjectHeads
from fieldshot.project.rescoring import ProjectScorer, get_label_revision, has_unlearned_labels
from fieldshot.project.review.drawn_boxes import embed_drawn_boxes
from fieldshot.project.review.queue import rank_unverified_bursts
from fieldshot.project.update import IngestRequest, ingest_files
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.server.overview import Overview, build_overview
from fieldshot.store.connection import open_project
from fieldshot.store.database import Store
from fieldshot.store.queries import app as queries
from fieldshot.store.queries.actions import list_redoable_actions

logger = logging.getLogger(__name__)

# The length of the cached ranking, whose bursts are rescored first after a decision.
_RANKED_BURST_COUNT = 200
# How often the ranking and the counts are refreshed while the predictions keep changing.
_RANKING_INTERVAL_SECONDS = 1.5
# Other processes send no notification when they import labels, so the idle loop polls.
_IDLE_POLL_INTERVAL_SECONDS = 1
_UNDO_POLL_INTERVAL_SECONDS = 0.02


@dataclass(frozen=True)
class SessionProgress:
    """A snapshot of the state of the background threads."""

    version: int = 0  # incremented whenever the predictions may have changed
    is_loading: bool = True
    ingest_total: int = 0  # the number of files to ingest; 0 once the ingest has ended
    ingested_count: int = 0
    fitted_label_revision: int = -1  # the label revision that the ranked bursts were scored with
    scored_label_revision: int = -1  # the latest one that all bursts have been scored with
    is_up_to_date: bool = False  # whether those two are equal, and the ingest has ended
    error: str | None = None  # why the rescoring has stopped
    ingest_error: str | None = None  # why the last ingest failed


class _IngestCancelled(Exception):
    """Unwinds the ingest thread when the session stops."""


class ReviewSession:
    """The state that the review app's routes share with its two background threads.

    Args:
        store: the project. It is not retained: each thread and request opens its own connection.
        open_context: loads the model and the support set. It runs in the background, so that
            the page is served meanwhile.
        ingest_request: the files to add to the project, if any.
    """

    def __init__(
        self,
        store: Store,
        open_context: Callable[[Store], AbstractContextManager[ProjectContext]],
        ingest_request: IngestRequest | None,
    ) -> None:
        self.project_path = store.path
        self.project_id = _get_project_id(store)
        ingest_total = len(ingest_request.paths) if ingest_request else 0
        # The version starts from the clock, so that a page notices a restart of the server.
        self.progress = SessionProgress(time.time_ns() // 10**6, ingest_total=ingest_total)
        self.latest_overview: Overview | None = None
        self._overview_key: tuple[int, int] | None = None
        # The bursts that undos have uncovered, or None for all bursts, by label revision.
        self._undone_burst_ids: dict[int, list[int] | None] = {}
        if has_unlearned_labels(store) and list_redoable_actions(store, 1):
            self.record_undo(get_label_revision(store), None)
        self.context: ProjectContext | None = None  # None until the model has loaded
        self.heads: ProjectHeads | None = None  # None until the first fit
        self.displayed_burst_ids: Sequence[int] = ()  # the latest response of the queue route
        self._open_context = open_context
        self._ingest_request = ingest_request
        self._ranked_burst_ids: list[int] | None = None
        self._has_new_detections = False
        self._ingest_event = threading.Event()
        self._change_event = threading.Event()
        self._stop_event = threading.Event()
        self._progress_lock = threading.Lock()

    @contextmanager
    def run_in_background(self) -> Iterator[None]:
        """Run the background threads for the duration of the `with` block."""
        thread = self._start_thread(self._run_session)
        try:
            yield
        finally:
            self._stop_event.set()
            self._change_event.set()
            thread.join()

    @contextmanager
    def open_snapshot(self) -> Iterator[Store]:
        """Open the project in a read transaction, so that all queries see the same state."""
        with open_project(self.project_path) as store, store.transaction(write=False):
            yield store

    @contextmanager
    def open_scored_snapshot(self) -> Iterator[Store]:
        """Open a snapshot, once no prediction in it stems from a decision that has been undone."""
        while True:
            progress = self.progress
            with self.open_snapshot() as store:
                label_revision = get_label_revision(store)
                is_stopped = progress.error or self._stop_event.is_set()
                undo_revisions = self._select_unscored_undos(progress)
                if is_stopped or all(revision > label_revision for revision in undo_revisions):
                    yield store
                    return
            time.sleep(_UNDO_POLL_INTERVAL_SECONDS)

    def record_undo(self, label_revision: int, burst_ids: Iterable[int] | None) -> None:
        """Have `burst_ids`, or all bursts for None, rescored before a route reads predictions.

        It must be called before the undo that leads to `label_revision` is committed.
        """
        self._undone_burst_ids.setdefault(
            label_revision, None if burst_ids is None else list(burst_ids)
        )

    def get_overview(self, store: Store, progress: SessionProgress) -> Overview:
        """Return the project's counts, which are cached for each `progress.version`."""
        # While the model is not running, decisions do not change the version.
        is_idle = progress.is_loading or progress.error
        key = progress.version, get_label_revision(store) if is_idle else 0
        if self.latest_overview is None or key != self._overview_key:
            self.latest_overview, self._overview_key = build_overview(store), key
        return self.latest_overview

    def request_ingest(self, request: IngestRequest) -> None:
        """Have the ingest thread add the files of `request`, unless it is busy or has failed."""
        with self._progress_lock:
            if self.progress.error:
                raise FieldshotError(f"the model has stopped: {self.progress.error}")
            if self.progress.is_loading or self.progress.ingest_total:
                raise FieldshotError("wait until the current photos have been classified")
            self._ingest_request = request
            self.progress = replace(
                self.progress,
                ingest_total=len(request.paths),
                ingested_count=0,
                ingest_error=None,
                is_up_to_date=False,
            )
        self._ingest_event.set()

    def notify_change(self) -> None:
        """Wake the rescoring thread after a decision was saved or files were ingested."""
        self._change_event.set()

    def get_ranked_burst_ids(self, store: Store) -> list[int]:
        """Return the cached ranking of the bursts to review. Some may have been verified since."""
        if self._ranked_burst_ids is None:
            self._ranked_burst_ids = rank_unverified_bursts(store, _RANKED_BURST_COUNT)
        return self._ranked_burst_ids

    def _select_unscored_undos(self, progress: SessionProgress) -> dict[int, list[int] | None]:
        fitted, scored = progress.fitted_label_revision, progress.scored_label_revision
        return {
            revision: burst_ids
            for revision, burst_ids in self._undone_burst_ids.copy().items()
            if revision > (scored if burst_ids is None else fitted)
        }

    def _update_progress(self, **changes: Any) -> None:
        with self._progress_lock:
            self.progress = replace(self.progress, **changes)

    def _start_thread(self, task: Callable[[Store], None]) -> threading.Thread:
        """Start a thread that calls `task` with a new connection, and records its failure."""

        def run_task() -> None:
            try:
                with open_project(self.project_path) as store:
                    task(store)
            except _IngestCancelled:
                pass
            except Exception as error:
                # Labels can still be saved, so the server keeps running and the page shows this.
                logger.error("the model has stopped: %s", error)
                self._update_progress(error=str(error), is_loading=False, ingest_total=0)

        thread = threading.Thread(target=run_task, daemon=True)
        thread.start()
        return thread

    def _run_session(self, store: Store) -> None:
        """Load the model, start the ingest thread, and rescore until the session stops."""
        with self._open_context(store) as context:
            self.context = context
            ingest_thread = self._start_thread(lambda store: self._run_ingests(store, context))
            try:
                self._run_rescoring(store, context)
            finally:
                self._stop_event.set()
                self._ingest_event.set()
                ingest_thread.join()

    def _run_ingests(self, store: Store, context: ProjectContext) -> None:
        """Process the initial request, if there is one, and then each later one."""
        while not self._stop_event.is_set():
            self._run_ingest(store, context)
            self._ingest_event.wait()
            self._ingest_event.clear()

    def _run_ingest(self, store: Store, context: ProjectContext) -> None:
        previous_max_detection_id = queries.get_max_detection_id(store)
        with self._progress_lock:
            request, self._ingest_request = self._ingest_request, None
        if request:
            try:
                ingest_files(
                    store, request, context.pipeline, self.notify_change, self._track_ingest
                )
                store.set_metadata(finished=True)
            except FieldshotError as error:
                logger.error("the photos were not added: %s", error)
                self._update_progress(ingest_error=str(error))
        regroup_bursts(store)
        self._has_new_detections = previous_max_detection_id != queries.get_max_detection_id(store)
        self._update_progress(is_up_to_date=False, **({"ingest_total": 0} if request else {}))
        self.notify_change()

    def _track_ingest(self, paths: Iterable[str], total: int) -> Iterator[str]:
        """Yield `paths`, record the progress, and cancel the ingest if the session stops."""
        for index, path in enumerate(paths):
            if self._stop_event.is_set():
                raise _IngestCancelled
            self._update_progress(ingest_total=total, ingested_count=index)
            yield path

    def _list_priority_burst_ids(self, store: Store) -> list[int]:
        burst_ids = [*self.displayed_burst_ids, *self.get_ranked_burst_ids(store)]
        for undone_ids in self._select_unscored_undos(self.progress).values():
            burst_ids += undone_ids or ()
        return burst_ids

    def _run_rescoring(self, store: Store, context: ProjectContext) -> None:
        """Refit after each change, and then rescore one batch of bursts in each iteration."""
        scorer: ProjectScorer | None = None
        stale_batches: Iterator[list[int]] = iter(())
        last_label_id = 0
        last_scored_burst_id = 0
        last_ranking_time = 0.0
        max_media_id: int | None = None
        while not self._stop_event.is_set():
            self._change_event.clear()
            label_revision = get_label_revision(store)
            is_ingesting = bool(self.progress.ingest_total)
            has_new_labels = label_revision != self.progress.fitted_label_revision
            if scorer is None or has_new_labels or self._has_new_detections:
                if self._has_new_detections:
                    self._has_new_detections = False
                    _invalidate_predictions(store)
                last_label_id = embed_drawn_boxes(store, context.embedder, last_label_id)
                scorer = context.create_scorer(store)
                if not scorer.is_up_to_date:
                    _invalidate_predictions(store)
                    scorer.score_batches([self._list_priority_burst_ids(store)])
                    # Resuming at the last position keeps rapid decisions from starving any burst.
                    stale_batches = _iter_batches_circularly(scorer, last_scored_burst_id)
                self.heads = scorer.heads
                last_ranking_time = 0.0
                self._update_progress(
                    version=self.progress.version + 1,
                    fitted_label_revision=label_revision,
                    is_loading=False,
                    is_up_to_date=False,
                )

            had_pending_bursts = queries.has_pending_bursts(store)
            scorer.score_pending_bursts()
            if batch := next(stale_batches, None):
                scorer.score_batches([batch])
                last_scored_burst_id = batch[-1]
            elif not scorer.is_up_to_date:
                scorer.mark_up_to_date()
            if not batch:
                self._update_progress(scored_label_revision=label_revision)

            is_up_to_date = not (batch or is_ingesting)
            # Another process, such as `watch`, may have added files with their predictions.
            previous_max_media_id = max_media_id
            max_media_id = queries.get_max_predicted_media_id(store)
            if is_up_to_date and max_media_id != previous_max_media_id:
                self._update_progress(is_up_to_date=False)
            is_ranking_old = time.monotonic() - last_ranking_time > _RANKING_INTERVAL_SECONDS
            has_just_finished = is_up_to_date and not self.progress.is_up_to_date
            if has_just_finished or (is_ranking_old and (batch or had_pending_bursts)):
                self._ranked_burst_ids = rank_unverified_bursts(store, _RANKED_BURST_COUNT)
                last_ranking_time = time.monotonic()
                self._update_progress(
                    version=self.progress.version + 1, is_up_to_date=is_up_to_date
                )
            if not batch:
                self._change_event.wait(_IDLE_POLL_INTERVAL_SECONDS)


def _get_project_id(store: Store) -> str:
    """Return an id that differs between projects, also between copies of one file."""
    if (token := store.get_metadata("project_id")) is None:
        store.set_metadata(project_id=(token := secrets.token_hex(16)))
    return hashlib.sha256(ascii([token, str(store.path.resolve())]).encode()).hexdigest()[:16]


def _invalidate_predictions(store: Store) -> None:
    """Record that the stored predictions are stale, so that any later scorer recomputes them."""
    store.set_metadata(basis=None)


def _iter_batches_circularly(scorer: ProjectScorer, start_burst_id: int) -> Iterator[list[int]]:
    """Return the batches of burst ids after `start_burst_id`, followed by those up to it."""
    return chain(
        scorer.iter_burst_batches(start_burst_id),
        takewhile(lambda batch: batch[0] <= start_burst_id, scorer.iter_burst_batches()),
    )
