"""Results on real photos, frames, clips and projects, compared with the recorded golden rows."""

import warnings

import pytest

from tests.golden.comparison import find_loose_differences, find_strict_differences
from tests.golden.fingerprint import compute_fingerprint
from tests.golden.inputs import SHARED
from tests.golden.scenarios import SCENARIOS, read_golden_file, run_scenario

MAX_LISTED_DIFFERENCES = 25


@pytest.mark.skipif(not SHARED.is_dir(), reason="the sample photos in ../shared are absent")
@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario_matches_golden_rows(name):
    recorded_fingerprint, expected = read_golden_file(name)
    actual = run_scenario(name)
    if compute_fingerprint() == recorded_fingerprint:
        differences = find_strict_differences(actual, expected)
    else:
        message = "the golden rows were recorded with other arithmetic; using loose tolerances"
        warnings.warn(message, stacklevel=1)
        differences = find_loose_differences(actual, expected)
    if differences:
        listing = "\n".join(differences[:MAX_LISTED_DIFFERENCES])
        pytest.fail(f"{len(differences)} difference(s):\n{listing}", pytrace=False)


def scale_confidences(rows, factor):
    return [
        row | {"confidence": row["confidence"] * factor} if row.get("confidence") else row
        for row in rows
    ]


FAULTS = {
    "lost row": lambda rows: rows[1:],
    "lower confidences": lambda rows: scale_confidences(rows, 0.85),
    "lost labels": lambda rows: [row | {"label": None} for row in rows],
    "lost boxes": lambda rows: [row | {"box": None} if "box" in row else row for row in rows],
    "other station": lambda rows: [rows[0] | {"station": "west"}, *rows[1:]],
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("find_differences", [find_strict_differences, find_loose_differences])
def test_comparison_detects_fault(find_differences, fault):
    expected = [row for row in read_golden_file("project")[1] if row["section"] == "labelled"]
    assert not find_differences(expected, expected)
    assert find_differences(FAULTS[fault](expected), expected)


def test_only_loose_comparison_accepts_small_errors():
    expected = read_golden_file("project")[1]
    actual = scale_confidences(expected, 0.99)
    assert find_strict_differences(actual, expected)
    assert not find_loose_differences(actual, expected)
