"""Distill the full DINOv2 into LoRA weights for the default model's token-merging variant."""

import logging
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import click
import numpy as np
import safetensors.numpy
import torch
from PIL import Image
from torch import Tensor, nn

from fieldshot.export import shipped
from fieldshot.export.default.dinov2 import PRETRAINED_PATCH_SIZE
from fieldshot.export.default.manifest import IMAGE_SIZE, PATCH_SIZE, PATCH_TOKENS_AFTER_BLOCK
from fieldshot.export.default.pretrained import DINOV2
from fieldshot.export.graph import Weights
from fieldshot.runtime.base.files import write_file_atomically
from fieldshot.runtime.media.discovery import find_photos
from fieldshot.runtime.media.inputs import load_photo
from fieldshot.train.augmentation import augment_batch
from fieldshot.train.default.corruptions import extract_outline, simulate_distance, simulate_night
from fieldshot.train.default.datasets import find_training_classes
from fieldshot.train.default.student import LoraTransformer

logger = logging.getLogger("fieldshot.train.default")

_LORA_RANK = 8
_BATCH_SIZE = 8
_LEARNING_RATE = 2e-3
_WARM_UP_STEPS = 20
_LOG_INTERVAL_STEPS = 100
_DIRECTORY_TYPE = click.Path(exists=True, file_okay=False, path_type=Path)


def sample_views(
    datasets: Sequence[Sequence[str]], general_paths: Sequence[str]
) -> Iterator[Tensor]:
    """Yield augmented images (side, side, 3) indefinitely.

    Many have a small subject, because the student's larger patches degrade those most.

    Args:
        datasets: the paths of each data set of close-ups.
        general_paths: photos of varied content, which also serve as backgrounds.
    """
    rng = np.random.default_rng(0)
    weights = np.sqrt([len(paths) for paths in datasets])
    while True:
        is_close_up = rng.random() < 0.55
        paths = general_paths
        if is_close_up:
            paths = datasets[rng.choice(len(datasets), p=weights / weights.sum())]
        pixels = load_photo(rng.choice(paths), IMAGE_SIZE)
        corruption_draw = rng.random()
        if corruption_draw < 0.25 and is_close_up:
            background = Image.fromarray(load_photo(rng.choice(general_paths), IMAGE_SIZE))
            blurred = load_photo(background.reduce(int(rng.choice([4, 8, 16]))), IMAGE_SIZE)
            pixels = load_photo(simulate_distance(pixels, blurred), IMAGE_SIZE)
        elif corruption_draw > 0.94:
            corrupt_image = simulate_night if corruption_draw < 0.98 else extract_outline
            pixels = load_photo(corrupt_image(pixels), IMAGE_SIZE)
        view = torch.tensor(pixels)
        if rng.random() < 0.4:
            view = augment_batch(view[None])[0]
        yield view.float().flip(1) if rng.random() < 0.5 else view.float()


def distill_lora(views: Iterator[Tensor], steps: int) -> Weights:
    """Return LoRA weights that match the student's embeddings of `views` to the teacher's."""
    weights = DINOV2.load_weights()
    teacher = LoraTransformer(weights, PRETRAINED_PATCH_SIZE, {})
    student = LoraTransformer(weights, PATCH_SIZE, PATCH_TOKENS_AFTER_BLOCK, _LORA_RANK)
    for layer in (*teacher.modules(), *student.modules()):
        if isinstance(layer, nn.Linear):
            # Autocast would convert the frozen weights again at every step.
            layer.bfloat16()
    factors = {name: factor for name, factor in student.named_parameters() if factor.requires_grad}
    groups = [
        {
            "params": [factor for name, factor in factors.items() if name.endswith(suffix)],
            "lr": learning_rate,
        }
        for suffix, learning_rate in (("up", _LEARNING_RATE), ("down", 0.3 * _LEARNING_RATE))
    ]
    optimizer = torch.optim.Adam(groups, betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(1, (step + 1) / _WARM_UP_STEPS) * (1 - step / steps)
    )
    losses = []
    for step in range(1, steps + 1):
        pixels = torch.stack(list(islice(views, _BATCH_SIZE)))
        with torch.autocast("cpu", torch.bfloat16):
            loss = (student(pixels) - teacher(pixels)).norm(dim=1).mean()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(factors.values(), 1)
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
        if step % _LOG_INTERVAL_STEPS == 0:
            logger.info("Step %d: distance %.4f", step, np.mean(losses[-_LOG_INTERVAL_STEPS:]))
    return student.export_lora_weights()


@click.command(context_settings={"show_default": True})
@click.argument("data", nargs=-1, required=True, type=_DIRECTORY_TYPE)
@click.option(
    "--everyday",
    "general_directory",
    type=_DIRECTORY_TYPE,
    required=True,
    help="A directory of varied, unlabelled photos.",
)
@click.option(
    "--out", "output_directory", type=click.Path(path_type=Path), default=shipped.DIRECTORY
)
@click.option("--steps", type=click.IntRange(1), default=1400)
def main(
    data: tuple[Path, ...], general_directory: Path, output_directory: Path, steps: int
) -> None:
    """Distill on DATA: directories with a subdirectory for each class.

    Only the even-numbered classes are used.
    """
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    torch.manual_seed(0)
    datasets = [list(chain(*find_training_classes(directory).values())) for directory in data]
    lora_weights = distill_lora(sample_views(datasets, find_photos(general_directory)), steps)
    with write_file_atomically(output_directory / shipped.LORA, overwrite=True) as stream:
        stream.write(safetensors.numpy.save(lora_weights))


if __name__ == "__main__":
    main()
