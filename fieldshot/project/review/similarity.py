"""Finds similar animals by their embeddings: groups to label together, and nearest neighbours."""

import math
from typing import NamedTuple

import numpy as np

from fieldshot.project.heads import ProjectHeads
from fieldshot.project.rescoring import list_compatible_config_ids
from fieldshot.project.search import score_media_by_similarity
from fieldshot.runtime.base.arrays import Floats, normalize_rows
from fieldshot.runtime.models.encoder import Encoder
from fieldshot.runtime.models.model import ModelBundle
from fieldshot.store.database import Store
from fieldshot.store.queries.review import (
    list_unverified_burst_detections,
    read_detection_embeddings,
    read_primary_embedding,
)

GROUPS_PER_PAGE = 6
_MAX_GROUP_SIZE = 12
_MAX_NEIGHBOURS = 4 * _MAX_GROUP_SIZE
_MAX_CLUSTERED_DETECTIONS = 2000
_MIN_DETECTION_CONFIDENCE = 0.5
# The lowest cosine similarity to a group's seed, after the mean embedding is subtracted.
_MIN_GROUP_SIMILARITY = 0.3
# The mean of a few embeddings is shrunk toward zero, as if this many zero vectors were added.
_MEAN_PRIOR_COUNT = 10
# A floor on novelty, so that a group of an already labelled class can still be offered.
_MAX_NOVELTY_PENALTY = 0.95


class _Cluster(NamedTuple):
    score: float
    indices: list[int]  # the seed first


def find_similar_groups(store: Store, heads: ProjectHeads, count: int) -> list[list[int]]:
    """Return up to `count` groups of similar unverified animals, as lists of media ids.

    A burst contributes at most one media file. Large groups that are unlike the examples of
    `heads` come first.
    """
    config_ids = list_compatible_config_ids(store, heads.model)
    all_detections = list_unverified_burst_detections(store, config_ids, _MIN_DETECTION_CONFIDENCE)
    scored_groups = []
    # Crops and full frames have different encoders, so they are clustered separately.
    for is_full_frame in (False, True):
        detections = [
            detection for detection in all_detections if detection.is_full_frame == is_full_frame
        ]
        detections = detections[:: len(detections) // _MAX_CLUSTERED_DETECTIONS + 1]
        if not detections:
            continue
        encoder = heads.model.get_comparison_encoder(is_crop=not is_full_frame)
        detection_ids = [detection.detection_id for detection in detections]
        embeddings = read_detection_embeddings(store, detection_ids)
        embeddings = normalize_rows(encoder.head_weights.adapt_embeddings(embeddings))
        for cluster in _cluster_embeddings(
            embeddings, heads.get_example_embeddings(encoder), count
        ):
            media_ids = [detections[index].media_id for index in cluster.indices]
            scored_groups.append((cluster.score, media_ids))
    return [media_ids for _, media_ids in sorted(scored_groups, reverse=True)[:count]]


def score_similar_media(store: Store, model: ModelBundle, media_id: int) -> dict[int, float]:
    """Return the similarity to `media_id` of each comparable file. Its own is infinite."""
    scores = {}
    if primary := get_primary_embedding(store, model, media_id):
        query_encoder, embedding = primary
        best_detections = score_media_by_similarity(
            store, model, lambda encoder: embedding[None] if encoder is query_encoder else None
        )
        scores = {other_id: best.score for other_id, best in best_detections.items()}
    return scores | {media_id: math.inf}


def get_primary_embedding(
    store: Store, model: ModelBundle, media_id: int
) -> tuple[Encoder, Floats] | None:
    """Return the encoder and the embedding (d,) of a media file's most confident detection.

    The result is None if the file has no embedding in the space of `model`.
    """
    primary = read_primary_embedding(store, media_id, list_compatible_config_ids(store, model))
    if primary is None:
        return None
    return model.get_comparison_encoder(is_crop=not primary.is_full_frame), primary.embedding


def _cluster_embeddings(
    embeddings: Floats, example_embeddings: Floats | None, max_clusters: int
) -> list[_Cluster]:
    """Return clusters that are built greedily, each from a seed and its unassigned neighbours.

    A seed's score is the sum of its neighbours' similarities, times the square of its novelty:
    its cosine distance to the nearest example or earlier cluster.

    Args:
        embeddings: (n, d), normalized.
        example_embeddings: (m, d) of the labelled examples, normalized.
    """
    embedding_count = len(embeddings)
    mean = embeddings.mean(axis=0) * embedding_count / (embedding_count + _MEAN_PRIOR_COUNT)
    centred = normalize_rows(embeddings - mean)
    similarities = centred @ centred.T
    novelty = np.ones(embedding_count)
    if example_embeddings is not None:
        example_similarities = centred @ normalize_rows(example_embeddings - mean).T
        novelty = 1 - example_similarities.max(axis=1).clip(0, _MAX_NOVELTY_PENALTY)
    neighbours = np.argsort(-similarities, axis=1, kind="stable")[:, :_MAX_NEIGHBOURS]
    neighbour_similarities = np.take_along_axis(similarities, neighbours, axis=1)
    is_unassigned = np.ones(embedding_count, bool)
    clusters: list[_Cluster] = []
    while is_unassigned.any() and len(clusters) < max_clusters:
        is_member = is_unassigned[neighbours] & (neighbour_similarities >= _MIN_GROUP_SIMILARITY)
        is_member &= is_member.cumsum(axis=1) <= _MAX_GROUP_SIZE
        density = (is_member * neighbour_similarities).sum(axis=1)
        scores = np.where(is_unassigned, density * novelty**2, -1)
        seed = int(scores.argmax())
        indices = list(dict.fromkeys([seed, *neighbours[seed][is_member[seed]].tolist()]))
        clusters.append(_Cluster(float(scores[seed]), indices))
        is_unassigned[indices] = False
        # The next cluster should be of another species.
        penalty = similarities[indices].max(axis=0).clip(0, _MAX_NOVELTY_PENALTY)
        novelty = np.minimum(novelty, 1 - penalty)
    return clusters
