"""Queries for the review app: the queue, tiles, spot checks, similar animals and drawn boxes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from fieldshot.runtime.base.arrays import Floats
from fieldshot.runtime.types import PLACEHOLDER_STATUSES, Box
from fieldshot.store.database import ID_LIST_SQL, Store, encode_id_list
from fieldshot.store.schema import ADJUSTED_TIMESTAMP_SQL
from fieldshot.store.serialization import (
    pack_box,
    pack_embedding,
    pack_text,
    unpack_box,
    unpack_embeddings,
)

# The source of a decision that named a group of similar animals.
GROUP_SOURCE = "review of a group"

# Ascending confidence, descending confidence, or capture time. The review page sends these values.
TileOrder = Literal["doubt", "sure", "time"]

# For queries with `predictions p`: whether the row is readable and has no current label.
_IS_UNVERIFIED_SQL = """p.status != 'error' AND NOT EXISTS (
    SELECT 1 FROM labels l WHERE l.media_id = p.media_id AND l.replaced_by IS NULL
    AND (l.covers_file OR l.row_index = p.row_index))"""
# For queries with `predictions p`: the approximate probability that the row is wrong.
_ERROR_PROBABILITY_SQL = """CASE p.status WHEN 'named' THEN 1 - p.confidence * p.known
    WHEN 'unknown' THEN p.detection_confidence WHEN 'empty' THEN p.detection_confidence
    ELSE 1 - p.detection_confidence END"""
# For queries with `published_rows r`: the confidence in the row's outcome, whatever its status.
_ROW_CONFIDENCE_SQL = """CASE WHEN r.verified THEN 1 WHEN r.status = 'named' THEN r.confidence
    WHEN r.status = 'empty' THEN 1 - r.detection_confidence WHEN r.status = 'unknown' THEN 0
    ELSE coalesce(r.detection_confidence, 0) END"""
_TILE_ORDER_SQL: dict[TileOrder, str] = {
    "doubt": f"min({_ROW_CONFIDENCE_SQL})",
    "sure": f"-min({_ROW_CONFIDENCE_SQL})",
    "time": f"min({ADJUSTED_TIMESTAMP_SQL}) IS NULL, min({ADJUSTED_TIMESTAMP_SQL})",
}


@dataclass(frozen=True)
class TileFilter:
    """The conditions that a row must meet to be in a tile. All bounds are inclusive."""

    outcome: str | None = None  # a class name or a placeholder; None for all but the empty rows
    station: str | None = None
    start: int | None = None  # a timestamp, by the station's clock
    end: int | None = None
    min_confidence: float = 0
    max_confidence: float = 1
    verified: bool | None = None
    includes_empty: bool = False  # whether an `outcome` of None matches the empty rows too


class RowKey(NamedTuple):
    """Identifies one published row."""

    media_id: int
    row_index: int


class TilePage(NamedTuple):
    """One page of tiles. A tile is the rows of one burst that have the same outcome."""

    total_count: int  # of the tiles on all pages; 0 if this page is empty
    tiles: list[list[RowKey]]


class UnverifiedCounts(NamedTuple):
    """The number of unverified rows, and how they are spread over bursts."""

    row_count: int
    sum_of_squared_burst_sizes: float


class BurstDetection(NamedTuple):
    """The detection that represents a burst."""

    media_id: int
    detection_id: int
    is_full_frame: bool


class DetectionEmbedding(NamedTuple):
    """A detection's stored embedding."""

    embedding: Floats  # (d,)
    is_full_frame: bool


class DrawnBox(NamedTuple):
    """A labelled box that matches no detection, because a user drew it."""

    media_id: int
    frame_number: int | None  # in a video
    seconds: float | None  # since the video's start
    box: Box | None


def read_tile_page(
    store: Store, tile_filter: TileFilter, order: TileOrder, offset: int, limit: int
) -> TilePage:
    """Return up to `limit` tiles of the rows that pass `tile_filter`, skipping `offset` tiles.

    A `limit` of -1 returns all of them.
    """
    conditions = _build_tile_conditions(tile_filter)
    rows = store.execute(
        "SELECT count(*) OVER (), group_concat(r.media_id || ' ' || r.row_index) "
        "FROM published_rows r CROSS JOIN media m ON m.id = r.media_id "
        "JOIN cameras c ON c.id = m.camera_id "
        f"WHERE {' AND '.join(conditions)} GROUP BY m.burst_id, r.status, r.class_id, r.verified "
        f"ORDER BY {_TILE_ORDER_SQL[order]}, m.burst_id LIMIT ? OFFSET ?",
        *conditions.values(),
        limit,
        offset,
    ).fetchall()
    tiles = [[RowKey(*map(int, key.split())) for key in keys.split(",")] for _, keys in rows]
    return TilePage(rows[0][0] if rows else 0, tiles)


