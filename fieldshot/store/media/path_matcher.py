"""Matches the paths in a table to a set of known files, in constant time for each path."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar

from fieldshot.runtime.base.text import escape_unprintable
from fieldshot.runtime.media.formats.names import (
    PHOTO_EXTENSIONS,
    VIDEO_EXTENSIONS,
    get_extension,
    is_hidden,
)

# A table may be in a home directory, which is too large to list.
_MAX_SCANNED_ENTRIES = 50_000

Key = TypeVar("Key", bound=Hashable)
_Components = tuple[str, ...]


class PathMatcher(Generic[Key]):
    """Finds files by a relative path, an absolute path or a path's last components.

    Args:
        files: pairs of a key and an absolute path. A key may have several paths.
        base_directory: the table's directory, where a relative path is tried first.
    """

    def __init__(
        self, files: Iterable[tuple[Key, str]], base_directory: Path | None = None
    ) -> None:
        self._files = list(files)
        self._base_directory = base_directory and os.path.abspath(base_directory)
        self._keys_by_path: dict[str, set[Key]] = defaultdict(set)
        for key, path in self._files:
            self._keys_by_path[path].add(key)
        self._suffix_indices: dict[int, dict[_Components, set[Key]]] = {}  # by component count
        self._has_media_by_directory: dict[str, bool] = {}

    def match(self, path: str) -> set[Key]:
        """Return the keys of the files that `path` may mean; several if it is ambiguous.

        Cameras reuse file names, so a path that can mean a file below `base_directory` never
        matches one outside it.
        """
        if keys := self.match_in_base_directory(path):
            return keys
        if self.is_local(path):
            return self.match_suffix(path) & self._local_keys
        return self._keys_by_path.get(os.path.abspath(path)) or self.match_suffix(path)

    def match_in_base_directory(self, path: str) -> set[Key]:
        """Return the keys of the file that `path` leads to from `base_directory`."""
        if not self._base_directory:
            return set()
        return self._keys_by_path.get(self.resolve_path(path)) or set()

    def match_suffix(self, path: str) -> set[Key]:
        """Return the keys of the files whose paths end in `path`, ignoring case and separators."""
        if not (suffix := split_path(path)):
            return set()
        if len(suffix) not in self._suffix_indices:
            index = self._suffix_indices[len(suffix)] = defaultdict(set)
            for key, components in self._split_files:
                index[components[-len(suffix) :]].add(key)
        return self._suffix_indices[len(suffix)].get(suffix) or set()

    def resolve_path(self, path: str) -> str:
        """Return the absolute path that `path` leads to from `base_directory`."""
        return os.path.abspath(os.path.join(self._base_directory or "", path))

    def is_local(self, path: str) -> bool:
        """Return whether `path` can mean a file below `base_directory`, known or not.

        It can if it leads from there to a directory of media files, or if a file there ends in it.
        """
        if not self._base_directory or os.path.isabs(path):
            return False
        directory = os.path.dirname(self.resolve_path(path.replace("\\", "/")))
        if directory not in self._has_media_by_directory:
            file_names = next(os.walk(directory), ("", (), ()))[2]
            self._has_media_by_directory[directory] = any(map(_is_media_name, file_names))
        return self._has_media_by_directory[directory] or bool(self._local_files.match_suffix(path))

    @cached_property
    def _split_files(self) -> list[tuple[Key, _Components]]:
        return [(key, split_path(path)) for key, path in self._files]

    @cached_property
    def _local_keys(self) -> set[Key]:
        prefix = os.path.join(self._base_directory or "", "")
        return {key for key, path in self._files if path.startswith(prefix)}

    @cached_property
    def _local_files(self) -> "PathMatcher[str]":
        """The media files on disk below `base_directory`, by their paths relative to it."""
        paths: list[str] = []
        entry_count, base_directory = 0, self._base_directory or ""
        for directory, directory_names, file_names in os.walk(base_directory):
            directory_names[:] = [name for name in directory_names if not name.startswith(".")]
            media_names = filter(_is_media_name, file_names)
            paths += [os.path.join(directory[len(base_directory) :], name) for name in media_names]
            entry_count += len(directory_names) + len(file_names)
            if entry_count > _MAX_SCANNED_ENTRIES:
                break
        return PathMatcher((path, path) for path in paths)


def split_path(path: str) -> _Components:
    """Return the components as a CSV file shows them, and as Windows and macOS compare them."""
    text = unicodedata.normalize("NFC", escape_unprintable(path)).casefold()
    return tuple(component for component in re.split(r"[/\\]", text) if component not in ("", "."))


def _is_media_name(name: str) -> bool:
    extension = get_extension(name)
    return (extension in PHOTO_EXTENSIONS or extension in VIDEO_EXTENSIONS) and not is_hidden(name)
