"""The training loop: steps, validation, TensorBoard logging and checkpoints."""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from torch.utils.tensorboard.writer import SummaryWriter

from fieldshot.runtime.base.progress import track_progress
from fieldshot.train.checkpoints import (
    BEST_CHECKPOINT,
    LAST_CHECKPOINT,
    CheckpointMetadata,
    ValidationScore,
    save_checkpoint,
)
from fieldshot.train.runs.directory import TENSORBOARD_DIRECTORY
from fieldshot.train.trainer import Trainer

logger = logging.getLogger(__name__)

_CHECKPOINT_INTERVAL_SECONDS = 60


def run_main_loop(
    trainer: Trainer,
    metadata: CheckpointMetadata,
    run_directory: Path,
    validator: Callable[[int], ValidationScore] | None,
    *,
    is_resumed: bool,
    progress: bool,
) -> CheckpointMetadata:
    """Train on rank 0 from `metadata.step` to the last step, and return the final metadata.

    Step 0 is the untrained model, which is also a candidate for the best checkpoint.

    Args:
        validator: scores the model at a given step; None if there are no validation classes.
    """
    settings = metadata.settings
    first_step = metadata.step + 1 if is_resumed else metadata.step
    steps = range(first_step, settings.steps + 1)
    last_save_time = time.monotonic()
    log_directory = str(run_directory / TENSORBOARD_DIRECTORY)
    with closing(SummaryWriter(log_directory, purge_step=first_step)) as writer:
        for step in track_progress(steps, len(steps), "Training", show=progress, unit="step"):
            metadata = replace(metadata, step=step)
            if step:
                loss, accuracy = trainer.run_step(step)
                writer.add_scalar("training/loss", loss, step)
                writer.add_scalar("training/accuracy", accuracy, step)
            should_validate = step % settings.validate_every == 0 or step == settings.steps
            if should_validate:
                score = validator(step) if validator else None
                if score:
                    writer.add_scalar("validation/loss", score.loss, step)
                    writer.add_scalar("validation/accuracy", score.accuracy, step)
                    logger.info("Step %d: %.1f%% on validation classes", step, score.accuracy)
                    peak_accuracy = max(metadata.peak_accuracy, score.accuracy)
                    metadata = replace(metadata, peak_accuracy=peak_accuracy)
                if should_replace_best(score, metadata):
                    metadata = replace(metadata, best_score=score)
                    # Saved before the last checkpoint, so a kill in between only repeats steps.
                    save_checkpoint(
                        run_directory / BEST_CHECKPOINT,
                        replace(metadata, with_layers=score is None or score.should_keep_layers),
                        {"model": trainer.get_state()["model"]},
                    )
            if should_validate or time.monotonic() - last_save_time > _CHECKPOINT_INTERVAL_SECONDS:
                writer.flush()
                save_checkpoint(run_directory / LAST_CHECKPOINT, metadata, trainer.get_state())
                last_save_time = time.monotonic()
    return metadata


def run_worker_loop(trainer: Trainer, metadata: CheckpointMetadata) -> None:
    """Run the remaining steps on a rank other than 0, without validating or saving."""
    for step in range(metadata.step + 1, metadata.settings.steps + 1):
        trainer.run_step(step)


def should_replace_best(score: ValidationScore | None, metadata: CheckpointMetadata) -> bool:
    """Return whether the step that got `score` should replace the best checkpoint.

    A few validation classes give a noisy score, so training from scratch prefers the later step
    unless it is a standard error below the peak. A pretrained backbone must strictly improve.
    """
    best_score = metadata.best_score
    if score is None or best_score is None:
        return True
    if metadata.settings.is_pretrained or metadata.settings.frozen:
        return (score.accuracy, -score.loss) > (best_score.accuracy, -best_score.loss)
    return score.accuracy >= metadata.peak_accuracy - score.standard_error