def _build_tile_conditions(tile_filter: TileFilter) -> dict[str, object]:
    """Return each SQL condition that `tile_filter` sets, with the value of its one parameter."""
    conditions: dict[str, object] = {}
    if not tile_filter.outcome:
        conditions["r.status IS NOT ?"] = None if tile_filter.includes_empty else "empty"
    elif tile_filter.outcome in PLACEHOLDER_STATUSES:
        conditions["r.status = ?"] = PLACEHOLDER_STATUSES[tile_filter.outcome]
    else:
        class_name = pack_text(tile_filter.outcome)
        conditions["r.class_id = (SELECT id FROM classes WHERE name = ?)"] = class_name
    if tile_filter.station is not None:
        conditions["c.station = ?"] = tile_filter.station
    if tile_filter.start is not None:
        conditions[f"{ADJUSTED_TIMESTAMP_SQL} >= ?"] = tile_filter.start
    if tile_filter.end is not None:
        conditions[f"{ADJUSTED_TIMESTAMP_SQL} <= ?"] = tile_filter.end
    if tile_filter.min_confidence:
        conditions[f"{_ROW_CONFIDENCE_SQL} >= ?"] = tile_filter.min_confidence
    if tile_filter.max_confidence < 1:
        conditions[f"{_ROW_CONFIDENCE_SQL} <= ?"] = tile_filter.max_confidence
    if tile_filter.verified is not None:
        conditions["r.verified = ?"] = tile_filter.verified
    return conditions


def list_bursts_by_expected_errors(store: Store, rarity_weight: float, limit: int) -> list[int]:
    """Return the ids of up to `limit` unverified bursts, the highest priority first.

    A burst's priority is its expected number of wrong rows, plus `rarity_weight / (1 + n**2)`,
    where n is the number of decisions that have confirmed its least confirmed class.
    """
    return store.fetch_column(
        "WITH confirmed AS (SELECT class_id, count(DISTINCT decision_id) AS decision_count "
        "FROM labels "
        "WHERE replaced_by IS NULL GROUP BY class_id) "
        "SELECT burst_id FROM predictions p CROSS JOIN media m ON m.id = p.media_id "
        f"LEFT JOIN confirmed USING (class_id) WHERE {_IS_UNVERIFIED_SQL} GROUP BY burst_id "
        f"ORDER BY sum({_ERROR_PROBABILITY_SQL}) + ? * max(coalesce(p.class_id > 0, 0) "
        "/ (1.0 + coalesce(decision_count * decision_count, 0))) DESC, burst_id LIMIT ?",
        rarity_weight,
        limit,
    )


def list_unverified_row_bursts(store: Store, excluded_burst_ids: Iterable[int]) -> list[int]:
    """Return the burst id of each unverified row, so that a burst appears once for each row."""
    return store.fetch_column(
        "SELECT burst_id FROM predictions p CROSS JOIN media m ON m.id = p.media_id "
        f"WHERE {_IS_UNVERIFIED_SQL} AND burst_id NOT IN {ID_LIST_SQL}",
        encode_id_list(excluded_burst_ids),
    )


def select_unverified_bursts(store: Store, burst_ids: Iterable[int]) -> set[int]:
    """Return those of `burst_ids` that have an unverified row."""
    query = (
        "SELECT burst_id FROM media m CROSS JOIN predictions p ON p.media_id = m.id "
        f"WHERE burst_id IN {ID_LIST_SQL} AND {_IS_UNVERIFIED_SQL}"
    )
    return set(store.fetch_column(query, encode_id_list(burst_ids)))


def count_unverified_rows(store: Store) -> UnverifiedCounts:
    """Return the number of readable rows that have no current label."""
    cursor = store.execute(
        "SELECT coalesce(sum(size), 0), total(size * size) FROM (SELECT count(*) AS size "
        "FROM predictions p CROSS JOIN media m ON m.id = p.media_id "
        f"WHERE {_IS_UNVERIFIED_SQL} GROUP BY burst_id)"
    )
    return UnverifiedCounts(*cursor.fetchone())


def read_burst_ids(store: Store, media_ids: Iterable[int]) -> dict[int, int]:
    """Return the burst id of each of `media_ids`, by media id."""
    query = f"SELECT id, burst_id FROM media WHERE id IN {ID_LIST_SQL}"
    return dict(store.execute(query, encode_id_list(media_ids)))


def insert_spot_check(store: Store, decision_id: int, error_fraction: float) -> None:
    """Mark a decision as a spot check that found `error_fraction` of its rows wrong."""
    store.execute("INSERT INTO spot_checks VALUES (?, ?)", decision_id, error_fraction)


def iter_decision_error_fractions(store: Store) -> Iterator[tuple[int, float | None]]:
    """Yield each decision's id and error fraction, from the newest back to the first spot check.

    A decision that was not a spot check has None. Undone decisions are skipped.
    """
    return store.execute(
        "SELECT id, error_fraction FROM decisions LEFT JOIN spot_checks ON decision_id = id "
        "WHERE NOT is_undone "
        "AND id >= (SELECT min(decision_id) FROM spot_checks) ORDER BY id DESC"
    )


