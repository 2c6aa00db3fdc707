"""Comparing today's rows with those that an earlier release wrote."""

from fieldshot.runtime.taxonomy.cells import TAXON_FIELDS
from fieldshot.runtime.types import UNNAMED


def remove_counts(rows):
    """Return JSON `rows` without the fields that release 0.3.0 lacks, after checking `counts`."""
    for row in rows:
        for name in TAXON_FIELDS:
            row.pop(name, None)
        counts = row.pop("counts", None)
        if row["status"] in ("named", "unknown"):
            assert counts == {row["label"] or UNNAMED: row["count"]}
        for detection in row.get("detections", ()):
            del detection["label"], detection["label_confidence"]
    return rows
