"""Write the tables that `python -m fieldshot.train.detector` takes, from public data sets.

Usage: prepare_detector_data.py DIRECTORY

docs/research/detector.md lists the subdirectories that DIRECTORY must have. The tables and the
directory `cutouts` are written beside them.
"""

import csv
import hashlib
import os
import random
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from PIL import Image

_ANIMALS = {"bird", "cat", "cow", "dog", "horse", "sheep"}
_VEHICLES = {"car", "bus", "motorbike", "bicycle"}
_UNCLEAR_VEHICLES = {"aeroplane", "boat", "train"}
_INDOOR_OBJECTS = {"sofa", "diningtable", "tvmonitor", "chair", "bottle"}
# Pets, people and vehicles would outnumber the other animals.
_MAX_VOC_PHOTOS = {"cat": 250, "dog": 450, "person": 700, "vehicle": 900}
_MIN_CUTOUT_SIDE_PIXELS = 48
_MAX_CUTOUT_SIDE_PIXELS = 200

Row = tuple[object, ...]


class VocObject(NamedTuple):
    """One labelled object of a PASCAL VOC photo."""

    name: str
    corners: list[float]  # left, top, right and bottom, in pixels
    is_truncated: bool


def write_table(name: str, rows: Iterable[Row]) -> None:
    """Write `rows` of a path, a label, a group and an optional box to `name`.csv."""
    with open(f"{name}.csv", "w", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["path", "label", "group", "left", "top", "width", "height"])
        writer.writerows(rows)


def list_distinct_photos(directory: str) -> Iterator[Path]:
    """Yield the JPEG files under `directory` in order, without copies."""
    digests = set()
    for path in sorted(Path(directory).rglob("*")):
        if path.suffix.lower() in (".jpg", ".jpeg"):
            digest = hashlib.sha256(path.read_bytes()).digest()
            if digest not in digests:
                digests.add(digest)
                yield path


def list_tai_rows() -> Iterator[Row]:
    """Yield the Taï frames with their one-hot labels, grouped by site."""
    with open("tai/train_features.csv") as features, open("tai/train_labels.csv") as labels:
        sites = {row["id"]: row["site"] for row in csv.DictReader(features)}
        for row in csv.DictReader(labels):
            label = next(name for name, value in row.items() if value == "1.0")
            yield f"tai/train_features/{row['id']}.jpg", label, sites[row["id"]]


def list_bird_rows() -> Iterator[Row]:
    """Yield the boxes of the YOLO text file beside each bird photo."""
    for path in list_distinct_photos("birds"):
        if path.with_suffix(".txt").exists():
            for line in filter(str.strip, path.with_suffix(".txt").read_text().splitlines()):
                centre_x, centre_y, width, height = map(float, line.split()[1:])
                box = centre_x - width / 2, centre_y - height / 2, width, height
                yield path, path.parent.name, "", *np.clip(box, 0, 1).round(4)


def read_voc_objects(photo_id: str) -> tuple[list[float], list[VocObject]]:
    """Return a VOC photo's width and height, and its objects."""
    root = ElementTree.parse(f"voc/Annotations/{photo_id}.xml").getroot()
    objects = [
        VocObject(
            element.findtext("name", ""),
            [
                float(element.findtext(f"bndbox/{key}", ""))
                for key in ("xmin", "ymin", "xmax", "ymax")
            ],
            element.findtext("truncated") == "1",
        )
        for element in root.findall("object")
    ]
    return [float(root.findtext(f"size/{key}", "")) for key in ("width", "height")], objects


def list_voc_rows() -> Iterator[Row]:
    """Yield the boxes of VOC's animals, and of its people and vehicles outdoors."""
    photo_ids = Path("voc/ImageSets/Main/trainval.txt").read_text().split()
    random.Random(0).shuffle(photo_ids)
    subject_names, photo_counts = {*_ANIMALS, *_VEHICLES, "person"}, Counter[str]()
    for photo_id in photo_ids:
        (width, height), objects = read_voc_objects(photo_id)
        names = {item.name for item in objects}
        is_indoors = names & _INDOOR_OBJECTS and not names & _ANIMALS
        if is_indoors or names & _UNCLEAR_VEHICLES or not names & subject_names:
            continue
        kind = min(names & _ANIMALS, default="vehicle" if names & _VEHICLES else "person")
        photo_counts[kind] += 1
        if photo_counts[kind] > _MAX_VOC_PHOTOS.get(kind, len(photo_ids)):
            continue
        # A frame's label is that of its first row, so animals come first.
        for name, corners, _ in sorted(objects, key=lambda item: item.name not in _ANIMALS):
            if name in subject_names:
                left, top, right, bottom = corners
                box = left / width, top / height, (right - left) / width, (bottom - top) / height
                label = "vehicle" if name in _VEHICLES else name
                path = f"voc/JPEGImages/{photo_id}.jpg"
                yield path, label, "", *np.clip(box, 0, 1).round(4)


def write_cutouts() -> None:
    """Write each whole animal that VOC has a mask of as a PNG file with transparency."""
    Path("cutouts").mkdir(exist_ok=True)
    for mask_path in Path("voc/SegmentationObject").iterdir():
        for index, item in enumerate(read_voc_objects(mask_path.stem)[1]):
            short_side = np.subtract(item.corners[2:], item.corners[:2]).min()
            if (
                item.name not in _ANIMALS
                or item.is_truncated
                or short_side < _MIN_CUTOUT_SIDE_PIXELS
            ):
                continue
            mask = Image.fromarray(np.asarray(Image.open(mask_path)) == index + 1).convert("L")
            if bounds := mask.getbbox():
                image = Image.open(f"voc/JPEGImages/{mask_path.stem}.jpg").convert("RGB")
                image.putalpha(mask)
                cutout = image.crop(bounds)
                cutout.thumbnail((_MAX_CUTOUT_SIDE_PIXELS, _MAX_CUTOUT_SIDE_PIXELS))
                cutout.save(f"cutouts/{mask_path.stem}-{index}.png")


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    write_table("tai", list_tai_rows())
    karoo_paths = [path for path in list_distinct_photos("karoo") if path.name.startswith("KAR")]
    write_table(
        "karoo", [(path, path.parent.name, path.name.split("_")[2]) for path in karoo_paths]
    )
    species_by_path = {
        path: path.parent.name.removesuffix("Imgs").lower()
        for path in list_distinct_photos("hunters")
    }
    write_table("hunters", [(*pair, "") for pair in species_by_path.items() if pair[1] != "other"])
    write_table("birds", list_bird_rows())
    write_table("voc", list_voc_rows())
    write_table("scenes", [(path, "blank", "") for path in sorted(Path("scenes").glob("*/*"))])
    write_cutouts()
