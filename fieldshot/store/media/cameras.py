"""Typed access to the `cameras` table, which has a row for each directory of photos."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from fieldshot.store.database import Store
from fieldshot.store.media.files import MediaFile
from fieldshot.store.schema import ADJUSTED_TIMESTAMP_SQL
from fieldshot.store.serialization import pack_text, unpack_text

_CAMERA_COLUMNS = "c.id, c.directory, c.station"
# The first parameter is a directory, with a final separator.
_IS_BELOW_SQL = "absolute_path > ?1 AND absolute_path < CAST(?1 || x'ff' AS BLOB)"


class Camera(NamedTuple):
    """One directory of photos. A station has one or more."""

    camera_id: int
    directory: str  # relative to the query directory
    station: str


class MediaDirectory(NamedTuple):
    """A directory in which some of a camera's files were last seen."""

    path: str  # absolute, with a final separator
    camera: Camera
    has_explicit_station: bool  # whether the user named those files' station


class StationStatistics(NamedTuple):
    """The files of one station. Timestamps are in seconds, after any shift or correction."""

    station: str
    media_count: int
    untimed_count: int
    first_timestamp: int | None
    last_timestamp: int | None
    clock_shifts: tuple[int, ...]  # the distinct shifts of its files, in ascending order


def list_cameras(store: Store) -> list[Camera]:
    """Return all cameras, including those that no longer have a file."""
    return list(map(Camera._make, store.execute(f"SELECT {_CAMERA_COLUMNS} FROM cameras c")))


def find_camera(store: Store, directory: str) -> Camera | None:
    """Return the camera of `directory`, or None if it has none."""
    query = f"SELECT {_CAMERA_COLUMNS} FROM cameras c WHERE c.directory = ?"
    row = store.execute(query, directory).fetchone()
    return Camera._make(row) if row else None


def get_media_camera(store: Store, media_id: int) -> Camera | None:
    """Return a file's camera, or None if it has not been given one."""
    query = f"SELECT {_CAMERA_COLUMNS} FROM media m JOIN cameras c ON c.id = m.camera_id"
    row = store.execute(f"{query} WHERE m.id = ?", media_id).fetchone()
    return Camera._make(row) if row else None


def add_camera(store: Store, directory: str, station: str) -> Camera:
    """Add the camera of a new directory, and return it."""
    statement = "INSERT INTO cameras (directory, station) VALUES (?, ?)"
    camera_id = store.insert_row(statement, directory, station)
    return Camera(camera_id, directory, station)


def set_media_camera(store: Store, media_id: int, camera_id: int) -> None:
    """Move a file to a camera, and mark its old and new cameras for regrouping into bursts."""
    store.execute(
        "UPDATE cameras SET is_grouped = 0 "
        "WHERE id IN (?, (SELECT camera_id FROM media WHERE id = ?))",
        camera_id,
        media_id,
    )
    store.execute("UPDATE media SET camera_id = ? WHERE id = ?", camera_id, media_id)


def set_camera_stations(store: Store, stations: Mapping[int, str]) -> None:
    """Set the station names, which are given by camera id."""
    rows = [(station, camera_id) for camera_id, station in stations.items()]
    store.execute_many("UPDATE cameras SET station = ? WHERE id = ?", rows)


def list_media_directories(store: Store) -> list[MediaDirectory]:
    """Return each pair of a directory and a camera that has a file, the most recent first."""
    cameras = {camera.camera_id: camera for camera in list_cameras(store)}
    rows = store.execute(
        "SELECT absolute_path, camera_id, has_explicit_station FROM media "
        "WHERE camera_id IS NOT NULL ORDER BY id DESC"
    )
    separator = pack_text(os.sep)
    keys = dict.fromkeys(
        (path[: path.rfind(separator) + 1], camera_id, is_explicit)
        for path, camera_id, is_explicit in rows
    )
    return [
        MediaDirectory(unpack_text(directory), cameras[camera_id], bool(is_explicit))
        for directory, camera_id, is_explicit in keys
    ]


def list_directory_files(store: Store, directory: MediaDirectory) -> list[MediaFile]:
    """Return the camera's files that were last seen in `directory`, except displaced ones."""
    rows = store.execute(
        f"SELECT id, absolute_path, stat_signature FROM media WHERE {_IS_BELOW_SQL} "
        "AND camera_id = ?2 AND NOT displaced AND stat_signature IS NOT NULL "
        "AND NOT instr(substr(absolute_path, length(?1) + 1), ?3)",
        pack_text(directory.path),
        directory.camera.camera_id,
        pack_text(os.sep),
    )
    return [MediaFile(media_id, unpack_text(path), signature) for media_id, path, signature in rows]


def has_copy_at(store: Store, media_id: int, absolute_path: str) -> bool:
    """Return whether a copy of a file is recorded at `absolute_path`."""
    query = "SELECT 1 FROM media_copies WHERE absolute_path = ? AND media_id = ?"
    return bool(store.fetch_scalar(query, pack_text(absolute_path), media_id))


def get_previous_clock_shift(store: Store, station: str, media_id: int) -> int:
    """Return the shift in seconds of the station's last file before `media_id`, or 0."""
    query = (
        "SELECT m.clock_shift FROM cameras c CROSS JOIN media m ON m.camera_id = c.id "
        "WHERE c.station = ? AND m.id < ? ORDER BY m.id DESC LIMIT 1"
    )
    return int(store.fetch_scalar(query, station, media_id) or 0)


def set_clock_shift(store: Store, name: str, seconds: int) -> int:
    """Set the shift of the files whose station, or else camera directory, is `name`.

    It returns their count.
    """
    for column in ("station", "trim(replace(directory, '//', '/'), '/')"):
        statement = (
            "UPDATE media SET clock_shift = ? "
            f"WHERE camera_id IN (SELECT id FROM cameras WHERE {column} = ?)"
        )
        if file_count := store.execute(statement, seconds, name).rowcount:
            return file_count
    return 0


def set_clock_shift_by_path(store: Store, absolute_path: str, seconds: int) -> int:
    """Set the shift of the files at or below `absolute_path`, and return their count.

    An earlier card's files, whose paths other files have taken, are excluded.
    """
    return store.execute(
        f"UPDATE media SET clock_shift = ?2 WHERE ({_IS_BELOW_SQL} OR absolute_path = ?3) "
        "AND NOT displaced",
        pack_text(os.path.join(absolute_path, "")),
        seconds,
        pack_text(absolute_path),
    ).rowcount


def read_station_statistics(store: Store) -> list[StationStatistics]:
    """Return the statistics of each station that has a file, ordered by name."""
    rows = store.execute(
        f"SELECT c.station, count(*), count({ADJUSTED_TIMESTAMP_SQL}), "
        f"min({ADJUSTED_TIMESTAMP_SQL}), max({ADJUSTED_TIMESTAMP_SQL}), "
        "group_concat(DISTINCT m.clock_shift) FROM media m JOIN cameras c ON c.id = m.camera_id "
        "GROUP BY c.station ORDER BY c.station"
    )
    return [
        StationStatistics(
            station=station,
            media_count=media_count,
            untimed_count=media_count - timed_count,
            first_timestamp=first,
            last_timestamp=last,
            clock_shifts=tuple(sorted(map(int, shifts.split(",")))),
        )
        for station, media_count, timed_count, first, last, shifts in rows
    ]
