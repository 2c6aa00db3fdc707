import copy
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import fieldshot
from fieldshot.export.devices import load_model
from fieldshot.runtime.heads.names.semantics import create_blank_semantics
from fieldshot.runtime.heads.prototype import SHORTLIST_SIZE, PrototypeHead
from fieldshot.runtime.models.bundle import open_bundle
from fieldshot.train.checkpoints import LAST_CHECKPOINT, load_trained_model
from fieldshot.train.tracing import bundle_builder, graph_layers
from fieldshot.train.tracing.to_onnx import trace_module
from tests.helpers import run_classify, run_cli


def train_small_model(dataset, output_directory, **options):
    """Train a tiny model for three steps, and return the run's directory."""
    return fieldshot.train_model(
        dataset, out=output_directory, image_size=32, width=8, steps=3, **options
    )


def export_head_weights(checkpoint, output_directory):
    bundle = open_bundle(fieldshot.export_model(output_directory, checkpoint=checkpoint))
    return load_model(bundle).encoder.head_weights


@pytest.mark.parametrize("method", ["wpgn", "esmc", "protonet"])
def test_exported_model_classifies_at_another_way_and_shot(dataset, tmp_path, method):
    arguments = ["--image-size", 32, "--width", 16, "--way", 3, "--shot", 2, "--steps", 30]
    run_cli("train", "--method", method, "--data", dataset, *arguments, "--out", tmp_path / "run")
    export_log = run_cli("export", "--checkpoint", tmp_path / "run", cwd=tmp_path).stderr
    assert "differ from torch" in export_log
    # The default model enrolls the support file, so `classify` must embed its crops again.
    run_cli("enroll", "--support", dataset, "--out", tmp_path / "support")
    arguments = ["--model", tmp_path / "fieldshot-model", "--top-k", 99]
    rows = run_classify(tmp_path / "support", dataset, *arguments)
    assert np.mean([row["label"] == row["path"].split("/")[-2] for row in rows]) > 0.6
    confidences = [candidate["confidence"] for candidate in rows[0]["top"]]
    assert sum(confidences) == pytest.approx(1, abs=1e-3)
    assert run_classify(tmp_path / "support", rows[40]["path"], *arguments) == [rows[40]]


@pytest.mark.parametrize(
    "overrides",
    [
        {"method": "protonet"},
        {"method": "dpgn", "distance": "euclidean"},
        {"method": "egnn", "attention": "2"},
        {"method": "wpgn", "distance": "manhattan", "layers": 1},
        {"method": "wpgn", "joint": True},
        {"method": "esmc", "joint": True},
    ],
    ids=str,
)
def test_runtime_matches_torch_at_any_episode_size(dataset, tmp_path, overrides):
    checkpoint = train_small_model(dataset, tmp_path / "run", **overrides) / LAST_CHECKPOINT
    weights = export_head_weights(checkpoint, tmp_path / "out")
    torch_model, rng = load_trained_model(checkpoint).model, np.random.default_rng(0)
    for shots, query_count in (([1, 1], 1), ([1, 5, 2, 3, 1, 4, 2], 9)):
        way = len(shots)
        classes = rng.permutation(np.repeat(np.arange(way), shots))
        embeddings = rng.normal(size=(len(classes) + query_count, 128)).astype("f")
        semantics = create_blank_semantics(way)
        similarity = semantics.compute_path_similarity(np.arange(way))
        arrays = (embeddings, classes, semantics.word_vectors, similarity)
        with torch.no_grad():
            outputs = torch_model(*(torch.from_numpy(array)[None] for array in arrays))
        head = PrototypeHead(weights, embeddings[:-query_count], classes)
        queries = embeddings[-query_count:]
        actual = head.predict_scores(queries, transductive=True).layer_probabilities
        assert actual == pytest.approx(outputs.log_probabilities[:, 0].exp().numpy(), abs=1e-3)
        assert head.predict_probabilities(queries)[:1] == pytest.approx(
            head.predict_probabilities(queries[:1]), abs=1e-5
        )


