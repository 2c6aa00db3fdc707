"""Box geometry, against counting the cells of a grid."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fieldshot.runtime.detection.boxes import (
    compute_areas,
    compute_intersections,
    compute_iou,
    convert_to_xyxy,
)

GRID_SIDE = 16
# Left, top, width and height, in cells. Lists and boxes may be empty.
BOX_LISTS = st.lists(st.tuples(*[st.integers(0, GRID_SIDE // 2)] * 4), max_size=5)


def rasterize_boxes(boxes):
    """Return (n, cells): whether each box covers each cell."""
    masks = np.zeros((len(boxes), GRID_SIDE, GRID_SIDE), bool)
    for mask, (left, top, width, height) in zip(masks, boxes, strict=True):
        mask[top : top + height, left : left + width] = True
    return masks.reshape(len(boxes), GRID_SIDE**2)


def normalize_boxes(boxes):
    """Return the boxes' (n, 4) normalized corners."""
    return convert_to_xyxy(np.reshape(boxes, (-1, 4)) / GRID_SIDE)


@given(BOX_LISTS, BOX_LISTS)
def test_areas_intersections_and_iou_match_cell_counts(first_boxes, second_boxes):
    first, second = normalize_boxes(first_boxes), normalize_boxes(second_boxes)
    first_masks, second_masks = rasterize_boxes(first_boxes), rasterize_boxes(second_boxes)
    intersection_counts = (first_masks[:, None] & second_masks).sum(axis=2)
    union_counts = (first_masks[:, None] | second_masks).sum(axis=2)
    assert np.array_equal(compute_areas(first), first_masks.mean(axis=1))
    assert np.array_equal(compute_intersections(first, second), intersection_counts / GRID_SIDE**2)
    expected_iou = intersection_counts / np.maximum(union_counts, 1)
    assert compute_iou(first, second) == pytest.approx(expected_iou, abs=1e-3)
    assert np.array_equal(compute_iou(first, second), compute_iou(second, first).T)
