"""Tests of capture times in photos and clips, and of truncated clips."""

import struct

import av
import pytest
from PIL import ExifTags, Image

from fieldshot.runtime.base.times import parse_utc_offset
from fieldshot.runtime.media.frame import Frame
from fieldshot.runtime.media.metadata import read_metadata
from fieldshot.runtime.media.video import iter_video_frames
from tests.sample_media import write_clip, write_photo

WADER = "Pink Wader"


def build_box(box_type, content):
    return struct.pack(">I4s", 8 + len(content), box_type) + content


def build_exif_thumbnail(time):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = time
    return build_box(b"CNTH", build_box(b"CNDA", b"\xff\xd8\xff\xe1\0\0" + exif.tobytes()))


@pytest.mark.parametrize(
    ("text", "expected_offset"),
    [
        ("2026-05-01T06:00:00", None),
        ("2026-05-01", None),
        ("2026-05-01T06:00:00Z", 0),
        ("2026-05-01T06:00:00-03:30", -12_600),
        ("2026-05-01 06:00:00.5+0200", 7200),
    ],
)
def test_parse_utc_offset(text, expected_offset):
    assert parse_utc_offset(text) == expected_offset


def test_exif_hour_24_is_hour_0_of_same_date(tmp_path):
    with Image.open(write_photo(tmp_path / "1.JPG", WADER, "2026:05:01 24:10:05")) as image:
        assert read_metadata(image).time == "2026-05-01T00:10:05"


@pytest.mark.parametrize("creation_time", ["2026-05-01T06:00:00Z", "1970-01-01T00:00:00Z"])
@pytest.mark.parametrize(
    ("user_data", "expected_time"),
    [
        (build_box(b"date", b"2026-05-01T08:00:00+0200"), "2026-05-01T08:00:00+02:00"),
        (
            build_box(b"XMP_", b"<exif:DateTimeOriginal>2026-05-01T08:00:00<"),
            "2026-05-01T08:00:00",
        ),
        (build_exif_thumbnail("2026:05:01 08:00:00"), "2026-05-01T08:00:00"),
    ],
    ids=["date", "xmp", "exif"],
)
def test_clip_time_prefers_date_time_original(tmp_path, creation_time, user_data, expected_time):
    clip = write_clip(tmp_path / "a.mp4", [WADER], tags={"creation_time": creation_time})
    # The `moov` box is the last, so it can grow without moving the frames.
    content = clip.read_bytes()
    movie_offset = content.rindex(b"moov") - 4
    movie = build_box(b"moov", content[movie_offset + 8 :] + build_box(b"udta", user_data))
    clip.write_bytes(content[:movie_offset] + movie)
    assert next(iter_video_frames(str(clip), 1)).media.time == expected_time


@pytest.mark.parametrize(
    ("name", "codec"), [("a.avi", "mpeg4"), ("a.mkv", "mpeg4"), ("a.asf", "wmv2")]
)
def test_clip_that_lacks_less_than_one_second_is_truncated(tmp_path, name, codec):
    clip = write_clip(tmp_path / name, [WADER, "Blue Longtail"] * 10, frame_rate=30, codec=codec)
    assert {type(frame) for frame in iter_video_frames(str(clip), 2)} == {Frame}
    with av.open(str(clip)) as container:
        cut_offset = list(container.demux())[13].pos
    clip.write_bytes(clip.read_bytes()[:cut_offset])
    first, *_, last = iter_video_frames(str(clip), 2)
    assert isinstance(first, Frame) and "truncated" in last.error


def test_avi_that_lacks_only_its_index_is_complete(tmp_path):
    clip = write_clip(tmp_path / "a.avi", [WADER] * 10)
    clip.write_bytes(clip.read_bytes().rpartition(b"idx1")[0])
    assert {type(frame) for frame in iter_video_frames(str(clip), 2)} == {Frame}
