"""Listing the photos, videos and class directories on disk."""

import errno
import heapq
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import PathLike
from fieldshot.runtime.base.packed import PackedPaths
from fieldshot.runtime.media.formats.names import (
    FORMAT_NAMES,
    PHOTO_EXTENSIONS,
    VIDEO_EXTENSIONS,
    get_extension,
    is_hidden,
)
from fieldshot.runtime.media.formats.raw_jpeg_pairs import find_redundant_raw_files

logger = logging.getLogger(__name__)

MAX_DIRECTORY_DEPTH = 200
_SKIP_REASON_DESCRIPTIONS = {
    "video": "video(s), which --video includes",
    "raw": "raw file(s) whose photo is counted under another file of the same name",
    "other": "file(s) that are neither photos nor videos",
    "hidden": "hidden or system file(s) or directories",
    "link": "link(s) that loop, or lead to photos that are counted already",
}
_MAX_REPORTED_EXTENSIONS = 6

# Skipped paths, by a key of `_SKIP_REASON_DESCRIPTIONS`.
SkippedPaths = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class MediaListing:
    """The media files to process, sorted by path, and the skipped paths by reason."""

    paths: Collection[str]
    skipped: SkippedPaths


def list_queries(paths: Iterable[PathLike], *, video: bool = False) -> MediaListing:
    """List the media files in `paths`, sorted and without duplicates.

    Args:
        paths: Files, and directories to search recursively.
        video: Whether to include videos in directories. A video in `paths` is always included.

    Raises:
        FieldshotError: A path does not exist, or no media file was found.
    """
    skipped = defaultdict[str, list[str]](list)
    file_counts = dict.fromkeys(map(Path, paths), 0)

    def iter_and_count_files(query: Path) -> Iterator[str]:
        for path in _iter_media_files(query, video, skipped):
            file_counts[query] += 1
            yield path

    # Only explicit files and overlapping directories can repeat a photo or its raw file. The other
    # directories are streamed, without holding their paths in memory for deduplication.
    overlapping_queries = _find_overlapping_paths(file_counts)
    streamed_listings = []
    deduplicated: dict[str, str] = {}  # by absolute path
    for query in file_counts:
        if query.is_dir() and query not in overlapping_queries:
            streamed_listings.append(iter_and_count_files(query))
        else:
            deduplicated |= {os.path.abspath(path): path for path in iter_and_count_files(query)}
    sorted_paths = sorted(deduplicated.values())
    redundant_raw_paths = set(find_redundant_raw_files(sorted_paths))
    remaining_paths = (path for path in sorted_paths if path not in redundant_raw_paths)
    media_paths = PackedPaths(heapq.merge(*streamed_listings, remaining_paths))

    if deduplicated:
        # A path that one query skipped may be included, or skipped again, by another.
        for reason, skipped_paths in skipped.items():
            by_absolute_path = {os.path.abspath(path): path for path in skipped_paths}
            skipped[reason] = [
                path for absolute, path in by_absolute_path.items() if absolute not in deduplicated
            ]
    skipped["raw"] += redundant_raw_paths
    sorted_skipped = {
        reason: sorted(skipped[reason]) for reason in _SKIP_REASON_DESCRIPTIONS if skipped[reason]
    }
    empty_queries = ", ".join(str(query) for query, count in file_counts.items() if not count)
    if not media_paths:
        details = "".join(f"; skipped {line}" for line in _format_skipped_paths(sorted_skipped))
        raise FieldshotError(f"no photos ({FORMAT_NAMES}) in {empty_queries}{details}")
    if empty_queries:
        logger.warning("no photos in %s", empty_queries)
    return MediaListing(media_paths, sorted_skipped)


def find_queries(paths: Iterable[PathLike], *, video: bool = False) -> list[str]:
    """Return the paths from `list_queries`, and log the skipped ones instead of returning them."""
    listing = list_queries(paths, video=video)
    log_skipped_paths(listing.skipped)
    return list(listing.paths)


