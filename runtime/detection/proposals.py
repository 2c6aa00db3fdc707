"""Proposing boxes in scenes: a fast pass over each, then tiles or a stronger network for a few."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageFilter

from fieldshot.runtime.backends import Session
from fieldshot.runtime.base.arrays import Floats, Pixels
from fieldshot.runtime.detection.decoding import (
    DETECTOR_INPUT_SIZE,
    TOKEN_DETECTOR_INPUT_SIZE,
    Proposal,
    decode_detections,
)
from fieldshot.runtime.detection.tiling import estimate_crowd_size, merge_scales, plan_tiles
from fieldshot.runtime.media.exposure import normalize_exposure
from fieldshot.runtime.media.frame import LoadedFrame, map_frames, record_error
from fieldshot.runtime.models.manifest import DetectorSettings

# Tiles that show fewer subjects are discarded, unless they were requested.
_MIN_TILED_SUBJECTS = 2


@dataclass(frozen=True)
class BoxProposer:
    """Runs the detection networks on frames. A frame that fails gets its `error` set."""

    detector: Session
    token_detector: Session | None  # None in a bundle that has none
    settings: DetectorSettings
    precision: str  # of the sessions, for error messages
    tile: str = "auto"  # when to magnify a frame in tiles: auto, always or never

    def propose_boxes(self, frames: Sequence[LoadedFrame]) -> dict[int, list[Proposal]]:
        """Return each frame's proposals, highest logit first, by its index in `frames`."""
        maps = self._compute_maps(self.detector, DETECTOR_INPUT_SIZE, frames, range(len(frames)))
        proposals = {index: decode_detections(maps[index], self.settings) for index in maps}
        uncertain_indices = []
        for index in maps:
            if self._needs_tiles(proposals[index]):
                with record_error(frames[index]):
                    tiled = self._propose_in_tiles(frames[index], proposals[index])
                    # Clutter triggers tiling too, and tiles give it more chances of a false box.
                    likely_count = sum(proposal.logit > 0 for proposal in tiled)
                    if self.tile == "always" or likely_count >= _MIN_TILED_SUBJECTS:
                        proposals[index] = tiled
                        continue
            if self._is_uncertain(maps[index]):
                uncertain_indices.append(index)
        if self.token_detector:
            token_maps = self._compute_maps(
                self.token_detector, TOKEN_DETECTOR_INPUT_SIZE, frames, uncertain_indices
            )
            for index in token_maps:
                fused = fuse_maps(maps[index], token_maps[index], self.settings.token_weight)
                proposals[index] = decode_detections(fused, self.settings)
        return {index: boxes for index, boxes in proposals.items() if not frames[index].error}

    def _needs_tiles(self, proposals: Sequence[Proposal]) -> bool:
        if self.tile != "auto":
            return self.tile == "always"
        min_crowd_size = self.settings.min_crowd_size
        return min_crowd_size is not None and estimate_crowd_size(proposals) >= min_crowd_size

    def _is_uncertain(self, maps: Floats) -> bool:
        settings = self.settings
        return bool(
            settings.min_uncertain_logit <= maps[..., 0].max() < settings.max_uncertain_logit
        )

    def _compute_maps(
        self,
        session: Session,
        size: tuple[int, int],
        frames: Sequence[LoadedFrame],
        indices: Sequence[int],
    ) -> dict[int, Floats]:
        """Return the prediction maps of the frames at `indices`, seen whole at `size`."""
        selected = [frames[index] for index in indices]
        inputs = map_frames(lambda _, frame: _prepare_pixels(frame, size), selected)
        outputs = run_network(session, inputs, selected, self.precision)
        return {indices[position]: maps for position, maps in outputs.items()}

    def _propose_in_tiles(self, frame: LoadedFrame, proposals: list[Proposal]) -> list[Proposal]:
        width, height = frame.decode_image(1)
        grid = plan_tiles(proposals, width / height, frame.count_pixels())
        tiles = dict(enumerate(grid.split_image(_prepare_pixels(frame, grid.image_size))))
        outputs = run_network(self.detector, tiles, [frame] * len(tiles), self.precision)
        if frame.error:
            return []
        maps = grid.stitch_maps(np.stack(list(outputs.values())))
        maps[..., 0] += self.settings.tile_logit_bias
        return merge_scales(proposals, decode_detections(maps, self.settings), grid, self.settings)


def fuse_maps(maps: Floats, token_maps: Floats, token_weight: float) -> Floats:
    """Return `token_maps` with its subject logits averaged with those of the detector's `maps`.

    Both are (rows, columns, channels), on different grids. The two networks may place a subject's
    centre a cell apart, so the detector's logits are dilated by one cell first.
    """
    row_count, column_count = token_maps.shape[:2]
    logits = Image.fromarray(maps[..., 0].astype(np.float32)).filter(ImageFilter.MaxFilter(3))
    resampled = np.asarray(logits.resize((column_count, row_count), Image.Resampling.NEAREST))
    fused = token_maps.copy()
    fused[..., 0] = token_weight * token_maps[..., 0] + (1 - token_weight) * resampled
    return fused


def run_network(
    session: Session, inputs: Mapping[int, Pixels], frames: Sequence[LoadedFrame], precision: str
) -> dict[int, Floats]:
    """Run `session` once on all `inputs`, and return the finite outputs by index into `frames`."""
    if not inputs:
        return {}
    indices = sorted(inputs)
    batch_outputs = session.run({"pixels": np.stack([inputs[index] for index in indices])})[0]
    outputs = {}
    for index, output in zip(indices, batch_outputs, strict=True):
        if np.isfinite(output).all():
            outputs[index] = output
        else:
            frames[index].error = f"the detector's outputs are not finite in {precision}"
    return outputs


def _prepare_pixels(frame: LoadedFrame, size: tuple[int, int]) -> Pixels:
    return np.asarray(normalize_exposure(frame.resize_image(size)))
