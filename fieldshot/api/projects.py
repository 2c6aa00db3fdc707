"""A project: one file that holds the predictions and labels of a season's photos."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from fieldshot.api.imports import import_source
from fieldshot.api.jobs import (
    Summary,
    list_example_paths,
    list_query_directories,
    normalize_queries,
    summarize_store,
    write_class_directories,
)
from fieldshot.api.labels import LabelSummary, label_photos
from fieldshot.api.project_context import (
    ProjectContext,
    open_project_context,
    resolve_project_options,
)
from fieldshot.api.results import WriteRequest, list_query_roots, write_results
from fieldshot.api.tables.history import RepeatedPolicy
from fieldshot.cluster.connection import import_ray
from fieldshot.importers.sources import Labels, create_label_source
from fieldshot.importers.support import apply_labels
from fieldshot.outputs.class_directories import plan_class_directories
from fieldshot.outputs.formats import resolve_format
from fieldshot.project.bursts import regroup_bursts
from fieldshot.project.events import Event, read_events
from fieldshot.project.rescoring import list_compatible_config_ids
from fieldshot.project.stations import Station, list_stations, set_station_level, shift_clock
from fieldshot.project.update import IngestRequest, count_media_with_higher_threshold
from fieldshot.runtime.base import defaults
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import PathLike, find_common_directories
from fieldshot.runtime.base.progress import track_progress
from fieldshot.runtime.detection.megadetector import read_megadetector
from fieldshot.runtime.heads.names.overrides import NameOverrides
from fieldshot.runtime.media.discovery import MediaListing, list_queries
from fieldshot.runtime.media.inputs import Photos
from fieldshot.runtime.support.listing import SupportSource, list_support
from fieldshot.runtime.types import Prediction
from fieldshot.store import labels as stored_labels
from fieldshot.store.connection import acquire_run_lock, open_project
from fieldshot.store.database import Store
from fieldshot.store.media.files import count_media_outside_configs
from fieldshot.store.media.lookup import MediaLookup
from fieldshot.store.predictions import read_predictions

logger = logging.getLogger(__name__)


class Project:
    """A project file. It is opened for each call, so threads and other programs may share it.

    Args:
        path: the project's file, which the first `classify` creates.
        progress: whether to show progress bars on a terminal.
    """

    def __init__(self, path: PathLike, *, progress: bool = False) -> None:
        self.path, self._progress = Path(path), progress

    def classify(
        self,
        queries: PathLike | Sequence[PathLike] = (),
        *,
        support: SupportSource | None = None,
        labels: Labels | None = None,
        other: Photos | None = None,
        support_detections: PathLike | None = None,
        meanings: NameOverrides = None,
        model: PathLike | None = None,
        device: str = "auto",
        effort: str | None = None,
        cache: bool = True,
        detections: PathLike | None = None,
        station: str | None = None,
        ray: str | None = None,
        top_k: int | None = None,
        min_known: float | None = None,
        find: str | None = None,
        tile: str | None = None,
        each_animal: bool | None = None,
        gps: bool | None = None,
        min_detection: float | None = None,
        video: bool | None = None,
        fps: float | None = None,
    ) -> Summary:
        """Ingest any new photos, learn from the labels, and update all of the predictions.

        The arguments are those of `Classifier` and its `classify`. The support set, the model and
        the settings are kept, so later calls may leave them out. Clips are included unless `video`
        is False.

        Args:
            station: the station of all these queries, where their directories do not name it.
            ray: the address of a Ray cluster to run inference on, or "local".
        """
        queries = normalize_queries(queries)
        if support is None and (other is not None or support_detections is not None):
            raise FieldshotError("--other and --support-detections need --support")
        if support is None and labels is not None:
            raise FieldshotError(
                "--labels needs --support; `fieldshot label` imports a project's own labels"
            )
        if not self.path.exists() and (support is None or not queries):
            raise FieldshotError(f"{self.path} is a new project, so it needs --support and --query")
        if ray:
            import_ray()
        overrides = {
            "top_k": top_k,
            "min_known": min_known,
            "find": find,
            "tile": tile,
            "each_animal": each_animal,
            "gps": gps,
            "min_detection": min_detection,
            "video": video,
            "fps": fps,
        }
        options = resolve_project_options(self.path, overrides)
        if detections and not queries:
            raise FieldshotError("--detections needs --query")
        files = list_queries(queries, video=options.video) if queries else MediaListing([], {})
        support_listing = detections_file = None
        if support is not None:
            if labels is not None and model is None and self.path.exists():
                with open_project(self.path, write=False) as store:
                    model = store.get_metadata("model")
            examples = apply_labels(
                support,
                labels,
                model=model,
                device=device,
                effort=effort,
                find=options.find,
                cache=cache,
                progress=self._progress,
            )
            support_listing = list_support(
                examples,
                other=other,
                detections=support_detections,
                min_detection=options.min_detection,
            )
        if detections:
            detections_file = read_megadetector(detections, files.paths, options.min_detection)
        request = IngestRequest(
            files.paths, list_query_directories(queries), detections_file, station, ray
        )
        with (
            acquire_run_lock(self.path),
            open_project(self.path, create=True) as store,
            open_project_context(
                store,
                options,
                support_listing,
                model=model,
                device=device,
                effort=effort,
                meanings=meanings,
                cache=cache,
                progress=self._progress,
            ) as context,
        ):
            if support is not None:
                example_paths = list_example_paths(support, other)
                store.set_metadata(example_folders=list(map(os.path.abspath, example_paths)))
            if not (context.pipeline.heads or stored_labels.list_labelled_classes(store)):
                logger.warning("%s has no examples yet, so nothing can be named", self.path)
            lost_count = len(context.update_project(store, request, self._track_paths))
            summary = summarize_store(store, files.skipped)
            _warn_about_stale_media(store, context)
        if summary.untimed:
            logger.warning(
                "%d file(s) have no time, so they are in no burst or event", summary.untimed
            )
        if lost_count:
            logger.warning("%d photo(s) cannot be read now, and keep their predictions", lost_count)
        return replace(summary, unreadable=summary.unreadable + lost_count)

    def label(
        self,
        labels: Labels | Mapping[str, str] | None = None,
        *,
        keywords: bool = False,
        skip_missing: bool = False,
        repeated: RepeatedPolicy = None,
    ) -> LabelSummary:
        """Import a person's labels. The next `classify` learns from them.

        Args:
            labels: a file or a directory that the `label` command reads, a `LabelSource`, or a
                mapping from a row's path or id to its label.
            keywords: whether to import the photos' keywords, in place of `labels`.
            skip_missing: whether to skip the rows of photos that the project does not have.
            repeated: whether to "skip" or "apply" the rows that repeat an imported label which
                has been replaced since.
        """
        if keywords == (labels is not None):
            raise FieldshotError("give either labels or keywords=True")
        with open_project(self.path) as store:
            if isinstance(labels, Mapping):
                by_photo = {os.fspath(photo): label for photo, label in labels.items()}
                return label_photos(store, by_photo)
            summary = import_source(
                store,
                create_label_source(labels or defaults.KEYWORDS),
                skip_missing=skip_missing,
                repeated=repeated,
                progress=self._progress,
            )
            regroup_bursts(store)
            return summary

    def undo(self) -> str:
        """Revert the last `label` call, and return where its labels came from."""
        with open_project(self.path) as store, stored_labels.open_durable_transaction(store):
            source = stored_labels.undo_decision(store).source
            regroup_bursts(store)
            return source

    def history(self, photo: PathLike) -> list[stored_labels.LabelRecord]:
        """Return every label that `photo`, a row's path or id, has had, the oldest first."""
        with open_project(self.path, write=False) as store:
            row = MediaLookup(store).find_by_id_or_path(os.fspath(photo))
            return stored_labels.read_label_history(store, row.media_id)

    def rows(self, *, gps: bool = False) -> Iterator[Prediction]:
        """Yield the rows in path order, with people's labels in place of the predictions."""
        with open_project(self.path, write=False) as store:
            yield from read_predictions(store, gps=gps)

    def events(self, interval: float = defaults.EVENT_MINUTES) -> Iterator[Event]:
        """Yield the events by station, species and time. A gap of `interval` minutes ends one."""
        with open_project(self.path, write=False) as store:
            yield from read_events(store, interval)

    def stations(self) -> list[Station]:
        """Return the stations that have photos, ordered by name."""
        with open_project(self.path, write=False) as store:
            return list_stations(store)

    def shift_clock(self, station: str, shift: timedelta | str) -> None:
        """Add `shift`, such as "-1h30m", to the times of the photos that `station` has now.

        It replaces their earlier shift. `station` may also be the path of a directory or a file.
        """
        with open_project(self.path) as store:
            shift_clock(store, station, shift)

    def set_station_level(self, level: int | str) -> None:
        """Name stations by the directory at `level` below the query directory: 2, "1-2", "all"."""
        with open_project(self.path) as store:
            set_station_level(store, level)

    def write(
        self,
        out: PathLike | None = None,
        *,
        format: str | None = None,
        overwrite: bool = False,
        interval: float = defaults.EVENT_MINUTES,
        occasion: int = defaults.OCCASION_DAYS,
        species: str | None = None,
        gps: bool = False,
        coarsen: float | None = None,
        short_names: bool = False,
    ) -> None:
        """Write the results to a file or a directory, or else to standard output.

        Args:
            format: table, jsonl, csv, megadetector, events, history, effort, camtrap-dp or xmp.
                By default the extension of `out` decides.
            interval: the minutes without a species that end its event.
            occasion: the days in each column of a history.
            species: the only species to give events or a history for.
            gps: whether positions are written.
            coarsen: write positions, but rounded to this many degrees.
            short_names: name sidecars IMG_1.xmp as Lightroom does, and not IMG_1.JPG.xmp.
        """
        out = None if out is None else Path(out)
        format = resolve_format(format, out, defaults.PROJECT_FORMATS)
        request = WriteRequest(
            format, out, overwrite, interval, occasion, species, gps, coarsen, short_names
        )
        with open_project(self.path, write=False) as store:
            write_results(store, request)

    def sort(
        self, *, copy_to: PathLike | None = None, link_to: PathLike | None = None, gps: bool = False
    ) -> None:
        """Put copies of the photos, or links to them, into a directory for each class.

        Args:
            gps: whether the copies keep their GPS tags.
        """
        with open_project(self.path, write=False) as store:
            roots = list_query_roots(store)
            example_paths = store.get_metadata("example_folders", [])
            class_directories = plan_class_directories(copy_to, link_to, roots, example_paths)
            common_directories = find_common_directories(roots)
            write_class_directories(store, class_directories, common_directories, gps=gps)

    def _track_paths(self, paths: Iterable[str], count: int) -> Iterable[str]:
        return track_progress(paths, count, "Classifying", show=self._progress)


def _warn_about_stale_media(store: Store, context: ProjectContext) -> None:
    """Warn of the files that need inference again for the current model and options."""
    config_ids = list_compatible_config_ids(store, context.pipeline.model)
    if count := count_media_outside_configs(store, config_ids):
        logger.warning(
            "%d photo(s) keep the answers of another model or effort; give their directories "
            "as --query to classify them again",
            count,
        )
    if count := count_media_with_higher_threshold(store, context.pipeline.options.min_detection):
        logger.warning(
            "%d frame(s) were searched with a higher --min-detection; give their directories "
            "as --query to find the fainter animals",
            count,
        )
