"""The nearest-prototype head, fitted to a support set of two or more classes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fieldshot.runtime.base.arrays import Floats, Indices, log_softmax, normalize_rows, sigmoid
from fieldshot.runtime.heads.calibration.calibrator import (
    Calibrator,
    CosineCalibrator,
    LearnedCalibrator,
)
from fieldshot.runtime.heads.calibration.network import ConfidenceNet
from fieldshot.runtime.heads.duplicates import select_distinct_rows
from fieldshot.runtime.heads.graph import GraphLayers, GraphTrace, SupportGraph
from fieldshot.runtime.heads.holdout import HoldoutBatch, hold_out_examples, hold_out_groups
from fieldshot.runtime.heads.metric import (
    MAX_HOLDOUT_EXAMPLES,
    MahalanobisMetric,
    compute_class_means,
)
from fieldshot.runtime.heads.names.prior import NamePrior
from fieldshot.runtime.heads.names.semantics import ClassSemantics, create_blank_semantics
from fieldshot.runtime.heads.tuning import (
    TunedMetric,
    fit_weighted_metric,
    tune_metric,
    tune_metric_with_network,
)
from fieldshot.runtime.models.encoder import HeadWeights

# The graph layers choose among this many of the classes that layer 0 ranks highest.
SHORTLIST_SIZE = 10

# In transductive mode, the graph layers take batches of queries that share one shortlist.
_MAX_TRANSDUCTIVE_BATCH_SIZE = 128
_TRANSDUCTIVE_SHORTLIST_SIZE = 30
# `known` falls below 0.5 when the cosine to a negative example exceeds the top class's by this.
_NEGATIVE_MARGIN = 0.05
_NEGATIVE_SLOPE = 20
# A task is hard above this fraction of low-confidence held-out examples.
_HARD_TASK_FRACTION = 0.2
# The lower fraction that applies when the held-out error rate exceeds _HIGH_ERROR_RATE.
_HARD_TASK_FRACTION_WITH_ERRORS = 0.1
_HIGH_ERROR_RATE = 0.05


@dataclass(frozen=True)
class ClassScores:
    """A head's output for Q queries.

    Attributes:
        layer_probabilities: (layers, Q, N) class probabilities after each layer, given that the
            query is of an enrolled class.
        known: (Q,) score from 0 to 1 that the query is of an enrolled class.
    """

    layer_probabilities: Floats
    known: Floats

    @property
    def probabilities(self) -> Floats:
        """The last layer's (Q, N) class probabilities."""
        probabilities: Floats = self.layer_probabilities[-1]
        return probabilities


