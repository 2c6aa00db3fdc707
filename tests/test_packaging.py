"""The wheel's contents, a base install of it, and the layout of the source tree."""

import importlib.util
import shutil
import subprocess
import sys
import zipfile
from collections import Counter

import pytest

from tests.helpers import REPOSITORY_ROOT, run_cli

# The path inside the installed package of each top-level source directory.
WHEEL_PREFIXES = {
    "fieldshot": "",
    **{name: f"{name}/" for name in ("calib", "export", "runtime", "train")},
}


@pytest.fixture(scope="module")
def wheel_path(tmp_path_factory):
    """Build a wheel from a copy of the source tree."""
    directory = tmp_path_factory.mktemp("source")
    for name in WHEEL_PREFIXES:
        shutil.copytree(REPOSITORY_ROOT / name, directory / name)
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY_ROOT / name, directory)
    subprocess.run([sys.executable, "-m", "build"], cwd=directory, check=True, capture_output=True)
    return next(directory.glob("dist/*.whl"))


@pytest.mark.installs
def test_wheel_contains_every_source_file_once(wheel_path):
    expected = {
        f"fieldshot/{prefix}{path.relative_to(REPOSITORY_ROOT / name).as_posix()}"
        for name, prefix in WHEEL_PREFIXES.items()
        for path in (REPOSITORY_ROOT / name).rglob("[!.]*.*")
        if path.suffix != ".pyc"
    }
    with zipfile.ZipFile(wheel_path) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


@pytest.mark.installs
def test_base_install_builds_model_and_classifies(
    wheel_path, support, query, tmp_path, monkeypatch
):
    arguments = ["classify", "--support", support, "--query", query]
    expected = run_cli(*arguments).stdout
    bin_directory = tmp_path / "environment" / "bin"
    subprocess.run([sys.executable, "-m", "venv", bin_directory.parent], check=True)
    subprocess.run([bin_directory / "pip", "install", "-q", "--no-compile", wheel_path], check=True)
    assert not list(bin_directory.parent.glob("lib/*/site-packages/torch"))
    monkeypatch.setenv("FIELDSHOT_CACHE", str(tmp_path / "cache"))
    output = subprocess.check_output(
        [bin_directory / "fieldshot", *arguments], cwd=tmp_path, text=True
    )
    assert output == expected


@pytest.mark.parametrize("name", ["fieldshot.fieldshot", "fieldshot.tests", "fieldshot.cli"])
def test_checkout_finder_ignores_other_top_level_names(name):
    assert importlib.util.find_spec(name) is None


def test_source_directories_have_at_most_14_modules():
    module_counts = Counter(
        path.parent for name in WHEEL_PREFIXES for path in (REPOSITORY_ROOT / name).rglob("*.py")
    )
    assert [directory for directory, count in module_counts.items() if count > 14] == []
