"""Decoding and sampling the frames of video files with PyAV."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from fieldshot.runtime.base.errors import PhotoError, wrap_photo_errors
from fieldshot.runtime.media.clip_times import infer_clip_start
from fieldshot.runtime.media.decoding import open_file
from fieldshot.runtime.media.formats.containers import count_missing_bytes, read_user_data
from fieldshot.runtime.media.formats.names import is_video
from fieldshot.runtime.media.frame import Frame
from fieldshot.runtime.types import Media, UnreadableMedia

logger = logging.getLogger(__name__)

# Without a whitelist, a playlist with a video extension could make FFmpeg open other files or URLs.
FFMPEG_FILE_OPTIONS = {"format_whitelist": "mov,avi,matroska,mpegts,mpeg,asf"}
_MAX_DEFERRED_PACKETS = 300
_DEFAULT_FRAME_RATE = 30

# (frame index, seconds since the first frame, PyAV frame)
DecodedFrame = tuple[int, float, Any]


def open_container(source: Any, **options: Any) -> Any:
    """Open a path, URL or file object with `av.open`, tolerating tags that are not UTF-8."""
    # PyAV is slow to import, and most jobs have no video.
    import av

    # PyAV 19 tolerates such tags and rejects this option, but it does not run on Python 3.10.
    if int(av.__version__.split(".")[0]) < 19:
        options["metadata_errors"] = "replace"
    return av.open(source, **options)


def sample_videos(
    frames: Iterable[Frame | UnreadableMedia], fps: float
) -> Iterator[Frame | UnreadableMedia]:
    """Yield `frames` in order, replacing each video file with its frames sampled at `fps`."""
    for frame in frames:
        if frame.media.frame is None and frame.media.path and is_video(frame.media.path):
            yield from iter_video_frames(frame.media.path, fps)
        else:
            yield frame


def iter_video_frames(path: str, selection: float | set[int]) -> Iterator[Frame | UnreadableMedia]:
    """Yield selected frames of the video at `path`.

    Corrupt frames are skipped with a warning. If the video is truncated or unreadable, an
    `UnreadableMedia` follows the frames that could be decoded.

    Args:
        path: The video file.
        selection: A sampling rate in frames per second, or a set of frame indices.
    """
    try:
        with wrap_photo_errors(), open_file(path) as file:
            user_data, missing_byte_count = read_user_data(file), count_missing_bytes(file)
            file.seek(0)
            with open_container(file, options=FFMPEG_FILE_OPTIONS) as container:
                decoder = VideoDecoder(container)
                start_time = infer_clip_start(
                    path, container.metadata, user_data, decoder.declared_seconds
                )
                yield from _sample_frames(decoder, path, selection, start_time)
                _check_complete(decoder, path, missing_byte_count)
    except PhotoError as error:
        yield UnreadableMedia(Media(path), str(error))


def _sample_frames(
    decoder: "VideoDecoder", path: str, selection: float | set[int], start_time: datetime | None
) -> Iterator[Frame]:
    last_sample_index = -1

    def get_sample_index(frame_index: int, seconds: float) -> int:
        """Return the sampling interval that a frame falls in, or -1 if it is in none."""
        if isinstance(selection, set):
            return frame_index if frame_index in selection else -1
        return math.floor(seconds * selection + 1e-3)

    def is_selected(frame_index: int, seconds: float) -> bool:
        return get_sample_index(frame_index, seconds) > last_sample_index

    for frame_index, seconds, video_frame in decoder.iter_frames(is_selected):
        if is_selected(frame_index, seconds):
            last_sample_index = get_sample_index(frame_index, seconds)
            iso_time = None
            if start_time:
                iso_time = (start_time + timedelta(seconds=seconds)).isoformat("T", "seconds")
            media = Media(path, iso_time, frame_index, round(seconds, 3), decoder.frame_rate)
            yield Frame(
                media, partial(convert_video_frame, video_frame, decoder.pixel_aspect_ratio)
            )


def _check_complete(decoder: "VideoDecoder", path: str, missing_byte_count: int) -> None:
    """Raise PhotoError if `decoder`, which has reached the end, lacked some of the video."""
    if not decoder.frame_count:
        raise PhotoError("the video has no frames")
    if decoder.frame_count == decoder.corrupt_frame_count:
        raise PhotoError("all the video's frames are damaged")
    # FFmpeg shortens or omits the duration of a truncated file. One that has all its declared
    # frames lacks only its index.
    if missing_byte_count and not 0 < decoder.stream.frames <= decoder.frame_count:
        raise PhotoError(
            f"the video is truncated: it ends at {decoder.elapsed_seconds:.1f} s, and lacks "
            f"{missing_byte_count} bytes"
        )
    if decoder.elapsed_seconds + max(1, 2 / decoder.frame_rate) < decoder.declared_seconds:
        raise PhotoError(
            f"the video is truncated: it ends at {decoder.elapsed_seconds:.1f} s "
            f"of {decoder.declared_seconds:.1f}"
        )
    if decoder.corrupt_frame_count:
        logger.warning(
            "%d of the %d frames of %s are corrupt, and were skipped",
            decoder.corrupt_frame_count,
            decoder.frame_count,
            path,
        )


class VideoDecoder:
    """A decoder for the first video stream of a PyAV container, which skips corrupt frames.

    Attributes:
        declared_seconds: The stream's duration according to the container, or 0 if unknown.
        frame_count: Frames so far, including the corrupt ones and those that were not decoded.
        corrupt_frame_count: Packets so far that failed to decode.
        elapsed_seconds: The latest timestamp so far in any stream, as audio can outlast video.
    """

    def __init__(self, container: Any) -> None:
        if not container.streams.video:
            raise PhotoError("it has no video")
        self.container = container
        self.stream = container.streams.video[0]
        if self.stream.codec_context is None:
            raise PhotoError("its video is in a codec that FFmpeg cannot decode")
        self.frame_rate = float(self.stream.average_rate or _DEFAULT_FRAME_RATE)
        self.pixel_aspect_ratio = float(self.stream.sample_aspect_ratio or 1)
        self.declared_seconds = float((self.stream.duration or 0) * (self.stream.time_base or 0))
        self.frame_count = 0
        self.corrupt_frame_count = 0
        self.elapsed_seconds = 0.0
        self._start_seconds: float | None = None
        # True while every packet has decoded immediately to its own frame, and every keyframe
        # packet to an I-frame. Only then can packets be dropped without decoding.
        self._has_simple_packets = True
        self._keyframe_count = 0

    def iter_frames(
        self, is_selected: Callable[[int, float], bool] = lambda frame_index, seconds: True
    ) -> Iterator[DecodedFrame]:
        """Yield (frame index, seconds since the first frame, PyAV frame) for each decoded frame.

        Args:
            is_selected: Given a frame index and its seconds, whether the caller needs the frame.
                Other frames may be omitted, unless a selected frame depends on them.
        """
        deferred_packets: list[Any] = []
        for packet in self.container.demux():
            seconds = None
            if packet.pts is not None and self._start_seconds is not None:
                seconds = float(packet.pts * packet.time_base) - self._start_seconds
                self.elapsed_seconds = max(self.elapsed_seconds, seconds)
            if packet.stream.index != self.stream.index:
                continue
            # The empty packet at the end only flushes the decoder, so it needs no earlier packet.
            if packet.is_keyframe or (seconds is None and not packet.size):
                self.frame_count += len(deferred_packets)
                deferred_packets = []
            deferred_packets.append(packet)
            # Only a second keyframe shows that the file's keyframe flags are reliable.
            can_defer = (
                self._has_simple_packets
                and self._keyframe_count > 1
                and len(deferred_packets) < _MAX_DEFERRED_PACKETS
            )
            frame_index = self.frame_count + len(deferred_packets) - 1
            if seconds is None or not can_defer or is_selected(frame_index, seconds):
                for deferred_packet in deferred_packets:
                    yield from self.decode_packet(deferred_packet)
                deferred_packets = []

    def decode_packet(self, packet: Any) -> Iterator[DecodedFrame]:
        """Decode a video `packet`, and yield (frame index, seconds, PyAV frame) for each frame."""
        from av import FFmpegError
        from av.video.frame import PictureType

        try:
            video_frames = packet.decode()
        except FFmpegError:
            video_frames = []
            self.frame_count += 1
            self.corrupt_frame_count += 1
        self._keyframe_count += packet.is_keyframe
        self._has_simple_packets &= [frame.pts for frame in video_frames] == [packet.pts] and (
            not packet.is_keyframe or video_frames[0].pict_type == PictureType.I
        )
        for video_frame in video_frames:
            frame_index = self.frame_count
            self.frame_count += 1
            nominal_seconds = frame_index / self.frame_rate
            timestamp = nominal_seconds if video_frame.time is None else video_frame.time
            if self._start_seconds is None:
                self._start_seconds = timestamp - nominal_seconds
            seconds = timestamp - self._start_seconds
            self.elapsed_seconds = max(self.elapsed_seconds, seconds)
            yield frame_index, seconds, video_frame


def convert_video_frame(video_frame: Any, pixel_aspect_ratio: float, side: int) -> Image.Image:
    """Convert a PyAV frame to an upright RGB image with square pixels.

    The image is downscaled if necessary, so that its short side is at most 2 * `side`.
    """
    display_width = video_frame.width * pixel_aspect_ratio
    scale = min(2 * side / min(display_width, video_frame.height), 1)
    pixels = video_frame.to_ndarray(
        width=max(round(display_width * scale), 1),
        height=max(round(video_frame.height * scale), 1),
        format="rgb24",
        interpolation="AREA",
    )
    return Image.fromarray(np.rot90(pixels, round(video_frame.rotation / 90)))
