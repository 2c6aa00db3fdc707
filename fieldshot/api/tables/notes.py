"""Carries the columns that a user added to a results file into the file that replaces it."""

from pathlib import Path

from fieldshot.api.tables.rows import TableRowResolver
from fieldshot.outputs.label_table import (
    LABEL_COLUMNS,
    MAX_TABLE_BYTES,
    get_own_column,
    is_json_lines,
    read_label_table,
)
from fieldshot.outputs.spreadsheet import RowNotes, unescape_formula
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.tables import normalize_column_name, read_header
from fieldshot.store.database import Store
from fieldshot.store.label_rows import read_file_rows
from fieldshot.store.predictions import read_predictions


def read_notes(store: Store, path: Path, resolver: TableRowResolver) -> tuple[RowNotes, bool]:
    """Return the extra columns of the table at `path`, by the current ids of their rows.

    Args:
        resolver: has all the table's rows registered.

    Returns:
        The notes, and whether they are all that the user added.
    """
    names, is_complete = _read_extra_column_names(path)
    notes = RowNotes(list(names.values()), {})
    for table_row in read_label_table(path):
        if not table_row.extra_cells:
            continue
        row_id = None
        try:
            media_id, row_index = resolver.find_file(table_row)
            if table_row.has_predictions:
                is_added = resolver.is_added(media_id, table_row)
                row_index = resolver.find_target(media_id, table_row, is_added).row_index
            indices = [row.row_index for row in read_file_rows(store, media_id)]
            row_ids = [row.id for row in read_predictions(store, media_ids=[media_id])]
            ids_by_index = dict(zip(indices, row_ids, strict=True))
            row_id = ids_by_index.get(min(indices, default=0) if row_index is None else row_index)
        except FieldshotError:
            pass
        cells = {names.get(column, column): cell for column, cell in table_row.extra_cells.items()}
        notes.columns.extend(column for column in cells if column not in notes.columns)
        if not row_id or notes.cells_by_id.setdefault(row_id, cells) != cells:
            is_complete = False
    return notes, is_complete


def _read_extra_column_names(path: Path) -> tuple[dict[str, str], bool]:
    """Return the spelling of each of a user's own columns in a CSV file, by its key in a row.

    Returns:
        Those names, and whether the file has neither a title row nor a column without a name.
    """
    if is_json_lines(path):
        return {}, True
    header = read_header(path, LABEL_COLUMNS, MAX_TABLE_BYTES)
    names = {normalize_column_name(cell): unescape_formula(cell.strip()) for cell in header.cells}
    extra_names = {key: name for key, name in names.items() if key and not get_own_column(key)}
    return extra_names, header.line_number == 1 and "" not in names
