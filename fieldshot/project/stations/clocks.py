"""Clock shifts, which belong to the photos that they were given for."""

import os
import re
from datetime import timedelta

from fieldshot.project.bursts import regroup_bursts
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.times import SECONDS_PER_DAY
from fieldshot.store.database import Store
from fieldshot.store.media.cameras import set_clock_shift, set_clock_shift_by_path

_SECONDS_PER_UNIT = {"d": SECONDS_PER_DAY, "h": 3600, "m": 60, "s": 1}
_MAX_CLOCK_SHIFT = timedelta(days=100 * 366)


def shift_clock(store: Store, target: str, shift: timedelta | str) -> None:
    """Replace the clock shift of the photos that `target` has now, and regroup their bursts.

    Args:
        target: a station, one of its directories as named below the query directory, or else the
            path of a directory or a file.
    """
    if isinstance(shift, str):
        shift = _parse_clock_shift(shift)
    if abs(shift) > _MAX_CLOCK_SHIFT:
        raise FieldshotError("a clock cannot be shifted by more than 100 years")
    seconds = round(shift.total_seconds())
    with store.transaction():
        if not (
            set_clock_shift(store, target, seconds)
            or (target and set_clock_shift_by_path(store, os.path.abspath(target), seconds))
        ):
            raise FieldshotError(
                f"there is no station {target}, and no photo at that path; `fieldshot stations` "
                "lists the stations"
            )
        regroup_bursts(store)


def format_clock_shift(seconds: int) -> str:
    """Return a shift as `shift_clock` takes it, such as "-1d30m" or "0"."""
    if not seconds:
        return "0"
    text, remainder = "-" if seconds < 0 else "+", abs(seconds)
    for unit, unit_seconds in _SECONDS_PER_UNIT.items():
        count, remainder = divmod(remainder, unit_seconds)
        if count:
            text += f"{count}{unit}"
    return text


def _parse_clock_shift(text: str) -> timedelta:
    terms = "".join(rf"(?:(\d{{1,8}}(?:\.\d+)?){unit})?" for unit in _SECONDS_PER_UNIT)
    match = re.fullmatch(rf"([+-]?)(?:0|(?=\d){terms})", text.replace(" ", "").lower())
    if not match:
        raise FieldshotError(f"a shift is written like +1h, -30m or +365d2h, and not {text!r}")
    sign, *counts = match.groups()
    seconds = sum(
        float(count or 0) * unit_seconds
        for count, unit_seconds in zip(counts, _SECONDS_PER_UNIT.values(), strict=True)
    )
    return timedelta(seconds=-seconds if sign == "-" else seconds)
