"""The Groups and Browse screens under mistakes and fast typing."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from fieldshot.server.routes import browse
from tests.fieldshot.server.browser.driver import (
    fake_empty_detections,
    read_rows,
    read_verified_outcomes,
)
from tests.fieldshot.server.polling import wait_until
from tests.helpers import SHARED_DIRECTORY, requires_shared_data
from tests.sample_media import write_photo

WADER = "Pink Wader"


@pytest.fixture
def groups_tab(card_project, app, open_tab):
    app.start("card.db")
    return open_tab("#groups")


def list_member_names(group):
    return [Path(image.get_attribute("alt")).name for image in group.locator("img").all()]


def test_groups_keep_drops_text_and_positions(groups_tab):
    tab = groups_tab
    groups = [tab.locator(".group").nth(index) for index in range(3)]
    first, second, third = members = [list_member_names(group) for group in groups]
    groups[2].locator(".member").first.click()
    tab.keyboard.type("half a na")
    groups[0].locator(".member").last.click()
    tab.keyboard.type("red fox\nEuropean hare\n", delay=15)
    tab.wait_until_idle()
    expected = dict.fromkeys(first[:-1], "red fox") | dict.fromkeys(second, "European hare")
    assert read_verified_outcomes("card.db") == expected
    assert [list_member_names(group) for group in groups] == members
    tab.keyboard.type("me\n")
    tab.wait_until_idle()
    assert read_verified_outcomes("card.db") == expected | dict.fromkeys(third[1:], "half a name")
    expect(tab.get_by_label("Species so far")).to_contain_text("European hare")


def test_groups_double_click_empties_one_group_and_undo_reopens_it(groups_tab):
    group = groups_tab.locator(".group").first
    names = list_member_names(group)
    group.get_by_text("No animal").dblclick(delay=40)
    groups_tab.wait_until_idle()
    assert read_verified_outcomes("card.db") == dict.fromkeys(names, "(no animal)")
    groups_tab.press_keys("Control+z", *"Jay", "Enter")
    groups_tab.wait_until_idle()
    assert read_verified_outcomes("card.db") == dict.fromkeys(names, "Jay")


@requires_shared_data
def test_naming_groups_names_their_species_less_typical_photos(app, open_tab):
    Path("card").mkdir()
    for directory in sorted((SHARED_DIRECTORY / "photos" / "birds-whole").iterdir())[:4]:
        for index, path in enumerate(sorted(directory.iterdir())[:14]):
            shutil.copy(path, f"card/{directory.name[4:]} {index}.jpg")
    app.start("card.db", "card")
    wait_until(lambda: app.workspace.session.progress.is_up_to_date, timeout_seconds=600)
    tab = open_tab("#groups")
    named_species = set()
    while len(named_species) < 4:
        group = tab.locator(".group.open").first
        species, *others = (name.split()[0] for name in list_member_names(group))
        if species in named_species:
            group.get_by_text("Skip").click()
        else:
            for index, other in enumerate(others, 1):
                if other != species:
                    group.locator(".member").nth(index).click()
            group.locator("input").press_sequentially(f"{species}\n")
            named_species.add(species)
        tab.wait_until_idle()
    rows = {name: row for name, row in read_rows("card.db").items() if not row.verified}
    correct_count = sum(row.label == name.split()[0] for name, row in rows.items())
    assert len(rows) >= 8 and correct_count >= 0.8 * len(rows), rows


def test_name_begun_without_field_is_not_saved_as_fragment(groups_tab):
    # The page's clock is stopped, so that a busy machine does not put a pause into the name.
    groups_tab.evaluate("() => { const time = performance.now(); performance.now = () => time; }")
    groups_tab.press_keys("Escape", *"Eur")
    groups_tab.locator(".group input").first.focus()
    groups_tab.keyboard.type("opean hare\n")
    groups_tab.evaluate("delete performance.now")
    groups_tab.wait_until_idle()
    assert read_verified_outcomes("card.db") == {}


def test_merge_is_confirmed_and_its_undo_restores_grid(project, app, open_tab):
    expected = {name: row.outcome for name, row in read_rows().items()}
    app.start()
    tab = open_tab("#browse")
    for should_reload in (True, False):
        tab.locator(".sidebar").get_by_text(WADER).click()
        tab.get_by_label("New or existing name").press_sequentially("blue longtail\n")
        expect(tab.get_by_role("dialog")).to_contain_text("Merge Pink Wader into Blue Longtail?")
        tab.press_keys("1")
        tab.find_button("All but the empty").click()
        if should_reload:
            tab.wait_until_idle()
            tab.reload()
        tab.wait_until_idle()
        expect(tab.locator(".grid")).not_to_contain_text(WADER)
        tab.find_button("Undo").click()
        expect(tab.locator(".sidebar")).to_contain_text(WADER)
    tab.find_button("Select all").click()
    tab.find_button("Accept").click()
    tab.wait_until_idle()
    assert read_verified_outcomes() == expected


def test_empty_tile_shows_every_frame_whole_and_brightened(project, app, open_tab):
    for index in range(3):
        path = write_photo(Path(f"season/camC/n{index}.jpg"), WADER, f"2026:06:01 01:00:0{index}")
        with Image.open(path) as image:
            pixels = np.random.default_rng(index).integers(10, 20, (90, 160, 3), np.uint8)
            Image.fromarray(pixels).save(path, exif=image.getexif())
    project.classify("season")
    fake_empty_detections("n0.jpg", "n1.jpg", "n2.jpg")
    app.start()
    tab = open_tab("#browse/empty")
    images = tab.locator(".tile-button img")
    expect(images).to_have_count(3)
    for image in images.all():
        expect(image).to_have_css("object-fit", "contain")
        content = tab.request.get(app.url + image.get_attribute("src")).body()
        pixels = np.asarray(Image.open(io.BytesIO(content)))
        assert pixels.shape == (90, 160, 3) and pixels.mean() > 70


def test_browse_follows_run_except_while_tiles_are_selected(project, app, open_tab):
    app.start()
    tab = open_tab("#browse")
    tab.find_tile("5.JPG").click()
    write_photo(Path("season/camC/8.jpg"), WADER, seed=40)
    app.stop()
    app.start(photos="season")
    expect(tab.get_by_label("Station")).to_contain_text("camC")
    tab.wait_until_idle()
    expect(tab.locator(".tile")).to_have_count(6)
    expect(tab.find_button("Show the latest results")).to_be_visible()
    tab.find_button("Select none").click()
    expect(tab.locator(".tile")).to_have_count(7)


def test_similar_tiles_are_whole_bursts_with_filters_and_paging(
    project, app, open_tab, monkeypatch
):
    monkeypatch.setattr(browse, "_TILES_PER_PAGE", 4)
    app.start()
    tab = open_tab("#browse")
    tab.get_by_label("Station").select_option("camA")
    tab.wait_until_idle()
    tab.find_tile("3.JPG").click()
    tab.find_button("More like this").click()
    expect(tab.locator(".pagination")).to_contain_text("1 to 3 of 3 bursts")
    tab.find_button("Select all").click()
    tab.keyboard.type("Stilt\n")
    tab.wait_until_idle()
    assert read_verified_outcomes() == {f"{number}.JPG": "Stilt" for number in range(1, 5)}

    tab.get_by_label("Station").select_option("")
    tab.find_button("Next").click()
    expect(tab.locator(".tile")).to_have_count(2)
    # A burst that is opened returns to the same page.
    tab.locator(".tile-button").first.dblclick()
    expect(tab.locator(".check")).to_be_visible()
    tab.press_keys("Escape")
    expect(tab.locator(".pagination")).to_contain_text("5 to 6 of 6 bursts")


def test_accept_names_unknown_tiles_that_have_suggestion(project, app, open_tab):
    expected = {name: row.outcome for name, row in read_rows().items()}
    project.classify(min_known=1)
    app.start()
    tab = open_tab("#check")
    assert {row.status for row in read_rows().values()} == {"unknown"}
    tab.open_burst("5.JPG")
    tab.find_button("Accept").click()
    tab.press_keys("Alt+3")
    tab.wait_until_idle()
    expect(tab.find_tile("3.JPG")).to_contain_text("Pink Wader?")
    tab.find_tile("3.JPG").click()
    tab.find_button("Accept").click()
    tab.wait_until_idle()
    assert read_verified_outcomes() == {name: expected[name] for name in ("3.JPG", "5.JPG")}


def test_accept_explains_tiles_without_suggestion(card_project, app, open_tab):
    app.start("card.db")
    tab = open_tab("#browse")
    tab.locator(".tile-button").first.click()
    tab.find_button("Accept").click()
    expect(tab.locator("#toast")).to_contain_text("no species to accept for 1 burst")
    tab.press_keys("Alt+4")
    expect(tab.locator(".missing-items")).to_contain_text("24 photos of an unnamed animal")


def test_unreadable_and_missing_files_are_listed_with_advice(project, app, open_tab):
    for index in range(3):
        Path(f"season/camB/bad{index}.jpg").write_bytes(b"\xff\xd8 corrupt %d" % index)
    app.start(photos="season")
    tab = open_tab("#deliver")
    expect(tab.locator("#alert")).to_contain_text("3 files cannot be read. Copy each")
    tab.get_by_text("List them").click()
    expect(tab.locator(".grid")).to_contain_text("season/camB/bad2.jpg")
    Path("season").rename("unplugged")
    tab.find_button("All but the empty").click()
    expect(tab.locator("#alert")).to_contain_text(f"cannot find {Path('season').absolute()}")
    Path("unplugged").rename("season")
    tab.find_button("Try again").click()
    expect(tab.locator(".tile img")).to_have_count(6)
