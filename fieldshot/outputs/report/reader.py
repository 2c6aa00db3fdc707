"""Reads the rows of a project or a results file for a report, with the settings of their run."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fieldshot.outputs.label_table import (
    RESULT_COLUMNS,
    LabelTableRow,
    read_label_table,
)
from fieldshot.outputs.label_table.time_column import TimeColumnParser
from fieldshot.outputs.spreadsheet import compute_outcome_checksum
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import check_is_file, hash_file
from fieldshot.runtime.base.text import normalize_name
from fieldshot.runtime.base.times import format_timestamp, parse_timestamp
from fieldshot.runtime.types import Prediction
from fieldshot.store.connection import get_journal_path, open_store
from fieldshot.store.database import Store
from fieldshot.store.predictions import read_predictions
from fieldshot.store.queries.results import iter_media_locations

logger = logging.getLogger(__name__)

# Only a time in ISO 8601 can have an offset.
_ISO_TIME_WITH_OFFSET = re.compile(r".{19}([+-]\d\d:\d\d)")


@dataclass(frozen=True)
class RunResults:
    """The rows of a run, and what is needed to find their photos and to embed them again."""

    rows: list[Prediction]
    base_directories: list[Path]  # that the rows' paths may be relative to, the likeliest first
    input_paths: dict[str, str]  # of the run's "support", "support_detections" and "model"
    find_mode: str  # the run's --find
    # For a project, by the id of a file's first row. It is "" if another file now has the path.
    absolute_paths: Mapping[str, str] = field(default_factory=dict)

    def find_file(self, row: Prediction) -> Path | None:
        """Return the path of the row's photo or video, or None if it does not exist."""
        first_row_id = (row.id or "").partition("-")[0]
        path = self.absolute_paths.get(first_row_id, row.path or "")
        candidates = (directory / path for directory in self.base_directories)
        return next(filter(Path.is_file, candidates), None)


def read_project(store: Store) -> RunResults:
    """Return a project's rows. The `input_paths` lack the support set, which is in the store."""
    absolute_paths = {
        location.row_id: "" if location.is_displaced else location.absolute_path
        for location in iter_media_locations(store)
    }
    model = store.get_metadata("model")
    return RunResults(
        rows=list(read_predictions(store)),
        base_directories=[Path()],
        input_paths={"model": model} if model else {},
        find_mode=store.get_metadata("options", {}).get("find", "auto"),
        absolute_paths=absolute_paths,
    )


def read_results(path: Path) -> RunResults:
    """Return the rows of the results file at `path`.

    An unedited file may be in any format, because its rows come from the run's journal. An edited
    file, or one without a journal, must be JSON Lines or CSV.
    """
    check_is_file(path)
    run = RunResults(
        rows=[], base_directories=[Path(), path.parent], input_paths={}, find_mode="auto"
    )
    is_unedited = False
    journal_path = get_journal_path(path)
    try:
        if journal_path.exists():
            with open_store(journal_path, write=False) as journal:
                run = _read_journal(journal, run.base_directories)
                is_unedited = _matches_last_output(journal, path)
    except FieldshotError as error:
        logger.warning("continuing without the run's journal: %s", error)
    if is_unedited and run.rows:
        return run
    return replace(run, rows=_read_edited_rows(path, run.rows))


def _read_journal(journal: Store, fallback_directories: list[Path]) -> RunResults:
    working_directory = Path(journal.get_metadata("folder", "."))
    return RunResults(
        rows=list(read_predictions(journal)),
        base_directories=[working_directory, *fallback_directories],
        input_paths=journal.get_metadata("origin", {}),
        find_mode=journal.get_metadata("identity", {}).get("options", {}).get("find", "auto"),
    )


def _matches_last_output(journal: Store, path: Path) -> bool:
    """Return whether the run finished, and the file at `path` is what it last wrote."""
    if not journal.get_metadata("finished"):
        return False
    return hash_file(path) in journal.get_metadata("replaceable", [])[-1:]


def _read_edited_rows(path: Path, journal_rows: list[Prediction]) -> list[Prediction]:
    """Return the file's rows, with retyped labels and reformatted times restored."""
    table_rows = list(read_label_table(path, RESULT_COLUMNS))
    if not table_rows:
        raise FieldshotError(f"{path} has no rows")
    reference_rows = journal_rows or [table_row.prediction for table_row in table_rows]
    labels = {candidate.label for row in reference_rows for candidate in row.top}
    labels_by_normalized_name = {normalize_name(label): label for label in sorted(labels)}
    times = _resolve_times(path, table_rows, journal_rows)
    rows = []
    for table_row, time in zip(table_rows, times, strict=True):
        row = replace(table_row.prediction, time=time)
        if row.label is not None and row.label not in labels:
            label = labels_by_normalized_name.setdefault(normalize_name(row.label), row.label)
            row = replace(row, label=label)
        # A changed label is for all of the row's animals, whatever its `counts` cell still says.
        is_relabelled = table_row.original_checksum not in (
            None,
            compute_outcome_checksum(row.outcome),
        )
        if is_relabelled or row.outcome not in (row.counts or ()):
            row = replace(row, counts=None)
        if table_row.is_user_label() or row.verified:
            confidence = 1.0 if row.label else None
            known = 0.0 if row.status == "unknown" else confidence
            row = replace(row, verified=True, confidence=confidence, known=known)
        rows.append(row)
    return rows


def _resolve_times(
    path: Path, table_rows: Sequence[LabelTableRow], journal_rows: list[Prediction]
) -> list[str | None]:
    """Return each table row's time in ISO 8601: the original, unless a user has corrected it."""
    # A path has several times if two memory cards both had it. The dictionaries are ordered sets.
    journal_times: dict[tuple[str | None, int | None], dict[str, None]] = {}
    for row in journal_rows:
        if row.time:
            journal_times.setdefault((row.path, row.frame), {})[row.time] = None
    parser = TimeColumnParser(path)
    times: list[str | None] = [None] * len(table_rows)
    edited_candidates: dict[int, list[int]] = {}  # by row index
    for index, table_row in enumerate(table_rows):
        row, snapshot = table_row.prediction, table_row.snapshot
        if not row.time:
            continue
        original_times = list(journal_times.get((row.path, row.frame), ()))
        if snapshot and snapshot.timestamp is not None:
            original_times = [format_timestamp(snapshot.timestamp, "T")]
        for original_time in original_times:
            if not parser.parse_in_zone(table_row, parse_timestamp(original_time), original_time):
                times[index] = original_time
                break
        else:
            edited_candidates[index] = parser.parse_if_edited(table_row, None)
    for index, candidates in edited_candidates.items():
        timestamp = parser.resolve_timestamp(table_rows[index], candidates)
        offset_match = _ISO_TIME_WITH_OFFSET.fullmatch(table_rows[index].prediction.time or "")
        times[index] = format_timestamp(timestamp, "T") + (offset_match[1] if offset_match else "")
    return times
