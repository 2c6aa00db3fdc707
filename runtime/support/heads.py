"""A support set's heads: one for each encoder that its queries reach."""

import logging
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from fieldshot.runtime.base.arrays import Floats
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.heads.fitting import Head, fit_head
from fieldshot.runtime.heads.names.semantics import build_class_semantics
from fieldshot.runtime.heads.prototype import ClassScores, PrototypeHead
from fieldshot.runtime.heads.transductive import TransductiveHead, predict_transductively
from fieldshot.runtime.models.encoder import Encoder
from fieldshot.runtime.stages.embedding import Embedder
from fieldshot.runtime.support.enrollment import EmbeddedSupportSet, embed_support_with
from fieldshot.runtime.support.file import SupportSet
from fieldshot.runtime.support.validation import Review, validate_support

logger = logging.getLogger(__name__)

Value = TypeVar("Value")

# The mean of more examples than this has little of the first encoder's noise left.
_MAX_SHOT_FOR_REEMBEDDING = 10
# Above this weight, the second backbone decides, and refining the first one's features is no gain.
_MAX_SECOND_BACKBONE_WEIGHT = 1.5


@dataclass(frozen=True)
class FittedHeads:
    """All heads of a support set in picklable form, so that other processes score identically."""

    support: SupportSet
    heads: Mapping[str, Head]  # by `Encoder.space_id`


class SupportHeads:
    """Fits each encoder's head when a query first needs it. Threads may share it."""

    def __init__(
        self,
        embedded: EmbeddedSupportSet,
        embedder: Embedder,
        name_overrides: Mapping[str, str] | None = None,
    ) -> None:
        """Fit nothing yet. The classes' names are used only if `name_overrides` is not None."""
        self.embedded, self.support = embedded, embedded.support
        self.name_overrides = name_overrides
        self.embedder, self._model = embedder, embedder.model
        self._semantics = None
        if name_overrides is not None:
            vocabulary, labels = self._model.vocabulary, self.support.labels
            self._semantics = build_class_semantics(vocabulary, labels, name_overrides)
        self._embeddings: dict[str, Floats] = {}
        self._heads: dict[str, Head] = {}
        self._lock = threading.RLock()

    @staticmethod
    def restore(fitted: FittedHeads, embedder: Embedder) -> "SupportHeads":
        """Return heads that another process fitted, which never read the example photos."""
        heads = SupportHeads(EmbeddedSupportSet(fitted.support, ()), embedder)
        for encoder in heads._list_encoders():
            head = heads._heads[encoder.space_id] = fitted.heads[encoder.space_id]
            assert not isinstance(head, TransductiveHead)
            head.attach_weights(encoder.head_weights)
        return heads

    def fit_all(self) -> FittedHeads:
        """Fit the head of every encoder, for `restore` in other processes."""
        heads = {encoder.space_id: self.get_head(encoder) for encoder in self._list_encoders()}
        return FittedHeads(self.support, heads)

    @property
    def typical_cascade(self) -> tuple[Encoder, ...]:
        """The encoders that queries like the support set's own photos go through."""
        return self._model.get_cascade(is_crop=self.support.is_from_frames)

    def prepare_embeddings(self) -> None:
        """Embed the examples for a later stage with its own head now, and not during a job.

        That takes long, and needs the examples' files.
        """
        encoder = self._model.get_comparison_encoder(is_crop=self.support.is_from_frames)
        if encoder.previous:
            self.get_embeddings(encoder)

    def get_embeddings(self, encoder: Encoder) -> Floats:
        """Return the examples' (photos, d) embeddings to compare `encoder`'s queries with."""

        def embed_examples() -> Floats:
            if not (encoder.previous and encoder.shares_previous_head):
                return embed_support_with(self.embedded, self.embedder, encoder)
            if self._should_reembed(encoder, encoder.previous):
                try:
                    return embed_support_with(self.embedded, self.embedder, encoder)
                except (FieldshotError, OSError) as error:
                    logger.warning("the examples are not embedded for refinement: %s", error)
            return self.get_embeddings(encoder.previous)

        return self._get_or_compute(self._embeddings, encoder, embed_examples)

    def get_head(self, encoder: Encoder) -> Head:
        """Return the head for `encoder`'s embeddings, fitting it on the first call."""

        def fit() -> Head:
            embeddings, previous = self.get_embeddings(encoder), encoder.previous
            if previous and embeddings is self._embeddings.get(previous.space_id):
                return self.get_head(previous)
            return self._fit_head(encoder)

        return self._get_or_compute(self._heads, encoder, fit)

    def predict_transductively(self, encoder: Encoder, queries: Floats) -> ClassScores:
        """Score `queries` (n, d) together, so that they inform each other."""
        if isinstance(head := self.get_head(encoder), PrototypeHead):
            return predict_transductively(head, queries)
        return self._fit_head(encoder, queries).predict_scores(queries)

    def validate_examples(self) -> Review:
        """Estimate the support set's accuracy, with the head that uncertain queries would get."""
        encoder = self.typical_cascade[-1]
        head = self.get_head(encoder)
        return validate_support(
            head if isinstance(head, PrototypeHead) else None, self.support, self._model
        )

    def benefits_from_stage(self, encoder: Encoder) -> bool:
        """Return whether uncertain queries gain from the refinement stage `encoder`.

        A stage that only raises the resolution gains nothing with one class, or where the
        backbone that it does not replace decides.
        """
        if not (encoder.previous and encoder.shares_previous_head):
            return True
        head = self.get_head(encoder.previous)
        return (
            isinstance(head, PrototypeHead)
            and head.tuned_metric.weights[-1] <= _MAX_SECOND_BACKBONE_WEIGHT
        )

    def _list_encoders(self) -> list[Encoder]:
        cascades = (self._model.get_cascade(is_crop=is_crop) for is_crop in (False, True))
        return [encoder for cascade in cascades for encoder in cascade]

    def _should_reembed(self, encoder: Encoder, previous: Encoder) -> bool:
        """Return whether enough queries will be refined to justify embedding the examples again."""
        if np.median(list(self.support.photo_counts.values())) > _MAX_SHOT_FOR_REEMBEDDING:
            return False
        head = self.get_head(previous)
        is_hard_task = isinstance(head, PrototypeHead) and head.is_hard_task
        return is_hard_task and self.benefits_from_stage(encoder)

    def _fit_head(self, encoder: Encoder, unlabeled_embeddings: Floats | None = None) -> Head:
        return fit_head(
            encoder.head_weights,
            self.get_embeddings(encoder),
            self.support.classes,
            self.support.holdout_groups,
            self._semantics,
            unlabeled_embeddings,
        )

    def _get_or_compute(
        self, values: dict[str, Value], encoder: Encoder, compute: Callable[[], Value]
    ) -> Value:
        # An existing value is read without the lock, which embedding the examples holds for long.
        if encoder.space_id not in values:
            with self._lock:
                if encoder.space_id not in values:
                    values[encoder.space_id] = compute()
        return values[encoder.space_id]
