"""Deterministic inputs for the golden scenarios, built from the photos in ../shared."""

import shutil
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path

import av
from PIL import ExifTags, Image

SHARED = Path(__file__).resolve().parents[3] / "shared"

EASY_SPECIES = ("014.Indigo_Bunting", "015.Lazuli_Bunting", "046.Gadwall", "047.American_Goldfinch")
LOOKALIKE_SPECIES = (
    "Lincoln Sparrow",
    "Savannah Sparrow",
    "Song Sparrow",
    "Vesper Sparrow",
    "Warbling Vireo",
)
NIGHT_SPECIES = ("bobcat", "coyote", "deer", "raccoon")
# Frames in which the detector finds two animals, and one in which it finds a single animal.
GROUP_FRAMES = tuple(
    SHARED / "traps" / "serengeti" / "animal" / f"{stem}.jpg"
    for stem in ("testing_im19", "testing_im21", "validation_im21", "testing_im1")
)
CLIP_SIZE = (512, 384)

_GPS_TAGS = {
    ExifTags.GPS.GPSLatitudeRef: "S",
    ExifTags.GPS.GPSLatitude: (33.0, 51.0, 36.0),
    ExifTags.GPS.GPSLongitudeRef: "E",
    ExifTags.GPS.GPSLongitude: (151.0, 12.0, 0.0),
}
_JPEG_START_MARKER = b"\xff\xd8"
_JPEG_EXIF_MARKER = b"\xff\xe1"


def list_files(shared_directory: str) -> list[Path]:
    """Return the files of a directory below ../shared, sorted by name."""
    return sorted((SHARED / shared_directory).iterdir(), key=lambda path: path.name)


def list_burst(sequence_id: str) -> list[Path]:
    """Return the frames of a Missouri sequence in capture order, blank frames included."""
    paths = (SHARED / "traps" / "missouri").glob(f"*/{sequence_id}_*.jpg")
    return sorted(paths, key=lambda path: path.name)


def copy_files(sources: Iterable[Path | str], output_directory: str) -> str:
    """Copy `sources` (absolute, or relative to ../shared) and return `output_directory`."""
    Path(output_directory).mkdir(parents=True, exist_ok=True)
    for source in sources:
        shutil.copyfile(SHARED / source, Path(output_directory, Path(source).name))
    return output_directory


def copy_classes(dataset: str, labels: Iterable[str], indices: range, output_directory: str) -> str:
    """Copy the photos at `indices` of each class into `output_directory`/LABEL/."""
    for label in labels:
        paths = list_files(f"{dataset}/{label}")
        copy_files((paths[index] for index in indices), f"{output_directory}/{label}")
    return output_directory


def write_resized(source: Path, size: tuple[int, int], output_path: str, **save_options) -> None:
    """Write `source` at `size` (width, height), in the format of `output_path`'s suffix."""
    Path(output_path).parent.mkdir(parents=True, exist_ok=True)
    with Image.open(source) as image:
        image.convert("RGB").resize(size).save(output_path, **save_options)


def write_rotated(source: Path, output_path: str) -> None:
    """Write `source` on its side, with the EXIF orientation that turns it upright again."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    with Image.open(source) as image:
        image.transpose(Image.Transpose.ROTATE_90).save(output_path, exif=exif, quality=95)


def write_person_frame(output_path: str) -> None:
    """Write a blank camera-trap frame with a photo of a person pasted into it."""
    with (
        Image.open(SHARED / "formats/trailcam/blank.jpg") as blank,
        Image.open(SHARED / "formats/avif/kimono.avif") as person,
    ):
        frame = blank.resize((1280, 960))
        frame.paste(person.convert("RGB").resize((350, 600)), (300, 50))
    Path(output_path).parent.mkdir(parents=True, exist_ok=True)
    frame.save(output_path, quality=90)


def write_timestamped(source: Path, capture_time: datetime, output_path: Path) -> None:
    """Copy a JPEG with no EXIF, adding `capture_time` and a position without encoding it again."""
    exif = Image.Exif()
    exif_time = capture_time.strftime("%Y:%m:%d %H:%M:%S")
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = exif_time
    exif.get_ifd(ExifTags.IFD.GPSInfo).update(_GPS_TAGS)
    payload = exif.tobytes()
    segment = _JPEG_EXIF_MARKER + (len(payload) + 2).to_bytes(2, "big") + payload
    body = source.read_bytes().removeprefix(_JPEG_START_MARKER)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    output_path.write_bytes(_JPEG_START_MARKER + segment + body)


def write_clip(frame_paths: Sequence[Path], frame_rate: int, output_path: str) -> str:
    """Write a lossless Matroska clip with one frame for each of `frame_paths`."""
    Path(output_path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(output_path, "w") as container:
        container.metadata["creation_time"] = "2026-05-03T12:00:00Z"
        stream = container.add_stream("ffv1", rate=frame_rate)
        stream.codec_context.width, stream.codec_context.height = CLIP_SIZE
        stream.codec_context.pix_fmt = "yuv420p"
        for path in frame_paths:
            with Image.open(path) as image:
                frame = av.VideoFrame.from_image(image.convert("RGB").resize(CLIP_SIZE))
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return output_path
