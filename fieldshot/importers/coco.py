"""Reads COCO Camera Traps JSON, of which plain COCO is a subset."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from fieldshot.importers.annotations import (
    MACHINE_REASON,
    UNLABELLED_REASON,
    Annotation,
    AnnotationSet,
    Subject,
    clip_box,
    parse_count,
    parse_outcome,
)
from fieldshot.runtime.types import Box

_JsonObject = Mapping[str, Any]

# A model's results have one of these, and a person's annotations do not.
_SCORE_KEYS = ("score", "conf")


def parse_coco(document: _JsonObject) -> AnnotationSet:
    """Return the annotations of a parsed COCO file. Invalid content raises a built-in error."""
    source = AnnotationSet("COCO file")
    names = {str(category["id"]): str(category["name"]) for category in document["categories"]}
    images = {str(image["id"]): image for image in document["images"]}
    ids_by_sequence = defaultdict(list)
    for image in document["images"]:
        if images[image_id := str(image["id"])]["file_name"] != image["file_name"]:
            raise ValueError(f"two images have the id {image_id}")
    for image_id, image in images.items():
        if image.get("seq_id") is not None:
            ids_by_sequence[str(image["seq_id"])].append(image_id)
    records_by_image = defaultdict(list)
    for record in document["annotations"]:
        if str(record["category_id"]) not in names:
            raise ValueError(f"the category_id {record['category_id']} is not in categories")
        image_ids = [str(record["image_id"])] if "image_id" in record else None
        for image_id in image_ids or ids_by_sequence.get(str(record["seq_id"]), [""]):
            if image_id in images:
                records_by_image[image_id].append(record)
            else:
                source.skipped.add_record("its image is not listed", f"id {record.get('id')}")
    for image_id, image in images.items():
        path, all_records = str(image["file_name"]), records_by_image[image_id]
        records = [item for item in all_records if all(item.get(k) is None for k in _SCORE_KEYS)]
        if not records:
            source.skipped.add_record(MACHINE_REASON if all_records else UNLABELLED_REASON, path)
            continue
        own_records = [record for record in records if not _is_sequence_level(record)]
        sequence_id = str(image.get("seq_id", path))
        frame_count = image.get("seq_num_frames") or len(ids_by_sequence.get(sequence_id, ()))
        annotation = Annotation(
            path,
            _parse_subjects(own_records or records, image, names),
            event_id=None if own_records or frame_count == 1 else sequence_id,
            station=str(image.get("location", "")),
            time=str(image.get("datetime") or image.get("date_captured") or ""),
        )
        source.annotations.append(annotation)
    return source


def _is_sequence_level(record: _JsonObject) -> bool:
    """Return whether `record` describes its sequence. One with a box describes its image."""
    is_flagged = str(record.get("sequence_level_annotation")).lower() in ("true", "1")
    return (is_flagged or "image_id" not in record) and not record.get("bbox")


def _parse_subjects(
    records: Sequence[_JsonObject], image: _JsonObject, names: Mapping[str, str]
) -> tuple[Subject, ...]:
    """Return one subject for each box, and one for the animals of a species that have none.

    A record without a box gives the image's total for its species, boxed animals included.
    """
    boxed: list[Subject] = []
    totals: dict[str | None, int] = {}
    for record in records:
        outcome = parse_outcome(names[str(record["category_id"])])
        if record.get("bbox"):
            subject = Subject(outcome, 1, _normalize_box(record["bbox"], image))
            if subject.box is None or subject not in boxed:
                boxed.append(subject)
        else:
            totals[outcome] = max(totals.get(outcome, 0), parse_count(record.get("count")) or 0)
    subjects = list(boxed)
    for outcome, total in totals.items():
        box_count = sum(subject.outcome == outcome for subject in boxed)
        if not box_count or total > box_count:
            subjects.append(Subject(outcome, total - box_count or None))
    return tuple(subjects)


def _normalize_box(pixels: Sequence[float], image: _JsonObject) -> Box | None:
    """Return a box in pixels as fractions of `image`, or None if its size is not stated."""
    left, top, width, height = map(float, pixels)
    image_width, image_height = (float(image.get(key) or 0) for key in ("width", "height"))
    if min(image_width, image_height) <= 0:
        return None
    if max(left, top, width, height) <= 1 and min(width, height) > 0:
        raise ValueError(f"the bbox {pixels} of {image['file_name']} is not in pixels")
    return clip_box(
        (left / image_width, top / image_height, width / image_width, height / image_height)
    )
