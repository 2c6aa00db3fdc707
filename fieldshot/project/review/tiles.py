"""Lists the tiles of the browse screen. A tile is a burst's rows that have the same outcome."""

from collections.abc import Mapping
from dataclasses import replace

from fieldshot.store.database import Store
from fieldshot.store.queries.review import TileFilter, TileOrder, TilePage, read_tile_page

__all__ = ["TileFilter", "TileOrder", "list_similar_tiles", "list_tiles"]


def list_tiles(
    store: Store, tile_filter: TileFilter, order: TileOrder, offset: int, limit: int
) -> TilePage:
    """Return up to `limit` tiles of the rows that pass `tile_filter`, skipping `offset` tiles."""
    return read_tile_page(store, tile_filter, order, offset, limit)


def list_similar_tiles(
    store: Store, tile_filter: TileFilter, scores: Mapping[int, float], offset: int, limit: int
) -> TilePage:
    """Return tiles as `list_tiles` does, by descending best score of their files.

    Args:
        scores: the similarities by media id. A tile with no scored file is omitted.
    """
    # An animal that the detector rejected is in an empty row, and may be the best match.
    page = read_tile_page(store, replace(tile_filter, includes_empty=True), "doubt", 0, -1)
    scored_tiles = [
        (max(tile_scores), tile)
        for tile in page.tiles
        if (tile_scores := [scores[key.media_id] for key in tile if key.media_id in scores])
    ]
    scored_tiles.sort(reverse=True)
    return TilePage(len(scored_tiles), [tile for _, tile in scored_tiles[offset : offset + limit]])
