"""Mean accuracy over sampled episodes, with the same head that `classify` uses."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from fieldshot.calib.evaluation.datasets import PathsByClass, drop_small_classes, map_photos
from fieldshot.calib.evaluation.episodes import Episode, sample_episode
from fieldshot.runtime.base.arrays import Floats, Indices, normalize_rows
from fieldshot.runtime.base.defaults import MAX_TASK_COUNT, PROTOCOLS
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.progress import track_progress
from fieldshot.runtime.heads.metric import compute_class_means
from fieldshot.runtime.heads.names.semantics import ClassSemantics, build_class_semantics
from fieldshot.runtime.heads.prototype import PrototypeHead
from fieldshot.runtime.models.bundle import SEEN_CLASSES
from fieldshot.runtime.models.model import ModelBundle
from fieldshot.runtime.stages.embedding import Embedder

logger = logging.getLogger(__name__)

_DEFAULT_WAY = 5
_FIELD_QUERIES_PER_CLASS = 15
# The "imbalanced" protocol splits this many queries by a symmetric Dirichlet distribution.
_IMBALANCED_QUERY_COUNT = 75
_IMBALANCED_CONCENTRATION = 2.0


@dataclass(frozen=True)
class EvaluationProtocol:
    """The parameters of episode sampling.

    Attributes:
        name: one of `PROTOCOLS`, which sets the number of queries per class.
        way: classes per episode; None for five, or for all the classes if there are fewer.
        shot: support examples per class.
        tasks: the number of episodes.
    """

    name: str
    way: int | None
    shot: int
    tasks: int
    seed: int

    def __post_init__(self) -> None:
        if self.name not in PROTOCOLS:
            raise FieldshotError(
                f"protocol must be one of {', '.join(PROTOCOLS)}, not {self.name!r}"
            )
        if not 2 <= self.tasks <= MAX_TASK_COUNT:
            raise FieldshotError(f"tasks must be from 2 to {MAX_TASK_COUNT:,}, not {self.tasks}")
        if self.shot < 1:
            raise FieldshotError(f"shot must be at least 1, not {self.shot}")
        if self.way is not None and self.way < 2:
            raise FieldshotError(f"way must be at least 2, not {self.way}")

    def resolve_way(self, class_count: int) -> int:
        """Return the number of classes per episode, for a dataset with `class_count` classes."""
        if (self.way or 0) > class_count:
            raise FieldshotError(
                f"way is {self.way}, but only {class_count} classes have over {self.shot} photos"
            )
        return self.way or min(_DEFAULT_WAY, class_count)

    def sample_episodes(self, rows_by_class: Sequence[Indices]) -> Iterator[Episode]:
        """Yield `tasks` episodes from a dataset's rows. The same `seed` gives the same episodes."""
        rng, way = np.random.default_rng(self.seed), self.resolve_way(len(rows_by_class))
        shots = np.full(way, self.shot)
        query_counts: Indices = np.full(
            way, 1 if self.name == "paper" else _FIELD_QUERIES_PER_CLASS
        )
        for _ in range(self.tasks):
            if self.name == "imbalanced":
                proportions = rng.dirichlet([_IMBALANCED_CONCENTRATION] * way)
                query_counts = rng.multinomial(_IMBALANCED_QUERY_COUNT, proportions)
            yield sample_episode(rng, rows_by_class, shots, query_counts, repeat=False)


@dataclass(frozen=True)
class Evaluation:
    """Mean accuracies over the tasks, in percent. An interval is the half-width of a 95% CI.

    Attributes:
        baseline_accuracy: of nearest centroid by cosine, on the same embeddings and tasks.
        gain_interval: of the paired difference between the model and the baseline.
        by_layer: the accuracy after each layer of the head.
        joint: whether each task's queries were classified transductively.
        classes: the number of classes that tasks were sampled from.
        seen_classes: how many of those the model was trained or validated on.
        by_task: each task's accuracy. The same seed gives the same tasks.
    """

    accuracy: float
    interval: float
    baseline_accuracy: float
    baseline_interval: float
    gain_interval: float
    by_layer: tuple[float, ...]
    protocol: str
    joint: bool
    way: int
    shot: int
    tasks: int
    classes: int
    seen_classes: int
    by_task: tuple[float, ...] = field(repr=False)