def read_named_group_ids(store: Store) -> dict[int, int]:
    """Return the id of the decision that named each file as a member of a group, by media id."""
    query = (
        "SELECT media_id, d.id FROM decisions d CROSS JOIN labels l ON l.decision_id = d.id "
        "WHERE source = ? AND NOT is_undone"
    )
    return dict(store.execute(query, pack_text(GROUP_SOURCE)))


def read_first_class_decisions(store: Store) -> dict[int, int]:
    """Return the id of the first decision that gave each class a current label, by class id."""
    query = "SELECT class_id, min(decision_id) FROM labels WHERE replaced_by IS NULL AND class_id"
    return dict(store.execute(f"{query} GROUP BY class_id"))


def list_unverified_burst_detections(
    store: Store, config_ids: Iterable[int], min_confidence: float
) -> list[BurstDetection]:
    """Return the most confident unverified animal detection of each burst, in burst order.

    Args:
        config_ids: the inference configurations whose media are included.
        min_confidence: the lowest detection confidence that is included.
    """
    # With max(), SQLite takes the other columns from the row that has the maximum.
    rows = store.execute(
        "SELECT p.media_id, d.id, d.box IS NULL, max(p.detection_confidence) FROM predictions p "
        "CROSS JOIN detections d ON d.media_id = p.media_id AND d.box IS p.box "
        "AND d.frame_number IS p.frame_number "
        "CROSS JOIN media m ON m.id = p.media_id "
        f"WHERE p.status IN ('named', 'unknown') AND {_IS_UNVERIFIED_SQL} "
        "AND p.detection_confidence >= ? "
        f"AND m.inference_config_id IN {ID_LIST_SQL} GROUP BY burst_id",
        min_confidence,
        encode_id_list(config_ids),
    )
    return [
        BurstDetection(media_id, detection_id, bool(is_full_frame))
        for media_id, detection_id, is_full_frame, _ in rows
    ]


def read_detection_embeddings(store: Store, detection_ids: Sequence[int]) -> Floats:
    """Return the embeddings (n, d) of `detection_ids`, in that order. It must not be empty."""
    query = "SELECT vector FROM embeddings WHERE detection_id = ?"
    return unpack_embeddings(
        [store.fetch_scalar(query, detection_id) for detection_id in detection_ids]
    )


def read_primary_embedding(
    store: Store, media_id: int, config_ids: Iterable[int]
) -> DetectionEmbedding | None:
    """Return the embedding of a media file's most confident embedded detection.

    The result is None if it has none, or if its inference configuration is not in `config_ids`.
    """
    row = store.execute(
        "SELECT vector, d.box IS NULL FROM detections d JOIN embeddings e ON e.detection_id = d.id "
        "JOIN media m ON m.id = d.media_id WHERE m.id = ? "
        f"AND m.inference_config_id IN {ID_LIST_SQL} "
        "ORDER BY d.confidence DESC",
        media_id,
        encode_id_list(config_ids),
    ).fetchone()
    if row is None:
        return None
    packed_embedding, is_full_frame = row
    return DetectionEmbedding(unpack_embeddings([packed_embedding])[0], bool(is_full_frame))


def get_last_label_id(store: Store) -> int:
    """Return the id of the newest label, or 0 if there is none."""
    return int(store.fetch_scalar("SELECT max(id) FROM labels") or 0)


def list_unembedded_drawn_boxes(
    store: Store, after_label_id: int, config_ids: Iterable[int]
) -> list[DrawnBox]:
    """Return the boxes of the current class labels that match no stored detection.

    Args:
        after_label_id: only labels with a higher id are included.
        config_ids: the inference configurations whose media are included.
    """
    rows = store.execute(
        "SELECT l.media_id, l.frame_number, l.seconds, l.box FROM labels l "
        "CROSS JOIN media m ON m.id = l.media_id "
        "WHERE l.id > ? AND l.replaced_by IS NULL AND l.class_id AND l.box NOT NULL "
        f"AND m.inference_config_id IN {ID_LIST_SQL} "
        "AND NOT EXISTS (SELECT 1 FROM detections WHERE media_id = l.media_id AND box = l.box)",
        after_label_id,
        encode_id_list(config_ids),
    )
    return [
        DrawnBox(media_id, frame_number, seconds, unpack_box(packed_box))
        for media_id, frame_number, seconds, packed_box in rows
    ]


def insert_drawn_box(store: Store, drawn_box: DrawnBox, embedding: Floats) -> None:
    """Store a drawn box and its embedding (d,) as an animal detection that is only an example."""
    with store.transaction():
        detection_id = store.insert_row(
            "INSERT INTO detections (media_id, frame_number, seconds, box, "
            "rank, category, confidence) "
            "VALUES (?, ?, ?, ?, -1, 0, 1)",
            drawn_box.media_id,
            drawn_box.frame_number,
            drawn_box.seconds,
            pack_box(drawn_box.box),
        )
        statement = "INSERT INTO embeddings VALUES (?, ?)"
        store.execute(statement, detection_id, pack_embedding(embedding))
