"""Fitting a head to labelled embeddings, for support sets and projects alike."""

import numpy as np

from fieldshot.runtime.base.arrays import Floats, Indices
from fieldshot.runtime.heads.names.semantics import ClassSemantics
from fieldshot.runtime.heads.one_class import OneClassHead
from fieldshot.runtime.heads.prototype import PrototypeHead
from fieldshot.runtime.heads.transductive import TransductiveHead
from fieldshot.runtime.models.encoder import HeadWeights

# Each has `predict_scores(embeddings) -> ClassScores`.
Head = PrototypeHead | OneClassHead | TransductiveHead


def fit_head(
    weights: HeadWeights,
    embeddings: Floats,
    classes: Indices,
    holdout_groups: Indices,
    semantics: ClassSemantics | None = None,
    unlabeled_embeddings: Floats | None = None,
) -> Head:
    """Return the head that suits n examples, fitted to them.

    Args:
        embeddings: (n, d), by the encoder that `weights` belong to.
        classes: (n,), indices from 0 without gaps, or negative for an example of no class.
        holdout_groups: (n,), equal for near-duplicate examples, such as those of one burst.
        semantics: the classes' names, if the model uses them.
        unlabeled_embeddings: (m, d), a sample of the queries that the head is to adapt to.
    """
    is_labelled = classes >= 0
    # A large support set is not copied unless it has to be.
    examples = embeddings if is_labelled.all() else embeddings[is_labelled]
    negatives, groups = embeddings[~is_labelled], holdout_groups[is_labelled]
    if np.max(classes) == 0:
        return OneClassHead(weights, examples, groups, negatives, unlabeled_embeddings)
    head = PrototypeHead(weights, examples, classes[is_labelled], semantics, negatives, groups)
    return head if unlabeled_embeddings is None else TransductiveHead(head, unlabeled_embeddings)
