"""Formats predictions and other tables as CSV that is safe to open in a spreadsheet."""

import csv
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, groupby, starmap
from typing import NamedTuple

from fieldshot.outputs.counts import format_counts_cell
from fieldshot.runtime.base.text import escape_unprintable, normalize_name
from fieldshot.runtime.base.times import parse_timestamp
from fieldshot.runtime.taxonomy.cells import TAXON_FIELDS
from fieldshot.runtime.types import BOX_COLUMNS, Box, Prediction

PROJECT_COLUMNS = ("verified", "station", "burst", "id", "written")
# Users edit these, so they come near the start of a row. The other PROJECT_COLUMNS come last.
_EDITABLE_PROJECT_COLUMNS = ("verified", "station")
_LEADING_COLUMNS = ("path", "label", "confidence", "known", "time", "error", "status")
# A `written` cell has each coordinate of the box as one of this many values.
_BOX_STEPS = 1 << 12
_BYTE_ORDER_MARK = "\ufeff"
_FORMATTED_CELL_TYPES = (str, bool)
# A formula can start a cell. Where the list separator is a semicolon, Excel also starts a cell
# after each semicolon, even inside quotes.
_FORMULA_LOOKAHEAD = r"""(?=['"\s]*[=+\-@\uff1d\uff0b\uff0d\uff20])"""
_UNESCAPED_FORMULA = re.compile(f"(^|;){_FORMULA_LOOKAHEAD}")
_ESCAPED_FORMULA = re.compile(f"(^|;)'{_FORMULA_LOOKAHEAD}")
_NUMBER = re.compile(r"-?[0-9]+([.,][0-9]+)?")


class _EchoStream:
    """A stream whose `write` returns its argument, so that `writerow` returns the line."""

    write = staticmethod(str)


_ECHO_STREAM = _EchoStream()


class _Note(str):
    """A user's own cell, which keeps its line breaks and may be a negative number."""


class RowOrigin(NamedTuple):
    """Which row of a project a table's row was. Release 0.3.0 did not record it."""

    import_id: int  # the project's latest import; it distinguishes a file from an earlier one
    row_index: int
    row_count: int  # of the row's file
    path_checksum: int
    packed_box: int  # 0 for no box
    counts_checksum: int

    @property
    def box(self) -> Box | None:
        """The row's box, to the precision of `_BOX_STEPS`."""
        left, top, width, height = (
            self.packed_box // _BOX_STEPS**power % _BOX_STEPS / (_BOX_STEPS - 1)
            for power in range(4)
        )
        return (left, top, width, height) if self.packed_box else None


class RowSnapshot(NamedTuple):
    """A project row's values at the time of writing, which its `written` cell records.

    The model's predictions change over time, so only this shows later what a user has edited.
    """

    outcome_checksum: int
    verified: bool
    subject_count: int
    timestamp: int | None
    origin: RowOrigin | None

    @staticmethod
    def parse_cell(cell: str) -> "RowSnapshot":
        """Return the snapshot in a `written` cell. Raise ValueError if `cell` is malformed."""
        checksum, verified, count, timestamp, *origin = cell[1:].split("_")
        if len(origin) not in (0, len(RowOrigin._fields)):
            raise ValueError(cell)
        return RowSnapshot(
            int(checksum, 16),
            verified == "1",
            int(count),
            int(timestamp) if timestamp else None,
            RowOrigin(*(int(value, 16) for value in origin)) if origin else None,
        )

    def __str__(self) -> str:
        timestamp = "" if self.timestamp is None else self.timestamp
        origin = "".join(f"_{value:x}" for value in self.origin or ())
        values = f"{self.outcome_checksum:x}_{self.verified:d}_{self.subject_count}_{timestamp}"
        return f"w{values}{origin}"


class RowNotes(NamedTuple):
    """The columns that a user added to a results file."""

    columns: list[str]
    cells_by_id: dict[str, dict[str, object]]  # by row id, and then by column


class TableState(NamedTuple):
    """What a project's CSV or JSON Lines file has besides its predictions."""

    import_id: int  # see `RowOrigin`
    notes: RowNotes


def iter_extra_cells(
    predictions: Iterable[Prediction], state: TableState
) -> Iterator[tuple[Prediction, dict[str, object]]]:
    """Yield each of a project's rows with its `written` cell and its notes, by column."""
    for _, group in groupby(predictions, lambda row: split_row_id(row.id or "")[0]):
        rows = list(group)
        for row in rows:
            cells = state.notes.cells_by_id.get(row.id or "", {})
            snapshot = row.id and str(_build_snapshot(row, state.import_id, len(rows)))
            yield row, {"written": snapshot, **cells}


def split_row_id(row_id: str) -> tuple[str, int]:
    """Return the part of `row_id` that identifies its file, and its row index."""
    prefix, _, number = row_id.lower().partition("-")
    return prefix, int(number) - 1 if number.isdecimal() and len(number) < 10 else 0


def compute_path_checksum(path: str) -> int:
    """Return a CRC-32 of `path` as a CSV cell shows it."""
    return zlib.crc32(escape_unprintable(path).strip().encode())


@lru_cache(maxsize=1 << 14)
def compute_outcome_checksum(outcome: str) -> int:
    """Return a CRC-32 of `outcome` that is unaffected by how a spreadsheet reformats text."""
    return zlib.crc32(normalize_name(escape_unprintable(outcome)).encode())