def log_skipped_paths(skipped: SkippedPaths) -> None:
    """Log one line for each skip reason: a warning for videos, and info for the others."""
    for reason, line in zip(skipped, _format_skipped_paths(skipped), strict=True):
        logger.log(logging.WARNING if reason == "video" else logging.INFO, "Skipped %s.", line)


def find_photos(path: PathLike, *, video: bool = False) -> list[str]:
    """Return the sorted paths of the photos below the directory `path`, with videos if `video`.

    If `path` is a file, it is returned whatever its extension.
    """
    return list(_iter_media_files(Path(path), video, defaultdict(list)))


def find_classes(directory: PathLike) -> dict[str, list[str]]:
    """Return the photo paths at any depth below each subdirectory, by sorted subdirectory name.

    Raises:
        FieldshotError: `directory` is missing, or has no subdirectory, a subdirectory with no
            photos, or a broken link.
    """
    directory = Path(directory)
    if not directory.is_dir():
        reason = "is not a directory" if directory.exists() else "does not exist"
        raise FieldshotError(f"{directory} {reason}")
    root = directory.resolve()
    skipped = defaultdict[str, list[str]](list)
    children = [Path(entry) for entry in _scan_directory(directory) if not is_hidden(entry.name)]
    for child in children:
        if _is_broken_link(child):
            target = os.readlink(child)
            raise FieldshotError(f"{child} is a link to {target}, which cannot be reached")
    photos_by_class = {
        child.name: list(_DirectoryWalker(root, skipped, video=False).iter_files(child))
        for child in children
        if child.is_dir() and not root.is_relative_to(child.resolve())
    }
    if not photos_by_class:
        raise FieldshotError(
            f"{directory} has no classes: it needs one subdirectory of photos per class"
        )
    empty_directories = ", ".join(
        str(directory / name) for name, photos in photos_by_class.items() if not photos
    )
    if empty_directories:
        raise FieldshotError(f"no photos ({FORMAT_NAMES}) in class directory {empty_directories}")
    top_level_photos = [
        child
        for child in children
        if child.name not in photos_by_class and get_extension(child.name) in PHOTO_EXTENSIONS
    ]
    if top_level_photos:
        logger.warning(
            "ignoring %d photo(s) in no class directory, such as %s",
            len(top_level_photos),
            top_level_photos[0],
        )
    if videos := skipped["video"]:
        logger.warning(
            "ignoring %d video(s) among the examples, such as %s", len(videos), videos[0]
        )
    return photos_by_class


