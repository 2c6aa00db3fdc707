"""Tests of atomic writes and path utilities."""

import os
import subprocess
import sys
from pathlib import PureWindowsPath

from fieldshot.runtime.base.files import find_common_directories, write_lines
from tests.helpers import REPOSITORY_ROOT

# Starts two atomic writes, and completes them when it reads a line.
WRITER_SCRIPT = """
import sys, pathlib
from fieldshot.runtime.base.files import write_directory_atomically, write_file_atomically
directory = pathlib.Path(sys.argv[1])
with write_file_atomically(directory / "a", overwrite=True):
    with write_directory_atomically(directory / "b"):
        print(flush=True)
        input()
"""


def test_atomic_write_removes_only_abandoned_partial_files(tmp_path):
    command, pipe = [sys.executable, "-c", WRITER_SCRIPT, tmp_path], subprocess.PIPE
    running_writer, killed_writer = (
        subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=REPOSITORY_ROOT) for _ in range(2)
    )
    assert running_writer.stdout.readline() and killed_writer.stdout.readline()
    killed_writer.kill()
    killed_writer.communicate()
    for name, file_times in (("expired", (0, 0)), ("other-host", None)):
        (path := tmp_path / f".fieldshot-{name}.partial").touch()
        os.utime(path, file_times)
    write_lines(tmp_path / "c", [], overwrite=False)
    running_writer.communicate(b"\n")
    names = sorted(path.name for path in tmp_path.iterdir())
    assert names == [".fieldshot-other-host.partial", "a", "b", "c"]


def test_write_lines_preserves_file_mode(tmp_path):
    (path := tmp_path / "private.csv").touch(0o600)
    write_lines(path, ["new"], overwrite=True)
    assert path.stat().st_mode & 0o777 == 0o600


def test_find_common_directories_returns_one_per_drive():
    directories = map(PureWindowsPath, ["E:/cards/a", "F:/DCIM", "e:/Cards/b/c", "//nas/share/x"])
    expected = ["E:\\cards", "F:\\DCIM", "\\\\nas\\share\\x"]
    assert list(map(str, find_common_directories(directories))) == expected
