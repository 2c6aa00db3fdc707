"""Episode sampling, `evaluate`, its figures, and the benchmark presets."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import fieldshot
from fieldshot.calib.evaluation import splits
from fieldshot.calib.evaluation.accuracy import EvaluationProtocol
from fieldshot.calib.evaluation.episodes import sample_episode
from fieldshot.runtime.media.discovery import find_classes
from tests.helpers import SHARED_DIRECTORY, requires_shared_data, run_cli, run_failing_cli


@pytest.fixture(scope="module")
def checkpoint(dataset, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("run")
    return fieldshot.train_model(dataset, out=output_directory, image_size=24, width=8, steps=2)


@given(st.lists(st.integers(2, 9), min_size=3, max_size=6), st.integers(1, 9), st.booleans())
def test_sample_episode_keeps_queries_disjoint_and_labelled(counts, shot, repeat):
    true_classes = np.repeat(np.arange(len(counts)), counts)
    rows_by_class = [np.flatnonzero(true_classes == index) for index in range(len(counts))]
    shots, query_counts = np.full(3, shot), np.array([4, 0, 1])
    episode = sample_episode(
        np.random.default_rng(0), rows_by_class, shots, query_counts, repeat=repeat
    )
    assert not set(episode.support) & set(episode.queries)
    assert (episode.classes[episode.query_classes] == true_classes[episode.queries]).all()
    assert (episode.classes[episode.support_classes] == true_classes[episode.support]).all()


def test_protocols_sample_specified_query_counts():
    def sample_query_classes(name):
        episodes = EvaluationProtocol(name, 5, 1, 20, 0).sample_episodes(
            np.split(np.arange(900), 9)
        )
        return [episode.query_classes for episode in episodes]

    assert {tuple(np.bincount(classes)) for classes in sample_query_classes("field")} == {(15,) * 5}
    assert {tuple(sorted(classes)) for classes in sample_query_classes("paper")} == {
        (0, 1, 2, 3, 4)
    }
    assert len({tuple(classes) for classes in sample_query_classes("paper")}) > 10
    assert {len(classes) for classes in sample_query_classes("imbalanced")} == {75}
    assert max(np.bincount(classes).max() for classes in sample_query_classes("imbalanced")) > 30


def test_evaluate_matches_classify_on_same_episodes(dataset, checkpoint, tmp_path):
    model = fieldshot.export_model(tmp_path / "model", checkpoint=checkpoint)
    paths = np.array(
        [path for class_paths in find_classes(dataset).values() for path in class_paths]
    )
    accuracies = []
    for episode in EvaluationProtocol("field", 12, 2, 4, 0).sample_episodes(
        np.split(np.arange(84), 12)
    ):
        support = {
            Path(pair[0]).parent.name: pair for pair in paths[episode.support].reshape(12, 2)
        }
        results = fieldshot.Classifier(support, model=model).classify(paths[episode.queries])
        is_correct = [row.top[0].label == Path(row.path).parent.name for row in results]
        accuracies.append(100 * np.mean(is_correct))
    options = ["--data", dataset, "--way", 12, "--shot", 2, "--tasks", 4, "--json"]
    for source in (["--model", model], ["--checkpoint", checkpoint]):
        result = run_cli("evaluate", *options, *source)
        evaluation = json.loads(result.stdout)
        assert evaluation["accuracy"] == pytest.approx(np.mean(accuracies), abs=0.01)
        assert evaluation["interval"] == pytest.approx(
            1.96 * np.std(accuracies, ddof=1) / 2, abs=0.01
        )
        assert "has seen 12 of these classes" in result.stderr
        assert "pass it as --model" not in result.stderr


@pytest.mark.parametrize("trained", [False, True])
def test_evaluate_writes_figures(dataset, checkpoint, tmp_path, trained):
    source = {"checkpoint": checkpoint / "last.safetensors"} if trained else {}
    result = fieldshot.evaluate(dataset, tasks=5, pictures=tmp_path, **source)
    assert len(result.by_layer) == (6 if trained else 1)
    for name in ("edges", "nodes", "accuracy"):
        assert np.std(Image.open(tmp_path / f"{name}.png")) > 10
    with pytest.raises(fieldshot.FieldshotError, match="already exists"):
        fieldshot.evaluate(dataset, pictures=tmp_path)


def test_evaluate_prints_baseline_and_reports_invalid_options(dataset, model):
    assert "nearest centroid" in run_cli("evaluate", "--data", dataset, "--tasks", 5).stdout
    assert "only 12 classes" in run_failing_cli("evaluate", "--data", dataset, "--way", 13)
    assert "8 or more photos" in run_failing_cli("evaluate", "--data", dataset, "--shot", 7)
    assert "no checkpoint" in run_failing_cli(
        "evaluate", "--data", dataset, "--checkpoint", dataset
    )
    assert "lacks 20 of the 20" in run_failing_cli(
        "evaluate", "--data", dataset, "--preset", "cifarfs"
    )


@requires_shared_data
@pytest.mark.parametrize(
    ("preset", "layout"),
    [
        ("cub", "images/{}/1.jpg"),
        ("miniimagenet", "images/{}00000005.jpg"),
        ("miniimagenet", "any/{}/5.JPEG"),
        ("cifarfs", "cifar100/data/{}/1.png"),
    ],
)
def test_find_split_matches_published_splits(tmp_path, preset, layout):
    labels_by_split = {
        split: (SHARED_DIRECTORY / "splits" / f"{preset}-{split}.txt").read_text().split()
        for split in ("train", "val", "test")
    }
    for name in (name for names in labels_by_split.values() for name in names):
        files = [tmp_path / layout.format(name)]
        if preset == "cub":
            files.append(tmp_path / f"segmentations/{name}/1.png")
        for path in files:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
    for split, names in labels_by_split.items():
        classes = splits.find_split(preset, tmp_path, split)
        assert {name: len(paths) for name, paths in classes.items()} == dict.fromkeys(names, 1)
