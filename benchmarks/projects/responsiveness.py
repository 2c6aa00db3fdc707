"""The latency of the review app in Chromium, on a large project."""

import shutil
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import Page, sync_playwright

from benchmarks.projects.large_project import write_large_project
from benchmarks.speed.processes import build_cli_command, time_cli
from benchmarks.tables import print_header, print_row
from fieldshot.runtime.base.files import get_portable_signature
from fieldshot.store.connection import open_project

_DECISION_COUNT = 30
_IMAGE_FILE_COUNT = 50
# Installs two promises. Each resolves to the milliseconds since the next keydown event.
_LATENCY_PROBE = """() => {
  const waitForFrame = () => new Promise(requestAnimationFrame);
  const getBurstId = () => document.querySelector(".check")?.dataset.burst;
  const isImageLoaded = () => document.querySelector(".canvas img")?.complete;
  const previousBurstId = getBurstId();
  const keyDown = new Promise((resolve) => addEventListener(
    "keydown", (event) => resolve(event.timeStamp), { once: true, capture: true }));
  window.displayLatency = keyDown.then(async (startTime) => {
    while (getBurstId() === previousBurstId || !isImageLoaded()) {
      await waitForFrame();
      if (getBurstId() === previousBurstId && performance.now() - startTime > 3000) return null;
    }
    return performance.now() - startTime;
  });
  window.updateLatency = import("./model/store.js").then(async (store) => {
    const previousRevision = store.state.server.label_revision;
    const startTime = await keyDown;
    while (store.state.server.fitted_label_revision <= previousRevision) await waitForFrame();
    // The new revision has started a request for the queue, unless that is already complete.
    const { isAnyLoaderBusy } = await import("./model/client.js");
    while (isAnyLoaderBusy()) await waitForFrame();
    return performance.now() - startTime;
  });
}"""


def report_responsiveness(
    template_path: Path, photo_paths: Sequence[str], directory: Path, photo_count: int
) -> None:
    """Print the app's latencies on `photo_count` synthetic photos.

    Args:
        template_path: The project whose detections are replicated.
        photo_paths: Frames, of which 50 are enlarged to 3 MP and shown for all the rows.
        directory: Where to write the project and the enlarged frames.
        photo_count: The size of the project.
    """
    project_path = directory / "review.db"
    image_paths = [directory / f"{index}.jpg" for index in range(_IMAGE_FILE_COUNT)]
    for image_path, photo_path in zip(image_paths, photo_paths, strict=False):
        with Image.open(photo_path) as image:
            image.resize((2048, 1536), Image.Resampling.BICUBIC).save(image_path, quality=92)
    write_large_project(template_path, project_path, photo_count)
    with open_project(project_path) as store, store.transaction():
        parameters = [
            (bytes(path), get_portable_signature(str(path)), len(image_paths), index)
            for index, path in enumerate(image_paths)
        ]
        store.execute_many(
            "UPDATE media SET absolute_path = ?, stat_signature = ? WHERE id % ? = ?", parameters
        )
    time_cli("classify", "--project", project_path)
    command = build_cli_command("review", project_path, "--no-browser", "--port", 0)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        launch_time = time.perf_counter()
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                assert server.stderr
                words = server.stderr.readline().split()
                url = next(word for word in words if word.startswith("http"))
                _measure_latencies(page, url, launch_time, photo_count)
            finally:
                server.send_signal(signal.SIGINT)


def _get_elapsed_ms(start_time: float) -> float:
    return 1000 * (time.perf_counter() - start_time)


def _print_latencies(name: str, latencies_ms: Sequence[float]) -> None:
    print_row(name, f"{np.median(latencies_ms):.0f}", f"{max(latencies_ms):.0f}")


def _measure_latencies(page: Page, url: str, launch_time: float, photo_count: int) -> None:
    """Drive the app at `url`, whose server was started at `launch_time`, and print the table."""
    print_header(f"{photo_count:,} photos", "median, ms", "slowest, ms")
    page.goto(url)
    page.wait_for_function("() => document.querySelector('.canvas img')?.complete")
    _print_latencies("from the command to the first burst", [_get_elapsed_ms(launch_time)])
    page.get_by_text("All saved").wait_for()
    display_latencies, update_latencies = [], []
    for decision_index in range(_DECISION_COUNT):
        # The app ignores a key immediately after the label bound to that key has changed.
        page.wait_for_timeout(1000)
        page.evaluate(_LATENCY_PROBE)
        page.keyboard.press(str(decision_index % 3 + 1))
        if (latency_ms := page.evaluate("window.displayLatency")) is not None:
            display_latencies.append(latency_ms)
            update_latencies.append(page.evaluate("window.updateLatency"))
    accepted = f"{len(display_latencies)} of {_DECISION_COUNT} keys accepted"
    _print_latencies(f"from a key to the next burst ({accepted})", display_latencies)
    _print_latencies("from a key to new suggestions", update_latencies)
    start_time = time.perf_counter()
    page.get_by_text("All saved").wait_for()
    _print_latencies("from then until all photos are rescored", [_get_elapsed_ms(start_time)])
    for view, shortcut, selector in (
        ("groups", "Alt+1", ".member img"),
        ("browse", "Alt+3", ".grid img"),
        ("deliver", "Alt+4", ".chart"),
    ):
        start_time = time.perf_counter()
        page.keyboard.press(shortcut)
        page.locator(selector).first.wait_for()
        _print_latencies(f"opening {view}", [_get_elapsed_ms(start_time)])
