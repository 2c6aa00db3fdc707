"""Tiling: magnifying a frame of small animals, and joining its tiles' outputs into one map."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fieldshot.runtime.base.arrays import Floats, Pixels, sigmoid
from fieldshot.runtime.detection.boxes import convert_to_xyxy, mark_duplicates
from fieldshot.runtime.detection.decoding import DETECTOR_INPUT_SIZE, STRIDE, Proposal
from fieldshot.runtime.models.manifest import DetectorSettings

# Each cell at a seam keeps this many cells of context, so tiles overlap by twice as many.
_MARGIN_CELLS = 3
_OVERLAP_PIXELS = 2 * _MARGIN_CELLS * STRIDE
# An animal is small if its longer side is under this fraction of the frame's.
_SMALL_SIDE_FRACTION = 0.1
# The magnification gives the smaller animals this many pixels, within the limits after it.
_TARGET_SIDE_PIXELS = 48
_SMALLER_ANIMALS_PERCENTILE = 25
_MIN_LONG_SIDE_PIXELS = 900
_MAX_LONG_SIDE_PIXELS = 2200
_MAX_UPSAMPLING = 2.2


@dataclass(frozen=True)
class TileGrid:
    """Overlapping tiles of the detector's input size, whose cells lie on one grid."""

    column_count: int
    row_count: int

    @property
    def image_size(self) -> tuple[int, int]:
        """The width and height to which the frame is resized."""
        width, height = (side - _OVERLAP_PIXELS for side in DETECTOR_INPUT_SIZE)
        return (
            self.column_count * width + _OVERLAP_PIXELS,
            self.row_count * height + _OVERLAP_PIXELS,
        )

    def split_image(self, pixels: Pixels) -> Pixels:
        """Cut an image of `image_size` into tiles (rows * columns, 384, 512, 3), row by row."""
        width, height = DETECTOR_INPUT_SIZE
        corners = [
            (row * (height - _OVERLAP_PIXELS), column * (width - _OVERLAP_PIXELS))
            for row, column in np.ndindex(self.row_count, self.column_count)
        ]
        return np.stack([pixels[top : top + height, left : left + width] for top, left in corners])

    def stitch_maps(self, tile_maps: Floats) -> Floats:
        """Join the tiles' outputs (tiles, 24, 32, channels) into the whole image's maps.

        Each cell is taken from the tile in which it is farthest from a seam. An animal on a seam
        is then merged by the same suppression as any other.
        """

        def select_cells(index: int, count: int) -> slice:
            return slice(
                _MARGIN_CELLS if index else 0, -_MARGIN_CELLS if index < count - 1 else None
            )

        grid = tile_maps.reshape(self.row_count, self.column_count, *tile_maps.shape[1:])
        strips = [
            np.hstack(
                [
                    maps[select_cells(row, self.row_count), select_cells(column, self.column_count)]
                    for column, maps in enumerate(grid[row])
                ]
            )
            for row in range(self.row_count)
        ]
        return np.vstack(strips)


def estimate_crowd_size(proposals: Sequence[Proposal]) -> float:
    """Return the expected number of small subjects among a whole frame's proposals."""
    logits = [logit for logit, _, box in proposals if max(box[2:]) < _SMALL_SIDE_FRACTION]
    return float(sigmoid(np.array(logits)).sum())


def plan_tiles(proposals: Sequence[Proposal], aspect_ratio: float, pixel_count: int) -> TileGrid:
    """Return the tiles for a frame, given the proposals that were found in it as a whole.

    Args:
        aspect_ratio: the frame's width over its height.
        pixel_count: at the file's full resolution, which limits the useful magnification.
    """
    shape = np.array([aspect_ratio, 1]) / max(aspect_ratio, 1)
    sides = [(shape * box[2:]).max() for _, _, box in proposals]
    small_sides = [side for side in sides if side < _SMALL_SIDE_FRACTION]
    long_side = float(_MAX_LONG_SIDE_PIXELS)
    if small_sides:
        side = max(float(np.percentile(small_sides, _SMALLER_ANIMALS_PERCENTILE)), 1e-3)
        long_side = min(long_side, _TARGET_SIDE_PIXELS / side)
    full_long_side = np.sqrt(pixel_count / shape.prod())
    long_side = max(min(long_side, _MAX_UPSAMPLING * full_long_side), _MIN_LONG_SIDE_PIXELS)
    steps = np.subtract(DETECTOR_INPUT_SIZE, _OVERLAP_PIXELS)
    counts = np.maximum(np.rint((long_side * shape - _OVERLAP_PIXELS) / steps), 1)
    return TileGrid(*counts.astype(int).tolist())


def merge_scales(
    frame_proposals: Sequence[Proposal],
    tile_proposals: Sequence[Proposal],
    grid: TileGrid,
    settings: DetectorSettings,
) -> list[Proposal]:
    """Return the tiles' proposals with the whole frame's large ones, highest logit first.

    A tile may see only part of a large animal, so such a box also removes the boxes inside it.
    """
    large = [
        proposal
        for proposal in frame_proposals
        if np.multiply(proposal.box[2:], grid.image_size).max() > 1.5 * _OVERLAP_PIXELS
    ]
    candidates = sorted([*large, *tile_proposals], key=lambda proposal: -proposal.logit)
    is_large = np.array([any(candidate is other for other in large) for candidate in candidates])
    xyxy = convert_to_xyxy(np.reshape([candidate.box for candidate in candidates], (-1, 4)))
    is_kept = np.ones(len(candidates), bool)
    for index in range(len(candidates)):
        if is_kept[index]:
            is_duplicate = mark_duplicates(
                xyxy, index, settings.nms_iou_threshold, settings.nms_containment_threshold
            )
            # The boxes of one scale have been suppressed among themselves already.
            is_kept[index + 1 :] &= ~(is_duplicate & (is_large != is_large[index]))[index + 1 :]
    return [candidate for candidate, keep in zip(candidates, is_kept, strict=True) if keep]
