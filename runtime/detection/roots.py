"""Resolving the paths in a detections file to local photos.

Cameras reuse file names, so a match is rejected if it may be another camera's photo.
"""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path, PureWindowsPath

from fieldshot.runtime.base.errors import FieldshotError

PathParts = tuple[str, ...]

# Every memory card has these directories, so they do not identify a card.
CAMERA_DIRECTORY_PATTERN = re.compile(r"DCIM|\d{3}\w{5}", re.IGNORECASE)
_YEAR_PATTERN = re.compile(r"(?<!\d)20\d\d(?!\d)")
_MAX_COMPARED_FILES = 20


def split_path(path: str) -> PathParts:
    """Split a POSIX or Windows `path` into components, in Unicode NFC as macOS may use NFD."""
    first, *rest = unicodedata.normalize("NFC", path).replace("\\", "/").split("/")
    return tuple(part for part in (first or "/", *rest) if part not in ("", "."))


def index_by_relative_path(images: Sequence[tuple[str, str]]) -> tuple[PathParts, dict[str, str]]:
    """Return the prefix stripped from the paths of `images`, and their entries by relative path.

    Absolute paths may come from another machine, so they are made to start at their deepest
    common directory that is not a standard camera directory.

    Args:
        images: (path, entry) pairs.

    Raises:
        ValueError: One path has two different entries.
    """
    stripped_prefix: PathParts = ()
    if images and all(PureWindowsPath(path).root for path, _ in images):
        directories = {split_path(path)[:-1] for path, _ in images}
        common_parts = list(os.path.commonprefix(list(directories)))  # noqa: RUF071
        while len(common_parts) > 2 and CAMERA_DIRECTORY_PATTERN.fullmatch(common_parts[-1]):
            common_parts.pop()
        stripped_prefix = tuple(common_parts[: max(len(common_parts) - 1, 1)]) or ("",)
    entries: dict[str, str] = {}
    for path, entry in images:
        relative_path = "/".join(split_path(path)[len(stripped_prefix) :])
        if entries.setdefault(relative_path, entry) != entry:
            raise ValueError(f"it lists {path} twice, with different entries")
    return stripped_prefix, entries


def find_root(
    source: Path, listed_paths: Collection[str], stripped_prefix: PathParts, photo_paths: list[str]
) -> PathParts:
    """Return the local directory that `listed_paths` are relative to.

    Args:
        source: The detections file. Its own directory is preferred among equal matches.
        listed_paths: Relative paths from `index_by_relative_path`.
        stripped_prefix: The prefix that `index_by_relative_path` removed.
        photo_paths: The local photos to match.

    Raises:
        FieldshotError: No directory matches, several do, or the file describes other photos.
    """
    matches_by_root = _match_path_suffixes(listed_paths, photo_paths)
    if not matches_by_root:
        example = next((f", such as {path}" for path in listed_paths), "")
        raise FieldshotError(f"{source} lists none of these photos, but others{example}")
    max_match_count = max(map(len, matches_by_root.values()))
    best_roots = [
        root for root, matches in matches_by_root.items() if len(matches) == max_match_count
    ]
    source_directory = split_path(os.path.abspath(source))[:-1]
    root = source_directory if source_directory in best_roots else best_roots[0]
    advice = "if it describes these photos, move it to the directory that the detector was run on"
    if root != source_directory and len(best_roots) > 1:
        raise FieldshotError(
            f"{source} matches both {Path(*best_roots[0])} and {Path(*best_roots[1])}; {advice}"
        )
    for relative_parts in matches_by_root[root][:: max_match_count // _MAX_COMPARED_FILES + 1]:
        photo_path = Path(*root, *relative_parts)
        listed_path = Path(*(stripped_prefix or source_directory), *relative_parts)
        if (
            listed_path.is_file()
            and photo_path.is_file()
            and not filecmp.cmp(photo_path, listed_path, shallow=False)
        ):
            raise FieldshotError(
                f"{source} describes {listed_path}, whose content differs from {photo_path}"
            )
    relative_parts = matches_by_root[root][0]
    is_source_among_photos = source_directory[: len(root) + 1] == (*root, relative_parts[0])
    if not is_source_among_photos and _is_different_deployment(stripped_prefix, root):
        listed_path = Path(*stripped_prefix, *relative_parts)
        photo_path = Path(*root, *relative_parts)
        raise FieldshotError(f"{source} describes {listed_path}, not {photo_path}; {advice}")
    return root


def _match_path_suffixes(
    listed_paths: Collection[str], photo_paths: list[str]
) -> dict[PathParts, list[PathParts]]:
    """Return, for each candidate root, the listed paths that name a photo below that root."""
    matches_by_root = defaultdict(list)
    for photo_path in photo_paths:
        parts = split_path(os.path.abspath(photo_path))
        for split_index in range(len(parts)):
            if "/".join(parts[split_index:]) in listed_paths:
                matches_by_root[parts[:split_index]].append(parts[split_index:])
    return matches_by_root


def _is_different_deployment(listed_directory: PathParts, local_directory: PathParts) -> bool:
    """Return whether two directories differ by site or year, and not only by mount point."""
    listed_years = set(_YEAR_PATTERN.findall("/".join(listed_directory)))
    local_years = set(_YEAR_PATTERN.findall("/".join(local_directory)))
    if listed_years and local_years and listed_years.isdisjoint(local_years):
        return True
    # Different sites: below a common component, each path has a component that the other lacks.
    for common_name in set(listed_directory[1:]) & set(local_directory[1:]):
        listed_names = set(listed_directory[listed_directory.index(common_name) :])
        local_names = set(local_directory[local_directory.index(common_name) :])
        if listed_names - local_names and local_names - listed_names:
            return True
    return False
