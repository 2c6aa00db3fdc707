"""A project's detections and their embeddings, including those below `min_detection`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fieldshot.runtime.base.arrays import Floats, Indices, Mask
from fieldshot.runtime.base.workers import split_batches
from fieldshot.runtime.detection.detections import CATEGORIES
from fieldshot.runtime.types import Box, Category
from fieldshot.store.database import ID_LIST_SQL, Store, encode_id_list
from fieldshot.store.label_binding import SHARES_FILE_SQL, bind_detections
from fieldshot.store.serialization import (
    NO_CLASS,
    pack_box,
    pack_embedding,
    unpack_box,
    unpack_boxes,
    unpack_embeddings,
)

# In a column of frame numbers, it marks a photo.
NO_FRAME = -1
_MIN_SAMPLED_CONFIDENCE = 0.5

_BATCH_QUERY = f"""
SELECT m.id, m.burst_id, c.station, m.from_builtin_detector, i.detections_source IS NOT NULL,
    coalesce(d.frame_number, {NO_FRAME}), d.seconds, d.rank, d.category, d.confidence, d.motion,
    d.box, e.vector, coalesce((
        SELECT l.class_id FROM labels l WHERE l.media_id = m.id AND l.replaced_by IS NULL
        AND (l.covers_file AND l.class_counts IS NULL AND NOT {SHARES_FILE_SQL}
            OR l.box IS d.box AND l.frame_number IS d.frame_number
            OR l.detection_id = d.id AND l.box IS l.anchor_box)), {NO_CLASS})
