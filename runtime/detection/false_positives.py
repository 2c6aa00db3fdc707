"""Recognising a station's recurring false positives, such as a stump, a stone or a sunlit leaf."""

from dataclasses import dataclass

import numpy as np

from fieldshot.runtime.base.arrays import Floats, Mask, normalize_rows
from fieldshot.runtime.detection.boxes import compute_iou, convert_to_xyxy

# A box matches at the first cosine if it also has this IoU, and at the second anywhere.
_MIN_COSINE_IF_OVERLAPPING = 0.8
_MIN_COSINE_ANYWHERE = 0.97
_MIN_IOU = 0.3


@dataclass(frozen=True)
class FalsePositiveFilter:
    """The m boxes at one station that a person has labelled as empty."""

    embeddings: Floats  # (m, d)
    boxes: Floats  # (m, 4) as left, top, width and height, with zeros for a whole photo

    def match_boxes(self, embeddings: Floats, boxes: Floats) -> Mask:
        """Return (n,): whether each of `embeddings` (n, d) at `boxes` (n, 4) shows one of them."""
        iou = compute_iou(convert_to_xyxy(boxes), convert_to_xyxy(self.boxes))
        min_cosines = np.where(iou >= _MIN_IOU, _MIN_COSINE_IF_OVERLAPPING, _MIN_COSINE_ANYWHERE)
        cosines = normalize_rows(embeddings) @ normalize_rows(self.embeddings).T
        return np.asarray((cosines >= min_cosines).any(axis=1))
