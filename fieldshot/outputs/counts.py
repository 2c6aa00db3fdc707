"""Counts by species: the rows of `--format counts`, and the `counts` cell of a CSV row."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

from fieldshot.runtime.types import Prediction, split_rows_by_species

COUNT_COLUMNS = ("path", "species", "count")
# Unlike a colon, "=" does not make a spreadsheet take a numeric label and its count for a time.
_CELL_ITEM = re.compile(r"(?P<outcome>.+?)[=:]\s*(?P<count>[0-9]{1,9})\s*(?:[,;|]\s*|$)", re.DOTALL)
_COUNT_SUFFIX = re.compile(r"=\s*[-+]?[0-9]")


def count_file_animals(
    predictions: Iterable[Prediction],
) -> Iterator[tuple[Prediction, Counter[str]]]:
    """Yield each file's first row, and its animals by outcome.

    A video's count of an outcome is the largest of any one frame.

    Args:
        predictions: the rows, with those of one file consecutive.
    """
    for _, group in groupby(predictions, _get_file_key):
        rows = split_rows_by_species(group)
        counts_by_frame = defaultdict[int | None, Counter[str]](Counter)
        for row in rows:
            if row.is_classified:
                counts_by_frame[row.frame][row.outcome] += row.count or 1
        max_counts = Counter[str]()
        for frame_counts in counts_by_frame.values():
            max_counts |= frame_counts
        yield rows[0], max_counts


def _get_file_key(row: Prediction) -> tuple[str | None, str | None]:
    """Return a key that also distinguishes two photos that have had one path."""
    if row.id:
        return row.path, row.id.partition("-")[0]
    return row.path, row.time if row.frame is None else None


def iter_count_rows(predictions: Iterable[Prediction]) -> Iterator[tuple[str | None, str, int]]:
    """Yield the values of COUNT_COLUMNS for each outcome of each file that has animals."""
    for first_row, counts in count_file_animals(predictions):
        for outcome, count in counts.items():
            yield first_row.path, outcome, count


def format_counts_cell(counts: Mapping[str, int] | None) -> str:
    """Return `counts` as text such as "deer=1, boar=2"."""
    return ", ".join(f"{outcome}={count}" for outcome, count in (counts or {}).items())


def parse_counts_cell(cell: str) -> dict[str, int]:
    """Return the counts in text like that of `format_counts_cell`, which a user may have typed.

    Raises:
        ValueError: with a message that completes "the row has ...".
    """
    counts: dict[str, int] = {}
    text, position = cell.strip(), 0
    while position < len(text):
        match = _CELL_ITEM.match(text, position)
        if not match or not (outcome := match["outcome"].strip()):
            raise ValueError(f"{cell!r} in the column counts, which is not like deer=1, boar=2")
        if _COUNT_SUFFIX.search(outcome):
            raise ValueError(
                f"{cell!r} in the column counts, which has an invalid count or no comma"
            )
        if outcome in counts:
            raise ValueError(f"{outcome!r} twice in the column counts")
        counts[outcome], position = int(match["count"]), match.end()
    return counts
