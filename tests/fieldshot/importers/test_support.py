"""Support sets from existing labels: matching paths, and choosing the examples."""

import json
from collections import Counter
from pathlib import Path

import pytest
from click.testing import CliRunner
from PIL import Image

import fieldshot
from fieldshot.commands.photos.classify import classify_photos
from fieldshot.commands.photos.enroll import enroll_support
from fieldshot.commands.photos.report import write_html_report
from fieldshot.commands.photos.watch import watch_source
from fieldshot.importers.annotations import Annotation, AnnotationSet, Subject
from fieldshot.importers.matching import OTHER_DATE_REASON, match_annotations
from fieldshot.importers.selection import compute_strata, interleave_strata
from fieldshot.importers.support import apply_labels
from fieldshot.runtime.base.times import parse_timestamp
from tests.helpers import SHARED_DIRECTORY, requires_shared_data
from tests.sample_media import write_clip, write_photo

LOCAL_FILES = {"/local/photos/north/1.JPG": 1, "/local/photos/south/1.JPG": 2}
TIME = "2025-05-01 06:00:00"


def match_paths(paths, time=""):
    """Match `paths` to LOCAL_FILES, and return the keys and the reasons for the skipped ones."""
    annotations = [Annotation(path, (Subject(path),), time=time) for path in paths]
    source = AnnotationSet("a table", annotations)
    timestamps = dict.fromkeys(LOCAL_FILES.values(), parse_timestamp(TIME))
    matches = match_annotations(source, LOCAL_FILES, Path("/local/tables/2025"), timestamps)
    return [match.key for match in matches], list(source.skipped.counts)


@pytest.mark.parametrize(
    ("paths", "time", "expected_keys"),
    [
        (["SOUTH\\1.jpg"], "", [2]),
        (["D:\\old\\photos\\south\\1.JPG", "D:\\old\\photos\\north\\1.JPG"], "", [2, 1]),
        (["D:/renamed/south/1.JPG", "D:/renamed/north/1.JPG"], "01-May-2025 06:00:00", [2, 1]),
        (["D:/renamed/south/1.JPG", "D:/renamed/north/1.JPG"], "", []),
        (["D:/photos/east/1.JPG"], TIME, []),
        (["1.JPG"], TIME, []),
        (["north/1.JPG", "photos/north/1.JPG"], "", []),
    ],
)
def test_foreign_paths_match_only_one_photo(paths, time, expected_keys):
    assert match_paths(paths, time)[0] == expected_keys


def test_same_path_in_another_season_is_not_matched():
    assert match_paths(["north/1.JPG"], "2024-05-01 06:00:00") == ([], [OTHER_DATE_REASON])


def test_first_examples_cover_stations_days_and_nights():
    times = [f"2025-05-{day:02} {hour:02}:00:00" for day in range(1, 29) for hour in range(24)]
    annotations = [Annotation("1.JPG", (), station="busy", time=time) for time in times * 5]
    annotations += [
        Annotation("1.JPG", (), station=station, time=time)
        for station in ("east", "west")
        for time in times[::17]
    ]
    strata = [compute_strata(annotation, annotation.path) for annotation in annotations]
    chosen = interleave_strata(list(zip(strata, strata, strict=True)))[:30]
    assert set(Counter(item[:2] for item in chosen).values()) == {5}
    assert len({item[:3] for item in chosen}) == 30


