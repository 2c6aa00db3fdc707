import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fieldshot
from fieldshot.train import data, trainer
from fieldshot.train.checkpoints import (
    BEST_CHECKPOINT,
    LAST_CHECKPOINT,
    CheckpointMetadata,
    ValidationScore,
    read_checkpoint,
)
from fieldshot.train.heads.wpgn import WPGN
from fieldshot.train.runs.configuration import resolve_settings
from fieldshot.train.runs.loop import should_replace_best
from fieldshot.train.settings import Settings
from tests.helpers import (
    SHARED_DIRECTORY,
    build_cli_command,
    requires_shared_data,
    run_cli,
    run_failing_cli,
)

SMALL_MODEL = {"image_size": 24, "width": 8}
SMALL_MODEL_ARGUMENTS = ["--image-size", 24, "--width", 8]


def read_metadata(run_directory):
    return read_checkpoint(run_directory / LAST_CHECKPOINT).metadata


def read_weights(run_directory, filename=LAST_CHECKPOINT):
    return read_checkpoint(run_directory / filename).state_dicts["model"]


def train_weights(dataset, output_directory, **options):
    """Train without validation classes, and return the last step's state dict."""
    fieldshot.train_model(dataset, out=output_directory, validation_share=0, **options)
    return read_weights(output_directory)


def select_backbone(weights):
    return {name: tensor for name, tensor in weights.items() if name.startswith("backbone.")}


def contains_weights(weights, expected):
    """Return whether every tensor of `expected` is in `weights`, bit for bit."""
    return all(torch.equal(weights[name], tensor) for name, tensor in expected.items())


def test_killed_run_resumes_to_identical_checkpoints(dataset, tmp_path):
    arguments = ["train", "--data", dataset, *SMALL_MODEL_ARGUMENTS]
    arguments += ["--steps", 60, "--validate-every", 20]
    run_cli(*arguments, cwd=tmp_path)
    uninterrupted, killed = tmp_path / "runs" / "wpgn-1", tmp_path / "runs" / "wpgn-2"
    command = build_cli_command(*arguments)
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        while not ((killed / LAST_CHECKPOINT).exists() and read_metadata(killed).step):
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()
    assert 0 < read_metadata(killed).step < 60
    assert "already holds a run" in run_failing_cli(*arguments, "--out", killed)
    run_cli(*arguments, "--resume", cwd=tmp_path)
    for filename in (BEST_CHECKPOINT, LAST_CHECKPOINT):
        assert (killed / filename).read_bytes() == (uninterrupted / filename).read_bytes()
    events = EventAccumulator(str(killed / "curves")).Reload()
    assert [event.step for event in events.Scalars("training/loss")] == list(range(1, 61))
    peak_accuracy = max(event.value for event in events.Scalars("validation/accuracy"))
    assert read_metadata(killed).peak_accuracy == pytest.approx(peak_accuracy)


@pytest.mark.parametrize(
    ("backbone", "accuracy", "expected"),
    [
        ("convnet", 59, True),
        ("convnet", 57, False),
        ("resnet18", 59, False),
        ("resnet18", 61, True),
    ],
)
def test_should_replace_best_tolerates_noise_only_from_scratch(backbone, accuracy, expected):
    best_score = ValidationScore(
        step=10,
        accuracy=60,
        standard_error=2,
        loss=1,
        known_cosine=0,
        layer_zero_accuracy=None,
        gain_error=0,
    )
    metadata = CheckpointMetadata(
        Settings(backbone=backbone), [], [], [], "", 1, best_score=best_score, peak_accuracy=60
    )
    score = replace(best_score, step=20, accuracy=accuracy)
    assert should_replace_best(score, metadata) == expected


def test_two_processes_average_their_gradients(dataset, tmp_path):
    def read_largest_moment(run_directory):
        state = read_checkpoint(run_directory / LAST_CHECKPOINT).state_dicts["optimizer"]
        moments = (tensor for name, tensor in state.items() if name.endswith("avg"))
        return max(moments, key=torch.numel).flatten()

    distributed, single = tmp_path / "distributed", tmp_path / "single"
    command = build_cli_command(
        "train", "--data", dataset, *SMALL_MODEL_ARGUMENTS, "--steps", 4, "--out", distributed
    )
    torchrun = [sys.executable, "-m", "torch.distributed.run"]
    result = subprocess.run(
        [*torchrun, "--nproc-per-node", "2", "--master-addr", "127.0.0.1", *command[1:]],
        capture_output=True,
        text=True,
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"},
    )
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("Wrote") == 1
    metadata = read_metadata(distributed)
    assert (metadata.process_count, metadata.step) == (2, 4)
    fieldshot.train_model(dataset, out=single, steps=4, **SMALL_MODEL)
    # Averaging with the other process's episodes changes the gradient's direction.
    similarity = torch.cosine_similarity(
        read_largest_moment(distributed), read_largest_moment(single), dim=0
    )
    assert 0.2 < similarity < 0.95


