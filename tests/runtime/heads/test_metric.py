"""The Mahalanobis metric against its definition, and the head on extreme support sets."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fieldshot.runtime.base.arrays import normalize_rows
from fieldshot.runtime.heads.metric import (
    compute_class_means,
    compute_leave_one_out_cosines,
    fit_metric,
)
from fieldshot.runtime.heads.prototype import PrototypeHead

SHOTS = st.lists(st.integers(1, 9), min_size=2, max_size=6).filter(lambda shots: max(shots) > 1)
DEFAULT_MODEL_WIDTH = 1664


def sample_support(shots, width=12):
    rng = np.random.default_rng(0)
    classes = np.repeat(np.arange(len(shots)), shots)
    noise = rng.normal(size=(len(classes), width))
    return (rng.normal(size=(len(shots), width))[classes] + noise).astype(np.float32), classes


def compute_reference_cosines(queries, support, classes, ridge):
    """Return Mahalanobis cosines by the definition, with an explicit matrix inverse."""
    means = compute_class_means(support, classes)
    residuals = support - means[classes]
    precision = np.linalg.inv(residuals.T @ residuals + ridge * np.eye(support.shape[1]))
    whitening = np.linalg.cholesky(precision)
    return normalize_rows(queries @ whitening) @ normalize_rows(means @ whitening).T


@given(SHOTS)
def test_both_decompositions_match_definition(shots):
    embeddings, classes = sample_support(shots)
    metric = fit_metric(embeddings, classes, [4, 8], [1, 0.5])
    scaled = (embeddings - metric.centre) * metric.scale
    assert np.linalg.norm(scaled[:, 4:], axis=1).mean() == pytest.approx(0.5, abs=1e-4)
    residuals = scaled - compute_class_means(scaled, classes)[classes]
    ridge = np.square(residuals).sum() / min(len(classes) - len(shots), 12)
    cosines = normalize_rows(metric.whiten(embeddings)) @ normalize_rows(metric.means).T
    expected = compute_reference_cosines(scaled, scaled, classes, ridge)
    assert cosines == pytest.approx(expected, abs=1e-3)


@given(SHOTS)
def test_leave_one_out_cosines_match_refit(shots):
    embeddings, classes = sample_support(shots)
    metric = replace(fit_metric(embeddings, classes, [12], [1]), excess_noise=np.zeros(len(shots)))
    scaled = (embeddings - metric.centre) * metric.scale
    rows = np.flatnonzero(np.array(shots)[classes] > 1)
    cosines = compute_leave_one_out_cosines(
        metric, embeddings[rows], classes[rows], np.array(shots)[classes[rows]]
    )
    for row, row_cosines in zip(rows, cosines, strict=True):
        remaining = np.delete(scaled, row, axis=0), np.delete(classes, row)
        expected = compute_reference_cosines(scaled[row], *remaining, metric.ridge)
        assert row_cosines == pytest.approx(expected, abs=1e-3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shots", [[1, 1], [1, 300], [2] * 1000])
def test_head_classifies_its_support_examples_correctly(image_weights, shots):
    embeddings, classes = sample_support(shots, DEFAULT_MODEL_WIDTH)
    probabilities = PrototypeHead(image_weights, embeddings, classes).predict_probabilities(
        embeddings
    )
    assert (probabilities.argmax(axis=1) == classes).all()


@pytest.mark.filterwarnings("error")
def test_identical_classes_get_equal_probabilities(image_weights):
    example, _ = sample_support([1], DEFAULT_MODEL_WIDTH)
    queries, _ = sample_support([3], DEFAULT_MODEL_WIDTH)
    embeddings = np.repeat(normalize_rows(example), 6, axis=0)
    head = PrototypeHead(image_weights, embeddings, np.array([0, 0, 0, 1, 1, 1]))
    assert head.predict_probabilities(queries) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("shots", [[1, 30], [1, 30] * 5])
def test_imbalanced_support_is_not_biased_against_one_shot_classes(image_weights, shots):
    rng = np.random.default_rng(0)
    centres = 0.4 * rng.normal(size=(len(shots), DEFAULT_MODEL_WIDTH))

    def sample_embeddings(counts):
        classes = np.repeat(np.arange(len(counts)), counts)
        noise = rng.normal(size=(len(classes), DEFAULT_MODEL_WIDTH))
        return (centres[classes] + noise).astype(np.float32), classes

    queries, true_classes = sample_embeddings([40] * len(shots))
    probabilities = PrototypeHead(image_weights, *sample_embeddings(shots)).predict_probabilities(
        queries
    )
    assert (probabilities.argmax(axis=1) == true_classes).mean() > 0.97