FROM media m CROSS JOIN detections d ON d.media_id = m.id
LEFT JOIN embeddings e ON e.detection_id = d.id
JOIN cameras c ON c.id = m.camera_id JOIN inference_configs i ON i.id = m.inference_config_id
WHERE m.id IN {ID_LIST_SQL} AND d.rank >= 0 ORDER BY m.id, d.id
"""
_EMBEDDED_SQL = """
FROM detections d CROSS JOIN embeddings e ON e.detection_id = d.id
CROSS JOIN media m ON m.id = d.media_id
"""
_EMBEDDED_OF_KIND_SQL = f"""{_EMBEDDED_SQL}
WHERE (d.box IS NULL) = ? AND m.inference_config_id IN {ID_LIST_SQL} ORDER BY d.id
"""


class DetectionRecord(NamedTuple):
    """One detection to store."""

    frame_number: int | None  # None in a photo
    seconds: float | None  # since the start of the clip
    rank: int  # its index within its frame, from 0, with the animals first
    category: Category
    confidence: float
    motion: float | None  # the log motion ratio; None without neighbouring frames
    box: Box | None  # None for a whole photo
    embedding: Floats | None  # (d,); None unless it is an animal that was embedded


@dataclass(frozen=True)
class DetectionBatch:
    """The stored detections of some files, as columns (n,), ordered by file, frame and rank."""

    media_id: Indices
    burst_id: Indices
    station: NDArray[np.object_]
    from_builtin_detector: Mask
    from_detections_file: Mask
    frame_number: Indices  # `NO_FRAME` in a photo
    seconds: Floats  # NaN in a photo
    rank: Indices  # 0 starts a frame
    category: Indices  # indices into `CATEGORIES`
    confidence: Floats
    motion: Floats  # NaN where unknown
    box: Floats  # (n, 4): left, top, width and height; zeros for a whole photo
    label_class_id: Indices  # the class that a person gave it, or `NO_CLASS`
    # Whole photos and crops have different encoders, so these two are keyed by `is_whole`.
    embedding_indices: Mapping[bool, Indices]  # (k,), the detections that have an embedding
    embeddings: Mapping[bool, Floats]  # (k, d)


class EmbeddedDetections(NamedTuple):
    """Columns (n,) for the detections that `iter_embeddings` yields the embeddings of."""

    detection_id: Indices
    media_id: Indices
    confidence: Floats
    motion: Floats  # NaN where unknown


class DetectionLocation(NamedTuple):
    """Where a detection is in its file."""

    box: Box | None
    frame_number: int | None


def replace_detections(store: Store, media_id: int, detections: Iterable[DetectionRecord]) -> None:
    """Replace a file's detections and embeddings, and bind its labels to the new ones.

    Args:
        detections: ordered by frame and rank.
    """
    with store.transaction():
        store.execute("DELETE FROM detections WHERE media_id = ?", media_id)
        for detection in detections:
            detection_id = store.insert_row(
                "INSERT INTO detections VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)",
                media_id,
                detection.frame_number,
                detection.seconds,
                detection.rank,
                CATEGORIES.index(detection.category),
                detection.confidence,
                detection.motion,
                pack_box(detection.box),
            )
            if detection.embedding is not None:
                vector = pack_embedding(detection.embedding)
                store.execute("INSERT INTO embeddings VALUES (?, ?)", detection_id, vector)
        bind_detections(store, [media_id])


def read_detection_batch(store: Store, media_ids: Iterable[int]) -> DetectionBatch | None:
    """Return the detections of some files, without drawn boxes, or None if there are none."""
    if not (rows := store.execute(_BATCH_QUERY, encode_id_list(media_ids)).fetchall()):
        return None
    (
        media_id,
        burst_id,
        station,
        from_builtin_detector,
        from_detections_file,
        frame_number,
        seconds,
        rank,
        category,
        confidence,
        motion,
        packed_boxes,
        vectors,
        label_class_id,
    ) = zip(*rows, strict=True)
    boxes = unpack_boxes(packed_boxes)
    has_embedding, has_box = np.array(list(map(bool, vectors))), boxes.any(axis=1)
    embedding_indices, embeddings = {}, {}
    for is_whole in (False, True):
        if len(indices := np.flatnonzero(has_embedding & (has_box != is_whole))):
            embedding_indices[is_whole] = indices
            embeddings[is_whole] = unpack_embeddings([vectors[index] for index in indices.tolist()])
    return DetectionBatch(
        media_id=np.array(media_id),
        burst_id=np.array(burst_id),
        station=np.array(station, object),
        from_builtin_detector=np.array(from_builtin_detector, bool),
        from_detections_file=np.array(from_detections_file, bool),
        frame_number=np.array(frame_number),
        seconds=np.array(seconds, float),
        rank=np.array(rank),
        category=np.array(category),
        confidence=np.array(confidence, float),
        motion=np.array(motion, float),
        box=boxes,
        label_class_id=np.array(label_class_id),
        embedding_indices=embedding_indices,
        embeddings=embeddings,
    )


def read_embedded_detections(
    store: Store, config_ids: Iterable[int], *, is_whole: bool
) -> EmbeddedDetections | None:
    """Return the whole photos, or the crops, that were embedded with one of `config_ids`.

    It returns None if there are none.
    """
    query = f"SELECT d.id, m.id, d.confidence, d.motion {_EMBEDDED_OF_KIND_SQL}"
    if not (rows := store.execute(query, is_whole, encode_id_list(config_ids)).fetchall()):
        return None
    detection_id, media_id, confidence, motion = zip(*rows, strict=True)
    return EmbeddedDetections(
        np.array(detection_id), np.array(media_id), np.array(confidence), np.array(motion, float)
    )


def iter_embeddings(
    store: Store, config_ids: Iterable[int], *, is_whole: bool, batch_size: int
) -> Iterator[Floats]:
    """Yield the embeddings of `read_embedded_detections`, in its order, as (batch_size, d)."""
    query = f"SELECT e.vector {_EMBEDDED_OF_KIND_SQL}"
    rows = store.execute(query, is_whole, encode_id_list(config_ids))
    return map(unpack_embeddings, split_batches((vector for (vector,) in rows), batch_size))


def sample_embeddings(store: Store, config_ids: Iterable[int], count: int) -> dict[bool, Floats]:
    """Return embeddings (n, d) of confident detections from all over the project, by `is_whole`.

    Args:
        config_ids: the configurations whose embeddings may be used.
        count: roughly how many to return. There are at most twice as many.
    """
    step = (store.fetch_scalar("SELECT max(id) FROM detections") or 0) // (2 * count) + 1
    rows = store.execute(
        f"SELECT d.box IS NULL, e.vector {_EMBEDDED_SQL} WHERE d.id % ? = 0 "
        f"AND d.confidence >= ? AND m.inference_config_id IN {ID_LIST_SQL} LIMIT ?",
        step,
        _MIN_SAMPLED_CONFIDENCE,
        encode_id_list(config_ids),
        2 * count,
    )
    vectors: dict[bool, list[bytes]] = {}
    for is_whole, vector in rows:
        vectors.setdefault(bool(is_whole), []).append(vector)
    return {is_whole: unpack_embeddings(packed) for is_whole, packed in vectors.items()}


def has_detections(store: Store, *, is_whole: bool) -> bool:
    """Return whether the project has any whole photo, or any detection with a box."""
    return bool(store.fetch_scalar("SELECT 1 FROM detections WHERE box IS NULL = ?", is_whole))


def get_detection_location(store: Store, detection_id: int) -> DetectionLocation:
    """Return the box and frame of a detection that exists."""
    query = "SELECT box, frame_number FROM detections WHERE id = ?"
    box, frame_number = store.execute(query, detection_id).fetchone()
    return DetectionLocation(unpack_box(box), frame_number)
