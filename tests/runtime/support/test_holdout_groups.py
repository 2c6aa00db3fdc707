"""Assignment of support photos to holdout groups, and cross-validation with them."""

import numpy as np

from fieldshot.runtime.base.arrays import normalize_rows
from fieldshot.runtime.heads.prototype import PrototypeHead
from fieldshot.runtime.support.holdout_groups import assign_holdout_groups


def test_photos_within_a_minute_share_group_in_any_order():
    times = [f"2026-05-01T06:{suffix}" for suffix in ("01:30", "00:00", "09:00+02:00", "00:45")]
    assert assign_holdout_groups([*times, None], [b""] * 5).tolist() == [0, 0, 2, 0, 4]


def test_frames_of_one_view_share_group_but_black_frames_do_not():
    view, other_view = np.random.default_rng(0).integers(0, 256, (2, 150), np.uint8)
    occluded_view = np.append(other_view[:40], view[40:])
    hashes = [bits.tobytes() for bits in (view, other_view[::-1], occluded_view)] + [bytes(150)] * 2
    assert assign_holdout_groups([None] * 5, hashes).tolist() == [0, 1, 0, 3, 4]


def test_cross_validation_does_not_leak_within_group(crop_weights):
    """Each group is a tight cluster, and its position is independent of its class."""
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(24), 4)
    classes = groups // 6
    embeddings = normalize_rows(
        rng.normal(size=(24, 384))[groups] + 0.6 * rng.normal(size=(96, 384))
    )

    def measure_accuracy(holdout_groups):
        head = PrototypeHead(
            crop_weights, embeddings.astype(np.float32), classes, holdout_groups=holdout_groups
        )
        batches = head.cross_validate(999)
        is_correct = [batch.cosines.argmax(axis=1) == classes[batch.rows] for batch in batches]
        return np.hstack(is_correct).mean()

    assert measure_accuracy(None) > 0.9 and measure_accuracy(groups) < 0.5
