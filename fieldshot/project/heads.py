"""A project's heads, which are fitted to its support set and its labelled examples together."""

import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fieldshot.runtime.base.arrays import Floats, Indices, normalize_rows
from fieldshot.runtime.heads.fitting import Head, fit_head
from fieldshot.runtime.heads.names.semantics import build_class_semantics
from fieldshot.runtime.models.encoder import Encoder
from fieldshot.runtime.models.model import ModelBundle
from fieldshot.runtime.postprocess.burst_fusion import DetectionScores
from fieldshot.runtime.support.file import NEGATIVE_CLASS
from fieldshot.runtime.support.heads import SupportHeads
from fieldshot.store.queries.examples import LabelledExample

# A named group consists of the animals that are most alike, so a head that is fitted to all of them
# underestimates their species' variation. A second head gets this many of each group.
_MAX_SPARSE_EXAMPLES_PER_GROUP = 2
# The second head scores only the queries whose `known` is lower than this.
_MAX_RESCORED_KNOWN = 0.9


@dataclass(frozen=True)
class _FittedHead:
    head: Head
    sparse_head: Head | None  # fitted to few examples of each named group, if that omits any
    class_indices: Indices  # for each of the head's classes, its index among the project's
    examples: Sequence[int | LabelledExample]  # an int is an index into the support set
    example_classes: Indices  # (examples,), the project's class indices, or `NEGATIVE_CLASS`
    example_embeddings: Floats  # (examples, d), adapted and normalized


