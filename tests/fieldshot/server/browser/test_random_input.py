"""Seeded random keys, clicks, undos, reloads and restarts, in two tabs."""

import random
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.fieldshot.server.browser.driver import read_rows

ROUND_COUNT = 3
KEY_DELAY_MS = 15
TYPED_NAMES = ("European hare", "bobcat", "cat", "Magpie")
CHECK_KEYS = (*"0123+-/", "Enter", "Enter", "Backspace", "Space", "ArrowRight", "Escape")

# Returns each tile's path, and its label if the tile is marked as verified.
_READ_TILES_SCRIPT = """() => [...document.querySelectorAll(".tile-button")].map((tile) => [
  tile.title.split("\\n")[0],
  tile.querySelector(".verified") && tile.querySelector(".name").textContent,
])"""


class RandomUser:
    """Has one method for each kind of step, which acts on the current one of `tabs`."""

    def __init__(self, app, tabs, seed):
        self.app, self.tabs, self.tab = app, tabs, tabs[0]
        self.rng = random.Random(seed)

    def type_name(self):
        self.tab.keyboard.type(self.rng.choice(TYPED_NAMES) + "\n", delay=KEY_DELAY_MS)

    def show_screen(self, number):
        self.tab.press_keys(f"Alt+{number}")
        self.tab.wait_until_idle()

    def press_check_keys(self):
        self.show_screen(2)
        for _ in range(self.rng.randint(1, 6)):
            if self.rng.random() < 0.2:
                self.type_name()
            else:
                self.tab.keyboard.press(self.rng.choice(CHECK_KEYS), delay=KEY_DELAY_MS)

    def label_tiles(self):
        self.show_screen(3)
        tiles = self.tab.locator(".tile-button").all()
        for tile in self.rng.sample(tiles, min(len(tiles), 2)):
            tile.click()
        if tiles and self.rng.random() < 0.5:
            self.tab.find_button("Accept").dblclick()
        else:
            self.type_name()

    def name_groups(self):
        self.show_screen(1)
        if members := self.tab.locator(".group.open .member").all():
            self.rng.choice(members).click()
        for _ in range(self.rng.randint(1, 2)):
            self.type_name()

    def undo_and_redo(self):
        """Undo a decision and redo it, which must leave the labels as they were."""
        self.show_screen(3)
        expected = read_labels()
        if self.tab.find_button("Undo").is_enabled():
            self.tab.press_keys("Control+z", "Control+y")
            self.tab.wait_until_idle()
        assert read_labels() == expected

    def mistype_and_correct(self):
        """A wrong key, Backspace and Enter must save what was displayed before the wrong key."""
        self.show_screen(2)
        self.tab.press_keys("Escape")
        accept_button = self.tab.locator(".check .primary:enabled")
        if accept_button.count():
            expected = self.tab.locator(".frame[aria-current=true] .name").text_content()
            file_name = self.tab.locator(".caption span").inner_text()
            self.tab.press_keys(self.rng.choice("02"), "Backspace", "Enter")
            self.tab.wait_until_idle()
            assert read_labels()[file_name] == expected.replace("empty", "(no animal)")

    def reload_tab(self):
        self.tab.reload()

    def switch_tab(self):
        self.tab = self.tabs[1 - self.tabs.index(self.tab)]
        self.tab.bring_to_front()

    def restart_server(self):
        self.show_screen(2)
        self.app.stop()
        self.tab.press_keys("Escape", "1", "0", "Backspace")
        self.app.start("card.db")


def read_labels():
    """Return each file's saved label, or None."""
    rows = read_rows("card.db")
    return {name: row.outcome if row.verified else None for name, row in rows.items()}


def assert_page_matches_project(tab):
    """Assert that the header's count and each Browse tile's mark agree with the project."""
    tab.wait_until_idle()
    labels = read_labels()
    saved_count = sum(label is not None for label in labels.values())
    expect(tab.locator("#summary")).to_contain_text(f"{saved_count} of {len(labels)} photos")
    for group in tab.locator(".group:has(.verified)").all():
        for image in group.locator("[aria-pressed=true] img").all():
            displayed = group.locator("strong").text_content()
            assert labels[Path(image.get_attribute("alt")).name] == displayed
    tab.mouse.move(0, 0)
    tab.press_keys("Alt+3")
    tab.wait_until_idle()
    displayed = {Path(path).name: label for path, label in tab.evaluate(_READ_TILES_SCRIPT)}
    assert displayed == {name: label for name, label in labels.items() if label != "(no animal)"}
    assert set(labels.values()) <= {*TYPED_NAMES, "(no animal)", None}


@pytest.mark.parametrize("seed", [1])
def test_page_shows_what_project_holds_after_every_step(card_project, app, open_tab, seed):
    app.start("card.db")
    user = RandomUser(app, [open_tab(), open_tab()], seed)
    steps = [
        *[user.press_check_keys] * 3,
        user.label_tiles,
        user.name_groups,
        user.undo_and_redo,
        user.mistype_and_correct,
        user.reload_tab,
        user.switch_tab,
        user.restart_server,
    ]
    for _ in range(ROUND_COUNT):
        for step in user.rng.sample(steps, len(steps)):
            step()
            assert_page_matches_project(user.tab)

    # The history must lead back to the start, and forward to the same end.
    final_labels = read_labels()
    assert any(final_labels.values())
    undo_count = 0
    while user.tab.find_button("Undo").is_enabled():
        user.tab.press_keys("Control+z")
        undo_count += 1
    user.tab.wait_until_idle()
    assert not any(read_labels().values())
    for _ in range(undo_count):
        user.tab.find_button("Redo").click()
    assert_page_matches_project(user.tab)
    assert read_labels() == final_labels
