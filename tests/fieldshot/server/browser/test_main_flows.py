"""End-to-end tests of each screen's ordinary use."""

import zipfile
from pathlib import Path

import pytest
from playwright.sync_api import expect

import fieldshot
from fieldshot.store.connection import open_project
from tests.fieldshot.server.browser.driver import read_verified_outcomes
from tests.helpers import read_csv
from tests.sample_media import write_clip, write_photo

MARKUP_LABEL = "<img src=x onerror=alert(1)>"


def get_group_species(group):
    return group.locator("img").first.get_attribute("alt").split("/")[1].rpartition(" ")[0]


def test_groups_screen_labels_project_without_support_set(app, open_tab):
    for label in ("Pink Wader", "Blue Longtail"):
        for index in range(14):
            write_photo(Path("card", f"{label} {index}.jpg"), label, seed=index)
    app.start("card.db", "card")
    page = open_tab("#browse")
    page.keyboard.press("Alt+1")
    project = fieldshot.Project("card.db")
    labels_by_species = {}
    expect(page.locator("#summary")).to_have_text("0 of 28 photos checked")
    for name in (MARKUP_LABEL, "Second"):
        page.wait_until_idle()
        group = next(
            group
            for group in page.locator(".group.open").all()
            if get_group_species(group) not in labels_by_species
        )
        species = get_group_species(group)
        labels_by_species[species] = name
        deselected_path = group.locator("img").last.get_attribute("alt")
        group.locator(".member").last.click()
        group.locator("input").fill(name)
        group.locator("input").press("Enter")
        page.wait_until_idle()
        rows = {row.path: row for row in project.rows()}
        assert not rows[deselected_path].verified and rows[deselected_path].label == name
        # While only one species has a label, the other remains unknown.
        assert [row.label for row in rows.values()] == [
            labels_by_species.get(Path(path).name.rpartition(" ")[0]) for path in rows
        ]
    assert len(labels_by_species) == 2
    page.keyboard.press("Alt+2")
    expect(page.locator(".candidate", has_text=MARKUP_LABEL).locator("img")).to_have_count(3)


def test_check_screen_saves_keyboard_edits_and_refits_head(project, app, open_tab):
    write_clip(Path("season/camB/8.mp4"), ["Yellow Duckling"] * 10)
    app.start(photos="season")
    page = open_tab()
    keyboard = page.keyboard
    expect(page.locator("#summary")).to_contain_text("0 of 8")

    page.open_burst("1.JPG")
    expect(page.locator(".frame")).to_have_count(2)
    empty_file_name = page.locator(".caption span").inner_text()
    for key in ("Space", "ArrowRight", "+", "+", "ArrowUp", "*", "Enter"):
        keyboard.press(key)
    page.wait_until_idle()
    results_by_is_empty = {
        Path(row.path).name == empty_file_name: (row.outcome, row.count)
        for row in project.rows()
        if row.verified
    }
    assert results_by_is_empty == {True: ("(no animal)", 0), False: ("Pink Wader", 3)}

    page.open_burst("6.JPG")
    second_candidate = page.locator(".candidate .name").nth(1).get_attribute("title")
    keyboard.press("2")
    page.wait_until_idle()
    assert read_verified_outcomes()["6.JPG"] == second_candidate
    keyboard.press("Backspace")
    expect(page.locator(".caption")).to_contain_text("6.JPG")
    page.wait_until_idle()
    assert "6.JPG" not in read_verified_outcomes()
    keyboard.press("0")

    page.open_burst("5.JPG")
    canvas = page.locator(".canvas").bounding_box()
    page.mouse.move(canvas["x"] + canvas["width"] * 0.2, canvas["y"] + canvas["height"] * 0.2)
    page.mouse.down()
    page.mouse.move(canvas["x"] + canvas["width"] * 0.8, canvas["y"] + canvas["height"] * 0.7)
    page.mouse.up()
    keyboard.press("Shift+ArrowRight")
    keyboard.type("Magpie\n")
    page.wait_until_idle()
    row = list(project.rows())[4]
    assert (row.label, read_verified_outcomes()["6.JPG"]) == ("Magpie", "(no animal)")
    assert row.box == pytest.approx((0.22, 0.2, 0.6, 0.5), abs=0.01)
    with open_project(project.path) as store:
        assert store.fetch_scalar(
            "SELECT count(*) FROM detections JOIN embeddings ON detection_id = id WHERE rank < 0"
        )

    page.open_burst("8.mp4")
    page.get_by_text("Play the clip").click()
    page.wait_for_function("() => document.querySelector('.canvas img[src*=play]').naturalWidth")
    page.press_keys(*"duck", "Tab", "Enter")
    page.open_burst("3.JPG")
    keyboard.type("Heron\n")
    page.wait_until_idle()
    # This row is unverified, but it is similar to the one that was labelled.
    assert "Heron" in [candidate.label for candidate in list(project.rows())[3].top[:2]]
    assert read_verified_outcomes()["8.mp4"] == "Yellow Duckling"
    for _ in range(2):
        expect(page.locator(".check")).to_be_visible()
        keyboard.press("ArrowDown")
    expect(page.get_by_text("Go back to the 2 bursts that you skipped")).to_be_visible()


