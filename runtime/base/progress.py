"""Progress bars on stderr."""

import sys
from collections.abc import Iterable
from typing import TextIO, TypeVar

Item = TypeVar("Item")


def track_progress(
    items: Iterable[Item], total: int, title: str, *, show: bool, unit: str = "photo"
) -> Iterable[Item]:
    """Wrap `items` in a progress bar of `total` steps, if `show` is set and stderr is a TTY."""
    # tqdm can disable itself too, but it is slow to import.
    if not (show and sys.stderr.isatty()):
        return items
    from tqdm import tqdm

    return tqdm(items, title, total, leave=False, unit=unit)


def print_above_progress_bar(line: str, stream: TextIO) -> None:
    """Print `line` to `stream` without garbling an active progress bar."""
    if stream.isatty():
        from tqdm import tqdm

        tqdm.write(line, file=stream)
    else:
        print(line, file=stream, flush=True)
