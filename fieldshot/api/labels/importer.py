"""Imports a user's labels into a store."""

import difflib
import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from fieldshot.api.labels.resolver import ClassNameResolver
from fieldshot.api.tables.cells import check_count
from fieldshot.api.tables.edits import TableComparison
from fieldshot.api.tables.history import (
    RepeatedLabelError,
    RepeatedPolicy,
    TableEdits,
    TableHistory,
)
from fieldshot.outputs.label_table import (
    LABEL_COLUMNS,
)
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.types import PLACEHOLDERS
from fieldshot.store.database import Store
from fieldshot.store.labels import (
    FileLabels,
    Label,
    add_labels,
    correct_timestamps,
    open_durable_transaction,
)
from fieldshot.store.media.lookup import MediaLookup, MediaNotFoundError
from fieldshot.store.queries.results import get_media_path
from fieldshot.store.table_imports import save_import

logger = logging.getLogger(__name__)

_MAX_SPELL_CHECKED_CLASSES = 100
_MIN_MISSPELLING_SIMILARITY = 0.85


@dataclass(frozen=True)
class LabelSummary:
    """The result of importing labels.

    Attributes:
        labelled: the number of rows that were read as a user's label.
        changed: the number of the project's rows that those labels changed.
        times: the number of corrected capture times.
        new_classes: the number of labels of each class that the project did not have.
        skipped: the number of rows whose photo is not in the project.
        skip_reasons: the number of a source's records that were not imported, by reason.
    """

    labelled: int
    changed: int
    times: int
    new_classes: dict[str, int]
    skipped: int
    skip_reasons: dict[str, int] = field(default_factory=dict)


def import_labels(
    store: Store, path: Path, *, skip_missing: bool = False, repeated: RepeatedPolicy = None
) -> LabelSummary:
    """Import the labels and corrected times in the table at `path`, as one decision.

    Args:
        skip_missing: whether to skip the rows of photos that are not in the project.
        repeated: whether to "skip" or "apply" the rows that repeat an imported label which has
            been replaced since, or that return to an earlier value.

    Raises:
        FieldshotError: if any other row is invalid, or the table may be an older copy of the one
            that was imported. Nothing is imported then.
    """
    _check_repeated_policy(repeated)
    history = TableHistory(store, path, skip_reverted=repeated == "skip")
    edits = create_comparison(store, path, history, repeated).find_edits(LABEL_COLUMNS)
    errors = edits.row_errors
    if skip_missing:
        errors = [error for error in errors if not isinstance(error, MediaNotFoundError)]
    _raise_row_errors(errors)
    summary = _save_import(store, path, history, edits, repeated)
    return replace(summary, skipped=len(edits.row_errors))


def import_file_labels(
    store: Store, labels: Iterable[Label], path: Path, *, repeated: RepeatedPolicy = None
) -> LabelSummary:
    """Import another program's `labels` as one decision. A file's labels replace all its rows.

    Args:
        path: their source. A file whose labels are the same as at its last import is not changed.
        repeated: see `import_labels`.
    """
    _check_repeated_policy(repeated)
    labels_by_media: dict[int, list[Label]] = defaultdict(list)
    for label in labels:
        labels_by_media[label.media_id].append(label)
    history, edits = TableHistory(store, path, skip_reverted=repeated == "skip"), TableEdits()
    for media_id, file_labels in labels_by_media.items():
        # A single label without a box inherits that of the detected animal.
        is_single = len(file_labels) == 1 and not file_labels[0].box
        item = file_labels[0] if is_single else FileLabels(media_id, file_labels)
        description = get_media_path(store, media_id)
        try:
            for label in file_labels:
                check_count(label)
            history.add_plain_label(edits, item, "file", description, repeated)
        except FieldshotError as error:
            edits.row_errors.append(type(error)(f"{path}, {description}: {error}"))
    _raise_row_errors(edits.row_errors)
    return _save_import(store, path, history, edits, repeated)


