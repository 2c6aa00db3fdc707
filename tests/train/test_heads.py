import inspect
from functools import partial

import pytest
import torch
from torch.nn import functional

from fieldshot.runtime.heads.metric import fit_metric
from fieldshot.train.heads.base import HeadInputs
from fieldshot.train.heads.metric import compute_class_logits
from fieldshot.train.model import FewShotModel, build_head, build_head_inputs
from fieldshot.train.runs.configuration import resolve_settings

EMBEDDING_WIDTH = 160
GRAPH_CONFIGS = [{"method": method} for method in ("wpgn", "dpgn", "esmc", "egnn")]
MATRIX_FREE_CONFIGS = [{"method": method, "matrices": False} for method in ("wpgn", "esmc")]
INDUCTIVE_CONFIGS = [
    *GRAPH_CONFIGS,
    {"method": "protonet"},
    {"words": "off"},
    {"layers": 0},
    *MATRIX_FREE_CONFIGS,
    {"distance": "manhattan", "activation": "prelu"},
    {"distance": "euclidean", "activation": "swish"},
    {"method": "esmc", "metric_start": False, "layers": 1},
]
JOINT_CONFIGS = [{**config, "joint": True} for config in GRAPH_CONFIGS + MATRIX_FREE_CONFIGS]
ALL_CONFIGS = INDUCTIVE_CONFIGS + JOINT_CONFIGS


def build_predictor(overrides):
    """Return a function from an episode to probabilities (Q, N), of a head with perturbed weights.

    The perturbation makes every layer affect the result.
    """
    torch.manual_seed(0)
    settings = resolve_settings(overrides, None)
    head = build_head(settings, EMBEDDING_WIDTH).eval().requires_grad_(False)
    for name, parameter in head.named_parameters():
        parameter += torch.randn_like(parameter) * (0.03 if "scaled_log" in name else 0.1)
    metric_fitter = partial(
        fit_metric, widths=[EMBEDDING_WIDTH], weights=[1], whiten=settings.uses_whitening
    )

    def predict_probabilities(support, classes, queries, word_vectors, similarity):
        embeddings = torch.cat([support, queries])[None]
        inputs = build_head_inputs(
            embeddings, classes[None], word_vectors[None], similarity[None], metric_fitter
        )
        return head(inputs).log_probabilities[-1, 0].exp()

    return predict_probabilities


def create_episode(shots=(1, 4, 2, 3), query_count=6):
    """Return random supports, their classes, queries, word vectors and class similarities."""
    torch.manual_seed(1)
    way = len(shots)
    classes = torch.arange(way).repeat_interleave(torch.tensor(shots))
    similarity = torch.rand(way, way)
    return (
        torch.randn(len(classes), EMBEDDING_WIDTH),
        classes,
        torch.randn(query_count, EMBEDDING_WIDTH),
        functional.normalize(torch.randn(way, 64)),
        ((similarity + similarity.T) / 2).fill_diagonal_(1),
    )


def is_close(actual, expected):
    return torch.allclose(actual, expected, atol=2e-4)


@pytest.mark.parametrize("overrides", ALL_CONFIGS, ids=str)
def test_head_is_equivariant_to_support_query_and_class_order(overrides):
    predict = build_predictor(overrides)
    support, classes, queries, word_vectors, similarity = create_episode()
    expected = predict(support, classes, queries, word_vectors, similarity)
    assert not is_close(expected, expected.flip(0))

    order = torch.randperm(len(support))
    actual = predict(support[order], classes[order], queries, word_vectors, similarity)
    assert is_close(actual, expected)

    order = torch.randperm(len(queries))
    actual = predict(support, classes, queries[order], word_vectors, similarity)
    assert is_close(actual, expected[order])

    order = torch.tensor([2, 0, 3, 1])
    actual = predict(
        support, order.argsort()[classes], queries, word_vectors[order], similarity[order][:, order]
    )
    assert is_close(actual, expected[:, order])


@pytest.mark.parametrize("overrides", ALL_CONFIGS, ids=str)
def test_queries_affect_each_other_only_in_joint_mode(overrides):
    predict = build_predictor(overrides)
    support, classes, queries, *semantics = create_episode()
    separate = torch.cat([predict(support, classes, query[None], *semantics) for query in queries])
    batched = predict(support, classes, queries, *semantics)
    assert is_close(separate, batched) == ("joint" not in overrides)


@pytest.mark.parametrize("overrides", ALL_CONFIGS, ids=str)
@pytest.mark.parametrize("shots", [(1, 1), (3, 1) * 15])
def test_head_accepts_any_way_and_shot(overrides, shots):
    probabilities = build_predictor(overrides)(*create_episode(shots, query_count=1))
    assert probabilities.shape == (1, len(shots))
    assert probabilities.sum().item() == pytest.approx(1, abs=1e-4)


def test_model_has_no_input_for_query_labels():
    parameter_names = list(inspect.signature(FewShotModel.forward).parameters)[1:]
    assert parameter_names == ["samples", "support_classes", "word_vectors", "class_similarity"]
    assert [name for name in HeadInputs._fields if "quer" in name] == ["queries", "query_nodes"]


def test_word_graph_uses_word_vectors_and_class_similarity():
    predict = build_predictor({})
    *samples, word_vectors, similarity = create_episode()
    expected = predict(*samples, word_vectors, similarity)
    assert not is_close(predict(*samples, 0 * word_vectors, similarity), expected)
    assert not is_close(predict(*samples, word_vectors, torch.eye(4)), expected)


@pytest.mark.parametrize("overrides", GRAPH_CONFIGS, ids=str)
def test_untrained_head_matches_metric_and_all_parameters_get_gradients(overrides):
    support, classes, _, word_vectors, similarity = create_episode()
    embeddings = torch.cat([support, support + 2 * torch.randn_like(support)])[None]
    inputs = build_head_inputs(
        embeddings,
        classes[None],
        word_vectors[None],
        similarity[None],
        partial(fit_metric, widths=[EMBEDDING_WIDTH], weights=[1]),
    )
    head = build_head(resolve_settings(overrides, None), EMBEDDING_WIDTH)
    metric_logits = compute_class_logits(inputs.query_nodes, inputs.prototypes, inputs.offsets)
    predictions = head.eval()(inputs).log_probabilities[-1].argmax(-1)
    assert torch.equal(predictions, metric_logits.argmax(-1))
    head.compute_loss(head.train()(inputs), classes[None], classes[None]).backward()
    names_without_gradient = [
        name for name, parameter in head.named_parameters() if not parameter.grad.abs().sum() > 0
    ]
    assert names_without_gradient == []
