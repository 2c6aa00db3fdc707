"""Accuracy, calibration and open-set rejection of the default model, compared with easyfsl.

Only odd-numbered classes are used, unless the model was not fitted to the dataset at all.
"""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import click
import numpy as np
import torch
from easyfsl.methods import Finetune, PrototypicalNetworks, SimpleShot
from sklearn.metrics import roc_auc_score

import fieldshot
from benchmarks.options import EXISTING_DIRECTORY
from benchmarks.photo_sets import PhotoSet, load_photo_set
from benchmarks.tables import format_interval, print_header, print_row
from fieldshot.calib.evaluation.episodes import Episode
from fieldshot.export.loading import resolve_model
from fieldshot.runtime.base.arrays import Floats, Indices, group_rows_by_class, normalize_rows
from fieldshot.runtime.base.defaults import EFFORTS, MIN_KNOWN
from fieldshot.runtime.cascade import needs_refinement
from fieldshot.runtime.heads.metric import compute_class_means
from fieldshot.runtime.heads.names.semantics import build_class_semantics
from fieldshot.runtime.heads.prototype import PrototypeHead
from fieldshot.runtime.media.inputs import create_frame
from fieldshot.runtime.models.model import ModelBundle
from fieldshot.runtime.options import InferenceOptions
from fieldshot.runtime.pipeline import create_pipeline
from fieldshot.runtime.support.listing import list_support

_SHOTS = (1, 5)
_CALIBRATION_BIN_COUNT = 10
_NEGATIVES_PER_CLASS = 2


@dataclass(frozen=True)
class EpisodePredictions:
    """The pipeline's predictions for n queries. Each array has shape (n,)."""

    classes: Indices
    confidence: Floats
    known: Floats
    refined_fraction: float  # of the queries, passed to the refinement stage


def classify_rows(
    model: ModelBundle,
    dataset: PhotoSet,
    episode: Episode,
    query_rows: Indices,
    negative_rows: Indices | None = None,
) -> EpisodePredictions:
    """Classify `query_rows` as `classify` does, with the support set of `episode`.

    The photos in `negative_rows` are enrolled as `--other` enrolls them.
    """
    support: dict[str, list[str]] = defaultdict(list)
    for row, class_index in zip(episode.support, episode.support_classes, strict=True):
        support[str(class_index)].append(dataset.paths[row])
    negatives = None if negative_rows is None else [dataset.paths[row] for row in negative_rows]
    listing = list_support(support, other=negatives)
    pipeline = create_pipeline(model, listing, InferenceOptions(top_k=1, find="never"))
    frames = (create_frame(dataset.paths[row]) for row in query_rows)
    predictions = list(pipeline.predict_frames(frames))
    heads = pipeline.require_heads()
    first_encoder, second_encoder = model.get_cascade(is_crop=False)
    thresholds = second_encoder.spec.skip_thresholds
    assert thresholds
    scores = heads.get_head(first_encoder).predict_scores(dataset.embeddings[query_rows])
    is_refined = needs_refinement(scores.probabilities, scores.known, thresholds)
    is_refined &= heads.benefits_from_stage(second_encoder)
    return EpisodePredictions(
        classes=np.array([int(prediction.top[0].label) for prediction in predictions]),
        confidence=np.array([prediction.confidence for prediction in predictions]),
        known=np.array([prediction.known for prediction in predictions]),
        refined_fraction=float(is_refined.mean()),
    )


def compute_accuracy(scores: Floats, episode: Episode) -> float:
    """Return the top-1 accuracy, in percent, of the (queries, classes) `scores`."""
    return 100 * float(np.mean(scores.argmax(axis=-1) == episode.query_classes))


def count_shots(episode: Episode) -> int:
    """Return the support photo count of the largest class in `episode`."""
    return int(np.bincount(episode.support_classes).max())


