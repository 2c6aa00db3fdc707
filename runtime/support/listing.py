"""Listing of a support set's photos from a directory, a support file or a mapping."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fieldshot.runtime.base.arrays import Indices
from fieldshot.runtime.base.defaults import MIN_DETECTION
from fieldshot.runtime.base.errors import FieldshotError, PhotoError
from fieldshot.runtime.base.files import PathLike, get_portable_signature
from fieldshot.runtime.base.text import normalize_name
from fieldshot.runtime.detection.megadetector import read_megadetector
from fieldshot.runtime.media.discovery import find_classes, find_photos
from fieldshot.runtime.media.frame import Frame
from fieldshot.runtime.media.inputs import Photos, create_frame, iter_frames
from fieldshot.runtime.support.class_names import warn_about_directories
from fieldshot.runtime.support.file import (
    NEGATIVE_CLASS,
    NEGATIVE_DIRECTORY,
    SupportSet,
    read_support,
)
from fieldshot.runtime.types import Box, Media, UnreadableMedia

logger = logging.getLogger(__name__)

# A directory of class directories, a support file, or photos by label.
SupportSource = PathLike | Mapping[str, Photos]

MAX_CLASSES = 10_000
MAX_PHOTOS = 500_000


@dataclass(frozen=True)
class StoredPhoto:
    """A reference to row `index` of `support_set`, which was read from the support file `path`."""

    path: Path
    index: int
    support_set: SupportSet


@dataclass(frozen=True)
class SupportPhoto:
    """One photo of a support set, before it is embedded.

    Attributes:
        label: its class name, or None for a negative example.
        name: its path relative to the support directory.
        source: where its pixels come from.
        stat_signature: of its file when it was listed, to detect a change before a later read.
        box: the box of its animal, if one was given.
    """

    label: str | None
    name: str
    source: Frame | StoredPhoto
    stat_signature: str | None
    box: Box | None = None


@dataclass(frozen=True)
class SupportListing:
    """Labelled photos that have been listed but not yet embedded."""

    photos: tuple[SupportPhoto, ...]

    @property
    def labels(self) -> tuple[str, ...]:
        """The distinct class names, in order of first appearance."""
        return tuple(dict.fromkeys(photo.label for photo in self.photos if photo.label is not None))

    @property
    def classes(self) -> Indices:
        """Each photo's index into `labels`, or `NEGATIVE_CLASS`."""
        indices: dict[str | None, int] = {label: index for index, label in enumerate(self.labels)}
        classes = [indices.get(photo.label, NEGATIVE_CLASS) for photo in self.photos]
        return np.array(classes, np.int64)


def list_support(
    support: SupportSource | SupportListing,
    *,
    add: Sequence[SupportSource | SupportListing] = (),
    remove: Sequence[str] = (),
    other: Photos | None = None,
    detections: PathLike | None = None,
    min_detection: float = MIN_DETECTION,
) -> SupportListing:
    """List and check the photos of `support`. No model is needed, so errors are reported early.

    Args:
        add: more sources, merged in after `remove` is applied.
        remove: labels, photo names, or directories of photo names to leave out.
        other: negative examples, which are of none of the classes.
        detections: a MegaDetector output file that gives the photos' boxes.
        min_detection: the minimum confidence of a box in `detections`.
    """
    photos = _remove_photos(_list_photos(support), [remove] if isinstance(remove, str) else remove)
    for source in add:
        photos = _append_photos(photos, _match_existing_labels(photos, _list_photos(source)))
    if other is not None:
        negatives = _create_photos(None, _collect_frames(NEGATIVE_DIRECTORY, other))
        photos = _append_photos(photos, negatives)
    if detections is not None:
        photos = _attach_boxes(photos, detections, min_detection)
    listing = SupportListing(tuple(photos))
    labels = listing.labels
    source_name = "the support set" if isinstance(support, Mapping | SupportListing) else support
    if not labels:
        raise FieldshotError(f"{source_name} has no classes")
    if len(labels) > MAX_CLASSES or len(photos) > MAX_PHOTOS:
        raise FieldshotError(
            f"{source_name} has {len(labels):,} classes and {len(photos):,} photos; "
            f"the limits are {MAX_CLASSES:,} and {MAX_PHOTOS:,}"
        )
    labels_by_key: dict[str, str] = {}
    for label in labels:
        if (first_label := labels_by_key.setdefault(normalize_name(label), label)) != label:
            logger.warning(
                "the labels %r and %r are nearly identical, but are treated as two classes",
                first_label,
                label,
            )
    return listing


def _list_photos(support: SupportSource | SupportListing) -> list[SupportPhoto]:
    if isinstance(support, SupportListing):
        return _append_photos([], list(support.photos))
    photos = []
    if isinstance(support, Mapping):
        for label in support:
            if not isinstance(label, str):
                raise FieldshotError(f"every label must be a string, not {label!r}")
        for label, class_photos in support.items():
            photos += _create_photos(label, _collect_frames(label, class_photos))
        return photos
    path = Path(support)
    if path.is_file():
        return _list_stored_photos(path)
    paths_by_label = find_classes(path)
    warn_about_directories(path, paths_by_label)
    for label, photo_paths in paths_by_label.items():
        photos += _create_photos(label, map(create_frame, photo_paths), root=path)
    return photos


