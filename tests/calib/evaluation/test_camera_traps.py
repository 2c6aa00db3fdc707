"""Group-disjoint episodes and splits of camera-trap frames."""

import numpy as np
import pytest
from hypothesis import given, strategies

from fieldshot.calib.evaluation.camera_traps import (
    read_labelled_frames,
    sample_group_episode,
    split_train_test,
)
from tests.helpers import SHARED_DIRECTORY, requires_shared_data


@given(strategies.integers(0, 999), strategies.booleans())
def test_sample_group_episode_keeps_groups_disjoint(seed, has_one_species_per_group):
    rng, classes = np.random.default_rng(seed), np.tile([0, 1, 2, -1], 30)
    groups = rng.integers(0, 4, len(classes)) + has_one_species_per_group * 4 * np.abs(classes)
    episode, blank_rows = sample_group_episode(rng, classes, groups, np.array([1, 2, 3]))
    assert not set(groups[episode.support]) & {*groups[episode.queries], *groups[blank_rows]}
    assert np.bincount(classes[episode.support]).tolist() == [1, 2, 3]
    assert set(episode.query_classes) == {0, 1, 2} and set(classes[blank_rows]) <= {-1}


@requires_shared_data
@pytest.mark.parametrize(("name", "shared_label_count"), [("missouri", 1), ("caltech", 6)])
def test_split_train_test_keeps_groups_disjoint(name, shared_label_count):
    training_frames, test_frames = split_train_test(
        read_labelled_frames(SHARED_DIRECTORY / "traps" / f"{name}.csv")
    )
    assert not {frame.group for frame in training_frames} & {frame.group for frame in test_frames}
    assert (
        len({frame.label for frame in training_frames} & {frame.label for frame in test_frames})
        == shared_label_count
    )
