"""The detector network's input and output layout, and decoding that output into boxes."""

from typing import NamedTuple

import numpy as np

from fieldshot.runtime.base.arrays import EPSILON, Floats, sigmoid
from fieldshot.runtime.detection.boxes import compute_iou, mark_duplicates
from fieldshot.runtime.detection.detections import CATEGORIES
from fieldshot.runtime.models.manifest import DetectorSettings
from fieldshot.runtime.types import Box

# Every frame is stretched to these widths and heights.
DETECTOR_INPUT_SIZE = (512, 384)
SCENE_CLASSIFIER_INPUT_SIZE = (128, 96)
TOKEN_DETECTOR_INPUT_SIZE = (392, 294)
STRIDE = 16
# Each output cell has the logit that it is a subject's centre, one logit per category, and the
# logarithms of its distances to the subject's four sides, in cells.
CHANNELS = 1 + len(CATEGORIES) + 4

MAX_DETECTIONS = 1000
_MAX_LOG_DISTANCE = 4
# Cells whose boxes have this IoU with the best cell's are averaged with it.
_VOTING_IOU = 0.5


class Proposal(NamedTuple):
    """A box after non-maximum suppression, before its confidence is calibrated."""

    logit: float
    category_logits: Floats  # (categories,)
    box: Box


def compute_cell_centres(row_count: int, column_count: int) -> Floats:
    """Return the (row_count * column_count, 2) x and y of each cell's centre, in cells."""
    grid = np.indices((row_count, column_count), np.float32)
    centres: Floats = grid[::-1].reshape(2, -1).T + 0.5
    return centres


def decode_detections(maps: Floats, settings: DetectorSettings) -> list[Proposal]:
    """Return one frame's proposals, highest logit first, by non-maximum suppression with voting.

    Args:
        maps: (rows, columns, CHANNELS), the detector's output.
    """
    cells = maps.reshape(-1, CHANNELS)
    logits = cells[:, 0].copy()
    if logits.max() < settings.min_proposal_logit:
        return []
    xyxy = _decode_boxes(maps)
    votes = sigmoid(logits) ** 2
    proposals: list[Proposal] = []
    while len(proposals) < MAX_DETECTIONS:
        best = int(logits.argmax())
        if logits[best] < settings.min_proposal_logit:
            break
        iou = compute_iou(xyxy[best, None], xyxy)[0]
        # The cells that agree on a box locate it better together than the best one does alone.
        weights = votes * (iou > _VOTING_IOU)
        weights[best] += EPSILON
        weights /= weights.sum()
        left, top, right, bottom = (weights @ xyxy).tolist()
        box = round(left, 4), round(top, 4), round(right - left, 4), round(bottom - top, 4)
        proposals.append(Proposal(float(logits[best]), weights @ cells[:, 1:-4], box))
        thresholds = settings.nms_iou_threshold, settings.nms_containment_threshold
        logits[mark_duplicates(xyxy, best, *thresholds)] = -np.inf
        logits[best] = -np.inf
    return proposals


def _decode_boxes(maps: Floats) -> Floats:
    """Return each cell's box as (rows * columns, 4) normalized corners."""
    row_count, column_count = maps.shape[:2]
    centres = compute_cell_centres(row_count, column_count)
    distances = np.exp(np.minimum(maps.reshape(-1, CHANNELS)[:, -4:], _MAX_LOG_DISTANCE))
    corners = np.hstack([centres - distances[:, :2], centres + distances[:, 2:]])
    xyxy: Floats = (corners / (2 * (column_count, row_count))).clip(0, 1)
    return xyxy
