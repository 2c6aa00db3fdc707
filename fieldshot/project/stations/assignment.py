"""Stations: which one a photo is from."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fieldshot.project.stations.card_directories import strip_dcim_directories
from fieldshot.project.stations.clocks import format_clock_shift
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import get_portable_signature
from fieldshot.runtime.base.text import escape_unprintable
from fieldshot.runtime.base.times import format_timestamp
from fieldshot.store.database import Store
from fieldshot.store.media import cameras

logger = logging.getLogger(__name__)

# In a camera's directory name, it ends the parent directories that make the name unique.
_QUALIFIER_SEPARATOR = "//"


@dataclass(frozen=True)
class Station:
    """A summary of one station's photos."""

    name: str
    photos: int
    untimed: int  # how many of them have no time, and so are in no event
    first: str | None  # the times of its first and last photos, after any shift
    last: str | None
    shifts: tuple[int, ...]  # in seconds; several if its photos have different ones


def get_camera_directory(path: str, root: str) -> str:
    """Return the directory of `path` relative to `root`, without a card's DCIM directories.

    If that leaves nothing, it is a slash and the name of the directory that holds the card's.
    """
    components = strip_dcim_directories(Path(path).parent.parts)
    if relative_components := components[len(strip_dcim_directories(Path(root).parts)) :]:
        return escape_unprintable("/".join(relative_components))
    name = escape_unprintable(components[-1]).strip("/\\:") if components else ""
    return f"/{name or 'card'}"


class _Location(NamedTuple):
    """A directory of photos."""

    components: tuple[str, ...]  # of its absolute path, without a card's DCIM directories
    name: str  # from `get_camera_directory`


class StationResolver:
    """Assigns a camera, and with it a station, to each file that a run adds or finds moved.

    A file joins the photos that are already in its directory. Any other directory is a new
    camera, whose name includes parent directories if another directory has the same one.

    Args:
        query_directories: the run's, as absolute paths.
        station: the station of all the run's files, in place of one from their directories.
    """

    def __init__(self, store: Store, query_directories: Iterable[str], station: str | None) -> None:
        self._store = store
        self._station = station and escape_unprintable(station)
        # Earlier query directories come first, so that a run on a part of one names stations alike.
        earlier_roots = store.get_metadata("roots", [])
        self._roots = list(dict.fromkeys([*earlier_roots, *sorted(query_directories, key=len)]))
        store.set_metadata(roots=self._roots)
        self._locate = cache(self._build_location)
        # These two describe the project before the run. The keys and values are `components`.
        self._stored_directories = defaultdict[tuple[str, ...], list[cameras.MediaDirectory]](list)
        self._locations_by_name = defaultdict[str, set[tuple[str, ...]]](set)
        for stored in cameras.list_media_directories(store):
            components = tuple(strip_dcim_directories(Path(stored.path).parts))
            self._stored_directories[components].append(stored)
            if not stored.has_explicit_station:
                self._locations_by_name[_get_station_name(stored.camera.directory)].add(components)
        self._resident_cameras: dict[_Location, cameras.Camera | None] = {}
        self._cameras: dict[_Location, cameras.Camera] = {}
        # The files whose camera was chosen by name alone. A known photo may yet overrule that.
        self._provisional_ids: dict[_Location, list[int]] = {}
        self._first_new_ids: dict[str, int] = {}  # by station

    def assign_camera(self, media_id: int, path: str, previous_path: str | None) -> None:
        """Assign the camera of a file that is at a new `path`.

        A known file keeps its camera if it was only copied, or if its directory moved as a whole.
        """
        old_camera = cameras.get_media_camera(self._store, media_id)
        location = self._locate(os.path.dirname(os.path.abspath(path)))
        if self._station:
            camera = self._get_or_add_camera(self._station)
        else:
            if location not in self._resident_cameras:
                self._resident_cameras[location] = self._find_resident_camera(location, media_id)
            if (
                old_camera
                and previous_path
                and self._keep_camera(media_id, old_camera, location, previous_path)
            ):
                return
            camera = self._resident_cameras[location] or self._choose_camera(location, media_id)
        if old_camera is None:
            self._first_new_ids.setdefault(camera.station, media_id)
        if camera != old_camera:
            cameras.set_media_camera(self._store, media_id, camera.camera_id)

    def apply_station(self, media_id: int) -> None:
        """Move a file that the project already had to the run's `station`, if it has one."""
        if self._station:
            camera = self._get_or_add_camera(self._station)
            if camera != cameras.get_media_camera(self._store, media_id):
                cameras.set_media_camera(self._store, media_id, camera.camera_id)

    def finish_run(self) -> None:
        """Warn of the stations and clock shifts that the user may not expect."""
        _warn_about_new_cameras([self._cameras[location] for location in self._provisional_ids])
        for station, media_id in self._first_new_ids.items():
            if seconds := cameras.get_previous_clock_shift(self._store, station, media_id):
                logger.warning(
                    "the new photos of %s have no clock shift; if its clock is still wrong, run "
                    "`fieldshot stations --shift PATH=%s` with their directory, or with the "
                    "station's name to shift all its photos",
                    station,
                    format_clock_shift(seconds),
                )

    def _build_location(self, directory: str) -> _Location:
        path = os.path.join(directory, "file")
        roots = (root for root in self._roots if path.startswith(os.path.join(root, "")))
        components = tuple(strip_dcim_directories(Path(directory).parts))
        return _Location(components, get_camera_directory(path, next(roots, directory)))

    def _find_resident_camera(self, location: _Location, media_id: int) -> cameras.Camera | None:
        """Return the camera of the photos, other than `media_id`, that are still in `location`."""
        for stored in self._stored_directories[location.components]:
            if any(
                file.media_id != media_id
                and get_portable_signature(file.absolute_path) == file.stat_signature
                for file in cameras.list_directory_files(self._store, stored)
            ):
                return stored.camera
        return None

    def _keep_camera(
        self, media_id: int, camera: cameras.Camera, location: _Location, previous_path: str
    ) -> bool:
        """Return whether a known file keeps `camera`, and if so let new files beside it follow."""
        previous = self._locate(os.path.dirname(previous_path))
        is_copy = cameras.has_copy_at(self._store, media_id, previous_path)
        is_card = location.name.startswith("/")
        earlier_names = previous.name.strip("/"), _get_station_name(camera.directory)
        has_directory_moved = self._resident_cameras[location] is None and (
            location.name.strip("/") in earlier_names or (is_card and not is_copy)
        )
        if has_directory_moved:
            for provisional_id in self._provisional_ids.pop(location, ()):
                cameras.set_media_camera(self._store, provisional_id, camera.camera_id)
            self._cameras[location] = camera
            self._locations_by_name[_get_station_name(camera.directory)].add(location.components)
        # A directory below a query directory names a station better than a card's name does.
        is_backup = is_copy and (is_card or not camera.directory.startswith("/"))
        return has_directory_moved or is_backup or previous.components == location.components

    def _choose_camera(self, location: _Location, media_id: int) -> cameras.Camera:
        """Return the camera of a directory that had no stored photo at the start of the run."""
        if location not in self._cameras:
            for directory in _iter_camera_directories(location):
                users = self._locations_by_name[_get_station_name(directory)]
                if not users or location.components in users:
                    break
            users.add(location.components)
            self._cameras[location] = self._get_or_add_camera(directory)
            self._provisional_ids[location] = []
        self._provisional_ids.get(location, []).append(media_id)
        return self._cameras[location]

    def _get_or_add_camera(self, directory: str) -> cameras.Camera:
        if camera := cameras.find_camera(self._store, directory):
            return camera
        levels = self._store.get_metadata("station_levels")
        station = self._station or _get_station_name(directory, levels)
        return cameras.add_camera(self._store, directory, station)


