"""Tests that copies in class directories have GPS tags only on request."""

import struct
import subprocess
from pathlib import Path

import av
import pillow_heif
import pytest
from PIL import Image, PngImagePlugin

from fieldshot.outputs.class_directories import ClassDirectoryWriter
from fieldshot.runtime.media.metadata import read_metadata
from fieldshot.runtime.types import Prediction
from tests.helpers import requires_exiftool, run_cli
from tests.sample_media import write_clip, write_photo, write_raw

CAPTURE_TIME = "2026:05:01 06:00:00"


def copy_file(source, label="Heron", gps=False):
    directory = source.parent / "sorted"
    with ClassDirectoryWriter(directory, [source.parent], [], link=False, gps=gps) as writer:
        writer.add_file([Prediction(str(source), label, status="named")])
    return directory / label / source.name


def run_exiftool(*arguments):
    return subprocess.check_output(["exiftool", "-q", "-m", *arguments], text=True)


def decode_pixels(path):
    if path.suffix in (".mp4", ".mov"):
        with av.open(str(path)) as container:
            return [frame.to_ndarray().tobytes() for frame in container.decode(video=0)]
    with Image.open(path) as image:
        return image.tobytes()


@requires_exiftool
@pytest.mark.parametrize("extension", ["jpg", "png", "webp", "tif", "heic", "dng"])
def test_photo_copy_loses_only_gps_tags(tmp_path, extension):
    pillow_heif.register_heif_opener()
    source = tmp_path / f"a.{extension}"
    if extension == "dng":
        write_raw(source, "Pink Wader")
    else:
        Image.effect_noise((64, 64), 50).convert("RGB").save(source)
    tags = ["-EXIF:GPSLatitude=33.86", "-XMP:GPSLongitude=151.2", "-XMP:Rating=4", "-EXIF:ISO=200"]
    run_exiftool("-overwrite_original", *tags, source)
    original = source.read_bytes()
    copy = copy_file(source)
    output = run_exiftool("-a", "-s3", "-gps*", "-Rating", "-ISO", copy)
    assert output.split() == ["4", "200"]
    assert source.read_bytes() == original
    if extension != "dng":
        assert decode_pixels(copy) == decode_pixels(source)


@requires_exiftool
@pytest.mark.parametrize("extension", ["mp4", "mov"])
def test_video_copy_loses_position(tmp_path, extension):
    source = tmp_path / f"a.{extension}"
    write_clip(source, ["Pink Wader"] * 2, tags={"location": "-33.8600+151.2000/"})
    tags = ["-Keys:GPSCoordinates=-33.86, 151.2", "-XMP:GPSLongitude=151.2"]
    run_exiftool("-overwrite_original", *tags, source)
    copy = copy_file(source)
    assert "151" not in run_exiftool("-a", "-s3", "-n", "-gps*", "-location*", copy)
    assert decode_pixels(copy) == decode_pixels(source)


def test_compressed_png_text_with_position_is_erased(tmp_path):
    chunks = PngImagePlugin.PngInfo()
    xmp = '<rdf:RDF><rdf:Description exif:GPSLatitude="33,51S"/></rdf:RDF>'
    chunks.add_itxt("XML:com.adobe.xmp", xmp, zip=True)
    chunks.add_text("Title", "Heron", zip=True)
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png", pnginfo=chunks)
    with Image.open(copy_file(tmp_path / "a.png")) as image:
        assert image.text == {"Title": "Heron"}


def test_sorting_again_replaces_copy_when_gps_or_label_changes(tmp_path):
    source = write_photo(tmp_path / "a.jpg", "Pink Wader", CAPTURE_TIME, with_gps=True)
    latitude_bytes = struct.pack(">6I", 33, 1, 51, 1, 36, 1)
    for label, gps in [("A", True), ("A", False), ("A", False), ("B", False), ("B", True)]:
        copy = copy_file(source, label, gps)
        assert list(tmp_path.glob("sorted/*/*")) == [copy]
        assert (latitude_bytes in copy.read_bytes()) == gps
    assert copy.read_bytes() == source.read_bytes()
    copy.write_bytes(b"edited by the user")
    copy_file(source, "B")
    assert copy.read_bytes() == b"edited by the user"


def test_unsupported_format_is_copied_with_warning(tmp_path, caplog):
    source = write_clip(tmp_path / "a.avi", ["Pink Wader"])
    assert copy_file(source).read_bytes() == source.read_bytes()
    assert "with any GPS tags that they have" in caplog.text and "a.avi" in caplog.text


@pytest.mark.parametrize("out", [None, "rows.csv"])
def test_classifier_copies_have_position_only_with_gps(classifier, tmp_path, out):
    source = write_photo(tmp_path / "card" / "a.jpg", "Pink Wader", CAPTURE_TIME, with_gps=True)
    for gps, expected in ((False, None), (True, (-33.86, 151.2))):
        options = {"copy_to": tmp_path / "sorted", "gps": gps, "overwrite": True}
        classifier.write(source, out and tmp_path / out, **options)
        with Image.open(tmp_path / "sorted" / "Pink Wader" / "a.jpg") as image:
            metadata = read_metadata(image)
        assert (metadata.time, metadata.position) == ("2026-05-01T06:00:00", expected)


def test_project_copies_have_position_only_with_gps_option(project):
    for options, expected in (([], None), (["--gps"], (-33.86, 151.2)), ([], None)):
        run_cli("classify", "--project", project.path, "--copy-to", "sorted", *options)
        with Image.open(next(Path("sorted").rglob("5.JPG"))) as image:
            assert read_metadata(image).position == expected
