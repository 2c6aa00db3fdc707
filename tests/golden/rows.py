"""Conversion of the public API's results to the JSON rows that golden files hold."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import fieldshot
from fieldshot.runtime.taxonomy.cells import TAXON_FIELDS

Row = dict[str, Any]
# What a scenario yields: a section's name and its results. Each is consumed before the next.
Sections = Iterator[tuple[str, Iterable[Any]]]

# Without the embedding cache, a scenario cannot depend on those that ran before it.
RUN_OPTIONS: dict[str, Any] = {"device": "cpu", "cache": False}


def create_classifier(support: str, **options: Any) -> fieldshot.Classifier:
    """Return a classifier on the CPU that does not use the embedding cache."""
    return fieldshot.Classifier(support, **RUN_OPTIONS, **options)


def convert_results(section: str, results: Iterable[Any]) -> Iterator[Row]:
    """Yield a row for each `Prediction` or other result dataclass, tagged with `section`.

    Values that may change without a change in behavior are normalized: an error message becomes
    True, an `id` keeps only the suffix that numbers a photo's rows, and bursts are numbered in
    order of appearance. The taxon fields are omitted, as they are functions of the other fields.
    """
    burst_indices: dict[int, int] = {}
    for result in results:
        row = result.to_row() if isinstance(result, fieldshot.Prediction) else asdict(result)
        row = {name: value for name, value in row.items() if name not in TAXON_FIELDS}
        if row.get("path"):
            row["path"] = Path(row["path"]).as_posix()
        if row.get("error"):
            row["error"] = True
        if row.get("id"):
            row["id"] = row["id"].partition("-")[2]
        if "burst" in row:
            row["burst"] = burst_indices.setdefault(row["burst"], len(burst_indices))
        yield json.loads(json.dumps({"section": section, **row}))
