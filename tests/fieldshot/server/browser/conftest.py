"""Fixtures that open the review app in a browser.

They use Chromium, or the Firefox executable that FIELDSHOT_TEST_FIREFOX names.
"""

import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import fieldshot
from fieldshot.calib.synthetic_images import SPECIES
from tests.fieldshot.server.browser.driver import TIMEOUT_MS, Tab, ThreadedServer
from tests.fieldshot.server.polling import wait_until
from tests.sample_media import write_photo

if firefox_path := os.environ.get("FIELDSHOT_TEST_FIREFOX"):

    @pytest.fixture(scope="module")
    def browser():
        """A headless, unpatched Firefox, which is driven over WebDriver BiDi."""
        with sync_playwright() as playwright:
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=firefox_path)


@pytest.fixture
def app(model, tmp_path, monkeypatch):
    """A server that is not started yet, with `tmp_path` as the working directory."""
    monkeypatch.chdir(tmp_path)
    server = ThreadedServer(model)
    yield server
    server.stop()


@pytest.fixture(scope="session")
def card_template_directory(model, tmp_path_factory):
    """A directory with six photos of each species in card/, and card.db with no support set."""
    directory = tmp_path_factory.mktemp("card")
    for day, label in enumerate(SPECIES, 1):
        for index in range(6):
            time = f"2026:05:0{day} 1{index}:00:00"
            write_photo(directory / "card" / f"{label} {index}.jpg", label, time, seed=index)
    server = ThreadedServer(model)
    server.start(directory / "card.db", directory / "card")
    try:
        wait_until(lambda: server.workspace.session.progress.is_up_to_date, timeout_seconds=300)
    finally:
        server.stop()
    return directory


@pytest.fixture
def card_project(card_template_directory, app):
    """A copy of the template's card.db in the working directory."""
    shutil.copy(card_template_directory / "card.db", Path())
    return fieldshot.Project("card.db")


@pytest.fixture
def open_tab(browser, app, caplog):
    """Yield a function that opens a tab at a URL fragment, and by default waits until it is idle.

    Afterwards, check that there was no error in a script or in the server, no native dialog, and
    no request to another origin.
    """
    context = browser.new_context(viewport={"width": 1280, "height": 800})
    context.set_default_timeout(TIMEOUT_MS)
    violations = []

    def check_request(request):
        if app.url not in request.url and not request.url.startswith("data:"):
            violations.append(request.url)

    def record_dialog(dialog):
        if dialog.type != "beforeunload":
            violations.append(dialog.message)
        dialog.accept()

    def open_page(fragment="", *, wait=True):
        tab = Tab(context.new_page())
        tab.goto(app.url + fragment)
        if wait:
            tab.wait_until_idle()
        return tab

    context.on("request", check_request)
    context.on("weberror", lambda error: violations.append(error.error))
    context.on("dialog", record_dialog)
    yield open_page
    context.close()
    violations += [record.exc_text for record in caplog.get_records("call") if record.exc_info]
    assert violations == []
