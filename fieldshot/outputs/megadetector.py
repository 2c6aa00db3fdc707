"""Formats predictions in MegaDetector's batch output format, as Timelapse imports it."""

import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count, groupby
from pathlib import Path
from typing import Any

from fieldshot.outputs.jsonl import list_verified_labels
from fieldshot.runtime.base.defaults import MIN_DETECTION
from fieldshot.runtime.detection.megadetector import MegaDetectorEntry, MegaDetectorFile
from fieldshot.runtime.types import (
    FULL_FRAME_BOX,
    Box,
    Detection,
    Prediction,
    get_category,
    split_rows_by_species,
)
from fieldshot.version import __version__

# The key of an image's verified labels. The format itself does not tell them from a model's.
VERIFIED_LABELS_KEY = "verified_labels"

_DEFAULT_CATEGORIES = {"1": "animal", "2": "person", "3": "vehicle"}
# Timelapse hides a class whose score is below this divided by 2.5, and always one below 0.03.
_CLASSIFICATION_THRESHOLD = 0.075
_BUILTIN_DETECTOR_INFO = {
    "detector": f"fieldshot {__version__}",
    "detector_metadata": {"typical_detection_threshold": MIN_DETECTION},
}
# Bounds the size of an entry whose count is mistyped.
_MAX_BOXES_PER_ROW = 1000
# Detectors copy a photo's metadata, which may include its position, under keys like these.
_POSITION_KEY = re.compile(r"exif|gps|latitude|longitude|^(lat|lon|lng|long)$", re.I)

_Classifications = list[tuple[str, float]]  # each is a class id and its score


def format_megadetector(
    predictions: Iterable[Prediction],
    labels: Sequence[str],
    roots: Sequence[Path],
    detections: MegaDetectorFile | None,
    *,
    gps: bool,
) -> Iterator[str]:
    """Yield the lines of a MegaDetector JSON document, with one image on each line.

    Args:
        predictions: the rows, with those of one file consecutive.
        roots: paths are written relative to the only root. With several, which means several
            drives, they are absolute.
        detections: the detector's file that the run used. Its entries are kept, and classes are
            added to its animals.
        gps: whether to write positions. If not, they are also removed from the kept entries.
    """
    builder = _DocumentBuilder(labels, roots, detections)
    yield json.dumps(builder.build_header()).removesuffix("}") + ', "images": ['
    for index, (path, group) in enumerate(groupby(predictions, lambda row: row.path)):
        rows = split_rows_by_species(group)
        image = builder.build_image(path or "", rows)
        # An entry of the detector's file may have those of an earlier export.
        image.pop(VERIFIED_LABELS_KEY, None)
        if verified_labels := list_verified_labels(rows):
            image[VERIFIED_LABELS_KEY] = verified_labels
        if gps and rows[0].latitude is not None:
            image |= {"latitude": rows[0].latitude, "longitude": rows[0].longitude}
        elif not gps and detections:
            image = _remove_position_keys(image)
        yield ("," if index else " ") + json.dumps(image)
    yield "]}"


