"""The prior that the animals of one frame share."""

import numpy as np
import pytest

from fieldshot.runtime.postprocess.burst_fusion import DetectionScores
from fieldshot.runtime.postprocess.frame_prior import apply_frame_prior


def make_scores(top_classes, top_probabilities, class_count, known=0.9):
    """Return scores whose remaining probability is spread evenly over the other classes."""
    top_probabilities = np.broadcast_to(top_probabilities, len(top_classes))
    remainders = (1 - top_probabilities[:, None]) / (class_count - 1)
    probabilities = np.repeat(remainders, class_count, axis=1)
    probabilities[np.arange(len(top_classes)), top_classes] = top_probabilities
    return DetectionScores(probabilities, np.broadcast_to(known, len(top_classes)))


def apply_to_one_frame(scores):
    return apply_frame_prior(scores, np.zeros(len(scores.known), int))


def test_only_animal_of_a_frame_keeps_its_scores():
    scores = make_scores([0, 1, 1, 2], 0.5, 3)
    fused = apply_frame_prior(scores, np.array([0, 1, 1, 4]))
    assert (fused.probabilities[[0, 3]] == scores.probabilities[[0, 3]]).all()
    assert (fused.known[[0, 3]] == 0.9).all()
    assert (fused.probabilities[[1, 2], 1] > 0.5).all()


def test_uncertain_animals_take_class_of_their_herd():
    fused = apply_to_one_frame(make_scores([0, 0, 0, 1, 2], [0.8, 0.7, 0.6, 0.5, 0.45], 6))
    assert fused.probabilities.argmax(axis=1).tolist() == [0] * 5


@pytest.mark.parametrize(
    ("top_classes", "top_probability", "class_count"),
    [([0, 1, 1], 0.9, 2), ([*range(8)] * 5, 0.7, 8), ([0] * 299 + [1], 0.9, 400)],
    ids=["one and two", "eight species", "rare species in a flock"],
)
def test_distinct_species_stay_apart(top_classes, top_probability, class_count):
    fused = apply_to_one_frame(make_scores(top_classes, top_probability, class_count))
    assert fused.probabilities.argmax(axis=1).tolist() == top_classes


def test_herd_raises_borderline_known_but_not_that_of_an_outlier():
    fused = apply_to_one_frame(make_scores([0] * 300, 0.9, 3, [0.4, 0.1] + [0.9] * 298))
    assert fused.known[1] < 0.5 < fused.known[0]
