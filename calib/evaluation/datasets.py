"""Discovery and reading of labelled photos for training and evaluation."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from fieldshot.calib.evaluation.splits import find_split
from fieldshot.runtime.base.errors import FieldshotError, PhotoError
from fieldshot.runtime.base.files import PathLike
from fieldshot.runtime.base.progress import track_progress
from fieldshot.runtime.base.workers import map_ordered
from fieldshot.runtime.media.discovery import find_classes

logger = logging.getLogger(__name__)

PathsByClass = Mapping[str, Sequence[str]]
Item = TypeVar("Item")
Result = TypeVar("Result")

_SPLIT_DIRECTORY_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing"}


def find_dataset(directory: PathLike, preset: str | None, split: str) -> dict[str, list[str]]:
    """Return photo paths by label: those of `preset`'s `split`, or else of every subdirectory."""
    if preset:
        return find_split(preset, directory, split)
    classes = find_classes(directory)
    if {label.lower() for label in classes} <= _SPLIT_DIRECTORY_NAMES:
        raise FieldshotError(
            f"{directory} holds splits ({', '.join(classes)}), not classes; "
            "pass the directory of one split"
        )
    return classes


def drop_small_classes(
    classes: Mapping[str, Sequence[Item]], min_photo_count: int
) -> dict[str, Sequence[Item]]:
    """Return the classes with at least `min_photo_count` items, of which there must be two."""
    remaining = {label: items for label, items in classes.items() if len(items) >= min_photo_count}
    if len(remaining) < 2:
        raise FieldshotError(
            f"at least 2 classes need {min_photo_count} or more photos; {len(remaining)} have"
        )
    if dropped_labels := [label for label in classes if label not in remaining]:
        logger.warning(
            "leaving out %d class(es) with under %d photos, such as %s",
            len(dropped_labels),
            min_photo_count,
            dropped_labels[0],
        )
    return remaining


def map_photos(
    classes: PathsByClass,
    read_photo: Callable[[str], Result],
    title: str,
    progress: bool,
    thread_count: int | None = None,
) -> Iterator[tuple[str, Result]]:
    """Yield each photo's label and `read_photo(path)` in order, logging and skipping `PhotoError`.

    Args:
        title: the progress bar's caption.
        progress: show the progress bar.
        thread_count: the number of worker threads; None for one per core.
    """

    def try_read_photo(photo: tuple[str, str]) -> tuple[str, Result] | None:
        label, path = photo
        try:
            return label, read_photo(path)
        except PhotoError as error:
            logger.warning("skipping %s (%s)", path, error)
            return None

    photos = [(label, path) for label, paths in classes.items() for path in paths]
    results = map_ordered(try_read_photo, photos, thread_count)
    return filter(None, track_progress(results, len(photos), title, show=progress))
