"""Tests of the desktop shortcut, and of starting the app from it twice."""

import configparser
import os
import shlex
import sys

import pytest

from fieldshot.server import launcher
from fieldshot.server.desktop.shortcut import build_shortcut
from fieldshot.server.desktop.user_state import (
    add_recent_project,
    list_recent_projects,
    register_instance,
)
from tests.helpers import run_cli


@pytest.mark.skipif(sys.platform != "linux", reason="it expects a desktop entry")
def test_shortcut_option_writes_executable_desktop_entry(tmp_path):
    (tmp_path / "Desktop").mkdir()
    run_cli("review", "--shortcut", HOME=tmp_path, XDG_DATA_HOME=tmp_path / "data")
    for directory in ("Desktop", "data/applications"):
        path = tmp_path / directory / "fieldshot.desktop"
        entry = configparser.ConfigParser()
        entry.read(path)
        command = shlex.split(entry["Desktop Entry"]["Exec"])
        assert command == [sys.executable, "-m", "fieldshot", "review"]
        assert os.access(path, os.X_OK) and os.path.exists(entry["Desktop Entry"]["Icon"])


@pytest.mark.parametrize(
    ("platform", "expected"),
    [
        ("linux", r'Exec="/a b/\\$5%%/python" -m fieldshot review'),
        ("darwin", "exec '/a b/$5%/python' -m fieldshot review"),
        ("win32", '@start "fieldshot" /min "/a b/$5%%/python" -m fieldshot review'),
    ],
)
def test_build_shortcut_quotes_python_path(platform, expected):
    assert expected in build_shortcut(platform, "/a b/$5%/python")[1].splitlines()


def test_second_start_opens_running_instance(monkeypatch):
    opened_urls = []
    monkeypatch.setattr(launcher.webbrowser, "open", opened_urls.append)
    monkeypatch.setattr(launcher, "REVIEW_PORT", 0)
    with register_instance("the first URL"):
        launcher.review()
    assert opened_urls == ["the first URL"]


def test_recent_projects_are_distinct_and_survive_damaged_list(tmp_path, monkeypatch):
    monkeypatch.setenv("FIELDSHOT_STATE", str(tmp_path))
    (tmp_path / "recent-projects.json").write_text("{")
    for name in "aba":
        add_recent_project(tmp_path / name)
    assert [path.name for path in list_recent_projects()] == ["a", "b"]
