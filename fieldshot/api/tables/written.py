"""Reconstructs what fieldshot wrote in a row of a results file."""

from fieldshot.api.tables.reversions import RowValues
from fieldshot.api.tables.rows import TableRowResolver
from fieldshot.api.tables.subjects import RowTarget
from fieldshot.outputs.label_table import LabelTableRow
from fieldshot.outputs.spreadsheet import compute_counts_checksum, compute_outcome_checksum
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.types import Prediction
from fieldshot.store.database import Store
from fieldshot.store.label_rows import read_file_rows
from fieldshot.store.predictions import read_predictions

# A spreadsheet may round a confidence or a coordinate to two decimals.
_ROUNDING_TOLERANCE = 0.006


def infer_written_values(
    store: Store, resolver: TableRowResolver, media_id: int, table_row: LabelTableRow
) -> RowValues:
    """Return the row's outcome, count, counts by species and `verified` as they were written.

    Without a `written` cell, they come from its other cells and from the stored row.

    Raises:
        FieldshotError: if an edit cannot be told from a change in the model's prediction.
    """
    row, checksum = table_row.prediction, table_row.original_checksum
    counts = compute_counts_checksum(row.counts)
    if snapshot := table_row.snapshot:
        counts = snapshot.origin.counts_checksum if snapshot.origin else counts
        return {
            "outcome": checksum,
            "count": snapshot.subject_count,
            "counts": counts,
            "verified": snapshot.verified,
        }
    try:
        target = resolver.find_target(media_id, table_row, is_added=False)
        stored_row = read_stored_row(store, media_id, target)
    except FieldshotError:
        if checksum is None:
            raise
        stored_row = None
    if checksum is None:
        checksum = compute_outcome_checksum(_get_unedited_outcome(row, stored_row))
    # These are the scores that fieldshot writes for a verified row.
    was_verified = bool(row.verified) and row.confidence in (1, None) and row.known in (0, 1, None)
    count = row.count
    if stored_row and is_same_prediction(row, stored_row):
        # A journal's file is rewritten by each run, so its stored rows are what was written.
        is_journal = store.get_metadata("identity") and store.get_metadata("finished")
        if is_journal:
            checksum = compute_outcome_checksum(stored_row.outcome)
        if is_journal or not stored_row.verified:
            count, counts = stored_row.count, compute_counts_checksum(stored_row.counts)
        if table_row.status_text == "unknown" and row.label:
            # Either the status or the label was edited.
            checksum = None
    return {"outcome": checksum, "count": count, "counts": counts, "verified": was_verified}


def read_stored_row(store: Store, media_id: int, target: RowTarget) -> Prediction | None:
    """Return the current row of `target`, if it shows the same subject."""
    if not target.row or target.subject:
        return None
    position = read_file_rows(store, media_id).index(target.row)
    return list(read_predictions(store, media_ids=[media_id]))[position]


def is_same_prediction(row: Prediction, stored_row: Prediction) -> bool:
    """Return whether the two have the same scores and box, so that nothing was predicted anew."""
    first, second = (
        (item.confidence or 0, item.known or 0, *(item.box or (0, 0, 0, 0)))
        for item in (row, stored_row)
    )
    pairs = zip(first, second, strict=True)
    return all(abs(value - stored_value) <= _ROUNDING_TOLERANCE for value, stored_value in pairs)


def _get_unedited_outcome(row: Prediction, stored_row: Prediction | None) -> str:
    """Return the outcome that a row without candidates is compared with.

    Raises:
        FieldshotError: if the outcomes may differ because the model's prediction changed.
    """
    if row.verified:
        return row.outcome
    if stored_row and (
        stored_row.verified
        or row.outcome == stored_row.outcome
        or row.confidence is None
        or abs(row.confidence - (stored_row.confidence or 0)) <= _ROUNDING_TOLERANCE
    ):
        return stored_row.outcome
    raise FieldshotError(
        "the model's prediction has changed since this file was written, and the file lacks "
        "the columns that show what you edited; set the column verified to true in your rows"
    )
