"""Run ruff on all code, and mypy and import-linter on the source."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from environment import REPOSITORY_ROOT, ensure_environment


def copy_installed_layout(directory: Path) -> None:
    """Copy the source into `directory`, with every subpackage inside `fieldshot`.

    mypy and import-linter cannot follow the package-dir mapping of pyproject.toml.
    """
    for name in ("fieldshot", "benchmarks", "scripts"):
        shutil.copytree(REPOSITORY_ROOT / name, directory / name)
    for name in ("calib", "export", "runtime", "train"):
        shutil.copytree(REPOSITORY_ROOT / name, directory / "fieldshot" / name)
    shutil.copy(REPOSITORY_ROOT / "cli.py", directory)


def run_command(*command: str | Path, directory: Path = REPOSITORY_ROOT) -> int:
    """Run `command` in `directory`, and return its exit status."""
    return subprocess.run(command, cwd=directory).returncode


def main() -> int:
    """Run every checker, and return the highest exit status."""
    python = ensure_environment(".venv-dev", "[dev]")
    config_path = REPOSITORY_ROOT / "pyproject.toml"
    mypy_options = "--config-file", config_path, "--cache-dir", REPOSITORY_ROOT / ".mypy_cache"
    import_linter = python.with_name("lint-imports")
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        copy_installed_layout(directory)
        return max(
            run_command(python, "-m", "mypy", *mypy_options, ".", directory=directory),
            run_command(import_linter, config_path, "--no-cache", "--no-logo", directory=directory),
            run_command(python, "-m", "ruff", "check"),
            run_command(python, "-m", "ruff", "format", "--check"),
        )


if __name__ == "__main__":
    sys.exit(main())
