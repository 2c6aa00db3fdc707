"""The labelled detections that a project learns from: examples and false positives."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from fieldshot.runtime.base.arrays import Floats
from fieldshot.runtime.types import Box
from fieldshot.store.database import ID_LIST_SQL, Store, encode_id_list
from fieldshot.store.label_binding import SHARES_FILE_SQL
from fieldshot.store.serialization import unpack_box, unpack_boxes, unpack_embeddings, unpack_text

# In a file that a person says has an animal, a detection with less confidence is seldom on it.
_MIN_FALLBACK_CONFIDENCE = 0.1
# False positives with less confidence rarely matter, so they are selected last.
_MIN_PREFERRED_CONFIDENCE = 0.2

# A label's example is the detection with its box, which may be drawn, or else the one that it is
# bound to. For a label of a whole file, the last resort is the most confident detection.
_EXAMPLES_QUERY = f"""
WITH labelled AS (
    SELECT l.media_id, l.class_id, m.camera_id, m.burst_id, coalesce(
        (SELECT d.id FROM detections d JOIN embeddings e ON e.detection_id = d.id
            WHERE d.media_id = l.media_id AND d.box IS l.box AND d.frame_number IS l.frame_number),
        (SELECT e.detection_id FROM embeddings e
            WHERE e.detection_id = l.detection_id AND l.box IS l.anchor_box),
        (SELECT d.id FROM detections d JOIN embeddings e ON e.detection_id = d.id
            WHERE d.media_id = l.media_id AND l.covers_file AND NOT {SHARES_FILE_SQL}
            AND d.confidence >= {_MIN_FALLBACK_CONFIDENCE}
            ORDER BY d.confidence DESC)) AS detection_id
    FROM labels l JOIN media m ON m.id = l.media_id
    WHERE l.replaced_by IS NULL AND l.status IN ('named', 'unknown')
    AND NOT (l.box IS NULL AND {SHARES_FILE_SQL})
    AND m.inference_config_id IN {ID_LIST_SQL}
), by_burst AS (
    SELECT labelled.*, d.box IS NULL AS is_whole, row_number() OVER (
        PARTITION BY class_id, burst_id ORDER BY d.confidence DESC, d.id) AS burst_rank
    FROM labelled JOIN detections d ON d.id = labelled.detection_id
), by_camera AS (
    -- Every burst's first precedes any second. The multiplicative hash spreads them over time.
    SELECT *, row_number() OVER (PARTITION BY class_id, is_whole, camera_id
        ORDER BY burst_rank, burst_id * 2654435761 % 4294967296) AS camera_rank
    FROM by_burst WHERE burst_rank <= ?
), by_class AS (
    SELECT *, row_number() OVER (
        PARTITION BY class_id, is_whole ORDER BY camera_rank, camera_id) AS class_rank
    FROM by_camera
)
SELECT s.class_id, d.id, m.id, m.burst_id, m.absolute_path, d.frame_number, d.box, e.vector
FROM by_class s JOIN media m ON m.id = s.media_id JOIN detections d ON d.id = s.detection_id
JOIN embeddings e ON e.detection_id = d.id WHERE class_rank <= ? ORDER BY s.class_id, class_rank
"""
_FALSE_POSITIVES_QUERY = f"""
SELECT c.station, d.id FROM labels l JOIN media m ON m.id = l.media_id
JOIN cameras c ON c.id = m.camera_id JOIN detections d ON d.media_id = l.media_id
JOIN embeddings e ON e.detection_id = d.id
WHERE l.replaced_by IS NULL AND l.status = 'empty' AND m.inference_config_id IN {ID_LIST_SQL}
AND (l.covers_file OR d.id = l.detection_id)
ORDER BY d.confidence < {_MIN_PREFERRED_CONFIDENCE}, l.id DESC
"""
_RETRACTED_QUERY = """
SELECT DISTINCT l.class_id, m.id, m.absolute_path, d.frame_number, d.box
FROM labels l JOIN media m ON m.id = l.media_id JOIN detections d ON d.media_id = l.media_id
JOIN embeddings e ON e.detection_id = d.id
WHERE l.replaced_by IS NOT NULL AND l.status IN ('named', 'unknown')
AND (d.frame_number IS l.frame_number OR d.id = l.detection_id)
AND NOT EXISTS (SELECT 1 FROM labels WHERE media_id = l.media_id AND replaced_by IS NULL
    AND status = l.status AND class_id IS l.class_id)