def compute_counts_checksum(counts: Mapping[str, int] | None) -> int:
    """Return a CRC-32 of counts by outcome that is unaffected by their order, or 0 for none."""
    items = sorted(
        (compute_outcome_checksum(name), count) for name, count in (counts or {}).items()
    )
    return zlib.crc32("".join(f"{checksum}={count}," for checksum, count in items).encode())


def format_prediction_csv(
    predictions: Iterable[Prediction],
    rank_count: int,
    *,
    has_frames: bool,
    gps: bool,
    extra_columns: Sequence[str] = (),
    table_state: TableState | None = None,
) -> Iterator[str]:
    """Return the lines of a CSV file with a header and one row for each prediction.

    Args:
        rank_count: the number of candidate classes that get a label and a confidence column.
        has_frames: whether to include the columns frame and seconds.
        gps: whether to include the columns latitude and longitude.
        extra_columns: the PROJECT_COLUMNS to include.
        table_state: for a project's rows.
    """
    candidate_columns = [
        f"{field}_{rank}" for rank in range(1, rank_count + 1) for field in ("label", "confidence")
    ]
    columns = [*_LEADING_COLUMNS]
    columns += [column for column in extra_columns if column in _EDITABLE_PROJECT_COLUMNS]
    columns += ["count", "counts", *BOX_COLUMNS]
    if has_frames:
        columns += ["frame", "seconds"]
    if gps:
        columns += ["latitude", "longitude"]
    columns += [*candidate_columns, *TAXON_FIELDS]
    columns += [column for column in extra_columns if column not in _EDITABLE_PROJECT_COLUMNS]

    note_columns = table_state.notes.columns if table_state else []
    # A note in one of the TAXON_FIELDS replaces fieldshot's value in that column.
    note_columns = [column for column in note_columns if column not in TAXON_FIELDS]

    def build_row(prediction: Prediction, extra_cells: dict[str, object]) -> list[object]:
        candidate_cells = (
            cell for candidate in prediction.top for cell in (candidate.label, candidate.confidence)
        )
        cells = {
            **vars(prediction),
            **prediction.get_taxon_fields(),
            **{name: extra_cells[name] for name in TAXON_FIELDS if name in extra_cells},
            "counts": format_counts_cell(prediction.counts),
            **dict(zip(BOX_COLUMNS, get_box_cells(prediction.box), strict=True)),
            **dict(zip(candidate_columns, candidate_cells, strict=False)),
            # A spreadsheet recognizes a time only with a space as the separator.
            "time": prediction.time and prediction.time.replace("T", " "),
            "written": extra_cells.get("written"),
        }
        notes = (_Note(extra_cells.get(column, "")) for column in note_columns)
        return [*map(cells.get, columns), *notes]

    rows: Iterable[tuple[Prediction, dict[str, object]]] = ((row, {}) for row in predictions)
    if table_state:
        rows = iter_extra_cells(predictions, table_state)
    return format_excel_csv([*columns, *note_columns], starmap(build_row, rows))


def get_box_cells(box: Box | None) -> Sequence[float | None]:
    """Return the values of the BOX_COLUMNS, which are all None if there is no `box`."""
    return box or (None, None, None, None)


def format_csv_line(cells: Iterable[object]) -> str:
    """Return one CSV line with formulas escaped. It ends in a carriage return, but no line feed."""
    line: str = csv.writer(_ECHO_STREAM, lineterminator="\r\n").writerow(
        [_format_cell(cell) if isinstance(cell, _FORMATTED_CELL_TYPES) else cell for cell in cells]
    )
    return line[:-1]


def format_excel_csv(columns: Iterable[str], rows: Iterable[Iterable[object]]) -> Iterator[str]:
    """Return the lines of a CSV file, with the byte order mark that makes Excel read UTF-8."""
    return chain([_BYTE_ORDER_MARK + format_csv_line(columns)], map(format_csv_line, rows))


def unescape_formula(cell: str) -> str:
    """Return `cell` without the apostrophes that `format_csv_line` put in front of formulas."""
    return _ESCAPED_FORMULA.sub(r"\1", cell) if "'" in cell else cell


def _build_snapshot(row: Prediction, import_id: int, row_count: int) -> RowSnapshot:
    packed_box = sum(
        round(min(max(value, 0), 1) * (_BOX_STEPS - 1)) * _BOX_STEPS**power
        for power, value in enumerate(row.box or ())
    )
    row_index, path_checksum = split_row_id(row.id or "")[1], compute_path_checksum(row.path or "")
    return RowSnapshot(
        compute_outcome_checksum(row.outcome),
        bool(row.verified),
        row.count or 0,
        parse_timestamp(row.time) if row.time else None,
        RowOrigin(
            import_id,
            row_index,
            row_count,
            path_checksum,
            packed_box,
            compute_counts_checksum(row.counts),
        ),
    )


def _format_cell(value: str | bool) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, _Note):
        return value if _NUMBER.fullmatch(value) else _UNESCAPED_FORMULA.sub(r"\1'", value)
    is_safe = value[:1].isalnum() and ";" not in value and value.isprintable()
    return value if is_safe else _UNESCAPED_FORMULA.sub(r"\1'", escape_unprintable(value))
