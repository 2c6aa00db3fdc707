"""Golden scenarios on close-up photos."""

from datetime import datetime
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import Image

import fieldshot
from tests.golden import inputs
from tests.golden.inputs import EASY_SPECIES, LOOKALIKE_SPECIES, copy_classes, copy_files
from tests.golden.rows import RUN_OPTIONS, Sections, create_classifier

EASY_DATASET = "photos/birds-whole"
LOOKALIKE_DATASET = "photos/birds-lookalike"


def copy_easy_support() -> str:
    """Copy three photos of each easy species, and return their directory."""
    return copy_classes(EASY_DATASET, EASY_SPECIES, range(3), "easy")


def copy_lookalike_support(shot_count: int) -> str:
    """Copy `shot_count` photos of each look-alike species, and return their directory."""
    directory = f"support-{shot_count}"
    return copy_classes(LOOKALIKE_DATASET, LOOKALIKE_SPECIES, range(shot_count), directory)


def copy_lookalike_queries(photo_count: int = 2) -> str:
    """Copy `photo_count` photos of each look-alike species and of one species not enrolled."""
    labels = [*LOOKALIKE_SPECIES, "Baird Sparrow"]
    return copy_classes(LOOKALIKE_DATASET, labels, range(10, 10 + photo_count), "query")


def run_close_ups() -> Sections:
    """Classify easy species and an unknown one, with each option that changes a row."""
    support = copy_easy_support()
    queries = copy_classes(
        EASY_DATASET, [*EASY_SPECIES, "028.Brown_Creeper"], range(10, 12), "query"
    )
    classifier = create_classifier(support)
    yield "default", classifier.classify(queries)
    yield "top_k and min_known", classifier.classify(queries, top_k=2, min_known=0)
    path = min(Path(queries).glob("*/*"))
    with Image.open(path) as image:
        yield "in memory", classifier.classify([path.read_bytes(), image, np.asarray(image)])
    for section in ("cache, first run", "cache, second run"):
        yield section, fieldshot.Classifier(support, device="cpu").classify(queries)


def run_lookalikes() -> Sections:
    """Classify look-alikes, whose queries and support photos need the high-resolution encoder."""
    queries = copy_lookalike_queries()
    for shot_count in (1, 3):
        classifier = create_classifier(copy_lookalike_support(shot_count))
        yield f"{shot_count} shot", classifier.classify(queries)
    yield "3 shot, joint", classifier.classify(queries, joint=True)


def run_other_and_one_class() -> Sections:
    """Classify with negative examples, with a single class, and with both."""
    queries = copy_lookalike_queries(1)
    negatives = copy_classes(LOOKALIKE_DATASET, ["Baird Sparrow"], range(3), "other")
    yield "other", create_classifier(copy_lookalike_support(1), other=negatives).classify(queries)
    single_class = copy_classes(LOOKALIKE_DATASET, ["Song Sparrow"], range(4), "single")
    classifier = create_classifier(single_class)
    yield "one class", classifier.classify(queries)
    yield "one class, joint", classifier.classify(queries, joint=True)
    yield "one class, other", create_classifier(single_class, other=negatives).classify(queries)


def run_file_formats() -> Sections:
    """Classify a 12 MP photo, and PNG, HEIC, AVIF, raw, rotated and damaged files."""
    source = inputs.list_files(f"{EASY_DATASET}/{EASY_SPECIES[1]}")[10]
    shared_files = [
        "cards/raw/canon_eos_6d.dng",
        "cards/raw/Nikon.nef",
        "cards/times/clock-never-set.jpg",
        "cards/times/create-date-only.jpg",
        "formats/avif/kimono.rotate90.avif",
        "formats/exif-orientation/Portrait_5.jpg",
        "formats/heic/arrow.heic",
        "formats/misc/exif_gps.jpg",
        "formats/misc/pil_sample_cmyk.jpg",
        "formats/misc/transparent.webp",
    ]
    queries = copy_files(shared_files, "query")
    inputs.write_resized(source, (4000, 3000), "query/bird-12mp.jpg", quality=90)
    inputs.write_resized(source, (400, 300), "query/bird.png")
    inputs.write_rotated(source, "query/bird-rotated.jpg")
    with Image.open(source) as image:
        pillow_heif.from_pillow(image).save("query/bird.heic", quality=-1)
    inputs.write_timestamped(source, datetime(2026, 5, 1, 6), Path("query/bird-gps.jpg"))
    Path("query/truncated.jpg").write_bytes(source.read_bytes()[:4000])
    Path("query/not-a-photo.jpg").write_text("text")
    Path("query/zero-bytes.jpg").touch()
    classifier = create_classifier(copy_easy_support())
    yield "default", classifier.classify(queries)
    yield "gps", classifier.classify(["query/exif_gps.jpg", "query/bird-gps.jpg"], gps=True)


def run_support_file() -> Sections:
    """Enroll look-alikes with a duplicate and a mislabelled photo, then use and edit the file."""
    support = copy_lookalike_support(3)
    copy_files(
        inputs.list_files(f"{LOOKALIKE_DATASET}/Warbling Vireo")[5:6], f"{support}/Song Sparrow"
    )
    duplicated = inputs.list_files(f"{LOOKALIKE_DATASET}/Vesper Sparrow")[0]
    Path(support, "Vesper Sparrow", "duplicate.jpg").write_bytes(duplicated.read_bytes())
    queries = copy_lookalike_queries(1)
    yield "review", [fieldshot.enroll(support, "birds.fieldshot", **RUN_OPTIONS).review()]
    yield "classify", create_classifier("birds.fieldshot").classify(queries)
    added = copy_classes(LOOKALIKE_DATASET, ["Baird Sparrow"], range(2), "added")
    enrollment = fieldshot.enroll(
        "birds.fieldshot", "edited.fieldshot", add=added, remove=["Song Sparrow"], **RUN_OPTIONS
    )
    yield "review, edited", [enrollment.review()]
    yield "classify, edited", create_classifier("edited.fieldshot").classify(queries)


def run_search() -> Sections:
    """Rank close-ups, frames and a damaged file by similarity to one species."""
    queries = copy_lookalike_queries()
    copy_files(inputs.list_burst("SEQ75520")[4:8], f"{queries}/frames")
    Path(queries, "damaged.jpg").write_text("text")
    sparrows = inputs.list_files(f"{LOOKALIKE_DATASET}/Song Sparrow")[:3]
    yield "close-ups", fieldshot.search(sparrows, queries, **RUN_OPTIONS)
    frames = copy_classes("traps/caltech", inputs.NIGHT_SPECIES, range(20, 23), "frames")
    raccoons = inputs.list_files("traps/caltech/raccoon")[:2]
    yield "frames", fieldshot.search(raccoons, frames, **RUN_OPTIONS)


def run_best_effort() -> Sections:
    """Classify close-ups and frames with DINOv2-base as the refinement stage."""
    classifier = create_classifier(copy_lookalike_support(1), effort="best")
    yield "close-ups", classifier.classify(copy_lookalike_queries(1))
    support = copy_classes("traps/caltech", inputs.NIGHT_SPECIES[:3], range(2), "night")
    frames = copy_classes("traps/caltech", inputs.NIGHT_SPECIES[:3], range(20, 22), "frames")
    yield "frames", create_classifier(support, effort="best").classify(frames)
