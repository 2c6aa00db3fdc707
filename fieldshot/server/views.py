"""The records that the review app sends to its page as JSON, and the functions that build them.

Their field names are the keys that the scripts in `static/` read.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from fieldshot.project.heads import ProjectHeads
from fieldshot.project.review.similarity import get_primary_embedding
from fieldshot.runtime.base.text import escape_unprintable
from fieldshot.runtime.types import Box, Prediction
from fieldshot.server.animals import Animal, list_animals
from fieldshot.store.database import Store
from fieldshot.store.queries import app as queries

_UNVERIFIED_REVISION = "unverified"
_MAX_CANDIDATES = 9
_MAX_CANDIDATES_WITH_EXAMPLES = 3
_MAX_EXAMPLES_PER_CANDIDATE = 3
# A species is flagged as rare below this fraction of the most common species' file count.
_RARE_SPECIES_FRACTION = 0.1
# A prediction is flagged as doubtful below this confidence.
_MIN_RELIABLE_CONFIDENCE = 0.9


@dataclass(frozen=True)
class RowView:
    """One published row, with the URLs of its images."""

    id: str | None
    revision: str  # a decision on the row must send it back
    media_id: int
    path: str
    station: str | None
    time: str | None
    outcome: str
    status: str
    confidence: float | None  # for an empty frame, that it is empty
    top: list[tuple[str, float]]
    suggestion: str | None  # for an unknown animal, the class that it clearly resembles most
    detection_confidence: float
    verified: bool | None
    count: int | None
    box: Box | None
    animals: list[Animal]
    merged_ids: list[str | None]  # of all the rows, if it stands for several of one photo
    is_video: bool
    image_url: str
    crop_url: str
    error: str | None


@dataclass(frozen=True)
class TileView:
    """Rows that are selected together, and the one whose image is displayed for them."""

    representative: RowView
    rows: list[RowView]


@dataclass(frozen=True)
class TilePage:
    """One page out of `total` tiles."""

    total: int
    tiles: list[TileView]
    page_size: int


@dataclass(frozen=True)
class CandidateView:
    """A species that is offered for a burst, with its examples that are most similar to it."""

    name: str
    confidence: float | None  # None unless the species is in the prediction's `top`
    example_urls: list[str]


@dataclass(frozen=True)
class BurstView:
    """A burst to review, with a row for each photo or outcome of a clip, in time order."""

    burst_id: int
    rows: list[RowView]
    representative_index: int
    candidates: list[CandidateView]
    reason: str  # displayed text that says why it needs a review


def compute_row_revision(prediction: Prediction) -> str:
    """Return a string that changes with a row's label, but not with the model's prediction.

    An undo restores it, so the page can queue a decision behind an undo.
    """
    if not prediction.verified:
        return _UNVERIFIED_REVISION
    return _hash_value([prediction.outcome, prediction.count, prediction.counts, prediction.box])


def merge_revisions(row_revisions: Iterable[str]) -> str:
    """Return the revision of a whole photo. For a photo with one row, it is that row's."""
    revisions = [revision for revision in row_revisions if revision != _UNVERIFIED_REVISION]
    return _hash_value(revisions) if len(revisions) > 1 else (*revisions, _UNVERIFIED_REVISION)[0]


def build_first_row_views(store: Store, media_ids: Sequence[int]) -> list[RowView]:
    """Return the first row of each of `media_ids`, in that order, skipping files without rows."""
    first_rows: dict[int, RowView] = {}
    for row in build_row_views(store, media_ids).values():
        first_rows.setdefault(row.media_id, row)
    return [first_rows[media_id] for media_id in media_ids if media_id in first_rows]


def build_tile_views(store: Store, tiles: Sequence[Sequence[tuple[int, int]]]) -> list[TileView]:
    """Return a view of each of `tiles`, which list their rows as (media id, row index)."""
    rows_by_key = build_row_views(store, {media_id for tile in tiles for media_id, _ in tile})
    return [
        TileView(max(rows, key=lambda row: row.detection_confidence), rows)
        for rows in ([rows_by_key[key] for key in tile] for tile in tiles)
    ]


def build_burst_view(
    store: Store,
    heads: ProjectHeads | None,
    burst_id: int,
    file_counts: Mapping[str, int],
    representative_id: str | None = None,
) -> BurstView:
    """Return a burst's rows, and the best classes as candidates for its representative row.

    The predicted species come first, followed by the most frequent ones. While `heads` is None,
    the candidates have no examples.

    Args:
        file_counts: the number of files of each class, by escaped name.
        representative_id: the id of the representative row, by default the clearest unverified.
    """
    media_ids = queries.list_burst_media_ids(store, burst_id)
    row_views = build_row_views(store, media_ids).values()
    rows = sorted(_merge_photo_rows(row_views), key=lambda row: row.time or "")
    representative = max(
        rows,
        key=lambda row: (
            representative_id in (row.id, *row.merged_ids),
            not row.verified,
            row.status != "empty",
            row.detection_confidence,
        ),
    )
    confidences = {name: value for name, value in representative.top if name in file_counts}
    unranked_names = sorted(
        file_counts.keys() - confidences.keys(), key=lambda name: (-file_counts[name], name)
    )
    names = [*confidences, *unranked_names][:_MAX_CANDIDATES]
    example_urls = _find_example_urls(
        store, heads, representative.media_id, names[:_MAX_CANDIDATES_WITH_EXAMPLES]
    )
    return BurstView(
        burst_id=burst_id,
        rows=rows,
        representative_index=rows.index(representative),
        candidates=[
            CandidateView(name, confidences.get(name), example_urls.get(name, [])) for name in names
        ],
        reason=_get_review_reason(representative, file_counts),
    )


