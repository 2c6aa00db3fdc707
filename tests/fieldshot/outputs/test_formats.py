"""Tests of the CSV and MegaDetector formats, and of sorting photos into class directories."""

import csv
import io
import json
import subprocess
import sys

import pytest
from hypothesis import given, strategies
from PIL import Image

import fieldshot
from fieldshot.calib.synthetic_images import SPECIES, draw_bird
from fieldshot.outputs.class_directories import ClassDirectoryWriter
from fieldshot.outputs.label_table import read_label_table
from fieldshot.outputs.megadetector import format_megadetector
from fieldshot.outputs.spreadsheet import format_prediction_csv
from fieldshot.runtime.detection.megadetector import read_megadetector
from fieldshot.runtime.types import Candidate, Detection, Prediction
from tests.helpers import run_classify, run_cli, run_failing_cli
from tests.sample_media import write_clip, write_photo


@pytest.fixture(scope="session")
def megadetector_validator(tmp_path_factory):
    """A function that returns a file's errors by MegaDetector's validator, minimally installed."""
    install_directory = tmp_path_factory.mktemp("megadetector")
    pip_install = [sys.executable, "-m", "pip", "install", "-q", "--target", install_directory]
    subprocess.run(
        [*pip_install, "--no-deps", "megadetector==10.*", "opencv-python-headless"], check=True
    )
    subprocess.run([*pip_install, "jsonpickle", "humanfriendly", "requests"], check=True)
    script = """
import json, sys
from megadetector.postprocessing import validate_batch_results as module
options = module.ValidateBatchResultsOptions()
options.check_image_existence, options.relative_path_base = True, sys.argv[2]
print(json.dumps(module.validate_batch_results(sys.argv[1], options)["validation_results"]))
"""

    def list_errors(path, root):
        output = subprocess.check_output(
            [sys.executable, "-c", script, path, root], cwd=install_directory
        )
        return json.loads(output.splitlines()[-1])["errors"]

    return list_errors


def format_csv_text(row):
    return "".join(
        f"{line}\n" for line in format_prediction_csv([row], 1, has_frames=False, gps=True)
    )


@given(strategies.text("=+-@;,'\" \t\r\n1a\uff1d", min_size=1, max_size=6))
def test_csv_escapes_formulas_for_comma_and_semicolon_separators(name):
    text = format_csv_text(
        Prediction(name, name, 0.5, 0.5, (Candidate(name, 0.5),), name, status="named")
    )
    for separator in ",;":
        rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=separator))
        assert len(rows) == 2
        assert not [
            cell for cell in rows[1] if cell.lstrip().startswith(("=", "+", "-", "@", "\uff1d"))
        ]


@pytest.mark.parametrize("name", ["=1+1", "'=a", "a;-b", "Ñandú, común", 'a "b"'])
def test_read_label_table_round_trips_escaped_names(name, tmp_path):
    row = Prediction(name, name, 0.5, 0.25, (Candidate(name, 0.5),), status="named")
    (tmp_path / "rows.csv").write_bytes(format_csv_text(row).encode())
    assert [table_row.prediction for table_row in read_label_table(tmp_path / "rows.csv")] == [row]


def test_csv_has_bom_and_crlf_and_matches_stdout(support, tmp_path):
    (support / "Pink Wader").rename(support / "=鶴")
    photo = write_photo(
        tmp_path / "q" / "a.jpg", "Pink Wader", "2026:05:01 06:07:08", with_gps=True
    )
    arguments = ["classify", "--support", support, "--query", photo, "--gps"]
    run_cli(*arguments, "--out", tmp_path / "rows.CSV")
    content = (tmp_path / "rows.CSV").read_bytes()
    assert content.startswith(b"\xef\xbb\xbfpath,label,") and content.count(b"\r\n") == 2
    (row,) = csv.DictReader(io.StringIO(content.decode("utf-8-sig")))
    assert (row["label"], row["time"], row["latitude"]) == ("'=鶴", "2026-05-01 06:07:08", "-33.86")
    stdout = run_cli(*arguments, "--format", "csv", PYTHONIOENCODING="ascii").stdout
    assert stdout.splitlines() == content.decode().splitlines()


def test_rows_include_position_only_with_gps_option(support, tmp_path, model):
    write_photo(tmp_path / "q" / "a.jpg", "Pink Wader", "2026:05:01 06:07:08+10:00", with_gps=True)
    write_photo(tmp_path / "q" / "b.jpg", "Pink Wader", "0000:00:00 00:00:00")
    rows_with_gps = run_classify(support, tmp_path / "q", "--gps")
    assert (rows_with_gps[0].pop("latitude"), rows_with_gps[0].pop("longitude")) == (-33.86, 151.2)
    assert [row.get("time") for row in rows_with_gps] == ["2026-05-01T06:07:08+10:00", None]
    assert run_classify(support, tmp_path / "q") == rows_with_gps


