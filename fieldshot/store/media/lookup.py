"""Resolving a row id or a path that a person typed to a stored file."""

import os
import re
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.store.database import Store
from fieldshot.store.media.identity import read_file_identity
from fieldshot.store.media.matching import list_same_capture
from fieldshot.store.media.path_matcher import PathMatcher, split_path
from fieldshot.store.serialization import pack_text, unpack_text

ROW_ID_PATTERN = re.compile(
    r"(?:m(?P<digest>[0-9a-f]{16})|u(?P<media_id>\d{1,15}))(?:-(?P<row_number>[1-9]\d{0,5}))?"
)
_BY_PATH_QUERY = """
SELECT id FROM media WHERE path = ?1 UNION ALL SELECT media_id FROM media_copies WHERE path = ?1
"""


class MediaNotFoundError(FieldshotError):
    """No stored file has the given id or path."""


class RowReference(NamedTuple):
    """A file, or one of its rows."""

    media_id: int
    row_index: int | None  # None for the whole file


class MediaLookup:
    """Finds stored files by row id or by path.

    Args:
        base_directory: the directory of the table that has the paths. See `PathMatcher`.
    """

    def __init__(self, store: Store, base_directory: Path | None = None) -> None:
        self._store = store
        self._base_directory = base_directory

    def find_row(
        self, row_id: str | None, path: str | None, *, is_row_path: bool = False
    ) -> RowReference:
        """Return the row that has `row_id` or, without an id, the file that `path` refers to.

        Args:
            is_row_path: whether fieldshot wrote `path`, so that a row with exactly that path
                takes precedence over a file in `base_directory`.

        Raises:
            MediaNotFoundError: if no file matches.
            FieldshotError: if `row_id` is malformed or disagrees with `path`, or if `path`
                matches several files.
        """
        if row_id:
            row = self._find_by_id(row_id)
            if path:
                self._check_path_agrees(row_id, row.media_id, path)
            return row
        path = path or ""
        media_ids = self._find_by_path(path, is_row_path=is_row_path)
        if not media_ids:
            message = f"no photo has the path {path}"
            if self._matcher.is_local(path) and self._matcher.match_suffix(path):
                message += (
                    f" below {self._matcher.resolve_path('')}, where the table is; classify those "
                    "photos, or give the full path of another"
                )
            raise MediaNotFoundError(message)
        if len(media_ids) > 1:
            raise FieldshotError(
                f"{len(media_ids)} photos match the path {path}; "
                "give the full path, or the row's id"
            )
        return RowReference(next(iter(media_ids)), None)

    def find_by_id_or_path(self, text: str) -> RowReference:
        """Call `find_row` with `text` as a row id if it has that form, and else as a path."""
        if ROW_ID_PATTERN.fullmatch(text):
            return self.find_row(text, None)
        return self.find_row(None, text)

    def _find_by_id(self, row_id: str) -> RowReference:
        if not (match := ROW_ID_PATTERN.fullmatch(row_id.lower())):
            raise FieldshotError(f"{row_id!r} is not the id of a project's row")
        prefix = bytes.fromhex(match["digest"] or "")
        media_id = self._store.fetch_scalar(
            "SELECT id FROM media WHERE id = ?1 OR content_digest BETWEEN ?2 AND ?3 UNION ALL "
            "SELECT media_id FROM previous_digests WHERE content_digest BETWEEN ?2 AND ?3",
            match["media_id"],
            prefix,
            prefix and prefix + b"\xff" * 8,
        )
        if media_id is None:
            raise MediaNotFoundError(f"no photo has the id {row_id}")
        return RowReference(media_id, int(match["row_number"] or 1) - 1)

    def _check_path_agrees(self, row_id: str, media_id: int, path: str) -> None:
        """Raise FieldshotError unless `path` can mean the file `media_id`."""
        media_ids = self._find_by_path(path, is_row_path=True)
        if media_id in media_ids or media_id in self._matcher.match(path):
            return
        query = "SELECT path FROM media WHERE id = ?"
        stored_path = unpack_text(self._store.fetch_scalar(query, media_id))
        # A digest still identifies its photo after a directory has been renamed.
        has_same_name = split_path(stored_path)[-1:] == split_path(path)[-1:]
        if media_ids or not (has_same_name and row_id.lower().startswith("m")):
            raise FieldshotError(
                f"the id {row_id} belongs to {stored_path}, but the path is {path}; clear "
                "whichever is wrong, or rename the column id if it holds your own ids"
            )

    def _find_by_path(self, path: str, *, is_row_path: bool) -> set[int]:
        """Match `path` from the base directory, then as the rows give it, then as a suffix."""
        row_media_ids = set(self._store.fetch_column(_BY_PATH_QUERY, pack_text(path)))
        if row_media_ids and is_row_path:
            return row_media_ids
        if media_ids := self._matcher.match_in_base_directory(path):
            return media_ids
        if not self._matcher.is_local(path):
            return row_media_ids or self._matcher.match(path)
        # The table may have been moved or copied together with its photos.
        if os.path.isfile(local_path := self._matcher.resolve_path(path)):
            fingerprint = read_file_identity(local_path).fingerprint
            matches = list_same_capture(self._store, fingerprint) if fingerprint else []
            return {media.media_id for media in matches}
        return self._matcher.match(path)

    @cached_property
    def _matcher(self) -> PathMatcher[int]:
        rows = self._store.execute(
            "SELECT id, absolute_path FROM media "
            "UNION ALL SELECT media_id, absolute_path FROM media_copies"
        )
        files = ((media_id, unpack_text(packed_path)) for media_id, packed_path in rows)
        return PathMatcher(files, self._base_directory)