def build_row_views(store: Store, media_ids: Iterable[int]) -> dict[tuple[int, int], RowView]:
    """Return the rows of `media_ids` in path order, keyed by (media id, row index)."""
    rows = queries.read_review_rows(store, media_ids)
    row_counts = Counter(row.media_id for row in rows)
    return {
        (row.media_id, row.row_index): _build_row_view(row, row_counts[row.media_id] == 1)
        for row in rows
    }


def _merge_photo_rows(rows: Iterable[RowView]) -> Iterator[RowView]:
    """Yield one view of each photo in `rows`, with all its animals, and each row of a clip."""
    for _, group in groupby(rows, lambda row: row.id if row.is_video else row.media_id):
        first, *others = photo_rows = list(group)
        if not others:
            yield first
            continue
        yield replace(
            next((row for row in photo_rows if row.animals), first),
            revision=merge_revisions(row.revision for row in photo_rows),
            verified=all(row.verified for row in photo_rows),
            animals=[animal for row in photo_rows for animal in row.animals],
            merged_ids=[row.id for row in photo_rows],
        )


def _build_row_view(row: queries.ReviewRow, is_only_row: bool) -> RowView:
    prediction = row.prediction
    is_empty = prediction.status == "empty"
    image_url = _build_image_url(row.media_id, prediction.id, prediction.frame)
    return RowView(
        id=prediction.id,
        revision=compute_row_revision(prediction),
        media_id=row.media_id,
        path=escape_unprintable(prediction.path or ""),
        station=prediction.station,
        time=prediction.time and prediction.time[:19].replace("T", " "),
        outcome=escape_unprintable(prediction.outcome),
        status=prediction.status,
        confidence=1 - row.detection_confidence if is_empty else prediction.confidence,
        top=[(escape_unprintable(entry.label), entry.confidence) for entry in prediction.top],
        suggestion=_get_suggestion(prediction),
        detection_confidence=row.detection_confidence,
        verified=prediction.verified,
        count=prediction.count,
        box=prediction.box,
        animals=list_animals(prediction, has_own_boxes=is_only_row and not row.is_video),
        merged_ids=[],
        is_video=row.is_video,
        image_url=image_url,
        crop_url=_build_crop_url(image_url, prediction.box or row.fallback_box),
        error=prediction.error and escape_unprintable(prediction.error),
    )


def _hash_value(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


def _get_suggestion(prediction: Prediction) -> str | None:
    # With a single class, the confidence is always 1.
    if prediction.status != "unknown" or prediction.verified or len(prediction.top) < 2:
        return None
    best = prediction.top[0]
    return escape_unprintable(best.label) if best.confidence >= _MIN_RELIABLE_CONFIDENCE else None


def _build_image_url(media_id: int, row_id: str | None, frame_number: int | None) -> str:
    """Return a cacheable URL: `row_id` derives from the content, so it differs between projects."""
    url = f"images/{media_id}?cache_key={row_id}"
    return f"{url}&frame={frame_number}" if frame_number else url


def _build_crop_url(image_url: str, box: Box | None) -> str:
    return f"{image_url}&crop=true&brighten=true" + "".join(f"&box={value}" for value in box or ())


def _find_example_urls(
    store: Store, heads: ProjectHeads | None, media_id: int, names: Sequence[str]
) -> dict[str, list[str]]:
    """Return, for each escaped class name, the URLs of its examples nearest to `media_id`."""
    if not (heads and (query := get_primary_embedding(store, heads.model, media_id))):
        return {}
    labels_by_name = {escape_unprintable(label): label for label in heads.labels}
    support_key = (store.get_metadata("support") or "")[:12]
    urls: dict[str, list[str]] = defaultdict(list)
    for name in names:
        label = labels_by_name.get(name, "")
        for example in heads.find_nearest_examples(*query, label, _MAX_EXAMPLES_PER_CANDIDATE):
            if isinstance(example, int):  # the index of a support photo
                urls[name].append(f"examples/{example}?cache_key={support_key}")
            else:
                row_id = queries.get_first_row_id(store, example.media_id)
                image_url = _build_image_url(example.media_id, row_id, example.frame_number)
                urls[name].append(_build_crop_url(image_url, example.box))
    return urls


def _get_review_reason(row: RowView, file_counts: Mapping[str, int]) -> str:
    if row.status == "unknown":
        return "Not like any species so far" if file_counts else "Not named yet"
    if row.status == "empty":
        return "Probably empty"
    if row.status != "named" or (row.confidence or 0) < _MIN_RELIABLE_CONFIDENCE:
        return "Doubtful"
    max_file_count = max(file_counts.values(), default=0)
    is_rare = file_counts.get(row.outcome, 0) < _RARE_SPECIES_FRACTION * max_file_count
    return "Perhaps rare" if is_rare else "Probably right"
