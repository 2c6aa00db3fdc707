"""A job: the files to classify, and where the results go."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from fieldshot.runtime.detection.megadetector import MegaDetectorFile
from fieldshot.runtime.media.discovery import SkippedPaths
from fieldshot.runtime.options import InferenceOptions


@dataclass(frozen=True)
class Job:
    """A run that has been validated, and whose files have been listed, before any model loads."""

    paths: Collection[str]
    skipped: SkippedPaths
    roots: Sequence[Path]  # the directory that holds all the queries, or one for each drive
    options: InferenceOptions
    detections: MegaDetectorFile | None
    format: str
    out: Path | None  # None for standard output
    resume: bool
    overwrite: bool
    # The directories to sort the photos into by class, and whether each gets links or copies.
    class_directories: Sequence[tuple[Path, bool]]
    ray: str | None = None  # the address of a cluster to distribute it over
