"""Tests of matching a table's paths to known files."""

import time

from fieldshot.store.media.path_matcher import PathMatcher


def test_suffix_ignores_case_and_separators(tmp_path):
    matcher = PathMatcher([(name, str(tmp_path / name / "1.JPG")) for name in ("camA", "camB")])
    assert matcher.match("CAMB\\1.jpg") == {"camB"}
    assert matcher.match("1.JPG") == {"camA", "camB"}
    assert matcher.match("B/1.JPG") == set()


def test_file_below_base_directory_hides_other_cameras(tmp_path):
    (tmp_path / "camB" / "DCIM").mkdir(parents=True)
    (tmp_path / "camB" / "DCIM" / "1.JPG").touch()
    files = [(name, str(tmp_path / name / "DCIM" / "1.JPG")) for name in ("camA", "camB")]
    assert PathMatcher(files, tmp_path / "camB").match("1.JPG") == {"camB"}
    assert PathMatcher(files[:1], tmp_path / "camB").match("1.JPG") == set()
    assert PathMatcher(files[:1], tmp_path / "camB").match("camA/DCIM/1.JPG") == {"camA"}


def test_matching_shared_names_takes_linear_time(tmp_path):
    files = [(index, f"{tmp_path}/season/cam{index}/1.JPG") for index in range(5000)]
    start_time = time.process_time()
    matcher = PathMatcher(files, tmp_path)
    assert all(matcher.match(f"cam{index}/1.JPG") == {index} for index in range(5000))
    # Comparing every pair takes 40 seconds.
    assert time.process_time() - start_time < 5