def test_query_labels_affect_only_the_loss(dataset, tmp_path, monkeypatch):
    sample_batch = trainer.sample_training_batch

    def train_one_step(output_directory):
        head_outputs = []

        def record_output(module, _, output):
            if isinstance(module, WPGN):
                head_outputs.append(output)

        with torch.nn.modules.module.register_module_forward_hook(record_output):
            weights = train_weights(dataset, output_directory, steps=1, **SMALL_MODEL)
        return head_outputs[0].log_probabilities, weights

    def sample_mislabelled_batch(*arguments):
        batch = sample_batch(*arguments)
        return replace(batch, query_classes=torch.zeros_like(batch.query_classes))

    expected_output, expected_weights = train_one_step(tmp_path / "correct")
    monkeypatch.setattr(trainer, "sample_training_batch", sample_mislabelled_batch)
    output, weights = train_one_step(tmp_path / "mislabelled")
    assert torch.equal(output, expected_output)
    assert not contains_weights(weights, expected_weights)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_seed_determines_weights(dataset, tmp_path, precision):
    options = {"steps": 3, "precision": precision, **SMALL_MODEL}
    expected = train_weights(dataset, tmp_path / "expected", seed=1, **options)
    same_seed = train_weights(dataset, tmp_path / "same", seed=1, **options)
    other_seed = train_weights(dataset, tmp_path / "other", seed=2, **options)
    assert contains_weights(same_seed, expected)
    assert not contains_weights(other_seed, expected)


def test_frozen_backbone_embeds_once_and_fine_tuning_updates_it(dataset, tmp_path, monkeypatch):
    embed_batches, photo_counts = data.embed_batches, []

    def count_photos(backbone, pixels, indices, *arguments):
        photo_counts.append(len(indices))
        return embed_batches(backbone, pixels, indices, *arguments)

    monkeypatch.setattr(data, "embed_batches", count_photos)
    options = {"backbone": "mobilenetv3_large_100.ra_in1k", "image_size": 32}
    untrained = train_weights(dataset, tmp_path / "untrained", steps=0, **options)
    frozen = train_weights(dataset, tmp_path / "frozen", steps=3, **options)
    fine_tuned = train_weights(dataset, tmp_path / "tuned", steps=3, frozen=False, **options)
    assert photo_counts == [84, 0]
    assert contains_weights(frozen, select_backbone(untrained))
    assert not contains_weights(frozen, untrained)
    assert not contains_weights(fine_tuned, select_backbone(untrained))


def test_start_from_reuses_backbone_of_another_run(dataset, tmp_path):
    source = fieldshot.train_model(
        dataset, out=tmp_path / "source", method="esmc", steps=3, validation_share=0, **SMALL_MODEL
    )
    options = {"start_from": source, "steps": 3}
    frozen = train_weights(dataset, tmp_path / "frozen", frozen=True, **options)
    fine_tuned = train_weights(dataset, tmp_path / "tuned", frozen=False, **options)
    backbone = select_backbone(read_weights(source, BEST_CHECKPOINT))
    assert backbone
    assert contains_weights(frozen, backbone)
    assert not contains_weights(fine_tuned, backbone)
    with pytest.raises(fieldshot.FieldshotError, match="start from has width 8"):
        train_weights(dataset, tmp_path / "wider", width=16, **options)


def test_train_model_logs_and_skips_unusable_photos_and_classes(dataset, tmp_path, caplog):
    directory = shutil.copytree(dataset, tmp_path / "data")
    (directory / "crane" / "bad.jpg").write_text("x")
    for label, photo_count in (("duck", 1), ("crow", 2)):
        for path in sorted((directory / label).iterdir())[photo_count:]:
            path.unlink()
    run_directory = fieldshot.train_model(directory, out=tmp_path / "run", steps=3, **SMALL_MODEL)
    metadata = read_metadata(run_directory)
    assert all(text in caplog.text for text in ("bad.jpg", "duck", "without GloVe or WordNet"))
    assert (len(metadata.training_classes), len(metadata.validation_classes)) == (9, 2)
    assert not set(metadata.training_classes) & set(metadata.validation_classes)
    assert (metadata.settings.way, metadata.semantic_tables) == (9, [])


