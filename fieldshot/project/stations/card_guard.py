"""Refusing a memory card, or a copy of a photo, whose station only the user can know."""

import os
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from fieldshot.project.stations import strip_dcim_directories
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.store.database import Store
from fieldshot.store.media.cameras import get_media_camera
from fieldshot.store.media.copies import StationConflict, get_explicit_station
from fieldshot.store.media.locations import list_copy_paths
from fieldshot.store.media.matching import list_media_below

# How many changed files are read to tell a card that was tagged from another card.
_MAX_COMPARED_FILES = 5


class CardGuard:
    """Checks each file that a run adds or finds moved, before it is given a station.

    Args:
        station: the station that the run names for all its files, if any.
    """

    def __init__(self, store: Store, station: str | None) -> None:
        self._store = store
        self._station = station
        self._checked_directories: set[str] = set()

    def check_file(self, media_id: int, path: str, previous_path: str | None) -> None:
        """Raise FieldshotError if the station of the file at `path` is ambiguous.

        Args:
            previous_path: the absolute path that the photo had, or None if it is new.
        """
        if self._station and previous_path:
            self._check_copy(media_id, path, previous_path)
        elif not self._station and not previous_path:
            directory = os.path.dirname(os.path.abspath(path))
            if directory not in self._checked_directories:
                self._check_card(media_id, _get_card_directory(directory))
                self._checked_directories.add(directory)

    def _check_copy(self, media_id: int, path: str, previous_path: str) -> None:
        """Refuse to give a copy another named station than its original, which is still there."""
        station = get_explicit_station(self._store, media_id)
        is_copy = previous_path in list_copy_paths(self._store, media_id)
        if is_copy and station not in (None, self._station):
            raise FieldshotError(
                f"{path} is a copy of {previous_path}, whose station is {station}, and a photo "
                f"has one station; remove the wrong file, or first classify the original with "
                f"--station {self._station}"
            )

    def _check_card(self, media_id: int, card_directory: str) -> None:
        """Refuse new photos in a card's directory if none of its earlier photos is still there."""
        parents = Path(card_directory).parents
        is_below_query = any(Path(root) in parents for root in self._store.get_metadata("roots"))
        # A directory below a query directory names its station, unless it is a mount point.
        if is_below_query and not os.path.ismount(card_directory):
            return
        earlier_media = [
            media
            for media in list_media_below(self._store, card_directory)
            if media.media_id != media_id
            and media.content_digest
            and _get_card_directory(os.path.dirname(media.absolute_path)) == card_directory
        ]
        if not earlier_media or any(media.is_unchanged() for media in earlier_media):
            return
        existing_media = (media for media in earlier_media if os.path.exists(media.absolute_path))
        if any(media.is_present() for media in islice(existing_media, _MAX_COMPARED_FILES)):
            return
        camera = get_media_camera(self._store, earlier_media[0].media_id)
        if camera:
            raise FieldshotError(
                f"{card_directory} holds another card than before, which may be another camera's; "
                f"classify it with --station NAME (the last card's station is {camera.station})"
            )


def check_station_conflicts(conflicts: Sequence[StationConflict]) -> None:
    """Raise FieldshotError if there are `conflicts`, saying how to resolve the first."""
    if conflicts:
        station, other_station, path = conflicts[0]
        raise FieldshotError(
            f"{len(conflicts)} file(s) among one station's photos are identical to another "
            f"station's: {path} is at {other_station}, and is counted at {station}. The run is "
            "saved. Remove the wrong files, or classify the right ones with --station"
        )


def _get_card_directory(directory: str) -> str:
    """Return `directory` without the trailing directories that a camera creates on its card."""
    path = Path(directory)
    station_parts = strip_dcim_directories(path.parts)
    while path != path.parent and strip_dcim_directories(path.parent.parts) == station_parts:
        path = path.parent
    return str(path)
