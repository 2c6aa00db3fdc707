"""Decoding photos: formats, orientation, damage, size limits and metadata."""

import hashlib
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageFile

from fieldshot.calib.synthetic_images import draw_bird
from fieldshot.runtime.base.errors import PhotoError
from fieldshot.runtime.media.frame import MAX_BUFFERED_BYTES, LoadedFrame, map_frames
from fieldshot.runtime.media.inputs import create_frame, load_photo
from tests.helpers import SHARED_DIRECTORY, build_png_header, requires_shared_data

BIRD = draw_bird("Pink Wader", 0).resize((640, 480))
FORMATS = ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "BMP", "GIF"]


def encode_image(image, format_name, **options):
    """Return the bytes of `image` as a file of that format."""
    stream = io.BytesIO()
    image.save(stream, format_name, **options)
    return stream.getvalue()


def measure_difference(first, second):
    """Return the mean absolute difference of two photos' centre crops, in grey levels."""
    return np.abs(load_photo(first, 224).astype(int) - load_photo(second, 224)).mean()


ENCODED_BY_FORMAT = {format_name: encode_image(BIRD, format_name) for format_name in FORMATS}


@pytest.mark.parametrize(
    ("format_name", "mode", "options"),
    [(format_name, "RGB", {}) for format_name in FORMATS]
    + [
        ("JPEG", "CMYK", {}),
        ("JPEG", "L", {}),
        ("JPEG", "RGB", {"progressive": True}),
        ("JPEG", "RGB", {"exif": b"Exif\0\0damaged"}),
        ("JPEG", "RGB", {"icc_profile": b"damaged"}),
        ("PNG", "RGB", {"exif": b"Exif\0\0damaged"}),
        ("MPO", "RGB", {"save_all": True, "append_images": [BIRD.rotate(90)]}),
        ("PNG", "P", {}),
        ("PNG", "LA", {}),
        ("PNG", "RGBA", {}),
        ("TIFF", "CMYK", {"compression": "tiff_lzw"}),
        ("TIFF", "LAB", {}),
    ],
)
def test_formats_and_modes_decode_to_same_pixels(format_name, mode, options):
    image = BIRD.convert(mode)
    assert measure_difference(encode_image(image, format_name, **options), image.convert("RGB")) < 3


@pytest.mark.parametrize(
    ("format_name", "dtype", "max_value"),
    [("PNG", "<u2", 65535), ("TIFF", ">u2", 65535), ("TIFF", "i4", 65535), ("TIFF", "f4", 1)],
)
def test_high_bit_depth_greyscale_is_rescaled(format_name, dtype, max_value):
    grey = BIRD.convert("L")
    high_depth = Image.fromarray((np.asarray(grey) / 255 * max_value).astype(dtype))
    assert measure_difference(encode_image(high_depth, format_name), grey) == 0


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize(
    ("orientation", "to_stored"),
    [
        (2, np.fliplr),
        (3, lambda pixels: np.rot90(pixels, 2)),
        (4, np.flipud),
        (5, lambda pixels: pixels.swapaxes(0, 1)),
        (6, np.rot90),
        (7, lambda pixels: np.rot90(pixels, 2).swapaxes(0, 1)),
        (8, lambda pixels: np.rot90(pixels, -1)),
    ],
)
def test_orientation_is_applied_once(format_name, orientation, to_stored, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(to_stored(np.asarray(BIRD))).save(
        tmp_path / "photo", format_name, exif=exif, speed=10
    )
    tolerance = 0 if format_name in ("PNG", "TIFF") else 3
    assert measure_difference(tmp_path / "photo", BIRD) <= tolerance
    with Image.open(io.BytesIO((tmp_path / "photo").read_bytes())) as image:
        assert measure_difference(image, BIRD) <= tolerance


def test_transparent_pixels_become_white():
    assert load_photo(encode_image(Image.new("RGBA", (9, 9), (9, 99, 9, 0)), "PNG"), 4).min() == 255
    assert load_photo(encode_image(Image.new("P", (9, 9)), "GIF", transparency=0), 4).min() == 255


def test_icc_profile_is_applied():
    # sRGB with red and blue swapped, and a description without "sRGB".
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"tXYZ").replace(b"bXYZ", b"rXYZ").replace(b"tXYZ", b"bXYZ")
    profile = profile.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    swapped = Image.merge("RGB", BIRD.split()[::-1])
    assert measure_difference(encode_image(swapped, "PNG", icc_profile=profile), BIRD) < 1


