"""Option decorators that several commands share, each named after its option."""

import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from fieldshot.runtime.base.defaults import (
    DATASET_PRESETS,
    DEVICES,
    EFFORTS,
    EVENT_MINUTES,
    EXAMPLES_PER_CLASS,
    FIND_MODES,
    FPS,
    KEYWORD_ROOT,
    MIN_DETECTION,
    MIN_KNOWN,
    SMOOTH_SECONDS,
    TOP_K,
)

PATH = click.Path(path_type=Path, readable=False)

support = click.option(
    "--support",
    type=PATH,
    required=True,
    help="A directory with one subdirectory of photos per class, or a file from `enroll`.",
)
project = click.option(
    "--project", type=PATH, required=True, metavar="FILE", help="A file from `classify --project`."
)
model = click.option(
    "--model",
    type=PATH,
    metavar="BUNDLE",
    help="A bundle directory from `export`, to use instead of the default model.",
)
device = click.option(
    "--device",
    type=click.Choice(DEVICES),
    default="auto",
    help="auto selects the fastest device that works. An explicit device never falls back.",
)
effort = click.option(
    "--effort",
    type=click.Choice(EFFORTS),
    default="normal",
    help="best refines uncertain photos with a larger model: slower, and a 350 MB download.",
)
project_effort = click.option(
    "--effort", type=click.Choice(EFFORTS), help="As for `classify`. A project remembers it."
)
no_cache = click.option("--no-cache", is_flag=True, help="Do not use the embedding cache.")
overwrite = click.option("--overwrite", is_flag=True, help="Replace --out if it exists.")
data = click.option(
    "--data",
    type=PATH,
    required=True,
    help="A directory with one subdirectory of photos per class.",
)
checkpoint = click.option(
    "--checkpoint", type=PATH, metavar="RUN", help="A run directory from `train`."
)
preset = click.option(
    "--preset",
    type=click.Choice(DATASET_PRESETS),
    help="--data is this benchmark: use its standard split and, in training, the papers' settings.",
)
glove = click.option(
    "--glove",
    metavar="NAME|FILE",
    help="Word vectors: a text file, or gensim's glove-wiki-gigaword-300.",
)
wordnet = click.option(
    "--wordnet", metavar="DIR|nltk", help="WordNet's directory, or nltk to download it."
)
meanings = click.option(
    "--meanings", type=PATH, help="A CSV file with columns class and meaning, to override names."
)
other = click.option(
    "--other",
    type=PATH,
    metavar="DIR",
    multiple=True,
    callback=lambda _context, _parameter, paths: paths or None,
    help="Photos of none of the classes, such as empty frames or common species. May be repeated.",
)
top_k = click.option(
    "--top-k", type=click.IntRange(min=1), default=TOP_K, help="The number of classes to rank."
)
min_known = click.option(
    "--min-known",
    type=click.FloatRange(0, 1),
    default=MIN_KNOWN,
    help='Answer "none of these" when `known` is below this. 0 always names a class.',
)
interval = click.option(
    "--interval",
    type=click.FloatRange(min=0),
    default=EVENT_MINUTES,
    metavar="MINUTES",
    help="An event ends after this long without its species.",
)
fps = click.option("--fps", default=FPS, help="Frames to classify for each second of video.")
smooth = click.option(
    "--smooth", default=SMOOTH_SECONDS, help="Seconds over which a video's scores are averaged."
)
find = click.option(
    "--find",
    type=click.Choice(FIND_MODES),
    default="auto",
    help="When to run the animal detector. auto runs it unless the photo is a close-up.",
)
each_animal = click.option(
    "--each-animal/--main-animal",
    default=False,
    help="Give every animal a row, or only a photo's main animal.",
)
min_detection = click.option(
    "--min-detection",
    type=click.FloatRange(0, 1),
    default=MIN_DETECTION,
    help="The minimum confidence of a detection. With a lower value, fewer frames are empty.",
)
keyword_root = click.option(
    "--keyword-root",
    default=KEYWORD_ROOT,
    metavar="NAME",
    help="The hierarchical keyword that the species are under.",
)
species_columns = click.option(
    "--species-column",
    "species_columns",
    multiple=True,
    metavar="NAME",
    help="A table's column of species, or of one species' counts. May be repeated.",
)


def labels(command: Callable[..., None]) -> Callable[..., None]:
    """Add --labels and its options to `command`, which gets one `labels`: a LabelSource or None."""

    @click.option(
        "--labels",
        metavar="FILE|keywords",
        help="Take the classes of the photos in --support from a file that `label` reads, or from "
        "their keywords.",
    )
    @keyword_root
    @species_columns
    @click.option(
        "--examples-per-class",
        type=click.IntRange(min=1),
        default=EXAMPLES_PER_CLASS,
        help="The maximum number of labelled photos that --labels chooses for a class.",
    )
    @wraps(command)
    def run_command(labels: str | None, **kwargs: Any) -> None:
        names = ("keyword_root", "species_columns", "examples_per_class")
        settings = {name: kwargs.pop(name) for name in names}
        if labels is None:
            sources = map(click.get_current_context().get_parameter_source, names)
            if any(source != click.core.ParameterSource.DEFAULT for source in sources):
                raise click.UsageError(
                    "--keyword-root, --species-column and --examples-per-class need --labels."
                )
            return command(labels=None, **kwargs)
        from fieldshot.importers.sources import LabelSource

        return command(labels=LabelSource(labels, **settings), **kwargs)

    return run_command


def configure_stdout_for_csv() -> None:
    """Switch standard output to UTF-8 without newline translation, as spreadsheets expect."""
    sys.stdout.reconfigure(encoding="utf-8", newline="")  # type: ignore[union-attr]
