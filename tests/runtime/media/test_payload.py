"""Payload digests: equal after tags are written, and different for other image or video data."""

import hashlib
import io
import random
import shutil
import subprocess

import pytest

from fieldshot.calib.synthetic_images import draw_bird
from fieldshot.runtime.media import payload
from fieldshot.runtime.media.payload import hash_content_and_payload
from tests.helpers import SHARED_DIRECTORY, requires_exiftool, requires_shared_data
from tests.sample_media import write_clip, write_raw

EXTENSIONS = ["jpg", "png", "webp", "tif", "avif", "dng", "mp4", "mov"]


def write_sample(path, label):
    if path.suffix == ".dng":
        return write_raw(path, label)
    if path.suffix in (".mp4", ".mov"):
        return write_clip(path, [label] * 2)
    draw_bird(label, 0).resize((64, 64)).save(path)
    return path


def hash_bytes(content):
    return hash_content_and_payload(io.BytesIO(content))


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """The bytes of a file in each format, by extension."""
    directory = tmp_path_factory.mktemp("samples")
    paths = [write_sample(directory / f"a.{extension}", "Pink Wader") for extension in EXTENSIONS]
    return {path.suffix[1:]: path.read_bytes() for path in paths}


def assert_tagging_keeps_payloads(directory):
    before = {path: hash_bytes(path.read_bytes()) for path in directory.iterdir()}
    tags = ["-XMP:Subject=elk", "-Artist=A person", "-AllDates=2020:01:02 03:04:05"]
    subprocess.run(["exiftool", "-q", "-m", "-overwrite_original", *tags, directory], check=True)
    for path, expected in before.items():
        digests = hash_bytes(path.read_bytes())
        assert digests.content == hashlib.sha256(path.read_bytes()).digest() != expected.content
        assert digests.payload == expected.payload, path.name


@requires_exiftool
def test_tagging_keeps_payload_digest(samples, tmp_path):
    for extension, content in samples.items():
        (tmp_path / f"a.{extension}").write_bytes(content)
    assert_tagging_keeps_payloads(tmp_path)


@requires_exiftool
@requires_shared_data
def test_tagging_keeps_payload_digest_of_camera_files(tmp_path):
    for name in ("heic/arrow.heic", "misc/sugarshack.mpo", "trailcam/20210531082538-RCNX0031.JPG"):
        shutil.copyfile(path := SHARED_DIRECTORY / "formats" / name, tmp_path / path.name)
    assert_tagging_keeps_payloads(tmp_path)


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_other_image_has_other_payload_digest(extension, samples, tmp_path):
    other = write_sample(tmp_path / f"b.{extension}", "Blue Longtail").read_bytes()
    assert hash_bytes(other).payload != hash_bytes(samples[extension]).payload


@pytest.mark.parametrize("block_bytes", [1, 2, 7, 1 << 20])
def test_jpeg_payload_ends_at_end_marker(block_bytes, samples, monkeypatch):
    content = samples["jpg"]
    expected = hash_bytes(content).payload
    monkeypatch.setattr(payload, "_BLOCK_BYTES", block_bytes)
    assert hash_bytes(content + b"a trailer").payload == expected
    assert hash_bytes(content[:-3] + bytes([content[-3] ^ 1]) + content[-2:]).payload != expected


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_corrupt_file_is_hashed_whole(extension, samples):
    rng = random.Random(0)
    for _ in range(100):
        content = bytearray(samples[extension][: rng.choice([20, 300, 5000])])
        for _ in range(4):
            content[rng.randrange(min(len(content), 400))] = rng.choice([0, 1, 255])
        assert hash_bytes(content).content == hashlib.sha256(content).digest()