@pytest.mark.parametrize("format_name", FORMATS)
def test_truncated_file_is_rejected_despite_host_pillow_setting(format_name, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    with pytest.raises(PhotoError):
        load_photo(ENCODED_BY_FORMAT[format_name][: len(ENCODED_BY_FORMAT[format_name]) // 2], 224)
    assert ImageFile.LOAD_TRUNCATED_IMAGES


@pytest.mark.parametrize("padding_byte", [b"\x00", b"\xff"])
def test_truncated_jpeg_with_padding_is_rejected(padding_byte):
    content = ENCODED_BY_FORMAT["JPEG"]
    with pytest.raises(PhotoError, match="truncated"):
        load_photo(content[: len(content) // 2].ljust(len(content) * 4, padding_byte), 224)
    assert measure_difference(content + padding_byte * 9999, content) == 0


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(FORMATS), st.integers(0, 300), st.binary(min_size=1, max_size=4))
def test_corrupted_header_gives_pixels_or_photo_error(format_name, offset, replacement):
    content = (
        ENCODED_BY_FORMAT[format_name][:offset]
        + replacement
        + ENCODED_BY_FORMAT[format_name][offset + len(replacement) :]
    )
    try:
        assert load_photo(content, 32).shape == (32, 32, 3)
    except PhotoError as error:
        assert str(error)


def test_200_megapixels_decode_and_host_limit_is_restored():
    host_limit = Image.MAX_IMAGE_PIXELS
    content = encode_image(Image.new("L", (16320, 12240), 77), "JPEG")
    assert (load_photo(content, 224) == 77).all()
    assert host_limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("side", [17400, 100_000])
def test_over_300_megapixels_is_rejected_from_header(side):
    with pytest.raises(PhotoError, match="300 megapixels"):
        load_photo(build_png_header(side, side), 224)


@requires_shared_data
def test_every_sample_file_decodes():
    paths = [
        path for path in SHARED_DIRECTORY.glob("formats/*/*") if not path.name.startswith("LICENSE")
    ]
    assert {load_photo(path, 224).shape for path in paths} == {(224, 224, 3)}


@requires_shared_data
@pytest.mark.parametrize(
    "pattern", ["exif-orientation/*.jpg", "avif/*.avif", "misc/hopper.*", "misc/pil_sample_*"]
)
def test_encodings_of_same_image_agree(pattern):
    first, *others = sorted(SHARED_DIRECTORY.glob(f"formats/{pattern}"))
    assert max(measure_difference(first, other) for other in others) < 8


@requires_shared_data
def test_heic_is_rotated_once_and_truncation_is_detected():
    import pillow_heif

    content = (SHARED_DIRECTORY / "formats/heic/arrow.heic").read_bytes()
    upright = np.array(pillow_heif.open_heif(content), copy=True)
    assert upright.shape[0] > upright.shape[1]
    assert measure_difference(content, upright) < 6
    loaded = LoadedFrame(create_frame(content))
    assert loaded.decode_image(224) == (240, 320) and loaded.media.time == "2018-07-31T14:52:07"
    assert loaded.decode_image(336) == (3024, 4032)
    for length in (0, len(content)):
        with pytest.raises(PhotoError, match="truncated"):
            load_photo(content[: len(content) // 2].ljust(length, b"\0"), 224)


@pytest.mark.parametrize(
    ("format_name", "options"), [("JPEG", {}), ("MPO", {"save_all": True, "append_images": [BIRD]})]
)
def test_loaded_frame_is_decoded_again_for_higher_resolution(format_name, options):
    frame, box = create_frame(encode_image(BIRD, format_name, **options)), (0.3, 0.3, 0.2, 0.2)
    loaded = LoadedFrame(frame)
    assert loaded.decode_image(60) == (80, 60)
    assert np.array_equal(loaded.crop_boxes([box], 224)[0], frame.crop_box(box, 224))


@requires_shared_data
@pytest.mark.parametrize(
    ("name", "time", "trigger"),
    [
        ("reconyx-hc500.jpg", "2015-05-07T08:08:31", 7),
        ("reconyx-hf2.jpg", "2019-04-04T10:04:12", 1),
        ("create-date-only.jpg", "2024-05-06T07:08:09", None),
        ("clock-never-set.jpg", None, None),
    ],
)
def test_capture_time_is_read_from_camera_specific_tags(name, time, trigger):
    loaded = LoadedFrame(create_frame(SHARED_DIRECTORY / "cards" / "times" / name))
    loaded.decode_image(50)
    assert (loaded.media.time, loaded.read_metadata().trigger) == (time, trigger)


@pytest.mark.parametrize(
    ("tags", "xmp", "time"),
    [
        (
            {},
            b'<x exif:DateTimeOriginal="2024-05-06T07:08:09.5+02:00"/>',
            "2024-05-06T07:08:09+02:00",
        ),
        ({}, b"<xmp:CreateDate>2024-05-06T07:08:09</xmp:CreateDate>", "2024-05-06T07:08:09"),
        ({0x010F: "A camera", 0x0132: "2024:05:06 07:08:09"}, b"", "2024-05-06T07:08:09"),
        ({0x0131: "An editor", 0x0132: "2024:05:06 07:08:09"}, b"", None),
        ({0x010F: "A", 0x0132: "2024:05:06 07:08:09", 0x9003: "1970:01:01 00:00:07"}, b"", None),
    ],
)
def test_capture_time_falls_back_to_xmp_and_modification_tags(tags, xmp, time):
    (exif := Image.Exif()).update(tags)
    loaded = LoadedFrame(create_frame(encode_image(BIRD, "JPEG", exif=exif, xmp=xmp)))
    assert loaded.read_metadata().time == time


def test_file_above_buffer_limit_is_streamed(classifier, tmp_path):
    content = ENCODED_BY_FORMAT["PNG"].ljust(MAX_BUFFERED_BYTES + 1, b"\0")
    (path := tmp_path / "large.png").write_bytes(content)
    file_content = LoadedFrame(create_frame(path)).read_content()
    assert (file_content.digest, file_content.data) == (hashlib.sha256(content).hexdigest(), None)
    row, expected = classifier.classify([path, BIRD])
    assert (row.label, row.top) == ("Pink Wader", expected.top)


def test_image_above_pixel_budget_is_reduced_until_crop_needs_it(classifier):
    content = encode_image(BIRD.convert("L").resize((6400, 4800), Image.Resampling.NEAREST), "BMP")
    loaded = LoadedFrame(create_frame(content))
    assert loaded.decode_image(224) == (3200, 2400)
    assert loaded.decode_image(4000) == (6400, 4800)
    row, expected = classifier.classify([content, BIRD.convert("L")], find="never")
    assert row.top[0].label == expected.top[0].label


def test_map_frames_records_photo_errors_and_skips_failed_frames():
    contents = [ENCODED_BY_FORMAT["PNG"], b"damaged", ENCODED_BY_FORMAT["BMP"]]
    frames = [LoadedFrame(create_frame(content)) for content in contents]
    sizes = map_frames(lambda index, frame: frame.decode_image(224), frames)
    assert sizes == {0: BIRD.size, 2: BIRD.size}
    assert [bool(frame.error) for frame in frames] == [False, True, False]
    assert map_frames(lambda index, frame: index, frames) == {0: 0, 2: 2}
