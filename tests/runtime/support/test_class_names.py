"""Reports of what class names match, and warnings about the support directory's layout."""

import json

import pytest

from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.support.class_names import NameMatch
from fieldshot.runtime.support.listing import list_support
from fieldshot.runtime.support.validation import compute_wilson_interval
from tests.helpers import run_cli


def create_directories(root, directories):
    """Create each of `directories` with one file that is named as a photo."""
    for directory in directories:
        (root / directory).mkdir(parents=True, exist_ok=True)
        (root / directory / "a.jpg").write_bytes(b"\xff\xd8")
    return root


@pytest.mark.parametrize(
    ("directories", "expected"),
    [
        (["terns/Caspian", "terns/Common"], "'Caspian' and 'Common' name different species"),
        (["2026/may/deer", "2026/june/red_fox"], "'june/red_fox' and 'may/deer' name different"),
        (["cam69", "cam70"], "'cam69' and 'cam70' seem(s) to be named after a camera"),
        (["100RECNX", "north_Cam-B", "Site 3", "DCIM"], "and 1 more seem(s) to be named"),
    ],
)
def test_misleading_layout_keeps_its_classes_and_warns(tmp_path, caplog, directories, expected):
    listing = list_support(create_directories(tmp_path, directories))
    assert set(listing.labels) == {directory.split("/")[0] for directory in directories}
    assert len(caplog.records) == 1
    assert expected in caplog.text


@pytest.mark.parametrize(
    "directories",
    [
        ["Crane/2026/May", "Crane/2025", "Crane/cam1", "Crane/cam2"],
        ["mallard/male", "mallard/female", "mallard/unknown duck"],
        ["camel", "campo flicker", "cat", "A", "B", "001.Gadwall"],
    ],
)
def test_ordinary_layout_logs_no_warning(tmp_path, caplog, directories):
    list_support(create_directories(tmp_path, directories))
    assert not caplog.records


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("red_fox", "Vulpes vulpes"),
        ("deer", "family Cervidae"),
        ("racoon", 'no match; did you mean "Raccoon"?'),
        ("peacock", "no match; the name is ambiguous"),
        ("cam69", ""),
    ],
)
def test_describe_match(label, expected):
    assert NameMatch.from_label(label).describe_match() == expected


def test_enroll_and_classify_report_matches_and_interval(support, query, tmp_path):
    (support / "Pink Wader").rename(support / "AMRO")
    (support / "Yellow Duckling").rename(support / "Mandrin Duck")
    arguments = ["enroll", "--support", support, "--out", tmp_path / "set", "--overwrite"]
    output = run_cli(*arguments).stdout
    assert "AMRO: Turdus migratorius (American Robin)" in output
    assert 'Mandrin Duck: no match; did you mean "Mandarin Duck"?' in output
    review = json.loads(run_cli(*arguments, "--json").stdout)
    assert review["names"][0]["scientific_name"] == "Turdus migratorius"
    lower_bound, upper_bound = review["accuracy_interval"]
    assert lower_bound < min(review["accuracy"], 0.71) <= upper_bound
    assert f"interval: {lower_bound:.0%} to {upper_bound:.0%}" in output
    summary = run_cli("classify", "--support", tmp_path / "set", "--query", query).stderr
    assert "AMRO (Turdus migratorius)" in summary


@pytest.mark.parametrize(
    ("success_count", "trial_count", "expected"),
    [(81, 263, (0.254, 0.368)), (0, 20, (0, 0.2)), (9, 9, (0.629, 1))],
)
def test_compute_wilson_interval(success_count, trial_count, expected):
    actual = compute_wilson_interval(success_count / trial_count, trial_count)
    assert actual == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"Red fox\nBobcat\n", "not a list of names.*`fieldshot review DIRECTORY`"),
        (b"SQLite format 3\0", "pass it as --project"),
        (b"", "damaged"),
    ],
)
def test_other_file_as_support_names_the_next_step(tmp_path, content, expected):
    (tmp_path / "checklist.txt").write_bytes(content)
    with pytest.raises(FieldshotError, match=expected) as error:
        list_support(tmp_path / "checklist.txt")
    assert "--checklist" not in str(error.value)


def test_classify_without_support_mentions_review(tmp_path):
    result = run_cli("classify", "--query", tmp_path, status=2)
    assert "`fieldshot review DIRECTORY`" in result.stderr
