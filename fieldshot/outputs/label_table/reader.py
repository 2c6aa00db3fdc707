"""Reads the cells of a table of labels or a results file, from CSV or JSON Lines."""

import json
import re
from collections.abc import Iterator
from dataclasses import fields
from functools import lru_cache
from pathlib import Path
from typing import Any

from fieldshot.outputs.counts import format_counts_cell
from fieldshot.outputs.label_table.parsing import ROW_ID_START, parse_row
from fieldshot.outputs.label_table.row import LabelTableRow
from fieldshot.outputs.spreadsheet import (
    unescape_formula,
)
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import check_is_file, read_text
from fieldshot.runtime.base.tables import (
    normalize_column_name,
    read_head,
    read_numbered_rows,
)
from fieldshot.runtime.taxonomy.cells import TAXON_FIELDS, find_edited_taxon_cells
from fieldshot.runtime.types import BOX_COLUMNS, Prediction

# The columns that a CSV file must have to be read as a table of labels, or as a run's results.
LABEL_COLUMNS = ("path", "label")
RESULT_COLUMNS = ("path", "label", "known")
MAX_TABLE_BYTES = 500 * 10**6
_HEADER_PROBE_BYTES = 1 << 14
_LABEL_HEADER = re.compile(r"\bpath\b.*[,;\t|] ?.?label\b|\blabel\b.*[,;\t|] ?.?path\b")
_OWN_COLUMNS = {field.name for field in fields(Prediction)} | {
    *BOX_COLUMNS,
    "written",
    *TAXON_FIELDS,
}
_CANDIDATE_COLUMN = re.compile(r"(label|confidence)_\d+")


def read_label_table(
    path: Path, required_columns: tuple[str, ...] = LABEL_COLUMNS
) -> Iterator[LabelTableRow]:
    """Yield the rows that have a path or an id, from a JSON Lines or CSV file.

    Args:
        required_columns: the columns that identify the header row of a CSV file.

    Raises:
        FieldshotError: if the file cannot be read, or a row has an invalid value.
    """
    check_is_file(path)
    is_json = is_json_lines(path)
    numbered_rows: Iterator[tuple[int, dict[str, Any]]]
    if is_json:
        numbered_rows = _read_json_rows(path)
    else:
        numbered_rows = read_numbered_rows(path, required_columns, MAX_TABLE_BYTES)
    for line_number, raw_cells in numbered_rows:
        if not is_json:
            raw_cells = {column: unescape_formula(cell) for column, cell in raw_cells.items()}
        cells, extra_cells = {}, {}
        for column, cell in raw_cells.items():
            if name := get_own_column(column):
                cells[name] = "" if cell is None else str(cell).strip()
            elif column and cell not in ("", None):
                extra_cells[column] = cell
        extra_cells |= find_edited_taxon_cells(cells)
        if not (cells.get("path") or ROW_ID_START.match(cells.get("id", ""))):
            if cells.get("label", "") not in ("", "NA"):
                raise FieldshotError(
                    f"{path}, line {line_number}: the label {cells['label']!r} has no path"
                )
            continue
        try:
            yield parse_row(line_number, cells, extra_cells, is_json)
        except ValueError as error:
            raise FieldshotError(
                f"{path}, line {line_number}: the row {cells.get('path')} has {error}"
            ) from error


def has_label_columns(path: Path) -> bool:
    """Return whether the file has a label table's header, even in an encoding such as UTF-16."""
    return bool(_LABEL_HEADER.search(read_head(path, _HEADER_PROBE_BYTES).lower()))


def is_json_lines(path: Path) -> bool:
    """Return whether the file starts with a JSON object."""
    with path.open("rb") as stream:
        return stream.read(100).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")


@lru_cache(maxsize=1 << 10)
def get_own_column(column: str) -> str | None:
    """Return the normalized name of a column that fieldshot writes, or None for a user's own."""
    name = normalize_column_name(column)
    return name if name in _OWN_COLUMNS or _CANDIDATE_COLUMN.fullmatch(name) else None


def _read_json_rows(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each line's number, and its values under the column names that CSV has."""
    for line_number, line in enumerate(read_text(path, MAX_TABLE_BYTES).split("\n"), 1):
        if not line.strip():
            continue
        try:
            row: dict[str, Any] = json.loads(line)
            names = {get_own_column(key) for key in row.keys()}  # noqa: SIM118
            if "label" not in names or not names & {"path", "id"}:
                raise ValueError("it needs the keys path and label")
            candidates = row.pop("top", None)
            row |= dict(zip(BOX_COLUMNS, row.pop("box", None) or (), strict=False))
            if isinstance(row.get("counts"), dict):
                row["counts"] = format_counts_cell(row["counts"])
            if candidates is not None:
                row["label_1"] = None
            for rank, candidate in enumerate(candidates or (), 1):
                row[f"label_{rank}"] = candidate["label"]
                row[f"confidence_{rank}"] = candidate["confidence"]
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise FieldshotError(
                f"{path}, line {line_number}, is not a result row in JSON ({error})"
            ) from error
        yield line_number, row
