"""Transductive methods on a memory card's unlabelled photos, against the inductive head."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import click
import numpy as np

import fieldshot
from benchmarks.options import EXISTING_DIRECTORY, EXISTING_PATH
from benchmarks.photo_sets import PhotoSet, load_photo_set
from benchmarks.tables import format_interval, print_header, print_row
from fieldshot.calib.evaluation.camera_traps import (
    BLANK_LABEL,
    read_labelled_frames,
    sample_group_episode,
    split_train_test,
)
from fieldshot.calib.evaluation.episodes import sample_open_set_episode
from fieldshot.export.loading import resolve_model
from fieldshot.runtime.base.arrays import Floats, Indices, group_rows_by_class, normalize_rows
from fieldshot.runtime.base.defaults import GRAPH_HEADS
from fieldshot.runtime.base.workers import map_ordered
from fieldshot.runtime.heads.prototype import PrototypeHead
from fieldshot.runtime.heads.transductive import predict_transductively
from fieldshot.runtime.media.discovery import find_photos
from fieldshot.runtime.media.inputs import create_frame
from fieldshot.runtime.models.encoder import HeadWeights
from fieldshot.runtime.models.model import ModelBundle
from fieldshot.runtime.options import InferenceOptions
from fieldshot.runtime.pipeline import create_pipeline
from fieldshot.runtime.stages.embedding import Embedder

_SHOTS = (1, 5)
_MAX_WAY = 12
_MAX_PHOTOS_PER_CLASS = 20
_QUERY_COUNT = 300
_EMPTY_PHOTO_COUNT = 30
_FOLD_COUNT = 4
_MAX_PSEUDO_LABELS_PER_CLASS = 5
_NEIGHBOUR_COUNT = 5
_PROPAGATION_STEPS = 5


@dataclass(frozen=True)
class EmbeddedEpisode:
    """A support set and an unlabelled query set, as (photos, width) embeddings."""

    support: Floats
    support_classes: Indices
    queries: Floats
    query_classes: Indices  # -1 for an unknown class or an empty frame


# Returns (queries, classes) probabilities.
Predictor = Callable[[HeadWeights, EmbeddedEpisode], Floats]


def predict_inductive(head_weights: HeadWeights, episode: EmbeddedEpisode) -> Floats:
    """Score each query independently of the other queries."""
    head = PrototypeHead(head_weights, episode.support, episode.support_classes)
    return head.predict_probabilities(episode.queries)


def predict_transductive(head_weights: HeadWeights, episode: EmbeddedEpisode) -> Floats:
    """Score the queries together, as `--joint` does."""
    head = PrototypeHead(head_weights, episode.support, episode.support_classes)
    return predict_transductively(head, episode.queries).probabilities


def predict_with_pseudo_labels(head_weights: HeadWeights, episode: EmbeddedEpisode) -> Floats:
    """Score each fold of the queries with the other folds' confident queries added as support."""
    head = PrototypeHead(head_weights, episode.support, episode.support_classes)
    scores = head.predict_scores(episode.queries)
    probabilities = scores.probabilities.copy()
    pseudo_labels = probabilities.argmax(axis=1)
    confident_rows = np.flatnonzero((probabilities.max(axis=1) >= 0.9) & (scores.known >= 0.8))
    confident_rows = confident_rows[np.argsort(-scores.known[confident_rows])]
    folds = np.arange(len(pseudo_labels)) % _FOLD_COUNT
    for fold in np.unique(folds):
        candidates = confident_rows[folds[confident_rows] != fold]
        added_rows = np.concatenate(
            [
                candidates[pseudo_labels[candidates] == class_index][:_MAX_PSEUDO_LABELS_PER_CLASS]
                for class_index in np.unique(episode.support_classes)
            ]
        )
        support = np.vstack([episode.support, episode.queries[added_rows]])
        support_classes = np.append(episode.support_classes, pseudo_labels[added_rows])
        head = PrototypeHead(head_weights, support, support_classes)
        probabilities[folds == fold] = head.predict_probabilities(episode.queries[folds == fold])
    return probabilities


def predict_with_label_propagation(head_weights: HeadWeights, episode: EmbeddedEpisode) -> Floats:
    """Propagate the inductive scores and the support labels over a nearest-neighbour graph."""
    head = PrototypeHead(head_weights, episode.support, episode.support_classes)
    scores, query_nodes = head.predict_scores_and_nodes(episode.queries)
    support, support_classes = head.support[0], head.support[1]
    nodes = normalize_rows(np.vstack([query_nodes, head.tuned_metric.metric.whiten(support)]))
    cosines = nodes[: len(query_nodes)] @ nodes.T
    np.fill_diagonal(cosines, -1)
    is_neighbour = cosines >= np.sort(cosines)[:, -_NEIGHBOUR_COUNT, None]
    weights = np.square(cosines.clip(1e-6)) * is_neighbour
    weights /= weights.sum(axis=1, keepdims=True)
    support_targets = np.eye(episode.support_classes.max() + 1)[support_classes]
    probabilities = scores.probabilities
    for _ in range(_PROPAGATION_STEPS):
        node_targets = np.vstack([probabilities, support_targets])
        probabilities = 0.3 * scores.probabilities + 0.7 * weights @ node_targets
    return probabilities