"""


@dataclass(frozen=True)
class LabelledExample:
    """An embedded detection that a person has labelled."""

    label: str | None  # None for "none of these"
    detection_id: int
    media_id: int
    burst_id: int
    absolute_path: str
    frame_number: int | None
    box: Box | None  # None for a close-up
    embedding: Floats  # (d,)
    # Whether a close-up was embedded by the crop encoder, or a crop by the close-up encoder.
    is_cross_embedded: bool = False

    @property
    def is_for_close_ups(self) -> bool:
        """Whether `embedding` is comparable with those of close-ups, and not those of crops."""
        return (self.box is None) != self.is_cross_embedded


class RetractedExample(NamedTuple):
    """A detection in a file that had `label`, and has it no longer."""

    label: str | None
    media_id: int
    absolute_path: str
    frame_number: int | None
    box: Box | None


class FalsePositives(NamedTuple):
    """Detections at one station that a person has labelled as empty."""

    station: str
    is_whole: bool  # whether they are whole photos, or crops
    embeddings: Floats  # (n, d)
    boxes: Floats  # (n, 4), with zeros for whole photos


def read_labelled_examples(
    store: Store, config_ids: Iterable[int], *, max_per_class: int, max_per_burst: int
) -> list[LabelledExample]:
    """Return a selection of labelled detections, ordered by class, round-robin over the cameras.

    Args:
        config_ids: the configurations whose embeddings may be used.
        max_per_class: the limit for a class, for close-ups and for crops separately.
        max_per_burst: the limit for a class in one burst.
    """
    class_names = store.read_class_names()
    rows = store.execute(_EXAMPLES_QUERY, encode_id_list(config_ids), max_per_burst, max_per_class)
    return [
        LabelledExample(
            label=class_names.get(class_id),
            detection_id=detection_id,
            media_id=media_id,
            burst_id=burst_id,
            absolute_path=unpack_text(path),
            frame_number=frame_number,
            box=unpack_box(box),
            embedding=unpack_embeddings([vector])[0],
        )
        for class_id, detection_id, media_id, burst_id, path, frame_number, box, vector in rows
    ]


def read_retracted_examples(store: Store) -> list[RetractedExample]:
    """Return the detections that may have been examples of a label that was replaced or undone."""
    class_names = store.read_class_names()
    return [
        RetractedExample(
            class_names.get(class_id), media_id, unpack_text(path), frame_number, unpack_box(box)
        )
        for class_id, media_id, path, frame_number, box in store.execute(_RETRACTED_QUERY)
    ]


def read_false_positives(
    store: Store, config_ids: Iterable[int], *, max_per_station: int
) -> list[FalsePositives]:
    """Return each station's most recently labelled false positives, of one of `config_ids`."""
    ids_by_station: dict[str, list[int]] = {}
    for station, detection_id in store.execute(_FALSE_POSITIVES_QUERY, encode_id_list(config_ids)):
        if len(detection_ids := ids_by_station.setdefault(station, [])) < max_per_station:
            detection_ids.append(detection_id)
    groups = []
    for station, detection_ids in ids_by_station.items():
        rows = store.execute(
            "SELECT d.box, e.vector FROM detections d JOIN embeddings e ON e.detection_id = d.id "
            f"WHERE d.id IN {ID_LIST_SQL}",
            encode_id_list(detection_ids),
        ).fetchall()
        for is_whole in (False, True):
            if selected := [(box, vector) for box, vector in rows if (box is None) == is_whole]:
                boxes, vectors = zip(*selected, strict=True)
                embeddings = unpack_embeddings(vectors)
                groups.append(FalsePositives(station, is_whole, embeddings, unpack_boxes(boxes)))
    return groups
