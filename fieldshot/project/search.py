"""Ranking a project's files by their similarity to some examples, from the stored embeddings."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

from fieldshot.project.rescoring import list_compatible_config_ids
from fieldshot.runtime.base.arrays import Floats
from fieldshot.runtime.detection.motion import apply_motion_evidence
from fieldshot.runtime.heads.ranking import (
    RANKING_SAMPLE_SIZE,
    SimilarityRanker,
    apply_detection_penalty,
)
from fieldshot.runtime.models.encoder import Encoder
from fieldshot.runtime.models.model import ModelBundle
from fieldshot.store.database import Store
from fieldshot.store.detections import iter_embeddings, read_embedded_detections, sample_embeddings

_EMBEDDING_BATCH_SIZE = 2048


class BestDetection(NamedTuple):
    """The detection in a file that is most similar to the examples."""

    score: float  # from -1 to 1
    detection_id: int


def score_media_by_similarity(
    store: Store, model: ModelBundle, embed_examples: Callable[[Encoder], Floats | None]
) -> dict[int, BestDetection]:
    """Return the best detection of each file that has an embedded one, by media id.

    Args:
        embed_examples: returns the examples' embeddings (n, d) by one of the model's comparison
            encoders, or None to skip that encoder's detections.
    """
    best: dict[int, BestDetection] = {}
    for media_id, detection_id, score in _score_detections(store, model, embed_examples):
        if media_id not in best or score > best[media_id].score:
            best[media_id] = BestDetection(score, detection_id)
    return best


def _score_detections(
    store: Store, model: ModelBundle, embed_examples: Callable[[Encoder], Floats | None]
) -> Iterator[tuple[int, int, float]]:
    """Yield the media id, detection id and score of each embedded detection."""
    config_ids = list_compatible_config_ids(store, model)
    samples = sample_embeddings(store, config_ids, RANKING_SAMPLE_SIZE // 2)
    for is_whole in (True, False):
        encoder = model.get_comparison_encoder(is_crop=not is_whole)
        detections = read_embedded_detections(store, config_ids, is_whole=is_whole)
        if detections is None or (examples := embed_examples(encoder)) is None:
            continue
        batches = iter_embeddings(
            store, config_ids, is_whole=is_whole, batch_size=_EMBEDDING_BATCH_SIZE
        )
        first_batch = next(batches)
        sample = samples.get(is_whole, first_batch[:RANKING_SAMPLE_SIZE])
        ranker = SimilarityRanker(encoder.head_weights, examples, sample)
        scores = apply_detection_penalty(
            ranker.compute_scores(chain([first_batch], batches)),
            apply_motion_evidence(detections.confidence, detections.motion),
        )
        yield from zip(
            detections.media_id.tolist(),
            detections.detection_id.tolist(),
            scores.tolist(),
            strict=True,
        )
