"""The links, source paths and commands in the documentation are valid."""

import json
import re
import shlex
import shutil

import fieldshot
from fieldshot.calib.synthetic_images import draw_bird
from tests.helpers import (
    REPOSITORY_ROOT,
    SHARED_DIRECTORY,
    edit_csv,
    fill_survey_tables,
    requires_shared_data,
    run_cli,
)
from tests.sample_media import write_photo

PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").rglob("*.md"))]
SOURCE_PATH_PATTERN = re.compile(
    r"(\.ci|benchmarks|calib|docs|export|fieldshot|runtime|scripts|tests|train)/[\w./-]*"
    r"|[\w./-]+\.(py|toml)"
)


def read_prose(page):
    """Return the text of a Markdown page without its fenced code blocks."""
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)


def list_anchors(page):
    """Return the anchors that GitHub generates from the headings of `page`."""
    headings = re.findall(r"^#+ (.*)$", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_valid_link(page, link):
    """Return whether the file and anchor of a relative `link` in `page` exist."""
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in list_anchors(target))


def test_relative_links_and_anchors_resolve():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\(([^)\s]+)\)", read_prose(page))
        if "://" not in link
    ]
    assert links
    assert [(page.name, link) for page, link in links if not is_valid_link(page, link)] == []


def test_documented_source_paths_exist():
    paths = [
        (page.name, text)
        for page in PAGES
        for text in re.findall(r"`([^`]+)`", read_prose(page))
        if SOURCE_PATH_PATTERN.fullmatch(text)
    ]
    assert paths
    assert [(name, path) for name, path in paths if not (REPOSITORY_ROOT / path).exists()] == []


@requires_shared_data
def test_season_guide_commands_run(support, tmp_path):
    support.rename(tmp_path / "birds")
    (tmp_path / "empty-frames").mkdir()
    draw_bird("Yellow Duckling", 21).crop((0, 0, 60, 60)).save(tmp_path / "empty-frames" / "a.jpg")
    season = tmp_path / "season" / "camA"
    for hour, label in enumerate(("Blue Longtail", "Pink Wader")):
        write_photo(season / f"{label}.jpg", label, f"2011:07:06 0{hour}:00:00")
    shutil.copy(
        SHARED_DIRECTORY / "cards/megadetector/wcs_camera_traps_animals_0245_1477.jpg", season
    )
    page = (REPOSITORY_ROOT / "docs" / "guide" / "season.md").read_text().replace("\\\n", "")
    commands = re.findall(r"^    fieldshot (.*)$", page, re.MULTILINE)
    assert len(commands) >= 12
    for line in commands:
        if line.startswith("label"):
            edit_csv(tmp_path / "season.csv", {"Pink Wader.jpg": {"label": "Flamingo"}})
        expects_failure = "# writes the forms" in line
        run_cli(*shlex.split(line, comments=True), cwd=tmp_path, status=2 if expects_failure else 0)
        if expects_failure:
            fill_survey_tables(tmp_path / "season-survey", "camA,2011-07-01,2011-07-09,1,2,UTC")
    directory_names = {path.name for path in (tmp_path / "by-species").iterdir()}
    assert directory_names == {"(no animal)", "Blue Longtail", "Flamingo"}
    assert json.loads((tmp_path / "season" / "timelapse.json").read_text())["images"]
    assert "Blue Longtail" in (tmp_path / "season.html").read_text()
    assert "camA,Flamingo,2011-07-06 02:00:00" in (tmp_path / "events.csv").read_text()
    assert "Flamingo,camA,1,0" in (tmp_path / "history.csv").read_text()
    assert (
        "Flamingo" in fieldshot.describe(support=tmp_path / "birds.fieldshot")["support"]["photos"]
    )
