"""Writing the model's predictions, and reading them back with people's labels in their place."""

from fieldshot.store.predictions.reader import format_row_id, read_predictions
from fieldshot.store.predictions.writer import (
    ClassColumns,
    DetectionLists,
    PredictionBatch,
    SubjectColumns,
    replace_predictions,
    save_file_predictions,
)

__all__ = [
    "ClassColumns",
    "DetectionLists",
    "PredictionBatch",
    "SubjectColumns",
    "format_row_id",
    "read_predictions",
    "replace_predictions",
    "save_file_predictions",
]
