"""Writes a project's results in any output format."""

import logging
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fieldshot.api.labels import ClassNameResolver, prepare_overwrite
from fieldshot.outputs.formats import OutputLayout, format_stored_predictions
from fieldshot.outputs.spreadsheet import PROJECT_COLUMNS, RowNotes, TableState
from fieldshot.outputs.survey import forms
from fieldshot.outputs.survey.camtrap_dp import Survey, check_package_directory, write_package
from fieldshot.outputs.survey.deployments import read_deployments
from fieldshot.outputs.survey.events import format_events
from fieldshot.outputs.survey.history import (
    SamplingOccasions,
    format_detection_history,
    format_effort,
)
from fieldshot.outputs.survey.media_contents import group_media
from fieldshot.outputs.xmp import write_sidecars
from fieldshot.project.events import count_untimed_observations, group_events
from fieldshot.project.rescoring import has_unlearned_labels
from fieldshot.project.stations import list_stations
from fieldshot.runtime.base import defaults
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import (
    check_writable,
    find_common_directories,
    get_portable_signature,
    write_lines,
)
from fieldshot.runtime.base.text import join_with_and
from fieldshot.runtime.types import Prediction
from fieldshot.store.database import Store
from fieldshot.store.predictions import read_predictions
from fieldshot.store.queries.results import (
    get_longest_path,
    get_stat_signature_at,
    has_media_in_directory,
    has_multi_row_media,
    has_videos,
    list_clips_with_people,
    list_published_classes,
)
from fieldshot.store.queries.summaries import iter_species_observations, read_capture_methods
from fieldshot.store.table_imports import get_latest_import_id

logger = logging.getLogger(__name__)

_MAX_COARSEN_DEGREES = 10
_FORMATS_WITH_POSITIONS = {*defaults.FORMATS, "camtrap-dp"} - {"counts"}


@dataclass(frozen=True)
class WriteRequest:
    """The arguments of `Project.write`. Invalid combinations raise FieldshotError."""

    format: str
    out: Path | None
    overwrite: bool = False
    interval: float = defaults.EVENT_MINUTES
    occasion: int = defaults.OCCASION_DAYS
    species: str | None = None
    gps: bool = False
    coarsen: float | None = None
    short_names: bool = False

    def __post_init__(self) -> None:
        if not self.interval >= 0:
            raise FieldshotError(f"the interval must be at least 0 minutes, not {self.interval}")
        if self.coarsen is not None and not 0 < self.coarsen <= _MAX_COARSEN_DEGREES:
            raise FieldshotError(
                f"coarsen must be above 0 and at most {_MAX_COARSEN_DEGREES}, not {self.coarsen}"
            )
        if self.includes_positions and self.format not in _FORMATS_WITH_POSITIONS:
            raise FieldshotError(
                f"the format {self.format} has no positions; omit --gps and --coarsen"
            )
        if self.species and self.format not in ("events", "history"):
            raise FieldshotError(
                f"--species is for the formats events and history, not {self.format}"
            )
        if self.format == "camtrap-dp" and not self.out:
            raise FieldshotError("a Camtrap DP package is a directory; name it with --out")

    @property
    def includes_positions(self) -> bool:
        """Whether GPS positions are written, exact or rounded."""
        return self.gps or self.coarsen is not None


def write_results(store: Store, request: WriteRequest) -> None:
    """Write one consistent snapshot of the project's results, even while a run is adding to it."""
    with store.transaction(write=False):
        _check_output_path(store, request)
        _warn_if_incomplete(store, request.format)
        if request.format == "xmp":
            _write_xmp(store, request)
        elif request.format == "camtrap-dp":
            _write_camtrap_dp(store, request)
        elif request.out:
            keeps_notes = request.format in ("csv", "jsonl")
            notes = prepare_overwrite(store, request.out, keeps_notes=keeps_notes)
            lines = _format_results(store, request, notes)
            write_lines(request.out, lines, overwrite=request.overwrite)
        else:
            lines = _format_results(store, request, RowNotes([], {}))
            sys.stdout.writelines(f"{line}\n" for line in lines)


def list_query_roots(store: Store) -> list[Path]:
    """Return the outermost query directories that still have media, in the order of first use."""
    directories = [
        directory
        for directory in store.get_metadata("roots", [])
        if has_media_in_directory(store, directory)
    ]

    def is_nested(directory: str) -> bool:
        parents = (parent for parent in directories if parent != directory)
        return any(directory.startswith(os.path.join(parent, "")) for parent in parents)

    return [Path(directory) for directory in directories if not is_nested(directory)]


def _check_output_path(store: Store, request: WriteRequest) -> None:
    """Raise FieldshotError, before any work is done, if `request.out` must not be written."""
    out = request.out
    if out is None:
        return
    if out.resolve() == store.path.resolve():
        raise FieldshotError(f"the results would replace the project {out}; choose another --out")
    if request.format == "camtrap-dp":
        check_package_directory(out, overwrite=request.overwrite)
    elif request.format != "xmp":
        check_writable(out, overwrite=request.overwrite)


