"""Computing a project's predictions from its stored detections and embeddings."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fieldshot.project.background import apply_background_evidence
from fieldshot.project.examples import CrossEmbedder, select_examples
from fieldshot.project.heads import ProjectHeads
from fieldshot.project.prediction_builder import PredictionBuilder
from fieldshot.runtime.base.workers import map_ordered
from fieldshot.runtime.detection.false_positives import FalsePositiveFilter
from fieldshot.runtime.models.migrations import build_model_identity
from fieldshot.runtime.models.model import ModelBundle
from fieldshot.runtime.options import InferenceOptions
from fieldshot.runtime.support.heads import SupportHeads
from fieldshot.store.database import Store
from fieldshot.store.detections import DetectionBatch, read_detection_batch, sample_embeddings
from fieldshot.store.inference_configs import list_config_ids
from fieldshot.store.labels import apply_class_renames, list_labelled_classes
from fieldshot.store.media.bursts import clear_pending_bursts, list_burst_ids, list_burst_media_ids
from fieldshot.store.media.captures import mark_incomplete_clips
from fieldshot.store.predictions import PredictionBatch, replace_predictions
from fieldshot.store.queries.examples import read_false_positives
from fieldshot.store.queries.review import read_named_group_ids

_MAX_BATCH_FILES = 2000
# The limit on a batch's files times the classes.
_MAX_BATCH_SCORES = 400_000
_SCORING_THREAD_COUNT = 2
# Roughly how many of the project's detections the heads get as unlabelled data.
_UNLABELLED_SAMPLE_SIZE = 400
_MAX_FALSE_POSITIVES_PER_STATION = 300


class _BurstBatch(NamedTuple):
    burst_ids: Sequence[int]
    media_ids: list[int]
    detections: DetectionBatch | None


def get_space_id(model: ModelBundle) -> str:
    """Return the id of the embedding space of `model`'s comparison encoders, as stored."""
    image_id = model.get_comparison_encoder(is_crop=False).space_id
    crop_id = model.get_comparison_encoder(is_crop=True).space_id
    return f"{image_id} {crop_id if model.has_crop_encoder else None}"


def list_compatible_config_ids(store: Store, model: ModelBundle) -> list[int]:
    """Return the inference configurations whose embeddings `model` can score."""
    return list_config_ids(store, get_space_id(model))


def get_label_revision(store: Store) -> int:
    """Return a counter that rises with every decision and every undo."""
    return int(store.get_metadata("label_changes", 0))


def has_unlearned_labels(store: Store) -> bool:
    """Return whether the labels have changed since all predictions were last computed."""
    return bool((store.get_metadata("basis") or {}).get("labels", 0) != get_label_revision(store))


