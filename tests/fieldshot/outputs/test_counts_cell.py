"""The `counts` cell of a CSV row, and the counts of whole files."""

import pytest

from fieldshot.outputs.counts import format_counts_cell, iter_count_rows, parse_counts_cell
from fieldshot.outputs.report.counts import count_max_animals
from fieldshot.runtime.types import Prediction


def make_row(path, counts, **fields):
    label = next(iter(counts), None)
    status = "named" if label else "empty"
    count = sum(counts.values())
    return Prediction(path, label, status=status, count=count, counts=counts, **fields)


@pytest.mark.parametrize(
    "counts", [{}, {"deer": 1, "(none of these)": 20}, {"Gull, Herring": 3, "007": 1, "a=b": 2}]
)
def test_cell_round_trips(counts):
    assert parse_counts_cell(format_counts_cell(counts)) == counts


def test_typed_cell_may_have_other_separators():
    assert parse_counts_cell(" deer : 1;boar = 2, ") == {"deer": 1, "boar": 2}


@pytest.mark.parametrize(
    "cell",
    ["deer", "3", "=3", "deer=-1", "deer=1.5", "deer=1, boar", "deer=1 boar=2", "deer=1, deer=2"],
)
def test_malformed_cell_is_refused(cell):
    with pytest.raises(ValueError, match="column counts"):
        parse_counts_cell(cell)


def test_video_has_largest_count_of_any_frame_and_empty_photo_has_no_line():
    rows = [
        make_row("a.mp4", {"deer": 1, "boar": 2}, frame=0),
        make_row("a.mp4", {"deer": 3, "boar": 1}, frame=5),
        make_row("b.jpg", {}),
    ]
    assert list(iter_count_rows(rows)) == [("a.mp4", "deer", 3), ("a.mp4", "boar", 2)]


def test_report_has_largest_count_of_each_period_and_zero_for_empty_frames():
    rows = [
        make_row("1.jpg", {"gull": 40, "tern": 2}, time="2026-05-01T06:00:00"),
        make_row("2.jpg", {"gull": 30}, time="2026-05-01T06:00:30"),
        make_row("3.jpg", {}, time="2026-05-01T07:00:00"),
    ]
    result = count_max_animals(rows)
    assert result.period_names == ["2026-05-01 06:00", "2026-05-01 07:00"]
    assert result.counts_by_outcome == {"gull": [40, 0], "tern": [2, 0]}
