"""Tests that adding examples to a served support set is atomic, and safe between servers."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import fieldshot
from fieldshot.api import service as service_module
from fieldshot.runtime.options import InferenceOptions
from fieldshot.runtime.pipeline import create_pipeline
from fieldshot.runtime.support.listing import list_support
from tests.sample_media import write_photo


def create_service(model, support_path):
    options = InferenceOptions()
    pipeline = create_pipeline(model, list_support(support_path), options, name_overrides={})
    return service_module.ClassificationService(pipeline, options, support_path, None)


def read_tree(directory):
    """Return the content of each file below `directory` but the locks, and None for a directory."""
    paths = (path for path in directory.rglob("*") if path.suffix != ".lock")
    return {path: path.read_bytes() if path.is_file() else None for path in paths}


def raise_disk_full(*_, **__):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.fixture(params=["directory", "file"])
def support_path(request, model, tmp_path):
    """A support set with one photo of one class."""
    directory = tmp_path / "support"
    (directory / "Crow").mkdir(parents=True)
    write_photo(directory / "Crow" / "a.jpg", "Red-capped Crow")
    if request.param == "directory":
        return directory
    fieldshot.enroll(directory, tmp_path / "birds.fieldshot")
    return tmp_path / "birds.fieldshot"


@pytest.fixture
def photos(query):
    return [path.read_bytes() for path in sorted(query.iterdir())[:2]]


def test_failed_update_changes_nothing(model, support_path, photos, tmp_path, monkeypatch):
    service, expected_tree = create_service(model, support_path), read_tree(tmp_path)
    for module, function_name in [(os, "fsync"), (service_module, "create_pipeline")]:
        for label in ("Stilt", "Crow"):
            with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
                patch.setattr(module, function_name, raise_disk_full)
                service.add_examples(label, photos[:1])
            assert read_tree(tmp_path) == expected_tree
    assert service.add_examples("Stilt", photos[:1]) == ("Stilt", 1)
    assert service.pipeline.labels == ("Crow", "Stilt")


@pytest.mark.parametrize("support_path", ["file"], indirect=True)
def test_server_reloads_replaced_support_file_unless_it_is_corrupt(
    model, support_path, photos, caplog
):
    service = create_service(model, support_path)
    create_service(model, support_path).add_examples("Stilt", photos[:1])
    assert service.classify_photo(photos[0], None, service.options)[0].label == "Stilt"
    support_path.write_text("corrupt")
    assert service.classify_photo(photos[0], None, service.options)[0].label == "Stilt"
    assert "keeping the loaded examples" in caplog.text


def test_concurrent_servers_keep_all_examples(model, support_path, photos):
    services = [create_service(model, support_path) for _ in photos]
    with ThreadPoolExecutor(2) as executor:
        futures = [
            executor.submit(service.add_examples, label, [photo])
            for service, label, photo in zip(services, ("Stilt", "STILT"), photos, strict=True)
        ]
    (label, added_count), other_result = (future.result() for future in futures)
    assert added_count == 1 and other_result == (label, 1)
    assert [photo.label for photo in list_support(support_path).photos] == ["Crow", label, label]
    for service in services:
        assert service.add_examples(label, photos) == (label, 0)
        assert service.pipeline.require_heads().support.photo_counts == {"Crow": 1, label: 2}