class ProjectScorer:
    """Computes and stores predictions, with the labels as they were when it was created.

    Attributes:
        labels: the class names, those of the support set first.
        heads: the heads that score the embeddings.
    """

    def __init__(
        self,
        store: Store,
        model: ModelBundle,
        support_heads: SupportHeads | None,
        name_overrides: Mapping[str, str],
        options: InferenceOptions,
        cross_embedder: CrossEmbedder,
    ) -> None:
        self._store = store
        self._model = model
        manifest, config_ids = model.bundle.manifest, list_compatible_config_ids(store, model)
        original_labels = support_heads.support.labels if support_heads else ()
        with store.transaction(write=False):
            support_labels = apply_class_renames(store, original_labels)
            self.labels = list(dict.fromkeys([*support_labels, *list_labelled_classes(store)]))
            examples = select_examples(store, config_ids)
            group_ids = read_named_group_ids(store)
            filters = _load_false_positive_filters(store, config_ids)
            unlabelled = sample_embeddings(store, config_ids, _UNLABELLED_SAMPLE_SIZE)
            # All that the predictions depend on, besides the detections.
            self._fingerprint = {
                "model": build_model_identity(manifest),
                "support": [store.get_metadata("support"), name_overrides],
                "options": [
                    options.top_k,
                    options.min_known,
                    options.min_detection,
                    options.each_animal,
                ],
                "labels": get_label_revision(store),
                "examples": [len(examples), sum(example.detection_id for example in examples)],
                "sample": [
                    hashlib.sha256(unlabelled[is_whole].data).hexdigest()
                    for is_whole in sorted(unlabelled)
                ],
                "stations": store.get_metadata("station_changes", 0),
            }
        without_support = [example for example in examples if example.label not in support_labels]
        examples += cross_embedder.embed_missing_classes(store, without_support)
        with store.transaction():
            class_ids = np.array(list(map(store.register_class, self.labels)), np.int64)
            store.set_metadata(labels=original_labels)
        self.heads = ProjectHeads(
            model,
            support_heads,
            support_labels,
            examples,
            self.labels,
            name_overrides,
            unlabelled,
            group_ids,
        )
        self._builder = PredictionBuilder(self.heads, class_ids, filters, options)
        max_files = _MAX_BATCH_SCORES // max(len(self.labels), 1)
        self._batch_size = max(min(_MAX_BATCH_FILES, max_files), 1)

    @property
    def is_up_to_date(self) -> bool:
        """Whether the stored predictions are this scorer's, except for the pending bursts."""
        return bool(self._store.get_metadata("basis") == self._fingerprint)

    def update_predictions(self) -> None:
        """Bring every prediction up to date."""
        if not self.is_up_to_date:
            self._store.set_metadata(basis=None)
            self.score_batches(self.iter_burst_batches())
            self.mark_up_to_date()
        self.score_pending_bursts()

    def mark_up_to_date(self) -> None:
        """Record that this scorer has scored every burst."""
        self._store.set_metadata(basis=self._fingerprint)

    def score_pending_bursts(self) -> None:
        """Score the bursts that are new, or whose files have changed."""
        self.score_batches(self.iter_burst_batches(only_pending=True))

    def iter_burst_batches(
        self, after: int = 0, *, only_pending: bool = False
    ) -> Iterator[list[int]]:
        """Yield the burst ids above `after` in ascending order, in batches for `score_batches`."""
        while burst_ids := list_burst_ids(
            self._store, after=after, max_files=self._batch_size, only_pending=only_pending
        ):
            yield burst_ids
            after = burst_ids[-1]

    def score_batches(self, batches: Iterable[Sequence[int]]) -> None:
        """Compute the predictions for batches of burst ids, and store each batch atomically."""
        store, inputs = self._store, map(self._read_batch, batches)
        for batch, predictions in map_ordered(self._predict_batch, inputs, _SCORING_THREAD_COUNT):
            with store.transaction():
                replace_predictions(store, batch.media_ids, predictions)
                mark_incomplete_clips(store, batch.media_ids)
                clear_pending_bursts(store, batch.burst_ids)

    def _read_batch(self, burst_ids: Sequence[int]) -> _BurstBatch:
        """Read the bursts' files. One that another model embedded keeps its predictions."""
        store = self._store
        with store.transaction(write=False):
            config_ids = list_compatible_config_ids(store, self._model)
            media_ids = list_burst_media_ids(store, burst_ids, config_ids)
            if detections := read_detection_batch(store, media_ids):
                detections = apply_background_evidence(store, detections, config_ids)
            return _BurstBatch(burst_ids, media_ids, detections)

    def _predict_batch(self, batch: _BurstBatch) -> tuple[_BurstBatch, list[PredictionBatch]]:
        return batch, self._builder.build_file_predictions(batch.media_ids, batch.detections)


def _load_false_positive_filters(
    store: Store, config_ids: Sequence[int]
) -> dict[str, dict[bool, FalsePositiveFilter]]:
    """Return the filters by station, and then by whether they are for whole photos."""
    filters: dict[str, dict[bool, FalsePositiveFilter]] = {}
    limit = _MAX_FALSE_POSITIVES_PER_STATION
    for group in read_false_positives(store, config_ids, max_per_station=limit):
        station_filters = filters.setdefault(group.station, {})
        station_filters[group.is_whole] = FalsePositiveFilter(group.embeddings, group.boxes)
    return filters
