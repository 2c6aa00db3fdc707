"""The `train` command, which trains a few-shot model."""

import os
from collections.abc import Callable
from typing import Any

import click

from fieldshot.commands import options
from fieldshot.runtime.base.defaults import TRAINING_CHOICES


def _define_option(name: str, value_type: type | None, help_text: str) -> Callable[[Any], Any]:
    """Return the option for the training setting `name`. Its default, None, defers to the planner.

    With `value_type` None, the option takes one of `TRAINING_CHOICES[name]`.
    """
    flag = "--" + name.replace("_", "-")
    if value_type is bool:
        return click.option(f"{flag}/--no-{flag[2:]}", default=None, help=help_text)
    return click.option(
        flag, type=value_type or click.Choice(TRAINING_CHOICES[name]), help=help_text
    )


@click.command("train")
@click.option(
    "--data",
    type=options.PATH,
    required=True,
    help="A directory with one subdirectory of photos per class, or a project with labels.",
)
@_define_option("method", None, "dpgn and egnn are the parents of wpgn and esmc.  [default: wpgn]")
@click.option("--out", type=options.PATH, help="The run directory.  [default: runs/METHOD-N]")
@click.option("--resume", is_flag=True, help="Continue the run from its last checkpoint.")
@options.preset
@_define_option(
    "backbone", str, "convnet (default), resnet12, eca-resnet12, or a timm model's name."
)
@click.option(
    "--start-from",
    metavar="RUN|default",
    help="Use this run's backbone, or add layers to the default model.",
)
@click.option("--frozen/--fine-tune", default=None, help="[default: frozen for a timm model]")
@_define_option("steps", int, "0 writes the untrained model.  [default: 2000]")
@_define_option("seed", int, "[default: 0]")
@options.glove
@options.wordnet
@options.meanings
@click.option(
    "--validation", type=options.PATH, help="A directory of other classes to validate on."
)
@_define_option(
    "validation_share", float, "Or the fraction of classes to hold out.  [default: 0.2]"
)
@_define_option("validate_every", int, "Steps between validations.")
@_define_option("way", int, "The maximum number of classes in an episode.")
@_define_option("shot", int, "The maximum number of support photos per class.")
@_define_option("queries", int, "Queries in an episode of the full way and shot.")
@_define_option("episodes", int, "Episodes in a step, for each process.")
@_define_option("fixed_episodes", bool, "Always the full way and shot, with one query per class.")
@_define_option(
    "joint", bool, "Train the layers that `classify --joint` then runs on a whole batch."
)
@_define_option("image_size", int, "[default: 84, or 224 for a timm model]")
@_define_option("width", int, "The channels of the ConvNet's first block.  [default: 64]")
@_define_option(
    "attention", None, "ESMC's placements in the ConvNet.  [default: 4 for esmc, else none]"
)
@_define_option("layers", int, "Graph layers.  [default: 5 for wpgn, 3 for esmc]")
@_define_option("distance", None, "[default: mahalanobis]")
@_define_option("activation", None, "WPGN's activation function.  [default: frelu]")
@_define_option("words", None, "WPGN's class names; off removes the word graph.  [default: real]")
@_define_option("point_weight", float, "The point graph's weight in WPGN's loss.  [default: 0.9]")
@_define_option("metric_start", bool, "Give ESMC's edges the metric as evidence.  [default: on]")
@_define_option(
    "edge_networks", bool, "Learn the edges, as DPGN does.  [default: on for dpgn only]"
)
@_define_option(
    "matrices",
    bool,
    "Without them, layers only mix nodes.  [default: on, but for --start-from default]",
)
@_define_option(
    "unit_length", bool, "Normalise the embeddings.  [default: on, except for protonet]"
)
@_define_option(
    "class_weight",
    float,
    "The weight of a loss over all training classes.  [default: 4 from scratch]",
)
@_define_option("dropout", float, "A factor for the ConvNet's published rates.  [default: 0]")
@_define_option("learning_rate", float, "[default: 0.001]")
@_define_option("weight_decay", float, "[default: 0.00001]")
@_define_option("decay_every", int, "Steps between learning rate decays; 0 is a cosine schedule.")
@_define_option("decay", float, "The factor of each decay.  [default: 0.1]")
@_define_option(
    "precision", None, "The backbone's precision; auto selects the fastest.  [default: auto]"
)
@click.option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto")
@options.no_cache
def run_training(no_cache: bool, **kwargs: Any) -> None:
    """Train a few-shot model on class directories, or on a project's labelled animals.

    Way, shot and batch size are fitted to the data and the machine unless given.
    """
    # Transparent huge pages avoid most page faults when torch allocates activations on a CPU.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    from fieldshot.api.research import train_model

    train_model(cache=not no_cache, progress=True, **kwargs)
