"""File utilities: change detection, hashing, size-limited reads and atomic writes."""

import hashlib
import os
import platform
import re
import secrets
import shutil
import time
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePath
from typing import IO, TypeVar

import platformdirs

from fieldshot.runtime.base.errors import FieldshotError

PathLike = str | os.PathLike[str]
PathT = TypeVar("PathT", bound=PurePath)

# Matches the temporary files of atomic writes, which a killed process leaves behind.
_PARTIAL_FILE_PATTERN = ".fieldshot-*.partial"
# Processes on other hosts cannot be checked for liveness, so their partial files expire by age.
_MAX_PARTIAL_FILE_AGE_SECONDS = 86_400
_NETWORK_FILE_SYSTEMS = ("cifs", "smb3", "smbfs", "nfs", "nfs4", "afpfs", "9p", "fuse.gvfsd-fuse")
# File timestamps are coarse: a file younger than this could change again and keep its ctime.
_SETTLED_NANOSECONDS = 3e9
_HASH_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class StatSignature:
    """File metadata that detects a change without reading the file.

    Attributes:
        portable: Size and mtime, which stay the same when a memory card is remounted.
        exact: Also covers the path, inode and ctime, so it detects an edit that preserves the
            mtime. None if the file changed too recently for its ctime to be reliable.
    """

    portable: str
    exact: str | None


def format_portable_signature(stat: os.stat_result) -> str:
    """Return the size and mtime in `stat` as a string."""
    return f"{stat.st_size} {stat.st_mtime_ns}"


def get_stat_signature(path: str) -> StatSignature | None:
    """Return the stat signature of `path`, or None if the file cannot be accessed."""
    try:
        stat = os.stat(path)
    except (OSError, ValueError):
        return None
    portable = format_portable_signature(stat)
    if abs(time.time_ns() - stat.st_ctime_ns) < _SETTLED_NANOSECONDS:
        return StatSignature(portable, None)
    identity = os.path.abspath(path), stat.st_dev, stat.st_ino
    return StatSignature(portable, ascii([identity, portable, stat.st_ctime_ns]))


def get_portable_signature(path: str) -> str | None:
    """Return the size and mtime of `path` as a string, or None if it cannot be accessed."""
    signature = get_stat_signature(path)
    return signature.portable if signature else None


def find_containing_root(path: Path, roots: Iterable[Path]) -> Path:
    """Return the first of `roots` that contains `path`, or else the parent directory of `path`."""
    return next((root for root in roots if path.is_relative_to(root)), path.parent)


def find_common_directories(directories: Iterable[PathT]) -> list[PathT]:
    """Return the deepest common ancestor of the absolute `directories`, one for each drive."""
    ancestor_by_drive: dict[str, PathT] = {}
    for directory in directories:
        drive = directory.anchor.lower()
        ancestor = ancestor_by_drive.get(drive, directory)
        ancestor_by_drive[drive] = next(
            candidate
            for candidate in (ancestor, *ancestor.parents)
            if directory.is_relative_to(candidate)
        )
    return list(ancestor_by_drive.values())


def describe_network_share(path: Path) -> str:
    """Return a hint to append to a locking error if `path` is on a network share, else ""."""
    import psutil

    resolved_path = path.resolve()
    partitions = [
        partition
        for partition in psutil.disk_partitions(all=True)
        if resolved_path.is_relative_to(partition.mountpoint)
    ]
    innermost = max(partitions, key=lambda partition: len(partition.mountpoint), default=None)
    if not (innermost and innermost.fstype in _NETWORK_FILE_SYSTEMS):
        return ""
    return (
        f"; it is on a network share ({innermost.fstype}), where file locks often fail, "
        "so write to a local disk and copy the file afterwards"
    )


def get_cache_directory() -> Path:
    """Return the directory of the default model and the embedding cache (`FIELDSHOT_CACHE`)."""
    return Path(os.environ.get("FIELDSHOT_CACHE") or platformdirs.user_cache_dir("fieldshot"))


def hash_stream(stream: IO[bytes]) -> str:
    """Return the SHA-256 hex digest of `stream` from its current position to its end."""
    hasher = hashlib.sha256()
    while block := stream.read(_HASH_BLOCK_BYTES):
        hasher.update(block)
    return hasher.hexdigest()


def hash_file(path: Path) -> str:
    """Return the SHA-256 hex digest of the file at `path`."""
    with path.open("rb") as stream:
        return hash_stream(stream)


