"""The embedding cache: hits, invalidation, and sharing between processes."""

import os
import shutil
import subprocess
import sys

import pytest

import fieldshot
from fieldshot.runtime.media.frame import LoadedFrame
from fieldshot.runtime.models.cache import open_cache
from fieldshot.runtime.stages.caching import FeatureCache
from tests.sample_media import write_photo


def test_new_class_does_not_read_cached_queries_again(
    trusted_signatures, support, query, tmp_path, monkeypatch
):
    write_photo(query / "timed.jpg", "Pink Wader", "2026:05:01 06:00:00")
    expected = list(fieldshot.Classifier(support, cache=False).classify(query))
    (support / "Pink Wader").rename(tmp_path / "removed")
    list(fieldshot.Classifier(support).classify(query))
    (tmp_path / "removed").rename(support / "Pink Wader")
    classifier = fieldshot.Classifier(support)
    monkeypatch.setattr(LoadedFrame, "open_stream", None)
    assert list(classifier.classify(query)) == expected


def test_edit_that_preserves_size_and_mtime_is_cache_miss(
    trusted_signatures, classifier, query, tmp_path
):
    contents = [(query / f"{name}-3.jpg").read_bytes() for name in ("pink-wader", "blue-longtail")]
    labels = []
    for content in contents:
        (tmp_path / "a.jpg").write_bytes(content.ljust(max(map(len, contents)), b"\0"))
        os.utime(tmp_path / "a.jpg", (1, 1))
        labels.append(next(classifier.classify(tmp_path / "a.jpg")).label)
    assert labels == ["Pink Wader", "Blue Longtail"]


def test_renamed_photo_is_not_decoded(classifier, query, monkeypatch):
    expected = next(classifier.classify(query / "pink-wader-3.jpg"))
    monkeypatch.setattr(LoadedFrame, "_decode", None)
    copied_path = shutil.copy(expected.path, query / "b.jpg")
    assert next(classifier.classify(copied_path)).top == expected.top


@pytest.mark.parametrize("is_renamed", [False, True], ids=["hit by signature", "hit by digest"])
def test_file_changed_between_cache_hit_and_refinement_gets_error_row(
    trusted_signatures, classifier, tmp_path, monkeypatch, request, is_renamed
):
    paths = [
        write_photo(tmp_path / f"{index}.jpg", "Pink Wader", seed=700 + 2 * is_renamed + index)
        for index in range(2)
    ]
    assert [row.status for row in classifier.classify(paths)] == ["named", "named"]
    if is_renamed:
        paths[0] = paths[0].rename(tmp_path / "renamed.jpg")
    request.getfixturevalue("forced_refinement")
    save_batch = FeatureCache.save_batch

    def overwrite_and_save(cache, batch):
        assert all(frame.cached_detections for frame in batch.frames)
        write_photo(paths[0], "Blue Longtail")
        return save_batch(cache, batch)

    monkeypatch.setattr(FeatureCache, "save_batch", overwrite_and_save)
    changed, unchanged = classifier.classify(paths)
    assert (changed.status, unchanged.label) == ("error", "Pink Wader")
    assert "was changed" in changed.error


def test_two_processes_share_bounded_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FIELDSHOT_CACHE", str(tmp_path))
    monkeypatch.setenv("FIELDSHOT_CACHE_MB", "3")
    script = """
import sys
from fieldshot.runtime.models.cache import open_cache
cache = open_cache(True)
for index in range(1500):
    key = f"{sys.argv[1]} {index:04}"
    cache.put(key, key.encode() * 1100)
    assert cache.get(key) in (key.encode() * 1100, None)
"""
    commands = ([sys.executable, "-c", script, name] for name in "ab")
    for process in [subprocess.Popen(command, stderr=subprocess.PIPE) for command in commands]:
        assert (process.communicate()[1], process.returncode) == (b"", 0)
    cache = open_cache(True)
    assert cache.get("a 1499") or cache.get("b 1499")
    assert not cache.get("a 0000")
    del cache
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 4.5e6
