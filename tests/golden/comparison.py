"""Comparison of a scenario's rows with its golden rows.

On a machine with the recorded fingerprint, every value must match within `STRICT_TOLERANCE`.
Elsewhere the INT8 kernels round differently, which moves every score and flips the decisions that
were near a threshold. The loose comparison allows that, within the limits below.

The limits come from a simulation: flipping the lowest bit of one pixel in 256 of every network
input made up to 21% of a scenario's files disagree, and gave mean errors of up to 0.043.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from tests.golden.rows import Row

STRICT_TOLERANCE = 1e-4

# A file disagrees if it has other rows, labels, statuses or counts, or a number is further off.
LOOSE_TOLERANCE = 0.15
MAX_DISAGREEING_FRACTION = 0.35
MAX_LOST_COUNT = 3
# For each numeric field, over the files that agree, if they have enough values to average.
MAX_MEAN_ERROR = 0.07
MIN_AVERAGED_COUNT = 8

# Fields that no model output affects, so that they must be equal on every machine.
_MODEL_INDEPENDENT_FIELDS = ("error", "latitude", "longitude", "station", "burst", "frame_rate")
# Fields that rank near-ties, or are compared through the row's `confidence` and `box`.
_STRICT_ONLY_FIELDS = ("top", "detections", "confused", "add_to")


@dataclass(frozen=True)
class _ValuePair:
    field: str
    actual: Any
    expected: Any

    @property
    def error(self) -> float:
        """The absolute difference of two numbers; for other values and NaN, 0 or infinity."""
        if self.actual == self.expected:
            return 0.0
        if {type(self.actual), type(self.expected)} <= {int, float} and not math.isnan(self.actual):
            # Boxes are rounded to the strict tolerance, and one such step must not exceed it.
            return round(abs(self.actual - self.expected), 9)
        return math.inf

    def __str__(self) -> str:
        return f"{self.field} is {self.actual!r}, expected {self.expected!r}"


def find_strict_differences(actual: list[Row], expected: list[Row]) -> list[str]:
    """Return a message for each value that is not within `STRICT_TOLERANCE` of its golden value."""
    messages = []
    if len(actual) != len(expected):
        messages.append(f"{len(actual)} rows, expected {len(expected)}")
    for actual_row, expected_row in zip(actual, expected, strict=False):
        messages += [
            f"[{expected_row['section']}] {expected_row.get('path')}: {pair}"
            for pair in _pair_values(actual_row, expected_row)
            if pair.error > STRICT_TOLERANCE
        ]
    return messages


def find_loose_differences(actual: list[Row], expected: list[Row]) -> list[str]:
    """Return messages if the rows differ by more than another processor's arithmetic explains."""
    actual_groups, expected_groups = _group_by_file(actual), _group_by_file(expected)
    if unmatched_keys := actual_groups.keys() ^ expected_groups.keys():
        return [f"{key} has rows on one side only" for key in unmatched_keys]
    messages, disagreements, errors_by_field = [], [], defaultdict(list)
    for key, expected_rows in expected_groups.items():
        actual_rows = actual_groups[key]
        messages += [
            f"{key}: {field} is {actual_rows[0].get(field)!r}, expected {value!r}"
            for field, value in expected_rows[0].items()
            if field in _MODEL_INDEPENDENT_FIELDS and key[1] and actual_rows[0].get(field) != value
        ]
        pairs = list(_pair_values(actual_rows, expected_rows))
        if outliers := [pair for pair in pairs if pair.error > LOOSE_TOLERANCE]:
            disagreements.append(f"{key}: {outliers[0]}")
            continue
        for pair in pairs:
            if isinstance(pair.expected, float):
                errors_by_field[re.sub(r"\[\d+\]\.?", "", pair.field)].append(pair.error)
    # A scenario's files share one fitted head, so a small scenario's count varies widely.
    file_count = len(expected_groups)
    if len(disagreements) > MAX_DISAGREEING_FRACTION * file_count + math.sqrt(file_count):
        messages += disagreements
    messages += _find_lost_fields(actual_groups, expected_groups)
    for field, errors in errors_by_field.items():
        if len(errors) >= MIN_AVERAGED_COUNT and fmean(errors) > MAX_MEAN_ERROR:
            messages.append(f"the mean error of {field} is {fmean(errors):.3f}")
    return messages


def _find_lost_fields(actual_groups: dict, expected_groups: dict) -> Iterator[str]:
    """Yield a message if most files lack their label or box, which rounding cannot explain."""
    for field in ("label", "box"):
        keys = [key for key, rows in expected_groups.items() if rows[0].get(field)]
        lost_count = sum(not actual_groups[key][0].get(field) for key in keys)
        if lost_count > max(MAX_LOST_COUNT, len(keys) / 2):
            yield f"{lost_count} of {len(keys)} files have no {field}"


def _group_by_file(rows: list[Row]) -> dict[tuple[str, str | None], list[Row]]:
    """Group rows by section and path. A section's events and reviews have the path None."""
    groups = defaultdict(list)
    for row in rows:
        fields = {name: value for name, value in row.items() if name not in _STRICT_ONLY_FIELDS}
        # An event's path is that of its most confident photo, which may be a near-tie.
        if "species" in row:
            del fields["path"]
        groups[row["section"], fields.get("path")].append(fields)
    return groups


def _pair_values(actual: Any, expected: Any, field: str = "") -> Iterator[_ValuePair]:
    """Yield the corresponding leaves of two JSON values."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        for name in {**expected, **actual}:
            pair = actual.get(name, "(absent)"), expected.get(name, "(absent)")
            yield from _pair_values(*pair, f"{field}.{name}".lstrip("."))
    elif isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            yield from _pair_values(*pair, f"{field}[{index}]")
    else:
        yield _ValuePair(field, actual, expected)
