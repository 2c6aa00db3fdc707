"""Train and evaluate the papers' experiments, and print the tables.

A second invocation resumes the first. Concurrent invocations divide the experiments between them.
"""

import json
import logging
import shutil
import time
from contextlib import suppress
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

import click
import numpy as np
from filelock import FileLock, Timeout
from scipy.optimize import linear_sum_assignment

import fieldshot
from benchmarks.options import EXISTING_DIRECTORY
from benchmarks.papers.experiments import (
    WADERS,
    Experiment,
    plan_full_budget,
    plan_rare_birds,
    plan_small_budget,
)
from benchmarks.tables import format_interval, print_header, print_row
from fieldshot.calib.evaluation.accuracy import EvaluationProtocol, embed_dataset
from fieldshot.calib.evaluation.datasets import find_dataset
from fieldshot.export.loading import resolve_model
from fieldshot.runtime.base.files import write_directory_atomically, write_file_atomically

_RESULT_FILENAME = "result.json"


def run_experiment(experiment: Experiment, output_directory: Path) -> None:
    """Train and evaluate `experiment`, and write its result under `output_directory`."""
    directory = output_directory / experiment.name
    parent_directory = output_directory / experiment.parent.name if experiment.parent else None
    bundle_directory = None
    if experiment.train_arguments:
        fieldshot.train_model(
            out=directory / "run",
            resume=True,
            start_from=parent_directory / "run" if parent_directory else None,
            **experiment.train_arguments,
        )
        bundle_directory = fieldshot.export_model(
            directory / "bundle", checkpoint=directory / "run", overwrite=True
        )
    elif parent_directory:
        bundle_directory = parent_directory / "bundle"
    results = {}
    for shot in experiment.shots:
        arguments = {**experiment.evaluate_arguments, "model": bundle_directory, "shot": shot}
        if arguments.pop("hungarian", False):
            results[shot] = {"by_task": compute_hungarian_accuracies(**arguments), "by_layer": []}
            continue
        if experiment.table == "field" and shot == 5:
            arguments["pictures"] = directory / "pictures"
            shutil.rmtree(directory / "pictures", ignore_errors=True)
        evaluation = fieldshot.evaluate(**arguments)
        results[shot] = {"by_task": list(evaluation.by_task), "by_layer": list(evaluation.by_layer)}
    with write_file_atomically(directory / _RESULT_FILENAME, overwrite=True) as stream:
        stream.write(json.dumps(results).encode())


def compute_hungarian_accuracies(
    data: Path, preset: str, model: Path, shot: int, protocol: str, tasks: int
) -> list[float]:
    """Return each episode's accuracy when classes and queries are matched one to one.

    The parameters are those of `fieldshot.evaluate`.
    """
    classes = find_dataset(data, preset, "test")
    dataset = embed_dataset(
        resolve_model(model, "auto"), classes, shot, {}, cache=True, progress=False
    )
    sampler = EvaluationProtocol(protocol, None, shot, tasks, 0)
    accuracies = []
    for episode in sampler.sample_episodes(dataset.rows_by_class):
        head = dataset.fit_head(episode)
        probabilities = head.predict_probabilities(dataset.embeddings[episode.queries])
        assigned_classes = linear_sum_assignment(np.log(probabilities + 1e-300), maximize=True)[1]
        accuracies.append(100 * float(np.mean(assigned_classes == episode.query_classes)))
    return accuracies


def read_results(experiment: Experiment | None, output_directory: Path) -> dict[str, Any]:
    """Return the results of `experiment` by shot, or an empty dictionary if it has none."""
    if experiment is None:
        return {}
    path = output_directory / experiment.name / _RESULT_FILENAME
    results: dict[str, Any] = json.loads(path.read_text()) if path.exists() else {}
    return results


