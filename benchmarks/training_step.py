"""The time of a training step, against a plain eager version of the same model and episode."""

import copy
import statistics
import time
from collections.abc import Callable

import click
import numpy as np
import torch

from benchmarks.tables import print_header, print_row
from fieldshot.runtime.heads.names.semantics import ClassSemantics, create_blank_semantics
from fieldshot.train.context import TrainingContext, open_training_context
from fieldshot.train.data import Dataset
from fieldshot.train.episodes import sample_training_batch
from fieldshot.train.model import FewShotModel
from fieldshot.train.runs.configuration import resolve_settings
from fieldshot.train.trainer import Trainer

_METHODS_AND_BACKBONES = (
    ("protonet", "convnet"),
    ("wpgn", "convnet"),
    ("esmc", "convnet"),
    ("wpgn", "eca-resnet12"),
)
_CLASS_COUNT = 20
_IMAGE_COUNT = 200
_WARMUP_STEPS = 2


def build_baseline_step(
    model: FewShotModel, dataset: Dataset, semantics: ClassSemantics, context: TrainingContext
) -> Callable[[int], object]:
    """Return a function that runs the training step of a given number without optimizations.

    It uses FP32, torch's default memory layout and default Adam, and no augmentation.
    """
    device = context.device
    settings = model.to(device).train().settings
    optimizer = torch.optim.Adam(model.parameters())

    def run_step(step: int) -> float:
        rng = np.random.default_rng([settings.seed, step])
        batch = sample_training_batch(rng, dataset.class_indices, semantics, settings, device)
        pixels = torch.from_numpy(dataset.samples[batch.sample_indices]).to(device)
        planar = pixels.movedim(-1, 2).contiguous().movedim(2, -1)
        output = model(planar, batch.support_classes, batch.word_vectors, batch.class_similarity)
        loss = model.head.compute_loss(output, batch.support_classes, batch.query_classes)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return run_step


@click.command(context_settings={"show_default": True})
@click.option("--steps", "step_count", default=10, help="Timed steps of each version, interleaved.")
@click.option("--image-size", default=84)
@click.option("--precision", default="auto")
def main(step_count: int, image_size: int, precision: str) -> None:
    """Time training steps on random pixels. The time does not depend on the pixel values."""
    shape = (_IMAGE_COUNT, image_size, image_size, 3)
    pixels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    labels = [str(index) for index in range(_CLASS_COUNT)]
    dataset = Dataset(labels, np.split(np.arange(_IMAGE_COUNT), _CLASS_COUNT), pixels)
    semantics = create_blank_semantics(_CLASS_COUNT)
    with open_training_context("auto") as context:
        if precision == "auto":
            precision = context.select_fastest_precision()
        print(f"70 photos of {image_size} px a step, on {context.device.type}, {precision}")
        print_header("method", "backbone", "plain, ms", "fieldshot, ms", "ratio")
        for method, backbone in _METHODS_AND_BACKBONES:
            overrides = {"method": method, "backbone": backbone, "image_size": image_size}
            model = FewShotModel(resolve_settings({**overrides, "precision": precision}, None))
            step_functions = (
                build_baseline_step(copy.deepcopy(model), dataset, semantics, context),
                Trainer(model, dataset, semantics, context).run_step,
            )
            timings: tuple[list[float], ...] = ([], [])
            for step in range(1, _WARMUP_STEPS + step_count + 1):
                for run_step, durations in zip(step_functions, timings, strict=True):
                    start_time = time.perf_counter()
                    run_step(step)
                    durations.append(time.perf_counter() - start_time)
            baseline_ms, trainer_ms = (
                1000 * statistics.median(durations[_WARMUP_STEPS:]) for durations in timings
            )
            speedup = f"{baseline_ms / trainer_ms:.2f}"
            print_row(method, backbone, f"{baseline_ms:.0f}", f"{trainer_ms:.0f}", speedup)


if __name__ == "__main__":
    main()
