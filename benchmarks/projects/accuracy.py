"""The accuracy of a project's events, and its error reduction from user labels."""

from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np

import fieldshot
from benchmarks.projects.season_project import SeasonProject, list_species, sample_support
from benchmarks.projects.seasons import SeasonPhoto, compute_event_f1, list_true_events
from benchmarks.tables import format_interval, print_header, print_row
from fieldshot.calib.evaluation.camera_traps import LabelledFrame, split_train_test
from fieldshot.project.events import SpeciesObservation, group_events
from fieldshot.runtime.base.times import to_timestamp
from fieldshot.runtime.types import Prediction

_LABELLED_FRAME_COUNT = 40


def _compute_accuracy(predictions: Iterable[Prediction], photos: Sequence[SeasonPhoto]) -> float:
    """Return the percentage of `photos` whose predicted outcome is their label."""
    outcomes = {prediction.path: prediction.outcome for prediction in predictions}
    return 100 * float(np.mean([outcomes[photo.path] == photo.label for photo in photos]))


def report_event_accuracy(
    season: SeasonProject, frames: Sequence[LabelledFrame], episode_count: int
) -> None:
    """Print event F1 and frame accuracy, against the same model and event rule with no project."""
    all_species = list_species(season.photos)
    test_labels = {frame.label for frame in split_train_test(frames)[1]}
    species_sets = {"all": all_species, "unseen": sorted(test_labels & set(all_species))}
    titles = "event F1", "without a project", "frame accuracy", "without a project"
    print_header("species", "shots", *titles, "exact when labelled")
    for (name, species), shot in product(species_sets.items(), (1, 5)):
        metrics = []
        exact_count = 0
        for support, photos in season.sample_burst_episodes(species, shot, episode_count):
            true_events = list_true_events(photos)
            project = season.copy_project(photos)
            project.classify(support=support)
            paths = [photo.path for photo in photos]
            baseline_predictions = list(fieldshot.Classifier(support).classify(paths))
            observations = sorted(
                SpeciesObservation(
                    photo.station, prediction.label, to_timestamp(photo.time), 1, 0, False, ""
                )
                for photo, prediction in zip(photos, baseline_predictions, strict=True)
                if prediction.label
            )
            metrics.append(
                [
                    100 * compute_event_f1(project.events(), true_events),
                    100 * compute_event_f1(group_events(observations), true_events),
                    _compute_accuracy(project.rows(), photos),
                    _compute_accuracy(baseline_predictions, photos),
                ]
            )
            project.label({photo.path: photo.label for photo in photos})
            events = [(event.station, event.species, event.start) for event in project.events()]
            exact_count += sorted(events) == sorted(true_events)
        cells = map(format_interval, np.transpose(metrics))
        print_row(f"{name}, {len(species)}", shot, *cells, f"{exact_count} of {episode_count}")


def report_learning(
    season: SeasonProject, frames: Sequence[LabelledFrame], episode_count: int
) -> None:
    """Print the error rate at half of the sites, before and after 40 labels from the other half."""
    rng = np.random.default_rng(0)
    print_header("tested at", "errors before", "errors after", "reduction")
    unseen_sites = {frame.group for frame in split_train_test(frames)[1]}
    sites = sorted({photo.group for photo in season.photos})
    metrics: dict[str, list[list[float]]] = {"all": [], "unseen": []}
    for _ in range(episode_count):
        train_sites = set(rng.permutation(sites)[: len(sites) // 2])
        candidates = [photo for photo in season.photos if photo.group in train_sites]
        support = sample_support(rng, candidates, 2)
        photos = [photo for photo in season.photos if photo.path not in support[photo.label]]
        train_photos = [photo for photo in photos if photo.group in train_sites]
        test_photos = [photo for photo in photos if photo.group not in train_sites]
        labelled_indices = rng.permutation(len(train_photos))[:_LABELLED_FRAME_COUNT]
        labels = {train_photos[index].path: train_photos[index].label for index in labelled_indices}
        project = season.copy_project(photos)
        project.classify(support=support)
        predictions_before = list(project.rows())
        project.label(labels)
        project.classify(support=support)
        predictions_after = list(project.rows())
        unseen_photos = [photo for photo in test_photos if photo.group in unseen_sites]
        for name, subset in (("all", test_photos), ("unseen", unseen_photos)):
            error_before = 100 - _compute_accuracy(predictions_before, subset)
            error_after = 100 - _compute_accuracy(predictions_after, subset)
            metrics[name].append(
                [error_before, error_after, 100 * (1 - error_after / error_before)]
            )
    for name, values in metrics.items():
        print_row(f"{name} sites", *map(format_interval, np.transpose(values)))
