"""The BLOB encodings of text, boxes, class rankings, detection lists and embeddings."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat

import numpy as np

from fieldshot.runtime.base.arrays import Floats
from fieldshot.runtime.detection.detections import CATEGORIES
from fieldshot.runtime.types import Box, Detection, round_probability

# In a column of class ids, it marks the absence of a class.
NO_CLASS = 0
RANKING_DTYPE = np.dtype([("class_id", "<u4"), ("confidence", "<f4")])
# A category is stored as its index in `CATEGORIES`.
DETECTION_DTYPE = np.dtype([("category", "u1"), ("confidence", "<f4"), ("box", "<f8", 4)])
_RANKING_STRUCT = struct.Struct("<If")
_DETECTION_STRUCT = struct.Struct("<Bf4d")
_BOX_STRUCT = struct.Struct("<4d")
_ZERO_BOX = bytes(_BOX_STRUCT.size)


def pack_text(text: str) -> bytes:
    """Encode text that need not be valid Unicode. The bytes sort as the text does."""
    return text.encode("utf-8", "surrogatepass")


def unpack_text(packed: bytes) -> str:
    """Decode the output of `pack_text`."""
    return packed.decode("utf-8", "surrogatepass")


def pack_box(box: Box | None) -> bytes | None:
    """Encode a box as four float64 values. None stays None."""
    return _BOX_STRUCT.pack(*box) if box else None


def unpack_box(packed: bytes | None) -> Box | None:
    """Decode the output of `pack_box`."""
    return _BOX_STRUCT.unpack(packed) if packed else None


def pack_boxes(boxes: Floats) -> list[bytes | None]:
    """Encode each row of (n, 4) as `pack_box` does. A row of zeros becomes None."""
    packed = boxes.astype("<f8").view(f"V{_BOX_STRUCT.size}").ravel().tolist()
    return [None if box == _ZERO_BOX else box for box in packed]


def unpack_boxes(packed: Sequence[bytes | None]) -> Floats:
    """Decode n boxes into (n, 4), with a row of zeros for None."""
    return np.frombuffer(b"".join(box or _ZERO_BOX for box in packed), "<f8").reshape(-1, 4)


def pack_embedding(embedding: Floats) -> bytes:
    """Encode an embedding (d,) as float16."""
    return embedding.astype("<f2").tobytes()


def unpack_embeddings(packed: Sequence[bytes]) -> Floats:
    """Decode n embeddings of one size into float32 (n, d). `packed` must not be empty."""
    return np.frombuffer(b"".join(packed), "<f2").reshape(len(packed), -1).astype(np.float32)


def pack_ranking(ranking: Sequence[tuple[int, float]]) -> bytes:
    """Encode pairs of a class id and its confidence, as `RANKING_DTYPE`."""
    return np.array(ranking, RANKING_DTYPE).tobytes()


def unpack_ranking(packed: bytes | None) -> Iterator[tuple[int, float]]:
    """Decode the output of `pack_ranking`."""
    return _RANKING_STRUCT.iter_unpack(packed or b"")


def pack_detections(detections: Sequence[Detection]) -> bytes:
    """Encode detections that all have a box, as `DETECTION_DTYPE`."""
    rows = [(CATEGORIES.index(item.category), item.confidence, item.box) for item in detections]
    return np.array(rows, DETECTION_DTYPE).tobytes()


def unpack_detections(
    packed: bytes | None, classes: Iterable[tuple[str | None, float]] = ()
) -> tuple[Detection, ...]:
    """Decode the output of `pack_detections`, with the confidences rounded for output.

    Args:
        classes: the label and its confidence of each of the first detections.
    """
    rows = zip(
        _DETECTION_STRUCT.iter_unpack(packed or b""),
        chain(classes, repeat((None, 0))),
        strict=False,
    )
    return tuple(
        Detection(
            CATEGORIES[category],
            round_probability(confidence),
            (left, top, width, height),
            label,
            None if label is None else round_probability(label_confidence),
        )
        for (category, confidence, left, top, width, height), (label, label_confidence) in rows
    )
