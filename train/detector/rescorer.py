"""Fitting of the rescorer: a probe on crop embeddings, and the detection confidence's scale."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from fieldshot.calib.evaluation.camera_traps import BLANK_LABEL, LabelledFrame
from fieldshot.runtime.backends import Session
from fieldshot.runtime.base.defaults import MIN_DETECTION
from fieldshot.runtime.base.workers import map_ordered
from fieldshot.runtime.detection.rescoring import DetectionRescorer
from fieldshot.runtime.media.frame import LoadedFrame
from fieldshot.runtime.media.inputs import create_frame
from fieldshot.runtime.models.manifest import DetectorSettings
from fieldshot.train.detector.crops import BACKGROUND_CATEGORY, CropSessions, EmbeddedCrop
from fieldshot.train.detector.linear import fit_logistic_regression

# The target fractions of the non-empty validation frames that fall below
# MIN_DETECTION (reported as empty), and below `accept_confidence` (empty, or given no label).
_TARGET_MISS_RATE = 0.035
_TARGET_LOW_CONFIDENCE_RATE = 0.09
# The second fraction for the detector's logit alone, which scores the further boxes of a frame.
# One more animal is likelier than a first, so this is lower.
_TARGET_SECONDARY_RATE = 0.06
_L2_PENALTY = 0.2
# The rescored logit of a frame without proposals, which is missed at any threshold.
_NO_PROPOSAL_LOGIT = -10


def fit_rescorer(
    crops: Sequence[EmbeddedCrop],
    sessions: CropSessions,
    token_detector: Session,
    validation_datasets: Sequence[Sequence[LabelledFrame]],
) -> DetectionRescorer:
    """Fit the probe to `crops`, and calibrate confidence with and without it.

    Args:
        validation_datasets: frames that the detector was not trained on.
    """
    embeddings = np.stack([crop.embedding for crop in crops])
    targets = np.array([crop.category - BACKGROUND_CATEGORY for crop in crops])
    probe = fit_logistic_regression(embeddings, targets, _L2_PENALTY)
    settings = DetectorSettings()
    uncalibrated = DetectionRescorer(probe, np.zeros(2), np.zeros(2), settings)

    def score_frame(frame: LabelledFrame) -> tuple[float, float]:
        """Return the frame's highest detector logit, and its highest rescored logit."""
        loaded = LoadedFrame(create_frame(frame.path))
        proposals = sessions.detect_proposals(loaded, settings, token_detector)
        proposals = proposals[: settings.max_rescored_proposals]
        if not proposals:
            return settings.min_proposal_logit, _NO_PROPOSAL_LOGIT
        rescored_logits, _ = uncalibrated.combine_logits(
            np.array([proposal.logit for proposal in proposals]),
            np.stack([sessions.embed_box(loaded, proposal.box) for proposal in proposals]),
        )
        return proposals[0].logit, float(rescored_logits.max())

    frames = [frame for frame in chain(*validation_datasets) if frame.label != BLANK_LABEL]
    logits = list(map_ordered(score_frame, frames))
    # These quantiles are mapped to the log odds of the two thresholds.
    detector_logits, rescored_logits = np.transpose(logits)
    detector_quantiles = np.quantile(detector_logits, [_TARGET_MISS_RATE, _TARGET_SECONDARY_RATE])
    rescored_quantiles = np.quantile(
        rescored_logits, [_TARGET_MISS_RATE, _TARGET_LOW_CONFIDENCE_RATE]
    )
    thresholds = np.array([MIN_DETECTION, settings.accept_confidence])
    log_odds = np.log(thresholds / (1 - thresholds))
    return DetectionRescorer(
        probe,
        np.polyfit(detector_quantiles, log_odds, 1),
        np.polyfit(rescored_quantiles, log_odds, 1),
        settings,
    )
