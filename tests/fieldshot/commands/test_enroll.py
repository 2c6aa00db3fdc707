"""Tests of `fieldshot enroll` and of the support files that it writes."""

import io
import json
import shutil
import zipfile

import pytest
from PIL import Image

from tests.helpers import is_correct, run_classify, run_cli, run_failing_cli


@pytest.fixture
def support_file(support, tmp_path):
    """Return the path of a support file that is enrolled from the directory `support`."""
    run_cli("enroll", "--support", support, "--out", tmp_path / "birds.fieldshot")
    return tmp_path / "birds.fieldshot"


def update_manifest(path, **changes):
    """Overwrite the keys `changes` in the support.json of the support file at `path`."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["support.json"] = json.dumps({**json.loads(members["support.json"]), **changes})
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def test_support_file_works_without_source_photos(support_file, support, query):
    expected = run_classify(support, query)
    shutil.rmtree(support)
    assert run_classify(support_file, query, "--no-cache") == expected
    assert (
        json.loads(run_cli("info", "--support", support_file, "--json").stdout)["support"][
            "classes"
        ]
        == 4
    )


def test_support_file_from_another_model_is_reembedded(support_file, query, tmp_path):
    expected = run_classify(support_file, query)
    update_manifest(support_file, space="another")
    rows = run_classify(support_file, query)
    assert all(map(is_correct, rows))
    assert rows != expected
    run_cli("enroll", "--support", support_file, "--out", tmp_path / "new")
    assert run_classify(tmp_path / "new", query) == rows
    with zipfile.ZipFile(support_file) as old, zipfile.ZipFile(tmp_path / "new") as new:
        assert old.read("crops/000007.jpg") == new.read("crops/000007.jpg")


def test_stored_crops_have_no_metadata(support, tmp_path):
    photo = support / "Pink Wader" / "pink-wader-0.jpg"
    exif = Image.Exif()
    exif[0x010E] = "secret nest"
    exif.get_ifd(0x8825)[2] = (51.0, 30.0, 0.0)
    Image.open(io.BytesIO(photo.read_bytes())).save(photo, exif=exif, comment="secret nest")
    run_cli("enroll", "--support", support, "--out", tmp_path / "out")
    content = (tmp_path / "out").read_bytes()
    assert not [word for word in (b"secret nest", b"Exif\0", bytes(tmp_path)) if word in content]


def test_failed_enrollment_preserves_existing_file(support_file, support):
    original_content = support_file.read_bytes()
    arguments = ["enroll", "--support", support, "--out", support_file]
    assert "already exists" in run_failing_cli(*arguments)
    (support / "Pink Wader" / "bad.jpg").write_text("x")
    assert "bad.jpg" in run_failing_cli(*arguments, "--overwrite")
    assert support_file.read_bytes() == original_content
    assert not list(support_file.parent.glob(".*"))


def test_corrupt_and_newer_support_files_are_rejected(support_file, query):
    arguments = ["classify", "--support", support_file, "--query", query]
    valid_content = support_file.read_bytes()
    for content in (
        valid_content[:-500],
        valid_content[:-9000] + bytes(50) + valid_content[-8950:],
    ):
        support_file.write_bytes(content)
        assert "damaged" in run_failing_cli(*arguments)
    support_file.write_bytes(valid_content)
    update_manifest(support_file, version=99)
    assert "upgrade fieldshot" in run_failing_cli(*arguments)


def test_enroll_adds_and_removes_photos_and_classes(support, query, tmp_path):
    expected = run_classify(support, query)
    (tmp_path / "new").mkdir()
    (support / "Yellow Duckling").rename(tmp_path / "new" / "Yellow Duckling")
    shutil.copytree(query, support / "Mistake")
    shutil.copy(query / "pink-wader-3.jpg", support / "Blue Longtail" / "wrong.jpg")
    support_file = tmp_path / "set"
    run_cli("enroll", "--support", support, "--out", support_file)
    shutil.rmtree(support)
    update_arguments = ["enroll", "--support", support_file, "--out", support_file, "--overwrite"]
    assert "cannot remove Dodo" in run_failing_cli(*update_arguments, "--remove", "Dodo")
    removals = ["--remove", "Mistake", "--remove", "Blue Longtail/wrong.jpg"]
    run_cli(*update_arguments, "--add", tmp_path / "new", *removals)
    assert run_classify(support_file, query) == expected
    run_cli(*update_arguments, "--add", tmp_path / "new")
    names = json.loads(run_cli("info", "--support", support_file, "--json").stdout)["support"][
        "names"
    ]
    # Adding the same photos again changes nothing.
    assert len(names) == len(set(names)) == 12


def test_review_reports_mislabelled_duplicate_and_single_photos(support, query, tmp_path):
    shutil.copy(query / "pink-wader-3.jpg", support / "Blue Longtail" / "wrong.jpg")
    shutil.copy(support / "Pink Wader" / "pink-wader-0.jpg", support / "Pink Wader" / "z.jpg")
    for photo in sorted((support / "Yellow Duckling").iterdir())[1:]:
        photo.unlink()
    arguments = ["enroll", "--support", support, "--out", tmp_path / "set", "--overwrite"]
    review = json.loads(run_cli(*arguments, "--json").stdout)
    assert review["mislabelled"] == [["Blue Longtail/wrong.jpg", "Pink Wader"]]
    assert ["Pink Wader/z.jpg", "Pink Wader/pink-wader-0.jpg"] in review["duplicates"]
    assert review["confused"][0][:2] == ["Blue Longtail", "Pink Wader"]
    # Drawings can be near-copies, so another class may have only one distinct photo too.
    single_photo_labels = {
        entry["label"] for entry in review["classes"] if entry["accuracy"] is None
    }
    assert "Yellow Duckling" in single_photo_labels
    assert set(review["add_to"][: len(single_photo_labels)]) == single_photo_labels
    assert review["classes"][3] == {"label": "Yellow Duckling", "photos": 1, "accuracy": None}
    assert "wrong.jpg looks like Pink Wader" in run_cli(*arguments).stdout


def test_negative_examples_are_stored_and_lower_known(support, query, tmp_path):
    (support / "Yellow Duckling").rename(tmp_path / "other")
    run_cli(
        "enroll", "--support", support, "--other", tmp_path / "other", "--out", tmp_path / "set"
    )
    rows = run_classify(tmp_path / "set", query)
    assert rows == run_classify(support, query, "--other", tmp_path / "other")
    assert all(map(is_correct, rows[:6]))
    for row, baseline_row in zip(rows[6:], run_classify(support, query)[6:], strict=True):
        assert row["known"] < min(0.05, baseline_row["known"])
