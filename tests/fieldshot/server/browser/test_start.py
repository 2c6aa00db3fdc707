"""The start screen, adding cards, and the completion of names."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

import fieldshot
from fieldshot.runtime.taxonomy.matching import match_name
from tests.fieldshot.server.browser.driver import read_rows, read_verified_outcomes
from tests.helpers import read_csv, write_csv
from tests.sample_media import write_photo

PROJECT_PATH = "Documents/fieldshot/north.db"


@pytest.fixture
def start_tab(app, open_tab, tmp_path, monkeypatch):
    """The start screen of a new user, whose home directory has the card north/."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("FIELDSHOT_STATE", str(tmp_path / "state"))
    for index in range(3):
        path = Path(f"north/DCIM/{index}.jpg")
        write_photo(path, "Pink Wader", f"2026:05:01 1{index}:00:00", seed=index + 20)
    app.start(None)
    return open_tab(wait=False)


def create_project(tab):
    with tab.expect_event("load"):
        tab.find_button("Create the project").click()
    tab.wait_until_idle()


def test_start_screen_leads_to_events_table(start_tab, app):
    tab = start_tab
    tab.find_button("Choose…").first.click()
    for name in ("north", "DCIM", "Choose this directory"):
        tab.get_by_role("dialog").get_by_role("button", name=name).click()
        expect(tab.get_by_role("button", name=name, exact=True)).to_have_count(0)
    expect(tab.get_by_label("Project name")).to_have_value("north")
    tab.get_by_label("A list of names").check()
    tab.get_by_label("The species that you expect").fill("Rose stilt\n\nMagpie")
    create_project(tab)
    expect(tab.get_by_label("Species so far")).to_contain_text("Not found yetRose stiltMagpie")
    tab.press_keys(*"ros", "Tab", "Enter")
    tab.wait_until_idle()
    assert set(read_verified_outcomes(PROJECT_PATH).values()) == {"Rose stilt"}

    write_photo(Path("card/9.jpg"), "Pink Wader", "2026:05:02 10:00:00", seed=22)
    tab.find_button("Add cards").click()
    for path, station in (("absent", ""), (f'"{Path("card").absolute()}"', "south")):
        tab.get_by_label("The cards' directory").fill(path)
        tab.get_by_label("Station").fill(station)
        tab.find_button("Add the photos").click()
        if not station:
            expect(tab.get_by_role("dialog")).to_contain_text("There is no directory")
    expect(tab.locator("#summary")).to_contain_text("of 4 photos")
    tab.wait_until_idle()
    tab.get_by_role("link", name="Deliver").click()
    with tab.expect_download() as download:
        tab.find_button("Events").click()
    events = read_csv(Path(download.value.path()))
    assert {(event["Station"], event["Species"]) for event in events} == {
        ("north", "Rose stilt"),
        ("south", "Rose stilt"),
    }

    app.stop()
    app.start(None)
    tab.reload()
    tab.get_by_label("The cards' directory").fill("north")
    tab.find_button("Create the project").click()
    expect(tab.locator("form")).to_contain_text("exists already")
    with tab.expect_event("load"):
        tab.find_button("north.db").click()
    expect(tab.locator("#summary")).to_contain_text("of 4 photos")
    tab.get_by_role("link", name="Projects").click()
    tab.find_button("Quit fieldshot").click()
    expect(tab.locator("#status")).to_have_text("Disconnected")


@pytest.mark.parametrize("source", ["Example photos", "Last year's labels"])
def test_new_project_starts_from_examples_or_labels(start_tab, drawings, source):
    tab = start_tab
    tab.get_by_label("The cards' directory").fill("north")
    tab.get_by_label(source).check()
    support_directory = drawings / "support"
    if source == "Example photos":
        tab.get_by_label("The examples").fill(str(support_directory))
    else:
        rows = [
            {"path": str(path.relative_to(support_directory)), "label": path.parent.name}
            for path in support_directory.glob("*/*")
        ]
        tab.get_by_label("The directory of the labelled photos").fill(str(support_directory))
        tab.get_by_label("Their labels").fill(str(write_csv(Path("last-year.csv"), rows)))
    create_project(tab)
    expect(tab.locator(".prediction h1")).to_have_text("Pink Wader")
    assert {row.label for row in fieldshot.Project(PROJECT_PATH).rows()} == {"Pink Wader"}


def test_file_routes_need_access_key_where_accounts_are_unknown(start_tab, app):
    app.workspace.access_key = "expected"
    start_tab.reload()
    start_tab.find_button("Choose…").first.click()
    expect(start_tab.get_by_role("dialog")).to_contain_text("open the whole address")
    start_tab.goto(f"{app.url}?key=expected")
    start_tab.find_button("Choose…").first.click()
    expect(start_tab.get_by_role("dialog")).to_contain_text("north")


def test_species_field_completes_species_and_family_from_taxonomy(project, app, open_tab):
    app.start()
    tab = open_tab()
    for file_name, prefix, option_text in (
        ("5.JPG", "vulpes vul", "Vulpes vulpes"),
        ("6.JPG", "corvid", "family"),
    ):
        tab.open_burst(file_name)
        tab.keyboard.type(prefix)
        tab.get_by_role("option").filter(has_text=option_text).first.click()
    tab.wait_until_idle()
    rows = read_rows()
    assert match_name(rows["5.JPG"].label).scientific_name == "Vulpes vulpes"
    assert match_name(rows["6.JPG"].label).scientific_name == "Corvidae"
