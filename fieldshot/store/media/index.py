"""Giving each of a run's files a media id, wherever it has been moved or copied."""

import logging
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial

from fieldshot.runtime.base.packed import DenseIntSet, PackedPaths
from fieldshot.runtime.base.workers import get_core_count, map_ordered, split_batches
from fieldshot.runtime.media.frame import Frame
from fieldshot.runtime.types import Media
from fieldshot.store.database import Store
from fieldshot.store.media import cleanup, copies, locations
from fieldshot.store.media.identity import (
    FileIdentity,
    FingerprintCache,
    read_file_identity,
    stat_file,
)
from fieldshot.store.media.matching import MediaMatcher, StoredMedia, find_occupant, get_media

logger = logging.getLogger(__name__)

_PATHS_PER_TRANSACTION = 1000
# Beyond this many deferred files, a moved file is taken at once, to bound memory.
_MAX_DEFERRED_MOVES = 100_000

# Takes a media id, the path that it has now, and its previous absolute path, if it had one.
NewPathCallback = Callable[[int, str, str | None], None]
# Takes paths, and yields their identities in the same order.
IdentityReader = Callable[[Iterable[str]], Iterator[FileIdentity]]


class MediaIndex:
    """Assigns media ids to the files of one run.

    A file that may be either a moved photo or a copy of it is deferred until the run has come to
    all its other files, so that the result does not depend on their order.

    Args:
        config_ids: a file that was processed with one of these configurations is done.
        on_new_path: called for each file that is new or has moved. A project passes it, and
            there the copies of a file are one photo. In a journal, each has its own rows.

    Attributes:
        seen_ids: the media of which this run has seen the primary file or a copy.
        lost_paths: the files that have predictions, and cannot be read now.
    """

    def __init__(
        self, store: Store, config_ids: Collection[int], on_new_path: NewPathCallback | None = None
    ) -> None:
        self._store = store
        self._config_ids = config_ids
        self._on_new_path = on_new_path
        self._merges_copies = on_new_path is not None
        self._run_number = store.get_metadata("runs", 0) + 1
        self._last_finished_run = store.get_metadata("last_finished_run", self._run_number - 1)
        store.set_metadata(runs=self._run_number, last_finished_run=self._last_finished_run)
        self.seen_ids = DenseIntSet()
        self.lost_paths: list[str] = []
        self._located_ids = DenseIntSet()  # the media whose primary file this run has seen
        self._seen_copy_ids = DenseIntSet()
        self._new_copy_paths: list[str] = []
        self._same_payload_paths: list[str] = []  # of new photos with another's payload
        self._lost_shift_count = 0
        self._deferred_files: list[tuple[tuple[int, ...], FileIdentity]] = []  # with sort keys
        self._started_empty = not store.fetch_scalar("SELECT 1 FROM media")
        self._matcher = MediaMatcher(
            store, lambda media_id: self._merges_copies or media_id not in self.seen_ids
        )

    def filter_unprocessed(self, paths: Collection[str]) -> Collection[str]:
        """Return the paths that are not known to be unchanged and done. It reads no file."""

        def filter_batch(batch: list[str]) -> list[str]:
            files = list(map(stat_file, batch))
            with self._store.transaction():
                return [
                    file.path for file in files if not self._is_done(self._match_unchanged(file))
                ]

        if self._started_empty:
            return paths
        batches = split_batches(paths, _PATHS_PER_TRANSACTION)
        return PackedPaths(path for batch in batches for path in filter_batch(batch))

    def identify_files(
        self,
        paths: Iterable[str],
        *,
        include_done: bool = False,
        cache: FingerprintCache | None = None,
        read_identities: IdentityReader | None = None,
    ) -> Iterator[tuple[Frame, int]]:
        """Yield the frame and media id of each file that needs inference, reading a few ahead.

        A frame carries what was read, so that the pipeline does not read or hash its file again.

        Args:
            paths: some of those that `filter_unprocessed` was given.
            include_done: whether to yield the files that are done too.
            cache: spares reading the files that another run has read.
            read_identities: reads and hashes the files, in place of this process's threads.
        """

        def identify_without_reading(path: str) -> FileIdentity | None:
            file = stat_file(path)
            if self._match_unchanged(file):
                return file
            fingerprint = cache.load_fingerprint(path) if cache else None
            return replace(file, fingerprint=fingerprint) if fingerprint else None

        def register_files(
            files: Iterable[FileIdentity],
        ) -> Iterator[tuple[FileIdentity, int | None]]:
            for file in files:
                if cache and file.content and file.fingerprint:
                    cache.save_fingerprint(file.fingerprint)
                yield file, self.register_file(file, may_defer=True)
            for _, file in sorted(self._deferred_files, key=lambda deferred: deferred[0]):
                yield file, self.register_file(file)

        if read_identities:
            files = read_identities(paths)
        else:
            files = map_ordered(
                partial(read_file_identity, keep_content=True),
                paths,
                max_pending=2 * get_core_count(),
                get_ready_result=identify_without_reading,
            )
        yielded_ids = DenseIntSet()
        for file, media_id in register_files(files):
            if not media_id or media_id in yielded_ids:
                continue
            if include_done or not self._is_done(media_id):
                yielded_ids.add(media_id)
                yield Frame(Media(file.path), file.path, file.content), media_id

    def register_file(self, file: FileIdentity, *, may_defer: bool = False) -> int | None:
        """Return the media id of `file`, and record where it is now.

        A new or changed `file` that has no fingerprint is read. The result is None if it is
        deferred, or if it has predictions and cannot be read now, and so is in `lost_paths`.
        """
        with self._store.transaction():
            if media_id := self._match_unchanged(file):
                return media_id
            file = file if file.fingerprint else read_file_identity(file.path)
            if not file.fingerprint and self._record_if_unreachable(file):
                return None
            if self._started_empty and not self._merges_copies:
                return self._add_media(file)
            if media := self._matcher.find_media(file):
                return self._register_match(media, file, may_defer)
            media = self._matcher.find_retimed_media(file)
            if media and media.media_id not in self.seen_ids and not media.is_unchanged():
                if may_defer:
                    self._defer_file(file, media, is_retimed=True)
                    return None
                if not media.is_present_with_other_time(file):
                    return self._register_match(media, file, may_defer)
            if media and self._merges_copies:
                self._same_payload_paths.append(file.path)
            return self._add_media(file)

    def record_if_lost(self, media_id: int, path: str) -> bool:
        """Return whether a file that has just failed has predictions, and is unreadable now.

        Such a file is added to `lost_paths`, and should keep its predictions.
        """
        has_predictions = self._store.fetch_scalar(
            f"SELECT inference_config_id IS NOT NULL AND NOT {cleanup.HAS_ERROR_SQL} "
            "FROM media WHERE id = ?",
            media_id,
        )
        is_lost = bool(has_predictions) and read_file_identity(path).fingerprint is None
        if is_lost:
            self.lost_paths.append(path)
        return is_lost

    def finish_run(self, *, delete_unseen: bool = False) -> list[copies.StationConflict]:
        """Choose among copies, delete superseded media, and return the photos at two stations.

        Args:
            delete_unseen: whether to also delete the earlier configurations' media that this
                run has not seen.
        """
        store = self._store
        with store.transaction():
            cleanup.resolve_displaced_media(store, self.seen_ids)
            if delete_unseen:
                cleanup.delete_unseen_media(store, self.seen_ids, self._config_ids)
            else:
                cleanup.delete_unseen_failures(
                    store, self.seen_ids, keep_existing=self._merges_copies
                )
            if self._on_new_path:
                for media_id, path in copies.choose_primary_locations(
                    store, self._last_finished_run, self._seen_copy_ids
                ):
                    self._on_new_path(media_id, path, None)
            store.set_metadata(last_finished_run=self._run_number)
        if self._new_copy_paths:
            logger.warning(
                "%d file(s) are copies of other photos, and are counted once, such as %s",
                len(self._new_copy_paths),
                self._new_copy_paths[0],
            )
        if self._same_payload_paths:
            logger.warning(
                "%d file(s) have another photo's image data and a different time, and are counted "
                "separately, such as %s",
                len(self._same_payload_paths),
                self._same_payload_paths[0],
            )
        if self._lost_shift_count:
            logger.warning(
                "%d photo(s) have a new time in their files, so their clock shift is removed",
                self._lost_shift_count,
            )
        return copies.list_station_conflicts(store, self._located_ids, self._seen_copy_ids)

    def _is_done(self, media_id: int | None) -> bool:
        query = "SELECT inference_config_id FROM media WHERE id = ?"
        return self._store.fetch_scalar(query, media_id) in self._config_ids

    def _match_unchanged(self, file: FileIdentity) -> int | None:
        """Return the media id of `file` if neither it nor the file that it copies has changed."""
        if self._started_empty:
            return None
        if media_id := locations.find_unchanged_media(self._store, file):
            self._located_ids.add(media_id)
        elif (copy := locations.find_unchanged_copy(self._store, file)) and (
            copy.media_id in self._located_ids
            or get_media(self._store, copy.media_id).is_unchanged()
        ):
            self._seen_copy_ids.add(copy.copy_id)
            media_id = copy.media_id
        else:
            return None
        self.seen_ids.add(media_id)
        return media_id

    def _record_if_unreachable(self, file: FileIdentity) -> bool:
        """Return whether the unreadable `file` is a stored photo that was readable before."""
        occupant = find_occupant(self._store, file.absolute_path)
        if not occupant or occupant.has_error:
            return False
        if is_unreachable := file.stat_signature in (None, occupant.stat_signature):
            self.seen_ids.add(occupant.media_id)
            self.lost_paths.append(file.path)
        return is_unreachable

    def _register_match(
        self, media: StoredMedia, file: FileIdentity, may_defer: bool
    ) -> int | None:
        """Record `file` as the primary file of `media` or as a copy, or else defer it."""
        store, media_id = self._store, media.media_id
        if media.absolute_path == file.absolute_path:
            if media.content_digest is None and media.stat_signature != file.stat_signature:
                store.execute("UPDATE media SET inference_config_id = NULL WHERE id = ?", media_id)
            return self._set_primary_file(media_id, file, media.absolute_path)
        copy_paths = locations.list_copy_paths(store, media_id)
        is_known_copy = file.absolute_path in copy_paths
        if media_id not in self._located_ids:
            if may_defer and (copy_paths or not self._is_plain_move(media, file)):
                self._defer_file(file, media)
                return None
            is_present = self._merges_copies and media.is_present()
            if not (is_present and is_known_copy):
                if is_present:
                    locations.demote_primary_location(store, media_id)
                # A backup that takes over from a lost original has not moved to another station.
                score = copies.score_as_copy(file.absolute_path, media.absolute_path, copy_paths)
                previous_path = file.absolute_path if score > 0 else media.absolute_path
                return self._set_primary_file(media_id, file, previous_path)
        if not is_known_copy:
            self._new_copy_paths.append(file.path)
        self._seen_copy_ids.add(locations.add_copy(store, media_id, file))
        self.seen_ids.add(media_id)
        return media_id

    def _is_plain_move(self, media: StoredMedia, file: FileIdentity) -> bool:
        """Return whether no other file of this run is likely to have a better claim to `media`."""
        if os.path.lexists(media.absolute_path) and not media.is_unchanged():
            return False
        is_renamed = copies.differs_in_one_name(file.absolute_path, media.absolute_path)
        return is_renamed or len(self._deferred_files) >= _MAX_DEFERRED_MOVES

    def _defer_file(
        self, file: FileIdentity, media: StoredMedia, *, is_retimed: bool = False
    ) -> None:
        """Queue `file`. One with a new time may match only a photo that no other has claimed."""
        copy_paths = locations.list_copy_paths(self._store, media.media_id)
        rank = copies.rank_successor(file.absolute_path, media.absolute_path, copy_paths)
        self._deferred_files.append(((is_retimed, *rank), replace(file, content=None)))

    def _add_media(self, file: FileIdentity) -> int:
        media_id = locations.add_media(self._store, file, self._run_number)
        return self._set_primary_file(media_id, file, None)

    def _set_primary_file(
        self, media_id: int, file: FileIdentity, previous_path: str | None
    ) -> int:
        if file.fingerprint:
            has_lost_shift = locations.set_fingerprint(self._store, media_id, file.fingerprint)
            self._lost_shift_count += has_lost_shift
        locations.set_primary_location(self._store, media_id, file)
        self._located_ids.add(media_id)
        self.seen_ids.add(media_id)
        if self._on_new_path and previous_path != file.absolute_path:
            self._on_new_path(media_id, file.path, previous_path)
        return media_id
