"""Grouping a camera's photos into bursts."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from fieldshot.project.background import update_backgrounds
from fieldshot.runtime.media.bursts import CaptureInfo
from fieldshot.store.database import Store
from fieldshot.store.media.bursts import (
    BurstMember,
    BurstReassignment,
    list_burst_members,
    list_ungrouped_camera_ids,
    reassign_bursts,
)

# A time lapse would otherwise be one burst.
_MAX_BURST_FRAMES = 100

Item = TypeVar("Item")


def split_bursts(items: Iterable[tuple[CaptureInfo, Item]]) -> Iterator[list[Item]]:
    """Yield the runs of consecutive items whose capture information puts them in one burst."""
    burst: list[Item] = []
    previous = None
    for capture, item in items:
        if burst and not (
            previous and capture.continues_burst(previous) and len(burst) < _MAX_BURST_FRAMES
        ):
            yield burst
            burst = []
        burst.append(item)
        previous = capture
        # Nothing can continue these, so they need not wait for the next file.
        if capture.timestamp is None or capture.is_clip:
            yield burst
            burst = []
    if burst:
        yield burst


def regroup_bursts(store: Store) -> None:
    """Assign the bursts again for each camera whose files or times have changed."""
    # This must come first, as it finds the changed stations by their ungrouped cameras.
    update_backgrounds(store)
    for camera_id in list_ungrouped_camera_ids(store):
        with store.transaction():
            bursts = split_bursts(
                (_get_capture_info(camera_id, file), file)
                for file in list_burst_members(store, camera_id)
            )
            moves = [
                BurstReassignment(file.media_id, file.burst_id, burst[0].media_id)
                for burst in bursts
                for file in burst
                if file.burst_id != burst[0].media_id
            ]
            reassign_bursts(store, camera_id, moves)


def _get_capture_info(camera_id: int, file: BurstMember) -> CaptureInfo:
    return CaptureInfo(
        camera_id, file.timestamp, file.trigger_number, file.is_clip, file.utc_offset
    )
