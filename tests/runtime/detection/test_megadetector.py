"""Tests of classifying with a MegaDetector output file."""

import json
import shutil
import tracemalloc

import numpy as np
import pytest
from PIL import ExifTags, Image

import fieldshot
from fieldshot.runtime.detection.megadetector import read_megadetector
from fieldshot.runtime.media.inputs import create_frame
from tests.helpers import SHARED_DIRECTORY, requires_shared_data, run_classify, run_cli
from tests.sample_media import BIRD_BOXES, write_photo

PHOTO_PATH = "site 1/IMG_1.JPG"


def edit_json(path, mutate):
    document = json.loads(path.read_text("utf-8-sig"))
    mutate(document)
    path.write_text(json.dumps(document), "utf-8-sig")


def write_detections(path, boxes):
    images = [
        {"file": file_name, "detections": [{"category": "1", "conf": 0.9, "bbox": box}]}
        for file_name, box in boxes.items()
    ]
    path.write_text(json.dumps({"detection_categories": {"1": "animal"}, "images": images}))
    return path


def test_classify_yields_one_row_per_listed_animal(support, card_directory, tmp_path):
    shutil.copy(card_directory / "empty.jpg", card_directory / "unlisted.jpg")
    rows = run_classify(support, card_directory, "--detections", tmp_path / "boxes.json", status=1)
    empty, failed, *animals, unlisted = rows
    assert (empty["label"], empty["known"], empty["error"]) == (None, None, None)
    assert [row["status"] for row in rows] == ["empty", "error", "named", "named", "error"]
    assert "image access failure" in failed["error"]
    assert "not in boxes.json" in unlisted["error"]
    assert [row["label"] for row in animals] == list(BIRD_BOXES)
    assert np.allclose([row["box"] for row in animals], list(BIRD_BOXES.values()), atol=1e-6)


@pytest.mark.parametrize(("orientation", "angle"), [(3, 180), (6, 90), (8, 270)])
def test_boxes_refer_to_exif_oriented_image(
    classifier, card_directory, tmp_path, orientation, angle
):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    with Image.open(card_directory / "empty.jpg") as upright:
        upright.rotate(angle, expand=True).save(card_directory / PHOTO_PATH, exif=exif, quality=92)
    rows = classifier.classify(card_directory / PHOTO_PATH, detections=tmp_path / "boxes.json")
    assert [row.label for row in rows] == list(BIRD_BOXES)


