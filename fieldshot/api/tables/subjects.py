"""Finds the stored row that shows the same animal as a row of a results file.

The index in a row's id can pass to another animal when a photo is detected again, so rows are
matched by their boxes.
"""

from collections import defaultdict
from typing import NamedTuple, cast

import numpy as np

from fieldshot.outputs.label_table import LabelTableRow
from fieldshot.outputs.spreadsheet import compute_outcome_checksum
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.detection.boxes import compute_iou, convert_to_xyxy
from fieldshot.runtime.types import PLACEHOLDERS, Box, Status
from fieldshot.store.database import Store
from fieldshot.store.label_binding import MIN_BINDING_IOU
from fieldshot.store.label_rows import PublishedRow, Subject, has_per_animal_rows, read_file_rows
from fieldshot.store.media.lookup import MediaNotFoundError
from fieldshot.store.serialization import unpack_box, unpack_boxes

# Where two rows overlap a box, the better one must lead by this much.
_MIN_IOU_MARGIN = 0.1
_REWRITE_ADVICE = "make this edit in a new file from `results`"


class RowTarget(NamedTuple):
    """Where the label of a table's row belongs."""

    row_index: int | None  # None if it replaces all the rows of the file
    row: PublishedRow | None = None  # the row that has that index now, if any
    subject: Subject | None = None  # the animal's location, if it is not that of `row`