@pytest.mark.installs
def test_megadetector_output_passes_official_validator(
    classifier, query, tmp_path, megadetector_validator
):
    Image.effect_noise((300, 300), 90).save(query / "a-noise.png")
    (query / "b-empty.jpg").touch()
    write_clip(query / "clip.mp4", ["Pink Wader"] * 10)
    classifier.write(query, tmp_path / "rows.json", video=True)
    assert megadetector_validator(tmp_path / "rows.json", query) == []
    assert megadetector_validator(tmp_path / "rows.json", tmp_path) != []
    document = json.loads((tmp_path / "rows.json").read_text())
    labels_by_id, images = (
        document["classification_categories"],
        {image["file"]: image for image in document["images"]},
    )

    def get_labels(name):
        return [
            labels_by_id[class_id]
            for class_id, _ in images[name]["detections"][0]["classifications"]
        ]

    assert get_labels("a-noise.png") == ["unknown"]
    assert get_labels("pink-wader-3.jpg")[0] == get_labels("clip.mp4")[0] == "Pink Wader"
    assert (images["b-empty.jpg"]["detections"], images["clip.mp4"]["frames_processed"]) == (
        None,
        [0, 5],
    )


@pytest.mark.installs
def test_megadetector_output_classifies_input_detections(
    classifier, card_directory, tmp_path, megadetector_validator
):
    classifier.write(card_directory, tmp_path / "rows.json", detections=tmp_path / "boxes.json")
    assert megadetector_validator(tmp_path / "rows.json", card_directory) == []
    document = json.loads((tmp_path / "rows.json").read_text())
    empty, failed, populated = document["images"]
    assert (empty["detections"], failed["detections"]) == ([], None)
    labels_by_id = document["classification_categories"]
    top_labels = [
        labels_by_id.get(entry.get("classifications", [[None]])[0][0])
        for entry in populated["detections"]
    ]
    assert top_labels == ["Pink Wader", "Blue Longtail", None, None]


@pytest.mark.parametrize("option", ["--copy-to", "--link-to"])
def test_sorting_never_moves_or_replaces_files(support, query, tmp_path, option):
    existing_file = tmp_path / "sorted" / "Pink Wader" / "pink-wader-3.jpg"
    existing_file.parent.mkdir(parents=True)
    existing_file.write_text("user data")
    arguments = ["classify", "--support", support, "--query", query, option]
    for _ in range(2):
        run_cli(*arguments, tmp_path / "sorted")
    assert existing_file.read_text() == "user data"
    sorted_file = existing_file.with_name("pink-wader-3 (2).jpg")
    assert sorted_file.read_bytes() == (query / existing_file.name).read_bytes()
    assert sorted_file.is_symlink() == (option == "--link-to")
    assert (len(list(query.iterdir())), len(list(tmp_path.glob("sorted/*/*")))) == (8, 9)
    assert "is inside" in run_failing_cli(*arguments, query / "sorted")


def test_sorting_escapes_path_separators_in_labels(model, query, tmp_path):
    labels = dict(zip(["..", "../a", "/b", "c."], SPECIES, strict=True))
    classifier = fieldshot.Classifier({label: draw_bird(labels[label], 0) for label in labels})
    classifier.write(query, tmp_path / "rows.csv", copy_to=tmp_path / "sorted", min_known=0)
    assert len(list(tmp_path.glob("sorted/*/*.jpg"))) == 8


def test_megadetector_output_keeps_input_video_entries(classifier, tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", ["Pink Wader"] * 10)
    input_detections = [
        {"category": category, "conf": 0.9, "bbox": [0.1, 0.1, 0.5, 0.5], "frame_number": 3}
        for category in "21"
    ]
    images = [{"file": "clip.mp4", "frames_processed": [3], "detections": input_detections}]
    document = {"detection_categories": {"1": "animal", "2": "person"}, "images": images}
    (tmp_path / "md.json").write_text(json.dumps(document))
    classifier.write(clip, tmp_path / "rows.json", detections=tmp_path / "md.json")
    output = json.loads((tmp_path / "rows.json").read_text())
    top_class_id = output["images"][0]["detections"][1].pop("classifications")[0][0]
    assert (output["classification_categories"][top_class_id], output["images"]) == (
        "Pink Wader",
        images,
    )


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"elephant": 3}, ["elephant", "elephant", "elephant"]),
        ({"elephant": 2}, ["elephant", None, "elephant"]),
        ({"elephant": 4}, ["elephant", "elephant", "elephant", "elephant"]),
        ({"elephant": 2, "zebra": 1}, ["zebra", "elephant", "elephant"]),
    ],
)
def test_megadetector_output_has_a_classified_box_per_verified_animal(counts, expected):
    detections = tuple(
        Detection("animal", confidence, (left, 0.1, 0.2, 0.2))
        for left, confidence in ((0.1, 0.9), (0.4, 0.5), (0.7, 0.6))
    )
    fields = {"status": "named", "box": detections[0].box, "detections": detections}
    rows = [
        Prediction(
            "a.jpg", label, top=(Candidate(label, 1.0),), count=count, verified=True, **fields
        )
        for label, count in counts.items()
    ]
    document = json.loads("".join(format_megadetector(rows, list(counts), [], None, gps=False)))
    entries = document["images"][0]["detections"]
    class_ids = [entry.get("classifications", [[None]])[0][0] for entry in entries]
    assert list(map(document["classification_categories"].get, class_ids)) == expected
    assert [entry["bbox"][0] for entry in entries] == [0.1, 0.4, 0.7, 0.0][: len(expected)]


