"""Reading camera raw files with LibRaw."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from PIL import ExifTags, Image

from fieldshot.runtime.base.errors import PhotoError
from fieldshot.runtime.media.formats import CORRUPT_TAG_ERRORS
from fieldshot.runtime.media.formats.names import RAW_EXTENSIONS, get_extension

_Tag = ExifTags.Base
_TIFF_MAGIC_BY_BYTE_ORDER = {b"II": b"II*\0", b"MM": b"MM\0*"}
# Olympus and Panasonic use the TIFF structure with their own magic numbers.
_TIFF_VARIANT_MAGICS = (b"IIRO", b"IIRS", b"MMOR", b"IIU\0")
_CR3_MAGIC = b"ftypcrx "
_OTHER_MAGICS_BY_OFFSET = {
    0: (b"FUJIFILM", b"\0MRM", b"FOVb"),
    4: (_CR3_MAGIC,),
    6: (b"HEAPCCDR",),
}
# The PhotometricInterpretation of undemosaiced sensor data.
_COLOUR_FILTER_ARRAY = 32803
# Canon's CR3 stores each IFD as a separate TIFF file, in a box near the start.
_IFD_BY_CR3_BOX = {b"CMT2": ExifTags.IFD.Exif, b"CMT4": ExifTags.IFD.GPSInfo}
_HEADER_BYTES = 1 << 20
_ORIENTATION_BY_LIBRAW_FLIP = (1, 2, 4, 3, 5, 8, 6, 7)
# A preview with a smaller short side is only a thumbnail.
_MIN_PREVIEW_SIDE_PIXELS = 720
# A preview with this fraction of the sensor's short side counts as full resolution.
_FULL_RESOLUTION_FRACTION = 0.8


def is_raw(stream: IO[bytes]) -> bool:
    """Return whether `stream`, which may have no file name, holds a camera raw file.

    Most raw files are TIFF files whose first image is only a thumbnail.
    """
    stream.seek(0)
    header = stream.read(16)
    if header[:4] not in _TIFF_MAGIC_BY_BYTE_ORDER.values():
        return header[:4] in _TIFF_VARIANT_MAGICS or any(
            header.startswith(magics, offset) for offset, magics in _OTHER_MAGICS_BY_OFFSET.items()
        )
    if header[8:10] == b"CR" or get_extension(str(getattr(stream, "name", ""))) in RAW_EXTENSIONS:
        return True
    with suppress(*CORRUPT_TAG_ERRORS):
        stream.seek(0)
        tags = Image.Exif()
        tags.load_from_fp(stream)
        is_main_image = _Tag.ImageWidth in tags and not tags.get(_Tag.NewSubfileType, 0) & 1
        return (
            _Tag.DNGVersion in tags
            or tags.get(_Tag.PhotometricInterpretation) == _COLOUR_FILTER_ARRAY
            or (_Tag.Make in tags and not is_main_image)
        )
    return False


class RawPhoto:
    """An open raw file.

    Attributes:
        size: (width, height) of the developed image, before orientation.
        preview: The embedded JPEG preview, if there is one.
    """

    def __init__(self, stream: IO[bytes], handle: Any) -> None:
        import rawpy

        self._stream = stream
        self._handle = handle
        self.size: tuple[int, int] = handle.sizes.width, handle.sizes.height
        self._orientation = _ORIENTATION_BY_LIBRAW_FLIP[handle.sizes.flip % 8]
        self.preview: bytes | None = None
        # Extract it now, because developing frees the buffer that it is read from.
        with suppress(rawpy.LibRawError):
            if (thumbnail := handle.extract_thumb()).format == rawpy.ThumbFormat.JPEG:
                self.preview = thumbnail.data

    def is_preview_sufficient(self, preview: Image.Image, min_side: int) -> bool:
        """Return whether `preview` has enough resolution for a short side of `min_side` pixels.

        Developing the raw data takes about 100 times as long as decoding the preview.
        """
        required_side = max(min_side, _MIN_PREVIEW_SIDE_PIXELS)
        return min(preview.size) >= min(required_side, _FULL_RESOLUTION_FRACTION * min(self.size))

    def develop_image(self, min_side: int) -> Image.Image:
        """Demosaic to unoriented sRGB, at half size if the short side stays at least `min_side`."""
        half_size = min(self.size) >= 2 * min_side
        return Image.fromarray(
            self._handle.postprocess(use_camera_wb=True, half_size=half_size, user_flip=0)
        )

    def copy_with_exif(self, image: Image.Image, preview: Image.Image | None) -> Image.Image:
        """Return a copy of `image` with the raw file's EXIF, or failing that with `preview`'s."""
        tagged_image = image.copy()
        tagged_image.info.pop("exif", None)
        exif = tagged_image.getexif()
        with suppress(*CORRUPT_TAG_ERRORS):
            for ifd, tags in self._iter_ifds(preview):
                (exif.get_ifd(ifd) if ifd else exif).update(tags)
        exif[_Tag.Orientation] = self._orientation
        return tagged_image

    def _iter_ifds(
        self, preview: Image.Image | None
    ) -> Iterator[tuple[int | None, dict[int, Any]]]:
        """Yield (IFD id, tags) for the main IFD, whose id is None, and the EXIF and GPS IFDs."""
        self._stream.seek(0)
        header = self._stream.read(_HEADER_BYTES)
        exif = Image.Exif()
        if header[:4] in _TIFF_MAGIC_BY_BYTE_ORDER.values():
            self._stream.seek(0)
            exif.load_from_fp(self._stream)
        elif header[:4] in _TIFF_VARIANT_MAGICS:
            exif.load(_TIFF_MAGIC_BY_BYTE_ORDER[header[:2]] + header[4:])
        elif preview:
            exif = preview.getexif()
        yield None, {tag: exif[tag] for tag in exif if tag not in _IFD_BY_CR3_BOX.values()}
        for box_name, ifd in _IFD_BY_CR3_BOX.items():
            yield ifd, exif.get_ifd(ifd)
            if header[4:12] == _CR3_MAGIC and (box_offset := header.find(box_name)) > 0:
                box_tags = Image.Exif()
                box_tags.load(header[box_offset + len(box_name) :])
                yield ifd, dict(box_tags)


@contextmanager
def open_raw(stream: IO[bytes]) -> Iterator[RawPhoto]:
    """Open `stream` as a `RawPhoto`, converting LibRaw errors in the block to `PhotoError`."""
    import rawpy

    stream.seek(0)
    # Given a path, LibRaw reads only the preview, not the whole file. It accepts only UTF-8 paths.
    path = getattr(stream, "name", None)
    source: Any = path if isinstance(path, str) and path.isprintable() else stream
    try:
        with rawpy.imread(source) as handle:
            yield RawPhoto(stream, handle)
    except rawpy.LibRawError as error:
        version = ".".join(map(str, rawpy.libraw_version))
        raise PhotoError(
            f"a raw file that is damaged, or of a kind that LibRaw {version} cannot read"
        ) from error
