"""Tests of video decoding, frame sampling and start times."""

import os
from datetime import datetime

import av
import numpy as np
import pytest

from fieldshot.calib.synthetic_images import draw_bird
from fieldshot.runtime.media.frame import Frame
from fieldshot.runtime.media.video import VideoDecoder, iter_video_frames
from tests.helpers import SHARED_DIRECTORY, requires_shared_data, run_classify, run_cli
from tests.sample_media import write_clip, write_photo

WADER = "Pink Wader"
CROW = "Red-capped Crow"


@pytest.mark.parametrize(("name", "codec"), [("a.MP4", "libx264"), ("a.avi", "mpeg4")])
def test_frames_are_sampled_at_fps(classifier, tmp_path, name, codec):
    clip = write_clip(tmp_path / name, [WADER] * 10 + [CROW] * 10, codec=codec)
    rows = list(classifier.classify(clip, fps=2, smooth=0))
    assert [(row.frame, row.seconds, row.label) for row in rows] == [
        (0, 0, WADER),
        (5, 0.5, WADER),
        (10, 1, CROW),
        (15, 1.5, CROW),
    ]
    assert name == "a.avi" or rows[2].time == "2026-05-01T06:00:01"


def test_smoothing_suppresses_outlier_frame_and_resets_between_videos(classifier, tmp_path):
    first = write_clip(tmp_path / "a.mp4", [WADER, WADER, CROW, WADER, WADER], frame_rate=2)
    second = write_clip(tmp_path / "b.mp4", [CROW], frame_rate=2)
    assert [row.label for row in classifier.classify([first, second])] == [WADER] * 5 + [CROW]


def test_rotated_video_is_decoded_upright(classifier, tmp_path):
    clips = [write_clip(tmp_path / f"{angle}.mov", [WADER], rotation=angle) for angle in (0, 90)]

    upright, rotated = (
        next(iter_video_frames(str(clip), 1)).crop_box(None, 224).astype(int) for clip in clips
    )
    assert abs(upright - rotated).mean() < 4


def test_videos_in_directory_require_video_option(support, query):
    write_clip(query / "clip.mkv", [WADER] * 5)
    assert "skipping 1 video" in run_cli("classify", "--support", support, "--query", query).stderr
    assert len(run_classify(support, query, "--video")) == 9


