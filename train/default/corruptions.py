"""Image corruptions and synthetic figures, which expose calibration to hard and narrow domains."""

import io
import random
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from fieldshot.runtime.base.arrays import Pixels


def simulate_night(pixels: Pixels) -> bytes:
    """Return the image as a darkened greyscale JPEG at a third of the resolution."""
    grey = Image.fromarray(pixels).convert("L").reduce(3)
    return _encode_jpeg(ImageEnhance.Brightness(grey).enhance(0.7))


def simulate_distance(pixels: Pixels, background: Pixels) -> bytes:
    """Return a JPEG of the image at half size on `background`, at a position seeded by `pixels`."""
    frame, subject = Image.fromarray(background), Image.fromarray(pixels).reduce(2)
    rng = random.Random(pixels.tobytes())
    frame.paste(subject, (rng.randrange(subject.width), rng.randrange(subject.height)))
    return _encode_jpeg(frame)


def extract_outline(pixels: Pixels) -> bytes:
    """Return a small JPEG of the image's edges, black on white. All such images embed similarly."""
    grey = Image.fromarray(pixels).convert("L").reduce(3).filter(ImageFilter.GaussianBlur(1))
    edges = np.asarray(grey.filter(ImageFilter.FIND_EDGES))[1:-1, 1:-1]
    outline = Image.fromarray(edges <= np.quantile(edges, 0.88)).convert("L")
    return _encode_jpeg(ImageOps.expand(outline, outline.width // 5, 255))


def draw_stroke_figure(label: str, path: str, jitter: float) -> bytes:
    """Return a JPEG of a few Bézier strokes. Such figures embed similarly, but stay separable.

    Args:
        label: seeds the strokes, so that they are the same for a whole class.
        path: its file name seeds this sample's distortion. The file is not read.
        jitter: the standard deviation of the control points, in half widths of the image.
    """
    class_rng = np.random.default_rng(list(label.encode()))
    sample_rng = np.random.default_rng(list((Path(path).name + label).encode()))
    strokes = class_rng.uniform(-0.7, 0.7, (class_rng.integers(2, 6), 3, 2))
    strokes = strokes + sample_rng.normal(0, jitter, strokes.shape)
    distortion = np.eye(2) + sample_rng.normal(0, 0.1, (2, 2))
    strokes = strokes @ distortion + sample_rng.normal(0, 0.08, 2)
    position = np.linspace(0, 1, 20)[:, None]
    bezier_basis = np.hstack([(1 - position) ** 2, 2 * position * (1 - position), position**2])
    image = Image.new("L", (128, 128), 255)
    for points in 64 + 64 * (bezier_basis @ strokes):
        line_width = int(sample_rng.integers(2, 5))
        ImageDraw.Draw(image).line(points.ravel().tolist(), 0, line_width, "curve")
    return _encode_jpeg(image)


def _encode_jpeg(image: Image.Image) -> bytes:
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=80)
    return stream.getvalue()
