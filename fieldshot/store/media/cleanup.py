"""Removing, at the end of a run, the media that have been superseded or are no longer asked for."""

import logging
import os
from collections.abc import Collection, Iterable
from functools import cache

from fieldshot.runtime.base.packed import DenseIntSet
from fieldshot.store.database import ID_LIST_SQL, Store, encode_id_list
from fieldshot.store.serialization import unpack_text

logger = logging.getLogger(__name__)

# The values of `media.displaced` for a file whose path another file has taken. That file is
# either not yet classified as an edit or as another card's photo, or known to be the latter.
DISPLACED_UNRESOLVED = 1
DISPLACED_BY_OTHER_CARD = 2

# For queries on `media` without an alias.
HAS_ERROR_SQL = "EXISTS (SELECT 1 FROM predictions WHERE media_id = media.id AND status = 'error')"


def resolve_displaced_media(store: Store, seen_ids: DenseIntSet) -> None:
    """Delete the files that an edited version has replaced, and keep those of another card.

    A new file at an old path is an edit if it has the same capture time, and at least half of
    the old file's directory is among `seen_ids`, the files that this run has seen. An edit keeps
    the clock shift. The old file's row stays if it has a label, which never passes to other pixels.
    """

    @cache
    def is_directory_unchanged(prefix: bytes, first_run: int) -> bool:
        sibling_ids = store.fetch_column(
            "SELECT id FROM media WHERE absolute_path > ? AND absolute_path < ? AND first_run = ?",
            prefix,
            prefix + b"\xff",
            first_run,
        )
        return 2 * sum(media_id in seen_ids for media_id in sibling_ids) >= len(sibling_ids)

    candidates = store.execute(
        "SELECT old.id, old.absolute_path, old.first_run, old.clock_shift, new.id "
        "FROM media old LEFT JOIN media new "
        "ON new.absolute_path = old.absolute_path AND NOT new.displaced WHERE old.displaced = ? "
        "AND (old.capture_time IS new.capture_time OR new.capture_time IS NULL)",
        DISPLACED_UNRESOLVED,
    ).fetchall()
    edited_ids = []
    for media_id, packed_path, first_run, clock_shift, new_id in candidates:
        if is_directory_unchanged(os.path.join(os.path.dirname(packed_path), b""), first_run):
            edited_ids.append(media_id)
            statement = "UPDATE media SET clock_shift = ? WHERE id = ? AND first_run > ?"
            store.execute(statement, clock_shift, new_id, first_run)
    failed_ids = store.fetch_column(f"SELECT id FROM media WHERE displaced AND {HAS_ERROR_SQL}")
    _delete_unlabelled_media(store, [*edited_ids, *failed_ids])
    statement = "UPDATE media SET displaced = ? WHERE displaced = ?"
    if count := store.execute(statement, DISPLACED_BY_OTHER_CARD, DISPLACED_UNRESOLVED).rowcount:
        logger.warning(
            "%d photo(s) have the paths of earlier ones, as on a second card; both are kept", count
        )


def delete_unseen_failures(store: Store, seen_ids: DenseIntSet, *, keep_existing: bool) -> None:
    """Delete the unreadable files that are not in `seen_ids`, which would otherwise stay for ever.

    Args:
        keep_existing: whether to keep those that still exist on disk.
    """
    rows = store.execute(
        f"SELECT id, absolute_path FROM media WHERE inference_config_id IS NULL AND {HAS_ERROR_SQL}"
    )
    media_ids = [
        media_id
        for media_id, packed_path in rows
        if media_id not in seen_ids
        and not (keep_existing and _is_existing_file(unpack_text(packed_path)))
    ]
    _delete_unlabelled_media(store, media_ids)


def delete_unseen_media(store: Store, seen_ids: DenseIntSet, config_ids: Collection[int]) -> None:
    """Delete the files that are neither in `seen_ids` nor processed with one of `config_ids`.

    A labelled file loses only its rows, and has its labels again if it comes back.
    """
    media_ids = [
        media_id
        for media_id, config_id in store.execute("SELECT id, inference_config_id FROM media")
        if config_id not in config_ids and media_id not in seen_ids
    ]
    _delete_unlabelled_media(store, media_ids)
    statement = f"DELETE FROM predictions WHERE media_id IN {ID_LIST_SQL}"
    store.execute(statement, encode_id_list(media_ids))


def _delete_unlabelled_media(store: Store, media_ids: Iterable[int]) -> None:
    """Delete those of `media_ids` that never had a label, and have no corrected time."""
    store.execute(
        f"DELETE FROM media WHERE id IN {ID_LIST_SQL} AND corrected_timestamp IS NULL "
        "AND id NOT IN (SELECT media_id FROM labels)",
        encode_id_list(media_ids),
    )


def _is_existing_file(path: str) -> bool:
    # A directory that was unreachable has an error row, which its photos now replace.
    return os.path.lexists(path) and not os.path.isdir(path)