def test_spot_checks_produce_error_estimate(project, app, open_tab):
    for index in range(20):
        write_photo(Path(f"season/camC/c{index}.jpg"), "Pink Wader", seed=index + 30)
    app.start(photos="season")
    page = open_tab()
    expect(page.locator("#summary")).to_contain_text("0 of 27")
    page.get_by_text("How many are wrong?").click()
    for check_count in range(10):
        expect(page.locator(".spot-check")).to_contain_text(f"{check_count} of 30")
        page.get_by_role("button", name="Accept").click()
    expect(page.locator("#summary")).to_contain_text("about 0 wrong (0 to ")


def test_browse_screen_filters_relabels_and_merges(project, app, open_tab):
    app.start()
    page = open_tab("#browse")
    tiles = page.locator(".tile-button")
    expect(tiles).to_have_count(6)
    page.get_by_label("Station").select_option("camA")
    page.get_by_label("To", exact=True).fill("2026-05-01")
    expect(tiles).to_have_count(2)
    page.get_by_text("Select all").click()
    page.get_by_role("button", name="Accept").click()
    expect(tiles.locator(".verified")).to_have_count(2)
    assert read_verified_outcomes() == dict.fromkeys(["1.JPG", "2.JPG", "3.JPG"], "Pink Wader")
    page.wait_until_idle()
    tiles.first.click()
    page.get_by_text("More like this").click()
    page.get_by_label("Station").select_option("")
    page.get_by_label("To", exact=True).fill("")
    expect(tiles).to_have_count(6)
    assert tiles.locator(".name").all_text_contents()[:3] == ["Pink Wader"] * 3
    tiles.last.click()
    page.get_by_label("Relabel as").fill("(no animal)")
    page.get_by_label("Relabel as").press("Enter")
    expect(page.locator(".sidebar")).to_contain_text("(no animal)1")

    page.locator(".sidebar button", has_text="Pink Wader").click()
    page.get_by_label("New or existing name").fill("yellow duckling")
    page.keyboard.press("Enter")
    page.get_by_role("dialog").get_by_role("button", name="Merge").click()
    page.wait_until_idle()
    assert [row.label for row in project.rows()][:4] == ["Yellow Duckling"] * 4
    expect(page.locator(".sidebar")).not_to_contain_text("Pink Wader")
    page.get_by_role("button", name="Undo").click()
    page.wait_until_idle()
    assert [row.label for row in project.rows()][:4] == ["Pink Wader"] * 4


def test_deliver_screen_downloads_every_format(project, app, open_tab, tmp_path):
    app.start()
    page = open_tab("#deliver")
    expect(page.locator("figcaption").first).to_have_text("Pink Wader2 events")
    page.get_by_role("button", name="Detection history").click()
    expect(page.locator(".download-status")).to_contain_text("Deployments is not filled in")
    cells = {"start": "2026-05-01", "end": "2026-05-20", "latitude": "52.123", "longitude": "5"}
    for station in ("camA", "camB"):
        for column, value in (cells | {"time zone": "UTC+1"}).items():
            page.get_by_label(f"{column} of {station}").fill(value)
    for field in page.get_by_label("scientific name of").all():
        field.fill("Avis")
    for name in ("title", "contact"):
        page.get_by_label(f"value of {name}").fill("A trial")
    for name in ("sampling design", "capture method"):
        page.get_by_label(f"value of {name}").select_option(index=1)
    for button in page.locator(".downloads button").all():
        with page.expect_download() as download:
            button.click()
        download.value.save_as(tmp_path / "downloads" / download.value.suggested_filename)
    assert len(list(Path("downloads").iterdir())) == 10
    assert len(read_csv(Path("downloads/season-events.csv"))) == 4
    assert b",52.1,5.0," in zipfile.ZipFile("downloads/season-camtrap-dp.zip").read(
        "deployments.csv"
    )
    assert "camB/5.JPG.xmp" in zipfile.ZipFile("downloads/season-xmp.zip").namelist()


def test_decisions_survive_concurrent_tabs_and_server_restart(project, app, open_tab):
    app.start()
    first_tab = open_tab()
    second_tab = open_tab("#browse")
    expect(second_tab.locator(".tile-button")).to_have_count(6)
    second_tab.find_tile("5.JPG").click()
    first_tab.open_burst("5.JPG")
    first_tab.keyboard.type("Magpie\n")
    first_tab.wait_until_idle()
    second_tab.get_by_role("button", name="Accept").click()
    expect(second_tab.locator("#alert")).to_contain_text("another tab")

    first_tab.open_burst("6.JPG")
    app.stop()
    first_tab.keyboard.type("Jay\n")
    expect(first_tab.locator("#alert")).to_contain_text("1 decision to save")
    app.start()
    first_tab.wait_until_idle()
    assert read_verified_outcomes() == {"5.JPG": "Magpie", "6.JPG": "Jay"}
    first_tab.keyboard.press("Control+z")
    first_tab.wait_until_idle()
    assert read_verified_outcomes() == {"5.JPG": "Magpie"}