def test_train_model_rejects_invalid_requests_without_writing(dataset, tmp_path):
    def assert_rejected(message, data_directory=dataset, **options):
        options = {"out": tmp_path / "new", "steps": 2, **options}
        with pytest.raises(fieldshot.FieldshotError, match=message):
            fieldshot.train_model(data_directory, **options)

    assert_rejected("unknown backbone", backbone="resnet13")
    with pytest.raises(TypeError, match="stepz"):
        fieldshot.train_model(dataset, stepz=1)
    assert_rejected("setting of wpgn only", method="esmc", words="off")
    assert_rejected("10 training classes", way=11)
    assert_rejected("both have", validation=dataset)
    assert_rejected("neither a file", glove=tmp_path / "typo.txt")
    assert_rejected("is not a run", out=dataset)
    for split in ("train", "test"):
        shutil.copytree(dataset, tmp_path / "splits" / split)
    assert_rejected("holds splits", tmp_path / "splits")
    assert not (tmp_path / "new").exists()

    finished = fieldshot.train_model(
        dataset, out=tmp_path / "finished", steps=2, validation_share=0, **SMALL_MODEL
    )
    assert_rejected("the run has 2", out=finished, resume=True, steps=9)
    (tmp_path / "splits" / "test" / "owl" / "0.png").unlink()
    assert_rejected("other photos", tmp_path / "splits" / "test", out=finished, resume=True)
    (finished / LAST_CHECKPOINT).unlink()
    assert_rejected("holds a trained model", out=finished, resume=True)


def test_preset_uses_standard_split_and_paper_settings(tmp_path):
    rng, cub_directory = np.random.default_rng(0), tmp_path / "CUB_200_2011"
    for class_number in range(1, 201):
        for subdirectory in ("images", "segmentations"):
            directory = cub_directory / subdirectory / f"{class_number:03}.Bird"
            directory.mkdir(parents=True)
            for index in range(2):
                pixels = rng.integers(0, 255, (8, 8, 3), np.uint8)
                Image.fromarray(pixels).save(directory / f"{index}.png")
    options = {"preset": "cub", "method": "esmc", "steps": 1, "episodes": 2, **SMALL_MODEL}
    run_directory = fieldshot.train_model(cub_directory, out=tmp_path / "run", **options)
    metadata = read_metadata(run_directory)
    assert metadata.training_classes[:2] == ["001.Bird", "003.Bird"]
    assert metadata.validation_classes[:2] == ["002.Bird", "006.Bird"]
    settings = metadata.settings
    assert (settings.way, settings.shot, settings.queries, settings.joint) == (5, 1, 5, True)
    result = fieldshot.evaluate(
        cub_directory, checkpoint=run_directory, preset="cub", protocol="paper", tasks=9
    )
    assert (result.classes, result.seen_classes, result.joint) == (50, 0, True)
    settings = resolve_settings({}, "cifarfs")
    assert (settings.backbone, settings.image_size, settings.episodes) == ("eca-resnet12", 32, 30)
    learning_rates = [trainer.compute_learning_rate(settings, step) for step in (12000, 12001)]
    assert learning_rates == pytest.approx([1e-3, 1e-4])


@requires_shared_data
@pytest.mark.slow
@pytest.mark.parametrize("method", ["wpgn", "esmc", "protonet"])
def test_short_run_improves_accuracy_on_unseen_flowers(tmp_path, method):
    def train_and_evaluate(steps):
        run_directory = fieldshot.train_model(
            tmp_path / "train", out=tmp_path / str(steps), method=method, steps=steps
        )
        return fieldshot.evaluate(tmp_path / "test", checkpoint=run_directory, tasks=300).accuracy

    for index, directory in enumerate(sorted((SHARED_DIRECTORY / "photos" / "flowers").iterdir())):
        split_directory = tmp_path / ("train" if index % 10 < 7 else "test")
        split_directory.mkdir(exist_ok=True)
        (split_directory / directory.name).symlink_to(directory)
    untrained_accuracy = train_and_evaluate(0)
    assert train_and_evaluate(100) > untrained_accuracy + 5