class ProjectHeads:
    """One head for close-ups and one for crops, each fitted on first use. It is thread-safe.

    Args:
        model: its comparison encoders made the embeddings, and the methods take one of them.
        support_heads: supplies the support set and its embeddings, if the project has one.
        support_labels: the current name of each of the support set's classes.
        examples: the labelled examples.
        labels: the names of all classes. Some may have no example.
        name_overrides: the meanings of class names.
        unlabelled_embeddings: a sample (n, d) of the project's detections, by `is_whole`.
        group_ids: for each file that was named in a group of similar animals, that group's id.
    """

    def __init__(
        self,
        model: ModelBundle,
        support_heads: SupportHeads | None,
        support_labels: Sequence[str],
        examples: Sequence[LabelledExample],
        labels: Sequence[str],
        name_overrides: Mapping[str, str],
        unlabelled_embeddings: Mapping[bool, Floats],
        group_ids: Mapping[int, int] | None = None,
    ) -> None:
        self._group_ids = group_ids or {}
        self.model = model
        self.labels = labels
        self._support_heads = support_heads
        self._examples = examples
        self._class_indices: dict[str | None, int] = {
            label: index for index, label in enumerate(labels)
        }
        # `NEGATIVE_CLASS` is -1, so the last element maps it to itself.
        self._support_class_indices = np.array(
            [*(self._class_indices[label] for label in support_labels), NEGATIVE_CLASS]
        )
        self._name_overrides = name_overrides
        self._unlabelled_embeddings = unlabelled_embeddings
        self._fitted_heads: dict[str, _FittedHead | None] = {}
        self._fit_lock = threading.Lock()

    def predict_scores(self, encoder: Encoder, embeddings: Floats) -> DetectionScores:
        """Return scores over all of `labels` for `embeddings` (n, d), which `encoder` made.

        If `encoder` has no examples, the probabilities are uniform and `known` is 0.
        """
        shape = len(embeddings), max(len(self.labels), 1)
        if (fitted := self._get_fitted_head(encoder)) is None:
            return DetectionScores(np.full(shape, 1 / shape[1]), np.zeros(len(embeddings)))
        scores, probabilities = fitted.head.predict_scores(embeddings), np.zeros(shape)
        probabilities[:, fitted.class_indices] = scores.probabilities
        known = scores.known.copy()
        if fitted.sparse_head and len(rows := np.flatnonzero(known < _MAX_RESCORED_KNOWN)):
            sparse_known = fitted.sparse_head.predict_scores(embeddings[rows]).known
            known[rows] = np.maximum(known[rows], sparse_known)
        return DetectionScores(probabilities, known)

    def find_nearest_examples(
        self, encoder: Encoder, embedding: Floats, label: str, count: int
    ) -> list[int | LabelledExample]:
        """Return the `count` examples of `label` that are most similar to `embedding` (d,).

        An int is the index of a photo in the support set.
        """
        if (fitted := self._get_fitted_head(encoder)) is None or label not in self._class_indices:
            return []
        indices = np.flatnonzero(fitted.example_classes == self._class_indices[label])
        query = encoder.head_weights.adapt_embeddings(embedding[None])[0]
        similarities = fitted.example_embeddings[indices] @ query
        return [fitted.examples[index] for index in indices[np.argsort(-similarities)[:count]]]

    def get_example_embeddings(self, encoder: Encoder) -> Floats | None:
        """Return the adapted, normalized examples (n, d) of `encoder`'s head, if it has a head."""
        return fitted.example_embeddings if (fitted := self._get_fitted_head(encoder)) else None

    def _get_fitted_head(self, encoder: Encoder) -> _FittedHead | None:
        with self._fit_lock:
            if encoder.space_id not in self._fitted_heads:
                self._fitted_heads[encoder.space_id] = self._fit_head(encoder)
            return self._fitted_heads[encoder.space_id]

    def _fit_head(self, encoder: Encoder) -> _FittedHead | None:
        """Return the head for `encoder`'s embeddings, or None if it has no positive example."""
        is_crop = encoder.spec.input_kind == "crop"
        labelled = [
            example
            for example in self._examples
            if self.model.get_comparison_encoder(is_crop=not example.is_for_close_ups) is encoder
        ]
        examples: list[int | LabelledExample] = [*labelled]
        vectors = [example.embedding for example in labelled]
        classes = [self._class_indices.get(example.label, NEGATIVE_CLASS) for example in labelled]
        # A holdout group is one class in one burst. The support set's are numbered from 0.
        groups = [
            -2 - example.burst_id * len(self.labels) - class_index
            for example, class_index in zip(labelled, classes, strict=True)
        ]
        if self._support_heads:
            support = self._support_heads.support
            last_encoder = self.model.get_cascade(is_crop=is_crop)[-1]
            support_embeddings = self._support_heads.get_embeddings(last_encoder)
            examples = [*range(len(support_embeddings)), *labelled]
            vectors = [*support_embeddings, *vectors]
            classes = [*self._support_class_indices[support.classes], *classes]
            groups = [*support.holdout_groups, *groups]
        if not set(classes) - {NEGATIVE_CLASS}:
            return None
        embeddings, example_classes = np.stack(vectors), np.array(classes)
        is_positive = example_classes != NEGATIVE_CLASS
        class_indices = np.unique(example_classes[is_positive])
        head_classes = np.where(is_positive, np.searchsorted(class_indices, example_classes), -1)
        semantics = None
        if len(class_indices) > 1:
            names = [self.labels[index] for index in class_indices.tolist()]
            semantics = build_class_semantics(self.model.vocabulary, names, self._name_overrides)
        unlabelled = self._unlabelled_embeddings.get(not is_crop)
        weights = encoder.head_weights
        head = fit_head(weights, embeddings, head_classes, np.array(groups), semantics, unlabelled)
        normalized = normalize_rows(weights.adapt_embeddings(embeddings))
        sparse_head = None
        rows = self._select_sparse_rows(examples)
        # On camera-trap crops, a second head adds more wrong names than right ones.
        if not is_crop and len(class_indices) > 1 and len(rows) < len(examples):
            sparse_inputs = embeddings[rows], head_classes[rows], np.array(groups)[rows]
            sparse_head = fit_head(weights, *sparse_inputs, semantics)
        return _FittedHead(head, sparse_head, class_indices, examples, example_classes, normalized)

    def _select_sparse_rows(self, examples: Sequence[int | LabelledExample]) -> Indices:
        """Return the indices of `examples`, except those beyond the first few of each group."""
        group_sizes = Counter[tuple[int, str | None]]()
        rows = []
        for row, example in enumerate(examples):
            if not isinstance(example, int) and example.media_id in self._group_ids:
                key = self._group_ids[example.media_id], example.label
                group_sizes[key] += 1
                if group_sizes[key] > _MAX_SPARSE_EXAMPLES_PER_GROUP:
                    continue
            rows.append(row)
        return np.array(rows, np.int64)