def sample_close_up_episodes(
    dataset: PhotoSet, empty_embeddings: Floats, shot: int
) -> Iterator[EmbeddedEpisode]:
    """Yield open-set episodes of close-ups, with some `empty_embeddings` among the queries."""
    rng = np.random.default_rng(shot)
    rows_by_class = group_rows_by_class(dataset.classes)
    way = min(_MAX_WAY, len(rows_by_class) * 2 // 3)
    shots = np.full(way, shot)
    for _ in range(dataset.episode_count):
        episode = sample_open_set_episode(rng, rows_by_class, shots, _QUERY_COUNT, repeat=False)
        query_classes = np.where(episode.query_classes < way, episode.query_classes, -1)
        empty_queries = rng.choice(empty_embeddings, _EMPTY_PHOTO_COUNT, replace=False)
        yield EmbeddedEpisode(
            support=dataset.embeddings[episode.support],
            support_classes=episode.support_classes,
            queries=np.vstack([dataset.embeddings[episode.queries], empty_queries]),
            query_classes=np.append(query_classes, [-1] * _EMPTY_PHOTO_COUNT),
        )


def sample_frame_episodes(
    table_path: Path, model: ModelBundle, shot: int, episode_count: int
) -> Iterator[EmbeddedEpisode]:
    """Yield episodes of the detector's crops, false positives included, from a table of frames.

    The species are subsampled at unequal rates, and one species is not enrolled.
    """
    frames = split_train_test(read_labelled_frames(table_path))[1]
    pipeline = create_pipeline(model, None, InferenceOptions(find="always"))
    results = pipeline.embed_frames(create_frame(frame.path) for frame in frames)
    detected = [
        (frame, result.detections.embedding[row])
        for frame, result in zip(frames, results, strict=True)
        for row in np.flatnonzero(result.detections.is_embedded)
    ]
    labels = [frame.label for frame, _ in detected]
    species = sorted(set(labels) - {BLANK_LABEL})
    groups = np.unique([frame.group for frame, _ in detected], return_inverse=True)[1]
    embeddings = np.stack([embedding for _, embedding in detected])
    rng = np.random.default_rng(shot)
    for _ in range(episode_count):
        enrolled = rng.permutation(species).tolist()[:-1]
        classes = np.array([enrolled.index(label) if label in enrolled else -1 for label in labels])
        shots = np.full(len(enrolled), shot)
        episode, unknown_rows = sample_group_episode(rng, classes, groups, shots)
        frequencies = rng.dirichlet(np.ones(len(enrolled)))
        sampling_rates = (frequencies / frequencies.max())[episode.query_classes]
        is_sampled = rng.random(len(episode.queries)) < sampling_rates
        query_rows = np.append(episode.queries[is_sampled], unknown_rows)
        yield EmbeddedEpisode(
            support=embeddings[episode.support],
            support_classes=episode.support_classes,
            queries=embeddings[query_rows],
            query_classes=classes[query_rows],
        )


def report_gains(
    name: str,
    episodes: Sequence[EmbeddedEpisode],
    model: ModelBundle,
    graph_models: Sequence[ModelBundle],
    *,
    is_crop: bool,
) -> None:
    """Print the inductive accuracy, and the gain of each transductive method over it."""

    def compute_accuracies(predictor: Predictor, model: ModelBundle) -> Floats:
        head_weights = model.get_cascade(is_crop=is_crop)[0].head_weights
        accuracies = []
        for episode in episodes:
            is_correct = predictor(head_weights, episode).argmax(axis=1) == episode.query_classes
            accuracies.append(100 * is_correct[episode.query_classes >= 0].mean())
        return np.array(accuracies)

    baseline = compute_accuracies(predict_inductive, model)
    predictors = predict_transductive, predict_with_pseudo_labels, predict_with_label_propagation
    results = [compute_accuracies(predictor, model) for predictor in predictors]
    results += [
        compute_accuracies(predict_transductive, graph_model) for graph_model in graph_models
    ]
    gains = [format_interval(accuracies - baseline) for accuracies in results]
    shot = np.bincount(episodes[0].support_classes).max()
    print_row(name, shot, format_interval(baseline), *gains)


@click.command(context_settings={"show_default": True})
@click.argument("data", nargs=-1, type=EXISTING_DIRECTORY)
@click.option("--empties", type=EXISTING_DIRECTORY, required=True, help="Photos with no subject.")
@click.option("--half", type=EXISTING_PATH, multiple=True, help="A table of labelled frames.")
@click.option("--tasks", "episode_count", default=40)
def main(data: tuple[Path, ...], empties: Path, half: tuple[Path, ...], episode_count: int) -> None:
    """Compare the methods on the test split of datasets with one subdirectory for each class."""
    model = resolve_model(None, "auto")
    embed_photo = Embedder.create(model, cache=True).embed_photo
    empty_embeddings = np.stack(list(map_ordered(embed_photo, find_photos(empties)[::5])))
    datasets = [
        load_photo_set(directory, model, _MAX_PHOTOS_PER_CLASS, episode_count) for directory in data
    ]
    methods = "prototype update", "pseudo-labelling", "label propagation"
    print_header("set, classes", "shots", "layer 0", *methods, *map(str.upper, GRAPH_HEADS))
    with tempfile.TemporaryDirectory() as bundles_root:
        graph_models = [
            resolve_model(fieldshot.export_model(Path(bundles_root, head), head=head), "auto")
            for head in GRAPH_HEADS
        ]
        for dataset, shot in product(datasets, _SHOTS):
            episodes = list(sample_close_up_episodes(dataset, empty_embeddings, shot))
            report_gains(dataset.name, episodes, model, graph_models, is_crop=False)
        for table_path, shot in product(half, _SHOTS):
            episodes = list(sample_frame_episodes(table_path, model, shot, episode_count))
            report_gains(table_path.stem, episodes, model, graph_models, is_crop=True)


if __name__ == "__main__":
    main()