def label_photos(store: Store, labels: Mapping[str, str]) -> LabelSummary:
    """Save `labels`, a mapping from a row's id or path to its label, as one decision."""
    lookup = MediaLookup(store)
    resolver = ClassNameResolver(store)
    edits = TableEdits()
    for id_or_path, text in labels.items():
        media_id, row_index = lookup.find_by_id_or_path(id_or_path)
        edits.labels.append(Label(media_id, resolver.resolve_outcome(text), row_index))
    return save_decision(store, edits, "Python")


def create_comparison(
    store: Store, path: Path, history: TableHistory, repeated: RepeatedPolicy = None
) -> TableComparison:
    """Return a comparison of the table at `path` that resolves the class names of `store`."""
    return TableComparison(store, path, history, ClassNameResolver(store).resolve_outcome, repeated)


def _check_repeated_policy(repeated: RepeatedPolicy) -> None:
    if repeated not in (None, "skip", "apply"):
        raise FieldshotError(f"repeated must be skip or apply, not {repeated!r}")


def _raise_row_errors(errors: list[FieldshotError]) -> None:
    """Raise a FieldshotError that describes the first of `errors`, if there are any."""
    if not errors:
        return
    message = str(errors[0])
    if len(errors) > 1:
        message += f", and {len(errors) - 1} more rows fail too"
    message += ". Nothing was imported"
    if isinstance(errors[0], MediaNotFoundError):
        message += "; --skip-missing imports the rest"
    elif isinstance(errors[0], RepeatedLabelError):
        message += "; --repeated skip keeps the later labels, and --repeated apply replaces them"
    raise FieldshotError(message)


def list_labels(edits: TableEdits) -> list[Label]:
    """Return the labels of `edits`, with those of whole files flattened."""
    groups = (item.labels if isinstance(item, FileLabels) else [item] for item in edits.labels)
    return list(itertools.chain.from_iterable(groups))


def _save_import(
    store: Store, path: Path, history: TableHistory, edits: TableEdits, repeated: RepeatedPolicy
) -> LabelSummary:
    """Save the `edits` of the table at `path`, and warn of the rows that were not applied."""
    if not repeated:
        history.reversions.check_not_older_copy(path)
    summary = save_decision(store, edits, path.name, history.table_path)
    history.reversions.log_reversions(path)
    if rows := edits.superseded_rows:
        logger.warning(
            "%d label(s) in %s, such as on %s, were imported before and have been replaced since, "
            "so the later ones stay; --repeated apply restores them",
            *(len(rows), path, rows[0]),
        )
    if rows := edits.merged_rows:
        logger.warning(
            "%d row(s) in %s, such as on %s, had several species, and the new label names all "
            "their animals; edit counts to keep them apart",
            *(len(rows), path, rows[0]),
        )
    if rows := edits.unedited_rows:
        logger.warning(
            "%d row(s) in %s, such as on %s, are as fieldshot wrote them, so the labels from "
            "another copy of the file stay; to change one back, set its verified to true",
            *(len(rows), path, rows[0]),
        )
    return summary


def save_decision(
    store: Store, edits: TableEdits, source: str, table_path: str | None = None
) -> LabelSummary:
    """Save `edits` in one durable transaction, and record them as an import of `table_path`."""
    with open_durable_transaction(store):
        old_class_names = ClassNameResolver(store).class_names
        decision_id, changed_count = add_labels(store, edits.labels, source)
        decision_id = correct_timestamps(store, edits.timestamps, source, decision_id)
        if table_path and edits.imported_rows:
            save_import(store, table_path, decision_id, edits.imported_rows)
    labels = list_labels(edits)
    old_outcomes = {*old_class_names, *PLACEHOLDERS.values()}
    new_classes = Counter(label.outcome for label in labels if label.outcome not in old_outcomes)
    for name in itertools.islice(new_classes, _MAX_SPELL_CHECKED_CLASSES):
        similar_names = difflib.get_close_matches(
            name, old_class_names, n=1, cutoff=_MIN_MISSPELLING_SIMILARITY
        )
        if similar_names:
            logger.warning("%r is a new species; did you mean %r?", name, similar_names[0])
    return LabelSummary(
        labelled=len(labels) + edits.unchanged_count,
        changed=changed_count,
        times=len(edits.timestamps),
        new_classes=dict(new_classes),
        skipped=0,
    )
