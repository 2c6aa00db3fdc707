"""The desktop shortcut that opens the review app's start screen."""

import re
import shlex
import sys
from pathlib import Path

import platformdirs

from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import write_file_atomically

_ICON_PATH = Path(__file__).parent.parent / "static" / "icon.svg"
_EXECUTABLE_MODE = 0o755


def create_desktop_shortcut() -> list[Path]:
    """Write the shortcut, on Linux to the applications menu too, and return the files' paths."""
    name, text = build_shortcut(sys.platform, sys.executable)
    desktop_directory = platformdirs.user_desktop_path()
    directories = [desktop_directory] if desktop_directory.is_dir() else []
    if name.endswith(".desktop"):
        directories.append(platformdirs.user_data_path() / "applications")
    if not directories:
        raise FieldshotError(f"the desktop directory {desktop_directory} does not exist")
    paths = [directory / name for directory in directories]
    for path in paths:
        with write_file_atomically(path, overwrite=True) as stream:
            stream.write(text.encode())
        path.chmod(_EXECUTABLE_MODE)
    return paths


def build_shortcut(platform: str, python_path: str) -> tuple[str, str]:
    """Return the file name and the text of the shortcut for a value of `sys.platform`."""
    arguments = "-m fieldshot review"
    if platform == "win32":
        escaped_path = python_path.replace("%", "%%")
        command = f'start "fieldshot" /min "{escaped_path}" {arguments}'
        return "fieldshot.cmd", f"@chcp 65001 >nul\r\n@{command}\r\n"
    if platform == "darwin":
        return "fieldshot.command", f"#!/bin/sh\nexec {shlex.quote(python_path)} {arguments}\n"
    # A desktop entry escapes a quoted argument first, and then every backslash of the value.
    quoted_path = re.sub(r'["`$\\]', r"\\\g<0>", python_path).replace("\\", "\\\\")
    quoted_path = quoted_path.replace("%", "%%")
    lines = [
        "[Desktop Entry]",
        "Type=Application",
        "Name=fieldshot",
        "Comment=Name the animals in your photos",
        f'Exec="{quoted_path}" {arguments}',
        f"Icon={_ICON_PATH}",
        "Terminal=false",
        "Categories=Science;",
    ]
    return "fieldshot.desktop", "".join(f"{line}\n" for line in lines)
