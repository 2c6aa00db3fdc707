"""Embedding a support set, and reading its examples again later."""

import pytest

import fieldshot
from fieldshot.runtime.support.file import read_support
from tests.sample_media import write_photo


def test_example_removed_before_reembedding_is_rejected(support, card_directory, tmp_path):
    support_file = tmp_path / "birds"
    fieldshot.enroll(support, support_file)
    classifier = fieldshot.Classifier(support_file)
    fieldshot.enroll(
        support_file, support_file, remove=["Blue Longtail/blue-longtail-0.jpg"], overwrite=True
    )
    with pytest.raises(fieldshot.FieldshotError, match="was changed or removed"):
        list(classifier.classify(card_directory / "site 1", detections=tmp_path / "boxes.json"))


def test_support_file_stores_holdout_groups_without_capture_times(model, tmp_path):
    for label, minutes in (("Pink Wader", "000"), ("Blue Longtail", "059")):
        for seed, minute in enumerate(minutes):
            write_photo(
                tmp_path / "birds" / label / f"{seed}.jpg",
                label,
                f"2026:05:01 06:0{minute}:00",
                seed=seed,
            )
    fieldshot.enroll(tmp_path / "birds", tmp_path / "first")
    fieldshot.enroll(tmp_path / "first", tmp_path / "second", remove=["Blue Longtail/0.jpg"])
    assert read_support(tmp_path / "second").holdout_groups.tolist() == [0, 1, 2, 2, 2]
    assert b"2026" not in (tmp_path / "second").read_bytes()
