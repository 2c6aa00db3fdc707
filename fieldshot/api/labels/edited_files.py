"""Protects a user's edits of a results file that is about to be replaced."""

import itertools
import logging
import shutil
from pathlib import Path

from fieldshot.api.labels.importer import create_comparison, list_labels, save_decision
from fieldshot.api.tables.history import (
    TableHistory,
    is_label_current,
)
from fieldshot.api.tables.notes import read_notes
from fieldshot.outputs.label_table import (
    LABEL_COLUMNS,
    RESULT_COLUMNS,
    has_label_columns,
)
from fieldshot.outputs.spreadsheet import RowNotes
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import hash_file, write_file_atomically
from fieldshot.store.database import Store
from fieldshot.store.media.lookup import MediaNotFoundError
from fieldshot.store.queries.results import get_corrected_timestamp

logger = logging.getLogger(__name__)


def import_corrections(store: Store, out: Path) -> str | None:
    """Import a user's edits of the results file `out` into the run's journal, `store`.

    Returns:
        A sentence on what happened to the edits, or None if the file contains no user's work.
    """
    output_digests = store.get_metadata("replaceable", [])
    if not out.exists() or (digest := hash_file(out)) in output_digests:
        return None
    # Once a run has begun, the stored rows no longer show what was written.
    imported_digest, imported_message = store.get_metadata("imported_file", (None, None))
    if digest == imported_digest:
        return str(imported_message)
    try:
        edits = create_comparison(store, out, TableHistory(store, out)).find_edits(RESULT_COLUMNS)
    except FieldshotError as error:
        if output_digests or has_label_columns(out):
            return f"No corrections could be read from it ({error})"
        return None
    message = None
    if edits.row_errors:
        message = (
            f"{len(edits.row_errors)} of its corrections cannot be kept ({edits.row_errors[0]})"
        )
    elif output_digests or edits.labels or edits.timestamps:
        message = "Its corrections are kept"
    save_decision(store, edits, out.name)
    # A photo that the journal lacks may be there after the run.
    if output_digests and not any(
        isinstance(item, MediaNotFoundError) for item in edits.row_errors
    ):
        store.set_metadata(imported_file=(digest, message))
    return message


def back_up_edited_file(out: Path, import_message: str) -> None:
    """Copy `out` to the first free NAME.edited-N, and log that with `import_message`.

    The copy preserves what the journal cannot store, such as a column of notes.
    """
    candidates = (out.with_stem(f"{out.stem}.edited-{number}") for number in itertools.count(1))
    backup_path = next(path for path in candidates if not path.exists())
    with out.open("rb") as reader, write_file_atomically(backup_path, overwrite=False) as writer:
        shutil.copyfileobj(reader, writer)
    logger.warning(
        "%s had been edited, and your version is now %s. %s.", out, backup_path, import_message
    )


def prepare_overwrite(store: Store, out: Path, *, keeps_notes: bool) -> RowNotes:
    """Return the user's own columns in `out`, and back the file up if anything else would be lost.

    Args:
        keeps_notes: whether the file that replaces `out` will have those columns.

    Raises:
        FieldshotError: if `out` may have corrections that `store` has never had.
    """
    if not (out.is_file() and has_label_columns(out)):
        return RowNotes([], {})
    history = TableHistory(store, out, include_undone=True)
    comparison = create_comparison(store, out, history, "skip")
    try:
        edits = comparison.find_edits(LABEL_COLUMNS)
    except FieldshotError as error:
        raise FieldshotError(f"{error}. It may hold corrections, so it is not replaced") from error
    missing_count = len(edits.row_errors)
    missing_count += sum(not is_label_current(store, label) for label in list_labels(edits))
    missing_count += sum(
        get_corrected_timestamp(store, media_id) != timestamp
        for media_id, timestamp in edits.timestamps.items()
    )
    if missing_count:
        raise FieldshotError(
            f"{out} has {missing_count} correction(s) that the project lacks; import them with "
            "`fieldshot label`, or choose another --out"
        )
    notes, is_complete = read_notes(store, out, comparison.resolver)
    if not is_complete or (notes.cells_by_id and not keeps_notes):
        back_up_edited_file(out, "The new file cannot hold all of your own cells")
    return notes
