"""Reading of support files in versions 1 to 4."""

import json
import zipfile

import numpy as np
import pytest

from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.support.file import FORMAT, read_support

EMBEDDINGS = np.eye(3, dtype=np.float32)
PHOTOS = [{"name": "a/0", "class": 0}, {"name": "a/1", "class": 0}, {"name": "b/0", "class": 1}]
FRAMED_PHOTOS = [{**photo, "framing": "box", "burst": photo["class"]} for photo in PHOTOS]


def write_support_file(path, arrays=None, **index_fields):
    index = {"format": FORMAT, "space": "main", "labels": ["a", "b"], **index_fields}
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("support.json", json.dumps(index))
        for name, array in {"embeddings.npy": EMBEDDINGS, **(arrays or {})}.items():
            with archive.open(name, "w") as stream:
                np.save(stream, array)
    return path


@pytest.mark.parametrize("version", [1, 2])
def test_early_versions_get_default_framings_and_holdout_groups(tmp_path, version):
    support = read_support(write_support_file(tmp_path / "file", version=version, photos=PHOTOS))
    assert support.framings == ("unseen",) * 3
    assert support.holdout_groups.tolist() == [0, 1, 2]
    assert support.extra_embeddings == {}


@pytest.mark.parametrize(
    ("entry_name", "index_fields"),
    [
        ("field.npy", {"version": 3, "field_space": "crop", "field_rows": [0, 2]}),
        ("further/0.npy", {"version": 4, "further": {"crop": [0, 2]}}),
    ],
)
def test_extra_embeddings_are_read_by_encoder_and_row(tmp_path, entry_name, index_fields):
    arrays = {entry_name: np.array([[1, 2], [3, 4]], np.float32)}
    support = read_support(
        write_support_file(tmp_path / "file", arrays, photos=FRAMED_PHOTOS, **index_fields)
    )
    assert support.framings == ("box",) * 3
    assert support.holdout_groups.tolist() == [0, 0, 1]
    assert list(support.extra_embeddings) == ["crop"]
    embeddings = {row: values.tolist() for row, values in support.extra_embeddings["crop"].items()}
    assert embeddings == {0: [1, 2], 2: [3, 4]}


@pytest.mark.parametrize(
    ("index_fields", "expected_message"),
    [
        ({"version": 99, "photos": FRAMED_PHOTOS}, "upgrade fieldshot"),
        ({"version": 1, "photos": ["a/0", "a/1", "b/0"]}, "is damaged"),
        ({"version": 3, "photos": PHOTOS, "field_space": "crop", "field_rows": [0]}, "is damaged"),
    ],
)
def test_read_support_rejects_newer_and_damaged_files(tmp_path, index_fields, expected_message):
    with pytest.raises(FieldshotError, match=expected_message):
        read_support(write_support_file(tmp_path / "file", **index_fields))
