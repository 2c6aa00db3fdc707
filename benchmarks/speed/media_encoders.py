"""Encoders that upscale a photo into the file formats and sizes that cameras write."""

import io
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import av
import numpy as np
import pillow_heif
from PIL import Image, ImageChops, ImageOps, TiffImagePlugin

_MAX_NOISELESS_PIXELS = 10**6


@dataclass(frozen=True)
class MediaFormat:
    """A file extension, and a function from a photo's path to the contents of such a file."""

    extension: str
    encode_file: Callable[[str], bytes]


@lru_cache(maxsize=2)
def _generate_noise(size: tuple[int, int]) -> Image.Image:
    noise = np.random.default_rng(0).normal(128, 5, size[::-1])
    return Image.fromarray(noise.astype(np.uint8)).convert("RGB")


def _load_upscaled(path: str, size: tuple[int, int], *, crop: bool = False) -> Image.Image:
    """Resize a photo to the pixel count of `size`, or with `crop` to exactly `size`.

    Noise is added to a large image, which would otherwise decode much faster than a real photo.
    """
    with Image.open(path) as original:
        if not crop:
            scale = (size[0] * size[1] / original.width / original.height) ** 0.5
            size = 2 * round(scale * original.width / 2), 2 * round(scale * original.height / 2)
        image = ImageOps.fit(original.convert("RGB"), size, Image.Resampling.BILINEAR)
    if size[0] * size[1] <= _MAX_NOISELESS_PIXELS:
        return image
    return ImageChops.add(image, _generate_noise(size), offset=-128)


def encode_image(
    path: str,
    long_side: int,
    image_format: str = "JPEG",
    *,
    crop: bool = False,
    **save_options: object,
) -> bytes:
    """Encode a photo at the pixel count of a 4:3 frame with `long_side`, or cropped to it."""
    image = _load_upscaled(path, (long_side, long_side * 3 // 4), crop=crop)
    stream = io.BytesIO()
    image.save(stream, image_format, **{"quality": 90, "compress_level": 1, **save_options})
    return stream.getvalue()


def encode_heic(path: str) -> bytes:
    """Encode a photo as an iPhone does: 12 MP in tiles, with a thumbnail of 320 px."""
    pillow_heif.register_heif_opener()
    return encode_image(
        path,
        4032,
        "HEIF",
        crop=True,
        quality=45,
        thumbnails=[320],
        tile_size=512,
        enc_params={"preset": "ultrafast"},
    )


def _serialize_ifd(offset: int, tags: dict[int, object]) -> bytes:
    """Serialize a TIFF image file directory that starts at byte `offset` of its file."""
    ifd = TiffImagePlugin.ImageFileDirectory_v2()
    # Pillow has no types for CFARepeatPatternDim (short) and CFAPattern (byte).
    ifd.tagtype.update({33421: 3, 33422: 1})
    ifd.update(tags)
    return bytes(ifd.tobytes(offset))


def encode_dng(path: str) -> bytes:
    """Encode a photo as an uncompressed 12 MP Bayer mosaic, with a JPEG preview of 2 MP."""
    width, height = 4000, 3000
    preview = encode_image(path, 1616, crop=True)
    pixels = np.asarray(_load_upscaled(path, (width, height), crop=True))
    mosaic = np.empty((height, width), "<u2")
    for row, column in np.ndindex(2, 2):
        mosaic[row::2, column::2] = pixels[row::2, column::2, row + column].astype("<u2") ** 2
    preview_ifd_offset = 8 + len(preview) + len(preview) % 2
    mosaic_ifd_offset = preview_ifd_offset + 1024
    preview_tags: dict[int, object] = {
        254: 1,  # NewSubfileType: reduced resolution
        259: 6,  # Compression: JPEG
        271: "A fake",  # Make
        330: mosaic_ifd_offset,  # SubIFDs
        513: 8,  # JPEGInterchangeFormat
        514: len(preview),  # JPEGInterchangeFormatLength
        50706: bytes([1, 4, 0, 0]),  # DNGVersion
    }
    mosaic_tags: dict[int, object] = {
        256: width,  # ImageWidth
        257: height,  # ImageLength
        258: 16,  # BitsPerSample
        259: 1,  # Compression: none
        262: 32803,  # PhotometricInterpretation: colour filter array
        273: 0,  # StripOffsets, which Pillow makes relative to the end of the directory
        277: 1,  # SamplesPerPixel
        279: mosaic.nbytes,  # StripByteCounts
        33421: (2, 2),  # CFARepeatPatternDim
        33422: bytes([0, 1, 1, 2]),  # CFAPattern: RGGB
    }
    content = b"II*\0" + struct.pack("<I", preview_ifd_offset) + preview
    for offset, tags in ((preview_ifd_offset, preview_tags), (mosaic_ifd_offset, mosaic_tags)):
        content = content.ljust(offset, b"\0") + _serialize_ifd(offset, tags)
    return content + mosaic.tobytes()


def encode_mp4(path: str) -> bytes:
    """Encode a 5-second pan over a mirror-padded photo: 1080p H.264, 30 fps and 8 Mbit/s."""
    square = np.asarray(_load_upscaled(path, (1080, 1080), crop=True))
    pixels = np.pad(square, ((0, 0), (495, 495), (0, 0)), "reflect")
    stream = io.BytesIO()
    with av.open(stream, "w", format="mp4") as container:
        video = container.add_stream("libx264", 30, {"preset": "veryfast", "g": "30", "bf": "0"})
        encoder = video.codec_context
        encoder.width, encoder.height, encoder.bit_rate = 1920, 1080, 8_000_000
        for offset in range(150):
            frame = np.ascontiguousarray(pixels[:, offset : offset + 1920])
            container.mux(video.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(video.encode())
    return stream.getvalue()


WEB_FORMAT = MediaFormat("jpg", partial(encode_image, long_side=500))
HEIC_FORMAT = MediaFormat("heic", encode_heic)
DNG_FORMAT = MediaFormat("dng", encode_dng)
MP4_FORMAT = MediaFormat("mp4", encode_mp4)
