"""Builds the label that the cells `label`, `status`, `count` and `counts` of a row give."""

from collections import Counter
from collections.abc import Callable, Set
from dataclasses import replace

from fieldshot.outputs.label_table import LabelTableRow, parse_label_status
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.types import PLACEHOLDER_STATUSES, PLACEHOLDERS
from fieldshot.store.labels import Label

EMPTY_OUTCOME = PLACEHOLDERS["empty"]


def read_outcome(table_row: LabelTableRow, resolve_outcome: Callable[[str], str]) -> str:
    """Return the outcome that the label cell gives, or else the one that the status gives.

    A class may be named "blank", so class names take precedence over placeholders.
    """
    row, label_text = table_row.prediction, table_row.label_text
    if row.label or (label_text and parse_label_status(label_text) in (row.status, "empty")):
        return resolve_outcome(label_text)
    return row.outcome


def check_count(label: Label) -> None:
    """Raise FieldshotError if `label` has a subject and a count of 0."""
    if label.count == 0 and label.outcome != EMPTY_OUTCOME:
        raise FieldshotError(
            f"the count of {label.outcome} is 0; for an empty photo, give the label {EMPTY_OUTCOME}"
        )


def apply_counts_cell(
    label: Label,
    table_row: LabelTableRow,
    edited_fields: Set[str],
    resolve_outcome: Callable[[str], str],
) -> Label:
    """Return `label` with the row's counts by species, unless an edited label overrides them.

    Raises:
        FieldshotError: if the counts contradict an edited label or count.
    """
    row = table_row.prediction
    if not row.counts:
        return label
    if "counts" not in edited_fields:
        if len(row.counts) == 1 or "outcome" in edited_fields:
            return label
        if "count" in edited_fields:
            raise FieldshotError("the row has several species, so edit counts in place of count")
    counts = Counter[str]()
    for text, count in row.counts.items():
        outcome = resolve_outcome(text)
        if PLACEHOLDER_STATUSES.get(outcome, "unknown") != "unknown":
            raise FieldshotError(f"counts is for animals; give {outcome} as a label")
        counts[outcome] += count
    if not (counts := +counts):
        raise FieldshotError(f"counts has no animal; for an empty photo, give {EMPTY_OUTCOME}")
    if "count" in edited_fields and row.count != counts.total():
        raise FieldshotError(f"the count is {row.count}, but counts adds up to {counts.total()}")
    if "outcome" in edited_fields and label.outcome not in counts:
        raise FieldshotError(f"the label {label.outcome} is not in counts")
    outcome = label.outcome if label.outcome in counts else next(iter(counts))
    return replace(label, outcome=outcome, count=counts.total(), counts=dict(counts))
