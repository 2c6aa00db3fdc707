"""Tests of the HTML report, and of reading results files for it."""

import base64
import io
import json
import os
import re
import shutil

import pytest
from PIL import Image

import fieldshot
from fieldshot.outputs.report.counts import find_events
from fieldshot.outputs.report.gallery import select_gallery_rows
from fieldshot.outputs.report.reader import read_results
from fieldshot.runtime.types import Prediction
from tests.helpers import edit_csv, run_cli, run_failing_cli
from tests.sample_media import write_clip, write_photo

MARKUP = "<img src=x onerror=alert(1)><!--$script"


@pytest.fixture
def open_page(browser):
    """A function that opens an HTML file. Teardown asserts no other requests and no errors."""
    page, requests, page_errors = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: page_errors.append(message.text))
    page.on("pageerror", lambda error: page_errors.append(error))
    page.on("dialog", lambda dialog: (page_errors.append(dialog.message), dialog.dismiss()))

    def open_file(path):
        page.goto(path.as_uri())
        return page

    yield open_file
    page.close()
    assert (len([url for url in requests if not url.startswith("data:")]), page_errors) == (1, [])


def read_page_data(page):
    return json.loads(re.search(r'application/json">(.*)</script>', page.read_text())[1])


def test_report_escapes_names_and_omits_photo_metadata(open_page, support, query, tmp_path):
    (support / "Pink Wader").rename(support / MARKUP)
    write_photo(query / "<" / "script>.jpg", "Pink Wader", "2026:05:01 06:00:00", with_gps=True)
    Image.effect_noise((300, 300), 90).save(query / "noise.png")
    write_clip(query / "clip.mp4", ["Red-capped Crow"] * 10)
    options = ["--query", "query", "--out", "rows.json", "--gps", "--video"]
    run_cli("classify", "--support", "support", *options, cwd=tmp_path)
    run_cli("report", tmp_path / "rows.json")
    page = open_page(tmp_path / "rows.html")
    assert (
        page.locator("#counts tbody tr", has_text=MARKUP).locator("td").nth(1).inner_text() == "3"
    )
    assert page.locator("article h3").first.inner_text().startswith("(none of these)")
    assert page.locator("article").count() == 12
    assert page.evaluate("[...document.images].every(img => img.naturalWidth === 224)")
    page.fill("#search", "</SCRIPT>")
    assert page.locator("article figcaption").all_text_contents()[1:3] == [MARKUP, MARKUP]
    assert page.locator("#rows tbody tr").count() == 1
    assert "151.2" not in (tmp_path / "rows.html").read_text()
    for _, crop_image, *_ in read_page_data(tmp_path / "rows.html")["cards"]:
        image = Image.open(io.BytesIO(base64.b64decode(crop_image)))
        assert [name for name, _ in image.applist] == ["APP0"]


def test_report_of_50000_rows_is_small_and_paginated(open_page, tmp_path):
    with (tmp_path / "rows.jsonl").open("w") as stream:
        for index in range(50_000):
            time = f"2026-{index % 6 + 3:02}-{index % 28 + 1:02}T06:00:00"
            row = Prediction(
                f"card/{index}.jpg", f"bird {index % 30}", 0.9, 0.8, time=time, status="named"
            )
            print(json.dumps(row.to_row()), file=stream)
    out = fieldshot.write_report(tmp_path / "rows.jsonl")
    assert out.stat().st_size < 5e6
    page = open_page(out)
    assert page.evaluate("document.querySelectorAll('*').length") < 8000
    page.select_option("#outcome", label="bird 7")
    page.click("#next")
    assert page.inner_text("#page") == "101 to 200 of 1,667"


def test_report_reads_csv_saved_in_another_locale(classifier, card_directory, tmp_path):
    classifier.write(card_directory, tmp_path / "rows.csv", detections=tmp_path / "boxes.json")
    expected = read_page_data(fieldshot.write_report(tmp_path / "rows.csv"))
    text = (tmp_path / "rows.csv").read_text("utf-8-sig").replace(",", ";")
    text = re.sub(r"(?<=\d)\.(?=\d)", ",", text).replace(";Pink Wader;", ";Flamingo;", 1)
    (tmp_path / "rows.csv").write_text(f"Season 2026;;\n{text};;;\n")
    actual = read_page_data(fieldshot.write_report(tmp_path / "rows.csv", overwrite=True))
    assert [name for name, *_ in actual["outcomes"]][:2] == ["Blue Longtail", "Flamingo"]
    # The corrected row is shown as checked, and its gallery item comes last.
    changed = [row for row in actual["rows"] if row not in expected["rows"]]
    assert [row[2:] for row in changed] == [[1, 1, None, None, 1, None]]
    # The corrected name is drawn on its box, and nothing else in the gallery changes.
    cards_text = json.dumps(sorted(actual["cards"]))
    assert '"Flamingo"' in cards_text
    assert json.loads(cards_text.replace('"Flamingo"', '"Pink Wader"')) == sorted(expected["cards"])


