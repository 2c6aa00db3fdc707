"""Tolerant parsing of CSV files that were typed by hand or saved from a spreadsheet."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import read_text
from fieldshot.runtime.base.text import join_with_and

MAX_INTEGER_CELL = 10**9
_DELIMITERS = ",;\t|"
MAX_HEADER_SEARCH_ROWS = 50
# How R, spreadsheets and databases write a missing value.
MISSING_CELLS = frozenset({"NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", "-"})
# A spreadsheet saves true and false in the language of its locale.
_TRUE_WORDS = (
    "true 1 1.0 yes y x ok ✓ ✔ wahr ja vrai oui verdadero sí si verdadeiro sim vero waar sant"
)
_FALSE_WORDS = "false 0 0.0 no n falsch nein faux non falso não onwaar falskt"
_BOOLEANS_BY_WORD = {
    **dict.fromkeys(_TRUE_WORDS.split(), True),
    **dict.fromkeys(["", *_FALSE_WORDS.split()], False),
}


class Header(NamedTuple):
    """The header row of a CSV file."""

    cells: list[str]
    line_number: int  # 1-based


def read_table(path: Path, columns: Sequence[str], max_bytes: int) -> Iterator[dict[str, str]]:
    """Yield the data rows of a CSV file as dictionaries keyed by snake_case column name.

    The header is the first row that has all the required `columns`; rows above it are skipped.
    The delimiter is detected, cells are stripped, and missing cells are empty strings.

    Raises:
        FieldshotError: The file exceeds `max_bytes`, has no such header, or is malformed.
    """
    return (row for _, row in read_numbered_rows(path, columns, max_bytes))


def read_numbered_rows(
    path: Path, columns: Sequence[str], max_bytes: int
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield (1-based line number, row) for each data row of a CSV file; see `read_table`."""
    header, create_reader = _find_header(path, columns, max_bytes)
    names = [normalize_column_name(cell) for cell in header.cells]
    # Without `strict`, an unclosed quotation mark consumes the following rows.
    yield from _parse_data_rows(path, names, header.line_number, create_reader(strict=True))


def read_header(path: Path, columns: Sequence[str], max_bytes: int) -> Header:
    """Return the header row of a CSV file, with its names as they are spelled; see `read_table`."""
    return _find_header(path, columns, max_bytes)[0]


def read_head(path: Path, max_bytes: int = 1 << 16) -> str:
    """Return the first `max_bytes` of a file as text, to recognize its format."""
    with path.open("rb") as stream:
        # Without its null bytes, UTF-16 reaches a reader, whose error names the encoding.
        return stream.read(max_bytes).replace(b"\0", b"").decode("utf-8-sig", "ignore")


def normalize_column_name(name: str) -> str:
    """Return `name` in snake_case, as the keys of a row have it."""
    return "_".join(name.lower().split())


def parse_number(cells: Mapping[str, str], column: str, max_value: float = 1) -> float | None:
    """Return the value of `column`, which may have a decimal comma or a percent sign.

    Raises:
        ValueError: with a message that completes "the row has ...".
    """
    text = cells.get(column)
    if not text:
        return None
    try:
        value = float(text.replace(",", ".").rstrip("% ")) / (100 if "%" in text else 1)
    except ValueError:
        raise ValueError(f"the {column} {text!r}, which is not a number") from None
    if not 0 <= value <= max_value:
        raise ValueError(f"the {column} {text!r}, which is not from 0 to {max_value:,}")
    return value


def parse_integer(cells: Mapping[str, str], column: str) -> int | None:
    """Return the value of `column` as an integer; see `parse_number`."""
    value = parse_number(cells, column, MAX_INTEGER_CELL)
    if value is None:
        return None
    # In 1,000 and 1.000, the separator may be a decimal one or may group thousands.
    if not value.is_integer() or re.fullmatch(r"[1-9]\d{0,2}[.,]000", cells[column]):
        raise ValueError(f"the {column} {cells[column]!r}, which is not an integer in plain digits")
    return int(value)


def parse_boolean(cells: Mapping[str, str], column: str) -> bool:
    """Return the value of `column` as a boolean, False if it is empty; see `parse_number`."""
    text = cells.get(column, "")
    if text.casefold() not in _BOOLEANS_BY_WORD:
        raise ValueError(f"{text!r} in the column {column}, which is neither true nor false")
    return _BOOLEANS_BY_WORD[text.casefold()]


def _find_header(
    path: Path, columns: Sequence[str], max_bytes: int
) -> tuple[Header, Callable[..., Any]]:
    """Return the header, and a function that creates a reader of the rows below it."""
    text = read_text(path, max_bytes)
    for delimiter in _DELIMITERS:
        # The header reader and the data reader share one stream, and so its position.
        create_reader = partial(
            csv.reader, io.StringIO(text), delimiter=delimiter, skipinitialspace=True
        )
        header_reader = create_reader()
        with suppress(csv.Error):
            for cells in islice(header_reader, MAX_HEADER_SEARCH_ROWS):
                if set(columns) <= set(map(normalize_column_name, cells)):
                    return Header(cells, header_reader.line_num), create_reader
    raise FieldshotError(f"{path} needs a header row with the columns {join_with_and(columns)}")


def _parse_data_rows(
    path: Path, header: list[str], header_line_number: int, reader: Any
) -> Iterator[tuple[int, dict[str, str]]]:
    def build_error(reason: str) -> FieldshotError:
        return FieldshotError(f"{path} is not a valid table: line {line_number} {reason}")

    duplicate_columns = [name for name, count in Counter(header).items() if name and count > 1]
    line_number = header_line_number + 1
    try:
        for raw_cells in reader:
            cells = [cell.strip() for cell in raw_cells]
            if any(cells[len(header) :]):
                raise build_error("has more cells than the header")
            named_cells = list(zip_longest(header, cells[: len(header)], fillvalue=""))
            for name in duplicate_columns:
                if len({cell for column, cell in named_cells if column == name}) > 1:
                    raise build_error(f"has two columns named {name}, with different values")
            yield line_number, dict(named_cells)
            line_number = header_line_number + reader.line_num + 1
    except csv.Error as error:
        raise build_error(f"has a stray quotation mark or a very long cell ({error})") from error
