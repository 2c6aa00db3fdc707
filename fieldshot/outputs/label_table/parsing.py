"""Parses the cells of one row, and infers its status and the outcome that fieldshot wrote."""

import re
from collections.abc import Mapping
from typing import Any, cast

from fieldshot.outputs.counts import parse_counts_cell
from fieldshot.outputs.label_table.row import LabelTableRow
from fieldshot.outputs.spreadsheet import (
    RowSnapshot,
    compute_outcome_checksum,
)
from fieldshot.runtime.base.tables import (
    MAX_INTEGER_CELL,
    parse_boolean,
    parse_integer,
    parse_number,
)
from fieldshot.runtime.base.text import normalize_name
from fieldshot.runtime.types import BOX_COLUMNS, PLACEHOLDERS, Box, Candidate, Prediction, Status

_MAX_BOX_CELL = 2
# A file with any of these columns contains the model's predictions.
_PREDICTION_COLUMNS = frozenset({"written", "label_1", "known", "confidence", "verified"})
# The start of a row's id. Any other id is the user's own, such as a row number.
ROW_ID_START = re.compile(r"m[0-9a-f]{12}|u\d+(-|$)", re.IGNORECASE)
_NO_ANIMAL_STATUSES = ("empty", "person", "vehicle")
# A placeholder may be typed with or without its parentheses.
_STATUSES_BY_LABEL: dict[str, Status] = {
    label: status
    for status, placeholder in PLACEHOLDERS.items()
    for label in (placeholder, placeholder[1:-1])
} | {"empty": "empty", "blank": "empty"}
_STATUSES_BY_CHECKSUM = {
    compute_outcome_checksum(placeholder): status for status, placeholder in PLACEHOLDERS.items()
}


def parse_label_status(label: str) -> Status:
    """Return the status of a typed `label`: a placeholder's, ignoring case, or else "named"."""
    return _STATUSES_BY_LABEL.get(label.strip().casefold(), "named")


def parse_row(
    line_number: int, cells: Mapping[str, str], extra_cells: dict[str, Any], is_json: bool
) -> LabelTableRow:
    """Return the row that `cells` describe.

    Raises:
        ValueError: with a message that completes "the row has ...".
    """
    if "NA" in cells.values():
        # R writes this into every empty cell.
        cells = {column: "" if cell == "NA" else cell for column, cell in cells.items()}
    candidates = _parse_candidates(cells)
    is_verified = parse_boolean(cells, "verified")
    snapshot = _parse_snapshot(cells)
    has_predictions = not _PREDICTION_COLUMNS.isdisjoint(cells)
    # In a project's file, a row with none of the model's cells is one that a person has typed.
    if "written" in cells and not any(map(cells.get, _PREDICTION_COLUMNS - {"verified"})):
        has_predictions = not cells.get("label") and bool(is_verified or cells.get("error"))
    label = cells.get("label", "")
    status_text = cells.get("status", "").lower()
    known = parse_number(cells, "known")
    original_checksum = (
        snapshot.outcome_checksum
        if snapshot
        else _infer_original_checksum(cells, candidates, status_text)
    )
    status: Status
    if not label:
        status = _infer_unlabelled_status(cells, status_text, known)
    elif (
        has_predictions
        and status_text in (*_NO_ANIMAL_STATUSES, "unknown")
        and original_checksum == compute_outcome_checksum(label)
    ):
        # The user changed the status, and left the model's label as it was.
        status = cast(Status, status_text)
    elif any(normalize_name(label) == normalize_name(candidate.label) for candidate in candidates):
        status = "named"
    else:
        status = parse_label_status(label)
    row_id = cells.get("id", "")
    has_row_id = bool(ROW_ID_START.match(row_id))
    box = _parse_box(cells) if has_predictions or has_row_id else None
    prediction = Prediction(
        path=cells.get("path"),
        label=label if status == "named" else None,
        confidence=parse_number(cells, "confidence"),
        known=known,
        top=candidates,
        error=(cells.get("error") or None) if status == "error" else None,
        status=status,
        count=parse_integer(cells, "count"),
        counts=_parse_counts(cells, candidates) if has_predictions else None,
        box=box,
        time=cells.get("time") or None,
        frame=parse_integer(cells, "frame") if has_predictions or box else None,
        seconds=parse_number(cells, "seconds", MAX_INTEGER_CELL)
        if has_predictions or box
        else None,
        id=row_id if has_row_id else None,
        station=cells.get("station") or None,
        verified=is_verified or None,
    )
    is_blank = not label and status_text not in _NO_ANIMAL_STATUSES
    shows_box = is_json or "width" in cells or bool(snapshot and snapshot.origin)
    conflict = None
    if has_predictions and status_text and original_checksum is not None:
        conflict = _describe_status_conflict(prediction, status_text, original_checksum)
    return LabelTableRow(
        line_number,
        prediction,
        label,
        has_predictions,
        is_blank,
        original_checksum,
        snapshot,
        status_text,
        shows_box,
        conflict,
        extra_cells,
    )


