"""Formats predictions, visits and stations as aligned tables for a terminal."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from fieldshot.project.stations import Station, format_clock_shift
from fieldshot.runtime.base.text import escape_unprintable
from fieldshot.runtime.stream.visits import Visit
from fieldshot.runtime.types import PLACEHOLDERS, Prediction, split_by_species

# One very long name should not push every other row off the screen.
_MAX_COLUMN_WIDTH = 60
_PART_SUFFIX_WIDTH = len(" at 100%, 100%")
_POSITION_WIDTH = len("-12.345678, -123.456789")
# A lower confidence would be shown as 0%.
_MIN_SHOWN_CONFIDENCE = 0.005
# A named row shows its taxon only below this confidence.
_MAX_DOUBTFUL_CONFIDENCE = 0.95


def format_prediction_table(
    predictions: Iterable[Prediction],
    paths: Iterable[str],
    labels: Sequence[str],
    *,
    has_parts: bool,
    gps: bool = False,
) -> Iterator[str]:
    """Yield a header line, and then one line for each prediction as it arrives.

    Args:
        paths, labels: the values that set the column widths in advance.
        has_parts: whether to show which box or video frame each row is for.
        gps: whether to show positions.
    """
    path_width = _compute_column_width(chain(["photo"], paths))
    if has_parts:
        path_width += _PART_SUFFIX_WIDTH
    label_width = _compute_column_width([*PLACEHOLDERS.values(), *labels])

    def format_line(path: str, position: str, label: str, details: str) -> str:
        cells = [_pad_cell(path, path_width)]
        if gps:
            cells.append(_pad_cell(position, _POSITION_WIDTH))
        cells += [_pad_cell(label, label_width), escape_unprintable(details)]
        return "  ".join(cells).rstrip()

    yield format_line(
        "photo", "latitude, longitude", "label", "confidence  known  other candidates"
    )
    for prediction in predictions:
        path = prediction.path or ""
        if has_parts:
            path += format_part_suffix(prediction)
        position = ""
        if prediction.latitude is not None:
            position = f"{prediction.latitude}, {prediction.longitude}"
        if prediction.is_classified:
            label = ", ".join(
                part.outcome + (f" x {part.count}" if (part.count or 0) > 1 else "")
                for part in split_by_species(prediction)
            )
            yield format_line(path, position, label, _format_scores(prediction))
        else:
            yield format_line(path, position, prediction.outcome, prediction.error or "")


def format_visit_table(visits: Iterable[Visit], labels: Sequence[str]) -> Iterator[str]:
    """Yield a header line, and then one line for each visit. `labels` set a column's width."""
    label_width = _compute_column_width([*PLACEHOLDERS.values(), *labels])
    yield f"{'start':19}  seconds  {_pad_cell('label', label_width)}  count  confidence  picture"
    for visit in visits:
        confidence = "-" if visit.confidence is None else f"{visit.confidence:.0%}"
        timing = f"{visit.start[:19].replace('T', ' ')}  {visit.duration:7.1f}"
        details = f"{visit.count:5}  {confidence:>10}  {escape_unprintable(visit.path or '')}"
        yield f"{timing}  {_pad_cell(visit.outcome, label_width)}  {details}".rstrip()


def format_station_table(stations: Sequence[Station]) -> Iterator[str]:
    """Yield a header line, and then one line for each station."""
    name_width = _compute_column_width(["station", *(station.name for station in stations)])
    name_header = _pad_cell("station", name_width)
    yield f"{name_header}   photos  no time  {'first':19}  {'last':19}  clock shift"
    for station in stations:
        shifts = ", ".join(map(format_clock_shift, station.shifts)) if any(station.shifts) else ""
        times = f"{station.first or '-':19}  {station.last or '-':19}"
        counts = f"{station.photos:7}  {station.untimed:7}"
        yield f"{_pad_cell(station.name, name_width)}  {counts}  {times}  {shifts}".rstrip()


def format_part_suffix(prediction: Prediction) -> str:
    """Return a suffix for the path that gives the frame's time or the box's centre, if any."""
    if prediction.seconds is not None:
        return f" at {prediction.seconds:.1f} s"
    if prediction.box:
        left, top, width, height = prediction.box
        return f" at {left + width / 2:.0%}, {top + height / 2:.0%}"
    return ""


def _format_scores(prediction: Prediction) -> str:
    """Return the cells confidence, known and other candidates of a classified `prediction`."""
    is_named = prediction.status == "named"
    other_candidates = ", ".join(
        f"{candidate.label} {candidate.confidence:.0%}"
        for candidate in (prediction.top[1:] if is_named else prediction.top)
        if candidate.confidence >= _MIN_SHOWN_CONFIDENCE
    )
    is_doubtful = not is_named or (prediction.confidence or 1) < _MAX_DOUBTFUL_CONFIDENCE
    if is_doubtful and not prediction.verified and prediction.taxon_rank not in (None, "class"):
        other_candidates += f" ({prediction.taxon_rank} {prediction.taxon})"
    if prediction.verified:
        confidence = "checked"
    else:
        confidence = f"{prediction.confidence:.0%}" if is_named else "-"
    return f"{confidence:>10}  {prediction.known:5.2f}  {other_candidates}"


def _compute_column_width(texts: Iterable[str]) -> int:
    max_width = max(_measure_display_width(escape_unprintable(text)) for text in texts)
    return min(max_width, _MAX_COLUMN_WIDTH)


def _pad_cell(text: str, width: int) -> str:
    text = escape_unprintable(text)
    return text + " " * (width - _measure_display_width(text))


def _measure_display_width(text: str) -> int:
    """Return the terminal columns of `text`: 2 for an East Asian character, 0 for a mark."""
    if text.isascii():
        return len(text)
    return sum(
        2 if unicodedata.east_asian_width(character) in ("W", "F") else 1
        for character in text
        if unicodedata.category(character) not in ("Mn", "Me", "Cf")
    )
