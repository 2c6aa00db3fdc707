"""A review app on a thread of the test process, and a page object for its tabs."""

import threading
from pathlib import Path

import uvicorn
from playwright.sync_api import expect

import fieldshot
from fieldshot.server.app import create_review_app
from fieldshot.server.listener import LOOPBACK_HOST, get_listener_url, open_listener
from fieldshot.server.workspace import Workspace, WorkspaceOptions
from fieldshot.store.connection import open_project
from fieldshot.store.media.lookup import MediaLookup

TIMEOUT_MS = 60_000
expect.set_options(timeout=TIMEOUT_MS)

_IS_IDLE_SCRIPT = """async () => {
  const [{ isKeyLocked }, { isAnyLoaderBusy }] =
    await Promise.all([import("./model/check.js"), import("./model/client.js")]);
  const isIdle = () => document.querySelector("#status")?.textContent === "All saved"
    && !isAnyLoaderBusy() && ![..."0123456789", "Enter"].some(isKeyLocked);
  const deadline = performance.now() + TIMEOUT_MS;
  while (!isIdle() && performance.now() < deadline) {
    await new Promise((resolve) => setTimeout(resolve, 25));
  }
  return isIdle();
}""".replace("TIMEOUT_MS", str(TIMEOUT_MS))


class ThreadedServer:
    """Serves the review app with a model that is already loaded. A restart reuses its port."""

    def __init__(self, model):
        self.url = None
        self.workspace = None
        self._options = WorkspaceOptions(loaded_model=model)
        self._port = 0
        self._server = self._thread = None

    def start(self, project_path="season.db", photos=None):
        """Open the project, if any, and classify the directory `photos` in the background."""
        self.workspace = Workspace(self._options)
        if project_path:
            self.workspace.open_project(Path(project_path), photos)
        listener = open_listener(LOOPBACK_HOST, self._port)
        self._port, self.url = listener.getsockname()[1], get_listener_url(listener)
        app = create_review_app(self.workspace)
        self._server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off"))
        app.state.server = self._server
        self._thread = threading.Thread(target=self._server.run, args=[[listener]])
        self._thread.start()

    def stop(self):
        """Stop the server if it is running."""
        if self._thread:
            self._server.should_exit = True
            self.workspace.close_project()
            self._thread.join()
            self._thread = None


class Tab:
    """One browser tab. Its other attributes are those of the Playwright page."""

    def __init__(self, page):
        self.page = page

    def __getattr__(self, name):
        return getattr(self.page, name)

    def wait_until_idle(self):
        """Wait until all decisions are saved, the screen is up to date and no key is locked."""
        assert self.evaluate(_IS_IDLE_SCRIPT), self.locator("header").inner_text()

    def press_keys(self, *keys):
        """Press each of `keys` without a pause."""
        for key in keys:
            self.keyboard.press(key)

    def find_button(self, name):
        """Return the buttons whose accessible name contains `name`."""
        return self.get_by_role("button", name=name)

    def find_tile(self, file_name):
        """Return the Browse tile that `file_name` represents."""
        return self.locator(f".tile-button[title*='/{file_name}']")

    def open_burst(self, file_name, project_path="season.db"):
        """Show the burst that contains `file_name` on the Check screen."""
        row_id = read_rows(project_path)[file_name].id
        with open_project(Path(project_path)) as store:
            media_id, _ = MediaLookup(store).find_row(row_id, None)
        self.evaluate(
            "async (hashes) => hashes.forEach((await import('./model/store.js')).navigateTo)",
            # The page may still have the second fragment from an earlier call.
            ["check", f"check/{media_id}"],
        )
        self.wait_until_idle()


def read_rows(project_path="season.db"):
    """Return the project's rows by file name. A file with several has its last."""
    return {Path(row.path).name: row for row in fieldshot.Project(project_path).rows()}


def read_verified_outcomes(project_path="season.db"):
    """Return the outcomes of the verified rows, by file name."""
    return {name: row.outcome for name, row in read_rows(project_path).items() if row.verified}


def fake_empty_detections(*file_names):
    """Delete the detections of these photos in season.db, as if the detector had found nothing."""
    rows = read_rows()
    with open_project(Path("season.db")) as store:
        for file_name in file_names:
            media_id, _ = MediaLookup(store).find_row(rows[file_name].id, None)
            store.execute("DELETE FROM detections WHERE media_id = ?", media_id)
        store.set_metadata(basis=None)