def set_station_level(store: Store, level: int | str) -> None:
    """Name stations by the directory at `level` below the query directory: 2, "1-2" or "all"."""
    levels = None
    if level != "all":
        match = re.fullmatch(r"([1-9]\d?)(?:-([1-9]\d?))?", str(level))
        if not match or (levels := [int(match[1]), int(match[2] or match[1])]) != sorted(levels):
            raise FieldshotError(f"the level must be like 2, 1-2 or all, and not {level!r}")
    with store.transaction():
        stations = {
            camera.camera_id: _get_station_name(camera.directory, levels)
            for camera in cameras.list_cameras(store)
        }
        cameras.set_camera_stations(store, stations)
        revision = store.get_metadata("station_changes", 0) + 1
        store.set_metadata(station_levels=levels, station_changes=revision)


def list_stations(store: Store) -> list[Station]:
    """Return the stations that have photos, ordered by name."""
    return [
        Station(
            name=row.station,
            photos=row.media_count,
            untimed=row.untimed_count,
            first=None if row.first_timestamp is None else format_timestamp(row.first_timestamp),
            last=None if row.last_timestamp is None else format_timestamp(row.last_timestamp),
            shifts=row.clock_shifts,
        )
        for row in cameras.read_station_statistics(store)
    ]


def _get_station_name(directory: str, levels: Sequence[int] | None = None) -> str:
    """Return the components from `levels[0]` to `levels[1]`, or all if there are none there.

    Levels count from the query directory, so they omit the parents that make a name unique.
    """
    components = directory.rpartition(_QUALIFIER_SEPARATOR)[2].strip("/").split("/")
    selected = levels and components[levels[0] - 1 : levels[1]]
    return "/".join(selected or filter(None, directory.split("/")))


def _iter_camera_directories(location: _Location) -> Iterator[str]:
    """Yield the location's name, and then that name after one more parent directory each time."""
    yield location.name
    name = location.name.strip("/")
    parents = [escape_unprintable(part).strip("/\\:") for part in location.components]
    parents = parents[: -len(name.split("/"))]
    for start in reversed(range(len(parents))):
        yield f"{'/'.join(parents[start:])}{_QUALIFIER_SEPARATOR}{name}"


def _warn_about_new_cameras(new_cameras: Sequence[cameras.Camera]) -> None:
    """Warn of directories that are separate cameras, though their names suggest one."""
    if qualified := [item for item in new_cameras if _QUALIFIER_SEPARATOR in item.directory]:
        logger.warning(
            "%d directory name(s) were already in use, such as %s, whose photos are in the station "
            "%s; `fieldshot stations --level 1` joins equal names, and `classify --station` "
            "gives another",
            len(qualified),
            qualified[0].directory.rpartition(_QUALIFIER_SEPARATOR)[2],
            qualified[0].station,
        )
    stations_by_pattern: dict[str, str] = {}
    for camera in new_cameras:
        pattern = re.sub(r"(?<![^/])1\d\d(?=[A-Z_]\w{4}$)", "", camera.station)
        if stations_by_pattern.setdefault(pattern, camera.station) != camera.station:
            logger.warning(
                "%s and %s are two stations; if one camera made both directories, join them with "
                "`fieldshot stations --level` or `classify --station`",
                stations_by_pattern[pattern],
                camera.station,
            )
            break
