"""Stations: which one a photo is from, and how far its clock is off."""

from fieldshot.project.stations.assignment import (
    Station,
    StationResolver,
    get_camera_directory,
    list_stations,
    set_station_level,
)
from fieldshot.project.stations.card_directories import strip_dcim_directories
from fieldshot.project.stations.clocks import format_clock_shift, shift_clock

__all__ = [
    "Station",
    "StationResolver",
    "format_clock_shift",
    "get_camera_directory",
    "list_stations",
    "set_station_level",
    "shift_clock",
    "strip_dcim_directories",
]
