"""Loading the CSV and JSON files that the readers interpret."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fieldshot.outputs.spreadsheet import unescape_formula
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import read_text
from fieldshot.runtime.base.tables import (
    MAX_HEADER_SEARCH_ROWS,
    MISSING_CELLS,
    normalize_column_name,
    read_head,
    read_numbered_rows,
)

Row = dict[str, str]  # cells by the column names of `normalize_column`

MAX_FILE_BYTES = 2000 * 10**6


def normalize_column(name: str) -> str:
    """Return `name` in lower case and without separators: "Relative Path" is "relativepath"."""
    return re.sub(r"[\W_]", "", name.lower())


def iter_header_candidates(head: str) -> Iterator[dict[str, str]]:
    """Yield each of a table's first lines as if it were the header that `read_rows` returns."""
    for line in head.splitlines()[:MAX_HEADER_SEARCH_ROWS]:
        cells = (cell.strip('" ') for cell in re.split(r"[,;\t|]", line))
        yield {normalize_column(cell): normalize_column_name(cell) for cell in cells}


def read_rows(path: Path, columns: Sequence[str]) -> tuple[dict[str, str], list[tuple[int, Row]]]:
    """Read a CSV file whose header has the normalized `columns`.

    Returns:
        The spelling of each named column by its normalized name, and each row with its line
        number. A missing value is an empty cell, and a repeated header is left out.
    """
    for candidate in iter_header_candidates(read_head(path)):
        if candidate.keys() >= set(columns):
            columns = [candidate[column] for column in columns]
            break
    header: dict[str, str] = {}
    rows = []
    for line_number, cells in read_numbered_rows(path, columns, MAX_FILE_BYTES):
        header = header or {key: name for name in cells if (key := normalize_column(name))}
        if all(normalize_column(cells[name]) == key for key, name in header.items()):
            continue
        row = {
            key: "" if cells[name] in MISSING_CELLS else unescape_formula(cells[name])
            for key, name in header.items()
        }
        rows.append((line_number, row))
    return header, rows


def read_json(path: Path) -> Any:
    """Return the value in the JSON file at `path`, or raise FieldshotError."""
    with wrap_format_errors(path, "JSON"):
        return json.loads(read_text(path, MAX_FILE_BYTES))


@contextmanager
def wrap_format_errors(path: Path, format_name: str) -> Iterator[None]:
    """Re-raise the errors of a missing key or a wrong type as FieldshotError."""
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise FieldshotError(f"{path} is not valid {format_name}: {cause}") from error
