"""Tests of reading live sources, against fake cameras on loopback."""

import functools
import http.server
import itertools
import json
import logging
import threading
import time

import pytest

import fieldshot
from benchmarks.unattended.camera import (
    DISCONNECT,
    encode_h264_parts,
    encode_mjpeg_part,
    serve_fake_camera,
)
from fieldshot.calib.synthetic_images import draw_bird
from fieldshot.runtime.stream import source
from tests.helpers import run_cli
from tests.sample_media import write_clip

WADER = "Pink Wader"
CROW = "Red-capped Crow"
VALID_PART = encode_mjpeg_part(draw_bird(WADER, 9))


def test_slow_consumer_skips_frames_and_stays_current(classifier, tmp_path):
    clip, rows = write_clip(tmp_path / "a.mp4", [WADER] * 30 + [CROW] * 30, frame_rate=30), []
    for row in classifier.watch(clip, fps=30, smooth=0):
        rows.append(row)
        time.sleep(0.3)
    assert len(rows) <= 15
    assert (rows[-1].frame, rows[-1].label) == (59, CROW)


def test_http_file_ends_and_credentials_are_redacted(support, classifier, tmp_path):
    write_clip(tmp_path / "a.mkv", [WADER] * 5)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://ranger:secret@127.0.0.1:{server.server_port}"
        arguments = ["watch", "--support", support, "--format", "jsonl", "--source"]
        result = run_cli(*arguments, f"{address}/a.mkv?key=secret")
        missing_stderr = run_cli(*arguments, f"{address}/b.mkv", status=2).stderr
        server.shutdown()
    assert json.loads(result.stdout.splitlines()[-1])["label"] == WADER
    assert "404" in missing_stderr
    assert "secret" not in result.stdout + result.stderr + missing_stderr
    with pytest.raises(fieldshot.FieldshotError, match="No such file"):
        next(classifier.watch(tmp_path / "absent.mp4"))


def test_stream_skips_truncated_frames_and_keeps_time_across_reconnects(caplog):
    caplog.set_level(logging.INFO)
    truncated_part = encode_mjpeg_part(draw_bird(CROW, 9), truncated=True)
    script = itertools.chain(
        2 * [*[VALID_PART, truncated_part] * 5, DISCONNECT], itertools.repeat(VALID_PART)
    )
    captures, start_time = [], None
    with serve_fake_camera(script, 10) as (address, _):
        for capture in source.iter_captures(address, None, 100):
            start_time = start_time or time.monotonic() - capture.media.seconds
            captures += [capture] if capture.video_frame else []
            if caplog.text.count("Reconnected") == 2 and capture.video_frame:
                assert capture.media.seconds == pytest.approx(time.monotonic() - start_time, abs=1)
                break
    assert caplog.text.count("reconnecting") == 2
    assert (
        len({capture.video_frame.to_ndarray(format="rgb24").tobytes() for capture in captures}) == 1
    )
    assert all(
        earlier.media.frame < later.media.frame for earlier, later in itertools.pairwise(captures)
    )
    assert captures[-1].media.seconds > 3


def test_frames_after_corruption_are_dropped_until_keyframe():
    birds = [draw_bird(label, 9) for label in (WADER, CROW)]
    parts = encode_h264_parts([birds[0]] * 25 + [birds[1]] * 55, rate=20)
    parts[25] = parts[25][: 188 * 4] + parts[25][188 * 8 :]
    with serve_fake_camera(parts, 60) as (address, _):
        captures = itertools.takewhile(
            lambda capture: capture.video_frame, source.iter_captures(address, None, 1000)
        )
        frame_indices = [capture.media.frame for capture in captures]
    assert min(frame_indices) < 25 < max(frame_indices)
    assert not set(frame_indices) & set(range(25, 39))


def test_reconnect_delay_doubles_up_to_maximum(monkeypatch):
    reader, delays = source._SourceReader("rtsp://127.0.0.1/fake", None), []
    reader._first_frame_time = 1.0
    monkeypatch.setattr(reader, "_read_connection", lambda: 1 / 0)
    monkeypatch.setattr(
        reader._stop_event, "wait", lambda delay: delays.append(delay) or len(delays) == 9
    )
    reader._read_with_reconnects()
    assert delays == [0.5, 1, 2, 4, 8, 16, 30, 30, 30]


def test_avfoundation_camera_uses_30_fps_and_retries_blocked_reads(tmp_path, monkeypatch):
    clip, open_container = write_clip(tmp_path / "a.mkv", [WADER] * 3), source.open_container

    class FakeCamera:
        duration = None

        def __init__(self, name, format, options, timeout):
            assert (name, format, options) == ("0", "avfoundation", {"framerate": "30"})
            self.container = open_container(str(clip))
            self.streams, self.read_counter = self.container.streams, itertools.count()

        def demux(self):
            if next(self.read_counter) < 5:
                raise BlockingIOError
            yield from self.container.demux()

        def __enter__(self):
            return self

        def __exit__(self, *_):
            self.container.close()

    monkeypatch.setattr(source, "open_container", FakeCamera)
    assert next(source.iter_captures("0", "avfoundation", 2)).video_frame.width == 256


def test_raw_mjpeg_stream_starts_without_long_probe():
    jpeg = VALID_PART[VALID_PART.index(b"\xff\xd8") : -2]
    sent_counter = itertools.count()
    with serve_fake_camera((jpeg for _ in sent_counter), 20) as (address, _):
        assert next(source.iter_captures(address, "mjpeg", 2)).video_frame
        assert next(sent_counter) < 60
