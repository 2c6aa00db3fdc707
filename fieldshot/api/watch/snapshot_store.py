"""A directory with one JPEG snapshot for each visit, kept within a size limit."""

import itertools
import logging
import os
import re
import secrets
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from fieldshot.outputs.class_directories import escape_file_name
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import write_file_atomically
from fieldshot.runtime.media.metadata import build_visit_exif
from fieldshot.runtime.stream.visits import Visit

logger = logging.getLogger(__name__)

_SNAPSHOT_NAME_PATTERN = re.compile(r"visit_\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d_.+\.jpg")
# A full disk would stop the whole machine, and not only this program.
_MIN_FREE_BYTES = 200 * 10**6
_MAX_LABEL_LENGTH = 150
_JPEG_QUALITY = 90
# The sum of an offset and a visit id must fit in the 32 bits of EXIF's ImageNumber.
_TRIGGER_OFFSET_BITS = 30


class _ActiveSnapshot(NamedTuple):
    path: Path
    frame_index: int | None


class SnapshotStore:
    """Saves each visit's best frame, and evicts the oldest snapshots when over the size limit.

    Args:
        directory: created if it is missing. Files that are not named like snapshots are ignored.
        max_megabytes: the limit on the snapshots' total size; None for no limit.
        is_protected: whether a snapshot must never be evicted.
    """

    def __init__(
        self, directory: Path, max_megabytes: float | None, is_protected: Callable[[Path], bool]
    ) -> None:
        if directory.exists() and not directory.is_dir():
            raise FieldshotError(f"cannot save snapshots in {directory}: it is not a directory")
        directory.mkdir(parents=True, exist_ok=True)
        if not os.access(directory, os.W_OK):
            raise FieldshotError(f"cannot save snapshots in {directory}: it is read-only")
        self._directory = directory.absolute()
        self._is_protected = is_protected
        self._max_bytes = None if max_megabytes is None else max_megabytes * 1e6
        # Oldest first, since the names start with the time.
        self._size_by_path = {
            path: path.lstat().st_size
            for path in sorted(self._directory.iterdir())
            if _SNAPSHOT_NAME_PATTERN.fullmatch(path.name)
        }
        self._active_by_visit_id: dict[int, _ActiveSnapshot] = {}
        # Visit ids start at 1 in each run, and a project groups equal trigger numbers into a burst.
        self._trigger_offset = secrets.randbits(_TRIGGER_OFFSET_BITS)

    def list_snapshots(self) -> list[Path]:
        """Return the snapshots' paths, oldest first."""
        return list(self._size_by_path)

    def save_snapshot(self, visit: Visit) -> str | None:
        """Write the visit's best frame, and return its snapshot's path, or None if it has none.

        A later call for the same visit overwrites that file if the best frame has changed. A
        failure is only logged, because the next write may succeed.
        """
        path, frame_index = self._active_by_visit_id.get(visit.visit_id, (None, None))
        try:
            if path is None or frame_index != visit.best_result.capture.media.frame:
                path = self._write_snapshot(visit, path or self._find_unused_path(visit))
        except (OSError, FieldshotError) as error:
            logger.warning("cannot save the snapshot of %s: %s", visit.outcome, error)
        if visit.is_over:
            self._active_by_visit_id.pop(visit.visit_id, None)
        return str(path) if path else None

    def _write_snapshot(self, visit: Visit, path: Path) -> Path:
        # The directory may have been deleted since the start.
        self._directory.mkdir(parents=True, exist_ok=True)
        if shutil.disk_usage(self._directory).free < _MIN_FREE_BYTES:
            raise FieldshotError(f"less than {_MIN_FREE_BYTES // 10**6} MB of the disk is free")
        media = visit.best_result.capture.media
        with write_file_atomically(path, overwrite=True) as stream:
            exif = build_visit_exif(media.time or "", self._trigger_offset + visit.visit_id)
            visit.picture().save(stream, "JPEG", quality=_JPEG_QUALITY, exif=exif)
        self._size_by_path[path] = path.stat().st_size
        self._active_by_visit_id[visit.visit_id] = _ActiveSnapshot(path, media.frame)
        if self._max_bytes is not None:
            self._evict_snapshots(self._max_bytes)
        return path

    def _find_unused_path(self, visit: Visit) -> Path:
        timestamp = visit.start[:19].replace("T", "_").replace(":", "-")
        stem = f"visit_{timestamp}_{escape_file_name(visit.outcome, _MAX_LABEL_LENGTH)}"
        suffixes = itertools.chain([""], (f" ({number})" for number in itertools.count(2)))
        paths = (self._directory / f"{stem}{suffix}.jpg" for suffix in suffixes)
        return next(path for path in paths if not os.path.lexists(path))

    def _evict_snapshots(self, max_bytes: float) -> None:
        """Delete the oldest snapshots of finished visits until the total is within `max_bytes`."""
        total_bytes = sum(self._size_by_path.values())
        active_paths = {snapshot.path for snapshot in self._active_by_visit_id.values()}
        for path in self.list_snapshots():
            if total_bytes <= max_bytes:
                break
            if path not in active_paths and not self._is_protected(path):
                path.unlink(missing_ok=True)
                total_bytes -= self._size_by_path.pop(path)
