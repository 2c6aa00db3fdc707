"""Parsing of `meanings`, which overrides the name that a class label is matched by."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import PathLike
from fieldshot.runtime.base.tables import read_numbered_rows
from fieldshot.runtime.base.text import normalize_name

logger = logging.getLogger(__name__)

NameOverrides = PathLike | Mapping[str, str] | None

_MAX_FILE_BYTES = 10_000_000


def read_name_overrides(source: NameOverrides, labels: Sequence[str]) -> dict[str, str]:
    """Return the meaning of each label that `source` overrides.

    Args:
        source: a mapping, or a CSV file with the columns `class` and `meaning`.
        labels: the class labels. A name in `source` matches a label after normalization.
    """
    if source is None:
        return {}
    entries = source.items() if isinstance(source, Mapping) else _read_entries(Path(source))
    labels_by_key = {normalize_name(label): label for label in labels}
    name_overrides: dict[str, str] = {}
    for name, meaning in entries:
        label = name if name in labels else labels_by_key.get(normalize_name(name))
        if label is None:
            logger.warning("a meaning is given for %r, which is not one of the classes", name)
        elif name_overrides.setdefault(label, meaning) != meaning:
            raise FieldshotError(
                f"{label} has two meanings: {name_overrides[label]!r} and {meaning!r}"
            )
    return name_overrides


def _read_entries(path: Path) -> list[tuple[str, str]]:
    entries = []
    for line_number, row in read_numbered_rows(path, ("class", "meaning"), _MAX_FILE_BYTES):
        if row["meaning"] and not row["class"]:
            raise FieldshotError(f"{path}, line {line_number}: {row['meaning']!r} has no class")
        if row["meaning"]:
            entries.append((row["class"], row["meaning"]))
    return entries
