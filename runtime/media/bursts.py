"""The rule for whether two consecutive files belong to the same burst."""

from dataclasses import dataclass

from fieldshot.runtime.base.times import parse_timestamp, parse_utc_offset
from fieldshot.runtime.types import Media

MAX_BURST_GAP_SECONDS = 30
# Cameras restart their counters, so an equal trigger number this much later is another burst's.
_MAX_TRIGGER_GAP_SECONDS = 600


@dataclass(frozen=True)
class CaptureInfo:
    """The properties of a file that determine its burst."""

    camera: int | str  # any value that identifies the camera
    timestamp: int | None  # in seconds
    trigger: int | None  # the camera's own burst number
    is_clip: bool
    utc_offset: int | None = None  # in seconds, if the file states one

    @staticmethod
    def from_media(media: Media, camera: int | str, trigger: int | None) -> "CaptureInfo":
        """Build the record for a photo, or for a clip from one of its frames."""
        timestamp = parse_timestamp(media.time) if media.time else None
        utc_offset = parse_utc_offset(media.time or "")
        return CaptureInfo(camera, timestamp, trigger, media.frame is not None, utc_offset)

    def continues_burst(self, previous: "CaptureInfo") -> bool:
        """Return whether this file is in the burst of `previous`. A clip is a burst by itself."""
        if self.timestamp is None or previous.timestamp is None:
            return False
        if self.camera != previous.camera or self.is_clip or previous.is_clip:
            return False
        offset_change = 0
        if self.utc_offset is not None and previous.utc_offset is not None:
            offset_change = self.utc_offset - previous.utc_offset
        gap_seconds = abs(self.timestamp - previous.timestamp - offset_change)
        if self.trigger is None or previous.trigger is None:
            return gap_seconds <= MAX_BURST_GAP_SECONDS
        return self.trigger == previous.trigger and gap_seconds <= _MAX_TRIGGER_GAP_SECONDS