def evaluate_best_easyfsl_head(features: Floats, episodes: list[Episode]) -> Floats:
    """Return the per-episode accuracy of the inductive easyfsl head with the highest mean."""
    accuracies_by_head = defaultdict(list)
    feature_tensor = torch.from_numpy(features)
    for episode in episodes:
        support = feature_tensor[torch.from_numpy(episode.support)]
        heads = [
            PrototypicalNetworks(),
            SimpleShot(),
            SimpleShot(feature_centering=support.mean(dim=0)),
            Finetune(),
        ]
        for head_index, head in enumerate(heads):
            head.process_support_set(support, torch.from_numpy(episode.support_classes))
            scores = head(feature_tensor[torch.from_numpy(episode.queries)]).detach().numpy()
            accuracies_by_head[head_index].append(compute_accuracy(scores, episode))
    return np.array(max(accuracies_by_head.values(), key=sum))


def compute_calibration_error(confidence: Floats, is_correct: Floats) -> float:
    """Return the expected calibration error over ten bins of equal size."""
    bins = np.array_split(np.argsort(confidence), _CALIBRATION_BIN_COUNT)
    return float(np.mean([abs(confidence[rows].mean() - is_correct[rows].mean()) for rows in bins]))


def report_closed_set(datasets: list[PhotoSet], model: ModelBundle) -> None:
    """Print the accuracy and calibration error when every query's class is enrolled."""
    methods = "fieldshot", "easyfsl, DINOv2", "easyfsl, MobileNet", "gain over best peer"
    print_header("set, classes", "shots", *methods, "error ratio", "refined", "calibration error")
    for dataset, shot in product(datasets, _SHOTS):
        episodes = list(dataset.sample_episodes(shot))
        results = [classify_rows(model, dataset, episode, episode.queries) for episode in episodes]
        correct_masks = [
            result.classes == episode.query_classes
            for result, episode in zip(results, episodes, strict=True)
        ]
        accuracies = 100 * np.array([mask.mean() for mask in correct_masks])
        peer_accuracies = [
            evaluate_best_easyfsl_head(features, episodes)
            for features in dataset.peer_features.values()
        ]
        best_peer = max(peer_accuracies, key=sum)
        confidence = np.hstack([result.confidence for result in results])
        print_row(
            dataset.name,
            count_shots(episodes[0]),
            *map(format_interval, [accuracies, *peer_accuracies, accuracies - best_peer]),
            f"{(100 - accuracies.mean()) / (100 - best_peer.mean()):.2f}",
            f"{np.mean([result.refined_fraction for result in results]):.0%}",
            f"{compute_calibration_error(confidence, np.hstack(correct_masks, dtype=float)):.3f}",
        )


def report_open_set(datasets: list[PhotoSet], model: ModelBundle) -> None:
    """Print how well `known` separates the enrolled half of the classes from the other half."""
    titles = "AUROC", "best peer's", "accepted", "unknown rejected", "both with --other"
    print_header("set, classes", "shots", *titles)
    for dataset, shot in product(datasets, _SHOTS):
        metrics, peer_aurocs = [], []
        for episode in dataset.sample_episodes(shot, class_fraction=0.5):
            unknown_rows = dataset.find_unknown_rows(episode)
            query_rows = np.append(episode.queries, unknown_rows)
            is_enrolled = np.arange(len(query_rows)) < len(episode.queries)
            known = classify_rows(model, dataset, episode, query_rows).known
            # Photos that are enrolled as negatives do not count toward the rejection rate.
            leading_rows = [
                rows[:_NEGATIVES_PER_CLASS] for rows in group_rows_by_class(dataset.classes)
            ]
            negative_rows = np.intersect1d(np.concatenate(leading_rows), unknown_rows)
            with_negatives = classify_rows(model, dataset, episode, query_rows, negative_rows)
            is_accepted = known >= MIN_KNOWN
            is_accepted_with_negatives = with_negatives.known >= MIN_KNOWN
            is_unseen = ~is_enrolled & ~np.isin(query_rows, negative_rows)
            metrics.append(
                [
                    roc_auc_score(is_enrolled, known),
                    is_accepted[is_enrolled].mean(),
                    1 - is_accepted[~is_enrolled].mean(),
                    is_accepted_with_negatives[is_enrolled].mean(),
                    1 - is_accepted_with_negatives[is_unseen].mean(),
                ]
            )
            peer_scores = compute_max_cosines(dataset, episode, query_rows)
            peer_aurocs.append([roc_auc_score(is_enrolled, scores) for scores in peer_scores])
        auroc, accepted, rejected, *rates_with_negatives = np.mean(metrics, axis=0)
        print_row(
            dataset.name,
            count_shots(episode),
            f"{auroc:.3f}",
            f"{np.mean(peer_aurocs, axis=0).max():.3f}",
            f"{accepted:.0%}",
            f"{rejected:.0%}",
            ", ".join(f"{rate:.0%}" for rate in rates_with_negatives),
        )


