"""Each station's sample of detections, which is its background model. It is kept in `metadata`."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from fieldshot.runtime.base.arrays import Floats
from fieldshot.store.database import ID_LIST_SQL, Store, encode_id_list
from fieldshot.store.schema import ADJUSTED_TIMESTAMP_SQL
from fieldshot.store.serialization import unpack_boxes, unpack_embeddings

_ELIGIBLE_SQL = f"""
m.from_builtin_detector AND d.rank >= 0 AND d.box IS NOT NULL
AND {ADJUSTED_TIMESTAMP_SQL} IS NOT NULL
"""
_CAMERA_DETECTIONS_SQL = f"""
FROM media m CROSS JOIN detections d ON d.media_id = m.id
WHERE m.camera_id IN {ID_LIST_SQL} AND {_ELIGIBLE_SQL}
AND EXISTS (SELECT 1 FROM embeddings WHERE detection_id = d.id)
"""
# The order is a multiplicative hash of content, so it does not depend on the order of ingestion.
_SAMPLE_QUERY = f"""
SELECT d.id, {ADJUSTED_TIMESTAMP_SQL} AS time, d.confidence {_CAMERA_DETECTIONS_SQL}
ORDER BY ((time + CAST(d.confidence * 1e8 AS INTEGER)) & 0x7FFFFFFF) * 2654435761 % 4294967296,
    time, d.box
LIMIT ?
"""


class TimedBoxes(NamedTuple):
    """Columns for n detections of one station."""

    timestamp: Floats  # (n,), in seconds
    confidence: Floats  # (n,)
    box: Floats  # (n, 4) as left, top, width and height
    embedding: Floats  # (n, d)


def update_background_samples(store: Store, *, sample_size: int, max_confidence: float) -> None:
    """Resample the stations that have an ungrouped camera, or whose set of cameras has changed.

    If a station's sample changes, its bursts with a box below `max_confidence` become pending.
    """
    with store.transaction():
        camera_ids: dict[str, list[int]] = {}
        ungrouped_stations = set()
        query = "SELECT id, station, is_grouped FROM cameras ORDER BY id"
        for camera_id, station, is_grouped in store.execute(query).fetchall():
            camera_ids.setdefault(station, []).append(camera_id)
            if not is_grouped:
                ungrouped_stations.add(station)
        previous_ids = store.get_metadata("background_cameras", {})
        for station in camera_ids.keys() | previous_ids.keys():
            has_other_cameras = camera_ids.get(station) != previous_ids.get(station)
            if not (has_other_cameras or station in ungrouped_stations):
                continue
            id_list, key = encode_id_list(camera_ids.get(station, [])), _get_sample_key(station)
            sample = list(map(list, store.execute(_SAMPLE_QUERY, id_list, sample_size)))
            if has_other_cameras or sample != store.get_metadata(key):
                store.set_metadata(**{key: sample})
                store.execute(
                    "INSERT OR IGNORE INTO pending_bursts SELECT m.burst_id "
                    f"{_CAMERA_DETECTIONS_SQL} AND d.confidence < ? AND m.burst_id IS NOT NULL",
                    id_list,
                    max_confidence,
                )
        if camera_ids != previous_ids:
            store.set_metadata(background_cameras=camera_ids)


def read_background_sample(
    store: Store, station: str, config_ids: Iterable[int]
) -> TimedBoxes | None:
    """Return the station's sampled detections of one of `config_ids`, or None if it has none."""
    sample = store.get_metadata(_get_sample_key(station), [])
    rows = store.execute(
        f"SELECT {ADJUSTED_TIMESTAMP_SQL}, d.confidence, d.box, e.vector FROM detections d "
        "CROSS JOIN embeddings e ON e.detection_id = d.id CROSS JOIN media m ON m.id = d.media_id "
        f"WHERE d.id IN {ID_LIST_SQL} AND m.inference_config_id IN {ID_LIST_SQL} "
        f"AND {_ELIGIBLE_SQL}",
        encode_id_list(detection_id for detection_id, _, _ in sample),
        encode_id_list(config_ids),
    ).fetchall()
    if not rows:
        return None
    timestamps, confidences, boxes, vectors = zip(*rows, strict=True)
    return TimedBoxes(
        np.array(timestamps, float),
        np.array(confidences),
        unpack_boxes(boxes),
        unpack_embeddings(vectors),
    )


def read_timestamps(store: Store, media_ids: Sequence[int]) -> Floats:
    """Return the (n,) shifted or corrected capture times in seconds, with NaN for none."""
    query = f"SELECT m.id, {ADJUSTED_TIMESTAMP_SQL} FROM media m WHERE m.id IN {ID_LIST_SQL}"
    timestamps = dict(store.execute(query, encode_id_list(media_ids)).fetchall())
    return np.array([timestamps[media_id] for media_id in media_ids], float)


def _get_sample_key(station: str) -> str:
    return f"background_sample {station}"
