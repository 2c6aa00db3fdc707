"""Fitting of the confidence network: the backbone weight, the temperature and `known`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fieldshot.runtime.base.arrays import Floats
from fieldshot.runtime.heads.calibration.features import (
    MULTI_SHOT_FEATURE_INDEX,
    ConfidenceFeatures,
)
from fieldshot.runtime.heads.calibration.network import BACKBONE_WEIGHT_RANGE, ConfidenceNet
from fieldshot.runtime.heads.calibration.related_species import FEATURES_PER_BACKBONE
from fieldshot.runtime.heads.metric import fit_metric
from fieldshot.runtime.heads.tuning import TunedMetric, tune_metric_with_network
from fieldshot.runtime.models.manifest import HeadSettings
from fieldshot.train.default.episodes import EmbeddedEpisode

_BACKBONE_WEIGHT_GRID = np.geomspace(*BACKBONE_WEIGHT_RANGE, 9)
_ENSEMBLE_SIZE = 2
_HIDDEN_WIDTH = 24
_TOP_LOGIT_COUNT = 20
_MLP_STEPS = 5000
_MLP_BATCH_SIZE = 1024
# At one shot, no held-out support photo corrects the network, and users' domains are often harder
# than these. So its target rejection rate is scaled down, and its errors are weighted up.
_ONE_SHOT_REJECTION_SCALE = 0.18
_ONE_SHOT_ERROR_WEIGHT = 1.15

# Takes an MLP's outputs (batch,) and the indices (batch,) of those queries.
_BatchLoss = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class ScoredEpisode:
    """An episode with layer 0's results, and the confidence network's inputs."""

    episode: EmbeddedEpisode
    tuned_metric: TunedMetric
    cosines: Floats  # (Q, N)
    query_features: Floats  # (Q, features), which end with the task features
    task_features: Floats


class _QueryTable(NamedTuple):
    """Float32 columns with a row for each query of all episodes."""

    features: Tensor
    task_features: Tensor
    top_logits: Tensor  # in descending order; the last is the log-sum-exp of all the remaining
    is_correct: Tensor
    is_enrolled: Tensor


def create_unfitted_network(weighting: Floats) -> ConfidenceNet:
    """Return a network that has only the backbone weight's model, for `run_layer_zero`."""
    empty = np.zeros(0)
    return ConfidenceNet(
        weighting, bounds=empty, first=empty, second=empty, third=empty, threshold=empty
    )


def fit_backbone_weight(episodes: Iterable[EmbeddedEpisode], widths: Sequence[int]) -> Floats:
    """Return a linear model (features + 1,) of the second backbone's log weight at one shot.

    It is fitted to the classes' dispersion first, since only that generalizes to a new domain.
    The features of the classes' content then fit a regularized residual.
    """
    features, error_rates, domains = [], [], []
    for episode in episodes:
        is_enrolled = episode.query_classes >= 0
        metrics = (
            fit_metric(episode.support, episode.support_classes, widths, [1, weight])
            for weight in _BACKBONE_WEIGHT_GRID
        )
        predictions = np.array(
            [
                metric.compute_cosines(episode.queries[is_enrolled]).argmax(axis=1)
                for metric in metrics
            ]
        )
        error_rates.append(np.mean(predictions != episode.query_classes[is_enrolled], axis=1))
        extractor = ConfidenceFeatures(episode.support, episode.support_classes, widths)
        features.append(extractor.compute_weighting_features())
        domains.append(episode.domain)
    costs = _to_tensor(error_rates)
    for domain in set(domains):
        # Normalize, so that an easy domain's errors count as much as a hard one's.
        mask = torch.tensor([episode_domain == domain for episode_domain in domains])
        costs[mask] /= costs[mask].mean() + 0.03
    dispersion, content = _to_tensor(features).split([len(widths), sum(widths)], dim=1)
    log_grid = _to_tensor(np.log(_BACKBONE_WEIGHT_GRID))

    def compute_expected_cost(log_weights: Tensor) -> Tensor:
        grid_probabilities = (-(log_weights - log_grid).square() / 0.2).softmax(dim=1)
        return (grid_probabilities * costs).sum(dim=1).mean()

    linear = nn.Linear(len(widths), 1)
    _minimize_loss(
        linear.parameters(),
        lambda: compute_expected_cost(linear(dispersion)),
        steps=400,
        learning_rate=0.05,
    )
    base_log_weights = linear(dispersion).detach()
    content_weights = torch.zeros(sum(widths), 1).requires_grad_()

    def compute_residual_loss() -> Tensor:
        cost = compute_expected_cost(base_log_weights + content @ content_weights)
        return cost + 0.006 * content_weights.square().sum()

    _minimize_loss([content_weights], compute_residual_loss, steps=200, learning_rate=0.01)
    return torch.cat([linear.weight[0], content_weights[:, 0], linear.bias]).detach().numpy()


