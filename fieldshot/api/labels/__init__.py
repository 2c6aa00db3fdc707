"""Importing a user's labels, and protecting edited results files from being lost."""

from fieldshot.api.labels.edited_files import (
    back_up_edited_file,
    import_corrections,
    prepare_overwrite,
)
from fieldshot.api.labels.importer import (
    LabelSummary,
    import_file_labels,
    import_labels,
    label_photos,
)
from fieldshot.api.labels.resolver import ClassNameResolver

__all__ = [
    "ClassNameResolver",
    "LabelSummary",
    "back_up_edited_file",
    "import_corrections",
    "import_file_labels",
    "import_labels",
    "label_photos",
    "prepare_overwrite",
]
