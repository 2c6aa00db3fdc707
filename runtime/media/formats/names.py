"""Classifying files by name: photo, raw and video extensions, and hidden files."""

import os

# Formats that a camera may save together with a raw file of the same capture.
RAW_COMPANION_EXTENSIONS = frozenset({".jpg", ".jpeg", ".heic", ".heif", ".hif"})
RAW_EXTENSIONS = frozenset(
    {".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".srf", ".sr2", ".raf", ".orf"}
    | {".rw2", ".rwl", ".pef", ".srw", ".3fr", ".iiq", ".mrw", ".erf", ".dcr", ".kdc", ".x3f"}
)
PHOTO_EXTENSIONS = (
    RAW_COMPANION_EXTENSIONS
    | RAW_EXTENSIONS
    | {".jpe", ".jfif", ".mpo", ".png", ".tif", ".tiff", ".webp", ".avif", ".bmp", ".gif"}
)
VIDEO_EXTENSIONS = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm"}
    | {".mts", ".m2ts", ".wmv", ".asf", ".mpg", ".mpeg"}
)
FORMAT_NAMES = "JPEG, PNG, TIFF, WebP, AVIF, BMP, GIF, HEIC or camera raw"
# Operating systems create these on memory cards and in archives, without a leading dot.
_SYSTEM_DIRECTORY_NAMES = frozenset(
    {"__macosx", "$recycle.bin", "system volume information", "@eadir", "lost+found"}
)


def get_extension(name: str) -> str:
    """Return the lowercase extension of the file `name`, including the dot."""
    return os.path.splitext(name)[1].lower()


def is_video(path: str) -> bool:
    """Return whether `path` has a video extension."""
    return get_extension(path) in VIDEO_EXTENSIONS


def is_hidden(name: str) -> bool:
    """Return whether `name` starts with a dot or is that of an operating system directory."""
    return name.startswith(".") or name.lower() in _SYSTEM_DIRECTORY_NAMES
