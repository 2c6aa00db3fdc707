"""SimilarityRanker on synthetic embeddings. Species 0 is the one that is searched for."""

import numpy as np
import pytest

from fieldshot.runtime.heads.ranking import SimilarityRanker, apply_detection_penalty
from tests.runtime.heads.clusters import SpeciesClusters


@pytest.fixture(params=["close-up", "crop"])
def any_weights(request, image_weights, crop_weights):
    return image_weights if request.param == "close-up" else crop_weights


@pytest.mark.parametrize(("match_count", "other_count"), [(5, 140), (140, 7)])
def test_matches_rank_first_whether_rare_or_common(any_weights, match_count, other_count):
    clusters = SpeciesClusters(any_weights, noise=1)
    species = np.append(np.zeros(match_count), 1 + np.arange(other_count) % 7)
    candidates = clusters.sample_embeddings(species)
    ranker = SimilarityRanker(any_weights, clusters.sample_embeddings([0, 0]), candidates)
    scores = ranker.compute_scores([candidates])
    assert scores.shape == species.shape and np.abs(scores).max() <= 1
    assert scores[species == 0].min() > scores[species != 0].max()


def test_scores_do_not_depend_on_batch_size(crop_weights):
    clusters = SpeciesClusters(crop_weights, noise=1)
    # More candidates than the 1,000 whose scores are smoothed.
    candidates = clusters.sample_embeddings(np.arange(1200) % 8)
    ranker = SimilarityRanker(crop_weights, clusters.sample_embeddings([0]), candidates[:100])
    scores = ranker.compute_scores(iter(np.array_split(candidates, 7)))
    assert scores == pytest.approx(ranker.compute_scores([candidates]), abs=1e-5)


def test_similar_neighbours_raise_score_of_weak_match(crop_weights):
    clusters = SpeciesClusters(crop_weights, noise=0.7)
    sample = clusters.sample_embeddings(1 + np.arange(70) % 7)
    ranker = SimilarityRanker(crop_weights, clusters.sample_embeddings([0]), sample)
    weak_match = 0.5 * clusters.sample_embeddings([0]) + 0.87 * clusters.sample_embeddings([1])
    among_others = ranker.compute_scores([weak_match, clusters.sample_embeddings([1] * 10)])
    among_matches = ranker.compute_scores([weak_match, clusters.sample_embeddings([0] * 10)])
    assert among_matches[0] > among_others[0] + 0.1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("sample_species", [[0], [0, 1], [0, 1, 2]])
def test_tiny_sample_still_ranks_match_first(any_weights, sample_species):
    clusters = SpeciesClusters(any_weights, noise=0.7)
    sample = clusters.sample_embeddings(sample_species)
    scores = SimilarityRanker(any_weights, clusters.sample_embeddings([0]), sample).compute_scores(
        [sample]
    )
    assert scores.argmax() == 0 and scores[0] > 0.2


def test_no_candidates_give_no_scores(crop_weights):
    clusters = SpeciesClusters(crop_weights, noise=1)
    examples, sample = clusters.sample_embeddings([0]), clusters.sample_embeddings([1, 2, 3])
    assert SimilarityRanker(crop_weights, examples, sample).compute_scores([]).shape == (0,)


def test_detection_penalty_is_linear_and_bounded():
    scores = apply_detection_penalty(np.array([0.5, 0.5, 0.5, -0.95]), np.array([1, 0.6, 0, 0]))
    assert scores == pytest.approx([0.5, 0.44, 0.35, -1])
