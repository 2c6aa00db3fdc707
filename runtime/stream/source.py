"""Reading frames in real time from a camera, a network stream or a video file."""

import errno
import logging
import os
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.media.video import FFMPEG_FILE_OPTIONS, VideoDecoder, open_container
from fieldshot.runtime.stream.tls import build_tls_options, diagnose_certificate, validate_ca_file
from fieldshot.runtime.stream.urls import redact_source, validate_source
from fieldshot.runtime.types import Media

logger = logging.getLogger(__name__)

_READ_TIMEOUT_SECONDS = 15
# Longer than the read timeout, because a connection cannot be decoded before its first keyframe.
_DECODE_TIMEOUT_SECONDS = 120
_INVALID_DATA_TIMEOUT_SECONDS = 1
_DEMUX_RETRY_DELAY_SECONDS = 0.005
_MIN_RECONNECT_DELAY_SECONDS = 0.5
_MAX_RECONNECT_DELAY_SECONDS = 30.0
_CAMERA_FORMATS = ("v4l2", "video4linux2", "avfoundation", "dshow")
# A macOS camera rejects FFmpeg's default rate of 29.97 frames per second.
_FFMPEG_OPTIONS_BY_FORMAT = {"avfoundation": {"framerate": "30"}}
# UDP loses packets, and probing the stream would cost each connection its first seconds.
_FFMPEG_STREAM_OPTIONS = {
    "rtsp_flags": "prefer_tcp",
    # The FFmpeg of Python 3.10's PyAV would otherwise accept any certificate.
    "tls_verify": "1",
    "fpsprobesize": "0",
    "analyzeduration": "100000",
}
# Corruption propagates until the next keyframe, but some streams have none, so frames are
# dropped for at most this long.
_MAX_CORRUPTION_SECONDS = 4


@dataclass(frozen=True)
class Capture:
    """A decoded frame of a live source or, with no `video_frame`, a report that it is down."""

    media: Media
    video_frame: Any = None  # an `av.VideoFrame`
    pixel_aspect_ratio: float = 1.0


def iter_captures(
    source: str, input_format: str | None, fps: float, ca_file: Path | None = None
) -> Iterator[Capture]:
    """Yield the latest frame of `source` on each iteration, dropping the frames in between.

    A file plays in real time and then ends. A camera or a stream that has delivered a frame is
    reconnected indefinitely, and yields captures with no `video_frame` while it is down.

    Args:
        source: A device, a URL or a file path.
        input_format: FFmpeg's input format, or None to detect it.
        fps: The maximum average number of captures per second.
        ca_file: A PEM file with the certificate of a TLS source, or that of its authority.

    Raises:
        FieldshotError: The source cannot be opened, or a file cannot be read.
    """
    validate_source(source)
    if ca_file is not None:
        validate_ca_file(source, ca_file)
    next_capture_time = time.monotonic()
    with _SourceReader(source, input_format, ca_file).run_in_background() as reader:
        while True:
            time.sleep(max(next_capture_time - time.monotonic(), 0))
            if (capture := reader.wait_for_capture()) is None:
                return
            # A slightly late frame does not lower the average rate.
            next_capture_time = max(next_capture_time + 1 / fps, time.monotonic() + 0.5 / fps)
            yield capture


