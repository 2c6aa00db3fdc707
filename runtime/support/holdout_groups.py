"""Holdout groups: support photos so correlated that cross-validation must not separate them.

A holdout group is wider than a camera's burst. It joins photos that were taken close together in
time, and photos that show the same view at any time.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from fieldshot.runtime.base.arrays import Indices, normalize_rows
from fieldshot.runtime.base.times import parse_timestamp

_MAX_GAP_SECONDS = 60
# The correlation of two background hashes from one view. That of unrelated views is near 0.
_MIN_BACKGROUND_CORRELATION = 0.2
# A directory's photos are in capture order, so only those in one block are compared.
_BLOCK_SIZE = 1000


def assign_holdout_groups(
    capture_times: Sequence[str | None], background_hashes: Sequence[bytes]
) -> Indices:
    """Return, for each photo of one class, the index of the first photo in its holdout group.

    Args:
        capture_times: each photo's ISO 8601 capture time, or None.
        background_hashes: each photo's packed background bits, or empty bytes if it has none.
    """
    groups = np.arange(len(capture_times))

    def merge_groups(rows: Sequence[int]) -> None:
        if len(group_ids := np.unique(groups[rows])) > 1:
            groups[np.isin(groups, group_ids)] = group_ids[0]

    timeline = sorted(
        (parse_timestamp(capture_time), row)
        for row, capture_time in enumerate(capture_times)
        if capture_time
    )
    for (previous_timestamp, previous_row), (timestamp, row) in pairwise(timeline):
        if timestamp - previous_timestamp <= _MAX_GAP_SECONDS:
            merge_groups([previous_row, row])

    hashed_rows = [row for row, background in enumerate(background_hashes) if background]
    for start in range(0, len(hashed_rows), _BLOCK_SIZE):
        block = hashed_rows[start : start + _BLOCK_SIZE]
        packed = np.stack([np.frombuffer(background_hashes[row], np.uint8) for row in block])
        bits = np.unpackbits(packed, axis=1).astype(np.float32)
        # Correlation rather than Hamming distance, as two black night frames both have no bits set.
        centred = normalize_rows(bits - bits.mean(axis=1, keepdims=True))
        for is_same_view in centred @ centred.T >= _MIN_BACKGROUND_CORRELATION:
            merge_groups([block[index] for index in np.flatnonzero(is_same_view)])
    return groups