def read_text(path: Path, max_bytes: int) -> str:
    """Return the text of a user-supplied UTF-8 file, without any byte order mark.

    Raises:
        FieldshotError: The file is larger than `max_bytes` or is not UTF-8.
    """
    if path.stat().st_size > max_bytes:
        raise FieldshotError(f"{path} is larger than the limit of {max_bytes // 10**6:,} MB")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        reason = "is a workbook" if zipfile.is_zipfile(path) else "is not UTF-8 text"
        raise FieldshotError(
            f'{path} {reason}; save it as UTF-8 text (in Excel, "CSV UTF-8")'
        ) from None


def check_is_file(path: Path) -> None:
    """Raise FieldshotError unless `path` is a regular file."""
    if not path.is_file():
        raise FieldshotError(f"{path} {'is not a file' if path.exists() else 'does not exist'}")


def check_writable(path: Path, *, overwrite: bool) -> None:
    """Raise `FieldshotError` if `path` exists, unless it is a regular file to `overwrite`."""
    if path.exists() and not path.is_file():
        raise FieldshotError(f"cannot write {path}: it is a directory or a device, not a file")
    if path.exists() and not overwrite:
        raise FieldshotError(f"{path} already exists; choose another name or use --overwrite")


@contextmanager
def write_file_atomically(path: Path, *, overwrite: bool) -> Iterator[IO[bytes]]:
    """Yield a binary stream whose content replaces `path` only if the block succeeds."""
    check_writable(path, overwrite=overwrite)
    target_path = path.resolve()
    temporary_path = _create_temporary_path(target_path)
    try:
        with temporary_path.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        # The target may not exist yet, and a memory card's file system has no permission bits.
        with suppress(OSError):
            shutil.copymode(target_path, temporary_path)
        temporary_path.replace(target_path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_lines(path: Path, lines: Iterable[str], *, overwrite: bool) -> None:
    """Write `lines` to `path` atomically in UTF-8, appending a newline to each."""
    with write_file_atomically(path, overwrite=overwrite) as stream:
        stream.writelines(f"{line}\n".encode() for line in lines)


@contextmanager
def write_directory_atomically(path: Path) -> Iterator[Path]:
    """Yield an empty directory that replaces `path` and its contents only if the block succeeds."""
    target_path = path.resolve()
    temporary_path = _create_temporary_path(target_path)
    backup_path = _create_temporary_path(target_path)
    temporary_path.mkdir()
    try:
        yield temporary_path
        if target_path.exists():
            target_path.rename(backup_path)
        temporary_path.rename(target_path)
        shutil.rmtree(backup_path, ignore_errors=True)
    finally:
        shutil.rmtree(temporary_path, ignore_errors=True)


def _create_temporary_path(path: Path) -> Path:
    """Return an unused sibling path of `path`, after creating and cleaning their directory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise FieldshotError(f"cannot write {path}: its directory is read-only")
    remove_partial_files(path.parent)
    unique_id = f"{_get_host_id()}-{os.getpid()}-{secrets.token_hex(4)}"
    return path.with_name(_PARTIAL_FILE_PATTERN.replace("*", unique_id))


@lru_cache(maxsize=1024)
def remove_partial_files(directory: Path) -> None:
    """Remove the temporary files that killed processes left in `directory`, once per process."""
    for partial_path in directory.glob(_PARTIAL_FILE_PATTERN):
        with suppress(OSError):
            if _is_abandoned(partial_path):
                (shutil.rmtree if partial_path.is_dir() else os.unlink)(partial_path)


def _is_abandoned(partial_path: Path) -> bool:
    import psutil

    if local_pid := re.match(rf"\.fieldshot-{_get_host_id()}-(\d{{1,9}})-", partial_path.name):
        return not psutil.pid_exists(int(local_pid[1]))
    return time.time() - partial_path.lstat().st_mtime > _MAX_PARTIAL_FILE_AGE_SECONDS


def _get_host_id() -> str:
    return f"{zlib.crc32(platform.node().encode()):08x}"


def check_format(
    path: Path, format_name: str, version: int, expected_name: str, max_version: int
) -> None:
    """Validate the format name and version that were read from the file at `path`.

    Raises:
        ValueError: `format_name` is not `expected_name`.
        FieldshotError: `version` is above `max_version`, so a newer release wrote the file.
    """
    if format_name != expected_name:
        raise ValueError(f"its format is {format_name!r}")
    if version > max_version:
        raise FieldshotError(f"{path} has format version {version}; upgrade fieldshot to open it")