def test_read_results_restores_or_rejects_reformatted_cells(classifier, tmp_path):
    write_photo(tmp_path / "card" / "1.jpg", "Pink Wader", "2026:05:01 06:00:09")
    classifier.write(tmp_path / "card", out := tmp_path / "rows.csv")
    expected, original = read_results(out).rows, out.read_text()
    edited = original.replace("Pink Wader", "pink\xa0wader", 1)
    out.write_text(edited.replace("2026-05-01 06:00:09", "01/05/2026 06:00"))
    assert read_results(out).rows == expected
    with pytest.raises(fieldshot.FieldshotError, match=r"01/05/2026 06:00.* is ambiguous"):
        read_results(shutil.copy(out, tmp_path / "without-journal.csv"))
    out.write_text(f"{original}Total,,5.6,4.2\n")
    with pytest.raises(fieldshot.FieldshotError, match="the row Total"):
        read_results(out)


def test_report_rejects_invalid_input_without_writing(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    assert "header row" in run_failing_cli("report", tmp_path / "notes.txt")
    assert "does not exist" in run_failing_cli("report", tmp_path / "absent.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_find_events_splits_by_interval_and_station():
    sightings = [
        ("a/DCIM/100RECNX", "06:00:00"),
        ("a/DCIM/101RECNX", "06:25:00"),
        ("a/DCIM/101RECNX", "06:54:59"),
        ("a/DCIM/101RECNX", "07:24:59"),
        ("b", "06:00:00"),
        ("b", None),
    ]
    rows = [
        Prediction(
            f"season/{directory}/1.jpg", "owl", time=time and f"2026-05-01T{time}", status="named"
        )
        for directory, time in sightings
    ]
    events = [(event.station, event.start[11:], event.photos) for event in find_events(rows, 30)]
    assert events == [("a", "06:00:00", 3), ("a", "07:24:59", 1), ("b", "06:00:00", 1)]


@pytest.mark.parametrize("video_time", ["06:05", "08:05"])
def test_find_events_aligns_utc_or_local_video_time_with_photos(video_time):
    rows = [
        Prediction("a/1.jpg", "owl", time="2026-05-01T08:00:00+02:00", status="named"),
        Prediction(
            "a/2.mp4", "owl", time=f"2026-05-01T{video_time}:00+00:00", frame=0, status="named"
        ),
    ]
    assert [event.end for event in find_events(rows, 30)] == ["2026-05-01 08:05:00"]


@pytest.mark.parametrize(
    "time_text", ["2026/05/14 07:30", "14 May 2026 7:30", "14/05/2026 07:30:00"]
)
def test_report_shows_corrections_as_verified(classifier, open_page, tmp_path, time_text):
    write_photo(tmp_path / "card" / "1.jpg", "Pink Wader", "2026:05:01 06:00:09")
    (tmp_path / "card" / "2.jpg").write_text("unreadable")
    classifier.write(tmp_path / "card", out := tmp_path / "rows.csv")
    edit_csv(out, {"1.jpg": {"label": "Heron", "time": time_text}, "2.jpg": {"label": "heron"}})
    rows = [(row.label, row.verified, row.time, row.error) for row in read_results(out).rows]
    assert rows == [("Heron", True, "2026-05-14T07:30:00", None), ("Heron", True, None, None)]
    page = open_page(fieldshot.write_report(out))
    assert page.locator("article h3").all_text_contents() == ["Heron checked"] * 2
    assert page.locator("#stations tbody td").all_text_contents() == ["card", "1"]
    assert page.locator("#hours .bars span").nth(7).get_attribute("title") == "7:00, 1"


def test_read_results_accepts_extra_keys_and_numeric_strings(tmp_path):
    row = {"path": "a.jpg", "label": "owl", "confidence": "0.9", "known": "0.8", "note": "wet"}
    (tmp_path / "rows.jsonl").write_text(json.dumps(row))
    expected = Prediction("a.jpg", "owl", 0.9, 0.8, status="named")
    assert read_results(tmp_path / "rows.jsonl").rows == [expected]


def test_report_tolerates_read_only_directory_and_corrupt_journal(
    classifier, query, tmp_path, monkeypatch
):
    classifier.write(query, out := tmp_path / "season" / "rows.json")
    with monkeypatch.context() as patch:
        # Root may write anywhere, so a read-only directory is simulated.
        patch.setattr(os, "access", lambda path, mode: "season" not in str(path))
        fieldshot.write_report(out, tmp_path / "page.html", photos=0)
    assert sorted(os.listdir(out.parent)) == [".rows.json.run", "rows.json"]
    classifier.write(query, out := tmp_path / "rows.csv")
    (tmp_path / ".rows.csv.run").write_bytes(b"damaged" * 999)
    assert len(read_page_data(fieldshot.write_report(out, photos=0))["rows"]) == 8
    assert sum(classifier.write(query, out, overwrite=True).classes.values()) == 8


def test_select_gallery_rows_includes_rare_class():
    rows = [Prediction("a", "sparrow", 0.4, 0.6, status="named")] * 50 + [
        Prediction("a", None, 0.5, 0.1, status="unknown")
    ] * 50
    row_indices = select_gallery_rows(
        [*rows, Prediction("a", "crane", 0.99, 0.99, status="named")], 9
    )
    assert (len(row_indices), row_indices[-1]) == (9, 100)
    assert all(50 <= index < 100 for index in row_indices[:3])


def test_report_shows_examples_of_species_that_only_labels_define(project, open_page):
    project.label({"season/camA/DCIM/101RECNX/3.JPG": "Stilt"})
    page = open_page(fieldshot.write_report(project.path).absolute())
    assert "Stilt/3.JPG" in page.content()
