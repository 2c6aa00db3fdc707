"""Formats search results as a table, JSON Lines, CSV or an HTML page of thumbnails."""

import base64
import html
import json
from collections.abc import Callable, Iterator, Sequence

from fieldshot.outputs.spreadsheet import format_excel_csv, get_box_cells
from fieldshot.outputs.thumbnails import encode_crop_jpeg
from fieldshot.runtime.base.errors import PhotoError
from fieldshot.runtime.base.text import escape_unprintable
from fieldshot.runtime.base.workers import map_ordered
from fieldshot.runtime.media.frame import Frame
from fieldshot.runtime.types import BOX_COLUMNS, Match

_MAX_THUMBNAILS = 300
_NO_ANIMAL_SCORE = -1
_CSV_COLUMNS = ("path", "score", "error", *BOX_COLUMNS, "frame", "id")
_PAGE_HEADER = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>fieldshot search</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1d2421; margin: 1.5rem; }
main { display: grid; gap: 1rem; grid-template-columns: repeat(auto-fill, minmax(11rem, 1fr)); }
figure { margin: 0; font-size: 12px; overflow-wrap: anywhere; }
img { width: 100%; border-radius: 4px; }
</style>
<h1>Most like your examples</h1>"""


def format_matches(matches: Sequence[Match], format: str) -> Iterator[str]:
    """Return the lines of `matches` in `format`: "jsonl", "csv", or else a plain table."""
    if format == "jsonl":
        return map(_format_json_line, matches)
    if format == "csv":
        rows = (
            (match.path, match.score, match.error, *get_box_cells(match.box), match.frame, match.id)
            for match in matches
        )
        return format_excel_csv(_CSV_COLUMNS, rows)
    return iter(["score  photo", *map(_format_table_line, matches)])


def render_matches_page(
    matches: Sequence[Match], open_frame: Callable[[Match], Frame]
) -> Iterator[str]:
    """Yield the lines of an HTML page of the first matches, which needs no network or script.

    Args:
        open_frame: returns a match's frame, or raises PhotoError.
    """

    def render_figure(ranked_match: tuple[int, Match]) -> str:
        rank, match = ranked_match
        try:
            encoded = base64.b64encode(encode_crop_jpeg(open_frame(match), match.box)).decode()
            content = f'<img alt="" src="data:image/jpeg;base64,{encoded}">'
        except PhotoError:
            content = "The photo was not found."
        path = html.escape(escape_unprintable(match.path))
        caption = f"<b>{rank}.</b> {match.score:.2f}<br>{path}"
        return f"<figure>{content}<figcaption>{caption}</figcaption></figure>"

    with_animal = [match for match in matches if match.score not in (None, _NO_ANIMAL_SCORE)]
    shown = with_animal[:_MAX_THUMBNAILS]
    yield f"{_PAGE_HEADER}<p>The first {len(shown):,} of {len(matches):,} photos.</p><main>"
    yield from map_ordered(render_figure, enumerate(shown, 1))
    yield "</main>"


def _format_json_line(match: Match) -> str:
    """Return `match` as JSON, without the fields that are None, except for `score`."""
    fields = vars(match).items()
    return json.dumps({key: value for key, value in fields if value is not None or key == "score"})


def _format_table_line(match: Match) -> str:
    score = "-" if match.score is None else f"{match.score:.2f}"
    error = f"  ({match.error})" if match.error else ""
    return escape_unprintable(f"{score:>5}  {match.path}{error}")