def print_tables(experiments: list[Experiment], output_directory: Path) -> None:
    """Print a Markdown table for each distinct `table` of `experiments`."""
    get_table = attrgetter("table")
    for table, group in groupby(sorted(experiments, key=get_table), get_table):
        table_experiments = list(group)
        shot_titles = [f"{shot}-shot" for shot in table_experiments[0].shots]
        print_header(table, *shot_titles, "against the first row", "layer 0 alone")
        for experiment in table_experiments:
            results = read_results(experiment, output_directory)
            baseline_results = read_results(experiment.baseline, output_directory)
            accuracies = [format_interval(result["by_task"]) for result in results.values()]
            gains = [
                format_interval(np.subtract(results[shot]["by_task"], baseline["by_task"]))
                for shot, baseline in baseline_results.items()
                if shot in results
            ]
            first_layer_accuracies = [
                f"{result['by_layer'][0]:.1f}"
                for result in results.values()
                if len(result["by_layer"]) > 1
            ]
            print_row(
                experiment.row,
                *(accuracies or ["not run"] * len(shot_titles)),
                " / ".join(gains),
                " / ".join(first_layer_accuracies),
            )


def run_pending_experiments(experiments: list[Experiment], output_directory: Path) -> None:
    """Run the experiments that no other process has locked, until all have a result."""

    def has_result(experiment: Experiment) -> bool:
        return (output_directory / experiment.name / _RESULT_FILENAME).exists()

    while not all(map(has_result, experiments)):
        for experiment in experiments:
            lock_path = output_directory / f"{experiment.name}.lock"
            with suppress(Timeout), FileLock(lock_path, timeout=0):
                is_ready = not experiment.parent or has_result(experiment.parent)
                if is_ready and not has_result(experiment):
                    run_experiment(experiment, output_directory)
        # Each remaining experiment is locked by another process, or depends on one that is.
        time.sleep(1)


@click.command(context_settings={"show_default": True})
@click.option(
    "--cifar", type=EXISTING_DIRECTORY, required=True, help="CIFAR-100, as image files by class."
)
@click.option("--budget", default="1200000", help='Training photos per model, or "papers".')
@click.option("--cub", type=EXISTING_DIRECTORY, help="CUB, for --budget papers.")
@click.option("--miniimagenet", type=EXISTING_DIRECTORY, help="miniImageNet, for --budget papers.")
@click.option("--birds", type=EXISTING_DIRECTORY, help="Training set for the rare-bird example.")
@click.option(
    "--waders", type=EXISTING_DIRECTORY, help="A dataset with the rare-bird example's species."
)
@click.option("--glove", required=True, help="As for `fieldshot train`.")
@click.option("--wordnet", required=True)
@click.option("--out", type=click.Path(path_type=Path), default="runs/papers")
@click.option("--tables-only", is_flag=True, help="Print the finished results, and train nothing.")
def main(
    cifar: Path,
    budget: str,
    cub: Path | None,
    miniimagenet: Path | None,
    birds: Path | None,
    waders: Path | None,
    glove: str,
    wordnet: str,
    out: Path,
    tables_only: bool,
) -> None:
    """Run the experiments of the WPGN and ESMC papers."""
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    output_directory = out / budget
    output_directory.mkdir(parents=True, exist_ok=True)
    word_sources = {"glove": glove, "wordnet": wordnet}
    if budget == "papers":
        datasets = {"cifarfs": cifar, "cub": cub, "miniimagenet": miniimagenet}
        directories = {preset: directory for preset, directory in datasets.items() if directory}
        experiments = list(plan_full_budget(directories, word_sources))
    else:
        experiments = list(plan_small_budget(cifar, click.INT(budget), word_sources))
    if birds and waders:
        subset_directory = output_directory / "waders"
        with FileLock(output_directory / "waders.lock"):
            if not subset_directory.exists():
                with write_directory_atomically(subset_directory) as staging_directory:
                    for species in WADERS:
                        shutil.copytree(waders / species, staging_directory / species)
        experiments += plan_rare_birds(birds, subset_directory, word_sources)
    if not tables_only:
        run_pending_experiments(experiments, output_directory)
    print_tables(experiments, output_directory)


if __name__ == "__main__":
    main()
