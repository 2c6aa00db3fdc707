"""Copy-paste augmentation, which adds small, faint and crowded animals to a training view."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from fieldshot.calib.evaluation.camera_traps import BLANK_LABEL, LabelledFrame
from fieldshot.runtime.base.arrays import EPSILON, Floats
from fieldshot.runtime.detection.boxes import compute_areas, compute_intersections
from fieldshot.runtime.detection.decoding import DETECTOR_INPUT_SIZE
from fieldshot.runtime.detection.detections import ANIMAL
from fieldshot.train.detector.data.annotated import (
    AnnotatedImage,
    load_annotated_image,
    mirror_view,
)

# How a patch ends: at the animal's outline, fading into the view, or as a plain rectangle.
Edge = Literal["outline", "faded", "straight"]
_EDGES: tuple[Edge, ...] = ("outline", "faded", "straight")

_SINGLE_RATE = 0.2
_CROWD_RATE = 0.12
_BACKGROUND_RATE = 0.25
_MAX_CROWD_SIZE = 10
_MAX_COLONY_SIZE = 45
_MIN_SOURCE_SIDE_FRACTION = 0.1
_MIN_SOURCE_CONFIDENCE = 0.6
# The fraction of either box that a pasted animal may share with another subject.
_MAX_OVERLAP = 0.3


class AnimalPaster:
    """Pastes animals from boxed frames and from cut-outs, and patches of blank frames."""

    def __init__(self, datasets: Sequence[Sequence[LabelledFrame]], cutouts: Sequence[str]) -> None:
        """Collect the sources. `cutouts` are paths of animals on a transparent background."""
        self._cutouts = cutouts
        sources = ([frame for frame in frames if _is_paste_source(frame)] for frames in datasets)
        self._animal_datasets = [frames for frames in sources if frames]
        self._blank_frames = [
            frame for frames in datasets for frame in frames if frame.label == BLANK_LABEL
        ]

    def paste_random_patches(
        self, rng: np.random.Generator, view: AnnotatedImage
    ) -> AnnotatedImage:
        """Sometimes paste one animal or a crowd into the view's image, and add their boxes."""
        edge = _EDGES[rng.choice(3, p=[0.5, 0.3, 0.2] if self._cutouts else [0, 0.6, 0.4])]
        # Background is pasted as often as animals, so that a seam carries no information.
        if self._blank_frames and rng.random() < _BACKGROUND_RATE:
            source = load_annotated_image(self._blank_frames[rng.integers(len(self._blank_frames))])
            for _ in range(rng.integers(1, 4)):
                corner = rng.uniform(0, 0.5, 2) * source.image.size
                box = np.append(corner, corner + rng.uniform(40, 140, 2))
                _paste_patch(
                    rng, view, *_cut_patch(rng, source, box, edge), _sample_side(rng, 20, 130)
                )
        draw = rng.random()
        if not self._animal_datasets or draw > _SINGLE_RATE + _CROWD_RATE:
            return view
        if draw < _CROWD_RATE:
            side = _sample_side(rng, 16, 80)
            return self._paste_animals(
                rng, view, edge, int(rng.integers(3, _MAX_CROWD_SIZE + 1)), side
            )
        return self._paste_animals(rng, view, edge, 1, _sample_side(rng, 18, 150))

    def compose_photo(self, rng: np.random.Generator, *, is_colony: bool) -> Image.Image | None:
        """Return a blank frame with many small animals or one large one; None without sources."""
        if not (self._blank_frames and self._animal_datasets):
            return None
        view = load_annotated_image(self._blank_frames[rng.integers(len(self._blank_frames))])
        # Water, mud and sky have almost no texture.
        reduction = int(rng.choice([1, 1, 8, 64] if is_colony else [8, 64, 256]))
        view = replace(view, image=view.image.reduce(reduction).resize(DETECTOR_INPUT_SIZE))
        edge = _EDGES[rng.integers(0 if self._cutouts else 1, 3)]
        if is_colony:
            count, side = int(rng.integers(4, _MAX_COLONY_SIZE)), _sample_side(rng, 12, 45)
            return self._paste_animals(rng, view, edge, count, side).image
        patch, _ = self._sample_animal(rng, "outline" if self._cutouts else "faded")
        size = (np.multiply(DETECTOR_INPUT_SIZE, rng.uniform(0.6, 0.95))).astype(int)
        patch = ImageOps.contain(patch, tuple(size.tolist()))
        corner = np.subtract(DETECTOR_INPUT_SIZE, patch.size) // 2
        view.image.paste(patch, tuple(corner.tolist()), patch)
        return view.image

    def _paste_animals(
        self, rng: np.random.Generator, view: AnnotatedImage, edge: Edge, count: int, side: float
    ) -> AnnotatedImage:
        """Paste up to `count` animals, each about `side` pixels long."""
        for index in range(count):
            if index == 0 or rng.random() < 0.5:
                patch, patch_box = self._sample_animal(rng, edge)
            pasted_box = _paste_patch(rng, view, patch, patch_box, side * rng.lognormal(0, 0.3))
            if pasted_box is not None:
                view = view.add_box(pasted_box, ANIMAL)
        return view

    def _sample_animal(self, rng: np.random.Generator, edge: Edge) -> tuple[Image.Image, Floats]:
        if edge == "outline":
            with Image.open(self._cutouts[int(rng.integers(len(self._cutouts)))]) as cutout:
                return cutout.convert("RGBA"), np.array([0.0, 0, *cutout.size])
        frames = self._animal_datasets[rng.integers(len(self._animal_datasets))]
        source = load_annotated_image(frames[rng.integers(len(frames))])
        return _cut_patch(rng, source, source.boxes[0], edge)


