"""Synthetic images of invented bird species: sample input that needs no download or licence."""

import math
import random
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageDraw

from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import write_directory_atomically

_CANVAS_SIZE = 512
_ELLIPSE_VERTEX_COUNT = 48
_SUPPORT_IMAGES_PER_SPECIES = 3
_QUERY_IMAGES_PER_SPECIES = 2


@dataclass(frozen=True)
class Species:
    """The colours of a species, and the lengths of its body parts in canvas pixels."""

    body_colour: str
    wing_colour: str
    head_colour: str
    neck: float
    legs: float
    bill: float
    tail: float


SPECIES = {
    "Blue Longtail": Species("#3f76d8", "#1b2f70", "#8fc0ff", neck=25, legs=35, bill=22, tail=130),
    "Pink Wader": Species("#f5a3bb", "#e0618a", "#f5a3bb", neck=125, legs=150, bill=45, tail=20),
    "Red-capped Crow": Species("#26262b", "#4a4a55", "#d62c22", neck=35, legs=55, bill=50, tail=70),
    "Yellow Duckling": Species("#f7d630", "#d99e16", "#f7d630", neck=50, legs=12, bill=30, tail=15),
}


def draw_bird(label: str, seed: int) -> Image.Image:
    """Return a 256 x 256 close-up of `SPECIES[label]`. `seed` sets pose, size and background."""
    species, rng = SPECIES[label], random.Random(f"{label}{seed}")
    image = _draw_background(rng)
    canvas = ImageDraw.Draw(image)
    scale, direction = rng.uniform(0.95, 1.3), rng.choice((-1, 1))
    origin_x, origin_y = rng.uniform(225, 285), rng.uniform(240, 285)

    def map_point(x: float, y: float) -> tuple[float, float]:
        """Map body coordinates, with x toward the bill and y downward, to the canvas."""
        return origin_x + direction * scale * x, origin_y + scale * y

    def draw_ellipse(x: float, y: float, radius_x: float, radius_y: float, colour: str) -> None:
        angles = (step * math.tau / _ELLIPSE_VERTEX_COUNT for step in range(_ELLIPSE_VERTEX_COUNT))
        vertices = [
            map_point(x + radius_x * math.cos(angle), y + radius_y * math.sin(angle))
            for angle in angles
        ]
        canvas.polygon(vertices, colour)

    for hip_x in (-15, 15):
        foot_x, foot_y = hip_x + rng.uniform(-15, 15), 45 + species.legs
        leg = [map_point(hip_x, 30), map_point(foot_x, foot_y), map_point(foot_x + 22, foot_y)]
        canvas.line(leg, "#8a4b20", width=6)
    head_x, head_y = rng.uniform(55, 80), -20 - species.neck
    tail_x = -75 - species.tail
    tail = [map_point(-50, -15), map_point(tail_x, -45), map_point(tail_x, -15), map_point(-50, 25)]
    canvas.polygon(tail, species.wing_colour)
    neck = [map_point(45, 0), map_point(head_x, head_y)]
    canvas.line(neck, species.body_colour, width=int(26 * scale))
    draw_ellipse(0, 0, 80, 50, species.body_colour)
    draw_ellipse(-15, 0, 50, 26, species.wing_colour)
    bill = [
        map_point(head_x, head_y - 12),
        map_point(head_x + 28 + species.bill, head_y + 6),
        map_point(head_x, head_y + 14),
    ]
    canvas.polygon(bill, "#f08a1d")
    draw_ellipse(head_x, head_y, 30, 28, species.head_colour)
    draw_ellipse(head_x + 10, head_y - 6, 7, 7, "white")
    draw_ellipse(head_x + 12, head_y - 6, 4, 4, "black")
    return image.reduce(2)


def draw_scene(label: str, seed: int) -> Image.Image:
    """Return a 1024 x 768 scene with a small, off-centre bird of `SPECIES[label]`."""
    rng, bird = random.Random(f"{label}{seed}"), draw_bird(label, seed)
    scene = _draw_background(rng).resize((1024, 768))
    alpha_mask = Image.radial_gradient("L").point(lambda level: 6 * (180 - level))
    scene.paste(bird, (rng.choice((30, 730)), rng.randint(300, 480)), alpha_mask.resize(bird.size))
    return scene


def write_sample_dataset(directory: Path) -> None:
    """Write three images of each species to support/<species>/, and two more to query/.

    `directory` must be empty or not exist.
    """
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise FieldshotError(f"{directory} already exists; choose another name")
    with write_directory_atomically(directory) as staging_directory:
        for label in SPECIES:
            for seed in range(_SUPPORT_IMAGES_PER_SPECIES + _QUERY_IMAGES_PER_SPECIES):
                is_support = seed < _SUPPORT_IMAGES_PER_SPECIES
                parent = staging_directory / (f"support/{label}" if is_support else "query")
                parent.mkdir(parents=True, exist_ok=True)
                file_name = f"{label.lower().replace(' ', '-')}-{seed}.jpg"
                draw_bird(label, seed).save(parent / file_name, quality=92)


def _draw_background(rng: random.Random) -> Image.Image:
    sky_colour = tuple(rng.randint(minimum, minimum + 40) for minimum in (160, 195, 215))
    image = Image.new("RGB", (_CANVAS_SIZE, _CANVAS_SIZE), sky_colour)
    canvas = ImageDraw.Draw(image)
    horizon_y = rng.randint(300, 380)
    canvas.rectangle((0, horizon_y, _CANVAS_SIZE, _CANVAS_SIZE), (rng.randint(110, 170), 170, 100))
    for _ in range(150):
        x, y = rng.randrange(_CANVAS_SIZE), rng.randint(horizon_y, _CANVAS_SIZE)
        grass_blade = (x, y, x + rng.randint(-8, 8), y - rng.randint(8, 30))
        canvas.line(grass_blade, (70, rng.randint(110, 160), 60), width=2)
    return image
