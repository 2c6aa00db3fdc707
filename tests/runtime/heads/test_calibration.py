"""The default model's head, mostly on real photos of classes that it was not fitted to."""

import numpy as np
import pytest

import fieldshot
from fieldshot.export.devices import load_model
from fieldshot.runtime.base.arrays import normalize_rows
from fieldshot.runtime.base.workers import map_ordered
from fieldshot.runtime.heads.calibration.features import ConfidenceFeatures
from fieldshot.runtime.heads.names.semantics import build_class_semantics
from fieldshot.runtime.heads.prototype import PrototypeHead
from fieldshot.runtime.heads.transductive import predict_transductively
from fieldshot.runtime.media.discovery import find_classes
from fieldshot.runtime.models.bundle import SEEN_CLASSES, open_bundle
from fieldshot.runtime.stages.embedding import Embedder
from tests.helpers import SHARED_DIRECTORY, requires_shared_data

WAY = 16
PHOTOS_PER_CLASS = 12


def embed_photos(model, paths):
    return np.array(list(map_ordered(Embedder.create(model, cache=True).embed_photo, paths)))


def flatten_classes(embeddings):
    """Return (classes, photos, d) `embeddings` as rows, and each row's class index."""
    way, count, width = embeddings.shape
    return embeddings.reshape(-1, width), np.repeat(np.arange(way), count)


@pytest.fixture(scope="module")
def photo_sets(model):
    """The labels and the (classes, photos, d) embeddings of each photo set, by name."""
    photo_sets = {}
    for name in ("birds-cropped", "butterflies"):
        classes = dict(list(find_classes(SHARED_DIRECTORY / "photos" / name).items())[1::2][:WAY])
        assert len(set(classes) & set(model.bundle.manifest.provenance[SEEN_CLASSES])) <= 1
        paths = [
            path for class_paths in classes.values() for path in class_paths[:PHOTOS_PER_CLASS]
        ]
        embeddings = embed_photos(model, paths).reshape(WAY, PHOTOS_PER_CLASS, -1)
        photo_sets[name] = list(classes), embeddings
    return photo_sets


@requires_shared_data
def test_one_shot_support_selects_backbone_weight(model, photo_sets):
    bird_weight, butterfly_weight = (
        PrototypeHead(
            model.encoder.head_weights, *flatten_classes(embeddings[:, :1])
        ).tuned_metric.weights[1]
        for _, embeddings in photo_sets.values()
    )
    assert bird_weight < 0.9 and butterfly_weight > 1.3


@requires_shared_data
@pytest.mark.parametrize("name", ["birds-cropped", "butterflies"])
@pytest.mark.parametrize("shot", [1, 5])
def test_confidence_is_calibrated_and_known_has_high_recall(model, photo_sets, name, shot):
    calibration_errors, accepted = [], []
    for offset in range(0, PHOTOS_PER_CLASS, 2):
        embeddings = np.roll(photo_sets[name][1], offset, axis=1)
        queries, true_classes = flatten_classes(embeddings[:, shot:])
        head = PrototypeHead(model.encoder.head_weights, *flatten_classes(embeddings[:, :shot]))
        scores = head.predict_scores(queries)
        is_correct = scores.probabilities.argmax(axis=1) == true_classes
        calibration_errors.append(scores.probabilities.max(axis=1) - is_correct)
        accepted.append(scores.known >= 0.5)
    assert abs(np.mean(calibration_errors)) < 0.06
    assert 0.87 < np.mean(accepted) < 0.995


@requires_shared_data
def test_duplicate_examples_count_as_one(model, photo_sets):
    _, embeddings = photo_sets["birds-cropped"]
    queries, _ = flatten_classes(embeddings[:, 1:])
    expected = PrototypeHead(
        model.encoder.head_weights, *flatten_classes(embeddings[:, :1])
    ).predict_scores(queries)
    scores = PrototypeHead(
        model.encoder.head_weights, *flatten_classes(embeddings[:, [0] * 6])
    ).predict_scores(queries)
    assert np.array_equal(scores.known, expected.known)


@requires_shared_data
@pytest.mark.parametrize("way", [4, WAY])
def test_single_query_scores_as_in_batch(model, photo_sets, way):
    _, embeddings = photo_sets["butterflies"]
    head = PrototypeHead(model.encoder.head_weights, *flatten_classes(embeddings[:way, :3]))
    queries, _ = flatten_classes(embeddings[:, 3:7])
    expected = head.predict_scores(queries)
    for row, query in enumerate(queries):
        scores = head.predict_scores(query[None])
        assert scores.probabilities[0] == pytest.approx(expected.probabilities[row], rel=1e-9)
        assert scores.known[0] == pytest.approx(expected.known[row], rel=1e-9)


