"""Fitting of the scene classifier, which separates wide scenes from close-ups by a thumbnail."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from PIL import Image

from fieldshot.calib.evaluation.camera_traps import LabelledFrame
from fieldshot.export.default import mobilenet
from fieldshot.export.default.detector import build_scene_classifier_graph
from fieldshot.export.graph import Weights
from fieldshot.runtime.backends.onnx_runtime import OnnxSession
from fieldshot.runtime.base.arrays import Floats
from fieldshot.runtime.base.errors import PhotoError
from fieldshot.runtime.base.workers import map_ordered
from fieldshot.runtime.detection.decoding import SCENE_CLASSIFIER_INPUT_SIZE
from fieldshot.runtime.media.frame import LoadedFrame
from fieldshot.runtime.media.inputs import create_frame
from fieldshot.runtime.types import Box
from fieldshot.train.detector.data.pasting import AnimalPaster
from fieldshot.train.detector.data.views import degrade_image
from fieldshot.train.detector.linear import fit_logistic_regression

# The longest side of any animal's box, as a fraction of the photo. Photos in between are unused.
_MIN_CLOSE_UP_BOX_SIDE = 0.7
_MAX_SCENE_BOX_SIDE = 0.35
# Each camera trap data set gives this many scenes, with repeats if it is small, and this many
# tight crops of its animals, which are close-ups.
_SCENES_PER_TRAP_DATASET = 1000
_CROPS_PER_TRAP_DATASET = 120
_MAX_GENERAL_PHOTOS = 3500
# Colonies are scenes. Each is paired with a close-up, so that a plain background shows neither.
_COMPOSED_PAIR_COUNT = 600
_L2_PENALTY = 50.0

# Returns one training image, or None if it cannot.
_ImageSource = Callable[[np.random.Generator], Image.Image | None]


def fit_scene_classifier(
    mobilenet_weights: Weights,
    trap_datasets: Sequence[Sequence[LabelledFrame]],
    general_frames: Sequence[LabelledFrame],
    close_up_paths: Sequence[str],
    paster: AnimalPaster,
) -> Weights:
    """Return the "weight" and "bias" of a linear probe whose logit is positive for a scene.

    Args:
        mobilenet_weights: with batch norms folded in.
        close_up_paths: close-ups of any subject, so that unfamiliar photos default to close-up.
        paster: composes colonies and close-ups.
    """
    width = mobilenet.FEATURE_WIDTH
    # With an identity probe, the graph returns the features.
    graph = build_scene_classifier_graph(mobilenet_weights, np.eye(width), np.zeros(width))
    session, rng = OnnxSession(graph), np.random.default_rng(0)
    examples: list[tuple[_ImageSource, bool]] = [
        (partial(paster.compose_photo, is_colony=is_colony), is_colony)
        for is_colony in (True, False) * _COMPOSED_PAIR_COUNT
    ]
    examples += [(partial(_load_image, path, None), False) for path in close_up_paths]
    for frames in trap_datasets:
        indices = np.resize(rng.permutation(len(frames)), _SCENES_PER_TRAP_DATASET).tolist()
        examples += [(partial(_load_image, frames[index].path, None), True) for index in indices]
        boxed = [frames[index] for index in indices if frames[index].subjects]
        examples += [
            (partial(_load_image, frame.path, frame.subjects[0].box), False)
            for frame in boxed[:_CROPS_PER_TRAP_DATASET]
        ]
    examples += [
        (partial(_load_image, general_frames[index].path, None), is_scene)
        for index in rng.permutation(len(general_frames))[:_MAX_GENERAL_PHOTOS].tolist()
        if (is_scene := _infer_is_scene(general_frames[index])) is not None
    ]

    def extract_features(index: int) -> Floats | None:
        rng = np.random.default_rng(index)
        if (image := examples[index][0](rng)) is None:
            return None
        if rng.random() < 0.4:
            image = degrade_image(rng, image, greyscale_rate=0.4)
        loaded = LoadedFrame(create_frame(image))
        pixels = np.asarray(loaded.resize_image(SCENE_CLASSIFIER_INPUT_SIZE))
        features: Floats = session.run({"pixels": pixels[None]})[0][0]
        return features

    feature_rows, targets = [], []
    for index, features in enumerate(map_ordered(extract_features, range(len(examples)))):
        if features is not None:
            feature_rows.append(features)
            targets.append(examples[index][1])
    matrix = fit_logistic_regression(np.stack(feature_rows), np.array(targets, int), _L2_PENALTY)
    return {"weight": np.ascontiguousarray(matrix[:-1].T), "bias": matrix[-1]}


def _load_image(path: str, box: Box | None, _: np.random.Generator) -> Image.Image | None:
    """Return a small version of the photo at `path` or of its `box`, or None if it is damaged."""
    try:
        loaded = LoadedFrame(create_frame(path))
        if box:
            return Image.fromarray(loaded.crop_independently(box, SCENE_CLASSIFIER_INPUT_SIZE[0]))
        return loaded.resize_image(loaded.decode_image(SCENE_CLASSIFIER_INPUT_SIZE[1] * 2))
    except PhotoError:
        return None


def _infer_is_scene(frame: LabelledFrame) -> bool | None:
    """Return whether a general photo is a scene by its animals' size, or None if it is unusable."""
    animal_boxes = [
        subject.box for subject in frame.subjects if subject.box and subject.category == "animal"
    ]
    # Photos of only people or vehicles are excluded, or any cluttered room would be a scene.
    if frame.subjects and not animal_boxes:
        return None
    longest_side = max((max(box[2:]) for box in animal_boxes), default=0)
    if _MAX_SCENE_BOX_SIDE < longest_side < _MIN_CLOSE_UP_BOX_SIDE:
        return None
    return longest_side <= _MAX_SCENE_BOX_SIDE
