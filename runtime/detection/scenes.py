"""Deciding whether a photo is a scene, which needs the detector, or a close-up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fieldshot.runtime.base.arrays import Pixels
from fieldshot.runtime.detection.decoding import SCENE_CLASSIFIER_INPUT_SIZE, Proposal
from fieldshot.runtime.detection.proposals import run_network
from fieldshot.runtime.media.frame import LoadedFrame, map_frames
from fieldshot.runtime.models.bundle import SCENE_CLASSIFIER
from fieldshot.runtime.models.model import ModelBundle

# No camera's frame has a shorter side, so a smaller photo has been cropped already.
_MIN_SCENE_SIDE = 200
# No camera's frame is closer to square than this aspect ratio.
_MIN_SCENE_ASPECT_RATIO = 1.15
# A photo may be a crop if it is smaller than this, or is not of a camera's aspect ratio. The
# tolerance allows for a strip of text at the frame's edge.
_MIN_CAMERA_PIXEL_COUNT = 480 * 320
_CAMERA_ASPECT_RATIOS = (5 / 4, 4 / 3, 3 / 2, 16 / 9)
_ASPECT_RATIO_TOLERANCE = 0.05


@dataclass(frozen=True)
class SceneTest:
    """What the detector must find in a photo for it to count as a scene."""

    min_subject_count: int
    max_subject_side: float = 1  # as a fraction of the photo's

    def accepts_proposals(self, proposals: Sequence[Proposal]) -> bool:
        """Return whether enough `proposals` are likely subjects, and none of those is too large."""
        sides = [max(box[2:]) for logit, _, box in proposals if logit > 0]
        return (
            len(sides) >= self.min_subject_count and max(sides, default=0) <= self.max_subject_side
        )


CERTAIN_SCENE = SceneTest(0)
# A photo that may be a tight crop is taken whole, and so is never empty, unless it has a subject.
_POSSIBLE_CROP = SceneTest(1)
# A thumbnail does not show small animals, so it can take a colony for a close-up of the ground.
_POSSIBLE_COLONY = SceneTest(3, max_subject_side=0.3)


class SceneClassifier:
    """Distinguishes a scene, which needs the detector, from a close-up that its subject fills."""

    def __init__(self, model: ModelBundle, logit_bias: float = 0) -> None:
        """Add `logit_bias` to every photo's logit. With infinity, every photo is a scene."""
        assert model.bundle.manifest.detector
        self.logit_bias = logit_bias
        self._model = model
        self._settings = model.bundle.manifest.detector

    def classify_batch(self, frames: Sequence[LoadedFrame]) -> list[bool]:
        """Return whether each frame is a scene, as far as its thumbnail shows."""
        return [test not in (None, _POSSIBLE_COLONY) for test in self.choose_tests(frames)]

    def choose_tests(self, frames: Sequence[LoadedFrame]) -> list[SceneTest | None]:
        """Return each frame's test, or None for a close-up. A frame that fails gets an `error`."""
        if self.logit_bias == math.inf:
            return [CERTAIN_SCENE] * len(frames)
        # The same decoding serves the encoder's crop, if the photo turns out to be a close-up.
        min_side = max(self._model.encoder.image_size, _MIN_SCENE_SIDE)
        inputs: dict[int, Pixels] = {}

        def prepare_input(index: int, frame: LoadedFrame) -> tuple[float, int]:
            width, height = frame.decode_image(min_side)
            if min(width, height) >= _MIN_SCENE_SIDE:
                inputs[index] = np.asarray(frame.resize_image(SCENE_CLASSIFIER_INPUT_SIZE))
            # The full size takes another pass over the header, and matters only with a bias.
            return width / height, frame.count_pixels() if self.logit_bias else width * height

        shapes = map_frames(prepare_input, frames)
        session = self._model.secondary_sessions[SCENE_CLASSIFIER]
        logits = run_network(session, inputs, frames, self._model.precision)
        return [
            self._choose_test(logits[index][0], *shapes[index]) if index in logits else None
            for index in range(len(frames))
        ]

    def _choose_test(self, logit: float, aspect_ratio: float, pixel_count: int) -> SceneTest | None:
        settings = self._settings
        is_square = max(aspect_ratio, 1 / aspect_ratio) < _MIN_SCENE_ASPECT_RATIO
        margin = logit + is_square * settings.square_image_bias - settings.min_scene_logit
        if margin > 0:
            return CERTAIN_SCENE
        if margin + self.logit_bias > 0:
            is_whole_frame = pixel_count >= _MIN_CAMERA_PIXEL_COUNT and any(
                math.isclose(aspect_ratio, ratio, rel_tol=_ASPECT_RATIO_TOLERANCE)
                for ratio in _CAMERA_ASPECT_RATIOS
            )
            return CERTAIN_SCENE if is_whole_frame else _POSSIBLE_CROP
        can_tile = settings.min_crowd_size is not None
        return _POSSIBLE_COLONY if can_tile and logit > settings.min_colony_logit else None
