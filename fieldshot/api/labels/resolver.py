"""Maps the labels that a user typed to class names."""

import re
import unicodedata

from fieldshot.outputs.label_table import (
    parse_label_status,
)
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.tables import MISSING_CELLS
from fieldshot.runtime.base.text import escape_unprintable, normalize_name
from fieldshot.runtime.types import PLACEHOLDERS
from fieldshot.store.database import Store
from fieldshot.store.labels import (
    apply_class_renames,
    list_labelled_classes,
)

_MAX_LABEL_LENGTH = 200
# Control characters, and a spreadsheet's error values.
_INVALID_LABEL = re.compile(r"[\x00-\x1f\x7f]|^#(N/A|[A-Z/0]+[!?])$")


class ClassNameResolver:
    """Maps typed labels to a store's class names, ignoring case, spacing and Unicode form.

    Attributes:
        class_names: the classes of the support set, by their current names, and of the labels.
    """

    def __init__(self, store: Store) -> None:
        support_classes = apply_class_renames(store, store.get_metadata("labels", []))
        self.class_names = list(dict.fromkeys([*support_classes, *list_labelled_classes(store)]))
        self._exact_names = set(self.class_names)
        self._names_by_normalized_name = {
            normalize_name(escape_unprintable(name)): name for name in self.class_names
        }

    def resolve_outcome(self, text: str) -> str:
        """Return the existing class, the placeholder or the new class that `text` means.

        A new class keeps its first spelling in later calls.

        Raises:
            FieldshotError: if `text` is blank, too long, a missing value, or the placeholder of
                unreadable files, or if it has a control character.
        """
        if text in self._exact_names:
            return text
        normalized_name = normalize_name(escape_unprintable(text))
        if normalized_name in self._names_by_normalized_name:
            return self._names_by_normalized_name[normalized_name]
        status = parse_label_status(text)
        new_name = " ".join(unicodedata.normalize("NFC", text).split())
        is_invalid = (
            status == "error" or new_name in MISSING_CELLS or _INVALID_LABEL.search(new_name)
        )
        if is_invalid or not 0 < len(normalized_name) <= _MAX_LABEL_LENGTH:
            raise FieldshotError(f"{text[:_MAX_LABEL_LENGTH]!r} cannot be a label")
        if status != "named":
            return PLACEHOLDERS[status]
        self._names_by_normalized_name[normalized_name] = new_name
        return new_name
