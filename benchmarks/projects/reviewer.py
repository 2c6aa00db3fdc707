"""The review effort of a simulated user who makes no mistakes and starts with no support set."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

import numpy as np

from benchmarks.projects.season_project import SeasonProject
from benchmarks.projects.seasons import EMPTY_LABEL, SeasonPhoto
from benchmarks.tables import format_interval, print_header, print_row
from fieldshot.api.project_context import ProjectContext, open_project_context
from fieldshot.project.review.error_estimate import estimate_errors, record_spot_check
from fieldshot.project.review.queue import rank_unverified_bursts, sample_unverified_bursts
from fieldshot.project.review.similarity import GROUPS_PER_PAGE, find_similar_groups
from fieldshot.runtime.options import InferenceOptions
from fieldshot.runtime.types import PLACEHOLDERS
from fieldshot.store.connection import open_project
from fieldshot.store.database import Store
from fieldshot.store.labels import Label, add_labels
from fieldshot.store.queries.review import GROUP_SOURCE

_TARGET_ACCURACY_PERCENT = 90
_STRATEGIES = ("the app", "the queue alone", "file order", "no model")
_SPOT_CHECK_COUNT = 20
_MAX_SPOT_CHECK_ROUNDS = 3

# Pairs of the cumulative decision count and the frame accuracy in percent.
Curve = list[tuple[int, float]]


class SimulatedReviewer:
    """A user who labels a project with the true labels, and counts the decisions needed.

    Labelling a burst or a group is one decision, and so is each member or frame excluded from it.
    """

    def __init__(
        self, store: Store, context: ProjectContext, photos: Sequence[SeasonPhoto]
    ) -> None:
        self.store = store
        self._context = context
        self.true_labels: dict[int, str] = {}  # by media id
        self.media_ids_by_burst: dict[int, list[int]] = defaultdict(list)
        label_by_path = {photo.path.encode(): photo.label for photo in photos}
        rows = store.execute("SELECT id, path, burst_id FROM media ORDER BY path")
        for media_id, path, burst_id in rows:
            self.true_labels[media_id] = label_by_path[path]
            self.media_ids_by_burst[burst_id].append(media_id)
        self.curve: Curve = []
        self._decision_count = 0
        self._update_predictions()

    @property
    def error_count(self) -> int:
        """Return the number of frames whose current outcome is not their true label."""
        return sum(
            self._outcomes[media_id] != label for media_id, label in self.true_labels.items()
        )

    @property
    def is_done(self) -> bool:
        """Return whether the project has reached the target accuracy."""
        return self.curve[-1][1] >= _TARGET_ACCURACY_PERCENT

    def label_burst(self, burst_id: int, *, is_spot_check: bool = False) -> None:
        """Give each frame of a burst its true label, and update the predictions."""
        media_ids = self.media_ids_by_burst[burst_id]
        error_flags = [
            self._outcomes[media_id] != self.true_labels[media_id]
            for media_id in media_ids
            if media_id not in self._verified_ids
        ]
        self._decision_count += 1
        is_empty = [self.true_labels[media_id] == EMPTY_LABEL for media_id in media_ids]
        if not all(is_empty):
            is_marked_empty = [self._outcomes[media_id] == EMPTY_LABEL for media_id in media_ids]
            # Giving a species to a burst that is predicted all empty applies it to every frame.
            if all(is_marked_empty):
                is_marked_empty = [False] * len(media_ids)
            self._decision_count += _count_empty_toggles(is_marked_empty, is_empty)
        labels = [Label(media_id, self.true_labels[media_id]) for media_id in media_ids]
        decision_id = add_labels(self.store, labels, "review")[0]
        if is_spot_check and decision_id:
            record_spot_check(self.store, decision_id, error_flags)
        self._update_predictions()

    def label_groups(self) -> None:
        """Label groups of similar frames while one on the first page is mostly a new species."""
        known_labels = {EMPTY_LABEL}
        while True:
            for group in find_similar_groups(self.store, self._scorer.heads, GROUPS_PER_PAGE):
                label_counts = Counter(self.true_labels[media_id] for media_id in group)
                ((label, count),) = label_counts.most_common(1)
                if label not in known_labels and 2 * count > len(group):
                    break
            else:
                return
            known_labels.add(label)
            self._decision_count += 1 + len(group) - count
            labels = [
                Label(media_id, label) for media_id in group if self.true_labels[media_id] == label
            ]
            add_labels(self.store, labels, GROUP_SOURCE)
            self._update_predictions()

    def _update_predictions(self) -> None:
        """Rescore the project with the current labels, and append a point to `curve`."""
        self._scorer = self._context.create_scorer(self.store)
        class_names = self.store.read_class_names()
        self._scorer.update_predictions()
        rows = self.store.execute(
            "SELECT media_id, status, class_id, verified FROM published_rows"
        ).fetchall()
        self._outcomes = {
            media_id: class_names.get(class_id) or PLACEHOLDERS[status]
            for media_id, status, class_id, _ in rows
        }
        self._verified_ids = {media_id for media_id, _, _, is_verified in rows if is_verified}
        accuracy = 100 * (1 - self.error_count / len(self.true_labels))
        self.curve.append((self._decision_count, accuracy))


def _count_empty_toggles(is_marked_empty: Sequence[bool], is_empty: Sequence[bool]) -> int:
    """Count the decisions that correct a burst's empty marks: 1 for a frame, 2 for a range."""
    runs = groupby(zip(is_marked_empty, is_empty, strict=True))
    return sum(min(len(list(run)), 2) for (actual, expected), run in runs if actual != expected)


