"""The record of one table row, with what it shows of a user's edits."""

from dataclasses import dataclass
from typing import Any

from fieldshot.outputs.spreadsheet import (
    RowOrigin,
    RowSnapshot,
    compute_counts_checksum,
    compute_outcome_checksum,
)
from fieldshot.runtime.types import Box, Prediction

_MAX_BOX_ROUNDING = 0.001


@dataclass(frozen=True)
class LabelTableRow:
    """One parsed row of a table of labels or of a results file."""

    line_number: int
    prediction: Prediction  # the row's current values; its `time` is the cell's unparsed text
    label_text: str  # the label cell
    has_predictions: bool  # whether the file also contains the model's predictions
    is_blank: bool  # whether the row has neither a label nor a status without an animal
    original_checksum: int | None  # of the outcome that fieldshot wrote, if the row shows it
    snapshot: RowSnapshot | None  # the `written` cell

    status_text: str  # the status cell, in lower case
    shows_box: bool  # whether a row without a box was written so, and has not just lost the columns
    conflict: str | None  # why the label and the status cannot both be applied
    extra_cells: dict[str, Any]  # the cells that are not blank in the user's own columns

    @property
    def origin(self) -> RowOrigin | None:
        """Which row of a project it was, if its `written` cell says."""
        return self.snapshot.origin if self.snapshot else None

    @property
    def written_count(self) -> int:
        """The count that was written, or else the row's."""
        return self.snapshot.subject_count if self.snapshot else self.prediction.count or 0

    @property
    def written_box(self) -> Box | None:
        """The box that was written. Its own cells have it exactly, unless they were changed."""
        box = self.prediction.box
        if not self.origin:
            return box
        written_box = self.origin.box
        pairs = zip(box, written_box, strict=True) if box and written_box else [(0, 1)]
        is_same = all(abs(first - second) < _MAX_BOX_ROUNDING for first, second in pairs)
        return box if is_same else written_box

    def is_user_label(self) -> bool:
        """Return whether a user entered, changed or verified the outcome, or changed the count."""
        prediction, snapshot = self.prediction, self.snapshot
        if not self.has_predictions:
            return not self.is_blank
        if prediction.status == "error":
            return False
        if prediction.verified and not (snapshot and snapshot.verified):
            return True
        if snapshot and prediction.count not in (None, snapshot.subject_count):
            return True
        counts_checksum = compute_counts_checksum(prediction.counts)
        if self.origin and counts_checksum not in (0, self.origin.counts_checksum):
            return True
        return self.original_checksum not in (None, compute_outcome_checksum(prediction.outcome))
