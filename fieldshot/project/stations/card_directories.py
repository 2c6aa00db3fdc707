"""Recognizing the directories that a camera creates on its card, such as DCIM/100RECNX."""

import re
from collections.abc import Sequence

_NUMBERED_DIRECTORY_PATTERN = re.compile(r"\d{3}\w{1,5}")
# Outside DCIM, a name such as 101_EAST may be a station's. Only these suffixes mark a camera's.
_CAMERA_SUFFIXES = (
    "RECNX|MEDIA|EK\\d{3}|_BTCF|CUDDY|MFCAM|STLTH|DSCIM|SYCAM|WGI_?\\w|CANON|EOS\\w\\w|NIKON"
    "|N[CD][DZ_\\d][\\d_]\\w|MSDCF|OLYMP|_PANA|_FUJI|PENTX|RICOH|GOPRO|APPLE|ANDRO"
)
_MONTH_AND_DAY = r"_(0[1-9]|1[0-2])[0-3]\d|_[0-3]\d(0[1-9]|1[0-2])"
_CARD_DIRECTORY_PATTERN = re.compile(rf"(?i:DCIM)|1\d\d({_CAMERA_SUFFIXES}|{_MONTH_AND_DAY})")


def strip_dcim_directories(components: Sequence[str]) -> list[str]:
    """Return the path components other than those that a camera creates on its card."""
    return [
        name
        for parent, name in zip(["", *components], components, strict=False)
        if not _CARD_DIRECTORY_PATTERN.fullmatch(name)
        and not (parent.upper() == "DCIM" and _NUMBERED_DIRECTORY_PATTERN.fullmatch(name))
    ]
