"""Tests of XMP sidecars, which exiftool reads and validates."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

import fieldshot
from fieldshot.outputs.xmp import write_sidecars
from fieldshot.runtime.types import Prediction
from tests.sample_media import write_clip, write_photo, write_raw

pytestmark = pytest.mark.skipif(not shutil.which("exiftool"), reason="exiftool is not on the PATH")


def read_tags(path):
    (tags,) = json.loads(subprocess.check_output(["exiftool", "-json", "-validate", "-all", path]))
    assert tags["Validate"] == "OK"
    return tags


def test_sidecars_have_keywords_and_photos_are_unchanged(project):
    photo_contents = {path: path.read_bytes() for path in Path("season").rglob("*.JPG")}
    project.label({"5.JPG": "<Héron> & a|b", "6.JPG": "(no animal)"})
    project.write(format="xmp")
    tags = read_tags("season/camB/5.JPG.xmp")
    assert tags["Subject"] == "<Héron> & a-b"
    assert tags["HierarchicalSubject"] == [
        "fieldshot|Species|<Héron> & a-b",
        "fieldshot|Status|verified",
    ]
    assert read_tags("season/camB/6.JPG.xmp")["TagsList"][0] == "fieldshot/Other/no animal"
    assert {path: path.read_bytes() for path in photo_contents} == photo_contents
    project.write("sidecars", format="xmp", short_names=True)
    assert read_tags("sidecars/camB/7.xmp")["Subject"] == "Blue Longtail"


def test_sidecar_update_preserves_user_tags(project):
    sidecar = "season/camB/5.xmp"
    user_tags = ["-Rating=4", "-Subject=Blue Longtail", "-HierarchicalSubject=Trips|May"]
    subprocess.run(["exiftool", "-q", *user_tags, sidecar], check=True)
    for label in ("Blue Longtail", "Heron", "Egret"):
        project.label({"5.JPG": label})
        project.write(format="xmp")
        subprocess.run(["exiftool", "-q", "-overwrite_original", "-Label=Red", sidecar], check=True)
    tags = read_tags(sidecar)
    assert (tags["Rating"], tags["Subject"]) == (4, ["Blue Longtail", "Egret"])
    assert sorted(tags["HierarchicalSubject"]) == [
        "Blue Longtail",
        "Trips|May",
        "fieldshot|Species|Egret",
        "fieldshot|Status|verified",
        "fieldshot|Taxon source|matched",
        "fieldshot|Taxon|Aves|Pelecaniformes|Ardeidae",
    ]
    assert not Path("season/camB/5.JPG.xmp").exists()


def test_malformed_sidecar_is_not_overwritten(project):
    Path("season/camB/5.JPG.xmp").write_text("<half")
    with pytest.raises(fieldshot.FieldshotError, match=r"6 photo.s. have their sidecars"):
        project.write(format="xmp")
    assert Path("season/camB/5.JPG.xmp").read_text() == "<half"


def write_tags(path, *tags):
    subprocess.run(["exiftool", "-q", "-overwrite_original", *tags, path], check=True)


def write_sidecar(photo, label, output_directory=None, verified=False):
    row = Prediction(str(photo), label, status="named", verified=verified)
    write_sidecars([row], [photo.parent], output_directory, short_names=False)
    return (output_directory or photo.parent) / f"{photo.name}.xmp"


def list_user_keywords(tags, field):
    return [keyword for keyword in tags[field] if not keyword.startswith("fieldshot")]


def test_user_keywords_are_copied_into_both_hierarchies(tmp_path):
    keywords = ["-Subject=holiday", "-Subject=May", "-Subject=AC/DC", "-TagsList=Trips/May"]
    write_tags(tmp_path / "a.jpg.xmp", *keywords)
    sidecar = write_sidecar(tmp_path / "a.jpg", "Heron")
    content, tags = sidecar.read_bytes(), read_tags(sidecar)
    assert list_user_keywords(tags, "HierarchicalSubject") == ["Trips|May", "holiday", "AC/DC"]
    assert list_user_keywords(tags, "TagsList") == ["Trips/May", "holiday", "AC/DC"]
    assert write_sidecar(tmp_path / "a.jpg", "Heron").read_bytes() == content


def test_update_after_darktable_rewrite_restores_no_stale_keyword(tmp_path):
    write_tags(tmp_path / "a.jpg.xmp", "-Subject=holiday", "-Subject=deleted")
    sidecar = write_sidecar(tmp_path / "a.jpg", "Heron")
    # darktable flattens every level, and does not update digiKam's field.
    levels = ["holiday", "fieldshot", "Species", "Heron", "Status", "unverified"]
    write_tags(sidecar, "-HierarchicalSubject-=deleted", *(f"-Subject={name}" for name in levels))
    tags = read_tags(write_sidecar(tmp_path / "a.jpg", "Egret", verified=True))
    assert tags["Subject"] == ["holiday", "Egret"]
    assert list_user_keywords(tags, "HierarchicalSubject") == ["holiday"]


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.dng", "a.mp4"])
def test_new_sidecar_starts_from_embedded_xmp(tmp_path, name):
    photo = tmp_path / name
    if name == "a.mp4":
        write_clip(photo, ["Pink Wader"])
    else:
        (write_raw if name == "a.dng" else write_photo)(photo, "Pink Wader")
    write_tags(photo, "-XMP:Rating=4", "-XMP:Label=Red", "-XMP:Subject=holiday")
    tags = read_tags(write_sidecar(photo, "Heron"))
    assert (tags["Rating"], tags["Label"], tags["Subject"]) == (4, "Red", ["holiday", "Heron"])
    assert list_user_keywords(tags, "HierarchicalSubject") == ["holiday"]


def test_sidecar_without_user_data_gets_iptc_keywords_and_exif_rating(tmp_path):
    photo = write_photo(tmp_path / "a.jpg", "Pink Wader")
    write_sidecar(photo, "Heron")
    write_tags(photo, "-IPTC:Keywords=été", "-EXIF:Rating=3")
    tags = read_tags(write_sidecar(photo, "Egret"))
    assert (tags["Rating"], tags["Subject"]) == (3, ["été", "Egret"])


def test_sidecar_in_output_directory_omits_embedded_position(tmp_path):
    photo = write_photo(tmp_path / "card" / "a.jpg", "Pink Wader")
    write_tags(photo, "-XMP:GPSLatitude=-33.86", "-XMP:Rating=4")
    tags = read_tags(write_sidecar(photo, "Heron", tmp_path / "sidecars"))
    assert tags["Rating"] == 4 and "GPSLatitude" not in tags


def test_comma_is_substituted_only_in_lightroom_hierarchy(tmp_path):
    tags = read_tags(write_sidecar(tmp_path / "a.jpg", "Ostrich, Common"))
    assert tags["HierarchicalSubject"][0] == "fieldshot|Species|Ostrich\u201a Common"
    assert tags["TagsList"][0] == "fieldshot/Species/Ostrich, Common"
    assert tags["Subject"] == "Ostrich, Common"