@contextmanager
def _open_reviewer(
    season: SeasonProject, photos: Sequence[SeasonPhoto]
) -> Iterator[SimulatedReviewer]:
    """Yield a reviewer of a copy of the project that has `photos` and no support set."""
    with open_project(season.copy_project(photos).path) as store:
        store.execute("DELETE FROM support_chunks")
        store.set_metadata(support=None)
        with open_project_context(store, InferenceOptions()) as context:
            yield SimulatedReviewer(store, context, photos)


def _simulate_strategy(
    season: SeasonProject, photos: Sequence[SeasonPhoto], strategy: str
) -> Curve:
    """Review `photos` with one of `_STRATEGIES` until the target accuracy is reached."""
    with _open_reviewer(season, photos) as reviewer:
        if strategy == "no model":
            return _simulate_manual_review(reviewer)
        if strategy == "the app":
            reviewer.label_groups()
        bursts_in_file_order = iter(reviewer.media_ids_by_burst)
        while not reviewer.is_done:
            if strategy == "file order":
                reviewer.label_burst(next(bursts_in_file_order))
            else:
                reviewer.label_burst(rank_unverified_bursts(reviewer.store, 1)[0])
        return reviewer.curve


def _simulate_manual_review(reviewer: SimulatedReviewer) -> Curve:
    """Return the curve with no predictions: label each burst, then mark its empty frames."""
    curve = [(0, 0.0)]
    decision_count = labelled_count = 0
    for media_ids in reviewer.media_ids_by_burst.values():
        is_empty = [reviewer.true_labels[media_id] == EMPTY_LABEL for media_id in media_ids]
        decision_count += 1
        if not all(is_empty):
            decision_count += _count_empty_toggles([False] * len(media_ids), is_empty)
        labelled_count += len(media_ids)
        curve.append((decision_count, 100 * labelled_count / len(reviewer.true_labels)))
    return curve


def _check_interval_coverage(
    season: SeasonProject, photos: Sequence[SeasonPhoto], rng: random.Random
) -> list[bool]:
    """Return, for each round of spot checks, whether the estimate covered the true error count."""
    coverage_flags: list[bool] = []
    with _open_reviewer(season, photos) as reviewer:
        while True:
            for _ in range(max(len(reviewer.media_ids_by_burst) // 12, 8)):
                for burst_id in rank_unverified_bursts(reviewer.store, 1):
                    reviewer.label_burst(burst_id)
            burst_ids = sample_unverified_bursts(reviewer.store, _SPOT_CHECK_COUNT, rng)
            if len(burst_ids) < _SPOT_CHECK_COUNT or len(coverage_flags) == _MAX_SPOT_CHECK_ROUNDS:
                return coverage_flags
            for burst_id in burst_ids:
                reviewer.label_burst(burst_id, is_spot_check=True)
            estimate = estimate_errors(reviewer.store)
            coverage_flags.append(
                estimate is not None and estimate.low <= reviewer.error_count <= estimate.high
            )


def _count_decisions_to_target(curve: Curve) -> int:
    return next(count for count, accuracy in curve if accuracy >= _TARGET_ACCURACY_PERCENT)


def simulate_reviews(name: str, season: SeasonProject, run_count: int) -> dict[str, list[Curve]]:
    """Print the decisions that each strategy needs, and return the curves by strategy.

    Each of the `run_count` runs uses a random 80% of the groups.
    """
    curves: dict[str, list[Curve]] = {strategy: [] for strategy in _STRATEGIES}
    coverage_flags = []
    groups = sorted({photo.group for photo in season.photos})
    for seed in range(run_count):
        rng = random.Random(seed)
        sampled_groups = rng.sample(groups, len(groups) * 4 // 5)
        photos = [photo for photo in season.photos if photo.group in sampled_groups]
        for strategy in _STRATEGIES:
            curves[strategy].append(_simulate_strategy(season, photos, strategy))
        coverage_flags += _check_interval_coverage(season, photos, rng)
    decision_counts = {
        strategy: list(map(_count_decisions_to_target, curves[strategy])) for strategy in curves
    }
    print_header("set", *_STRATEGIES, "the app against file order", "interval coverage")
    print_row(
        name,
        *map(format_interval, decision_counts.values()),
        f"{np.mean(decision_counts['the app']) / np.mean(decision_counts['file order']):.2f}",
        f"{sum(coverage_flags)} of {len(coverage_flags)}",
    )
    return curves


def plot_curves(curves_by_dataset: dict[str, dict[str, list[Curve]]], output_path: Path) -> None:
    """Plot each strategy's mean curve, with one panel for each dataset."""
    import matplotlib.pyplot as plt

    panel_count = len(curves_by_dataset)
    figure, axes = plt.subplots(1, panel_count, figsize=(5 * panel_count, 3.6), squeeze=False)
    for axis, (name, curves_by_strategy) in zip(axes[0], curves_by_dataset.items(), strict=True):
        for strategy, curves in curves_by_strategy.items():
            decision_counts = np.arange(np.mean(list(map(_count_decisions_to_target, curves))) + 1)
            accuracies = [np.interp(decision_counts, *np.transpose(curve)) for curve in curves]
            axis.plot(decision_counts, np.mean(accuracies, axis=0), label=strategy)
        axis.axhline(_TARGET_ACCURACY_PERCENT, color="grey", linewidth=0.6)
        axis.set(title=name, xlabel="decisions", ylabel="frame accuracy, %", ylim=(0, 100))
    axes[0][0].legend(frameon=False, loc="lower right")
    figure.savefig(output_path, dpi=90, bbox_inches="tight")