class _DocumentBuilder:
    """Builds the header and the image entries of one document, with consistent ids."""

    def __init__(
        self, labels: Sequence[str], roots: Sequence[Path], detector_file: MegaDetectorFile | None
    ) -> None:
        self._roots = roots
        self._detector_file = detector_file
        self._unknown_label = "unknown"
        while self._unknown_label in labels:
            self._unknown_label += " (none of these)"
        # It is first, because Timelapse complains if the first class has a category's name.
        all_labels = [self._unknown_label, *labels]
        self._class_ids = {label: str(index) for index, label in enumerate(all_labels)}
        document: Mapping[str, Any] = (
            detector_file.document if detector_file else {"info": _BUILTIN_DETECTOR_INFO}
        )
        self._detector_info = document.get("info", {})
        self._categories = _add_default_categories(
            document.get("detection_categories", _DEFAULT_CATEGORIES)
        )
        self._category_ids = {name: category_id for category_id, name in self._categories.items()}

    def build_header(self) -> dict[str, Any]:
        """Return the document without its images."""
        return {
            "info": {
                **_remove_position_keys(self._detector_info),
                "format_version": "1.6",
                "classifier": f"fieldshot {__version__}",
                "classifier_metadata": {
                    "typical_classification_threshold": _CLASSIFICATION_THRESHOLD
                },
            },
            "detection_categories": self._categories,
            "classification_categories": {
                class_id: label for label, class_id in self._class_ids.items()
            },
        }

    def build_image(self, path: str, rows: list[Prediction]) -> MegaDetectorEntry:
        """Return the entry of the photo or video at `path`, given its `rows`, split by species."""
        detector_file = self._detector_file
        input_entry = detector_file.get_entry(path) if detector_file else None
        file = input_entry["file"].replace("\\", "/") if input_entry else self._format_path(path)
        if rows[-1].status == "error":
            return {"file": file, "failure": rows[-1].error, "detections": None}
        is_overruled_by_label = any(row.verified and not row.is_classified for row in rows)
        if detector_file and input_entry and not is_overruled_by_label:
            input_detections = input_entry.get("detections")
            if input_detections is not None:
                entries = list(
                    self._classify_input_detections(detector_file, input_detections, rows)
                )
                self._complete_input_entries(detector_file, entries, rows)
                return input_entry | {"file": file, "detections": entries}
        rows_by_frame = {
            frame_number: list(group)
            for frame_number, group in groupby(rows, lambda row: row.frame)
        }
        detections = [
            detection
            for frame_rows in rows_by_frame.values()
            for detection in self._build_frame_detections(frame_rows)
        ]
        image: MegaDetectorEntry = {"file": file, "detections": detections}
        if rows[0].frame is not None:
            image |= {"frame_rate": rows[0].frame_rate, "frames_processed": list(rows_by_frame)}
        return image

    def _format_path(self, path: str) -> str:
        if len(self._roots) == 1:
            return Path(os.path.relpath(path, self._roots[0])).as_posix()
        return Path(os.path.abspath(path)).as_posix()

    def _build_classifications(self, row: Prediction) -> _Classifications:
        if row.status == "unknown":
            # Timelapse shows only the highest score, so the nearest species must not be listed.
            score = round(max(1.0 - (row.known or 0), _CLASSIFICATION_THRESHOLD), 6)
            return [(self._class_ids[self._unknown_label], score)]
        return [
            (self._class_ids[candidate.label], candidate.confidence)
            for candidate in row.top
            if candidate.label in self._class_ids
        ]

    def _build_frame_detections(self, rows: list[Prediction]) -> list[MegaDetectorEntry]:
        """Return the detection entries of one photo or video frame, from its `rows`."""
        # Of the rows that share a box, the last one gets it.
        rows_by_box = {row.box: row for row in rows if row.status != "empty"}
        detections_by_box = {
            detection.box: detection for row in rows for detection in row.detections or ()
        }
        # Classes exist only inside a detection, so a close-up gets one that covers the frame.
        for row in rows:
            if row.verified:
                needs_detection = row.status != "empty"
            else:
                needs_detection = row.is_classified and row.box not in detections_by_box
            if needs_detection:
                detections_by_box[row.box] = Detection(get_category(row.status), 1.0, row.box)
        unnamed_row = next((row for row in rows if row.status == "unknown"), None)
        entries, spare_entries = [], []
        for box, detection in detections_by_box.items():
            box_row = rows_by_box.get(box)
            entry = self._build_entry(detection, rows[0].frame)
            classes = None
            if box_row and box_row.is_classified:
                classes = self._build_classifications(box_row)
            elif box_row is None and detection.label in self._class_ids:
                classes = [(self._class_ids[detection.label], detection.label_confidence or 0)]
            elif box_row is None and detection.category == "animal" and unnamed_row:
                classes = self._build_classifications(unnamed_row)
            entries.append(_replace_classifications(entry, classes))
            if box_row is None:
                spare_entries.append(entries[-1])
        for row in rows:
            if row.status != "empty" and (row.verified or row.is_classified):
                box_count = (row.count or 1) if row.verified else 1
                missing_count = box_count - 1 if rows_by_box[row.box] is row else box_count
                entries += self._assign_boxes(row, missing_count, spare_entries)
        return entries

    def _build_entry(self, detection: Detection, frame_number: int | None) -> MegaDetectorEntry:
        entry: MegaDetectorEntry = {
            "category": self._category_ids[detection.category],
            "conf": detection.confidence,
            "bbox": detection.box or FULL_FRAME_BOX,
        }
        if frame_number is not None:
            entry["frame_number"] = frame_number
        return entry

    def _assign_boxes(
        self, row: Prediction, box_count: int, spare_entries: list[MegaDetectorEntry]
    ) -> list[MegaDetectorEntry]:
        """Give `box_count` more boxes the classes of `row`, as Timelapse counts animals by boxes.

        Those of `spare_entries` that have its class, and then the most confident, are updated in
        place and removed from that list. Return new whole-frame entries for the remainder.
        """
        template = self._build_entry(Detection(get_category(row.status), 1.0, None), row.frame)
        if row.is_classified:
            template["classifications"] = self._build_classifications(row)
        candidates = [entry for entry in spare_entries if entry["category"] == template["category"]]
        candidates.sort(
            key=lambda entry: (_get_top_class(entry) != _get_top_class(template), -entry["conf"])
        )
        assigned_entries = candidates[:box_count]
        for entry in assigned_entries:
            spare_entries.remove(entry)
            entry.update(template, bbox=entry["bbox"])
        return [template] * (min(box_count, _MAX_BOXES_PER_ROW) - len(assigned_entries))

    def _complete_input_entries(
        self,
        detector_file: MegaDetectorFile,
        entries: list[MegaDetectorEntry],
        rows: list[Prediction],
    ) -> None:
        """Update a photo's `entries` in place, so that each verified animal has one."""
        photo_rows = [row for row in rows if row.verified and row.frame is None]
        if not photo_rows:
            return
        detections = filter(None, map(detector_file.parse_detection, entries))
        animal_boxes = {item.box for item in detections if item.category == "animal"}
        spare_entries = [
            entry
            for entry in entries
            if "classifications" not in entry and entry["conf"] >= MIN_DETECTION
        ]
        for row in photo_rows:
            missing_count = (row.count or 1) - (1 if row.box in animal_boxes else 0)
            animal_boxes.discard(row.box)
            entries += self._assign_boxes(row, missing_count, spare_entries)

    def _classify_input_detections(
        self,
        detector_file: MegaDetectorFile,
        entries: list[MegaDetectorEntry],
        rows: list[Prediction],
    ) -> Iterator[MegaDetectorEntry]:
        """Yield the detector's `entries`, each animal with the classes of its row.

        In a video, that is the row of the nearest classified frame with the nearest box.
        """
        classified_rows = [row for row in rows if row.is_classified]
        for entry in entries:
            detection = detector_file.parse_detection(entry)
            animal_box = detection.box if detection and detection.category == "animal" else None
            matching_rows = [
                row
                for row in classified_rows
                if animal_box and (row.frame is not None or row.box == animal_box)
            ]
            frame_number = entry.get("frame_number", 0)
            nearest_row = min(
                matching_rows,
                key=lambda row: (
                    abs((row.frame or 0) - frame_number),
                    _compute_box_distance(row, animal_box or FULL_FRAME_BOX),
                ),
                default=None,
            )
            classifications = self._build_classifications(nearest_row) if nearest_row else None
            yield _replace_classifications(entry, classifications)