class _DirectoryWalker:
    """A recursive listing of media files that records what it does not yield in `skipped`.

    Directory links are followed, unless they form a cycle or lead into `root`, the resolved
    directory that is being listed anyway.
    """

    def __init__(self, root: Path, skipped: defaultdict[str, list[str]], *, video: bool) -> None:
        self._root = root
        self._skipped = skipped
        self._extensions = PHOTO_EXTENSIONS | VIDEO_EXTENSIONS if video else PHOTO_EXTENSIONS
        self._visited_directories: set[Path] = set()

    def iter_files(self, directory: Path) -> Iterator[str]:
        """Yield the media files below `directory`, sorted by path."""
        return self._walk_directory(directory, [self._root, directory.resolve()])

    def _walk_directory(self, directory: Path, resolved_stack: list[Path]) -> Iterator[str]:
        """Yield the files below `directory`, whose resolved path ends the traversal stack."""
        if len(resolved_stack) > MAX_DIRECTORY_DEPTH:
            top_directory = directory.parents[MAX_DIRECTORY_DEPTH - 3]
            raise FieldshotError(
                f"the directories in {top_directory} are nested deeper than the "
                f"limit of {MAX_DIRECTORY_DEPTH}"
            )
        self._visited_directories.add(resolved_stack[-1])
        try:
            entries = _scan_directory(directory)
        except OSError:
            # Loading this path fails too, so the directory gets an error row like a bad photo.
            yield str(directory)
            return
        # The directory with a trailing separator, or "" for the current directory.
        prefix = str(directory / "_")[:-1]
        visible_paths = [prefix + entry.name for entry in entries if not is_hidden(entry.name)]
        redundant_raw_paths = set(find_redundant_raw_files(visible_paths))
        for entry in sorted(entries, key=_get_sort_key):
            path, is_link = prefix + entry.name, entry.is_symlink()
            if is_hidden(entry.name):
                self._skipped["hidden"].append(path)
            elif _is_directory(entry):
                target = (
                    Path(os.path.realpath(entry)) if is_link else resolved_stack[-1] / entry.name
                )
                if target in self._visited_directories or (
                    is_link and self._is_redundant_link(target, resolved_stack)
                ):
                    self._skipped["link"].append(path)
                else:
                    yield from self._walk_directory(
                        directory / entry.name, [*resolved_stack, target]
                    )
            elif path in redundant_raw_paths:
                self._skipped["raw"].append(path)
            elif (extension := get_extension(entry.name)) in self._extensions or (
                is_link and _is_broken_link(Path(entry))
            ):
                yield path
            else:
                self._skipped["video" if extension in VIDEO_EXTENSIONS else "other"].append(path)

    def _is_redundant_link(self, target: Path, resolved_stack: list[Path]) -> bool:
        """Return whether `target` is listed with the root, or contains a directory on the stack."""
        if target.is_relative_to(self._root):
            return not any(map(is_hidden, target.relative_to(self._root).parts))
        return any(directory.is_relative_to(target) for directory in resolved_stack)


def _iter_media_files(
    path: Path, video: bool, skipped: defaultdict[str, list[str]]
) -> Iterable[str]:
    if not path.exists():
        link_detail = f"is a link to {os.readlink(path)}, which " if path.is_symlink() else ""
        raise FieldshotError(f"{path} {link_detail}does not exist")
    if not path.is_dir():
        return [str(path)]
    return _DirectoryWalker(path.resolve(), skipped, video=video).iter_files(path)


def _find_overlapping_paths(paths: Iterable[Path]) -> set[Path]:
    """Return the `paths` that equal, contain or lie inside another one, once made absolute."""
    absolute_paths = {path: Path(os.path.abspath(path)) for path in paths}
    counts = Counter(absolute_paths.values())
    ancestors = {parent for absolute in counts for parent in absolute.parents}
    return {
        path
        for path, absolute in absolute_paths.items()
        if counts[absolute] > 1
        or absolute in ancestors
        or not counts.keys().isdisjoint(absolute.parents)
    }


def _get_sort_key(entry: os.DirEntry[str]) -> str:
    """Return a key that orders entries as their full paths do: a separator follows a directory."""
    return entry.name + os.sep if _is_directory(entry) else entry.name


def _is_directory(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def _is_broken_link(path: Path) -> bool:
    """Return whether `path` links to a missing target, such as an unplugged disk.

    A cyclic link does not count, because no photos can be behind it.
    """
    try:
        path.stat()
    except OSError as error:
        return error.errno != errno.ELOOP and os.path.islink(path)
    return False


def _format_skipped_paths(skipped: SkippedPaths) -> Iterator[str]:
    """Yield a one-line summary for each reason in `skipped`."""
    for reason, paths in skipped.items():
        extension_counts = Counter(
            get_extension(path) or "no extension" for path in paths if reason == "other"
        )
        breakdown = ", ".join(
            f"{count} {extension}"
            for extension, count in extension_counts.most_common(_MAX_REPORTED_EXTENSIONS)
        )
        detail = f" ({breakdown})" if len(extension_counts) > 1 else ""
        yield f"{len(paths)} {_SKIP_REASON_DESCRIPTIONS[reason]}{detail}, such as {paths[0]}"


def _scan_directory(directory: Path) -> list[os.DirEntry[str]]:
    with os.scandir(directory) as entries:
        return sorted(entries, key=lambda entry: entry.name)
