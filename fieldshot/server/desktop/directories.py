"""Directory listings for the page's file chooser. A browser's own chooser reveals no paths."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs
import psutil

from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.text import escape_unprintable
from fieldshot.runtime.media.formats.names import (
    PHOTO_EXTENSIONS,
    VIDEO_EXTENSIONS,
    get_extension,
    is_hidden,
)

_MAX_ENTRIES = 2000
# Where Linux and macOS mount cards and external disks.
_MOUNT_PREFIXES = ("/media/", "/run/media/", "/mnt/", "/Volumes/")


@dataclass(frozen=True)
class PathView:
    """A file or a directory."""

    name: str
    path: str
    is_directory: bool = True


@dataclass(frozen=True)
class DirectoryView:
    """The contents of the directory `path`."""

    path: str
    parent: str | None
    entries: list[PathView]  # the directories first; without photos, clips and hidden files
    omitted_count: int  # of the entries beyond the limit
    media_count: int  # of the photos and clips directly in it
    bookmarks: list[PathView]


def is_media_file(path: str) -> bool:
    """Return whether `path` has the extension of a photo or a clip."""
    return get_extension(path) in (*PHOTO_EXTENSIONS, *VIDEO_EXTENSIONS)


def parse_user_path(text: str) -> Path:
    """Return the absolute path that a user typed or pasted, possibly in quotes or with a tilde."""
    stripped = text.strip().strip('"')
    if not stripped or "\0" in stripped:
        raise FieldshotError(f"{text!r} is not a path")
    return Path(os.path.abspath(os.path.expanduser(stripped)))


def list_directory(directory: Path) -> DirectoryView:
    """List `directory`, or raise FieldshotError if it cannot be read."""
    entries, media_count = [], 0
    try:
        with os.scandir(directory) as directory_entries:
            for entry in directory_entries:
                # A name that is not valid Unicode cannot be sent as JSON.
                if is_hidden(entry.name) or escape_unprintable(entry.name) != entry.name:
                    continue
                with suppress(OSError):
                    if entry.is_dir() or not is_media_file(entry.name):
                        entries.append(PathView(entry.name, entry.path, entry.is_dir()))
                    else:
                        media_count += 1
    except OSError as error:
        raise FieldshotError(f"cannot read {directory}: {error.strerror}") from error
    entries.sort(key=lambda entry: (not entry.is_directory, entry.name.casefold()))
    return DirectoryView(
        path=str(directory),
        parent=None if directory.parent == directory else str(directory.parent),
        entries=entries[:_MAX_ENTRIES],
        omitted_count=max(len(entries) - _MAX_ENTRIES, 0),
        media_count=media_count,
        bookmarks=_list_bookmarks(),
    )


def _list_bookmarks() -> list[PathView]:
    """Return the user's standard directories, and the mounted cards and disks."""
    mount_points = [
        Path(partition.mountpoint)
        for partition in psutil.disk_partitions()
        if os.name == "nt" or partition.mountpoint.startswith(_MOUNT_PREFIXES)
    ]
    directories = [
        platformdirs.user_desktop_path(),
        platformdirs.user_documents_path(),
        platformdirs.user_pictures_path(),
        *mount_points,
    ]
    return [PathView("Home", str(Path.home()))] + [
        PathView(directory.name or str(directory), str(directory))
        for directory in dict.fromkeys(directories)
        if os.path.isdir(directory)
    ]
