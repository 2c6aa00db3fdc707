"""Tests of reading camera raw files."""

import os

import numpy as np
import pytest

import fieldshot
from fieldshot.runtime.base.errors import PhotoError
from fieldshot.runtime.media.formats.raw import RawPhoto
from fieldshot.runtime.media.frame import LoadedFrame
from fieldshot.runtime.media.inputs import create_frame, load_photo
from tests.helpers import SHARED_DIRECTORY, requires_shared_data
from tests.sample_media import write_photo, write_raw


@pytest.mark.parametrize("orientation", [1, 6, 8])
def test_raw_without_preview_is_developed_upright(classifier, tmp_path, orientation):
    raw_path = write_raw(tmp_path / "a.DNG", "Pink Wader", orientation)
    expected = load_photo(write_raw(tmp_path / "b.dng", "Pink Wader"), 64).astype(int)
    assert np.abs(load_photo(raw_path, 64) - expected).mean() < 3
    for row in classifier.classify([raw_path, raw_path.read_bytes()]):
        assert (row.label, row.time) == ("Pink Wader", "2026-05-01T06:00:00")


@requires_shared_data
def test_raw_uses_embedded_preview_and_rejects_header_only_file(classifier, monkeypatch):
    rows = list(classifier.classify(SHARED_DIRECTORY / "cards" / "raw"))
    assert ["raw file that is damaged" in (row.error or "") for row in rows] == [True, True, False]
    assert rows[2].time == "2019-06-06T07:29:51"
    monkeypatch.delattr(RawPhoto, "develop_image")
    assert LoadedFrame(create_frame(rows[2].path)).decode_image(2000) == (1024, 683)


def test_raw_jpeg_pair_is_classified_once_and_copied_and_tagged_together(
    classifier, support, tmp_path
):
    card_directory = tmp_path / "card"
    for name in ("IMG_1.DNG", "IMG_2.DNG", "IMG_3.DNG"):
        write_raw(card_directory / name, "Pink Wader")
    write_photo(card_directory / "img_1.jpg", "Pink Wader")
    (card_directory / "IMG_3.JPG").touch()
    for queries in (card_directory, list(card_directory.iterdir())):
        output_path, copy_directory = tmp_path / "a.csv", tmp_path / "sorted"
        summary = classifier.write(queries, output_path, copy_to=copy_directory, overwrite=True)
        assert (summary.classes, summary.unreadable) == ({"Pink Wader": 3}, 1)
        assert summary.skipped == {"raw": [str(card_directory / "IMG_1.DNG")]}
    assert len(list(copy_directory.glob("Pink Wader/*"))) == 4

    project = fieldshot.Project(tmp_path / "p.db")
    project.classify(card_directory, support=support)
    project.write(format="xmp")
    assert (card_directory / "IMG_1.DNG.xmp").read_text() == (
        card_directory / "img_1.jpg.xmp"
    ).read_text()

    write_raw(next((support / "Pink Wader").iterdir()).with_suffix(".dng"), "Pink Wader")
    assert len(set(fieldshot.enroll(support, tmp_path / "s.fieldshot").values())) == 1


@pytest.mark.parametrize("name", ["grü ß.dng", os.fsdecode(b"caf\xe9.dng")])
def test_raw_accepts_non_ascii_name_and_rejects_truncation(tmp_path, name):
    raw_path = write_raw(tmp_path / name, "Pink Wader")
    assert (load_photo(raw_path, 64) == load_photo(raw_path.read_bytes(), 64)).all()
    raw_path.write_bytes(raw_path.read_bytes()[:-5000])
    with pytest.raises(PhotoError, match="damaged"):
        load_photo(raw_path, 64)
