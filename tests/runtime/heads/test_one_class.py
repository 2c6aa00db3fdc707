"""OneClassHead on synthetic embeddings. Species 0 is the enrolled class."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from fieldshot.runtime.heads.one_class import OneClassHead
from tests.runtime.heads.clusters import SpeciesClusters

OTHER_SPECIES = np.repeat(np.arange(1, 8), 5)


@pytest.fixture(params=["close-up", "crop", "no confidence network"])
def any_weights(request, image_weights, crop_weights):
    if request.param == "no confidence network":
        settings = replace(image_weights.settings, known_cosine=0.3)
        spec = replace(image_weights.spec, settings=settings, confidence_net=None)
        return replace(image_weights, spec=spec, adapter=None)
    return image_weights if request.param == "close-up" else crop_weights


def fit_head(head_weights, examples, *, groups=None, negatives=None, unlabeled=None):
    groups = np.arange(len(examples)) if groups is None else groups
    negatives = examples[:0] if negatives is None else negatives
    return OneClassHead(head_weights, examples, groups, negatives, unlabeled)


def test_known_separates_class_from_other_species(any_weights):
    clusters = SpeciesClusters(any_weights, noise=0.7)
    head = fit_head(any_weights, clusters.sample_embeddings([0] * 5))
    assert head.predict_scores(clusters.sample_embeddings([0] * 20)).known.min() > 0.5
    assert head.predict_scores(clusters.sample_embeddings(OTHER_SPECIES)).known.max() < 0.5


def test_class_probability_is_always_one(any_weights):
    clusters = SpeciesClusters(any_weights, noise=0.7)
    head = fit_head(any_weights, clusters.sample_embeddings([0]))
    scores = head.predict_scores(clusters.sample_embeddings([0, 1, 2]))
    assert scores.layer_probabilities.tolist() == [[[1], [1], [1]]]


def test_single_query_scores_as_in_batch(any_weights):
    clusters = SpeciesClusters(any_weights, noise=2)
    head = fit_head(any_weights, clusters.sample_embeddings([0] * 3))
    queries = clusters.sample_embeddings([0, 0, 1, 2])
    single_known = np.concatenate([head.predict_scores(query[None]).known for query in queries])
    assert single_known == pytest.approx(head.predict_scores(queries).known, rel=1e-9)


def test_negative_examples_reject_similar_species(crop_weights):
    clusters = SpeciesClusters(crop_weights, noise=0.5)

    def sample_similar_species(count):
        mixture = 2 * clusters.sample_embeddings([0] * count)
        mixture += clusters.sample_embeddings([1] * count)
        return mixture / np.linalg.norm(mixture, axis=1, keepdims=True)

    examples, queries = clusters.sample_embeddings([0] * 5), sample_similar_species(10)
    baseline = fit_head(crop_weights, examples)
    head = fit_head(crop_weights, examples, negatives=queries)
    assert baseline.predict_scores(queries).known.min() > 0.5
    assert head.predict_scores(queries).known.max() < 0.5
    assert head.predict_scores(clusters.sample_embeddings([0] * 10)).known.min() > 0.5


def test_similar_examples_raise_threshold_only_across_holdout_groups(crop_weights):
    clusters = SpeciesClusters(crop_weights, noise=1.5)
    copies = np.repeat(clusters.sample_embeddings([0]), 4, axis=0)
    queries = clusters.sample_embeddings([0] * 10)
    expected = fit_head(crop_weights, copies[:1]).predict_scores(queries).known
    one_group = fit_head(crop_weights, copies, groups=np.zeros(4, int))
    assert one_group.predict_scores(queries).known == pytest.approx(expected, abs=1e-4)
    assert (
        expected.mean() > 0.5 > fit_head(crop_weights, copies).predict_scores(queries).known.max()
    )


def test_unlabeled_embeddings_remove_component_shared_by_all_species(crop_weights):
    clusters = SpeciesClusters(crop_weights, noise=0.7, species_count=9)
    background = clusters.sample_embeddings([8])

    def sample_with_background(species):
        return (clusters.sample_embeddings(species) + 0.3 * background) / np.float32(1.09**0.5)

    example, negatives = sample_with_background([0]), sample_with_background(OTHER_SPECIES)
    baseline = fit_head(crop_weights, example)
    head = fit_head(crop_weights, example, unlabeled=negatives)
    assert (baseline.predict_scores(negatives).known > 0.5).mean() > 0.7
    assert (head.predict_scores(negatives).known > 0.5).mean() < 0.2
    assert head.predict_scores(sample_with_background([0] * 10)).known.min() > 0.5


@pytest.mark.parametrize(
    "species", [[], [1, 2, 3, 4], [0] * 30 + [1, 2, 3, 4, 5, 6]], ids=["empty", "count", "fraction"]
)
def test_unlabeled_embeddings_with_few_outliers_are_ignored(crop_weights, species):
    clusters = SpeciesClusters(crop_weights, noise=0.7)
    examples, queries = clusters.sample_embeddings([0] * 3), clusters.sample_embeddings([0, 1])
    head = fit_head(crop_weights, examples, unlabeled=clusters.sample_embeddings(species))
    expected = fit_head(crop_weights, examples).predict_scores(queries).known
    assert np.array_equal(head.predict_scores(queries).known, expected)


def test_pickle_omits_weights_until_they_are_attached(crop_weights):
    clusters = SpeciesClusters(crop_weights, noise=2)
    head = fit_head(crop_weights, clusters.sample_embeddings([0] * 3))
    queries = clusters.sample_embeddings([0, 1])
    restored = pickle.loads(pickle.dumps(head))
    assert restored.head_weights is None
    restored.attach_weights(crop_weights)
    assert np.array_equal(
        restored.predict_scores(queries).known, head.predict_scores(queries).known
    )
