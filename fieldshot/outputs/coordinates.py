"""Rounds GPS coordinates, so that published results do not reveal where a rare species lives."""

import math

_METRES_PER_DEGREE = 111_320


def round_coordinate(degrees: float, step_degrees: float) -> float:
    """Return `degrees` rounded to a multiple of `step_degrees`, within the poles or date line."""
    limit = 90 if abs(degrees) <= 90 else 180
    rounded = round(degrees / step_degrees) * step_degrees
    return round(min(max(rounded, -limit), limit), 8)


def compute_rounding_uncertainty(step_degrees: float) -> int:
    """Return the most metres that rounding both coordinates to `step_degrees` moves a position."""
    return math.ceil(step_degrees * _METRES_PER_DEGREE / math.sqrt(2))
