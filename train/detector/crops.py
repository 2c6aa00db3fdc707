"""Embedded crops of the detector's true and false positives, for the rescorer and crop head."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from PIL import Image, ImageFilter

from fieldshot.calib.evaluation.camera_traps import BLANK_LABEL, LabelledFrame, compute_box_iou
from fieldshot.calib.evaluation.datasets import PathsByClass, map_photos
from fieldshot.runtime.backends import Session
from fieldshot.runtime.base.arrays import Floats
from fieldshot.runtime.detection.decoding import DETECTOR_INPUT_SIZE, Proposal
from fieldshot.runtime.detection.detections import ANIMAL, CATEGORIES
from fieldshot.runtime.detection.proposals import BoxProposer
from fieldshot.runtime.media.frame import LoadedFrame
from fieldshot.runtime.media.inputs import create_frame, load_photo
from fieldshot.runtime.models.manifest import DetectorSettings
from fieldshot.runtime.types import Box, Category, get_category
from fieldshot.train.detector.data.annotated import IGNORED_CATEGORY, get_box_categories
from fieldshot.train.detector.data.teacher import sample_across_groups
from fieldshot.train.detector.data.views import degrade_image

BACKGROUND_CATEGORY = -1

_CROP_SIZE = 224
# Proposals far below the runtime's threshold supply enough false positives to fit on.
_MINING_SETTINGS = DetectorSettings(min_proposal_logit=-6)
_MAX_PROPOSALS_PER_FRAME = 6
_MATCH_IOU_THRESHOLD = 0.4
# In a frame whose subject has no box, a proposal above this logit is taken to be that subject.
_PSEUDO_LABEL_LOGIT_THRESHOLD = 1
_MAX_PARTIAL_SUBJECTS_PER_CATEGORY = 180
_MIN_PARTIAL_SUBJECT_AREA = 0.1  # as a fraction of the photo
# By the category of the photo's largest subject; "scene" if it has none.
_MAX_GENERAL_PHOTOS = {"scene": 150, "animal": 450, "person": 150, "vehicle": 150}
# Of each camera trap data set.
_MAX_TRAP_ANIMAL_FRAMES = 600
_MAX_TRAP_BLANK_FRAMES = 350


@dataclass(frozen=True)
class EmbeddedCrop:
    """A crop's embedding, with its ground truth."""

    embedding: Floats
    category: int  # an index into CATEGORIES, or BACKGROUND_CATEGORY
    label: str  # of its frame
    group: str  # its frame's burst or camera


@dataclass(frozen=True)
class CropSessions:
    """Inference sessions of the trained detector and of a crop encoder."""

    detector: Session
    encoder: Session

    def detect_proposals(
        self, frame: LoadedFrame, settings: DetectorSettings, token_detector: Session | None = None
    ) -> list[Proposal]:
        """Return the whole frame's proposals, highest logit first."""
        proposer = BoxProposer(self.detector, token_detector, settings, "fp32", tile="never")
        return proposer.propose_boxes([frame]).get(0, [])

    def embed_box(self, frame: LoadedFrame, box: Box | None) -> Floats:
        """Return the embedding (d,) of `box`, or of the frame as a close-up if it is None."""
        (pixels,) = frame.crop_boxes([box], _CROP_SIZE)
        embedding: Floats = self.encoder.run({"pixels": pixels[None]})[0][0]
        return embedding


def embed_trap_crops(sessions: CropSessions, frames: Sequence[LabelledFrame]) -> list[EmbeddedCrop]:
    """Return the top proposal of each category, and of the background, in a sample of `frames`."""
    animals = [frame for frame in frames if frame.label != BLANK_LABEL]
    blanks = [frame for frame in frames if frame.label == BLANK_LABEL]
    sample = sample_across_groups(animals, _MAX_TRAP_ANIMAL_FRAMES)
    sample += sample_across_groups(blanks, _MAX_TRAP_BLANK_FRAMES)
    return _map_frames(partial(_embed_proposals, sessions, is_trap=True), sample)


def embed_general_crops(
    sessions: CropSessions, frames: Sequence[LabelledFrame], fraction: float = 1
) -> list[EmbeddedCrop]:
    """Return the top proposals in a stratified sample of general photos, after degrading them.

    Args:
        fraction: scales the sample size of every category.
    """
    frames_by_category = defaultdict[str, list[LabelledFrame]](list)
    for index in np.random.default_rng(0).permutation(len(frames)).tolist():
        largest = max(
            frames[index].subjects,
            key=lambda subject: math.prod(subject.box[2:]) if subject.box else 1,
            default=None,
        )
        frames_by_category[largest.category if largest else "scene"].append(frames[index])
    sample = [
        frame
        for category, max_count in _MAX_GENERAL_PHOTOS.items()
        for frame in frames_by_category[category][: int(fraction * max_count)]
    ]
    return _map_frames(partial(_embed_proposals, sessions, is_trap=False), sample)


