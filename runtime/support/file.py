"""The support set, and its file format: a zip of an index, embeddings and each photo's crop."""

import io
import json
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

import numpy as np
from PIL import Image

from fieldshot.runtime.base.arrays import Floats, Indices, Pixels
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import check_format
from fieldshot.runtime.support.migrations import CURRENT_VERSION, upgrade_index

FORMAT = "fieldshot-support"
# The side of a stored crop in pixels. A close-up keeps what the high-resolution encoder needs.
CROP_SIZE = 224
CLOSE_UP_CROP_SIZE = 336
# The class index, and the directory in the name, of a photo that is of none of the classes.
NEGATIVE_CLASS = -1
NEGATIVE_DIRECTORY = "(other)"

_ZIP_SIGNATURE = b"PK"
_SQLITE_SIGNATURE = b"SQLite format 3"
_INDEX_ENTRY = "support.json"
_EMBEDDINGS_ENTRY = "embeddings.npy"
_EXTRA_EMBEDDINGS_ENTRY = "further/{}.npy"
_CROP_ENTRY = "crops/{:06}.jpg"
# Stored keys that differ from the names in the code.
_EXTRA_EMBEDDINGS_KEY = "further"
_HOLDOUT_GROUP_KEY = "burst"

# How a photo's crop was chosen. "unseen" is a centre crop made without a detector, and "missed"
# is a scene in which the detector found no animal.
Framing = Literal["unseen", "close-up", "box", "missed"]


@dataclass(frozen=True)
class SupportSet:
    """S labelled photos, as embeddings.

    Attributes:
        labels: the class names.
        classes: (S,) indices into `labels`, or `NEGATIVE_CLASS`.
        names: each photo's path relative to the support directory.
        embeddings: (S, d).
        space_id: the embedding space of `embeddings`.
        framings: how each photo was cropped.
        holdout_groups: (S,) ids of the groups that cross-validation must not split.
        extra_embeddings: other encoders' embeddings, by encoder id and then by row. Missing ones
            are computed on demand.
        digest: hash of the labels and the photos, set when they are embedded.
    """

    labels: tuple[str, ...]
    classes: Indices
    names: tuple[str, ...]
    embeddings: Floats
    space_id: str
    framings: tuple[Framing, ...]
    holdout_groups: Indices
    extra_embeddings: Mapping[str, Mapping[int, Floats]]
    digest: str = ""

    @property
    def is_of_animals(self) -> bool:
        """Whether the detector missed few enough photos for its "empty" to be trusted."""
        pairs = zip(self.framings, self.classes, strict=True)
        framings = [framing for framing, class_index in pairs if class_index != NEGATIVE_CLASS]
        return 3 * framings.count("missed") <= len(framings) + 2

    @property
    def is_from_frames(self) -> bool:
        """Whether at least half of the photos are boxes cropped from scenes."""
        return 2 * self.framings.count("box") >= int((self.classes != NEGATIVE_CLASS).sum())

    @property
    def photo_counts(self) -> dict[str, int]:
        """The number of photos of each label."""
        counts = np.bincount(self.classes[self.classes != NEGATIVE_CLASS])
        return dict(zip(self.labels, counts.tolist(), strict=True))


def encode_crop(pixels: Pixels) -> bytes:
    """Encode `pixels` as a JPEG with no chroma subsampling, and no position, time or camera."""
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "JPEG", quality=95, subsampling=0)
    return stream.getvalue()


