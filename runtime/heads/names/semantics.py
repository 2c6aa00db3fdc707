"""The word graph's inputs for a list of classes: word vectors and WordNet ancestors."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fieldshot.runtime.base.arrays import Floats, Indices, normalize_rows
from fieldshot.runtime.heads.names.matching import match_names
from fieldshot.runtime.models.vocabulary import WORD_VECTOR_DIM, Vocabulary

logger = logging.getLogger(__name__)

# For classes with no common ancestor. It is the similarity of two birds of different families.
_DEFAULT_PATH_SIMILARITY = 0.1


@dataclass(frozen=True)
class ClassSemantics:
    """The semantic features of N class names. A blank name has a zero vector and no ancestors.

    Attributes:
        word_vectors: (N, width) unit vectors.
        lineages: for each class, the distance in steps to each of its WordNet ancestors.
    """

    word_vectors: Floats
    lineages: tuple[Mapping[str, int], ...]

    def select_classes(self, class_indices: Indices) -> "ClassSemantics":
        """Return the semantics of the classes at `class_indices`, in that order."""
        lineages = tuple(self.lineages[index] for index in class_indices)
        return ClassSemantics(self.word_vectors[class_indices], lineages)

    def mask_names(self, is_named: NDArray[np.bool_]) -> "ClassSemantics":
        """Return the same classes, with a blank name wherever the (N,) mask `is_named` is false."""
        pairs = zip(self.lineages, is_named, strict=True)
        lineages = tuple(lineage if has_name else {} for lineage, has_name in pairs)
        return ClassSemantics(self.word_vectors * is_named[:, None], lineages)

    def compute_path_similarity(self, class_indices: Indices) -> Floats:
        """Return 1 / (1 + shortest path via a common ancestor) for each pair of `class_indices`."""
        similarities = np.eye(len(class_indices), dtype=np.float32)
        lineages = [self.lineages[index] for index in class_indices]
        if not any(lineages):
            return np.maximum(similarities, _DEFAULT_PATH_SIMILARITY)
        for row, first in enumerate(lineages):
            for column, second in enumerate(lineages[:row]):
                lengths = [first[sense] + second[sense] for sense in first.keys() & second.keys()]
                similarity = 1 / (1 + min(lengths)) if lengths else _DEFAULT_PATH_SIMILARITY
                similarities[row, column] = similarities[column, row] = similarity
        return similarities


def create_blank_semantics(class_count: int) -> ClassSemantics:
    """Return the semantics of `class_count` classes whose names are all blank."""
    return ClassSemantics(np.zeros((class_count, WORD_VECTOR_DIM), np.float32), ({},) * class_count)


def build_class_semantics(
    vocabulary: Vocabulary,
    labels: Sequence[str],
    name_overrides: Mapping[str, str],
    *,
    quiet: bool = False,
) -> ClassSemantics:
    """Match `labels` against `vocabulary`, and return their word vectors and ancestors.

    Args:
        name_overrides: by label, the name or sense id to match instead of the label.
        quiet: suppress the warning about labels that match nothing.
    """
    matches = match_names(vocabulary, labels, name_overrides)
    unmatched_labels = [
        label
        for label, match in zip(labels, matches, strict=True)
        if not match.words and match.sense is None
    ]
    if vocabulary.table_names and unmatched_labels and not quiet:
        logger.warning(
            "%d class name(s) are in no semantic table and count as blank, such as %s; "
            "`fieldshot names` lists the matches",
            len(unmatched_labels),
            unmatched_labels[0],
        )
    vector_sums, lineages = [], []
    for match in matches:
        vectors = vocabulary.vectors[[vocabulary.word_indices[word] for word in match.words]]
        vector_sums.append(normalize_rows(vectors.astype(np.float32)).sum(axis=0))
        lineages.append(vocabulary.get_ancestor_distances(match.sense) if match.sense else {})
    return ClassSemantics(normalize_rows(np.stack(vector_sums)), tuple(lineages))