def embed_partial_subjects(
    sessions: CropSessions, frames: Sequence[LabelledFrame]
) -> list[EmbeddedCrop]:
    """Return motion-blurred crops of parts of large subjects, biased towards their lower part.

    A camera trap near the ground often sees only legs or wheels.
    """

    def find_large_boxes(category: Category, frame: LabelledFrame) -> list[Box]:
        boxes = (subject.box for subject in frame.subjects if subject.category == category)
        return [box for box in boxes if box and box[2] * box[3] > _MIN_PARTIAL_SUBJECT_AREA]

    def embed_part(
        category: Category, frame: LabelledFrame, rng: np.random.Generator
    ) -> list[EmbeddedCrop]:
        left, top, width, height = find_large_boxes(category, frame)[0]
        width_fraction, height_fraction = rng.uniform(0.35, 0.8, 2).tolist()
        top_offset = (1 - height_fraction) * rng.random() ** 0.4
        left_offset = (1 - width_fraction) * rng.random()
        box = (
            left + left_offset * width,
            top + top_offset * height,
            width_fraction * width,
            height_fraction * height,
        )
        image = Image.fromarray(create_frame(frame.path).crop_box(box, _CROP_SIZE))
        blurred = image.filter(ImageFilter.BoxBlur((6 * rng.random() ** 2, 0)))
        loaded = LoadedFrame(create_frame(degrade_image(rng, blurred, greyscale_rate=0.4)))
        embedding = sessions.embed_box(loaded, None)
        return [EmbeddedCrop(embedding, CATEGORIES.index(category), category, frame.group)]

    crops = []
    for category in CATEGORIES:
        eligible = [frame for frame in frames if find_large_boxes(category, frame)]
        crops += _map_frames(
            partial(embed_part, category), eligible[:_MAX_PARTIAL_SUBJECTS_PER_CATEGORY]
        )
    return crops


def embed_close_ups(sessions: CropSessions, classes: PathsByClass) -> list[EmbeddedCrop]:
    """Return close-ups as animal crops, 60% of them degraded to resemble a camera trap's."""

    def embed_close_up(frame: LabelledFrame, rng: np.random.Generator) -> list[EmbeddedCrop]:
        image = Image.fromarray(load_photo(frame.path, _CROP_SIZE))
        if rng.random() < 0.6:
            image = degrade_image(rng, image.reduce(int(rng.integers(2, 7))), greyscale_rate=0.7)
        loaded = LoadedFrame(create_frame(image))
        embedding = sessions.embed_box(loaded, None)
        return [EmbeddedCrop(embedding, ANIMAL, frame.label, frame.group)]

    frames = [
        LabelledFrame(path, label, group=path, subjects=())
        for label, paths in classes.items()
        for path in paths
    ]
    return _map_frames(embed_close_up, frames)


def _map_frames(
    embed_frame: Callable[[LabelledFrame, np.random.Generator], list[EmbeddedCrop]],
    frames: Sequence[LabelledFrame],
) -> list[EmbeddedCrop]:
    """Concatenate the crops of all readable frames. Each frame's index seeds its generator."""
    indices_by_path = {frame.path: index for index, frame in enumerate(frames)}

    def embed_path(path: str) -> list[EmbeddedCrop]:
        index = indices_by_path[path]
        return embed_frame(frames[index], np.random.default_rng(index))

    results = map_photos({"": list(indices_by_path)}, embed_path, "Embedding", True)
    return [crop for _, crops in results for crop in crops]


def _embed_proposals(
    sessions: CropSessions, frame: LabelledFrame, rng: np.random.Generator, *, is_trap: bool
) -> list[EmbeddedCrop]:
    """Return the frame's top proposal of each true category, and its top false positive."""
    loaded = LoadedFrame(create_frame(frame.path))
    image = loaded.resize_image(loaded.decode_image(DETECTOR_INPUT_SIZE[0]))
    if not is_trap:
        image = degrade_image(rng, image, greyscale_rate=0.6)
    boxes_by_category: dict[int, Box] = {}
    loaded = LoadedFrame(create_frame(image))
    proposals = sessions.detect_proposals(loaded, _MINING_SETTINGS)
    for logit, _, box in proposals[:_MAX_PROPOSALS_PER_FRAME]:
        if (category := _match_proposal(frame, logit, box, is_trap=is_trap)) is not None:
            boxes_by_category.setdefault(category, box)
    return [
        EmbeddedCrop(sessions.embed_box(loaded, box), category, frame.label, frame.group)
        for category, box in boxes_by_category.items()
    ]


def _match_proposal(frame: LabelledFrame, logit: float, box: Box, *, is_trap: bool) -> int | None:
    """Return a proposal's true category, BACKGROUND_CATEGORY, or None if it is ambiguous."""
    if not frame.subjects:
        if frame.label == BLANK_LABEL:
            return BACKGROUND_CATEGORY
        is_subject = logit > _PSEUDO_LABEL_LOGIT_THRESHOLD
        return CATEGORIES.index(get_category(frame.label)) if is_subject else None
    ious = [compute_box_iou(box, subject.box or box) for subject in frame.subjects]
    if max(ious) > _MATCH_IOU_THRESHOLD:
        category = int(get_box_categories(frame)[np.argmax(ious)])
        return None if category == IGNORED_CATEGORY else category
    # General photos and model-labelled frames often have subjects without a box.
    is_exhaustive = is_trap and frame.subjects[0].confidence == 1
    return BACKGROUND_CATEGORY if is_exhaustive and not any(ious) else None
