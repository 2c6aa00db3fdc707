"""Labelled frames as images with boxes in pixels, which the training views are cut from."""

import io
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from PIL import Image, ImageOps

from fieldshot.calib.evaluation.camera_traps import BLANK_LABEL, LabelledFrame
from fieldshot.runtime.base.arrays import Floats, Indices
from fieldshot.runtime.detection.detections import CATEGORIES
from fieldshot.runtime.media.exposure import normalize_exposure
from fieldshot.runtime.media.frame import LoadedFrame
from fieldshot.runtime.media.inputs import create_frame

# The category of a box that the teacher is unsure of. It is neither a subject nor background.
IGNORED_CATEGORY = len(CATEGORIES)

_MAX_IMAGE_SIDE_PIXELS = 1024
_MIN_BOX_CONFIDENCE = 0.5


@dataclass(frozen=True)
class AnnotatedImage:
    """An exposure-normalized image with its ground-truth boxes."""

    image: Image.Image
    boxes: Floats  # (subjects, 4): left, top, right and bottom, in pixels
    categories: Indices  # (subjects,): indices into CATEGORIES, or IGNORED_CATEGORY
    has_unboxed_subject: bool  # the frame is labelled as non-empty, but has no boxes

    def add_box(self, box: Floats, category: int) -> "AnnotatedImage":
        """Return a copy with one more box (4,), which shares the image."""
        boxes, categories = np.vstack([self.boxes, box]), np.append(self.categories, category)
        return replace(self, boxes=boxes, categories=categories)


def mirror_view(view: AnnotatedImage) -> AnnotatedImage:
    """Return `view` flipped from left to right."""
    width = view.image.width
    boxes = view.boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [width, 0, width, 0]
    return replace(view, image=ImageOps.mirror(view.image), boxes=boxes)


def get_box_categories(frame: LabelledFrame) -> Indices:
    """Return the (subjects,) category indices, with IGNORED_CATEGORY for uncertain boxes."""
    return np.array(
        [
            CATEGORIES.index(subject.category)
            if subject.confidence >= _MIN_BOX_CONFIDENCE
            else IGNORED_CATEGORY
            for subject in frame.subjects
        ],
        int,
    )


def load_annotated_image(frame: LabelledFrame) -> AnnotatedImage:
    """Return `frame` downscaled and normalized, with its boxes."""
    image = Image.open(io.BytesIO(_encode_normalized_image(frame.path)))
    boxes = np.reshape([subject.box for subject in frame.subjects], (-1, 4)) * (2 * image.size)
    boxes[:, 2:] += boxes[:, :2]
    has_unboxed_subject = frame.label != BLANK_LABEL and not frame.subjects
    return AnnotatedImage(image, boxes, get_box_categories(frame), has_unboxed_subject)


@cache
def _encode_normalized_image(path: str) -> bytes:
    """Return the image as JPEG, because ten thousand decoded images would not fit in memory."""
    loaded = LoadedFrame(create_frame(path))
    width, height = loaded.decode_image(_MAX_IMAGE_SIDE_PIXELS // 2)
    scale = min(_MAX_IMAGE_SIDE_PIXELS / max(width, height), 1)
    resized = loaded.resize_image((round(scale * width), round(scale * height)))
    stream = io.BytesIO()
    normalize_exposure(resized).save(stream, "JPEG", quality=92)
    return stream.getvalue()
