"""Encodes images for web pages. They are built from decoded pixels, so they have no metadata."""

import io
import math
from itertools import islice

import numpy as np
from PIL import Image, ImageDraw, ImageOps, ImageStat

from fieldshot.runtime.base.errors import PhotoError
from fieldshot.runtime.media.frame import Frame, LoadedFrame
from fieldshot.runtime.media.video import iter_video_frames
from fieldshot.runtime.types import Box

_ENCODING_QUALITY = 80
_BOX_COLOUR = "#ffd400"
_BOX_LINE_PIXELS = 2
_ANIMATION_MAX_SIDE_PIXELS = 640
_ANIMATION_FPS = 5
_ANIMATION_MAX_SECONDS = 60
_FASTEST_WEBP_METHOD = 0
# Brightening raises the median luminance, from 0 to 1, toward this value.
_TARGET_LUMINANCE = 0.35
_MIN_GAMMA = 0.4
# Of the pixels at each end of the histogram, such as eyeshine.
_CLIPPED_PERCENT = 0.5


def encode_crop_jpeg(
    frame: Frame, box: Box | None, side: int = 224, *, brighten: bool = False
) -> bytes:
    """Return a square JPEG of `side` pixels around `box`, or of the frame if `box` is None."""
    image = Image.fromarray(frame.crop_box(box, side))
    return _encode_jpeg(_brighten_image(image) if brighten else image)


def encode_frame_jpeg(
    frame: Frame, max_side: int, box: Box | None = None, *, brighten: bool = False
) -> bytes:
    """Return a JPEG of the full frame, at most `max_side` pixels a side, with `box` drawn on it."""
    image = _downscale_frame(frame, max_side)
    if brighten:
        image = _brighten_image(image)
    if box:
        left, top, width, height = np.multiply(box, (*image.size, *image.size)).tolist()
        ImageDraw.Draw(image).rectangle(
            (left, top, left + width, top + height), outline=_BOX_COLOUR, width=_BOX_LINE_PIXELS
        )
    return _encode_jpeg(image)


def encode_clip_webp(path: str) -> bytes:
    """Return a video's first minute as an animated WebP, as browsers lack most cameras' codecs.

    Raises:
        PhotoError: if no frame can be decoded.
    """
    max_frame_count = _ANIMATION_FPS * _ANIMATION_MAX_SECONDS
    images = [
        _downscale_frame(frame, _ANIMATION_MAX_SIDE_PIXELS)
        for frame in islice(iter_video_frames(path, _ANIMATION_FPS), max_frame_count)
        if isinstance(frame, Frame)
    ]
    if not images:
        raise PhotoError("no frame of the video can be decoded")
    stream = io.BytesIO()
    images[0].save(
        stream,
        "WEBP",
        quality=_ENCODING_QUALITY,
        save_all=True,
        append_images=images[1:],
        duration=1000 // _ANIMATION_FPS,
        method=_FASTEST_WEBP_METHOD,
    )
    return stream.getvalue()


def _downscale_frame(frame: Frame, max_side: int) -> Image.Image:
    loaded = LoadedFrame(frame)
    # The argument is the shorter side, here that of a 16:9 frame.
    width, height = loaded.decode_image(max_side * 9 // 16)
    scale = min(max_side / max(width, height), 1)
    image = loaded.resize_image((math.ceil(scale * width), math.ceil(scale * height)))
    # The round trip through an array drops the image's metadata.
    return Image.fromarray(np.asarray(image))


def _brighten_image(image: Image.Image) -> Image.Image:
    """Stretch a dark image's contrast, and then raise its midtones if it is still dark."""
    if _compute_median_luminance(image) >= _TARGET_LUMINANCE:
        return image
    image = ImageOps.autocontrast(image, _CLIPPED_PERCENT, preserve_tone=True)
    median = min(_compute_median_luminance(image), _TARGET_LUMINANCE)
    gamma = max(math.log(_TARGET_LUMINANCE) / math.log(median), _MIN_GAMMA)
    return image.point(lambda level: round(255 * (level / 255) ** gamma))


def _compute_median_luminance(image: Image.Image) -> float:
    return max(ImageStat.Stat(image.convert("L")).median[0], 1) / 255


def _encode_jpeg(image: Image.Image) -> bytes:
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=_ENCODING_QUALITY)
    return stream.getvalue()