def _is_paste_source(frame: LabelledFrame) -> bool:
    """Return whether `frame` has one animal, large and certain, and no other likely subject."""
    if not frame.subjects or any(subject.confidence > 0.1 for subject in frame.subjects[1:]):
        return False
    subject = frame.subjects[0]
    return (
        subject.category == "animal"
        and subject.confidence >= _MIN_SOURCE_CONFIDENCE
        and subject.box is not None
        and min(subject.box[2:]) >= _MIN_SOURCE_SIDE_FRACTION
    )


def _sample_side(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _cut_patch(
    rng: np.random.Generator, source: AnnotatedImage, box: Floats, edge: Edge
) -> tuple[Image.Image, Floats]:
    """Return an RGBA patch of `box` (4,) with a margin, and that box in the patch."""
    margins = np.tile(box[2:] - box[:2], 2) * (
        rng.uniform(0, 0.3, 4) if edge == "straight" else 0.15
    )
    padded = np.clip(box + margins * [-1, -1, 1, 1], 0, 2 * source.image.size).round()
    patch = source.image.crop(tuple(padded.tolist())).convert("RGBA")
    if edge != "straight":
        falloff = np.abs(np.linspace(-1, 1, 32)) ** 3
        alpha = np.clip(2.2 * (1 - (falloff + falloff[:, None])), 0, 1)
        patch.putalpha(Image.fromarray((255 * alpha).astype(np.uint8)).resize(patch.size))
    return patch, box - np.tile(padded[:2], 2)


def _paste_patch(
    rng: np.random.Generator,
    view: AnnotatedImage,
    patch: Image.Image,
    patch_box: Floats,
    side: float,
) -> Floats | None:
    """Blend the RGBA `patch` into the view's image in place, with `patch_box` `side` pixels long.

    Return that box (4,) in the view, or None without pasting if it would cover another subject.
    """
    if rng.random() < 0.5:
        mirrored = mirror_view(AnnotatedImage(patch, patch_box[None], np.array([ANIMAL]), False))
        patch, patch_box = mirrored.image, mirrored.boxes[0]
    scale = side / (patch_box[2:] - patch_box[:2]).max()
    width, height = np.maximum(scale * np.array(patch.size), 4).astype(int).tolist()
    corner = (rng.random(2) * view.image.size - [width / 2, height / 2]).round()
    box: Floats = patch_box * scale + np.tile(corner, 2)
    min_areas = np.minimum(compute_areas(view.boxes), compute_areas(box[None]))
    if (compute_intersections(box[None], view.boxes)[0] > _MAX_OVERLAP * min_areas).any():
        return None
    patch = patch.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=2)
    mask = patch.getchannel("A")
    left, top = corner.astype(int).tolist()
    if mask.getextrema()[0] != 255:
        mask = mask.filter(ImageFilter.BoxBlur(0.5))
        region = np.clip([left, top, left + width, top + height], 0, 2 * view.image.size)
        patch = _match_colours(rng, patch, view.image.crop(tuple(region.tolist())))
    view.image.paste(patch.convert("RGB"), (left, top), mask)
    return box


def _match_colours(
    rng: np.random.Generator, patch: Image.Image, background: Image.Image
) -> Image.Image:
    """Return `patch` with less contrast and nearly the colour of `background`, as camouflage."""
    pixels, alpha = np.split(np.asarray(patch, np.float32), [3], axis=2)
    background_colour = np.asarray(background, np.float32).mean(axis=(0, 1))
    if np.ptp(background_colour) < 4 or rng.random() < 0.3:
        pixels = pixels.mean(axis=2, keepdims=True)
    mean = (pixels * alpha).sum(axis=(0, 1)) / (alpha.sum() + EPSILON)
    target_mean = mean + rng.uniform(0.3, 1) * (background_colour - mean)
    pixels = target_mean + rng.uniform(0.5, 1) * (pixels - mean)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
