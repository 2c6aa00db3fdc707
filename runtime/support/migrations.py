"""Upgrade of an older support file's index to the current format, in memory.

Version 2 added negative examples, which need no migration. Version 3 added each photo's framing
and holdout group, and the crop encoder's embeddings. Version 4 stores embeddings of any encoder.
"""

from collections.abc import Mapping
from typing import Any

CURRENT_VERSION = 4

_VERSION_3_CROP_EMBEDDINGS_ENTRY = "field.npy"


def upgrade_index(index: Mapping[str, Any]) -> tuple[Mapping[str, Any], Mapping[str, str]]:
    """Convert the parsed `support.json` of any supported version to the current one.

    Returns:
        The upgraded index; and, by encoder id, the name of the zip entry that holds the encoder's
        extra embeddings, if it differs from the name that the current version would use.
    """
    if index["version"] >= CURRENT_VERSION:
        return index, {}
    # Without stored values, no detector has framed the photo and it is its own holdout group.
    photos = [
        {"framing": "unseen", "burst": row, **photo} for row, photo in enumerate(index["photos"])
    ]
    extra_rows, entry_names = {}, {}
    if crop_rows := index.get("field_rows"):
        extra_rows[index["field_space"]] = crop_rows
        entry_names[index["field_space"]] = _VERSION_3_CROP_EMBEDDINGS_ENTRY
    upgraded = {
        "format": index["format"],
        "version": CURRENT_VERSION,
        "space": index["space"],
        "labels": index["labels"],
        "photos": photos,
        "further": extra_rows,
    }
    return upgraded, entry_names
