"""The built-in detector, which turns photos into calibrated proposals."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fieldshot.runtime.base.defaults import FIND_MODES, MIN_DETECTION
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.detection.decoding import Proposal
from fieldshot.runtime.detection.detections import CATEGORIES, Detections
from fieldshot.runtime.detection.proposals import BoxProposer
from fieldshot.runtime.detection.rescoring import DetectionRescorer
from fieldshot.runtime.detection.scenes import SceneClassifier
from fieldshot.runtime.media.frame import LoadedFrame
from fieldshot.runtime.models.bundle import DETECTOR, RESCORER, SCENE_CLASSIFIER, TOKEN_DETECTOR
from fieldshot.runtime.models.model import ModelBundle
from fieldshot.runtime.types import Detection, Media

# Increment it when the detection or rescoring rules change, as their results are cached.
_REVISION = 4


class AnimalDetector:
    """Proposes boxes in scenes, and reports a close-up as one full-frame detection.

    Proposals keep their `logit`, which marks them for the rescoring stage.
    """

    def __init__(
        self,
        model: ModelBundle,
        *,
        logit_bias: float = 0,
        min_confidence: float = MIN_DETECTION,
        target_confidence: float | None = None,
        tile: str = "auto",
    ) -> None:
        """Load the rescorer. The networks are loaded when a photo first needs them.

        Args:
            logit_bias: for the scene classifier.
            min_confidence: a frame whose best box is below this after rescoring is empty.
            target_confidence: only proposals that could reach this are rescored. It defaults to
                `min_confidence`.
            tile: when to magnify a frame in tiles: auto, always or never.
        """
        manifest = model.bundle.manifest
        assert manifest.detector
        self.settings = manifest.detector
        self.min_confidence = min_confidence
        self.target_confidence = min_confidence if target_confidence is None else target_confidence
        self.scene_classifier = SceneClassifier(model, logit_bias)
        self.rescorer = DetectionRescorer.from_bytes(
            model.bundle.read_file(RESCORER), self.settings
        )
        sessions = model.secondary_sessions
        self._proposer = BoxProposer(
            sessions[DETECTOR], sessions.get(TOKEN_DETECTOR), self.settings, model.precision, tile
        )
        file_names = SCENE_CLASSIFIER, DETECTOR, TOKEN_DETECTOR, RESCORER
        digests = [manifest.files.get(name) for name in file_names]
        thresholds = [logit_bias, min_confidence, self.target_confidence, tile, self.settings]
        self._cache_key = f"{_REVISION} {digests} {thresholds}"

    def get_cache_key(self, media: Media) -> str:
        """Return a text that identifies the weights and all thresholds."""
        return self._cache_key

    def detect_batch(self, frames: Sequence[LoadedFrame]) -> Detections:
        """Return each scene's proposals, highest logit first, and each close-up's full frame."""
        tests = {
            index: test
            for index, test in enumerate(self.scene_classifier.choose_tests(frames))
            if test
        }
        indices = list(tests)
        candidates = self._proposer.propose_boxes([frames[index] for index in indices])
        proposals_by_frame = {
            indices[position]: proposals
            for position, proposals in candidates.items()
            if tests[indices[position]].accepts_proposals(proposals)
        }
        close_ups = {
            index: [Detection("animal", 1.0, None)]
            for index, frame in enumerate(frames)
            if not (index in proposals_by_frame or frame.error)
        }
        parts = [Detections.from_records(close_ups)]
        if proposals_by_frame:
            parts.append(self._convert_proposals(proposals_by_frame))
        return Detections.concatenate(parts)

    def _convert_proposals(self, proposals_by_frame: Mapping[int, list[Proposal]]) -> Detections:
        records: dict[int, list[Detection]] = {}
        logit_list = []
        for index, proposals in sorted(proposals_by_frame.items()):
            for logit, category_logits, box in proposals:
                category = CATEGORIES[category_logits.argmax()]
                records.setdefault(index, []).append(Detection(category, math.nan, box))
                logit_list.append(logit)
        logits = np.array(logit_list)
        confidences = self.rescorer.calibrate_logits(logits)
        return replace(Detections.from_records(records), logit=logits, confidence=confidences)


def create_animal_detector(
    model: ModelBundle,
    find: str,
    min_confidence: float = MIN_DETECTION,
    *,
    expect_scenes: bool = False,
    target_confidence: float | None = None,
    tile: str = "auto",
) -> AnimalDetector | None:
    """Return the detector for the `find` option, or None if every photo is to be taken whole.

    Args:
        expect_scenes: whether to bias the scene classifier toward scenes.
        min_confidence, target_confidence, tile: see `AnimalDetector`.
    """
    if find not in FIND_MODES:
        raise FieldshotError(f"find must be one of {', '.join(FIND_MODES)}, not {find!r}")
    settings = model.bundle.manifest.detector
    if find == "always" and settings is None:
        raise FieldshotError(
            f"the bundle {model.bundle.directory} has no detector, which --find always needs; "
            "export it again"
        )
    if find == "never" or settings is None:
        return None
    logit_bias = settings.expected_scene_bias if expect_scenes else 0.0
    return AnimalDetector(
        model,
        logit_bias=math.inf if find == "always" else logit_bias,
        min_confidence=min_confidence,
        target_confidence=target_confidence,
        tile=tile,
    )
