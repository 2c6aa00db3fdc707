"""Retrieval and one-class recognition of a single species, against cosine similarity baselines.

Only odd-numbered classes are used, because the model was fitted to the others.
"""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import click
import numpy as np
from sklearn.metrics import average_precision_score

from benchmarks.options import EXISTING_DIRECTORY
from benchmarks.photo_sets import PhotoSet, load_photo_set
from benchmarks.tables import format_interval, print_header, print_row
from fieldshot.export.loading import resolve_model
from fieldshot.runtime.base.arrays import Indices, group_rows_by_class, normalize_rows
from fieldshot.runtime.base.defaults import MIN_KNOWN
from fieldshot.runtime.heads.one_class import OneClassHead
from fieldshot.runtime.heads.ranking import SimilarityRanker
from fieldshot.runtime.models.encoder import HeadWeights

_RETRIEVAL_SHOT = 3


def sample_one_class_episodes(
    dataset: PhotoSet, shot: int, max_positives: int | None
) -> Iterator[tuple[Indices, Indices]]:
    """Yield the support rows and query rows of episodes, with each class as the target in turn.

    The queries are up to `max_positives` photos of the target class (all of them if None), and
    every photo of the other classes.
    """
    rng = np.random.default_rng(shot)
    for _ in range(dataset.episode_count):
        for class_rows in map(rng.permutation, group_rows_by_class(dataset.classes)):
            negative_rows = np.flatnonzero(dataset.classes != dataset.classes[class_rows[0]])
            yield class_rows[:shot], np.append(class_rows[shot:][:max_positives], negative_rows)


def report_retrieval(datasets: list[PhotoSet], weights: HeadWeights) -> None:
    """Print the average precision of `search`, and of each peer's cosine to the support mean."""
    methods = "fieldshot", "DINOv2", "MobileNet", "gain over best peer"
    print_header("set, classes", "positives", *methods)
    for dataset, max_positives in product(datasets, (None, 2)):
        precisions = []
        episodes = sample_one_class_episodes(dataset, _RETRIEVAL_SHOT, max_positives)
        for support_rows, query_rows in episodes:
            queries = dataset.embeddings[query_rows]
            ranker = SimilarityRanker(weights, dataset.embeddings[support_rows], queries)
            scores_by_method = [ranker.compute_scores([queries])]
            for features in dataset.peer_features.values():
                prototype = normalize_rows(features[support_rows]).mean(axis=0)
                scores_by_method.append(normalize_rows(features[query_rows]) @ prototype)
            is_positive = dataset.classes[query_rows] == dataset.classes[support_rows[0]]
            precisions.append(
                [100 * average_precision_score(is_positive, scores) for scores in scores_by_method]
            )
        # The episodes of one species are correlated, so the interval is over species.
        by_species = np.reshape(precisions, (dataset.episode_count, -1, 3)).mean(axis=0)
        precision, *peer_precisions = by_species.T
        gain = precision - max(peer_precisions, key=sum)
        cells = map(format_interval, (precision, *peer_precisions, gain))
        print_row(dataset.name, is_positive.sum(), *cells)


def report_recognition(datasets: list[PhotoSet], weights: HeadWeights) -> None:
    """Print the acceptance and rejection rates of the one-class head, with and without --joint."""
    print_header("set, classes", "shots", "accepted", "negatives rejected", "both with --joint")
    for dataset, shot in product(datasets, (1, 3)):
        rates = []
        for support_rows, query_rows in sample_one_class_episodes(dataset, shot, None):
            is_positive = dataset.classes[query_rows] == dataset.classes[support_rows[0]]
            support, queries = dataset.embeddings[support_rows], dataset.embeddings[query_rows]
            for unlabelled in (None, queries):
                head = OneClassHead(weights, support, support_rows, queries[:0], unlabelled)
                is_accepted = head.predict_scores(queries).known >= MIN_KNOWN
                rates += [is_accepted[is_positive].mean(), 1 - is_accepted[~is_positive].mean()]
        mean_rates = np.reshape(rates, (-1, 4)).mean(axis=0)
        accepted, rejected, *joint_rates = (f"{rate:.0%}" for rate in mean_rates)
        print_row(dataset.name, shot, accepted, rejected, ", ".join(joint_rates))


@click.command(context_settings={"show_default": True})
@click.argument("data", nargs=-1, type=EXISTING_DIRECTORY)
@click.option(
    "--confusable",
    type=EXISTING_DIRECTORY,
    multiple=True,
    help="A dataset to use the most similar classes of.",
)
@click.option("--photos", "photo_count", default=20, help="Maximum photos per class.")
@click.option("--tasks", "episode_count", default=5, help="Episodes per class.")
def main(
    data: tuple[Path, ...], confusable: tuple[Path, ...], photo_count: int, episode_count: int
) -> None:
    """Measure one-species accuracy on datasets that have one subdirectory for each class."""
    model = resolve_model(None, "auto")
    datasets = [
        load_photo_set(directory, model, photo_count, episode_count).select_confusable_classes()
        for directory in confusable
    ]
    datasets += [load_photo_set(directory, model, photo_count, episode_count) for directory in data]
    report_retrieval(datasets, model.encoder.head_weights)
    report_recognition(datasets, model.encoder.head_weights)


if __name__ == "__main__":
    main()
