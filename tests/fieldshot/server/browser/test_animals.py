"""Frames with several animals on the Check screen."""

import json
from collections import Counter
from pathlib import Path

import pytest
from playwright.sync_api import expect

import fieldshot
from fieldshot.store.connection import open_project
from tests.sample_media import BIRD_BOXES

WADER, LONGTAIL = BIRD_BOXES


def read_animal_counts(file_name):
    """Return the counts of a file's rows by label, all of which must be verified."""
    rows = [row for row in fieldshot.Project("season.db").rows() if row.path.endswith(file_name)]
    assert all(row.verified for row in rows)
    return sum((Counter(row.counts) for row in rows), Counter())


def click_frame(tab, x, y):
    """Click the point (x, y), in fractions of the displayed frame."""
    canvas = tab.locator(".canvas").bounding_box()
    tab.mouse.click(canvas["x"] + x * canvas["width"], canvas["y"] + y * canvas["height"])


@pytest.fixture(params=["one row", "a row for each box"])
def two_birds_tab(request, project, card_directory, app, open_tab):
    """The Check screen with a frame whose two boxes come from a fake detections file."""
    document = json.loads(Path("boxes.json").read_text())
    document["images"][0]["detections"][2:] = []
    Path("boxes.json").write_text(json.dumps(document))
    project.classify("card/site 1", detections="boxes.json")
    if request.param == "one row":
        # This makes them the boxes of the built-in detector.
        with open_project(project.path) as store:
            store.execute("UPDATE inference_configs SET detections_source = NULL")
            store.set_metadata(basis=None)
    app.start()
    tab = open_tab()
    row_count = sum(row.path.endswith("IMG_1.JPG") for row in project.rows())
    assert row_count == (1 if request.param == "one row" else 2)
    tab.open_burst("IMG_1.JPG")
    return tab


def test_boxes_are_shown_accepted_renamed_added_and_removed(two_birds_tab):
    tab = two_birds_tab
    box_names = tab.locator(".box-outline span")
    assert sorted(box_names.all_text_contents()) == [LONGTAIL, WADER]
    tab.press_keys("Enter")
    tab.wait_until_idle()
    assert read_animal_counts("IMG_1.JPG") == {WADER: 1, LONGTAIL: 1}

    tab.press_keys("Backspace")
    tab.wait_until_idle()
    click_frame(tab, 0.9, 0.12)
    tab.keyboard.type("Magpie\n")
    tab.find_button("One more Magpie").click()
    tab.press_keys("Enter")
    tab.wait_until_idle()
    assert read_animal_counts("IMG_1.JPG") == {WADER: 1, "Magpie": 2}
    expect(tab.locator("#summary")).to_contain_text("1 of 8 photos")

    tab.open_burst("IMG_1.JPG")
    tab.press_keys("#")
    for x, y in ((0.06, 0.78), (0.3, 0.3), (0.5, 0.3), (0.7, 0.6)):
        click_frame(tab, x, y)
    tab.press_keys("Enter")
    tab.wait_until_idle()
    # The first new box is that of the magpie that had none.
    assert read_animal_counts("IMG_1.JPG") == {"Magpie": 4}
    tab.open_burst("IMG_1.JPG")
    expect(box_names).to_have_text(["Magpie"] * 4)
    tab.press_keys("0")
    tab.wait_until_idle()
    assert read_animal_counts("IMG_1.JPG") == {}


def test_second_species_is_counted_without_box(project, app, open_tab):
    app.start()
    tab = open_tab()
    tab.open_burst("5.JPG")
    tab.press_keys("&", *"Jay", "Enter")
    tab.find_button("One more Jay").click()
    tab.press_keys("Enter")
    tab.wait_until_idle()
    assert read_animal_counts("5.JPG") == {LONGTAIL: 1, "Jay": 2}
    tab.press_keys("Alt+3")
    expect(tab.find_tile("5.JPG")).to_contain_text("1 Blue Longtail, 2 Jay")
    tab.find_tile("5.JPG").dblclick()
    tab.wait_until_idle()
    tab.keyboard.type(f"{LONGTAIL}\n")
    tab.wait_until_idle()
    assert read_animal_counts("5.JPG") == {LONGTAIL: 3}
