"""Detection of near-duplicate embeddings, which would inflate leave-one-out accuracy."""

import numpy as np

from fieldshot.runtime.base.arrays import Floats, Indices, group_rows_by_class, normalize_rows

# For the default model's embeddings. Separate photos of one species are seldom this similar.
DUPLICATE_COSINE = 0.93
_BLOCK_SIZE = 512


def find_original_rows(
    embeddings: Floats, min_cosine: float = DUPLICATE_COSINE, block_size: int = _BLOCK_SIZE
) -> Indices:
    """Return, for each row, the index of the first original that it duplicates, or its own index.

    Args:
        embeddings: (S, d), in path order.
        min_cosine: the cosine from which two rows are duplicates.
        block_size: rows are compared only within consecutive blocks of this size, because a
            burst's frames are adjacent in path order.
    """
    originals = np.arange(len(embeddings))
    for start in range(0, len(embeddings), block_size):
        block = normalize_rows(embeddings[start : start + block_size])
        is_duplicate = np.tril(block @ block.T >= min_cosine, -1)
        for row in np.flatnonzero(is_duplicate.any(axis=1)):
            earlier_rows = start + np.flatnonzero(is_duplicate[row])
            candidates = earlier_rows[originals[earlier_rows] == earlier_rows]
            if len(candidates):
                originals[start + row] = candidates[0]
    return originals


def select_distinct_rows(embeddings: Floats, classes: Indices) -> Indices:
    """Return sorted row indices that keep only the most central of each class's near-duplicates."""
    selected_rows = []
    for rows in group_rows_by_class(classes):
        originals = find_original_rows(embeddings[rows])
        for original, count in zip(*np.unique(originals, return_counts=True), strict=True):
            # Two duplicates are equally central, so the first is kept.
            group = rows[originals == original] if count > 2 else rows[[original]]
            centrality = embeddings[group] @ embeddings[group].sum(axis=0)
            selected_rows.append(group[centrality.argmax()])
    return np.sort(selected_rows)
