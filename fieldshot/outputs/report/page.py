"""Renders the report's HTML: the template, its script, and the data that the script displays."""

import base64
import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template
from typing import Any

from fieldshot.outputs.report.counts import (
    count_by_period,
    count_max_animals,
    find_events,
    infer_stations,
)
from fieldshot.outputs.report.gallery import Gallery, GalleryItem
from fieldshot.outputs.table import format_part_suffix
from fieldshot.runtime.base.text import escape_unprintable
from fieldshot.runtime.types import PLACEHOLDERS, UNNAMED, Box, Prediction, split_rows_by_species

_ASSET_DIRECTORY = Path(__file__).parent
_MAX_SHOWN_CANDIDATES = 3
_BOX_DECIMALS = 4

# A row's path, the id of its file in a project, and its frame number.
_FrameKey = tuple[str | None, str, int | None]


def render_page(
    title: str, rows: Sequence[Prediction], gallery: Gallery, interval_minutes: float
) -> str:
    """Return the report as one HTML document. It has no GPS positions, even if `rows` do.

    Args:
        interval_minutes: the time without a species that ends its event.
    """
    data = _build_page_data(title, rows, gallery, interval_minutes)
    script = (_ASSET_DIRECTORY / "page.js").read_text("utf-8")
    return Template((_ASSET_DIRECTORY / "page.html").read_text("utf-8")).substitute(
        # With "<" escaped, no name can close the script element that contains the data.
        data=json.dumps(data, separators=(",", ":")).replace("<", r"\u003c"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _build_page_data(
    title: str, rows: Sequence[Prediction], gallery: Gallery, interval_minutes: float
) -> dict[str, Any]:
    """Return the page's data. Records are arrays to keep it small; page.js names their fields."""
    species_rows = split_rows_by_species(rows)
    row_counts = Counter(row.outcome for row in species_rows)
    events = find_events(species_rows, interval_minutes)
    event_counts = Counter(event.species for event in events)
    station_counts = Counter((event.station, event.species) for event in events)
    hourly_counts = Counter((event.species, int(event.start[11:13])) for event in events)
    period_counts = count_by_period(species_rows)
    max_counts = count_max_animals(rows)
    boxes_by_frame = _collect_boxes(rows, gallery)
    labels = {row.label for row in species_rows}
    # The species come before the placeholders, and the most frequent first.
    outcomes = sorted(row_counts, key=lambda name: (name not in labels, -row_counts[name], name))
    outcome_indices = {outcome: index for index, outcome in enumerate(outcomes)}
    species = [outcome for outcome in outcomes if outcome in labels]
    return {
        "minutes": interval_minutes,
        "stations": [
            [escape_unprintable(station), [station_counts[station, name] for name in species]]
            for station in sorted(set(infer_stations(rows)))
        ],
        "hours": [[hourly_counts[name, hour] for hour in range(24)] for name in species],
        "title": escape_unprintable(title),
        "unit": period_counts.unit,
        "periods": period_counts.period_names,
        "animalUnit": max_counts.unit,
        "animalPeriods": max_counts.period_names,
        "outcomes": [
            [
                escape_unprintable(outcome),
                outcome in labels,
                row_counts[outcome],
                event_counts[outcome],
                period_counts.counts_by_outcome[outcome],
                max_counts.counts_by_outcome[outcome],
            ]
            for outcome in outcomes
        ],
        "rows": [_serialize_row(row, outcome_indices) for row in rows],
        "cards": [
            _serialize_gallery_item(item, rows[item.row_index], boxes_by_frame)
            for item in gallery.items
        ],
        "supports": {
            index: [
                escape_unprintable(thumbnail.label or ""),
                escape_unprintable(thumbnail.name),
                thumbnail.image,
            ]
            for index, thumbnail in gallery.support_thumbnails.items()
        },
    }


def _get_frame_key(row: Prediction) -> _FrameKey:
    return row.path, (row.id or "").partition("-")[0], row.frame


def _collect_boxes(rows: Sequence[Prediction], gallery: Gallery) -> dict[_FrameKey, dict[Box, str]]:
    """Return every box of each frame that the gallery shows, with its outcome."""
    boxes_by_frame: dict[_FrameKey, dict[Box, str]] = {
        _get_frame_key(rows[item.row_index]): {} for item in gallery.items if item.frame_image
    }
    for row in rows:
        if (boxes := boxes_by_frame.get(_get_frame_key(row))) is None:
            continue
        for detection in row.detections or ():
            if detection.box:
                placeholder = (
                    UNNAMED if detection.category == "animal" else PLACEHOLDERS[detection.category]
                )
                boxes.setdefault(detection.box, detection.label or placeholder)
        if row.box:
            boxes[row.box] = row.outcome
    return boxes_by_frame


def _serialize_row(row: Prediction, outcome_indices: Mapping[str, int]) -> list[object]:
    parts = split_rows_by_species([row])
    return [
        escape_unprintable(row.path or "") + format_part_suffix(row),
        outcome_indices[row.outcome],
        row.label and row.confidence and round(row.confidence, 3),
        row.known and round(row.known, 3),
        row.time and row.time.replace("T", " "),
        row.error and escape_unprintable(row.error),
        1 if row.verified else 0,
        [[outcome_indices[part.outcome], part.count] for part in parts]
        if len(parts) > 1 or (row.count or 0) > 1
        else None,
    ]


def _serialize_gallery_item(
    item: GalleryItem, row: Prediction, boxes_by_frame: Mapping[_FrameKey, Mapping[Box, str]]
) -> list[object]:
    candidates = [
        [escape_unprintable(candidate.label), candidate.confidence]
        for candidate in row.top[:_MAX_SHOWN_CANDIDATES]
    ]
    boxes = [
        [
            escape_unprintable(outcome),
            int(box == row.box),
            *(round(value, _BOX_DECIMALS) for value in box),
        ]
        for box, outcome in boxes_by_frame.get(_get_frame_key(row), {}).items()
    ]
    return [
        item.row_index,
        item.crop_image,
        item.support_indices,
        candidates,
        item.frame_image,
        boxes,
    ]
