"""The detector's training views: random crops, augmented to resemble camera trap frames."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image, ImageFilter

from fieldshot.calib.evaluation.camera_traps import LabelledFrame
from fieldshot.runtime.detection.detections import ANIMAL
from fieldshot.train.detector.data.annotated import (
    AnnotatedImage,
    load_annotated_image,
    mirror_view,
)
from fieldshot.train.detector.data.pasting import AnimalPaster

# The fractions of the views that come from camera traps, and from general photos of animals, of
# only people or vehicles, and of nothing.
_TRAP_FRACTION = 0.62
_GENERAL_FRACTIONS = (0.2, 0.11, 0.07)
# Views of subjects smaller than this fraction of the frame are often magnified, as tiles are.
_SMALL_SUBJECT_FRACTION = 0.07


class ViewSampler:
    """Samples augmented views of camera trap frames and of general photos."""

    def __init__(
        self,
        trap_datasets: Sequence[Sequence[LabelledFrame]],
        general_frames: Sequence[LabelledFrame],
        cutouts: Sequence[str] = (),
    ) -> None:
        """`cutouts` are paths of animals on a transparent background, for pasting."""
        animal_photos, other_subject_photos, empty_photos = [], [], []
        for frame in general_frames:
            if any(subject.category == "animal" for subject in frame.subjects):
                animal_photos.append(frame)
            elif frame.subjects:
                other_subject_photos.append(frame)
            else:
                empty_photos.append(frame)
        self._pools = [*trap_datasets, animal_photos, other_subject_photos, empty_photos]
        self._trap_pool_count = len(trap_datasets)
        trap_weights = np.sqrt([len(frames) for frames in trap_datasets])
        trap_weights *= _TRAP_FRACTION / trap_weights.sum()
        weights = np.array([*trap_weights, *_GENERAL_FRACTIONS])
        weights *= [len(pool) > 0 for pool in self._pools]
        self._pool_probabilities = weights / weights.sum()
        self._paster = AnimalPaster(self._pools, cutouts)

    def sample_view(
        self, rng: np.random.Generator, size: tuple[int, int], frame_width: int
    ) -> AnnotatedImage:
        """Return a random crop of `size` (width, height), with copy-paste, flip and degradation.

        Args:
            frame_width: the width in pixels at which the network sees a whole frame.
        """
        pool_index = rng.choice(len(self._pools), p=self._pool_probabilities)
        pool = self._pools[pool_index]
        source = load_annotated_image(pool[int(rng.integers(len(pool)))])
        is_trap = bool(pool_index < self._trap_pool_count)
        scale = frame_width / max(source.image.size) * _sample_zoom(rng, source, is_trap)
        view = _crop_view(rng, source, size, scale)
        if not view.has_unboxed_subject and (is_trap or not len(source.boxes)):
            view = self._paster.paste_random_patches(rng, view)
        if rng.random() < 0.5:
            view = mirror_view(view)
        greyscale_rate = 0.3 if is_trap else 0.55
        return replace(view, image=degrade_image(rng, view.image, greyscale_rate))


def degrade_image(
    rng: np.random.Generator, image: Image.Image, greyscale_rate: float
) -> Image.Image:
    """Return `image` with random gamma, contrast and colour cast, and sometimes blurred.

    Args:
        greyscale_rate: the probability of conversion to greyscale, which simulates infrared.
    """
    is_greyscale = rng.random() < greyscale_rate
    if is_greyscale:
        # Foliage is bright in infrared, so the channel weights are random.
        image = image.convert("L", (*rng.dirichlet([2, 3, 1]), 0)).convert("RGB")
    if rng.random() < 0.25:
        image = image.filter(ImageFilter.BoxBlur(rng.uniform(0.3, 1.5, 2).tolist()))
    log_gamma = rng.normal(0, 0.25)
    colour_cast = rng.normal(0, 0.08, (3, 1))
    if is_greyscale:
        colour_cast = np.zeros_like(colour_cast)
    gammas = np.exp(log_gamma + colour_cast)
    contrast = rng.uniform(0.5, 1.15)
    levels = np.linspace(0, 1, 256) ** gammas * contrast + rng.random() * (1 - contrast)
    return image.point(np.rint(255 * levels.clip(0, 1)).astype(int).ravel().tolist())


def _sample_zoom(rng: np.random.Generator, source: AnnotatedImage, is_trap: bool) -> float:
    """Return the magnification of a view, relative to that of a whole frame."""
    sides = (source.boxes[:, 2:] - source.boxes[:, :2]).max(axis=1) / max(source.image.size)
    has_small_subjects = len(sides) > 0 and np.median(sides) < _SMALL_SUBJECT_FRACTION
    if rng.random() < (0.65 if has_small_subjects else 0.03 if len(sides) else 0.2):
        return rng.uniform(1.5, 3.2)
    return rng.uniform(0.6, 1.35) if is_trap else rng.uniform(0.4, 0.85)


def _crop_view(
    rng: np.random.Generator, source: AnnotatedImage, size: tuple[int, int], scale: float
) -> AnnotatedImage:
    """Return a random crop, usually around a subject, or the whole image if that has no box."""
    image_size = np.array(source.image.size, float)
    # A wide frame is stretched vertically to the network's aspect ratio.
    scales = scale * np.exp(rng.normal([0, 0.08], 0.11))
    extent = image_size if source.has_unboxed_subject else np.minimum(size / scales, image_size)
    corner = rng.random(2) * (image_size - extent)
    if len(source.boxes) and rng.random() < 0.7:
        is_animal = source.categories == ANIMAL
        candidates = source.boxes[is_animal] if is_animal.any() else source.boxes
        centre = candidates[rng.integers(len(candidates))].reshape(2, 2).mean(axis=0)
        corner = np.clip(centre - rng.uniform(0.05, 0.95, 2) * extent, 0, image_size - extent)
    left, top, right, bottom = np.append(corner, np.minimum(corner + extent, image_size)).tolist()
    image = source.image.resize(size, Image.Resampling.BILINEAR, (left, top, right, bottom))
    boxes = (source.boxes - np.tile(corner, 2)) * np.tile(size / extent, 2)
    return replace(source, image=image, boxes=boxes)
