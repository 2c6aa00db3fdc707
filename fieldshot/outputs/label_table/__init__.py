"""Reading a table of labels, or a results file that a user may have edited."""

from fieldshot.outputs.label_table.parsing import parse_label_status
from fieldshot.outputs.label_table.reader import (
    LABEL_COLUMNS,
    MAX_TABLE_BYTES,
    RESULT_COLUMNS,
    get_own_column,
    has_label_columns,
    is_json_lines,
    read_label_table,
)
from fieldshot.outputs.label_table.row import LabelTableRow

__all__ = [
    "LABEL_COLUMNS",
    "MAX_TABLE_BYTES",
    "RESULT_COLUMNS",
    "LabelTableRow",
    "get_own_column",
    "has_label_columns",
    "is_json_lines",
    "parse_label_status",
    "read_label_table",
]
