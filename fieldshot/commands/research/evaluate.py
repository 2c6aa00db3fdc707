"""The `evaluate` command, which measures few-shot accuracy."""

import json
from dataclasses import asdict
from typing import Any

import click

from fieldshot.commands import options
from fieldshot.runtime.base.defaults import MAX_TASK_COUNT, PROTOCOLS, TASK_COUNT


@click.command("evaluate")
@options.data
@options.model
@options.checkpoint
@click.option("--way", type=click.IntRange(min=2), help="Classes in a task.  [default: 5]")
@click.option("--shot", type=click.IntRange(min=1), default=1, help="Support photos per class.")
@click.option(
    "--protocol",
    type=click.Choice(PROTOCOLS),
    default="field",
    help="field: each query alone. paper: one query per class. imbalanced: 75 queries, unevenly.",
)
@click.option("--tasks", type=click.IntRange(2, MAX_TASK_COUNT), default=TASK_COUNT)
@click.option("--seed", type=click.IntRange(min=0), default=0)
@options.preset
@click.option(
    "--split",
    type=click.Choice(["train", "val", "test"]),
    default="test",
    help="The split of --preset.",
)
@options.meanings
@click.option(
    "--words",
    type=click.Choice(["real", "shuffled", "blank"]),
    default="real",
    help="Shuffle or blank the class names, as an ablation.",
)
@click.option(
    "--pictures", type=options.PATH, help="Plot edges, nodes and layers into this directory."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@options.device
@options.no_cache
def evaluate_model(as_json: bool, no_cache: bool, **kwargs: Any) -> None:
    """Measure accuracy over random tasks, against a nearest-centroid baseline."""
    from fieldshot.api import research

    result = research.evaluate(cache=not no_cache, progress=True, **kwargs)
    if as_json:
        summary = asdict(result)
        del summary["by_task"]
        print(json.dumps(summary))
        return
    print(
        f"{result.way}-way {result.shot}-shot, {result.tasks:,} tasks from {result.classes} "
        f"classes, {result.protocol} protocol, queries {'together' if result.joint else 'alone'}"
    )
    for title, mean, interval in (
        ("model", result.accuracy, result.interval),
        ("nearest centroid", result.baseline_accuracy, result.baseline_interval),
        ("difference", result.accuracy - result.baseline_accuracy, result.gain_interval),
    ):
        print(f"{title:16} {mean:7.2f} +- {interval:.2f} %")
