"""The default model on whole camera-trap frames, against its peers on the same episodes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from pathlib import Path

import click
import numpy as np

import fieldshot
from benchmarks.options import EXISTING_FILE, EXISTING_PATH
from benchmarks.peers.plain_job import predict_nearest_means
from benchmarks.tables import format_interval, print_header, print_row
from benchmarks.trap_sets import TrapSet
from fieldshot.calib.evaluation.camera_traps import (
    BLANK_LABEL,
    LabelledFrame,
    compute_box_iou,
    read_labelled_frames,
    split_train_test,
)
from fieldshot.calib.evaluation.episodes import Episode
from fieldshot.calib.synthetic_images import SPECIES, draw_bird
from fieldshot.export.loading import resolve_model
from fieldshot.runtime.base.arrays import Indices, group_rows_by_class
from fieldshot.runtime.base.defaults import EFFORTS
from fieldshot.runtime.base.errors import PhotoError
from fieldshot.runtime.base.workers import map_ordered
from fieldshot.runtime.detection.scenes import SceneClassifier
from fieldshot.runtime.media.discovery import find_photos
from fieldshot.runtime.media.frame import LoadedFrame
from fieldshot.runtime.media.inputs import create_frame
from fieldshot.runtime.types import Prediction, get_category

_SHOTS = (1, 5)
_HIGH_CONFIDENCE = 0.9
_MIN_MATCH_IOU = 0.3


def compute_balanced_accuracy(predicted_classes: Indices, episode: Episode) -> float:
    """Return the mean per-class recall over the queries of `episode`, in percent."""
    recalls = [
        (predicted_classes[rows] == class_index).mean()
        for class_index, rows in enumerate(group_rows_by_class(episode.query_classes))
    ]
    return 100 * float(np.mean(recalls))


def _format_fraction(flags: Iterable[bool]) -> str:
    """Format the fraction of `flags` that are true as a percentage, or "-" if there are none."""
    values = list(flags)
    return f"{np.mean(values):.0%}" if values else "-"


def _is_confident(prediction: Prediction) -> bool:
    return (prediction.confidence or 0) >= _HIGH_CONFIDENCE


def _matches_labelled_box(prediction: Prediction, frame: LabelledFrame) -> bool:
    return any(
        prediction.box
        and subject.box
        and compute_box_iou(prediction.box, subject.box) > _MIN_MATCH_IOU
        for subject in frame.subjects
    )


def report_accuracy(datasets: list[TrapSet]) -> None:
    """Print the balanced accuracy of fieldshot and of each peer."""
    close_ups_by_title = {"fieldshot": False}
    peer_titles = ["whole frame", "detector"]
    if datasets[0].effort == "best":
        peer_titles.append("detector and base")
    else:
        close_ups_by_title["from close-ups"] = True
    ratio_title = "error ratio to best DINOv2-small peer"
    print_header("set, species", "shots", *close_ups_by_title, *peer_titles, ratio_title)
    for dataset, shot in product(datasets, _SHOTS):
        accuracies = []
        for episode, _ in dataset.sample_episodes(shot):
            classes_by_method = []
            for close_ups in close_ups_by_title.values():
                classifier = dataset.create_classifier(episode, close_ups=close_ups)
                predictions = dataset.classify_rows(classifier, episode.queries)
                classes_by_method.append(dataset.get_top_classes(predictions))
            for features in dataset.peer_features:
                support, queries = features[episode.support], features[episode.queries]
                classes = predict_nearest_means(support, episode.support_classes, queries)
                classes_by_method.append(classes)
            accuracies.append(
                [compute_balanced_accuracy(classes, episode) for classes in classes_by_method]
            )
        error_rates = 100 - np.mean(accuracies, axis=0)
        small_peer_error_rates = error_rates[len(close_ups_by_title) :][:2]
        print_row(
            f"{dataset.name}, {len(dataset.species)}",
            shot,
            *map(format_interval, np.transpose(accuracies)),
            f"{error_rates[0] / small_peer_error_rates.min():.2f}",
        )


def report_calibration(datasets: list[TrapSet]) -> None:
    """Print how often frames get a label, and how reliable the confidence and estimate are."""
    titles = "blanks labelled", "detected animals labelled", "confident labels", "of which correct"
    print_header("set", "shots", *titles, "enroll's estimate", "accuracy")
    for dataset, shot in product(datasets, _SHOTS):
        results: list[tuple[str, Prediction]] = []  # with the true label
        estimates = []
        for episode, blank_rows in dataset.sample_episodes(shot):
            classifier = dataset.create_classifier(episode)
            rows = np.append(episode.queries, blank_rows)
            predictions = dataset.classify_rows(classifier, rows)
            true_labels = (dataset.episode_frames[row].label for row in rows)
            results += zip(true_labels, predictions, strict=True)
            if (estimate := classifier.review().accuracy) is not None:
                accuracy = compute_balanced_accuracy(dataset.get_top_classes(predictions), episode)
                estimates.append([100 * estimate, accuracy])
        blanks = [prediction for label, prediction in results if label == BLANK_LABEL]
        detected_animals = [
            prediction
            for label, prediction in results
            if label != BLANK_LABEL and prediction.status != "empty"
        ]
        labelled = [(label, prediction) for label, prediction in results if prediction.label]
        print_row(
            dataset.name,
            shot,
            _format_fraction(bool(prediction.label) for prediction in blanks),
            _format_fraction(bool(prediction.label) for prediction in detected_animals),
            _format_fraction(_is_confident(prediction) for _, prediction in labelled),
            _format_fraction(
                prediction.label == label
                for label, prediction in labelled
                if _is_confident(prediction)
            ),
            *(map(format_interval, np.transpose(estimates)) if estimates else ["-", "-"]),
        )


def report_open_set(datasets: list[TrapSet]) -> None:
    """Print how often the frames of a species that is not enrolled get a label."""
    print_header("set", "shots", "unknown labelled", f"labelled at {_HIGH_CONFIDENCE} or more")
    for dataset, shot in product(datasets, _SHOTS):
        rates = []
        for episode_index, (episode, _) in enumerate(dataset.sample_episodes(shot)):
            unknown_class = episode_index % len(dataset.species)
            classifier = dataset.create_classifier(
                episode, excluded_species=dataset.species[unknown_class]
            )
            rows = episode.queries[episode.query_classes == unknown_class]
            confidence = np.array(
                [
                    (prediction.confidence or 0) if prediction.label else 0
                    for prediction in dataset.classify_rows(classifier, rows)
                ]
            )
            rates.append([np.mean(confidence > 0), np.mean(confidence >= _HIGH_CONFIDENCE)])
        print_row(dataset.name, shot, *map(format_interval, 100 * np.transpose(rates)))


def report_detection(datasets: list[TrapSet]) -> None:
    """Print the detector's confusion matrix, and how often its box matches a labelled box.

    The support set matters only by its type: support frames bias the scene classifier toward
    treating a query as a frame.
    """
    statuses = "animal", "empty", "person", "vehicle"
    titles = [f"predicted {status}" for status in statuses]
    print_header("support", "set", "category", "count", *titles, "box matches")
    first_episode, _ = next(datasets[0].sample_episodes(1))
    classifiers = {
        "frames": datasets[0].create_classifier(first_episode),
        "close-ups": fieldshot.Classifier({label: draw_bird(label, 0) for label in SPECIES}),
    }
    for (support_type, classifier), dataset in product(classifiers.items(), datasets):
        results_by_category = defaultdict(list)
        predictions = classifier.classify([frame.path for frame in dataset.frames])
        for frame, prediction in zip(dataset.frames, predictions, strict=True):
            category = BLANK_LABEL if frame.label == BLANK_LABEL else get_category(frame.label)
            results_by_category[category].append((frame, prediction))
        for category, results in sorted(results_by_category.items()):
            predicted_statuses = [
                "animal" if prediction.is_classified else prediction.status
                for _, prediction in results
            ]
            fractions = [
                _format_fraction(predicted == status for predicted in predicted_statuses)
                for status in statuses
            ]
            match_fraction = _format_fraction(
                _matches_labelled_box(prediction, frame)
                for frame, prediction in results
                if frame.subjects
            )
            print_row(
                support_type, dataset.name, category, len(results), *fractions, match_fraction
            )


def report_scene_classification(directories: Sequence[Path]) -> None:
    """Print how many close-ups in each directory the scene classifier mistakes for frames.

    The other close-ups get the same prediction as with no detector.
    """
    print_header("close-ups", "photos", "classified as scenes")
    scene_classifier = SceneClassifier(resolve_model(None, "auto"))

    def is_scene(path: str) -> bool:
        frame = LoadedFrame(create_frame(path))
        (result,) = scene_classifier.classify_batch([frame])
        if frame.error:
            raise PhotoError(f"{path}: {frame.error}")
        return result

    for directory in directories:
        scene_flags = list(map_ordered(is_scene, find_photos(directory)))
        print_row(directory.name, len(scene_flags), sum(scene_flags))


@click.command(context_settings={"show_default": True})
@click.option(
    "--half", type=EXISTING_FILE, multiple=True, help="A table whose other half was trained on."
)
@click.option("--whole", type=EXISTING_FILE, multiple=True, help="A table not used in training.")
@click.option(
    "--find-in", type=EXISTING_FILE, multiple=True, help="As --whole, but for detection only."
)
@click.option("--close-ups", type=EXISTING_PATH, multiple=True)
@click.option("--effort", type=click.Choice(EFFORTS), default="normal")
@click.option("--tasks", "episode_count", default=20)
@click.option(
    "--only", type=click.Choice(["detection", "accuracy", "calibration", "open-set"]), multiple=True
)
def main(
    half: tuple[Path, ...],
    whole: tuple[Path, ...],
    find_in: tuple[Path, ...],
    close_ups: tuple[Path, ...],
    effort: str,
    episode_count: int,
    only: tuple[str, ...],
) -> None:
    """Evaluate on tables with the columns path, label, group, left, top, width and height."""

    def load_dataset(path: Path, *, test_split_only: bool = False) -> TrapSet:
        frames = read_labelled_frames(path)
        if test_split_only:
            frames = split_train_test(frames)[1]
        return TrapSet(path.stem, frames, episode_count, effort)

    datasets = [load_dataset(path, test_split_only=True) for path in half]
    datasets += map(load_dataset, whole)
    if not only or "detection" in only:
        report_detection([*datasets, *map(load_dataset, find_in)])
    if not only or "accuracy" in only:
        report_accuracy(datasets)
    if not only or "calibration" in only:
        report_calibration(datasets)
    if not only or "open-set" in only:
        report_open_set(datasets)
    if close_ups:
        report_scene_classification(close_ups)


if __name__ == "__main__":
    main()
