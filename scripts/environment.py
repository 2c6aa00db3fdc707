"""Creation of a virtual environment inside the checkout, with the standard library only."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).resolve().parent.parent


def ensure_environment(name: str, extras: str = "") -> Path:
    """Return the interpreter of the environment `name`, installing the checkout into it if needed.

    It is installed again only after pyproject.toml changes or the checkout moves.

    Args:
        name: The environment's directory, relative to the repository root.
        extras: Optional dependencies in pip's syntax, such as "[dev]".
    """
    directory = REPOSITORY_ROOT / name
    python = directory / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    marker_path = directory / "installed"
    project_config = (REPOSITORY_ROOT / "pyproject.toml").read_bytes()
    expected_digest = hashlib.sha256(project_config + bytes(REPOSITORY_ROOT)).hexdigest()
    if python.exists() and marker_path.exists() and marker_path.read_text() == expected_digest:
        return python
    print(f"Installing into {directory}", file=sys.stderr)
    create_command = [*_find_interpreter(), "-m", "venv", str(directory)]
    install_command = [
        str(python),
        "-m",
        "pip",
        "install",
        "--editable",
        f"{REPOSITORY_ROOT}{extras}",
    ]
    if extras:
        # Most of torch's modules are never imported, so compiling them all would waste a minute.
        install_command.append("--no-compile")
    for command in (create_command, install_command):
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        if result.returncode:
            sys.stderr.buffer.write(result.stdout)
            sys.exit(2)
    marker_path.write_text(expected_digest)
    return python


def _find_interpreter() -> list[str]:
    """Return the command for this Python, or for an older one if ONNX Runtime has no build for it.

    `.python-version` holds the latest version that ONNX Runtime is built for.
    """
    max_version = (REPOSITORY_ROOT / ".python-version").read_text().strip()
    if sys.version_info[:2] <= tuple(map(int, max_version.split("."))):
        return [sys.executable]
    for command in ([f"python{max_version}"], ["py", f"-{max_version}"]):
        if shutil.which(command[0]):
            return command
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    print(
        f"ONNX Runtime has no build for Python {version} yet: install Python {max_version} too.",
        file=sys.stderr,
    )
    sys.exit(2)
