"""Second tabs, other projects and a stopped server, and the forms that they affect."""

import shutil
import zipfile
from pathlib import Path

from playwright.sync_api import expect

from tests.fieldshot.server.browser.driver import fake_empty_detections, read_verified_outcomes
from tests.helpers import read_csv

DEPLOYMENTS_PATH = Path("season-survey/deployments.csv")


def fill_field(tab, label, text):
    tab.get_by_label(label).fill(text)
    tab.get_by_label(label).blur()


def rename_species(tab, old_name, new_name):
    tab.locator(".sidebar").get_by_text(old_name).click()
    tab.get_by_label("New or existing name").press_sequentially(f"{new_name}\n")
    tab.wait_until_idle()


def test_stale_accept_is_refused_after_relabel_or_rename(project, app, open_tab):
    project.label({"season/camB/5.JPG": "Jay"})
    app.start()
    first_tab, second_tab = open_tab("#browse"), open_tab("#browse")
    for tab in (second_tab, first_tab):
        tab.find_tile("5.JPG").click()
    first_tab.keyboard.type("Magpie\n")
    first_tab.wait_until_idle()
    second_tab.find_button("Accept").click()
    expect(second_tab.locator("#alert")).to_contain_text("changed in another tab")
    expect(second_tab.find_tile("5.JPG")).to_contain_text("Magpie")

    second_tab.find_tile("3.JPG").click()
    rename_species(first_tab, "Pink Wader", "Stilt")
    second_tab.find_button("Accept").click()
    expect(second_tab.locator("#alert")).to_contain_text("Pink Wader has been renamed")
    assert read_verified_outcomes() == {"5.JPG": "Magpie"}


def test_tab_acts_only_on_its_own_project(project, app, open_tab):
    app.start()
    tab = open_tab()
    tab.open_burst("5.JPG")
    tab.keyboard.type("Jay\n")
    tab.open_burst("6.JPG")
    app.stop()
    tab.keyboard.type("Magpie\n")
    shutil.copy("season.db", "copy.db")
    app.start("copy.db")
    expect(tab.locator("#alert")).to_contain_text("season.db, which is no longer open")
    tab.press_keys("Backspace", "Backspace", "Control+y", "Control+y")
    other_tab = open_tab()
    other_tab.open_burst("3.JPG", "copy.db")
    assert read_verified_outcomes("copy.db") == {"5.JPG": "Jay"}
    app.stop()
    app.start()
    tab.wait_until_idle()
    assert read_verified_outcomes() == {"5.JPG": "Jay", "6.JPG": "Magpie"}


def test_empty_queue_reports_stopped_server(project, app, open_tab):
    app.start()
    tab = open_tab("#check")
    app.stop()
    tab.press_keys(*["Enter"] * 5)
    expect(tab.locator("main")).to_contain_text("The server is away")
    expect(tab.locator("#alert")).to_contain_text("4 decisions to save")
    app.start()
    tab.wait_until_idle()
    expect(tab.locator(".check")).to_be_visible()
    assert len(read_verified_outcomes()) in (4, 5)


def test_form_edit_is_saved_later_or_download_is_refused(project, app, open_tab):
    app.start()
    tab, other_tab = open_tab("#deliver"), open_tab("#deliver")
    app.stop()
    fill_field(tab, "latitude of camA", "-33.86")
    tab.find_button("Events").click()
    expect(tab.locator(".download-status")).to_contain_text("Not downloaded")
    expect(tab.locator("#status")).to_have_text("Not saved yet")
    app.start()
    expect(other_tab.get_by_label("latitude of camA")).to_have_value("-33.86")
    assert read_csv(DEPLOYMENTS_PATH)[0]["latitude"] == "-33.86"

    tab.get_by_label("longitude of camA").fill("5")
    other_tab.evaluate(
        "async () => { const forms = await import('./model/deliver.js');"
        "const cell = ['deployments.csv', 0, 'longitude'];"
        "forms.setCellDraft(cell, '6'); forms.commitCell(cell); }"
    )
    other_tab.wait_until_idle()
    tab.find_button("Events").click()
    expect(tab.locator("#alert")).to_contain_text("Deployments was changed in another tab")
    expect(tab.get_by_label("longitude of camA")).to_have_value("6")
    assert read_csv(DEPLOYMENTS_PATH)[0]["longitude"] == "6"


def test_forms_validate_fields_and_keep_scientific_name_after_rename(project, app, open_tab):
    fake_empty_detections("5.JPG", "6.JPG", "7.JPG")
    app.start()
    tab = open_tab("#deliver")
    expect(tab.locator(".station-counts tbody tr").last).to_have_text("camB0")
    fill_field(tab, "latitude of camA", "95")
    expect(tab.locator(".deployments")).to_contain_text("from -90 to 90")
    tab.find_button("Events").click()
    expect(tab.locator(".download-status")).to_contain_text("Correct the marked fields")
    assert not DEPLOYMENTS_PATH.exists()
    fill_field(tab, "latitude of camA", "-33.86")
    expect(tab.locator(".missing-items")).to_contain_text("Deployments: camA has no start")

    cells = {"start": "2026-05-01", "end": "2026-05-20", "latitude": "-33.86", "longitude": "5"}
    for station in ("camA", "camB"):
        for column, text in (cells | {"time zone": "UTC+1"}).items():
            fill_field(tab, f"{column} of {station}", text)
    for name in ("title", "contact"):
        fill_field(tab, f"value of {name}", "A trial")
    for name in ("sampling design", "capture method"):
        tab.get_by_label(f"value of {name}").select_option(index=1)
    fill_field(tab, "scientific name of Pink Wader", "Avis rosea")
    tab.press_keys("Alt+3")
    rename_species(tab, "Pink Wader", "Rose bird")
    tab.press_keys("Alt+4")
    expect(tab.get_by_label("scientific name of Rose bird")).to_have_value("Avis rosea")
    with tab.expect_download() as download:
        tab.find_button("Camtrap DP").click()
    assert b"Avis rosea" in zipfile.ZipFile(download.value.path()).read("observations.csv")


def test_matched_scientific_names_can_be_edited_and_follow_renames(project, app, open_tab):
    project.label({"season/camB/5.JPG": "bobcat", "season/camB/6.JPG": "coyote"})
    app.start()
    tab = open_tab("#browse")
    rename_species(tab, "bobcat", "spotted one")
    rename_species(tab, "coyote", "red fox")
    tab.press_keys("Alt+4")
    expect(tab.get_by_label("scientific name of spotted one")).to_have_value("Lynx rufus")
    fill_field(tab, "scientific name of Pink Wader", "Avis rosea")
    tab.wait_until_idle()
    rows = read_csv(Path("season-survey/species.csv"))
    names = {row["label"]: row["scientific_name"] for row in rows}
    assert (names["Pink Wader"], names["red fox"]) == ("Avis rosea", "Vulpes vulpes")