def _get_top_class(entry: MegaDetectorEntry) -> str | None:
    return entry["classifications"][0][0] if entry.get("classifications") else None


def _compute_box_distance(row: Prediction, box: Box) -> float:
    """Return the Euclidean distance from `box` to the nearest box with the label of `row`."""
    boxes = [item.box for item in row.detections or () if item.label == row.label and item.box]
    return min(math.dist(box, other) for other in [row.box or FULL_FRAME_BOX, *boxes])


def _add_default_categories(categories: Mapping[str, str]) -> dict[str, str]:
    """Return `categories`, a name for each id, with a free id for each missing default name.

    A video's boxes come from the built-in detector, even if the photos' come from a file.
    """
    completed = dict(categories)
    for name in _DEFAULT_CATEGORIES.values():
        if name not in completed.values():
            free_id = next(key for key in map(str, count(1)) if key not in completed)
            completed[free_id] = name
    return completed


def _remove_position_keys(value: Any) -> Any:
    """Return the JSON `value` without the keys, at any depth, that may hold a position."""
    if isinstance(value, dict):
        return {
            key: _remove_position_keys(item)
            for key, item in value.items()
            if not _POSITION_KEY.search(key)
        }
    if isinstance(value, list):
        return [_remove_position_keys(item) for item in value]
    return value


def _replace_classifications(
    entry: MegaDetectorEntry, classifications: _Classifications | None
) -> MegaDetectorEntry:
    """Return a copy of a detection `entry` that has only these `classifications`.

    Another classifier's class ids would be read as this document's, so they are dropped.
    """
    result = {key: value for key, value in entry.items() if key != "classifications"}
    result |= {"category": str(entry["category"]), "conf": float(entry["conf"])}
    if classifications:
        result["classifications"] = classifications
    return result
