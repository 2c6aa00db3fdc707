"""Pytest hooks and the fixtures that several test packages share."""

import itertools
import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

import fieldshot
from fieldshot.calib.synthetic_images import SPECIES, draw_bird, write_sample_dataset
from fieldshot.export.devices import load_model
from fieldshot.export.loading import use_bundle
from tests.sample_media import BIRD_BOXES, SEASON_PHOTOS, write_photo

# fmt: off
DATASET_LABELS = (
    "crane", "stork", "heron", "duck", "crow", "jay", "owl", "gull", "tern", "wren", "007", "xq",
)
GLOVE_WORDS = (
    "the", ",", "crane", "stork", "heron", "duck", "crow", "sandhill", "black", "albatross",
)
# fmt: on

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--strict-skips", action="store_true", help="Fail any skipped test that needs no GPU."
    )


def pytest_collection_modifyitems(items):
    """Schedule the slow tests first, so that a second worker runs the others in parallel."""
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Turn a skip into a failure under `--strict-skips`, unless the test is marked `gpu`."""
    report = yield
    is_strict = item.config.getoption("--strict-skips") and not item.get_closest_marker("gpu")
    if is_strict and report.skipped:
        report.outcome, report.longrepr = "failed", f"Not allowed to skip: {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Disable pip's package index, unless the test is marked `installs`."""
    with pytest.MonkeyPatch.context() as patch:
        if not item.get_closest_marker("installs"):
            patch.setenv("PIP_NO_INDEX", "1")
        return (yield)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Use temporary directories in place of the user's cache and list of recent projects."""
    os.environ["FIELDSHOT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["FIELDSHOT_STATE"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def model(private_cache):
    """The real default model."""
    return use_bundle(None, load_model)


@pytest.fixture(scope="session")
def drawings(tmp_path_factory):
    """Synthetic bird images, in the subdirectories support/ and query/."""
    directory = tmp_path_factory.mktemp("drawings")
    write_sample_dataset(directory)
    return directory


@pytest.fixture
def support(model, drawings, tmp_path):
    """A copy of the synthetic support directory, which the test may modify."""
    return shutil.copytree(drawings / "support", tmp_path / "support")


@pytest.fixture
def query(drawings, tmp_path):
    """A copy of the synthetic query directory, which the test may modify."""
    return shutil.copytree(drawings / "query", tmp_path / "query")


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """A directory of 12 classes of 7 images: each species in three channel orders."""
    directory = tmp_path_factory.mktemp("dataset")
    variants = itertools.product(SPECIES, range(3))
    for label, (species, channel_shift) in zip(DATASET_LABELS, variants, strict=True):
        (directory / label).mkdir()
        for seed in range(7):
            pixels = np.roll(draw_bird(species, seed).resize((64, 64)), channel_shift, axis=2)
            Image.fromarray(pixels).save(directory / label / f"{seed}.png")
    return directory


@pytest.fixture(scope="session")
def glove(tmp_path_factory):
    """A fake GloVe file in Stanford's format, with random vectors for GLOVE_WORDS."""
    path = tmp_path_factory.mktemp("glove") / "glove.txt"
    vectors = np.random.default_rng(0).normal(size=(len(GLOVE_WORDS), 100)).round(4)
    lines = [
        f"{word} {' '.join(map(str, vector))}\n"
        for word, vector in zip(GLOVE_WORDS, vectors, strict=True)
    ]
    path.write_text("".join(lines))
    return path


@pytest.fixture(scope="session")
def wordnet():
    """The WordNet 3.0 database directory. The test is skipped if it is not installed."""
    directory = Path(os.environ.get("WNSEARCHDIR", "/usr/share/wordnet"))
    if not directory.is_dir():
        pytest.skip("WordNet 3.0 is not installed: install wordnet-base, or set WNSEARCHDIR")
    return directory


@pytest.fixture(scope="session")
def small_bundles(dataset, tmp_path_factory):
    """Briefly trained bundles with an INT8 graph, by method: WPGN on ResNet-12, ESMC on ConvNet."""
    directory = tmp_path_factory.mktemp("small")
    shared_options = {"image_size": 24, "steps": 12, "layers": 2, "way": 4, "shot": 2}
    bundles = {}
    for method, options in (("wpgn", {"backbone": "eca-resnet12"}), ("esmc", {"width": 16})):
        run_directory = fieldshot.train_model(
            dataset, out=directory / f"{method}-run", method=method, **shared_options, **options
        )
        bundles[method] = fieldshot.export_model(
            directory / method, checkpoint=run_directory / "last.safetensors", calib=dataset
        )
    return bundles


@pytest.fixture(scope="session")
def classifier(model, drawings):
    """A Classifier of the synthetic species, shared by all tests."""
    return fieldshot.Classifier(drawings / "support")


@pytest.fixture
def card_directory(tmp_path):
    """A directory of wide frames with two small off-centre birds, at BIRD_BOXES.

    Their MegaDetector results are written to `tmp_path / "boxes.json"`.
    """
    frame = Image.new("RGB", (2400, 1600), (120, 150, 90))
    for label, (left, top, _, _) in BIRD_BOXES.items():
        frame.paste(draw_bird(label, 9), (round(left * 2400), round(top * 1600)))
    (tmp_path / "card" / "site 1").mkdir(parents=True)
    frame.save(tmp_path / "card" / "site 1" / "IMG_1.JPG", quality=92)
    for name in ("empty", "failed"):
        shutil.copy(tmp_path / "card" / "site 1" / "IMG_1.JPG", tmp_path / "card" / f"{name}.jpg")
    animal_detections = [{"category": "1", "conf": 0.9, "bbox": box} for box in BIRD_BOXES.values()]
    other_detections = [
        {"category": "2", "conf": 1, "bbox": [0.4, 0.4, 0.2, 0.2]},
        {
            "category": "1",
            "conf": 0.1,
            "bbox": [0.1, 0.1, 0.1, 0.1],
            "classifications": [["7", 1.0]],
        },
    ]
    document = {
        "info": {"format_version": "1.3", "detector": "a fake"},
        "detection_categories": {"1": "animal", "2": "person", "3": "vehicle"},
        "classification_categories": {"7": "another tool's class"},
        "images": [
            {"file": "site 1\\IMG_1.JPG", "detections": animal_detections + other_detections},
            {"file": "empty.jpg", "detections": []},
            {"file": "failed.jpg", "failure": "image access failure", "detections": None},
        ],
    }
    (tmp_path / "boxes.json").write_text(json.dumps(document))
    return tmp_path / "card"


@pytest.fixture(scope="module")
def browser():
    """A headless Chromium. The test is skipped if Chromium or Playwright is not installed."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not on the PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="session")
def project_template_directory(model, drawings, tmp_path_factory):
    """A directory with SEASON_PHOTOS in season/, classified into the project season.db."""
    directory = tmp_path_factory.mktemp("season")
    for index, (path, (label, time)) in enumerate(SEASON_PHOTOS.items()):
        write_photo(directory / "season" / path, label, time, with_gps=True, seed=index + 5)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        fieldshot.Project("season.db").classify("season", support=drawings / "support")
    return directory


@pytest.fixture
def project(project_template_directory, tmp_path, monkeypatch):
    """A copy of the template project, with its photos in season/ under the working directory."""
    shutil.copytree(project_template_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    # Rewrite the stored paths, so that the project refers to the copied photos.
    with closing(sqlite3.connect("season.db")) as database, database:
        paths = str(project_template_directory), str(tmp_path)
        database.execute(
            "UPDATE media SET absolute_path = CAST(replace(absolute_path, ?, ?) AS BLOB)", paths
        )
        database.execute("UPDATE metadata SET value = replace(value, ?, ?)", paths)
    return fieldshot.Project("season.db")
