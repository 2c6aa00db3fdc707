"""Tests of listing media files and class directories."""

import os
from pathlib import Path

import pytest

from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.media.discovery import find_classes, find_photos, list_queries


def create_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def to_relative_paths(paths, root):
    return [Path(path).relative_to(root).as_posix() for path in paths]


def test_find_photos_filters_by_extension_and_skips_hidden_entries(tmp_path):
    root = tmp_path / ".card"
    photos = ["A.JPG", "b.HeIc", "c.CR2", "d.jpg/e.png", "журавль.tiff"]
    create_files(root, *photos, "._A.JPG", ".Trashes/x.jpg", "$RECYCLE.BIN/x.jpg", "a.csv", "jpg")
    assert to_relative_paths(find_photos(root), root) == photos


def test_find_classes_uses_only_subdirectories(tmp_path, caplog):
    create_files(
        tmp_path, "a/1.jpg", "b/deep/2.jpg", "__MACOSX/a/._1.jpg", "labels.csv", "loose.jpg"
    )
    assert list(find_classes(tmp_path)) == ["a", "b"]
    assert "loose.jpg" in caplog.text


def test_links_are_followed_and_cycles_are_skipped(tmp_path):
    root = tmp_path / "support"
    create_files(
        tmp_path, "support/a/1.jpg", "support/b/2.jpg", "library/c/3.jpg", "library/d/4.jpg"
    )
    links = {
        "support/a/here": ".",
        "support/a/up": "..",
        "support/a/top": "../..",
        "support/a/to-b": "../b",
        "support/b/to-a": "../a",
        "support/b/self": "self",
        "support/b/more": "../../library/d",
        "support/again": ".",
        "support/c": "../library/c",
        "library/c/up": "..",
        "library/d/back": "../../support",
    }
    for link, target in links.items():
        (tmp_path / link).symlink_to(target)
    classes = {label: to_relative_paths(paths, root) for label, paths in find_classes(root).items()}
    assert classes == {"a": ["a/1.jpg"], "b": ["b/2.jpg", "b/more/4.jpg"], "c": ["c/3.jpg"]}
    assert len(find_photos(root)) == 4


def test_unreadable_directory_is_listed_as_a_path(tmp_path, monkeypatch):
    create_files(tmp_path, "a.jpg", "locked/b.jpg")
    scandir = os.scandir

    def fake_scandir(path):
        if path.name == "locked":
            raise PermissionError
        return scandir(path)

    monkeypatch.setattr(os, "scandir", fake_scandir)
    assert to_relative_paths(find_photos(tmp_path), tmp_path) == ["a.jpg", "locked"]


def test_list_queries_reports_each_skipped_file_by_reason(tmp_path):
    skipped = {"video": "a.AVI", "raw": "a.NEF", "other": "log.txt", "hidden": "._a.JPG"}
    create_files(tmp_path, *skipped.values())
    (tmp_path / "a.JPG").write_bytes(b"a photo")
    (tmp_path / "again").symlink_to(".")
    listing = list_queries([tmp_path, tmp_path])
    assert to_relative_paths(listing.paths, tmp_path) == ["a.JPG"]
    assert listing.skipped == {
        reason: [str(tmp_path / name)] for reason, name in (skipped | {"link": "again"}).items()
    }
    assert "video" not in list_queries([tmp_path, tmp_path / "a.AVI"]).skipped


def test_link_to_parent_of_linked_directory_adds_no_duplicates(tmp_path):
    create_files(tmp_path, "disk/cam1/1.jpg", "disk/cam2/2.jpg", "season/0.jpg")
    (tmp_path / "season/a").symlink_to("../disk/cam1")
    (tmp_path / "season/b").symlink_to("../disk")
    paths = to_relative_paths(find_photos(tmp_path / "season"), tmp_path / "season")
    assert paths == ["0.jpg", "a/1.jpg", "b/cam2/2.jpg"]


def test_link_checks_scale_linearly(tmp_path, monkeypatch):
    (tmp_path / "season").mkdir()
    for index in range(300):
        create_files(tmp_path, f"disk/{index}/1.jpg")
        (tmp_path / "season" / str(index)).symlink_to(f"../disk/{index}")
    calls, is_relative_to = [], Path.is_relative_to
    monkeypatch.setattr(
        Path, "is_relative_to", lambda *arguments: calls.append(1) or is_relative_to(*arguments)
    )
    assert len(find_photos(tmp_path / "season")) == 300
    assert len(calls) < 5 * 300


def test_find_photos_rejects_excessive_nesting(tmp_path):
    create_files(tmp_path, "d/" * 150 + "1.jpg")
    assert len(find_photos(tmp_path)) == 1
    create_files(tmp_path, "d/" * 250 + "1.jpg")
    with pytest.raises(FieldshotError, match="limit of 200"):
        find_photos(tmp_path)


def test_list_queries_sorts_paths_for_any_query_order(tmp_path):
    names = ["a/1.jpg", "a.b/1.jpg", "a-b.jpg", "a0.jpg", "a/\udcff.jpg", "é/1.jpg", "B/x/1.jpg"]
    create_files(tmp_path, *names)
    for queries in ([tmp_path], list(tmp_path.iterdir()), [tmp_path / "a", tmp_path]):
        assert to_relative_paths(list_queries(queries).paths, tmp_path) == sorted(names)