class SupportWriter:
    """Writes a support file incrementally, so that the crops are never all in memory."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._archive = zipfile.ZipFile(stream, "w")

    def add_crop(self, index: int, crop: bytes) -> None:
        """Write the JPEG `crop` of the photo at `index`."""
        self._archive.writestr(zipfile.ZipInfo(_CROP_ENTRY.format(index)), crop)

    def write_support_set(self, support: SupportSet) -> None:
        """Write the index and the embeddings. Call it once, before `close`."""
        photos = zip(
            support.names,
            support.classes.tolist(),
            support.framings,
            support.holdout_groups.tolist(),
            strict=True,
        )
        index = {
            "format": FORMAT,
            "version": CURRENT_VERSION,
            "space": support.space_id,
            "labels": support.labels,
            "photos": [
                {"name": name, "class": class_index, "framing": framing, _HOLDOUT_GROUP_KEY: group}
                for name, class_index, framing, group in photos
            ],
            _EXTRA_EMBEDDINGS_KEY: {
                encoder_id: list(embeddings_by_row)
                for encoder_id, embeddings_by_row in support.extra_embeddings.items()
            },
        }
        self._archive.writestr(zipfile.ZipInfo(_INDEX_ENTRY), json.dumps(index))
        self._write_array(_EMBEDDINGS_ENTRY, support.embeddings)
        for encoder_index, embeddings_by_row in enumerate(support.extra_embeddings.values()):
            embeddings = np.array(list(embeddings_by_row.values()), np.float32)
            self._write_array(_EXTRA_EMBEDDINGS_ENTRY.format(encoder_index), embeddings)

    def close(self) -> None:
        """Write the zip's central directory. The underlying stream stays open."""
        self._archive.close()

    def _write_array(self, entry_name: str, array: Floats) -> None:
        with self._archive.open(entry_name, "w", force_zip64=True) as stream:
            np.save(stream, array, allow_pickle=False)


def read_support(path: Path) -> SupportSet:
    """Read everything but the crops from a support file of any supported version.

    Raises:
        FieldshotError: if the file is of another kind, is damaged, or is from a newer release.
    """
    _check_signature(path)
    with _open_archive(path) as archive:
        stored_index = json.loads(archive.read(_INDEX_ENTRY))
        check_format(path, stored_index["format"], stored_index["version"], FORMAT, CURRENT_VERSION)
        index, entry_names = upgrade_index(stored_index)
        labels, photos = tuple(index["labels"]), index["photos"]
        classes = np.array([photo["class"] for photo in photos], np.int64)
        embeddings = _read_array(archive, _EMBEDDINGS_ENTRY)
        used_classes = set(classes.tolist()) - {NEGATIVE_CLASS}
        if len(embeddings) != len(classes) or used_classes != set(range(len(labels))):
            raise ValueError("its labels and embeddings do not match")
        extra_embeddings = {}
        for encoder_index, (encoder_id, rows) in enumerate(index[_EXTRA_EMBEDDINGS_KEY].items()):
            name = entry_names.get(encoder_id, _EXTRA_EMBEDDINGS_ENTRY.format(encoder_index))
            extra_embeddings[encoder_id] = dict(zip(rows, _read_array(archive, name), strict=True))
        return SupportSet(
            labels=labels,
            classes=classes,
            names=tuple(photo["name"] for photo in photos),
            embeddings=embeddings,
            space_id=index["space"],
            framings=tuple(photo["framing"] for photo in photos),
            holdout_groups=np.array([photo[_HOLDOUT_GROUP_KEY] for photo in photos], np.int64),
            extra_embeddings=extra_embeddings,
        )


@contextmanager
def open_crops(path: Path) -> Iterator[Callable[[int], bytes]]:
    """Open a support file, and yield a function that reads a photo's JPEG crop by its index."""
    with _open_archive(path) as archive:
        yield lambda index: archive.read(_CROP_ENTRY.format(index))


def _check_signature(path: Path) -> None:
    """Raise FieldshotError, with what to pass instead, if the file `path` is not a zip file."""
    with path.open("rb") as stream:
        header = stream.read(len(_SQLITE_SIGNATURE))
    if header == _SQLITE_SIGNATURE:
        raise FieldshotError(
            f"{path} is a database, not a support file. If it is a project, pass it as --project, "
            "or save its examples with `fieldshot enroll --support PROJECT --out FILE`"
        )
    # An empty file is a truncated one.
    if header and not header.startswith(_ZIP_SIGNATURE):
        raise FieldshotError(
            f"{path} is not a support file. --support needs example photos, not a list of names: "
            "a directory with one subdirectory per class, or a file from `fieldshot enroll`. If "
            "you have no examples, `fieldshot review DIRECTORY` groups the photos in DIRECTORY "
            "for you to name"
        )


def _read_array(archive: zipfile.ZipFile, entry_name: str) -> Floats:
    with archive.open(entry_name) as stream:
        array: Floats = np.lib.format.read_array(stream, allow_pickle=False)
    return array


@contextmanager
def _open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open the zip file, and convert any parsing error in the block to `FieldshotError`."""
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        raise FieldshotError(
            f"{path} is damaged, or is not a support file from `fieldshot enroll` ({error})"
        ) from error
