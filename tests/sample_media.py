"""Writers of synthetic photos, video clips and RAW files for tests."""

import av
import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin, TiffTags

from fieldshot.calib.synthetic_images import draw_bird

BIRD_BOX_SIZE = [256 / 2400, 256 / 1600]
BIRD_BOXES = {
    "Pink Wader": [0.02, 0.7, *BIRD_BOX_SIZE],
    "Blue Longtail": [0.85, 0.05, *BIRD_BOX_SIZE],
}
SEASON_PHOTOS = {
    "camA/DCIM/100RECNX/1.JPG": ("Pink Wader", "2026:05:01 06:00:00"),
    "camA/DCIM/100RECNX/2.JPG": ("Pink Wader", "2026:05:01 06:00:02"),
    "camA/DCIM/101RECNX/3.JPG": ("Pink Wader", "2026:05:01 06:20:00"),
    "camA/DCIM/101RECNX/4.JPG": ("Pink Wader", "2026:05:14 18:00:00"),
    "camB/5.JPG": ("Blue Longtail", "2026:05:02 07:00:00"),
    "camB/6.JPG": ("Red-capped Crow", "2026:05:02 07:10:00"),
    "camB/7.JPG": ("Blue Longtail", None),
}


def write_clip(path, labels, frame_rate=10, codec="mpeg4", rotation=0, tags=None):
    """Write a video with one frame of a synthetic bird for each label, and return `path`."""
    with av.open(str(path), "w") as container:
        container.metadata.update(tags or {"creation_time": "2026-05-01T06:00:00Z"})
        stream = container.add_stream(codec, rate=frame_rate)
        encoder = stream.codec_context
        encoder.width = encoder.height = 256
        encoder.bit_rate, encoder.pix_fmt = 4_000_000, "yuv420p"
        if rotation:
            stream.set_display_rotation(rotation)
        pixels_by_label = {
            label: np.rot90(draw_bird(label, 9), -rotation // 90) for label in set(labels)
        }
        for label in labels:
            frame = av.VideoFrame.from_ndarray(
                np.ascontiguousarray(pixels_by_label[label]), "rgb24"
            )
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_photo(path, label, time=None, with_gps=False, seed=9):
    """Write a photo of a synthetic bird, and return `path`.

    `time` is an EXIF timestamp ("2026:05:01 06:00:00"), optionally followed by a UTC offset.
    """
    exif = Image.Exif()
    if time:
        timestamp, utc_offset = time[:19], time[19:]
        exif_tags = exif.get_ifd(ExifTags.IFD.Exif)
        exif_tags[ExifTags.Base.DateTimeOriginal] = timestamp
        if utc_offset:
            exif_tags[ExifTags.Base.OffsetTimeOriginal] = utc_offset
    if with_gps:
        gps_tags = exif.get_ifd(ExifTags.IFD.GPSInfo)
        gps_tags[ExifTags.GPS.GPSLatitudeRef] = "S"
        gps_tags[ExifTags.GPS.GPSLatitude] = (33.0, 51.0, 36.0)
        gps_tags[ExifTags.GPS.GPSLongitudeRef] = "E"
        gps_tags[ExifTags.GPS.GPSLongitude] = (151.0, 12.0, 0.0)
    path.parent.mkdir(parents=True, exist_ok=True)
    draw_bird(label, seed).save(path, exif=exif, quality=92)
    return path


def write_raw(path, label, orientation=1):
    """Write a Bayer-mosaic DNG of a synthetic bird, without a preview, and return `path`."""
    quarter_turns = {1: 0, 6: 1, 8: 3}[orientation]
    pixels = np.rot90(draw_bird(label, 9).resize((768, 512)), quarter_turns)
    linear_pixels = (pixels / 255) ** 2.2 * 65535
    mosaic = np.zeros(pixels.shape[:2], np.uint16)
    for row, column in np.ndindex(2, 2):
        mosaic[row::2, column::2] = linear_pixels[row::2, column::2, row + column]
    tags = TiffImagePlugin.ImageFileDirectory_v2()
    for tag, tag_type, value in (
        (ExifTags.Base.PhotometricInterpretation, TiffTags.SHORT, 32803),  # colour filter array
        (ExifTags.Base.Make, TiffTags.ASCII, "A fake"),
        (ExifTags.Base.Orientation, TiffTags.SHORT, orientation),
        (ExifTags.Base.CFARepeatPatternDim, TiffTags.SHORT, (2, 2)),
        (33422, TiffTags.BYTE, bytes([0, 1, 1, 2])),  # TIFF/EP's CFAPattern: RGGB
        (ExifTags.Base.DateTimeOriginal, TiffTags.ASCII, "2026:05:01 06:00:00"),
        (ExifTags.Base.DNGVersion, TiffTags.BYTE, bytes([1, 4, 0, 0])),
        (ExifTags.Base.AsShotNeutral, TiffTags.RATIONAL, (1.0, 1.0, 1.0)),
    ):
        tags.tagtype[tag] = tag_type
        tags[tag] = value
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(mosaic).save(path, "TIFF", tiffinfo=tags)
    return path


def write_noise_photo(path, seed, time=None):
    """Write a small JPEG whose pixels depend only on `seed`, and return `path`."""
    exif = Image.Exif()
    if time:
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = time
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).integers(0, 256, (48, 48, 3), np.uint8)
    Image.fromarray(pixels).save(path, exif=exif, quality=92)
    return path


def write_tag(path, text):
    """Add `text` to a JPEG as a comment, or to an MP4 file as a box, as a fake photo manager."""
    content, tag = path.read_bytes(), text.encode()
    if content.startswith(b"\xff\xd8"):
        content = content[:2] + b"\xff\xfe" + (len(tag) + 2).to_bytes(2, "big") + tag + content[2:]
    else:
        content += (len(tag) + 8).to_bytes(4, "big") + b"free" + tag
    path.write_bytes(content)