@requires_shared_data
def test_transduction_improves_accuracy_and_preserves_known(model, photo_sets):
    _, embeddings = photo_sets["birds-cropped"]
    head = PrototypeHead(model.encoder.head_weights, *flatten_classes(embeddings[:, :1]))
    queries, true_classes = flatten_classes(embeddings[:, 1:])
    inductive, transductive = head.predict_scores(queries), predict_transductively(head, queries)
    assert np.array_equal(transductive.known, inductive.known)
    inductive_correct, transductive_correct = (
        (scores.probabilities.argmax(axis=1) == true_classes).sum()
        for scores in (inductive, transductive)
    )
    assert transductive_correct > inductive_correct


@requires_shared_data
def test_name_prior_applies_only_to_informative_names(photo_sets, wordnet, tmp_path):
    model = load_model(open_bundle(fieldshot.export_model(tmp_path / "model", wordnet=wordnet)))
    labels, embeddings = photo_sets["birds-cropped"]
    support = flatten_classes(embeddings[:, :1])
    queries, _ = flatten_classes(embeddings[:, 1:])

    def predict_with_names(names):
        semantics = build_class_semantics(model.vocabulary, names, {})
        return PrototypeHead(model.encoder.head_weights, *support, semantics).predict_probabilities(
            queries
        )

    baseline = PrototypeHead(model.encoder.head_weights, *support).predict_probabilities(queries)
    assert not np.allclose(predict_with_names(labels), baseline)
    assert np.allclose(predict_with_names(labels[5:] + labels[:5]), baseline)
    assert np.allclose(predict_with_names([f"sp{index}" for index in range(WAY)]), baseline)


def test_query_features_exclude_held_out_example_from_its_class():
    embeddings = normalize_rows(np.random.default_rng(0).normal(size=(9, 2, 5))).reshape(9, 10)
    classes, cosines = np.repeat(np.arange(3), 3), np.array([[0.9, 0.1, 0.0]])
    full = ConfidenceFeatures(embeddings, classes, [5, 5])
    reduced = ConfidenceFeatures(embeddings[1:], classes[1:], [5, 5])
    # Cosines are rescaled by the full set's statistics in both cases.
    reduced._between_cosines = full._between_cosines
    features = full.compute_query_features(embeddings[:1], cosines, 1, classes[:1])
    expected = reduced.compute_query_features(embeddings[:1], cosines, 1)
    assert features[0, 6:12] == pytest.approx(expected[0, 6:12])


@pytest.mark.parametrize("head_name", ["wpgn", "esmc"])
def test_joint_runs_exported_graph_layers(model, head_name, support, query, tmp_path):
    graph_model = load_model(
        open_bundle(fieldshot.export_model(tmp_path / "model", head=head_name))
    )
    assert graph_model.bundle.manifest.provenance["head"] == head_name and not model.layers
    classifier = fieldshot.Classifier(support, model=graph_model.bundle.directory)
    assert len({prediction.label for prediction in classifier.classify(query, joint=True)}) == 4
    rng = np.random.default_rng(0)
    parts = [normalize_rows(rng.normal(size=(340, width))) for width in (384, 1280)]
    embeddings = np.hstack(parts).astype(np.float32)
    # More queries and classes than one pass of the layers takes.
    head = PrototypeHead(graph_model.encoder.head_weights, embeddings[:40], np.arange(40))
    scores = predict_transductively(head, embeddings[40:])
    assert len(scores.layer_probabilities) > 1
    assert scores.probabilities.sum(axis=1) == pytest.approx(1)
    pair_scores = predict_transductively(head, embeddings[40:42])
    assert not np.allclose(scores.probabilities[:2], pair_scores.probabilities)


@requires_shared_data
def test_transduction_ignores_duplicates_of_query(model, photo_sets):
    _, embeddings = photo_sets["birds-cropped"]
    head = PrototypeHead(model.encoder.head_weights, *flatten_classes(embeddings[:, :1]))
    queries, _ = flatten_classes(embeddings[:, 1:])
    uncertain_query = queries[head.predict_probabilities(queries).max(axis=1).argmin()]
    scores = predict_transductively(head, np.tile(uncertain_query, (30, 1)))
    expected = head.predict_probabilities(uncertain_query[None])
    assert scores.probabilities[0] == pytest.approx(expected[0], abs=1e-3)


@requires_shared_data
def test_known_accepts_enrolled_reference_species(model):
    classes = list(find_classes(SHARED_DIRECTORY / "photos" / "birds-cropped").values())[::2][:8]
    paths = [path for class_paths in classes for path in class_paths[-7:]]
    embeddings = embed_photos(model, paths).reshape(8, 7, -1)
    head = PrototypeHead(model.encoder.head_weights, *flatten_classes(embeddings[:, :1]))
    queries, _ = flatten_classes(embeddings[:, 1:])
    assert np.mean(head.predict_scores(queries).known >= 0.5) > 0.87
