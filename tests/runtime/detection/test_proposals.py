"""Tiling and the token detector, with fake networks that respond to bright squares."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from fieldshot.runtime.detection.decoding import CHANNELS, STRIDE, Proposal
from fieldshot.runtime.detection.proposals import BoxProposer
from fieldshot.runtime.detection.tiling import TileGrid, merge_scales, plan_tiles
from fieldshot.runtime.media.frame import LoadedFrame
from fieldshot.runtime.media.inputs import create_frame
from fieldshot.runtime.models.manifest import DetectorSettings
from tests.runtime.fake_gpu import FakeSession

SETTINGS = DetectorSettings(
    min_uncertain_logit=-1,
    max_uncertain_logit=1,
    token_weight=0.5,
    min_crowd_size=2,
    nms_iou_threshold=0.1,
)


class FakeSquareDetector:
    """Reports a box of two cells wherever a cell has a bright pixel."""

    def __init__(self):
        self.image_count = 0

    def run(self, arrays):
        count, height, width, _ = arrays["pixels"].shape
        self.image_count += count
        cells = arrays["pixels"][..., 0].reshape(count, height // STRIDE, STRIDE, -1, STRIDE)
        maps = np.zeros((count, height // STRIDE, width // STRIDE, CHANNELS), np.float32)
        maps[..., 0] = np.where(cells.max(axis=(2, 4)) > 200, 5, -9)

        return [maps]


def create_maps(logit, shape=(24, 32)):
    maps = np.zeros((*shape, CHANNELS), np.float32)
    maps[..., 0] = -9
    maps[shape[0] // 2, shape[1] // 2, 0] = logit
    return maps


def draw_squares(centres, size=(2000, 1500)):
    image = Image.new("RGB", size)
    for x, y in centres:
        image.paste("white", (x - 6, y - 6, x + 6, y + 6))
    return LoadedFrame(create_frame(image))


def create_proposal(logit, box):
    return Proposal(logit, np.zeros(3), box)


@pytest.mark.parametrize("grid", [TileGrid(1, 1), TileGrid(3, 1), TileGrid(2, 4)])
def test_stitching_restores_the_grid_of_cells(grid):
    width, height = grid.image_size
    pixels = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    tile_cells = grid.split_image(pixels)[:, ::STRIDE, ::STRIDE]
    assert np.array_equal(grid.stitch_maps(tile_cells), pixels[::STRIDE, ::STRIDE])


def test_tiles_separate_neighbours_and_count_an_animal_on_a_seam_once():
    # The squares of a pair share a box in the whole frame. The row crosses every vertical seam.
    centres = [(x + offset, 750) for x in range(100, 1900, 290) for offset in (0, 105)]
    counts = {}
    for tile in ("auto", "never"):
        proposer = BoxProposer(FakeSquareDetector(), None, SETTINGS, "fp32", tile)
        proposals = proposer.propose_boxes([draw_squares(centres)])[0]
        counts[tile] = len(proposals)
    assert counts["never"] < counts["auto"] == len(centres)


@pytest.mark.parametrize(
    ("tile", "min_crowd_size", "square_count", "is_tiled"),
    [("auto", 2, 1, False), ("auto", 2, 3, True), ("auto", None, 3, False), ("always", 2, 0, True)],
)
def test_only_crowds_are_tiled_by_default(tile, min_crowd_size, square_count, is_tiled):
    network, settings = FakeSquareDetector(), replace(SETTINGS, min_crowd_size=min_crowd_size)
    frame = draw_squares([(300 + 500 * index, 700) for index in range(square_count)])
    BoxProposer(network, None, settings, "fp32", tile).propose_boxes([frame])
    assert (network.image_count > 1) == is_tiled


def test_tile_plan_is_bounded_and_follows_the_aspect_ratio():
    tiny = [create_proposal(0, (0.5, 0.5, 0.001, 0.001))]
    assert plan_tiles(tiny, 4 / 3, 200 * 10**6) == TileGrid(5, 5)
    assert plan_tiles(tiny, 4 / 3, 640 * 480) == TileGrid(3, 3)
    assert plan_tiles([], 1 / 20, 12 * 10**6) == TileGrid(1, 7)


def test_large_animal_replaces_its_parts_in_tiles():
    large, group = (
        create_proposal(3, (0.1, 0.1, 0.4, 0.4)),
        create_proposal(4, (0.7, 0.7, 0.05, 0.05)),
    )
    part, small = (
        create_proposal(1, (0.2, 0.2, 0.05, 0.05)),
        create_proposal(2, (0.7, 0.7, 0.02, 0.02)),
    )
    merged = merge_scales([group, large], [small, part], TileGrid(4, 4), SETTINGS)
    assert [proposal.box for proposal in merged] == [large.box, small.box]


@pytest.mark.parametrize(("logit", "expected_logit"), [(-1.5, -1.5), (-0.5, 1.75), (2, 2)])
def test_token_detector_sees_only_uncertain_frames(logit, expected_logit):
    token_detector = FakeSession(create_maps(4, (21, 28)))
    settings = replace(SETTINGS, min_proposal_logit=-2)
    proposer = BoxProposer(FakeSession(create_maps(logit)), token_detector, settings, "fp32")
    (proposal,) = proposer.propose_boxes([draw_squares([])])[0]
    assert proposal.logit == expected_logit
    assert token_detector.batch_sizes == ([1] if logit != expected_logit else [])


def test_token_detector_overflow_fails_only_its_frame():
    token_detector = FakeSession(create_maps(np.nan, (21, 28)))
    frame = draw_squares([])
    proposer = BoxProposer(FakeSession(create_maps(0)), token_detector, SETTINGS, "fp16")
    assert proposer.propose_boxes([frame]) == {}
    assert frame.error == "the detector's outputs are not finite in fp16"


def test_tiles_without_a_crowd_are_discarded():
    clutter = create_maps(-9)
    clutter[::2, ::2, 0] = -1.9
    network = FakeSession(clutter)
    settings = replace(SETTINGS, min_proposal_logit=-2, tile_logit_bias=0.6)
    proposals = BoxProposer(network, None, settings, "fp32").propose_boxes([draw_squares([])])[0]
    assert len(network.batch_sizes) == 2
    assert proposals[0].logit == pytest.approx(-1.9)