def _list_stored_photos(path: Path) -> list[SupportPhoto]:
    signature = get_portable_signature(str(path))
    support = read_support(path)
    return [
        SupportPhoto(
            label=None if class_index == NEGATIVE_CLASS else support.labels[class_index],
            name=support.names[index],
            source=StoredPhoto(path, index, support),
            stat_signature=signature,
        )
        for index, class_index in enumerate(support.classes)
    ]


def _collect_frames(label: str, photos: Photos) -> list[Frame]:
    """Return the frames of one class, and raise `FieldshotError` for a missing or invalid photo."""
    if isinstance(photos, list | tuple):
        # `iter_frames` is lenient here, because a mistyped query path only gives an error row.
        for path in photos:
            if isinstance(path, str | os.PathLike) and not find_photos(path):
                raise FieldshotError(f"no photos in {path}")
    frames = []
    for index, frame in enumerate(iter_frames(photos)):
        if isinstance(frame, UnreadableMedia):
            raise FieldshotError(f"cannot read the support photo {label}/{index} ({frame.error})")
        frames.append(frame)
    if not frames:
        raise FieldshotError(f"the class {label!r} has no photos")
    return frames


def _create_photos(
    label: str | None, frames: Iterable[Frame], root: Path | None = None
) -> list[SupportPhoto]:
    """Name each frame by its path relative to `root`, or else as label/(file name or index)."""
    directory = NEGATIVE_DIRECTORY if label is None else label
    photos = []
    for index, frame in enumerate(frames):
        path = frame.media.path
        if root and path:
            name = Path(path).relative_to(root).as_posix()
        else:
            name = f"{directory}/{os.path.basename(path) if path else index}"
        photos.append(SupportPhoto(label, name, frame, path and get_portable_signature(path)))
    return photos


def _remove_photos(photos: list[SupportPhoto], targets: Sequence[str]) -> list[SupportPhoto]:
    """Return the photos whose label, name and parent directories are not among `targets`."""
    for target in targets:
        prefix = f"{target.rstrip('/')}/"
        remaining = [
            photo
            for photo in photos
            if target != photo.label and not f"{photo.name}/".startswith(prefix)
        ]
        if len(remaining) == len(photos):
            raise FieldshotError(
                f"cannot remove {target}: no class or photo has that name; "
                "`fieldshot info --json --support FILE` lists them"
            )
        photos = remaining
    return photos


def _match_existing_labels(
    photos: list[SupportPhoto], new_photos: list[SupportPhoto]
) -> list[SupportPhoto]:
    """Return `new_photos`, relabelled where a label normalizes to an existing class's."""
    existing_labels = {photo.label for photo in photos if photo.label}
    labels_by_key = {normalize_name(label): label for label in sorted(existing_labels)}
    replacements: dict[str | None, str] = {}
    for label in dict.fromkeys(photo.label for photo in new_photos):
        if not label or label in existing_labels:
            continue
        if existing_label := labels_by_key.get(normalize_name(label)):
            logger.info("Adding the photos of %r to the class %r.", label, existing_label)
            replacements[label] = existing_label
    return [
        replace(photo, label=replacements.get(photo.label, photo.label)) for photo in new_photos
    ]


def _append_photos(
    photos: list[SupportPhoto], new_photos: list[SupportPhoto]
) -> list[SupportPhoto]:
    """Concatenate the lists, numbering duplicate names, because cameras reuse file names."""
    used_names = {photo.name for photo in photos}
    combined = list(photos)
    for photo in new_photos:
        name, copy_number = photo.name, 1
        stem, suffix = os.path.splitext(name)
        while name in used_names:
            copy_number += 1
            name = f"{stem} ({copy_number}){suffix}"
        used_names.add(name)
        combined.append(replace(photo, name=name))
    return combined


def _attach_boxes(
    photos: list[SupportPhoto], detections_path: PathLike, min_confidence: float
) -> list[SupportPhoto]:
    """Give each photo its most confident animal box. Others are left to the built-in detector."""
    paths = [
        photo.source.media.path if isinstance(photo.source, Frame) else None for photo in photos
    ]
    detections_file = read_megadetector(detections_path, filter(None, paths), min_confidence)
    boxed_photos = []
    for photo, path in zip(photos, paths, strict=True):
        if path and detections_file.get_entry(path):
            try:
                detections = detections_file.list_detections(Media(path))
            except PhotoError as error:
                raise FieldshotError(f"cannot crop the support photo {path} ({error})") from error
            animals = [detection for detection in detections if detection.category == "animal"]
            if animals:
                photo = replace(photo, box=animals[0].box)
            elif photo.label is not None:
                logger.warning("the detections file has no animal in the support photo %s", path)
        boxed_photos.append(photo)
    return boxed_photos
