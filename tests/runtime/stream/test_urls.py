"""Tests that no part of a URL that may hold a password is shown."""

import pytest

from fieldshot import FieldshotError
from fieldshot.runtime.stream.urls import redact_source, validate_source


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("rtsp://admin:secret@camera:554/stream", "rtsp://camera:554"),
        ("rtsp://admin:sec@ret@camera/stream", "rtsp://camera"),
        ("rtsp://camera/user=admin_password=secret_channel=1", "rtsp://camera"),
        ("rtsps://[::1]:7441/secret?enableSrtp", "rtsps://[::1]:7441"),
        ("http://camera/?pwd=secret", "http://camera"),
        ("http://camera?pwd=secret", "http://camera"),
        ("http://camera#secret", "http://camera"),
        ("async:http://admin:secret@camera/", "async:http://camera"),
        ("rtsp://admin:sec/ret@camera/stream", "rtsp://..."),
        ("rtsp://admin:123/456@camera/stream", "rtsp://..."),
        ("rtsp://admin:s@ec?ret@camera/stream", "rtsp://..."),
        ("rtsp://camera/password=sec@ret", "rtsp://..."),
        ("rtsp://admin:secret/stream", "rtsp://..."),
        ("rtmp://camera token=secret", "rtmp://..."),
        (" rtsp://camera/secret", "the source"),
        ("rtsp:/camera/secret", "the source"),
        ("admin:secret@camera/stream", "the source"),
        ("camera/video?pwd=secret", "the source"),
        ("/dev/video0", "/dev/video0"),
        ("video=USB Camera", "video=USB Camera"),
        ("clips/a@b.mp4", "clips/a@b.mp4"),
    ],
)
def test_redact_source_keeps_only_scheme_host_and_port(source, expected):
    assert redact_source(source) == expected


def test_unescaped_delimiter_in_password_is_rejected_without_showing_it():
    with pytest.raises(FieldshotError, match=r"^cannot read rtsp://\.\.\.: .*%2F"):
        validate_source("rtsp://admin:sec/ret@camera/stream")
    validate_source("rtsp://admin:sec%2Fret@camera/stream")
    validate_source("rtsp://camera:554/password=sec@ret")
