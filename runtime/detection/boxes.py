"""Box geometry: format conversion, intersection and IoU, in normalized coordinates."""

import numpy as np

from fieldshot.runtime.base.arrays import EPSILON, Floats, Mask


def convert_to_xyxy(boxes: Floats) -> Floats:
    """Convert (n, 4) boxes from left, top, width and height to left, top, right and bottom."""
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def compute_areas(xyxy: Floats) -> Floats:
    """Return the (n,) areas of (n, 4) boxes."""
    areas: Floats = (xyxy[:, 2] - xyxy[:, 0]) * (xyxy[:, 3] - xyxy[:, 1])
    return areas


def compute_intersections(first_xyxy: Floats, second_xyxy: Floats) -> Floats:
    """Return the (n, m) areas shared by each pair of (n, 4) and (m, 4) boxes."""
    first, second = first_xyxy.T[:, :, None], second_xyxy.T[:, None, :]
    width = np.minimum(first[2], second[2]) - np.maximum(first[0], second[0])
    height = np.minimum(first[3], second[3]) - np.maximum(first[1], second[1])
    intersections: Floats = np.maximum(width, 0) * np.maximum(height, 0)
    return intersections


def compute_iou(first_xyxy: Floats, second_xyxy: Floats) -> Floats:
    """Return the (n, m) intersection over union of each pair of (n, 4) and (m, 4) boxes."""
    intersections = compute_intersections(first_xyxy, second_xyxy)
    area_sums = compute_areas(first_xyxy)[:, None] + compute_areas(second_xyxy)
    iou: Floats = intersections / (area_sums - intersections + EPSILON)
    return iou


def mark_duplicates(xyxy: Floats, index: int, max_iou: float, max_containment: float) -> Mask:
    """Return (n,): which of the (n, 4) boxes show the same subject as the one at `index`.

    Args:
        max_containment: the fraction of the smaller of two boxes that they may share.
    """
    areas = compute_areas(xyxy)
    intersections = compute_intersections(xyxy[index, None], xyxy)[0]
    is_contained = intersections > max_containment * np.minimum(areas, areas[index])
    return np.asarray(is_contained | (compute_iou(xyxy[index, None], xyxy)[0] > max_iou))
