"""Orders a class's labelled photos so that any first few of them are varied."""

import os
import zlib
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from itertools import chain, zip_longest
from typing import TypeVar

from fieldshot.importers.annotations import Annotation, split_time

Item = TypeVar("Item")
# A photo's station, "day" or "night", date and hour.
Strata = tuple[str, ...]

_DAY_HOURS = range(7, 19)


def compute_strata(annotation: Annotation, path: str) -> Strata:
    """Return the strata of the photo at `path`, without opening it.

    Its directory stands in for a missing station, and its modification time for a missing time.
    """
    time = annotation.time
    if not time:
        with suppress(OSError, ValueError, OverflowError):
            time = datetime.fromtimestamp(os.path.getmtime(path)).isoformat()
    date, hour = split_time(time)
    station = annotation.station or os.path.dirname(annotation.path.replace("\\", "/"))
    return station, "day" if hour in _DAY_HOURS else "night", date, str(hour)


def interleave_strata(items: Sequence[tuple[Strata, Item]], depth: int = 0) -> list[Item]:
    """Return the items round-robin over the values of each stratum, the outermost first.

    A hash orders the values, so the result is reproducible and favours no station or season.
    """
    if len(items) < 2 or depth == len(items[0][0]):
        return [item for _, item in items]
    groups: dict[Strata, list[tuple[Strata, Item]]] = {}
    for strata, item in items:
        groups.setdefault(strata[: depth + 1], []).append((strata, item))
    keys = sorted(groups, key=lambda key: zlib.crc32(ascii(key).encode()) * 2654435761 % 2**32)
    rounds = zip_longest(*(interleave_strata(groups[key], depth + 1) for key in keys))
    return [item for item in chain.from_iterable(rounds) if item is not None]