def test_large_support_set_is_order_invariant_and_graph_is_bounded(dataset, tmp_path, monkeypatch):
    checkpoint = train_small_model(dataset, tmp_path / "run") / LAST_CHECKPOINT
    weights = export_head_weights(checkpoint, tmp_path / "out")
    run_layers, graph_shapes = weights.layers.run, set()

    def record_shape(inputs):
        graph_shapes.add(inputs["shares"].shape)
        return run_layers(inputs)

    monkeypatch.setattr(weights.layers, "run", record_shape)
    rng = np.random.default_rng(0)
    centres, classes = rng.normal(size=(200, 128)), np.repeat(np.arange(200), 20)
    support = (centres[classes] + rng.normal(size=(4000, 128))).astype("f")
    queries = (centres + rng.normal(size=centres.shape)).astype("f")
    expected = PrototypeHead(weights, support, classes).predict_probabilities(queries)
    assert (expected.argmax(axis=1) == np.arange(200)).all()
    assert max(graph_shapes) == (5 * SHORTLIST_SIZE, SHORTLIST_SIZE)
    support_order, class_order = rng.permutation(4000), rng.permutation(200)
    head = PrototypeHead(weights, support[support_order], class_order[classes[support_order]])
    assert head.predict_probabilities(queries)[:, class_order] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("backbone", ["eca-resnet12", "vit_small_patch14_dinov2.lvd142m"])
def test_export_supports_resnet_and_timm_backbones(dataset, tmp_path, backbone):
    run_directory = fieldshot.train_model(
        dataset, out=tmp_path / "run", backbone=backbone, image_size=28, steps=1
    )
    model = fieldshot.export_model(tmp_path / "out", checkpoint=run_directory)
    support = {label: dataset / label / "0.png" for label in ("crane", "duck", "owl")}
    results = fieldshot.Classifier(support, model=model).classify(support.values())
    assert [result.label for result in results] == list(support)


@pytest.mark.parametrize("tracer", [bundle_builder, graph_layers], ids=["backbone", "head"])
def test_export_rejects_graph_that_differs_from_torch(dataset, tmp_path, monkeypatch, tracer):
    checkpoint = train_small_model(dataset, tmp_path / "run") / LAST_CHECKPOINT

    def trace_negated_module(module, inputs, outputs):
        module = copy.deepcopy(module)
        for parameter in module.parameters():
            parameter.neg_()
        return trace_module(module, inputs, outputs)

    monkeypatch.setattr(tracer, "trace_module", trace_negated_module)
    with pytest.raises(fieldshot.FieldshotError, match="graphs are wrong"):
        fieldshot.export_model(tmp_path / "out", checkpoint=checkpoint)
    assert not (tmp_path / "out").exists()


def test_bundle_resolves_semantics_of_unseen_class_names(dataset, glove, wordnet, tmp_path):
    run_directory = train_small_model(dataset, tmp_path / "run", glove=glove, wordnet=wordnet)
    model = fieldshot.export_model(tmp_path / "out", checkpoint=run_directory / LAST_CHECKPOINT)
    support = tmp_path / "support"
    for source, label in (("crane", "SANDHILL CRANE"), ("stork", "001.Black_footed_Albatross")):
        shutil.copytree(dataset / source, support / label)
    output = run_cli("names", "--support", support, "--model", model).stdout
    assert "words: sandhill crane; sense: crane.n.05 < wading_bird" in output
    info = json.loads(run_cli("info", "--model", model, "--json").stdout)
    assert info["model"]["semantic tables"] == ["GloVe", "WordNet"]
    script = f"""
import sys, fieldshot
list(fieldshot.Classifier({str(support)!r}, model={str(model)!r}).classify([]))
assert not {{"torch", "gensim", "nltk"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    nodes = []
    for meanings in (None, {"sandhill crane": "black albatross"}):
        pipeline = fieldshot.Classifier(support, model=model, meanings=meanings)._pipeline
        head = pipeline.heads.get_head(pipeline.model.encoder)
        nodes.append(head.trace_graph(np.ones((1, 128), "f")).nodes)
    assert not np.array_equal(*nodes)


def test_export_adds_word_vectors_but_rejects_different_ones(dataset, glove, tmp_path, caplog):
    without_glove = train_small_model(dataset, tmp_path / "without")
    model = fieldshot.export_model(tmp_path / "a", checkpoint=without_glove, glove=glove)
    assert open_bundle(model).load_vocabulary().table_names == ["GloVe"]
    assert "trained without GloVe" in caplog.text
    with_glove = train_small_model(dataset, tmp_path / "with", glove=glove)
    (tmp_path / "other.txt").write_text("crane 1 2 3\n")
    with pytest.raises(fieldshot.FieldshotError, match="other word vectors"):
        fieldshot.export_model(tmp_path / "b", checkpoint=with_glove, glove=tmp_path / "other.txt")