def test_crop_keeps_small_box_detail_and_full_extent_of_wide_box(tmp_path):
    stripes = np.broadcast_to(np.arange(4000) // 2 % 2 * 255, (1000, 4000)).astype(np.uint8)
    Image.fromarray(stripes).save(tmp_path / "fine.jpg", quality=95)
    assert create_frame(tmp_path / "fine.jpg").crop_box((0.5, 0.5, 0.05, 0.2), 224).std() > 80
    white_edges = np.zeros((100, 400), np.uint8)
    white_edges[:, :10] = white_edges[:, -10:] = 255
    Image.fromarray(white_edges).save(tmp_path / "long.png")
    crop = create_frame(tmp_path / "long.png").crop_box((0, 0, 1, 1), 224)
    assert crop.shape == (224, 224, 3) and crop[112, [0, 112, -1], 0].tolist() == [255, 0, 255]


@pytest.mark.parametrize("prefix", ["D:\\season\\card\\", "/media/someone/card/", "./", "card/"])
def test_paths_from_another_machine_match_local_photos(
    classifier, card_directory, tmp_path, prefix
):
    def add_prefix(document):
        for image in document["images"]:
            image["file"] = prefix + image["file"]

    edit_json(tmp_path / "boxes.json", add_prefix)
    rows = classifier.classify(card_directory / "site 1", detections=tmp_path / "boxes.json")
    assert [row.label for row in rows] == list(BIRD_BOXES)


def test_ambiguous_or_unmatched_root_is_rejected(classifier, card_directory, tmp_path):
    shutil.copytree(card_directory, tmp_path / "second")
    with pytest.raises(fieldshot.FieldshotError, match="matches both"):
        classifier.classify(
            [card_directory, tmp_path / "second"], detections=tmp_path / "boxes.json"
        )
    (card_directory / "site 1").rename(card_directory / "site 2")
    with pytest.raises(fieldshot.FieldshotError, match="lists none of these"):
        classifier.classify(card_directory / "site 2", detections=tmp_path / "boxes.json")


def test_file_for_different_photos_with_same_names_is_rejected(
    classifier, card_directory, tmp_path
):
    other_directory = shutil.copytree(card_directory, tmp_path / "camB")
    detections_path = shutil.move(tmp_path / "boxes.json", card_directory / "md.json")
    assert (
        len(list(classifier.classify(other_directory / PHOTO_PATH, detections=detections_path)))
        == 2
    )
    write_photo(other_directory / PHOTO_PATH, "Yellow Duckling")
    with pytest.raises(fieldshot.FieldshotError, match="whose content differs"):
        classifier.classify(other_directory / PHOTO_PATH, detections=detections_path)


@pytest.mark.parametrize(
    ("listed_directory", "local_directory"),
    [
        ("D:/north/DCIM/100RECNX", "south/DCIM/100RECNX"),
        ("D:/2025/cam1", "2026/cam1"),
        ("/mnt/survey/north/cam1", "survey/south/cam1"),
    ],
)
def test_paths_of_another_site_or_year_are_rejected(
    classifier, tmp_path, listed_directory, local_directory
):
    photo = write_photo(tmp_path / local_directory / "IMG_1.JPG", "Pink Wader")
    detections_path = write_detections(
        tmp_path / "md.json", {f"{listed_directory}/IMG_1.JPG": [0, 0, 1, 1]}
    )
    with pytest.raises(fieldshot.FieldshotError, match=r"lists none of these|describes"):
        classifier.classify(photo, detections=detections_path)
    if "DCIM" not in listed_directory:
        detections_path = shutil.move(detections_path, photo.parent)
        assert next(classifier.classify(photo, detections=detections_path)).label == "Pink Wader"


def test_person_and_vehicle_detections_set_status(classifier, card_directory, tmp_path):
    def classify_category(category):
        detections = [{"category": category, "conf": 0.9, "bbox": [0.1, 0.1, 0.2, 0.2]}] * 2
        edit_json(
            tmp_path / "boxes.json",
            lambda document: document["images"][0].update(detections=detections),
        )
        (row,) = classifier.classify(
            card_directory / PHOTO_PATH, detections=tmp_path / "boxes.json"
        )
        return row.status, row.count, row.box

    assert [classify_category("2"), classify_category("3")] == [
        (status, 2, (0.1, 0.1, 0.2, 0.2)) for status in ("person", "vehicle")
    ]


def test_min_detection_applies_to_support_photos(support, tmp_path):
    photo = support / "Pink Wader" / "pink-wader-0.jpg"
    detections_path = write_detections(tmp_path / "md.json", {str(photo): [0.2, 0.2, 0.5, 0.5]})
    arguments = [
        "classify",
        "--support",
        support,
        "--query",
        photo,
        "--support-detections",
        detections_path,
    ]
    assert "has no animal" not in run_cli(*arguments).stderr
    assert "has no animal" in run_cli(*arguments, "--min-detection", 0.95).stderr


def test_read_megadetector_peak_memory_is_below_three_times_file_size(tmp_path):
    detections = [{"category": "1", "conf": 0.123, "bbox": [0.1234, 0.2345, 0.3456, 0.4567]}] * 3
    images = [
        {"file": f"site/cam/IMG_{index:06}.JPG", "detections": detections} for index in range(5000)
    ]
    path = tmp_path / "md.json"
    path.write_text(
        json.dumps({"images": images, "detection_categories": {"1": "animal"}}, indent=1)
    )
    tracemalloc.start()
    read_megadetector(path, [str(tmp_path / images[0]["file"])], 0.2)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 3 * path.stat().st_size


@pytest.mark.parametrize(
    ("mutate", "message"),
    [
        (lambda document: document.pop("images"), "'images' is missing"),
        (
            lambda document: document["images"][0]["detections"][0].update(bbox=[10, 20, 300, 400]),
            "from 0 to 1",
        ),
        (
            lambda document: document["images"][0]["detections"][0].update(category="9"),
            "unlisted category",
        ),
        (
            lambda document: document["images"].append({"file": PHOTO_PATH, "detections": []}),
            "twice",
        ),
    ],
)
def test_malformed_file_is_rejected(classifier, card_directory, tmp_path, mutate, message):
    edit_json(tmp_path / "boxes.json", mutate)
    with pytest.raises(fieldshot.FieldshotError, match=message):
        classifier.classify(card_directory, detections=tmp_path / "boxes.json")


@requires_shared_data
def test_trail_camera_frames_enroll_and_classify_by_crops(model, tmp_path):
    # Model-labelled boxes.
    boxes = {
        "20210531082538-RCNX0031.JPG": [0.36, 0.62, 0.33, 0.28],
        "20210531082538-RCNX0032.JPG": [0.48, 0.61, 0.15, 0.29],
        "20210531082539-RCNX0033.JPG": [0.49, 0.61, 0.14, 0.3],
        "african_elephants.jpg": [0.56, 0.42, 0.1, 0.16],
        "ocelot.jpg": [0.05, 0.55, 0.52, 0.28],
    }
    frame_directory = SHARED_DIRECTORY / "formats" / "trailcam"

    first, second, third, elephants, ocelot = (frame_directory / name for name in boxes)
    support = {"heron": second, "elephant": elephants, "ocelot": ocelot}
    fieldshot.enroll(
        support, tmp_path / "set", detections=write_detections(tmp_path / "support.json", boxes)
    )
    query_detections = write_detections(
        tmp_path / "query.json", {**boxes, elephants.name: [0.7, 0.47, 0.12, 0.13]}
    )
    classifier = fieldshot.Classifier(tmp_path / "set")
    rows = list(classifier.classify([first, third, elephants], detections=query_detections))
    assert [row.top[0].label for row in rows] == ["heron", "heron", "elephant"]
    assert rows[1].time == "2021-04-11T20:43:10"
    assert next(classifier.classify(frame_directory / "blank.jpg")).label is None