def test_megadetector_output_adds_verified_count_to_input_detections(tmp_path):
    path, box = str(tmp_path / "a.jpg"), (0.1, 0.1, 0.5, 0.5)
    input_entries = [
        {"category": "1", "conf": 0.9, "bbox": box},
        {"category": "1", "conf": 0.01, "bbox": [0.7, 0.7, 0.1, 0.1]},
    ]
    images = [{"file": "a.jpg", "detections": input_entries}]
    document = {"detection_categories": {"1": "animal"}, "images": images}
    (tmp_path / "md.json").write_text(json.dumps(document))
    detector_file = read_megadetector(tmp_path / "md.json", [path], 0.2)
    top = (Candidate("elk", 1.0),)
    row = Prediction(path, "elk", top=top, status="named", count=2, box=box, verified=True)
    output = json.loads("".join(format_megadetector([row], ["elk"], [], detector_file, gps=False)))
    entries = output["images"][0]["detections"]
    assert ["classifications" in entry for entry in entries] == [True, False, True]


def test_video_is_sorted_as_empty_only_if_all_frames_are_empty(tmp_path):
    with ClassDirectoryWriter(tmp_path / "sorted", [tmp_path], [], link=True) as writer:
        for name, statuses in {"a.mp4": ["empty", "person"], "b.mp4": ["empty", "empty"]}.items():
            (tmp_path / name).touch()
            writer.add_file(
                [Prediction(str(tmp_path / name), status=status) for status in statuses]
            )
    sorted_files = {(path.parent.name, path.name) for path in tmp_path.glob("sorted/*/*")}
    assert sorted_files == {("(person)", "a.mp4"), ("(no animal)", "b.mp4")}


@pytest.mark.parametrize("option", ["copy_to", "link_to"])
def test_sorting_again_removes_only_stale_copies_and_links(
    classifier, support, query, tmp_path, option
):
    output_directory, out = tmp_path / "sorted", tmp_path / "rows.csv"
    classifier.write(query, out, **{option: output_directory})
    (output_directory / "Pink Wader" / "mine.jpg").symlink_to(query / "pink-wader-3.jpg")
    (output_directory / "Blue Longtail" / "notes.txt").write_text("user data")
    (support / "Pink Wader").rename(support / "Flamingo")
    (support / "Blue Longtail").rename(support / "Magpie")
    if option == "link_to":
        query = query.rename(tmp_path / "moved")
    fieldshot.Classifier(support).write(query, out, overwrite=True, **{option: output_directory})
    sorted_names = sorted(path.name for path in output_directory.glob("*/*"))
    assert sorted_names == sorted(
        [*(path.name for path in query.iterdir()), "mine.jpg", "notes.txt"]
    )
    assert (output_directory / "Flamingo" / "pink-wader-3.jpg").exists()


def test_sorting_rejects_output_inside_support_directory(support, query):
    arguments = ["classify", "--support", support, "--query", query, "--copy-to", support]
    assert "as examples" in run_failing_cli(*arguments)
    with pytest.raises(fieldshot.FieldshotError, match="as examples"):
        fieldshot.Classifier(support).write(query, query.parent / "a.csv", link_to=support / "x")


def test_results_are_written_when_sorting_fails(classifier, query, tmp_path):
    (tmp_path / "sorted").mkdir()
    (tmp_path / "sorted" / "Blue Longtail").write_text("a file, where a directory should be")
    with pytest.raises(fieldshot.FieldshotError, match=r"2 photo.s. could not be sorted"):
        classifier.write(query, tmp_path / "rows.jsonl", copy_to=tmp_path / "sorted")
    assert len((tmp_path / "rows.jsonl").read_text().splitlines()) == 8
    assert len(list(tmp_path.glob("sorted/*/*"))) == 6