def compute_max_cosines(
    dataset: PhotoSet, episode: Episode, query_rows: Indices
) -> Iterator[Floats]:
    """Yield each query's highest cosine to the support set, for each variant of the baseline.

    The variants combine each peer backbone, raw or centred features, and support photos or
    class means as the targets.
    """
    for raw_features in dataset.peer_features.values():
        for features in (raw_features, raw_features - raw_features[episode.support].mean(axis=0)):
            support = features[episode.support]
            queries = normalize_rows(features[query_rows])
            for targets in (support, compute_class_means(support, episode.support_classes)):
                yield (queries @ normalize_rows(targets).T).max(axis=1)


def report_class_name_gain(datasets: list[PhotoSet], model: ModelBundle) -> None:
    """Print the accuracy gain from real and shuffled class names. `model` needs a vocabulary."""
    print_header("set, classes", "shots", "blank names", "real, gain", "shuffled, gain")
    rng = np.random.default_rng(0)
    for dataset, shot in product(datasets, _SHOTS):
        semantics = build_class_semantics(model.vocabulary, dataset.labels, {}, quiet=True)
        accuracies = []
        for episode in dataset.sample_episodes(shot):
            support = dataset.embeddings[episode.support]
            queries = dataset.embeddings[episode.queries]
            variants = (
                None,
                semantics.select_classes(episode.classes),
                semantics.select_classes(rng.permutation(episode.classes)),
            )
            heads = (
                PrototypeHead(model.encoder.head_weights, support, episode.support_classes, variant)
                for variant in variants
            )
            accuracies.append(
                [compute_accuracy(head.predict_probabilities(queries), episode) for head in heads]
            )
        blank, real, shuffled = np.transpose(accuracies)
        cells = map(format_interval, (blank, real - blank, shuffled - blank))
        print_row(dataset.name, count_shots(episode), *cells)


@click.command(context_settings={"show_default": True})
@click.argument("data", nargs=-1, type=EXISTING_DIRECTORY)
@click.option(
    "--whole", type=EXISTING_DIRECTORY, multiple=True, help="A dataset to use every class of."
)
@click.option(
    "--confusable",
    type=EXISTING_DIRECTORY,
    multiple=True,
    help="A dataset to use the most similar classes of.",
)
@click.option("--effort", type=click.Choice(EFFORTS), default="normal")
@click.option("--glove", help="With --wordnet, also measure the gain from class names.")
@click.option("--wordnet")
@click.option("--photos", "photo_count", default=20, help="Maximum photos per class.")
@click.option("--tasks", "episode_count", default=15)
@click.option("--only", type=click.Choice(["accuracy", "known", "names"]))
def main(
    data: tuple[Path, ...],
    whole: tuple[Path, ...],
    confusable: tuple[Path, ...],
    effort: str,
    glove: str | None,
    wordnet: str | None,
    photo_count: int,
    episode_count: int,
    only: str | None,
) -> None:
    """Measure accuracy on datasets that have one subdirectory for each class."""
    model = resolve_model(None, "auto", effort)

    def load_dataset(directory: Path, *, all_classes: bool = False) -> PhotoSet:
        return load_photo_set(directory, model, photo_count, episode_count, all_classes=all_classes)

    datasets = [load_dataset(directory).select_confusable_classes() for directory in confusable]
    datasets += [load_dataset(directory) for directory in data]
    datasets += [load_dataset(directory, all_classes=True) for directory in whole]
    if only in (None, "accuracy"):
        report_closed_set(datasets, model)
    if only in (None, "known"):
        report_open_set(datasets, model)
    if only in (None, "names") and (glove or wordnet):
        with tempfile.TemporaryDirectory() as temporary_directory:
            bundle_directory = Path(temporary_directory, "bundle")
            fieldshot.export_model(bundle_directory, glove=glove, wordnet=wordnet)
            report_class_name_gain(datasets, resolve_model(bundle_directory, "auto"))


if __name__ == "__main__":
    main()