@dataclass(frozen=True)
class EmbeddedDataset:
    """A labelled dataset's (photos, d) embeddings, and the model that computed them."""

    model: ModelBundle
    labels: list[str]
    rows_by_class: list[Indices]
    embeddings: Floats
    semantics: ClassSemantics

    def fit_head(self, episode: Episode) -> PrototypeHead:
        """Fit the model's head to the support set of `episode`."""
        semantics = self.semantics.select_classes(episode.classes)
        support = self.embeddings[episode.support]
        return PrototypeHead(
            self.model.encoder.head_weights, support, episode.support_classes, semantics
        )


def embed_dataset(
    model: ModelBundle,
    classes: PathsByClass,
    shot: int,
    name_overrides: Mapping[str, str],
    cache: bool,
    progress: bool,
) -> EmbeddedDataset:
    """Embed every readable photo, and keep the classes that have more than `shot` of them.

    Args:
        name_overrides: by label, the name or sense id to match instead of the label.
        cache: use the embedding cache.
        progress: show a progress bar.
    """
    rows_by_label: dict[str, list[int]] = defaultdict(list)
    embeddings = []
    embed_photo = Embedder.create(model, cache=cache).embed_photo
    results = map_photos(classes, embed_photo, "Embedding", progress, model.thread_count)
    for row, (label, embedding) in enumerate(results):
        rows_by_label[label].append(row)
        embeddings.append(embedding)
    usable_classes = drop_small_classes(rows_by_label, shot + 1)
    labels = list(usable_classes)
    return EmbeddedDataset(
        model=model,
        labels=labels,
        rows_by_class=[np.array(rows) for rows in usable_classes.values()],
        embeddings=np.stack(embeddings),
        semantics=build_class_semantics(model.vocabulary, labels, name_overrides),
    )


def measure_accuracy(
    dataset: EmbeddedDataset, protocol: EvaluationProtocol, progress: bool
) -> Evaluation:
    """Evaluate the model's head and a nearest-centroid baseline on the episodes of `protocol`."""
    manifest = dataset.model.bundle.manifest
    training_labels = cast(list[str], manifest.provenance.get(SEEN_CLASSES, []))
    seen_count = len(set(dataset.labels) & set(training_labels))
    if seen_count:
        logger.warning(
            "the model has seen %d of these classes, so its accuracy is optimistic", seen_count
        )
    transductive = manifest.head.joint and protocol.name != "field"
    layer_accuracies, baseline_accuracies = [], []
    episodes = protocol.sample_episodes(dataset.rows_by_class)
    for episode in track_progress(
        episodes, protocol.tasks, "Evaluating", show=progress, unit="task"
    ):
        support, queries = dataset.embeddings[episode.support], dataset.embeddings[episode.queries]
        scores = dataset.fit_head(episode).predict_scores(queries, transductive=transductive)
        predictions = scores.layer_probabilities.argmax(axis=-1)
        centroids = compute_class_means(normalize_rows(support), episode.support_classes)
        baseline_predictions = (queries @ normalize_rows(centroids).T).argmax(axis=1)
        layer_accuracies.append((predictions == episode.query_classes).mean(axis=1))
        baseline_accuracies.append((baseline_predictions == episode.query_classes).mean())
    layer_percentages = 100 * np.array(layer_accuracies)  # (tasks, layers)
    percentages = layer_percentages[:, -1]
    baseline_percentages = 100 * np.array(baseline_accuracies)
    return Evaluation(
        accuracy=_compute_mean(percentages),
        interval=_compute_interval(percentages),
        baseline_accuracy=_compute_mean(baseline_percentages),
        baseline_interval=_compute_interval(baseline_percentages),
        gain_interval=_compute_interval(percentages - baseline_percentages),
        by_layer=tuple(map(_compute_mean, layer_percentages.T)),
        protocol=protocol.name,
        joint=transductive,
        way=protocol.resolve_way(len(dataset.labels)),
        shot=protocol.shot,
        tasks=protocol.tasks,
        classes=len(dataset.labels),
        seen_classes=seen_count,
        by_task=tuple(percentages.round(2).tolist()),
    )


def _compute_mean(values: Floats) -> float:
    return round(float(values.mean()), 2)


def _compute_interval(values: Floats) -> float:
    """Return the half-width of the 95% confidence interval of the mean."""
    return round(float(1.96 * values.std(ddof=1) / len(values) ** 0.5), 2)