class _SourceReader:
    """A thread that reads at the source's own rate and retains only the latest frame."""

    def __init__(self, source: str, input_format: str | None, ca_file: Path | None = None) -> None:
        self._source = source
        self._ca_file = ca_file
        self._display_name = redact_source(source)
        is_linux_camera = source.startswith(("/dev/video", "/dev/v4l/"))
        self._input_format = input_format or ("v4l2" if is_linux_camera else None)
        is_network_url = bool(re.match(r"(?!file:)\w+://", source))
        self._can_reconnect = self._input_format in _CAMERA_FORMATS or is_network_url
        self._state_changed = threading.Condition()
        self._stop_event = threading.Event()
        self._latest_capture: Capture | None = None
        # Both times are from `time.monotonic`.
        self._first_frame_time: float | None = None
        self._disconnect_time: float | None = None  # None while connected
        self._frame_index_offset = 0  # frames of the previous connections
        self._has_published = False
        self._is_consumer_waiting = False
        self._has_ended = False
        self._error_message = ""

    @contextmanager
    def run_in_background(self) -> Iterator["_SourceReader"]:
        """Run the reader thread for the duration of the block."""
        thread = threading.Thread(target=self._read_with_reconnects, daemon=True)
        thread.start()
        try:
            yield self
        finally:
            self._stop_event.set()
            # A stalled source must not block Ctrl-C.
            thread.join(1)

    def wait_for_capture(self) -> Capture | None:
        """Return the latest unread capture, an empty one during an outage, or None at the end."""
        with self._state_changed:
            self._is_consumer_waiting = True
            self._state_changed.wait_for(
                lambda: self._latest_capture or self._has_ended or self._disconnect_time
            )
            if not (self._latest_capture or self._has_ended):
                self._state_changed.wait(_MIN_RECONNECT_DELAY_SECONDS)
            capture, self._latest_capture = self._latest_capture, None
            self._is_consumer_waiting = False
            if capture is not None:
                return capture
            if self._error_message:
                raise FieldshotError(f"cannot read {self._display_name}: {self._error_message}")
            return None if self._has_ended else Capture(self._build_media(None, None))

    def _read_with_reconnects(self) -> None:
        """Read until stopped or at the end of the source, reconnecting with exponential backoff."""
        delay = _MIN_RECONNECT_DELAY_SECONDS
        while True:
            connect_time, error_message = time.monotonic(), ""
            try:
                self._read_connection()
            except Exception as error:
                error_message = self._describe_error(error)
            has_delivered = self._first_frame_time is not None
            if self._stop_event.is_set() or not has_delivered or not self._can_reconnect:
                break
            if self._disconnect_time is None:
                reason = error_message or "end of stream"
                logger.warning("lost %s (%s); reconnecting", self._display_name, reason)
                # A connection that failed again immediately does not reset the backoff.
                if time.monotonic() - connect_time > 2 * delay:
                    delay = _MIN_RECONNECT_DELAY_SECONDS
                with self._state_changed:
                    self._disconnect_time = time.monotonic()
                    self._state_changed.notify()
            if self._stop_event.wait(delay):
                break
            delay = min(2 * delay, _MAX_RECONNECT_DELAY_SECONDS)
        with self._state_changed:
            self._has_ended = True
            self._error_message = error_message or ("" if has_delivered else "it sent no frame")
            self._state_changed.notify()

    def _describe_error(self, error: Exception) -> str:
        """Return the cause of a connection's failure, without the source's URL."""
        from av import ExitError

        if isinstance(error, ExitError):
            return f"it sent no data for {_READ_TIMEOUT_SECONDS:g} s"
        is_io_error = isinstance(error, OSError) and error.errno == errno.EIO
        if is_io_error and (reason := diagnose_certificate(self._source, self._ca_file)):
            return reason
        # FFmpeg's full message includes the URL, which may contain a password.
        return (
            getattr(error, "strerror", None)
            or str(error).replace(repr(self._source), "").replace(self._source, "")
            or type(error).__name__
        )

    def _read_connection(self) -> None:
        """Open the source once, and publish its frames until it ends or fails."""
        is_file = os.path.isfile(self._source)
        if is_file:
            options = FFMPEG_FILE_OPTIONS
        else:
            options = _FFMPEG_OPTIONS_BY_FORMAT.get(
                self._input_format or "", _FFMPEG_STREAM_OPTIONS
            )
        if self._ca_file is not None:
            options = options | build_tls_options(self._source, self._ca_file)
        with open_container(
            self._source, format=self._input_format, options=options, timeout=_READ_TIMEOUT_SECONDS
        ) as container:
            decoder = VideoDecoder(container)
            # By default FFmpeg conceals the missing parts of a frame without reporting it.
            decoder.stream.codec_context.options = {"err_detect": "explode"}
            if is_file or (container.duration and container.size > 0):
                self._can_reconnect = False
                self._play_file(decoder)
                return
            try:
                self._read_live_stream(decoder)
            finally:
                self._frame_index_offset += decoder.frame_count

    def _play_file(self, decoder: VideoDecoder) -> None:
        """Publish each frame of a file at the time of its timestamp."""
        for frame_index, seconds, video_frame in decoder.iter_frames():
            self._first_frame_time = self._first_frame_time or time.monotonic()
            if self._stop_event.wait(max(self._first_frame_time + seconds - time.monotonic(), 0)):
                return
            media = self._build_media(frame_index, seconds)
            self._publish_capture(Capture(media, video_frame, decoder.pixel_aspect_ratio))

    def _read_live_stream(self, decoder: VideoDecoder) -> None:
        """Publish frames as they arrive, except those that corruption may have affected."""
        is_intra_only = decoder.stream.codec_context.codec.intra_only
        previous_corrupt_count = 0
        was_packet_corrupt = False
        drop_until_time = 0.0
        last_frame_time = time.monotonic()
        for packet in self._iter_packets(decoder):
            if time.monotonic() - last_frame_time > _DECODE_TIMEOUT_SECONDS:
                raise TimeoutError(f"it sent no decodable frame for {_DECODE_TIMEOUT_SECONDS:g} s")
            # With a codec such as MJPEG, decoding is most of the cost of watching a static scene.
            if is_intra_only and not self._is_consumer_waiting:
                decoder.frame_count += 1
                last_frame_time = time.monotonic()
                continue
            # The corruption flag is often set one packet early, and the decoder may not notice.
            is_packet_suspect = packet.is_corrupt or was_packet_corrupt
            was_packet_corrupt = packet.is_corrupt
            for frame_index, _, video_frame in decoder.decode_packet(packet):
                is_corrupt = is_packet_suspect or video_frame.is_corrupt
                if not is_corrupt and (is_intra_only or video_frame.key_frame):
                    drop_until_time = 0.0
                elif is_corrupt or decoder.corrupt_frame_count > previous_corrupt_count:
                    drop_until_time = time.monotonic() + _MAX_CORRUPTION_SECONDS
                previous_corrupt_count = decoder.corrupt_frame_count
                if time.monotonic() >= drop_until_time:
                    last_frame_time = time.monotonic()
                    self._first_frame_time = self._first_frame_time or time.monotonic()
                    media = self._build_media(self._frame_index_offset + frame_index, None)
                    self._publish_capture(Capture(media, video_frame, decoder.pixel_aspect_ratio))

    def _iter_packets(self, decoder: VideoDecoder) -> Iterator[Any]:
        """Yield the video packets, retrying transient demuxing errors until a timeout.

        A macOS camera raises `BlockingIOError` when it has no frame yet, and a stream raises
        `InvalidDataError` on a corrupt segment.

        Raises:
            TimeoutError: The video has stopped while another stream, such as audio, continues.
        """
        from av import InvalidDataError

        last_packet_time = last_video_time = time.monotonic()
        while True:
            try:
                # Any packet resets PyAV's timeout, even one of a stream that is not selected.
                for packet in decoder.container.demux():
                    if self._stop_event.is_set():
                        return
                    last_packet_time = time.monotonic()
                    if packet.stream.index == decoder.stream.index:
                        last_video_time = last_packet_time
                        yield packet
                    elif last_packet_time - last_video_time > _READ_TIMEOUT_SECONDS:
                        raise TimeoutError(f"it sent no video for {_READ_TIMEOUT_SECONDS:g} s")
                return
            except (BlockingIOError, InvalidDataError) as error:
                is_blocked = isinstance(error, BlockingIOError)
                timeout = _READ_TIMEOUT_SECONDS if is_blocked else _INVALID_DATA_TIMEOUT_SECONDS
                has_timed_out = time.monotonic() - last_packet_time > timeout
                if has_timed_out or self._stop_event.wait(_DEMUX_RETRY_DELAY_SECONDS):
                    raise

    def _build_media(self, frame_index: int | None, seconds: float | None) -> Media:
        """Describe a frame at the current time. `seconds` defaults to the time since the first.

        Live streams use that default, because their own timestamps are often synthetic.
        """
        if seconds is None:
            seconds = time.monotonic() - (self._first_frame_time or 0)
        iso_time = datetime.now().astimezone().isoformat(timespec="seconds")
        return Media(self._display_name, iso_time, frame_index, round(seconds, 3))

    def _publish_capture(self, capture: Capture) -> None:
        if self._disconnect_time:
            outage_seconds = time.monotonic() - self._disconnect_time
            logger.info("Reconnected to %s after %.0f s.", self._display_name, outage_seconds)
        elif not self._has_published:
            width, height = capture.video_frame.width, capture.video_frame.height
            logger.info("Watching %s, at %d x %d.", self._display_name, width, height)
        self._has_published = True
        with self._state_changed:
            self._latest_capture = capture
            self._disconnect_time = None
            self._is_consumer_waiting = False
            self._state_changed.notify()
