"""Formats predictions or visits as JSON Lines, and people's labels as JSON records."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from fieldshot.outputs.spreadsheet import TableState, iter_extra_cells
from fieldshot.runtime.stream.visits import Visit
from fieldshot.runtime.types import Prediction


def format_jsonl(records: Iterable[Prediction | Visit]) -> Iterator[str]:
    """Return one line of JSON for each record, without the line feed."""
    return (json.dumps(record.to_row()) for record in records)


def list_verified_labels(rows: Iterable[Prediction]) -> list[dict[str, Any]]:
    """Return the label, count and box of each verified row of one file.

    A format that has no field for these embeds the records, so that `label` can import them.
    """
    return [
        {"label": row.outcome, "count": row.count, "box": row.box if row.frame is None else None}
        for row in rows
        if row.verified
    ]


def format_project_jsonl(predictions: Iterable[Prediction], state: TableState) -> Iterator[str]:
    """Return one line of JSON for each of a project's rows, with `written` and the user's keys."""
    rows = iter_extra_cells(predictions, state)
    return (json.dumps(row.to_row() | extra_cells) for row, extra_cells in rows)