def test_corrupt_videos_and_playlists_get_error_rows(classifier, tmp_path):
    content = write_clip(tmp_path / "whole.mp4", [WADER, CROW] * 20).read_bytes()
    (tmp_path / "cut.mp4").write_bytes(content[: len(content) // 2])
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile whole.mp4\n")
    (tmp_path / "empty.mp4").touch()
    rows = list(classifier.classify(tmp_path / f"{name}.mp4" for name in ("cut", "list", "empty")))
    assert [bool(row.error) for row in rows] == [True] * 3


@requires_shared_data
def test_real_videos_skip_corrupt_frames_and_ignore_unset_clock(caplog):
    directory = SHARED_DIRECTORY / "cards" / "video"
    frames = list(iter_video_frames(str(directory / "bad-first-frames.AVI"), 1000))
    assert [frame.media.frame for frame in frames] == list(range(3, 30))
    assert "3 of the 30 frames" in caplog.text
    for clip in directory.iterdir():
        assert all(
            isinstance(frame, Frame) and not frame.media.time
            for frame in iter_video_frames(str(clip), 0.1)
        )


def test_longer_audio_and_non_utf8_tag_are_not_errors(tmp_path):
    with av.open(str(path := tmp_path / "a.wmv"), "w") as container:
        container.metadata["title"] = "a clip"
        video, audio = container.add_stream("wmv2", 5), container.add_stream("wmav2", 8000)
        video.codec_context.width = video.codec_context.height = 64
        audio.codec_context.bit_rate = 32000
        silence = av.AudioFrame.from_ndarray(np.zeros((2, 48000), np.float32), "fltp", "stereo")
        silence.sample_rate, silence.pts = 8000, 0
        container.mux([packet for _ in range(5) for packet in video.encode(av.VideoFrame(64, 64))])
        container.mux([*video.encode(), *audio.encode(silence), *audio.encode()])
    tagged_clip = write_clip(tmp_path / "b.avi", [WADER] * 5, frame_rate=5, tags={"title": "cafXX"})
    tagged_clip.write_bytes(tagged_clip.read_bytes().replace(b"cafXX", b"caf\xe9\xff"))
    for clip in (path, tagged_clip):
        assert [type(frame) for frame in iter_video_frames(str(clip), 5)] == [Frame] * 5


def test_truncated_video_yields_frames_then_error(tmp_path):
    clip = write_clip(tmp_path / "a.wmv", [WADER, CROW] * 30, codec="wmv2")
    content = clip.read_bytes()
    clip.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    first, *_, last = iter_video_frames(str(clip), 1)
    assert isinstance(first, Frame) and "truncated" in last.error


@pytest.mark.parametrize(
    ("photo_time", "expected_time"),
    [
        ("2026:05:01 05:58:00", "2026-05-01T06:00:00"),
        ("2026:05:01 05:58:00+10:00", "2026-05-01T06:00:00+10:00"),
        ("2026:05:01 15:58:00+10:00", "2026-05-01T16:00:00+10:00"),
        ("2026:04:20 09:00:00-05:00", "2026-05-01T01:00:00-05:00"),
    ],
)
def test_clip_time_follows_clock_of_nearest_photo(tmp_path, photo_time, expected_time):
    write_photo(tmp_path / "IMG_0001.JPG", WADER, "2020:01:01 00:00:00+03:00")
    write_photo(tmp_path / "IMG_0011.JPG", WADER, photo_time)
    clip = write_clip(tmp_path / "MVI_0012.MP4", [WADER])
    assert next(iter_video_frames(str(clip), 1)).media.time == expected_time


def test_clip_time_zone_is_inferred_from_mtimes(tmp_path):
    photo = write_photo(tmp_path / "1.JPG", WADER, "2026:04:29 12:34:56")
    clip = write_clip(tmp_path / "2.MP4", [WADER])
    for path, mtime in ((photo, "2026-04-29T12:34:58"), (clip, "2026-05-01T15:30:04")):
        os.utime(path, (0, datetime.fromisoformat(f"{mtime}+02:00").timestamp()))
    assert next(iter_video_frames(str(clip), 1)).media.time == "2026-05-01T15:30:00"


@pytest.mark.parametrize(
    ("codec", "options", "max_decode_count"),
    [
        ("mjpeg", {}, 10),
        ("libx264", {"g": "10", "bf": "0", "sc_threshold": "0"}, 40),
        ("libx264", {"g": "10", "bf": "2"}, 101),
        ("libx264", {"g": "10", "bf": "0", "intra-refresh": "1"}, 101),
    ],
)
def test_skipping_unselected_packets_preserves_selected_frames(
    tmp_path, monkeypatch, codec, options, max_decode_count
):
    pixels = np.asarray(draw_bird(WADER, 0).resize((64, 64)))
    with av.open(path := str(tmp_path / "a.mov"), "w") as container:
        stream = container.add_stream(codec, 10, options, width=64, height=64, pix_fmt="yuvj420p")
        for shift in range(100):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(pixels, shift, 1))))
        container.mux(stream.encode())
    all_frames, decode_calls, decode_packet = (
        list(iter_video_frames(path, 10)),
        [],
        VideoDecoder.decode_packet,
    )
    monkeypatch.setattr(
        VideoDecoder,
        "decode_packet",
        lambda *arguments: decode_calls.append(1) or decode_packet(*arguments),
    )
    sampled_frames = list(iter_video_frames(path, 0.45))
    assert [frame.media.frame for frame in sampled_frames] == [0, 23, 45, 67, 89] and len(
        decode_calls
    ) <= max_decode_count
    for frame in sampled_frames:
        assert frame.media == all_frames[frame.media.frame].media
        assert (frame.crop_box(None, 64) == all_frames[frame.media.frame].crop_box(None, 64)).all()
