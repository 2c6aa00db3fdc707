"""Deciding the station of a photo that has several files.

A directory whose files are all copies is a backup or a selection. A directory that also has
photos of its own belongs to their station, and a photo cannot be at two stations.
"""

import operator
import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import groupby, starmap, takewhile
from pathlib import PurePath
from typing import NamedTuple

from fieldshot.runtime.base.packed import DenseIntSet
from fieldshot.store.database import ID_LIST_SQL, Store, encode_id_list
from fieldshot.store.media.cleanup import HAS_ERROR_SQL
from fieldshot.store.media.locations import get_prefix_bounds, promote_copy
from fieldshot.store.serialization import unpack_text


class StationConflict(NamedTuple):
    """A photo with a file among another station's photos."""

    station: str  # where it is counted
    other_station: str
    absolute_path: str  # of the file at `other_station`


class _CopiedMedia(NamedTuple):
    media_id: int
    first_run: int
    station: str
    primary_path: str
    copy_paths: dict[str, str]  # each `path` by absolute path, of the copies that the run has seen


def choose_primary_locations(
    store: Store, last_finished_run: int, seen_copy_ids: DenseIntSet
) -> Iterator[tuple[int, str]]:
    """Make the best of each photo's files its primary one, and yield the id and path of changes.

    The best is in a directory with photos of its own, or else is the least deeply nested.

    Args:
        last_finished_run: the primary file of a photo from a later run is merely the first that
            was found. Other photos keep theirs.
        seen_copy_ids: the copies that this run has seen. It gains the former primary files.
    """
    get_station = _cache_directory_stations(store)
    for media in _iter_copied_media(store, seen_copy_ids):
        if media.first_run > last_finished_run:
            best_path = min(
                [media.primary_path, *media.copy_paths],
                key=lambda path: (not get_station(os.path.dirname(path)), path.count(os.sep)),
            )
            if best_path != media.primary_path:
                seen_copy_ids.add(promote_copy(store, media.media_id, best_path))
                yield media.media_id, media.copy_paths[best_path]


def list_station_conflicts(
    store: Store, located_ids: DenseIntSet, seen_copy_ids: DenseIntSet
) -> list[StationConflict]:
    """Return the conflicts among a run's files, except those that `--station` has decided.

    Args:
        located_ids: the photos whose primary file the run has seen.
        seen_copy_ids: the copies that it has seen.
    """
    get_station = _cache_directory_stations(store)
    return [
        StationConflict(media.station, other_station, path)
        for media in _iter_copied_media(store, seen_copy_ids)
        for path in [*[media.primary_path] * (media.media_id in located_ids), *media.copy_paths]
        if (other_station := get_station(os.path.dirname(path))) not in ("", media.station)
    ]


def mark_stations_explicit(store: Store, media_ids: DenseIntSet) -> None:
    """Record that a person has named the station of these photos."""
    statement = f"UPDATE media SET has_explicit_station = 1 WHERE id IN {ID_LIST_SQL}"
    store.execute(statement, encode_id_list(media_ids))


def get_explicit_station(store: Store, media_id: int) -> str | None:
    """Return the station of a photo if a person has named it, and otherwise None."""
    station: str | None = store.fetch_scalar(
        "SELECT c.station FROM media m JOIN cameras c ON c.id = m.camera_id "
        "WHERE m.id = ? AND m.has_explicit_station",
        media_id,
    )
    return station


def score_as_copy(path: str, primary_path: str, copy_paths: Sequence[str]) -> int:
    """Return a positive number if `path` ends more like one of `copy_paths` than `primary_path`."""
    count_common = partial(_count_common_suffix, path)
    return max(map(count_common, copy_paths)) - count_common(primary_path) if copy_paths else 0


def rank_successor(path: str, primary_path: str, copy_paths: Sequence[str]) -> tuple[int, ...]:
    """Return a key that is lowest for the `path` to which `primary_path` has most likely moved."""
    score = score_as_copy(path, primary_path, copy_paths)
    return score, -_count_common_suffix(path, primary_path), path.count(os.sep)


def differs_in_one_name(first_path: str, second_path: str) -> bool:
    """Return whether renaming one directory or file turns one path into the other."""
    first, second = first_path.split(os.sep), second_path.split(os.sep)
    return len(first) == len(second) and sum(map(operator.ne, first, second)) == 1


def _count_common_suffix(first_path: str, second_path: str) -> int:
    pairs = zip(PurePath(first_path).parts[::-1], PurePath(second_path).parts[::-1], strict=False)
    return sum(takewhile(bool, starmap(operator.eq, pairs)))


def _iter_copied_media(store: Store, seen_copy_ids: DenseIntSet) -> Iterator[_CopiedMedia]:
    """Yield the readable photos that have copies, and whose station no person has named."""
    rows = store.execute(
        "SELECT media.id, media.first_run, c.station, media.absolute_path, "
        "k.rowid, k.absolute_path, k.path "
        "FROM media_copies k CROSS JOIN media ON media.id = k.media_id "
        "JOIN cameras c ON c.id = media.camera_id "
        f"WHERE NOT media.has_explicit_station AND NOT {HAS_ERROR_SQL} ORDER BY k.media_id"
    ).fetchall()
    for (media_id, first_run, station, primary_path), copies in groupby(rows, lambda row: row[:4]):
        copy_paths = {
            unpack_text(absolute_path): unpack_text(path)
            for *_, copy_id, absolute_path, path in copies
            if copy_id in seen_copy_ids
        }
        yield _CopiedMedia(media_id, first_run, station, unpack_text(primary_path), copy_paths)


def _cache_directory_stations(store: Store) -> Callable[[str], str]:
    return cache(partial(_find_directory_station, store))


def _find_directory_station(store: Store, directory: str) -> str:
    """Return the station of the photos that are only in `directory`, or "" if there are none."""
    rows = store.execute(
        "SELECT c.station, m.absolute_path FROM media m JOIN cameras c ON c.id = m.camera_id "
        "WHERE m.absolute_path > ?1 AND m.absolute_path < ?2 AND NOT m.displaced "
        "AND NOT instr(substr(m.absolute_path, length(?1) + 1), ?3) "
        "AND NOT EXISTS (SELECT 1 FROM media_copies WHERE media_id = m.id) ORDER BY m.id DESC",
        *get_prefix_bounds(directory),
        os.sep.encode(),
    ).fetchall()
    # A photo that is gone may be from an earlier card, of another station.
    return next((str(station) for station, path in rows if os.path.lexists(path)), "")
