"""Precomputed detections from a file in MegaDetector's batch output format."""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fieldshot.runtime.base.errors import FieldshotError, PhotoError
from fieldshot.runtime.base.files import PathLike, read_text
from fieldshot.runtime.detection.detections import Detections
from fieldshot.runtime.detection.roots import (
    PathParts,
    find_root,
    index_by_relative_path,
    split_path,
)
from fieldshot.runtime.media.frame import LoadedFrame, map_frames
from fieldshot.runtime.types import Category, Detection, Media

_MAX_FILE_BYTES = 2 * 10**9
# Any other category name denotes an animal.
_CATEGORY_BY_NAME: dict[str, Category | None] = {
    "empty": None,
    "person": "person",
    "human": "person",
    "vehicle": "vehicle",
}

# The JSON object of an image, or of one of its detections.
MegaDetectorEntry = dict[str, Any]


@dataclass(frozen=True)
class MegaDetectorFile:
    """A detector that looks up each photo's detections in a MegaDetector output file.

    Attributes:
        source: Path of the file.
        digest: SHA-256 hex digest of its text.
        document: Its top-level JSON object, without "images".
        entries: Each image's entry, by its path relative to `root`. Entries are kept as JSON
            text, which takes a fraction of the memory of parsed objects.
        root: The local directory that the keys of `entries` are relative to.
        min_confidence: Detections with a lower confidence are dropped.
    """

    source: Path
    digest: str
    document: dict[str, Any]
    entries: dict[str, str]
    root: PathParts
    min_confidence: float

    def get_entry(self, path: str) -> MegaDetectorEntry | None:
        """Return the image entry of the photo at `path`, or None if the file does not list it."""
        entry_json = self.entries.get(self._to_relative_path(path))
        return json.loads(entry_json) if entry_json else None

    def select_paths(self, paths: Iterable[str]) -> "MegaDetectorFile":
        """Return a copy that has only the entries of the photos at `paths`."""
        keys = [key for key in map(self._to_relative_path, paths) if key in self.entries]
        return replace(self, entries={key: self.entries[key] for key in keys})

    def _to_relative_path(self, path: str) -> str:
        """Return `path` relative to `root` with forward slashes, or "" if it is outside `root`."""
        parts = split_path(os.path.abspath(path))
        return "/".join(parts[len(self.root) :]) if parts[: len(self.root)] == self.root else ""

    def covers(self, media: Media) -> bool:
        """Return whether the file applies to `media`: a photo file, not video or in-memory data."""
        return media.path is not None and media.frame is None

    def get_cache_key(self, media: Media) -> str:
        """Return the photo's listed detections as text."""
        return str(self.list_detections(media))

    def detect_batch(self, frames: Sequence[LoadedFrame]) -> Detections:
        """Return the listed detections, and set `error` on the frames that have no valid entry."""
        records = map_frames(lambda _, frame: self.list_detections(frame.media), frames)
        return Detections.from_records(records)

    def list_detections(self, media: Media) -> list[Detection]:
        """Return the detections that the file lists for `media`, in descending confidence.

        Raises:
            PhotoError: The file has no entry for the photo, or records a failure for it.
        """
        entry = self.get_entry(media.path or "")
        if entry is None:
            raise PhotoError(f"not in {self.source.name}")
        if entry.get("failure") or entry.get("detections") is None:
            raise PhotoError(
                f"the detector failed on it: {entry.get('failure') or 'no cause given'}"
            )
        ranked = sorted(entry["detections"], key=lambda detection: -detection["conf"])
        return [detection for detection in map(self.parse_detection, ranked) if detection]

    def parse_detection(self, entry: MegaDetectorEntry) -> Detection | None:
        """Convert a detection's JSON object to a `Detection` with its box clipped to the image.

        Returns None if its category is "empty", its confidence is below `min_confidence`, or
        the clipped box has no area.
        """
        category_name = self.document["detection_categories"].get(str(entry["category"]), "empty")
        category = _CATEGORY_BY_NAME.get(category_name.strip().lower(), "animal")
        raw_left, raw_top, raw_width, raw_height = entry["bbox"]
        left, top = max(raw_left, 0), max(raw_top, 0)
        width = round(min(raw_left + raw_width, 1) - left, 6)
        height = round(min(raw_top + raw_height, 1) - top, 6)
        if category is None or entry["conf"] < self.min_confidence or min(width, height) <= 0:
            return None
        box = float(left), float(top), float(width), float(height)
        return Detection(category, float(entry["conf"]), box)


def read_megadetector(
    source: PathLike, photo_paths: Iterable[str], min_confidence: float
) -> MegaDetectorFile:
    """Read and validate a MegaDetector output file.

    Args:
        source: Path of the JSON file.
        photo_paths: The job's photos. The file does not record which directory its paths are
            relative to, so that is inferred from these.
        min_confidence: Detections with a lower confidence are dropped.

    Raises:
        FieldshotError: The file is malformed, or does not describe these photos.
    """
    source = Path(source)
    if not 0 <= min_confidence <= 1:
        raise FieldshotError(f"min_detection must be from 0 to 1, not {min_confidence}")
    text = read_text(source, _MAX_FILE_BYTES)
    try:
        document, images = _parse_document(text)
        # Existing journals store the digest of the decoded text, not of the file's bytes.
        digest = hashlib.sha256(text.encode()).hexdigest()
        stripped_prefix, entries = index_by_relative_path(images)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise FieldshotError(f"{source} is not in MegaDetector's output format: {cause}") from error
    root = find_root(source, entries, stripped_prefix, list(photo_paths))
    return MegaDetectorFile(source, digest, document, entries, root, min_confidence)


def _parse_document(text: str) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    """Return the top-level object without "images", and (path, JSON text) for each image."""
    images: list[tuple[str, str]] = []
    first_file_by_category: dict[str, str] = {}

    def extract_image(json_object: MegaDetectorEntry) -> MegaDetectorEntry | None:
        """Move each image to `images` as it is parsed, which bounds the peak memory."""
        if not ("file" in json_object and json_object.keys() & {"detections", "failure"}):
            return json_object
        file_name = json_object["file"]
        for detection in json_object.get("detections") or ():
            _validate_detection(file_name, detection)
            first_file_by_category.setdefault(str(detection["category"]), file_name)
        images.append((file_name, json.dumps(json_object, separators=(",", ":"))))
        return None

    document = json.loads(text, object_hook=extract_image)
    if not isinstance(document, dict):
        raise ValueError("it is not a JSON object with images and detection_categories")
    # The remaining images have neither "detections" nor "failure", and count as failed.
    images += [(image["file"], json.dumps(image)) for image in document.pop("images") if image]
    category_names = document["detection_categories"]
    if not all(isinstance(name, str) for name in category_names.values()):
        raise ValueError("a name in detection_categories is not a string")
    if unlisted_categories := first_file_by_category.keys() - {"0", *category_names}:
        category = min(unlisted_categories)
        raise ValueError(f"{first_file_by_category[category]} has the unlisted category {category}")
    return document, images


def _validate_detection(file_name: str, detection: MegaDetectorEntry) -> None:
    left, top, width, height = detection["bbox"]
    if not all(-1 <= value <= 2 for value in (left, top, width, height, detection["conf"])):
        raise ValueError(f"{file_name} has a bbox or conf value that is not from 0 to 1")
