"""Selects an output format for predictions, and dispatches to its formatter."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fieldshot.outputs.coordinates import round_coordinate
from fieldshot.outputs.counts import COUNT_COLUMNS, iter_count_rows
from fieldshot.outputs.jsonl import format_jsonl, format_project_jsonl
from fieldshot.outputs.megadetector import format_megadetector
from fieldshot.outputs.spreadsheet import TableState, format_excel_csv, format_prediction_csv
from fieldshot.outputs.table import format_prediction_table
from fieldshot.runtime.base.defaults import FORMATS
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.detection.megadetector import MegaDetectorFile
from fieldshot.runtime.types import Prediction
from fieldshot.store.database import Store
from fieldshot.store.predictions import read_predictions
from fieldshot.store.queries.results import count_displaced_media

logger = logging.getLogger(__name__)

_FORMATS_BY_SUFFIX = {".jsonl": "jsonl", ".csv": "csv", ".json": "megadetector"}


@dataclass(frozen=True)
class OutputLayout:
    """What a formatter must know before the first row, so that it can stream the rows."""

    labels: Sequence[str]
    paths: Iterable[str]  # sets a table's column width, so the longest path is enough
    roots: Sequence[Path]  # the directory that contains all the photos, or one for each drive
    rank_count: int  # the number of candidate classes that CSV has columns for
    has_frames: bool  # whether some rows are video frames
    has_parts: bool  # whether a file may have several rows
    gps: bool  # whether to write positions
    extra_columns: Sequence[str] = ()  # the PROJECT_COLUMNS that CSV includes
    detections: MegaDetectorFile | None = None  # the file that the run's boxes came from
    table_state: TableState | None = None  # of a project, for CSV and JSON Lines


def resolve_format(
    format: str | None, out: Path | None, allowed_formats: Sequence[str] = FORMATS
) -> str:
    """Return `format`, or else the format that the suffix of `out` implies, or else "table".

    Raises:
        FieldshotError: if the result is not in `allowed_formats`.
    """
    format = format or _FORMATS_BY_SUFFIX.get(out.suffix.lower() if out else "", "table")
    if format not in allowed_formats:
        raise FieldshotError(f"format must be one of {', '.join(allowed_formats)}, not {format!r}")
    return format


def format_predictions(
    predictions: Iterable[Prediction], format: str, layout: OutputLayout
) -> Iterator[str]:
    """Return the lines, without line feeds, of `predictions` in `format`, one of FORMATS."""
    if format == "jsonl" and layout.table_state:
        return format_project_jsonl(predictions, layout.table_state)
    if format == "jsonl":
        return format_jsonl(predictions)
    if format == "csv":
        return format_prediction_csv(
            predictions,
            layout.rank_count,
            has_frames=layout.has_frames,
            gps=layout.gps,
            extra_columns=layout.extra_columns,
            table_state=layout.table_state,
        )
    if format == "counts":
        return format_excel_csv(COUNT_COLUMNS, iter_count_rows(predictions))
    if format == "megadetector":
        return format_megadetector(
            predictions, layout.labels, layout.roots, layout.detections, gps=layout.gps
        )
    return format_prediction_table(
        predictions, layout.paths, layout.labels, has_parts=layout.has_parts, gps=layout.gps
    )


def format_stored_predictions(
    store: Store, format: str, layout: OutputLayout, coarsen: float | None = None
) -> Iterator[str]:
    """Return the lines of the store's rows in `format`.

    Other programs open the paths in a MegaDetector file, so that format omits a photo whose path
    now belongs to another.

    Args:
        coarsen: the step, in degrees, that positions are rounded to.
    """
    needs_current_paths = format == "megadetector"
    if needs_current_paths and (displaced_count := count_displaced_media(store)):
        logger.warning(
            "%d photo(s) are omitted, because other photos now have their paths", displaced_count
        )
    predictions = read_predictions(
        store,
        gps=layout.gps,
        absolute_paths=needs_current_paths,
        include_displaced=not needs_current_paths,
    )
    if coarsen:
        predictions = (_round_position(prediction, coarsen) for prediction in predictions)
    return format_predictions(predictions, format, layout)


def _round_position(prediction: Prediction, step_degrees: float) -> Prediction:
    if prediction.latitude is None or prediction.longitude is None:
        return prediction
    return replace(
        prediction,
        latitude=round_coordinate(prediction.latitude, step_degrees),
        longitude=round_coordinate(prediction.longitude, step_degrees),
    )