class RowLocator:
    """Locates the rows of one table in a store."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._class_names = store.read_class_names()
        self._allocated_indices: dict[int, set[int]] = defaultdict(set)  # by media id

    def locate_row(
        self, media_id: int, row_index: int, table_row: LabelTableRow, row_count: int
    ) -> RowTarget:
        """Return the target of a row that fieldshot wrote. An undetected animal gets a new row.

        Args:
            row_index: the index in the row's id, or 0 without one.
            row_count: the number of rows that the file had when the table was written.

        Raises:
            FieldshotError: if the row may mean several of the current rows.
        """
        rows = read_file_rows(self._store, media_id)
        if not rows:
            raise MediaNotFoundError(f"{table_row.prediction.path} has no prediction yet")
        box, prediction = table_row.written_box, table_row.prediction
        subject = Subject(box, prediction.frame, prediction.seconds)
        detected_rows = [row for row in rows if not _is_added_subject(row)] or rows
        if not box and (row_count > 1 or row_index):
            for row in rows:
                is_same_row = (row.row_index, row.frame_number) == (row_index, prediction.frame)
                if is_same_row and row.verified and row.box is None:
                    return RowTarget(row_index, row)
        if not table_row.shows_box:
            if len(detected_rows) > 1 or row_index:
                raise FieldshotError(
                    "the photo has several rows, and the file lacks the columns left, top, width "
                    f"and height that identify the animal; {_REWRITE_ADVICE}"
                )
            return RowTarget(detected_rows[0].row_index, detected_rows[0])
        if not box and row_index and prediction.frame is None:
            return self.add_row(media_id, row_index)
        match = _match_box([row for row in rows if row.frame_number == prediction.frame], box)
        if prediction.frame is not None:
            match = match or self._match_clip_row(detected_rows, table_row, row_count)
        elif row_count == 1 and len(detected_rows) > 1 and (not box or table_row.written_count > 1):
            # The row stood for a whole frame, whose animals have separate rows now.
            if any(row.verified for row in rows):
                raise FieldshotError(f"the photo's animals have other rows now; {_REWRITE_ADVICE}")
            return RowTarget(None, None, subject)
        elif (
            row_count > 1
            and table_row.written_count == 1
            and any(map(_is_shared_row, [match] if match else rows))
        ):
            raise FieldshotError(f"the photo's animals share one row now; {_REWRITE_ADVICE}")
        if match:
            return RowTarget(match.row_index, match)
        if len(detected_rows) == 1 and not row_index:
            row = detected_rows[0]
            if not box and prediction.frame is None:
                return RowTarget(row.row_index, row)
            is_frame_row = prediction.frame is None and not has_per_animal_rows(
                self._store, media_id
            )
            if row.anchor_box is None or (is_frame_row and row_count == 1):
                return RowTarget(row.row_index, row, subject)
        return self.add_row(media_id, row_index)._replace(subject=subject)

    def check_index_is_unambiguous(self, media_id: int, row_index: int) -> None:
        """Raise FieldshotError if `row_index` is that of one of several detected animals."""
        rows = read_file_rows(self._store, media_id)
        detected_indices = [row.row_index for row in rows if not _is_added_subject(row)]
        if len(detected_indices) > 1 and row_index in detected_indices:
            raise FieldshotError(
                f"the photo has {len(detected_indices)} rows, and an id can pass to another animal "
                "when a photo is detected again; keep the columns left, top, width and height, "
                f"clear the id to label the whole photo, or {_REWRITE_ADVICE}"
            )

    def add_row(self, media_id: int, preferred_index: int) -> RowTarget:
        """Return a target that no row has, with `preferred_index` if that is free."""
        allocated = self._allocated_indices[media_id]
        used = allocated | {row.row_index for row in read_file_rows(self._store, media_id)}
        row_index = max(used) + 1 if preferred_index in used else preferred_index
        allocated.add(row_index)
        return RowTarget(row_index)

    def get_row(self, media_id: int, row_index: int) -> RowTarget:
        """Return the target that has `row_index`."""
        rows = (row for row in read_file_rows(self._store, media_id) if row.row_index == row_index)
        return RowTarget(row_index, next(rows, None))

    def get_outcome(self, row: PublishedRow) -> str:
        """Return the class name or the placeholder that `row` shows."""
        return self._class_names.get(row.class_id or 0) or PLACEHOLDERS[cast(Status, row.status)]

    def _match_clip_row(
        self, rows: list[PublishedRow], table_row: LabelTableRow, row_count: int
    ) -> PublishedRow | None:
        """Return a clip's row for the outcome that was written. Its best frame may have changed."""
        if len(rows) == row_count == 1:
            return rows[0]

        def had_outcome(row: PublishedRow) -> bool:
            outcomes = (self.get_outcome(row), self._class_names.get(row.anchor_class_id or 0, ""))
            return table_row.original_checksum in set(map(compute_outcome_checksum, outcomes))

        matches = list(filter(had_outcome, rows))
        return matches[0] if len(matches) == 1 else None


def _is_added_subject(row: PublishedRow) -> bool:
    """Return whether a person added `row`, without a detection."""
    return bool(row.row_index) and row.anchor_box is None and row.frame_number is None


def _is_shared_row(row: PublishedRow) -> bool:
    return not row.verified and (row.subject_count or 0) > 1


def _match_box(rows: list[PublishedRow], box: Box | None) -> PublishedRow | None:
    """Return the row whose box or anchor overlaps `box` best, if any does enough.

    Raises:
        FieldshotError: if two rows overlap it about equally.
    """
    for row in rows:
        if box in (unpack_box(row.anchor_box), unpack_box(row.box or row.anchor_box)):
            return row
    if not (rows and box):
        return None
    row_boxes = unpack_boxes([row.box for row in rows] + [row.anchor_box for row in rows])
    iou = compute_iou(convert_to_xyxy(np.array([box])), convert_to_xyxy(row_boxes))
    iou = iou.reshape(2, -1).max(axis=0)
    best_index, *other_indices = np.argsort(-iou).tolist()
    if iou[best_index] < MIN_BINDING_IOU:
        return None
    if other_indices and iou[best_index] - iou[other_indices[0]] < _MIN_IOU_MARGIN:
        raise FieldshotError(f"its box overlaps two animals equally; {_REWRITE_ADVICE}")
    return rows[best_index]
