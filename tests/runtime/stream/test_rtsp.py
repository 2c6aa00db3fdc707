"""Tests of passwords, timeouts and certificates, against a fake RTSP camera on loopback."""

import base64
import itertools
import re
import shutil
import socketserver
import ssl
import struct
import subprocess
import threading
import time
from contextlib import closing, contextmanager, suppress

import av
import pytest

from fieldshot import FieldshotError
from fieldshot.runtime.stream import source

CREDENTIALS = "admin:sec%2Fret"
AUTHORIZATION = base64.b64encode(b"admin:sec/ret").decode()
SESSION_DESCRIPTION = (
    "v=0\r\ns=camera\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"
    "m=audio 0 RTP/AVP 0\r\na=control:audio\r\n"
)
FRAME_RATE = 50
requires_openssl = pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")


def encode_keyframe():
    """Return the NAL units of a small H.264 keyframe."""
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height, encoder.pix_fmt = 32, 32, "yuv420p"
    (packet,) = encoder.encode(av.VideoFrame(32, 32, "yuv420p")) + encoder.encode(None)
    return re.split(b"\0?\0\0\1", bytes(packet))[1:]


class CameraHandler(socketserver.StreamRequestHandler):
    """An RTSP session that requires a password, and interleaves video and audio over TCP."""

    def handle(self):
        with suppress(OSError):
            while request := b"".join(itertools.takewhile(bytes.strip, self.rfile)).decode():
                self.send_response(request)
                if request.startswith("PLAY"):
                    self.send_media()

    def send_response(self, request):
        status = "200 OK" if AUTHORIZATION in request else "401 Unauthorized"
        body = SESSION_DESCRIPTION if request.startswith("DESCRIBE") else ""
        headers = re.findall(r"(?:CSeq|Transport): [^\r]+", request)
        headers += ['WWW-Authenticate: Basic realm="camera"', f"Content-Length: {len(body)}"]
        self.wfile.write("\r\n".join([f"RTSP/1.0 {status}", *headers, "", body]).encode())

    def send_media(self):
        units, sequence_numbers = encode_keyframe(), itertools.count()
        for index in itertools.count():
            for unit in units if index < self.server.frame_count else self.server.later_units:
                marker = 128 * (unit is units[-1] or index >= self.server.frame_count)
                self.send_packet(0, 96 | marker, next(sequence_numbers), index * 1800, unit)
            self.send_packet(2, 0, index, index * 160, bytes(160))
            time.sleep(1 / FRAME_RATE)

    def send_packet(self, channel, payload_type, sequence_number, timestamp, payload):
        packet = struct.pack(">BBHII", 128, payload_type, sequence_number, timestamp, 1) + payload
        self.wfile.write(struct.pack(">cBH", b"$", channel, len(packet)) + packet)


@contextmanager
def serve_rtsp_camera(frame_count=10**6, later_units=(), certificate=None):
    """Yield the address of a camera that sends `frame_count` frames on each connection.

    After those it sends audio, with the NAL units `later_units` in place of each frame.
    """
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), CameraHandler) as server:
        server.daemon_threads = True
        server.frame_count, server.later_units = frame_count, later_units
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def create_certificate(path, *options):
    """Write a certificate that does not name loopback. It is self-signed by default."""
    command = ["openssl", "req", "-x509", "-nodes", "-subj", f"/CN={path.stem}", "-out", path]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    command += ["-keyout", path.with_suffix(".key"), *options]
    subprocess.run(command, check=True, capture_output=True)
    return path


def read_first_capture(url, ca_file=None):
    with closing(source.iter_captures(url, None, 100, ca_file)) as captures:
        return next(captures)


def test_wrong_password_is_reported_without_url_path():
    with serve_rtsp_camera() as address, pytest.raises(FieldshotError) as error:
        read_first_capture(f"rtsp://admin:wrong@{address}/password=secret")
    assert str(error.value).startswith(f"cannot read rtsp://{address}: Server returned 401")


@pytest.mark.parametrize(
    ("timeout_name", "later_units", "reason"),
    [
        ("_READ_TIMEOUT_SECONDS", [], "no video"),
        ("_DECODE_TIMEOUT_SECONDS", [b"\x65" + b"\x80" * 20], "no decodable frame"),
    ],
)
def test_stream_reconnects_if_video_stops_while_audio_continues(
    timeout_name, later_units, reason, monkeypatch, caplog
):
    monkeypatch.setattr(source, timeout_name, 1)
    monkeypatch.setattr(source, "_MIN_RECONNECT_DELAY_SECONDS", 0.05)
    with serve_rtsp_camera(15, later_units) as address:
        captures = source.iter_captures(f"rtsp://{CREDENTIALS}@{address}/secret", None, 100)
        with closing(captures):
            assert next(captures).media.path == f"rtsp://{address}"
            assert any(capture.video_frame is None for capture in captures)
            assert any(capture.video_frame for capture in itertools.islice(captures, 200))
    assert f"lost rtsp://{address} (it sent {reason} for 1 s); reconnecting" in caplog.text


@requires_openssl
@pytest.mark.parametrize(
    "options",
    [
        [],
        ["-addext", "subjectAltName=IP:192.0.2.1", "-addext", "basicConstraints=CA:FALSE"],
    ],
)
def test_ca_file_trusts_self_signed_certificate_of_any_name(tmp_path, options):
    certificate = create_certificate(tmp_path / "camera.pem", *options)
    with serve_rtsp_camera(certificate=certificate) as address:
        assert read_first_capture(f"rtsps://{CREDENTIALS}@{address}/", certificate).video_frame


@requires_openssl
def test_untrusted_certificate_is_rejected_with_its_cause(tmp_path):
    authority = create_certificate(tmp_path / "authority.pem")
    signing_options = "-CA", authority, "-CAkey", authority.with_suffix(".key")
    signed = create_certificate(tmp_path / "signed.pem", *signing_options)
    self_signed = create_certificate(tmp_path / "camera.pem")
    for certificate, ca_file, expected in [
        (self_signed, None, "self.signed certificate.*pass that as --ca-file"),
        (self_signed, authority, "self.signed certificate.*with --ca-file"),
        (signed, authority, "IP address mismatch"),
    ]:
        with (
            serve_rtsp_camera(certificate=certificate) as address,
            pytest.raises(FieldshotError, match=expected),
        ):
            read_first_capture(f"rtsps://{CREDENTIALS}@{address}/", ca_file)


def test_invalid_ca_file_is_rejected_before_connecting(tmp_path):
    (tmp_path / "text.pem").write_text("text")
    with serve_rtsp_camera() as address:
        for scheme, name, expected in [
            ("rtsps", "absent.pem", "No such file"),
            ("rtsps", "text.pem", "no PEM certificate"),
            ("rtsp", "text.pem", "scheme is rtsps"),
        ]:
            with pytest.raises(FieldshotError, match=expected):
                read_first_capture(f"{scheme}://{address}/", tmp_path / name)