def run_layer_zero(
    episode: EmbeddedEpisode, settings: HeadSettings, network: ConfidenceNet
) -> ScoredEpisode:
    """Tune the metric on the episode's supports as the runtime does, and score its queries."""
    support, classes = episode.support, episode.support_classes
    extractor = ConfidenceFeatures(support, classes, settings.widths, episode.species_means)
    tuned_metric = tune_metric_with_network(support, classes, settings, network)
    backbone_weight = tuned_metric.weights[-1]
    cosines = tuned_metric.metric.compute_cosines(episode.queries)
    species_penalty = episode.compute_species_penalty(cosines.argmax(axis=1))
    query_features = extractor.compute_query_features(
        episode.queries, cosines, backbone_weight, species_penalty=species_penalty
    )
    task_features = extractor.compute_task_features(backbone_weight)
    return ScoredEpisode(episode, tuned_metric, cosines, query_features, task_features)


def fit_confidence_net(
    scored_episodes: Iterable[ScoredEpisode], network: ConfidenceNet, settings: HeadSettings
) -> ConfidenceNet:
    """Return `network` with newly fitted layers and `known` threshold, and the same weighting."""
    table = _build_query_table(scored_episodes)
    bounds = _to_tensor(np.quantile(table.features.numpy(), [0.002, 0.998], axis=0))
    mean, std = table.features.mean(dim=0), _compute_safe_std(table.features)
    inputs = (table.features.clamp(*bounds) - mean) / std
    all_features = torch.ones(inputs.shape[1])
    # The reference species would reveal an episode's data set to the temperature, which does not
    # generalize. Their features come just before the task features.
    temperature_features = all_features.clone()
    if settings.uses_species_means:
        end = inputs.shape[1] - table.task_features.shape[1]
        temperature_features[end - FEATURES_PER_BACKBONE * len(settings.widths) : end] = 0
    is_multi_shot = table.task_features[:, MULTI_SHOT_FEATURE_INDEX] > 0
    error_weights = torch.where(is_multi_shot | (table.is_correct > 0), 1, _ONE_SHOT_ERROR_WEIGHT)
    query_weights = table.is_enrolled * error_weights

    def compute_calibration_loss(log_factors: Tensor, indices: Tensor) -> Tensor:
        logits = log_factors.exp()[:, None] * table.top_logits[indices]
        # Users see the top class's confidence, so that is the probability to calibrate.
        log_odds = logits[:, 0] - logits[:, 1:].logsumexp(dim=1)
        return 2 * functional.binary_cross_entropy_with_logits(
            log_odds, table.is_correct[indices], query_weights[indices]
        )

    def compute_known_loss(logits: Tensor, indices: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(logits, table.is_enrolled[indices])

    temperature_mlps = [
        _fit_mlp(inputs, temperature_features, compute_calibration_loss)
        for _ in range(_ENSEMBLE_SIZE)
    ]
    known_mlps = [_fit_mlp(inputs, all_features, compute_known_loss) for _ in range(_ENSEMBLE_SIZE)]
    enrolled = table.is_enrolled > 0
    known_logits = torch.stack([mlp(inputs[enrolled])[:, 0] for mlp in known_mlps]).mean(dim=0)
    target_recall = torch.where(
        is_multi_shot[enrolled],
        settings.target_recall,
        1 - (1 - settings.target_recall) * _ONE_SHOT_REJECTION_SCALE,
    )
    threshold = _fit_known_threshold(
        table.task_features[enrolled], known_logits.detach(), target_recall
    )
    first, second, third = _merge_ensemble([*temperature_mlps, *known_mlps], mean, std)
    return replace(
        network, bounds=bounds.numpy(), first=first, second=second, third=third, threshold=threshold
    )


def _build_query_table(scored_episodes: Iterable[ScoredEpisode]) -> _QueryTable:
    features, task_features, top_logits, is_correct, is_enrolled = [], [], [], [], []
    last = _TOP_LOGIT_COUNT - 1
    for scored in scored_episodes:
        query_count, way = scored.cosines.shape
        logits = np.full((query_count, max(way, _TOP_LOGIT_COUNT)), -1e3)
        logits[:, :way] = scored.tuned_metric.logit_scale * np.sort(scored.cosines)[:, ::-1]
        logits[:, last] = np.logaddexp.reduce(logits[:, last:], axis=1)
        features.append(scored.query_features)
        task_features.append(np.tile(scored.task_features, (query_count, 1)))
        top_logits.append(logits[:, :_TOP_LOGIT_COUNT])
        is_correct.append(scored.cosines.argmax(axis=1) == scored.episode.query_classes)
        is_enrolled.append(scored.episode.query_classes >= 0)
    return _QueryTable(
        features=_to_tensor(np.concatenate(features)),
        task_features=_to_tensor(np.concatenate(task_features)),
        top_logits=_to_tensor(np.concatenate(top_logits)),
        is_correct=_to_tensor(np.concatenate(is_correct)),
        is_enrolled=_to_tensor(np.concatenate(is_enrolled)),
    )


def _fit_mlp(inputs: Tensor, feature_mask: Tensor, batch_loss: _BatchLoss) -> nn.Sequential:
    """Fit an MLP from `inputs` (Q, F) to a scalar, with zero weights where `feature_mask` is 0."""
    layers = [
        nn.Linear(len(feature_mask), _HIDDEN_WIDTH),
        nn.Linear(_HIDDEN_WIDTH, _HIDDEN_WIDTH),
        nn.Linear(_HIDDEN_WIDTH, 1),
    ]
    mlp = nn.Sequential(layers[0], nn.Tanh(), layers[1], nn.Tanh(), layers[2])

    def compute_minibatch_loss() -> Tensor:
        indices = torch.randint(len(inputs), (_MLP_BATCH_SIZE,))
        penalty = 1e-4 * torch.stack([layer.weight.square().sum() for layer in layers]).sum()
        return batch_loss(mlp(inputs[indices] * feature_mask)[:, 0], indices) + penalty

    _minimize_loss(mlp.parameters(), compute_minibatch_loss, steps=_MLP_STEPS, learning_rate=0.01)
    layers[0].weight.data *= feature_mask
    return mlp


def _fit_known_threshold(
    task_features: Tensor, known_logits: Tensor, target_recall: Tensor
) -> Floats:
    """Return a linear quantile regression (features + 1,) of enrolled queries' `known` logits.

    The fraction `target_recall` (Q,) of the logits should lie above its prediction.
    """
    linear = nn.Linear(task_features.shape[1], 1)
    mean, std = task_features.mean(dim=0), _compute_safe_std(task_features)

    def compute_pinball_loss() -> Tensor:
        residuals = known_logits - linear((task_features - mean) / std)[:, 0]
        return torch.maximum((1 - target_recall) * residuals, -target_recall * residuals).mean()

    _minimize_loss(linear.parameters(), compute_pinball_loss, steps=400, learning_rate=0.05)
    return _to_affine_matrix(linear, mean, std).ravel()


def _merge_ensemble(
    mlps: Sequence[nn.Sequential], mean: Tensor, std: Tensor
) -> tuple[Floats, Floats, Floats]:
    """Return the three affine matrices of one wider MLP that averages each of two ensembles.

    Args:
        mlps: the temperature's ensemble (output 0), then that of `known` (output 1).
        mean, std: the standardization of the inputs, to fold into the first matrix.
    """
    input_layers, hidden_layers, output_layers = zip(*(mlp[::2] for mlp in mlps), strict=True)
    first = np.hstack([_to_affine_matrix(layer, mean, std) for layer in input_layers])
    hidden = [_to_affine_matrix(layer) for layer in hidden_layers]
    hidden_weights = torch.block_diag(*(_to_tensor(matrix[:-1]) for matrix in hidden)).numpy()
    second = np.vstack([hidden_weights, np.hstack([matrix[-1] for matrix in hidden])])
    output_columns = np.repeat(np.eye(2, dtype=np.float32), _ENSEMBLE_SIZE, axis=0)[:, None]
    outputs = np.stack([_to_affine_matrix(layer) for layer in output_layers]) * output_columns
    third = np.vstack([*outputs[:, :-1], outputs[:, -1].sum(axis=0)]) / _ENSEMBLE_SIZE
    return first, second, third


def _compute_safe_std(features: Tensor) -> Tensor:
    """Return each column's standard deviation, or 1 if it is constant, as with one backbone."""
    std = features.std(dim=0)
    return std.where(std > 1e-6, 1)


def _minimize_loss(
    parameters: Iterable[Tensor],
    compute_loss: Callable[[], Tensor],
    *,
    steps: int,
    learning_rate: float,
) -> None:
    optimizer = torch.optim.Adam(parameters, learning_rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        compute_loss().backward()
        optimizer.step()
        schedule.step()


def _to_affine_matrix(
    layer: nn.Linear, mean: Tensor | float = 0, std: Tensor | float = 1
) -> Floats:
    """Return `layer` as a matrix (inputs + 1, outputs), with input standardization folded in."""
    weight = layer.weight / std
    bias = layer.bias - (weight * mean).sum(dim=1)
    return torch.cat([weight.T, bias[None]]).contiguous().detach().numpy()


def _to_tensor(values: object) -> Tensor:
    return torch.tensor(np.asarray(values), dtype=torch.float32)
