"""TransductiveHead on synthetic embeddings."""

import numpy as np
import pytest

from fieldshot.runtime.heads.prototype import PrototypeHead
from fieldshot.runtime.heads.transductive import TransductiveHead, predict_transductively
from tests.runtime.heads.clusters import SpeciesClusters

SUPPORT_CLASSES = np.arange(4)
QUERY_CLASSES = np.repeat(SUPPORT_CLASSES, 50)


@pytest.fixture
def clusters(crop_weights):
    return SpeciesClusters(crop_weights, noise=3)


@pytest.fixture
def inductive_head(crop_weights, clusters):
    return PrototypeHead(crop_weights, clusters.sample_embeddings(SUPPORT_CLASSES), SUPPORT_CLASSES)


@pytest.fixture
def queries(clusters):
    return clusters.sample_embeddings(QUERY_CLASSES)


def compute_accuracy(scores):
    return (scores.probabilities.argmax(axis=1) == QUERY_CLASSES).mean()


def test_unlabeled_embeddings_improve_accuracy_on_themselves(inductive_head, queries):
    scores = TransductiveHead(inductive_head, queries).predict_scores(queries)
    assert (
        compute_accuracy(scores) > compute_accuracy(inductive_head.predict_scores(queries)) + 0.03
    )


def test_unlabeled_embeddings_improve_accuracy_on_new_queries(inductive_head, clusters, queries):
    head = TransductiveHead(inductive_head, clusters.sample_embeddings(QUERY_CLASSES))
    inductive_accuracy = compute_accuracy(inductive_head.predict_scores(queries))
    assert compute_accuracy(head.predict_scores(queries)) > inductive_accuracy + 0.03


def test_probabilities_are_one_normalized_layer(inductive_head, queries):
    scores = TransductiveHead(inductive_head, queries).predict_scores(queries[:7])
    assert scores.layer_probabilities.shape == (1, 7, 4)
    assert scores.probabilities.sum(axis=1) == pytest.approx(1)


def test_out_of_distribution_cluster_does_not_raise_known(inductive_head, clusters):
    queries = clusters.sample_embeddings([7] * 100)
    scores = TransductiveHead(inductive_head, queries).predict_scores(queries)
    assert np.array_equal(scores.known, inductive_head.predict_scores(queries).known)


@pytest.mark.parametrize("copy_count", [1, 30])
def test_copies_of_query_do_not_change_its_probabilities(inductive_head, queries, copy_count):
    head = TransductiveHead(inductive_head, np.tile(queries[0], (copy_count, 1)))
    expected = inductive_head.predict_probabilities(queries[:1])
    assert head.predict_scores(queries[:1]).probabilities == pytest.approx(expected, abs=1e-3)


def test_scores_do_not_depend_on_query_batch(inductive_head, queries):
    head = TransductiveHead(inductive_head, queries)
    expected = head.predict_scores(queries).probabilities[60:61]
    assert head.predict_scores(queries[60:61]).probabilities == pytest.approx(expected, abs=1e-4)


def test_scores_do_not_depend_on_unlabeled_order(inductive_head, queries):
    expected = TransductiveHead(inductive_head, queries).predict_scores(queries).probabilities
    scores = TransductiveHead(inductive_head, queries[::-1].copy()).predict_scores(queries)
    assert scores.probabilities == pytest.approx(expected, abs=1e-4)


def test_predict_transductively_uses_queries_as_unlabeled_set(inductive_head, queries):
    expected = TransductiveHead(inductive_head, queries).predict_scores(queries).probabilities
    assert np.array_equal(predict_transductively(inductive_head, queries).probabilities, expected)
