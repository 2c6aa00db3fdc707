"""Tuning of the backbone weights and the logit scale."""

import numpy as np
import pytest

from fieldshot.runtime.heads.tuning import tune_metric
from fieldshot.runtime.models.manifest import HeadSettings

SETTINGS = HeadSettings([40, 40], [[1, 1], [1, 0.3], [1, 3]], logit_scale=18, known_cosine=0.2)


def sample_support(way, shot, informative_columns):
    rng = np.random.default_rng(0)
    classes = np.repeat(np.arange(way), shot)
    embeddings = rng.normal(size=(len(classes), 80))
    embeddings[:, informative_columns] += 0.7 * rng.normal(size=(way, 40))[classes]
    return embeddings.astype(np.float32), classes


@pytest.mark.parametrize(("way", "shot"), [(20, 5), (300, 5), (8, 200)])
@pytest.mark.parametrize(
    ("informative_columns", "expected_weight"), [(slice(40), 0.3), (slice(40, 80), 3)]
)
def test_tune_metric_favours_informative_backbone(way, shot, informative_columns, expected_weight):
    assert tune_metric(*sample_support(way, shot, informative_columns), SETTINGS).weights == [
        1,
        expected_weight,
    ]


def test_tune_metric_keeps_defaults_for_one_shot_support():
    tuned = tune_metric(*sample_support(20, 1, slice(40)), SETTINGS)
    assert (tuned.weights, tuned.logit_scale) == ([1, 1], pytest.approx(18))


def test_tune_metric_lowers_logit_scale_for_inseparable_classes():
    embeddings, classes = sample_support(20, 10, slice(40))
    shuffled = np.random.default_rng(0).permutation(classes)
    assert tune_metric(embeddings, shuffled, SETTINGS).logit_scale < 7
