"""Tests of keeping layers only if they beat layer 0, and of training on the default model."""

import logging
from dataclasses import replace

import numpy as np
import pytest
import torch

import fieldshot
from fieldshot.calib.evaluation.episodes import sample_open_set_episode
from fieldshot.export.loading import resolve_model
from fieldshot.runtime.heads.prototype import PrototypeHead
from fieldshot.train.checkpoints import (
    BEST_CHECKPOINT,
    LAST_CHECKPOINT,
    ValidationScore,
    read_checkpoint,
)
from fieldshot.train.heads.base import compute_class_loss
from tests.helpers import SHARED_DIRECTORY, requires_shared_data

SMALL_MODEL = {"image_size": 24, "width": 8}


@pytest.mark.parametrize(("accuracy", "expected"), [(57, False), (60.5, False), (62, True)])
def test_should_keep_layers_requires_two_standard_errors(accuracy, expected):
    score = ValidationScore(10, accuracy, 2, 1, 0, layer_zero_accuracy=60, gain_error=0.5)
    assert score.should_keep_layers == expected
    assert replace(score, layer_zero_accuracy=None).should_keep_layers


def test_best_checkpoint_omits_layers_that_lower_accuracy(dataset, tmp_path, caplog):
    caplog.set_level(logging.INFO, "fieldshot")
    # Without the metric term, an untrained ESMC predicts at random.
    options = {"method": "esmc", "metric_start": False, "steps": 0}
    run_directory = fieldshot.train_model(dataset, out=tmp_path / "run", **SMALL_MODEL, **options)
    assert "layer 0 is kept" in caplog.text
    best = fieldshot.evaluate(dataset, checkpoint=run_directory / BEST_CHECKPOINT, tasks=20)
    last = fieldshot.evaluate(dataset, checkpoint=run_directory / LAST_CHECKPOINT, tasks=20)
    assert len(best.by_layer) == 1
    assert best.accuracy > last.accuracy + 10


def test_class_loss_ignores_out_of_distribution_queries():
    rng, class_indices = np.random.default_rng(0), np.arange(200).reshape(10, 20)
    episodes = [
        sample_open_set_episode(rng, class_indices, np.array([1, 2, 3]), 40, repeat=True)
        for _ in range(20)
    ]
    assert {len(episode.queries) for episode in episodes} == {40}
    assert {tuple(episode.support_classes) for episode in episodes} == {(0, 1, 1, 2, 2, 2)}
    assert max(episode.query_classes.max() for episode in episodes) > 2
    log_probabilities = torch.tensor([[[[0.5, 0.5], [0.9, 0.1]]]]).log()
    loss = compute_class_loss(log_probabilities, torch.tensor([[0, 2]]))
    assert loss.item() == pytest.approx(np.log(2))


def test_classify_joint_batches_queries_through_joint_layers(dataset, tmp_path, monkeypatch):
    run_directory = fieldshot.train_model(
        dataset, out=tmp_path / "run", joint=True, steps=2, **SMALL_MODEL
    )
    model = fieldshot.export_model(tmp_path / "model", checkpoint=run_directory / LAST_CHECKPOINT)
    classifier = fieldshot.Classifier(dataset, model=model)
    layers = classifier._pipeline.model.layers
    list(classifier.classify(dataset / "owl"))
    run_layers, query_counts = layers.run, []

    def record_query_count(inputs):
        query_counts.append(len(inputs["queries"]))
        return run_layers(inputs)

    monkeypatch.setattr(layers, "run", record_query_count)
    list(classifier.classify(dataset / "owl"))
    list(classifier.classify(dataset / "owl", joint=True))
    assert query_counts == [1] * 7 + [7]


def test_start_from_default_adds_layers_to_default_model(model, dataset, tmp_path):
    options = {"start_from": "default", "steps": 2, "way": 3, "shot": 2}
    checkpoint = fieldshot.train_model(dataset, out=tmp_path / "run", **options) / LAST_CHECKPOINT
    trained = resolve_model(
        fieldshot.export_model(tmp_path / "model", checkpoint=checkpoint), "cpu"
    )
    assert trained.encoder.space_id == model.encoder.space_id
    assert trained.layers and trained.has_crop_encoder
    assert len(trained.get_cascade(is_crop=False)) == 2
    embeddings = np.random.default_rng(0).normal(size=(12, 1664)).astype("f")
    support, classes = embeddings[:6], np.arange(6) % 3
    expected = PrototypeHead(model.encoder.head_weights, support, classes).predict_probabilities(
        embeddings
    )
    scores = PrototypeHead(trained.encoder.head_weights, support, classes).predict_scores(
        embeddings
    )
    assert scores.layer_probabilities[0] == pytest.approx(expected, abs=1e-3)
    with pytest.raises(fieldshot.FieldshotError, match="stays frozen"):
        fieldshot.train_model(dataset, out=tmp_path / "tuned", frozen=False, **options)


@requires_shared_data
def test_training_on_project_adds_layers_to_crop_encoder(support, tmp_path):
    labels_by_path = {
        str(path): directory.name
        for directory in sorted((SHARED_DIRECTORY / "traps" / "caltech").iterdir())[:3]
        for path in sorted(directory.iterdir())[:4]
    }
    project = fieldshot.Project(tmp_path / "season.db")
    project.classify(list(labels_by_path), support=support, find="always")
    project.label(labels_by_path)
    run_directory = fieldshot.train_model(
        project.path, out=tmp_path / "run", start_from="default", steps=2
    )
    metadata = read_checkpoint(run_directory / BEST_CHECKPOINT).metadata
    assert metadata.training_classes == sorted(set(labels_by_path.values()))
    bundle = fieldshot.export_model(tmp_path / "model", checkpoint=run_directory / LAST_CHECKPOINT)
    trained = resolve_model(bundle, "cpu")
    assert trained.get_cascade(is_crop=True)[0].head_weights.layers and not trained.layers
    assert sum(project.classify(model=bundle).classes.values()) == len(labels_by_path)