def test_classify_new_season_from_timelapse_table(model, tmp_path):
    lines = ["File,RelativePath,DateTime,DeleteFlag,Species"]
    for index, label in enumerate(["Pink Wader", "Blue Longtail"] * 2):
        write_photo(tmp_path / "2025" / "cam" / f"{index}.JPG", label, seed=index)
        lines.append(f"{index}.JPG,cam,{TIME},false,{label}")
    write_photo(tmp_path / "2026" / "cam" / "0.JPG", "Blue Longtail")
    table = tmp_path / "TimelapseData.csv"
    table.write_text("\n".join(lines))
    arguments = ["--support", tmp_path / "2025", "--labels", table, "--query", tmp_path / "2026"]
    arguments += ["--out", tmp_path / "rows.jsonl"]
    result = CliRunner().invoke(classify_photos, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0
    assert json.loads((tmp_path / "rows.jsonl").read_text())["label"] == "Blue Longtail"


def test_enroll_report_and_watch_take_labels(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index, label in enumerate(["Pink Wader", "Blue Longtail"]):
        write_photo(tmp_path / "2025" / f"{index}.JPG", label, seed=index)
    Path("labels.csv").write_text("path,label\n0.JPG,wader\n1.JPG,longtail\n")

    def run_command(command, arguments):
        arguments += " --support 2025 --labels labels.csv"
        result = CliRunner().invoke(command, arguments, catch_exceptions=False)
        assert result.exit_code == 0
        return result.stdout

    run_command(enroll_support, "--out birds.fieldshot")
    classifier = fieldshot.Classifier("birds.fieldshot")
    assert sorted(classifier.labels) == ["longtail", "wader"]
    classifier.write(write_photo(tmp_path / "query.JPG", "Pink Wader"), "rows.csv")
    run_command(write_html_report, "rows.csv")
    assert '"wader/0.JPG"' in Path("rows.html").read_text()
    # `watch` would leave its SIGTERM handler in this process.
    monkeypatch.setattr("signal.signal", lambda *_: None)
    write_clip(tmp_path / "clip.mp4", ["Blue Longtail"])
    output = run_command(watch_source, "--source clip.mp4 --format jsonl")
    assert json.loads(output)["top"][0]["label"] == "longtail"


def test_examples_are_bounded_readable_and_of_one_species(model, tmp_path, caplog):
    write_photo(tmp_path / "0.JPG", "Pink Wader")
    lines = ["path,label", "0.JPG,Pink Wader", "mixed.JPG,Pink Wader", "mixed.JPG,elk"]
    lines += ["corrupt.JPG,Pink Wader", "blank.JPG,empty"]
    for name in ("mixed", "corrupt", "blank"):
        (tmp_path / f"{name}.JPG").write_bytes(b"not a photo")
    content = write_photo(tmp_path / "original.JPG", "Blue Longtail").read_bytes()
    for index in range(50):
        (tmp_path / f"b{index}.JPG").write_bytes(content)
        lines.append(f"b{index}.JPG,Blue Longtail")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    source = fieldshot.LabelSource(tmp_path / "labels.csv", examples_per_class=3)
    with caplog.at_level("INFO", "fieldshot"):
        listing = apply_labels(tmp_path, source)
    assert Counter(photo.label for photo in listing.photos) == {"Blue Longtail": 3, "Pink Wader": 1}
    for text in ("from 52 labelled photos", "1 skipped: several species", "cannot be read"):
        assert text in caplog.text


@requires_shared_data
def test_empty_frame_of_labelled_sequence_is_not_an_example(model, tmp_path):
    frame = SHARED_DIRECTORY / "traps/missouri/agouti/SEQ75520_IMG_0001.jpg"
    (tmp_path / "1.jpg").write_bytes(frame.read_bytes())
    Image.new("RGB", (640, 480), (90, 110, 70)).save(tmp_path / "0.jpg")
    document = {
        "images": [{"id": n, "file_name": f"{n}.jpg", "seq_id": "s"} for n in range(2)],
        "categories": [{"id": 1, "name": "elk"}],
        "annotations": [
            {"image_id": n, "category_id": 1, "sequence_level_annotation": True} for n in range(2)
        ],
    }
    (tmp_path / "coco.json").write_text(json.dumps(document))
    (photo,) = apply_labels(tmp_path, tmp_path / "coco.json").photos
    assert photo.name == "elk/1.jpg"
    assert photo.box is not None


def test_source_without_usable_label_is_refused(tmp_path):
    write_photo(tmp_path / "1.JPG", "Pink Wader")
    with pytest.raises(fieldshot.FieldshotError, match="1 skipped: no keywords"):
        fieldshot.Classifier(tmp_path, labels="keywords")
