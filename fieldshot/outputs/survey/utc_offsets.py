"""Chooses the UTC offset of each time that a Camtrap DP package has."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from datetime import timedelta, timezone
from operator import itemgetter

from fieldshot.outputs.survey.deployments import Deployment, Deployments, find_deployment
from fieldshot.runtime.base.times import parse_timestamp, parse_utc_offset, to_datetime
from fieldshot.runtime.types import Prediction


class ZonedTimeFormatter:
    """Formats timestamps with the offsets that photos state, or else with their deployment's.

    Args:
        rows: a row of each of a project's files.
    """

    def __init__(self, deployments: Deployments, rows: Iterable[Prediction]) -> None:
        # By deployment id: sorted pairs of a photo's timestamp and its offset, both in seconds.
        self._stated_offsets = defaultdict[str, list[tuple[int, int]]](list)
        for row in rows:
            if row.time and (offset := parse_utc_offset(row.time)) is not None:
                timestamp = parse_timestamp(row.time)
                if deployment := find_deployment(
                    deployments, row.station, timestamp, row.path or ""
                ):
                    self._stated_offsets[deployment.id].append((timestamp, offset))
        for offsets in self._stated_offsets.values():
            offsets.sort()

    def format_time(
        self, timestamp: int, deployment: Deployment, utc_offset: int | None = None
    ) -> str:
        """Return `timestamp` as ISO 8601 with an offset.

        Args:
            utc_offset: the file's own, in seconds. Without it, the offset is that of the
                deployment's previous photo that states one, or else of its first such photo, so
                that all of a deployment's times are by one clock.
        """
        if utc_offset is None and (offsets := self._stated_offsets.get(deployment.id)):
            index = bisect_right(offsets, timestamp, key=itemgetter(0))
            _, utc_offset = offsets[max(index - 1, 0)]
        zone = (
            deployment.time_zone if utc_offset is None else timezone(timedelta(seconds=utc_offset))
        )
        return to_datetime(timestamp).replace(tzinfo=zone).isoformat()
