"""RAW+JPEG pairs: one capture that a camera saves as several files with the same stem."""

import os
from collections.abc import Sequence
from contextlib import suppress

from fieldshot.runtime.media.formats.names import (
    RAW_COMPANION_EXTENSIONS,
    RAW_EXTENSIONS,
    get_extension,
)


def find_redundant_raw_files(paths: Sequence[str]) -> list[str]:
    """Return the raw files in `paths` whose capture is also in another file in `paths`.

    A non-empty JPEG or HEIF file is preferred, as it is much faster to read. Otherwise the first
    raw file of the capture is kept.
    """
    raw_paths = [path for path in paths if get_extension(path) in RAW_EXTENSIONS]
    if not raw_paths:
        return []
    raw_keys = set(map(_get_capture_key, raw_paths))
    covered_keys = set()
    for path in paths:
        if get_extension(path) in RAW_COMPANION_EXTENSIONS:
            with suppress(OSError):
                if (key := _get_capture_key(path)) in raw_keys and os.path.getsize(path):
                    covered_keys.add(key)
    redundant_paths = []
    for raw_path in raw_paths:
        if (key := _get_capture_key(raw_path)) in covered_keys:
            redundant_paths.append(raw_path)
        covered_keys.add(key)
    return redundant_paths


class RawJpegPairs:
    """A lookup of the raw files that are paired with a photo. Each directory is listed once."""

    def __init__(self) -> None:
        self._index_by_directory: dict[str, dict[str, list[str]]] = {}

    def find_raw_files(self, path: str) -> list[str]:
        """Return the sorted absolute paths of the other raw files of the same capture as `path`."""
        path = os.path.abspath(path)
        directory = os.path.dirname(path)
        if directory not in self._index_by_directory:
            self._index_by_directory[directory] = _index_raw_files(directory)
        if get_extension(path) not in RAW_COMPANION_EXTENSIONS | RAW_EXTENSIONS:
            return []
        raw_paths = self._index_by_directory[directory].get(_get_capture_key(path), ())
        return sorted(raw_path for raw_path in raw_paths if raw_path != path)


def _index_raw_files(directory: str) -> dict[str, list[str]]:
    """Return the raw files in `directory` by capture key; empty if it cannot be listed."""
    paths_by_key: dict[str, list[str]] = {}
    with suppress(OSError):
        for name in os.listdir(directory):
            if get_extension(name) in RAW_EXTENSIONS:
                raw_path = os.path.join(directory, name)
                paths_by_key.setdefault(_get_capture_key(raw_path), []).append(raw_path)
    return paths_by_key


def _get_capture_key(path: str) -> str:
    """Return the absolute path without its extension, with the file name in lowercase."""
    directory, name = os.path.split(os.path.abspath(path))
    return os.path.join(directory, os.path.splitext(name)[0].lower())