class PrototypeHead:
    """Classifies by the cosine to whitened class means (layer 0), then by any graph layers.

    Attributes:
        support_rows: indices of the given examples that remain after removing near-duplicates.
        support: the adapted embeddings and the class indices of those rows.
        tuned_metric: the fitted metric, backbone weights and logit scale, without the name prior.
    """

    def __init__(
        self,
        head_weights: HeadWeights,
        embeddings: Floats,
        classes: Indices,
        semantics: ClassSemantics | None = None,
        negative_embeddings: Floats | None = None,
        holdout_groups: Indices | None = None,
    ) -> None:
        """Fit the head to a support set.

        Args:
            embeddings: (S, d) support embeddings.
            classes: (S,) class indices, from 0 without gaps.
            semantics: features of the class names.
            negative_embeddings: (n, d) examples that are of none of the classes.
            holdout_groups: (S,) ids of the groups that cross-validation must not split. A group
                belongs to one class.
        """
        self.head_weights = head_weights
        self._settings = head_weights.settings
        network = (
            ConfidenceNet.from_bytes(head_weights.confidence_net)
            if head_weights.confidence_net
            else None
        )
        self.support_rows: Indices = np.arange(len(classes))
        if network:
            self.support_rows = select_distinct_rows(embeddings, classes)
            embeddings, classes = embeddings[self.support_rows], classes[self.support_rows]
        embeddings = head_weights.adapt_embeddings(embeddings)
        self.support = embeddings, classes
        self._holdout_groups = None  # stays None if every group has one example
        if holdout_groups is not None:
            holdout_groups = holdout_groups[self.support_rows]
            if len(np.unique(holdout_groups)) < len(classes):
                self._holdout_groups = holdout_groups

        self.tuned_metric = self._tune_metric(network)
        self._calibrator = self._fit_calibrator(network)
        metric = self._apply_name_prior(semantics)
        self._class_count = len(metric.means)
        self._head_inputs = _build_head_inputs(metric, self.tuned_metric.logit_scale)
        self._negative_nodes = None
        if negative_embeddings is not None and len(negative_embeddings):
            self._negative_nodes = normalize_rows(
                metric.whiten(head_weights.adapt_embeddings(negative_embeddings))
            )
        self._graph_layers = None
        if head_weights.layers:
            # The default model's graph layers were trained on blank names.
            if network or not semantics:
                semantics = create_blank_semantics(self._class_count)
            graph = SupportGraph(metric, embeddings, classes, semantics)
            self._graph_layers = GraphLayers(head_weights.layers, graph, embeddings.shape[1])

    def __getstate__(self) -> dict[str, object]:
        """Omit the bundle's weights. The receiving process must call `attach_weights`."""
        return {**vars(self), "head_weights": None}

    def attach_weights(self, head_weights: HeadWeights) -> None:
        """Bind an unpickled head to this process's copy of the bundle's weights."""
        self.head_weights = head_weights
        if self._graph_layers and head_weights.layers:
            self._graph_layers.session = head_weights.layers

    @property
    def is_hard_task(self) -> bool:
        """Whether many held-out examples have low confidence. True if none could be held out."""
        has_errors = self._calibrator.error_rate > _HIGH_ERROR_RATE
        threshold = _HARD_TASK_FRACTION_WITH_ERRORS if has_errors else _HARD_TASK_FRACTION
        return self._calibrator.low_confidence_fraction > threshold

    def predict_probabilities(self, queries: Floats) -> Floats:
        """Return the (Q, N) class probabilities of (Q, d) `queries`."""
        return self.predict_scores(queries).probabilities

    def predict_scores(self, queries: Floats, *, transductive: bool = False) -> ClassScores:
        """Return the class probabilities and `known` of (Q, d) `queries`.

        Args:
            transductive: connect the queries in one graph, if the layers were trained for that.
        """
        return self.predict_scores_and_nodes(queries, transductive=transductive)[0]

    def predict_scores_and_nodes(
        self, queries: Floats, *, transductive: bool = False
    ) -> tuple[ClassScores, Floats]:
        """Return the result of `predict_scores`, and the (Q, d) whitened queries."""
        query_count = len(queries)
        transductive = transductive and self._settings.joint
        if query_count == 1 and not transductive:
            # A matrix product with one row is rounded differently from one with more.
            queries = np.repeat(queries, 2, axis=0)
        queries = self.head_weights.adapt_embeddings(queries)
        logits, nodes = self.head_weights.session.run({"queries": queries, **self._head_inputs})
        cosines = logits / self.tuned_metric.logit_scale
        factors, known = self._calibrator.predict_calibration(queries, cosines)
        if self._negative_nodes is not None:
            known = apply_negative_examples(
                known, cosines.max(axis=1), normalize_rows(nodes), self._negative_nodes
            )
        initial = log_softmax(logits.astype(np.float64))
        log_probabilities = initial[None]
        if self._graph_layers:
            rows: Indices = np.arange(query_count)
            if not transductive:
                confidences = np.exp(log_softmax(factors[:, None] * initial).max(axis=1))
                rows = rows[confidences[:query_count] <= self._settings.refine_below]
            log_probabilities = self._run_graph_layers(
                self._graph_layers, initial, queries, nodes, rows, transductive
            )
        probabilities = np.exp(log_softmax(factors[:, None] * log_probabilities))
        scores = ClassScores(probabilities[:, :query_count], known[:query_count])
        return scores, nodes[:query_count]

    def trace_graph(self, queries: Floats) -> GraphTrace:
        """Return the edges and nodes of one pass over all classes and `queries`, for plotting."""
        queries = self.head_weights.adapt_embeddings(queries)
        logits, nodes = self.head_weights.session.run({"queries": queries, **self._head_inputs})
        classes = np.arange(self._class_count)
        if self._graph_layers:
            return self._graph_layers.run_layers(queries, nodes, classes)
        # Layer 0 has one support node per class: its prototype.
        log_probabilities = log_softmax(logits)[None]
        nodes = np.vstack([self._head_inputs["prototypes"], nodes])
        return GraphTrace(log_probabilities, np.exp(log_probabilities), nodes, classes)

    def cross_validate(self, max_count: int) -> Iterator[HoldoutBatch]:
        """Score up to about `max_count` support examples, each without its holdout group."""
        if self._holdout_groups is None:
            return hold_out_examples(self.tuned_metric.metric, *self.support, max_count)
        weights = self.tuned_metric.weights
        fit_metric = partial(fit_weighted_metric, settings=self._settings, weights=weights)
        return hold_out_groups(fit_metric, *self.support, self._holdout_groups, max_count)

    def _tune_metric(self, network: ConfidenceNet | None) -> TunedMetric:
        """Tune by leave-one-out on one example per holdout group, then fit to all examples."""
        embeddings, classes = self.support
        if self._holdout_groups is not None:
            rows = np.unique(self._holdout_groups, return_index=True)[1]
            embeddings, classes = embeddings[rows], classes[rows]
        if network:
            tuned = tune_metric_with_network(embeddings, classes, self._settings, network)
        else:
            tuned = tune_metric(embeddings, classes, self._settings)
        if self._holdout_groups is None:
            return tuned
        metric = fit_weighted_metric(*self.support, self._settings, tuned.weights)
        return replace(tuned, metric=metric)

    def _fit_calibrator(self, network: ConfidenceNet | None) -> Calibrator:
        if not network:
            return CosineCalibrator(*self.support, self._settings)
        batches = self.cross_validate(MAX_HOLDOUT_EXAMPLES)
        backbone_weight = self.tuned_metric.weights[-1]
        return LearnedCalibrator(network, self.support, self.head_weights, backbone_weight, batches)

    def _apply_name_prior(self, semantics: ClassSemantics | None) -> MahalanobisMetric:
        """Return the tuned metric, with its class means shifted by the model's name prior."""
        metric = self.tuned_metric.metric
        if not (self.head_weights.name_prior and semantics):
            return metric
        embeddings, classes = self.support
        prior = NamePrior.from_bytes(self.head_weights.name_prior)
        shifts = prior.predict_prototype_shifts(semantics, compute_class_means(embeddings, classes))
        mean_shifts = metric.whiten(metric.centre + shifts / np.bincount(classes)[:, None])
        return replace(metric, means=metric.means + mean_shifts.astype(np.float32))

    def _run_graph_layers(
        self,
        layers: GraphLayers,
        initial: Floats,
        queries: Floats,
        nodes: Floats,
        rows: Indices,
        transductive: bool,
    ) -> Floats:
        """Return (layers, Q, N) log probabilities.

        Args:
            initial: (Q, N) layer 0 log probabilities.
            queries: (Q, d) adapted embeddings.
            nodes: (Q, d) the same embeddings, whitened.
            rows: the queries to refine. The others keep `initial` in every layer.
        """
        refined = np.tile(initial, (layers.layer_count, 1, 1))
        if not self._settings.joint and self._class_count <= SHORTLIST_SIZE and len(rows):
            # Independent queries with the same shortlist need one pass, padded to two rows.
            rows = np.resize(rows, max(len(rows), 2))
            trace = layers.run_layers(queries[rows], nodes[rows], np.arange(self._class_count))
            refined[:, rows] = trace.log_probabilities
            return refined
        batches, shortlist_size = list(rows[:, None]), SHORTLIST_SIZE
        if transductive:
            # Queries with the same top class are the most informative to each other.
            rows = rows[np.argsort(initial[rows].argmax(axis=1), kind="stable")]
            batches = np.array_split(rows, math.ceil(len(rows) / _MAX_TRANSDUCTIVE_BATCH_SIZE))
            shortlist_size = _TRANSDUCTIVE_SHORTLIST_SIZE
        for batch in batches:
            shortlist = np.argsort(-initial[batch].max(axis=0), kind="stable")[:shortlist_size]
            trace = layers.run_layers(queries[batch], nodes[batch], shortlist)
            # The layers redistribute only the probability mass that layer 0 gave the shortlist.
            shortlisted = initial[batch[:, None], shortlist]
            log_mass = np.logaddexp.reduce(shortlisted, axis=1, keepdims=True)
            refined[:, batch[:, None], shortlist] = trace.log_probabilities + log_mass
        return refined


def apply_negative_examples(
    known: Floats, top_cosines: Floats, nodes: Floats, negative_nodes: Floats
) -> Floats:
    """Return `known`, lowered for queries that are nearer to a negative example than to a class.

    Args:
        known: (Q,) scores.
        top_cosines: (Q,) cosine of each query to its top class.
        nodes: (Q, d) queries, as unit vectors.
        negative_nodes: (n, d) negative examples, as unit vectors in the same space.
    """
    negative_cosines = np.einsum("od,qd->qo", negative_nodes, nodes).max(axis=1)
    margins = top_cosines + _NEGATIVE_MARGIN - negative_cosines
    return np.minimum(known, sigmoid(_NEGATIVE_SLOPE * margins))


def _build_head_inputs(metric: MahalanobisMetric, logit_scale: float) -> dict[str, Floats]:
    """Return the layer 0 graph's constant inputs by name, as read-only arrays."""
    inputs = {
        "centre": metric.centre,
        "scale": metric.scale,
        "directions": np.ascontiguousarray(metric.directions),
        "prototypes": metric.prototypes * logit_scale,
        "offsets": metric.prototype_offsets * logit_scale,
    }
    for array in inputs.values():
        array.setflags(write=False)
    return inputs
