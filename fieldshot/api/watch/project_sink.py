"""Adding visits' snapshots to a project in the background, even while it is under review."""

import json
import logging
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fieldshot.api.project_context import (
    ProjectContext,
    open_project_context,
    resolve_project_options,
)
from fieldshot.project.examples import extract_support_file
from fieldshot.project.rescoring import list_compatible_config_ids
from fieldshot.project.update import IngestRequest
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.detection.megadetector import MegaDetectorFile
from fieldshot.runtime.detection.roots import split_path
from fieldshot.runtime.models.model import ModelBundle
from fieldshot.runtime.options import InferenceOptions
from fieldshot.runtime.pipeline import InferencePipeline
from fieldshot.runtime.stream.visits import Visit
from fieldshot.runtime.support.listing import SupportListing, list_support
from fieldshot.runtime.support.merging import deduplicate_support
from fieldshot.runtime.types import get_category
from fieldshot.store.connection import open_project
from fieldshot.store.database import Store
from fieldshot.store.inference_configs import list_config_ids
from fieldshot.store.labels import has_label_history

logger = logging.getLogger(__name__)

# The options of `watch` that a new project takes over.
_INHERITED_OPTIONS = ("find", "min_known", "min_detection")


class ProjectSink:
    """Ingests snapshots into a project on a background thread. See `open_project_sink`."""

    def __init__(
        self, project_path: Path, context: ProjectContext, executor: ThreadPoolExecutor
    ) -> None:
        self._project_path = project_path
        self._context = context
        self._executor = executor

    def submit_snapshots(self, paths: Sequence[Path], visit: Visit | None = None) -> None:
        """Queue files of one directory for ingestion. Those that the project has are not read.

        Args:
            visit: the visit that the first path shows. Its frame's boxes replace the detector.
        """
        if paths:
            detections = _build_detections(visit, paths[0]) if visit and visit.box else None
            request = IngestRequest(
                list(map(str, paths)), [str(paths[0].parent)], detections, is_live=True
            )
            self._executor.submit(self._ingest_files, request)

    def _ingest_files(self, request: IngestRequest) -> None:
        try:
            with open_project(self._project_path) as store:
                self._context.update_project(store, request, lambda paths, _: paths)
        except Exception as error:
            logger.warning(
                "cannot add a visit to %s; the next start adds it: %s", self._project_path, error
            )


@contextmanager
def open_project_sink(
    project_path: Path,
    pipeline: InferencePipeline,
    listing: SupportListing,
    options: InferenceOptions,
) -> Iterator[ProjectSink]:
    """Open or create the project, and on exit wait for the queued snapshots to be ingested.

    Args:
        pipeline: supplies the model, which is shared with the stream.
        listing: the support set to add to the project's.
        options: used only for a new project. An existing one keeps its settings.
    """
    overrides = {}
    if not project_path.exists():
        overrides = {name: getattr(options, name) for name in _INHERITED_OPTIONS}
    project_options = resolve_project_options(project_path, overrides)
    model = pipeline.model
    model_path = None if model.bundle.rebuildable else os.path.abspath(model.bundle.directory)
    with ExitStack() as stack:
        store = stack.enter_context(open_project(project_path, create=True))
        _check_same_model(store, model, model_path)
        support_path = stack.enter_context(extract_support_file(store))
        if support_path.exists():
            # The project's other classes must stay, or their photos would get the stream's names.
            listing = stack.enter_context(
                deduplicate_support(
                    list_support(support_path, add=[listing]),
                    pipeline.embedder,
                    find=project_options.find,
                    progress=False,
                )
            )
        context = stack.enter_context(
            open_project_context(
                store,
                project_options,
                listing,
                model=model_path,
                effort=model.effort,
                loaded_model=model,
            )
        )
        executor = ThreadPoolExecutor(1, thread_name_prefix="fieldshot-project")
        yield ProjectSink(project_path, context, stack.enter_context(executor))


def is_labelled(project_path: Path | None, snapshot_path: Path) -> bool:
    """Return whether the snapshot has ever had a label in the project; False with no project."""
    if project_path is None:
        return False
    with open_project(project_path, write=False) as store:
        return has_label_history(store, os.path.abspath(snapshot_path))


def _check_same_model(store: Store, model: ModelBundle, model_path: str | None) -> None:
    """Refuse a model or effort that cannot score the project's photos, except an upgraded one."""
    stored_path, stored_effort = store.get_metadata("model"), store.get_metadata("effort", "normal")
    is_incompatible = list_config_ids(store) and not list_compatible_config_ids(store, model)
    if is_incompatible and (stored_path, stored_effort) != (model_path, model.effort):
        raise FieldshotError(
            f"{store.path} was classified with {stored_path or 'the default model'} and "
            f"--effort {stored_effort}; give `watch` the same, or another --project"
        )


def _build_detections(visit: Visit, snapshot_path: Path) -> MegaDetectorFile:
    """Return the visit's box, and the others of its category in that frame, as a detector's output.

    They may have been found in a small `region`, where a search of the whole frame misses them.
    """
    category = get_category(visit.status)
    other_boxes = (
        detection.box
        for row in visit.best_result.rows
        for detection in row.detections or ()
        if detection.category == category
    )
    boxes = dict.fromkeys([visit.box, *other_boxes])
    entry = {"detections": [{"category": "1", "conf": 1.0, "bbox": box} for box in boxes]}
    return MegaDetectorFile(
        source=snapshot_path,
        digest="watch",
        document={"detection_categories": {"1": category}},
        entries={split_path(snapshot_path.name)[0]: json.dumps(entry)},
        root=split_path(os.path.abspath(snapshot_path.parent)),
        min_confidence=0,
    )