def _describe_status_conflict(
    prediction: Prediction, status_text: str, original_checksum: int
) -> str | None:
    """Return why an edited status cannot be applied, or None if it can, or if it is unedited."""
    original_status = _STATUSES_BY_CHECKSUM.get(original_checksum, "named")
    if status_text == original_status or status_text == prediction.status != "error":
        return None
    if status_text not in ("named", "unknown", *_NO_ANIMAL_STATUSES):
        return f"the status {status_text!r} is not named, unknown, empty, person or vehicle"
    return (
        f"the status {status_text} contradicts the label {prediction.outcome}; "
        "change or clear one of the two"
    )


def _parse_counts(
    cells: Mapping[str, str], candidates: tuple[Candidate, ...]
) -> dict[str, int] | None:
    if "counts" not in cells:
        return None
    # A class name may itself look like several counts.
    name, _, count = cells["counts"].rpartition("=")
    if candidates and name == candidates[0].label and count.isdecimal():
        return {name: int(count)}
    return parse_counts_cell(cells["counts"]) or None


def _parse_box(cells: Mapping[str, str]) -> Box | None:
    left, top, width, height = (
        parse_number(cells, column, _MAX_BOX_CELL) or 0 for column in BOX_COLUMNS
    )
    return (left, top, width, height) if width else None


def _parse_candidates(cells: Mapping[str, str]) -> tuple[Candidate, ...]:
    candidates = []
    rank = 1
    while label := cells.get(f"label_{rank}"):
        candidates.append(Candidate(label, parse_number(cells, f"confidence_{rank}") or 0))
        rank += 1
    return tuple(candidates)


def _parse_snapshot(cells: Mapping[str, str]) -> RowSnapshot | None:
    cell = cells.get("written")
    try:
        return RowSnapshot.parse_cell(cell) if cell else None
    except ValueError:
        raise ValueError(
            f"the edited value {cell!r} in the column written; leave that column unchanged"
        ) from None


def _infer_unlabelled_status(
    cells: Mapping[str, str], status_text: str, known: float | None
) -> Status:
    """Return the status of a row whose label cell is empty."""
    if status_text in _NO_ANIMAL_STATUSES:
        return cast(Status, status_text)
    if cells.get("error") or status_text == "error":
        return "error"
    # In files from before the status column, only an empty frame has no `known`.
    return "empty" if known is None and "known" in cells and not status_text else "unknown"


def _infer_original_checksum(
    cells: Mapping[str, str], candidates: tuple[Candidate, ...], status_text: str
) -> int | None:
    """Return the checksum of the model's outcome, as the row's candidates and status imply it."""
    if "label_1" not in cells:
        return None
    if not candidates:
        outcome = PLACEHOLDERS[_infer_unlabelled_status(cells, status_text, known=None)]
    elif status_text == "unknown" or not (status_text or cells.get("label")):
        outcome = PLACEHOLDERS["unknown"]
    else:
        outcome = candidates[0].label
    return compute_outcome_checksum(outcome)
