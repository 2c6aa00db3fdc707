"""The Check screen under mistakes and fast typing."""

import pytest
from playwright.sync_api import expect

from tests.fieldshot.server.browser.driver import (
    fake_empty_detections,
    read_rows,
    read_verified_outcomes,
)

WADER, EMPTY = "Pink Wader", "(no animal)"


@pytest.fixture
def tab(project, app, open_tab):
    app.start()
    return open_tab("#check")


@pytest.mark.parametrize("pause", ["none", "until saved", "reload"])
def test_undo_restores_prediction_count_and_empty_marks(tab, pause):
    tab.open_burst("1.JPG")
    empty_name = tab.locator(".caption span").inner_text()
    tab.press_keys("Space", "ArrowRight", "+", "+", "2")
    if pause != "none":
        tab.wait_until_idle()
    if pause == "reload":
        tab.reload()
        tab.wait_until_idle()
    tab.press_keys("Backspace")
    expect(tab.locator(".prediction h1")).to_have_text(WADER)
    tab.press_keys("Enter")
    tab.wait_until_idle()
    results = {
        name == empty_name: (row.outcome, row.count)
        for name, row in read_rows().items()
        if row.verified
    }
    assert results == {True: (EMPTY, 0), False: (WADER, 3)}


def test_undo_button_key_repeat_and_redo(tab):
    for file_name in ("3.JPG", "4.JPG", "5.JPG"):
        tab.open_burst(file_name)
        tab.press_keys("Enter")
    tab.wait_until_idle()
    expected = read_verified_outcomes()
    assert len(expected) == 3
    tab.find_button("Undo").click()
    tab.press_keys("Enter")
    tab.wait_until_idle()
    assert read_verified_outcomes() == expected

    for _ in range(5):
        tab.keyboard.down("Backspace")
    tab.keyboard.up("Backspace")
    tab.wait_until_idle()
    assert sorted(read_verified_outcomes()) == ["3.JPG", "4.JPG"]
    tab.reload()
    tab.wait_until_idle()
    tab.press_keys("Control+Shift+z")
    tab.wait_until_idle()
    assert read_verified_outcomes() == expected

    tab.press_keys("x", "Backspace", "Control+z")
    tab.wait_until_idle()
    assert read_verified_outcomes() == expected


def test_typed_name_is_saved_as_typed_and_near_duplicate_is_queried(tab):
    for file_name, text in (("3.JPG", "bobcat"), ("4.JPG", "cat"), ("5.JPG", "spiny_rat")):
        tab.open_burst(file_name)
        tab.keyboard.type(f"{text}\n")
    tab.open_burst("6.JPG")
    tab.keyboard.type("Spiny Rat\nnext\n")
    expect(tab.get_by_role("dialog")).to_contain_text("Use spiny_rat")
    tab.press_keys("1", "Enter")
    tab.wait_until_idle()
    outcomes = read_verified_outcomes()
    assert [outcomes[f"{number}.JPG"] for number in (3, 4, 6)] == ["bobcat", "cat", "spiny_rat"]

    tab.press_keys("Alt+3")
    tab.wait_until_idle()
    tab.find_tile("3.JPG").click()
    tab.keyboard.type("bobcatt\n")
    tab.find_button("Add bobcatt as a new species").click()
    tab.wait_until_idle()
    assert read_verified_outcomes()["3.JPG"] == "bobcatt"


def test_double_click_makes_one_decision(tab):
    tab.open_burst("5.JPG")
    tab.find_button("Empty 0").dblclick(delay=40)
    tab.wait_until_idle()
    assert read_verified_outcomes() == {"5.JPG": EMPTY}


def test_last_key_overrides_single_frame_answer(tab):
    for keys, expected in (
        (("/", "2", "0"), [EMPTY, EMPTY]),
        (("/", "0", "Space", "1"), [WADER, WADER]),
    ):
        tab.open_burst("2.JPG")
        tab.press_keys(*keys)
        tab.wait_until_idle()
        assert list(read_verified_outcomes().values()) == expected
        tab.press_keys("Backspace", "Escape")
        tab.wait_until_idle()
    tab.press_keys("/", *"Jay", "Enter", "1")
    tab.wait_until_idle()
    assert sorted(read_verified_outcomes().values()) == ["Jay", WADER]


def test_keys_work_after_click_on_slider(tab):
    tab.open_burst("1.JPG")
    first_name = tab.locator(".caption span").inner_text()
    tab.get_by_label("Brightness").click()
    tab.press_keys("ArrowRight", "Space", "Enter")
    tab.wait_until_idle()
    outcomes = read_verified_outcomes()
    assert outcomes[first_name] == WADER and sorted(outcomes.values()) == [EMPTY, WADER]


def test_name_applies_to_opened_empty_frames_of_mixed_burst(project, app, open_tab):
    fake_empty_detections("2.JPG")
    app.start()
    tab = open_tab("#browse/empty")
    tab.find_tile("2.JPG").dblclick()
    expect(tab.locator(".caption")).to_contain_text("2.JPG")
    tab.keyboard.type("Jay\n")
    tab.wait_until_idle()
    assert read_verified_outcomes() == {"2.JPG": "Jay"}
    expect(tab.locator(".browse")).to_be_visible()


def test_spot_check_draws_skipped_bursts_and_cannot_skip(tab):
    for _ in range(6):
        tab.press_keys("ArrowDown")
        tab.wait_until_idle()
    expect(tab.get_by_text("Nothing is left to check")).to_be_visible()
    tab.get_by_text("How many are wrong?").click()
    burst_id = tab.locator(".check").get_attribute("data-burst")
    tab.press_keys("ArrowDown")
    expect(tab.locator("#toast")).to_contain_text("would bias")
    expect(tab.locator(".check")).to_have_attribute("data-burst", burst_id)
    tab.wait_until_idle()
    tab.press_keys("Enter")
    expect(tab.locator(".spot-check")).to_contain_text("1 of 30")
    tab.keyboard.type("Jay\n")
    expect(tab.locator(".spot-check")).to_contain_text("0 of 30")