def _warn_if_incomplete(store: Store, format: str) -> None:
    """Log why the results in `format` may lack photos or be out of date."""
    if store.get_metadata("finished") is False:
        logger.warning(
            "a run on %s is in progress or was stopped, so photos may be missing", store.path
        )
    elif has_unlearned_labels(store):
        logger.info(
            "The model has not learnt from the latest labels; `fieldshot classify --project %s` "
            "updates the unverified rows.",
            store.path,
        )
    if format in ("events", "history") and (untimed_count := count_untimed_observations(store)):
        logger.warning(
            "%d photo(s) with a species have no time, and are in no event", untimed_count
        )


def _format_results(store: Store, request: WriteRequest, notes: RowNotes) -> Iterator[str]:
    """Return the lines of a format that is a single text file."""
    resolver = ClassNameResolver(store)
    labels = list(dict.fromkeys([*resolver.class_names, *list_published_classes(store)]))
    if request.format in defaults.FORMATS:
        layout = _build_layout(store, request, labels, notes)
        return format_stored_predictions(store, request.format, layout, request.coarsen)
    if request.species:
        selected_label = resolver.resolve_outcome(request.species)
        if selected_label not in labels:
            raise FieldshotError(f"{store.path} has no species {request.species}")
        labels = [selected_label]
    observations = (item for item in iter_species_observations(store) if item.species in labels)
    if request.format == "events":
        return format_events(group_events(observations, request.interval))
    survey_directory = forms.get_survey_directory(store.path)
    stations = list_stations(store)
    forms.require_forms(survey_directory, [forms.DEPLOYMENTS_FORM], stations, labels=())
    deployments = read_deployments(survey_directory, [station.name for station in stations])
    occasions = SamplingOccasions(deployments, request.occasion)
    if request.format == "effort":
        return format_effort(occasions)
    return format_detection_history(observations, sorted(labels), occasions, request.interval)


def _build_layout(
    store: Store, request: WriteRequest, labels: list[str], notes: RowNotes
) -> OutputLayout:
    options = store.get_metadata("options", {})
    if request.includes_positions and not options.get("gps"):
        raise FieldshotError("the project has no positions; `classify --project --gps` reads them")
    roots = []
    if request.format == "megadetector":
        roots = find_common_directories(list_query_roots(store))
    if len(roots) == 1:
        logger.info("Its paths are relative to %s; open that directory in Timelapse.", roots[0])
    has_frames = has_videos(store)
    return OutputLayout(
        labels=labels,
        paths=[get_longest_path(store)],
        roots=roots,
        rank_count=max(min(options.get("top_k", defaults.TOP_K), len(labels)), 1),
        has_frames=has_frames,
        has_parts=has_frames or has_multi_row_media(store),
        gps=request.includes_positions,
        extra_columns=PROJECT_COLUMNS,
        table_state=TableState(get_latest_import_id(store), notes),
    )


def _write_camtrap_dp(store: Store, request: WriteRequest) -> None:
    survey_directory = forms.get_survey_directory(store.path)
    stations = list_stations(store)
    labels = list_published_classes(store)
    forms.require_forms(survey_directory, list(forms.FORM_COLUMNS), stations, labels)
    if not request.includes_positions:
        raise FieldshotError(
            "a Camtrap DP package must contain the cameras' positions: add --gps for the exact "
            "positions, or --coarsen 0.1 to round them to about 11 km"
        )
    station_names = [station.name for station in stations]
    survey = Survey(
        read_deployments(survey_directory, station_names, require_location=True),
        forms.read_scientific_names(survey_directory, labels),
        forms.read_survey_fields(survey_directory),
    )
    min_detection = store.get_metadata("options", {}).get("min_detection", defaults.MIN_DETECTION)
    clips_with_people = set(list_clips_with_people(store, min_detection))
    capture_methods = read_capture_methods(store)
    write_package(
        request.out or Path(),
        survey,
        lambda: group_media(
            read_predictions(store, absolute_paths=True), clips_with_people, capture_methods
        ),
        iter_species_observations(store),
        request.interval,
        list_query_roots(store),
        request.coarsen,
    )
    if missing_fields := [field for field in forms.PUBLICATION_FIELDS if not survey.fields[field]]:
        logger.warning(
            "the package has no %s; to publish it, give each a row and a value in %s",
            join_with_and(missing_fields),
            survey_directory / forms.SURVEY_FORM,
        )


def _write_xmp(store: Store, request: WriteRequest) -> None:
    roots = list_query_roots(store)
    predictions = read_predictions(store, absolute_paths=True, include_displaced=False)
    if not request.out:
        predictions = _filter_unchanged_files(store, predictions)
    species_form = forms.read_species_form(forms.get_survey_directory(store.path))
    file_count = write_sidecars(
        predictions, roots, request.out, short_names=request.short_names, species_form=species_form
    )
    location = f"in {request.out}" if request.out else "beside them"
    logger.info("%d photo(s) have sidecars %s.", file_count, location)


def _filter_unchanged_files(
    store: Store, predictions: Iterator[Prediction]
) -> Iterator[Prediction]:
    """Yield the rows whose file is unchanged since it was ingested, and warn of the others.

    The next memory card may reuse a path, and a sidecar must never describe the wrong photo.
    """
    changed_paths = set()
    for prediction in predictions:
        path = prediction.path or ""
        if get_portable_signature(path) == get_stat_signature_at(store, path):
            yield prediction
        else:
            changed_paths.add(path)
    if changed_paths:
        logger.warning(
            "%d photo(s) have moved or changed since the last run and get no sidecar, such as %s",
            len(changed_paths),
            min(changed_paths),
        )
