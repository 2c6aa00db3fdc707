"""The routes that read the project's state, review queue, groups, tiles and activity."""

import random
from collections.abc import Sequence
from dataclasses import asdict
from datetime import date
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query

from fieldshot.api.labels import ClassNameResolver
from fieldshot.project.rescoring import get_label_revision
from fieldshot.project.review.queue import (
    filter_unverified_bursts,
    rank_unverified_bursts,
    sample_unverified_bursts,
)
from fieldshot.project.review.similarity import (
    GROUPS_PER_PAGE,
    find_similar_groups,
    score_similar_media,
)
from fieldshot.project.review.tiles import TileFilter, TileOrder, list_similar_tiles, list_tiles
from fieldshot.runtime.base.defaults import EVENT_MINUTES
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.times import SECONDS_PER_DAY, parse_timestamp
from fieldshot.runtime.types import PLACEHOLDERS
from fieldshot.server import overview, views
from fieldshot.server.actions import read_history
from fieldshot.server.parameters import IdList, SafeInteger
from fieldshot.server.routes.dependencies import Session
from fieldshot.server.session import ReviewSession
from fieldshot.server.survey_forms import get_forms_signature
from fieldshot.store.database import Store
from fieldshot.store.queries.app import get_burst_id

_TILES_PER_PAGE = 60
_BURSTS_PER_RESPONSE = 4
_MAX_GROUPS = 100

router = APIRouter(prefix="/api")


@router.get("/state")
def get_state(session: Session) -> dict[str, Any]:
    """Return the background threads' progress and the project's overview, for polling."""
    progress = session.progress
    with session.open_snapshot() as store:
        return {
            "is_unfinished": store.get_metadata("finished") is False,
            "label_revision": get_label_revision(store),
            "forms_signature": get_forms_signature(store),
            "expected_names": store.get_metadata("expected_names", []),
            "history": read_history(store),
            **asdict(progress),
            **asdict(session.get_overview(store, progress)),
        }


@router.get("/queue")
def get_queue(
    session: Session, keep: IdList, exclude: IdList, spot_check: bool = False
) -> list[views.BurstView]:
    """Return the next bursts to review, with their latest predictions.

    Args:
        keep: ids of the bursts that the page has. Those that are still unverified come first.
        exclude: ids of bursts not to add.
        spot_check: whether to add random bursts instead of the highest ranked ones.
    """
    with session.open_scored_snapshot() as store:
        burst_ids = _select_queue(store, session, keep, {*keep, *exclude}, spot_check)
        session.displayed_burst_ids = burst_ids
        return _build_bursts(store, session, burst_ids)


@router.get("/bursts/{media_id}")
def get_burst(session: Session, media_id: SafeInteger, row: str | None = None) -> views.BurstView:
    """Return the burst that contains the file `media_id`, represented by the row with id `row`."""
    with session.open_scored_snapshot() as store:
        if (burst_id := get_burst_id(store, media_id)) is None:
            raise HTTPException(404, "The project has no such photo.")
        return _build_bursts(store, session, [burst_id], row)[0]


@router.get("/groups")
def list_groups(
    session: Session, count: Annotated[int, Query(ge=1)] = GROUPS_PER_PAGE
) -> list[list[views.RowView]]:
    """Return up to `count` clusters of similar unlabelled animals; none while the model loads."""
    with session.open_scored_snapshot() as store:
        if not (heads := session.heads):
            return []
        groups = find_similar_groups(store, heads, min(count, _MAX_GROUPS))
        return [views.build_first_row_views(store, media_ids) for media_ids in groups]


@router.get("/tiles")
def get_tile_page(
    session: Session,
    outcome: str | None = None,
    station: str | None = None,
    start: date | None = None,
    end: date | None = None,
    min_confidence: float = 0,
    max_confidence: float = 1,
    verified: bool | None = None,
    order: TileOrder = "doubt",
    offset: SafeInteger = 0,
    similar_to: SafeInteger | None = None,
) -> views.TilePage:
    """Return a page of the tiles that pass the filters. The date `end` is inclusive.

    With the media id `similar_to`, the order is by similarity to that file.
    """
    with session.open_scored_snapshot() as store:
        if outcome and outcome not in PLACEHOLDERS.values():
            outcome = ClassNameResolver(store).resolve_outcome(outcome)
        end_timestamp = _parse_date(end)
        tile_filter = TileFilter(
            outcome,
            station,
            _parse_date(start),
            end_timestamp and end_timestamp + SECONDS_PER_DAY - 1,
            min_confidence,
            max_confidence,
            verified,
        )
        if similar_to is None:
            total, tiles = list_tiles(store, tile_filter, order, offset, _TILES_PER_PAGE)
        elif session.heads:
            scores = score_similar_media(store, session.heads.model, similar_to)
            total, tiles = list_similar_tiles(store, tile_filter, scores, offset, _TILES_PER_PAGE)
        else:
            raise FieldshotError("the model is still loading")
        return views.TilePage(total, views.build_tile_views(store, tiles), _TILES_PER_PAGE)


@router.get("/activity")
def get_activity(session: Session, interval: float = EVENT_MINUTES) -> overview.ActivityView:
    """Return the event counts, for events that end after a gap of `interval` minutes."""
    with session.open_scored_snapshot() as store:
        return overview.build_activity_view(store, interval)


def _build_bursts(
    store: Store, session: ReviewSession, burst_ids: Sequence[int], row_id: str | None = None
) -> list[views.BurstView]:
    # Counting is slow, so the candidates are ordered by the counts of the latest overview.
    file_counts = overview.get_species_file_counts(store, session.latest_overview)
    return [
        views.build_burst_view(store, session.heads, burst_id, file_counts, row_id)
        for burst_id in burst_ids
    ]


def _select_queue(
    store: Store,
    session: ReviewSession,
    kept_ids: list[int],
    excluded_ids: set[int],
    is_spot_check: bool,
) -> list[int]:
    """Return the unverified bursts of `kept_ids`, followed by others not in `excluded_ids`."""
    burst_ids = filter_unverified_bursts(store, kept_ids)
    if not is_spot_check:
        ranked_ids = session.get_ranked_burst_ids(store)
        burst_ids += filter_unverified_bursts(
            store, [burst_id for burst_id in ranked_ids if burst_id not in excluded_ids]
        )
    if len(burst_ids) >= _BURSTS_PER_RESPONSE:
        return burst_ids[:_BURSTS_PER_RESPONSE]
    if is_spot_check:
        burst_ids += sample_unverified_bursts(
            store, _BURSTS_PER_RESPONSE, random.Random(), excluded_ids
        )
    else:
        # The cached ranking is exhausted.
        ranked_ids = rank_unverified_bursts(store, len(excluded_ids) + _BURSTS_PER_RESPONSE)
        skipped_ids = {*excluded_ids, *burst_ids}
        burst_ids += [burst_id for burst_id in ranked_ids if burst_id not in skipped_ids]
    return burst_ids[:_BURSTS_PER_RESPONSE]


def _parse_date(day: date | None) -> int | None:
    """Return the timestamp of the midnight at which `day` starts."""
    return parse_timestamp(day.isoformat()) if day else None
