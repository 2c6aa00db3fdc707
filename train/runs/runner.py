"""The entry point of training, which sets up a new or resumed run and starts its loop."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fieldshot.calib.evaluation.datasets import PathsByClass, drop_small_classes, find_dataset
from fieldshot.export.word_sources import read_vocabulary
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import PathLike, write_file_atomically
from fieldshot.runtime.heads.names.overrides import NameOverrides, read_name_overrides
from fieldshot.runtime.heads.names.semantics import ClassSemantics, build_class_semantics
from fieldshot.runtime.models.bundle import VOCABULARY
from fieldshot.runtime.models.vocabulary import Vocabulary
from fieldshot.train import checkpoints
from fieldshot.train.checkpoints import CheckpointMetadata, StateDicts, ValidationScore
from fieldshot.train.context import TrainingContext
from fieldshot.train.data import (
    MIN_PHOTOS_PER_CLASS,
    Dataset,
    compute_fingerprint,
    decode_dataset,
    embed_dataset,
)
from fieldshot.train.model import FewShotModel
from fieldshot.train.runs.configuration import resolve_settings, split_classes
from fieldshot.train.runs.directory import (
    lock_run_directory,
    resolve_run_directory,
    validate_run_directory,
)
from fieldshot.train.runs.episode_size import adjust_episode_size
from fieldshot.train.runs.loop import run_main_loop, run_worker_loop
from fieldshot.train.settings import Settings
from fieldshot.train.trainer import Trainer
from fieldshot.train.validation import validate_model

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingRequest:
    """The arguments of `fieldshot.train_model`."""

    data: PathLike | PathsByClass
    output_directory: PathLike | None
    preset: str | None
    validation: PathLike | None
    glove: PathLike | None
    wordnet: PathLike | None
    name_overrides: NameOverrides
    start_from: PathLike | None
    resume: bool
    cache: bool
    progress: bool
    overrides: Mapping[str, Any]  # the fields of Settings that the user specified


@dataclass(frozen=True)
class _PreparedRun:
    """The model and data at step 0, or at a run's last checkpoint."""

    model: FewShotModel
    metadata: CheckpointMetadata
    vocabulary: Vocabulary
    training_set: Dataset
    validation_set: Dataset | None
    trainer_state: StateDicts | None = None  # only if the run is resumed


def run_training(request: TrainingRequest, context: TrainingContext) -> Path:
    """Train a new model or resume a run, and return the run's directory."""
    request = replace(request, progress=request.progress and context.is_main_process)
    source_model = None
    if request.start_from:
        source_model = checkpoints.load_trained_model(request.start_from).model
    settings = resolve_settings(
        request.overrides, request.preset, source_model.settings if source_model else None
    )
    directory = resolve_run_directory(
        request.output_directory, settings.method, resume=request.resume
    )
    if context.is_main_process:
        validate_run_directory(directory, resume=request.resume)
    if request.resume and (directory / checkpoints.LAST_CHECKPOINT).exists():
        run = _prepare_resumed_run(request, directory, context)
    else:
        run = _prepare_new_run(request, settings, source_model, context)
    if run.metadata.settings.frozen:
        run = _precompute_embeddings(run, request, context)
    _execute_run(run, directory, context, request.progress)
    return directory


def _prepare_new_run(
    request: TrainingRequest,
    settings: Settings,
    source_model: FewShotModel | None,
    context: TrainingContext,
) -> _PreparedRun:
    """Initialize a model, with the backbone weights of `source_model` if given, and its data."""
    training_classes, validation_classes = _find_classes(request, settings)
    vocabulary = _load_vocabulary(request, settings, [*training_classes, *validation_classes])
    torch.manual_seed(settings.seed)
    model = FewShotModel(settings, download=not source_model)
    if source_model:
        model.backbone.load_state_dict(source_model.backbone.state_dict())
    training_set, validation_set = _decode_splits(
        training_classes, validation_classes, settings, request.progress
    )
    class_sizes = [len(indices) for indices in training_set.class_indices]
    settings = adjust_episode_size(settings, request.overrides, class_sizes, context.device)
    if settings.precision == "auto":
        settings = replace(settings, precision=context.select_fastest_precision())
    model.settings = settings
    metadata = CheckpointMetadata(
        settings=settings,
        semantic_tables=vocabulary.table_names,
        training_classes=training_set.labels,
        validation_classes=validation_set.labels if validation_set else [],
        data_fingerprint=compute_fingerprint(training_set, validation_set),
        process_count=context.process_count,
    )
    return _PreparedRun(model, metadata, vocabulary, training_set, validation_set)


def _prepare_resumed_run(
    request: TrainingRequest, directory: Path, context: TrainingContext
) -> _PreparedRun:
    metadata, state_dicts = checkpoints.read_checkpoint(directory / checkpoints.LAST_CHECKPOINT)
    _check_resumable(metadata, request.overrides, context)
    training_classes, validation_classes = _find_classes(request, metadata.settings)
    training_set, validation_set = _decode_splits(
        training_classes, validation_classes, metadata.settings, request.progress
    )
    if metadata.data_fingerprint != compute_fingerprint(training_set, validation_set):
        raise FieldshotError(f"cannot resume {directory}: it was trained on other photos")
    model = FewShotModel(metadata.settings)
    model.load_state_dict(state_dicts["model"])
    vocabulary = checkpoints.read_run_vocabulary(directory, metadata)
    return _PreparedRun(model, metadata, vocabulary, training_set, validation_set, state_dicts)


def _decode_splits(
    training_classes: PathsByClass,
    validation_classes: PathsByClass,
    settings: Settings,
    progress: bool,
) -> tuple[Dataset, Dataset | None]:
    decode = partial(decode_dataset, image_size=settings.image_size, progress=progress)
    return decode(training_classes), decode(validation_classes) if validation_classes else None


def _precompute_embeddings(
    run: _PreparedRun, request: TrainingRequest, context: TrainingContext
) -> _PreparedRun:
    """Replace the pixels by embeddings, so that a frozen backbone runs once for each photo."""
    embed = partial(
        embed_dataset,
        space_id=checkpoints.compute_space_id(run.model),
        backbone=run.model.backbone.to(context.device).eval(),
        device=context.device,
        use_cache=request.cache,
        progress=request.progress,
    )
    validation_set = embed(run.validation_set) if run.validation_set else None
    return replace(run, training_set=embed(run.training_set), validation_set=validation_set)


def _execute_run(
    run: _PreparedRun, directory: Path, context: TrainingContext, progress: bool
) -> None:
    training_semantics, validation_semantics = _build_semantics(run.vocabulary, run.metadata)
    trainer = Trainer(run.model, run.training_set, training_semantics, context)
    if run.trainer_state:
        trainer.load_state(run.trainer_state)
    if not context.is_main_process:
        run_worker_loop(trainer, run.metadata)
        return
    _log_configuration(run.metadata, directory, context)
    is_resumed = run.trainer_state is not None
    validator = None
    if run.validation_set:
        validator = partial(
            validate_model,
            run.model,
            run.validation_set,
            validation_semantics,
            device=context.device,
        )
    with lock_run_directory(directory, is_resumed=is_resumed):
        if run.metadata.semantic_tables and not is_resumed:
            with write_file_atomically(directory / VOCABULARY, overwrite=True) as stream:
                stream.write(run.vocabulary.to_bytes())
        metadata = run_main_loop(
            trainer, run.metadata, directory, validator, is_resumed=is_resumed, progress=progress
        )
    _log_result(metadata.best_score, directory)


def _check_resumable(
    metadata: CheckpointMetadata, overrides: Mapping[str, Any], context: TrainingContext
) -> None:
    for name, value in overrides.items():
        stored_value = getattr(metadata.settings, name)
        if value not in ("auto", stored_value):
            raise FieldshotError(f"cannot resume with {name} {value}: the run has {stored_value}")
    if context.process_count != metadata.process_count:
        raise FieldshotError(
            f"cannot resume with {context.process_count} process(es): "
            f"the run used {metadata.process_count}"
        )


def _find_classes(
    request: TrainingRequest, settings: Settings
) -> tuple[PathsByClass, PathsByClass]:
    """Return the training and the validation classes, which are disjoint."""

    def find_split(data: PathLike | PathsByClass, split: str) -> PathsByClass:
        return data if isinstance(data, Mapping) else find_dataset(data, request.preset, split)

    training_classes = drop_small_classes(find_split(request.data, "train"), MIN_PHOTOS_PER_CLASS)
    if request.validation is None and request.preset is None:
        return split_classes(training_classes, settings)
    validation_classes = find_split(request.validation or request.data, "val")
    if common_labels := sorted(training_classes.keys() & validation_classes.keys()):
        raise FieldshotError(
            f"--validation needs other classes than --data, but both have {common_labels[0]}"
        )
    return training_classes, validation_classes


def _load_vocabulary(request: TrainingRequest, settings: Settings, labels: list[str]) -> Vocabulary:
    """Return the requested semantic tables, or an empty vocabulary if the head cannot use them."""
    has_tables = request.glove or request.wordnet
    if not settings.has_word_graph or settings.words == "blank" or settings.uses_default_model:
        if has_tables or request.name_overrides:
            logger.warning("this model does not use class names, so no semantic tables are read")
        return Vocabulary()
    if not has_tables:
        logger.warning(
            "training without GloVe or WordNet (see --glove, --wordnet): class names are ignored"
        )
        return Vocabulary()
    vocabulary = read_vocabulary(request.glove, request.wordnet)
    return replace(vocabulary, name_overrides=read_name_overrides(request.name_overrides, labels))


def _build_semantics(
    vocabulary: Vocabulary, metadata: CheckpointMetadata
) -> tuple[ClassSemantics, ClassSemantics]:
    """Return the semantics of the training classes and of the validation classes."""
    labels = metadata.training_classes + metadata.validation_classes
    semantics = build_class_semantics(vocabulary, labels, {})
    order = np.arange(len(labels))
    if metadata.settings.words == "shuffled":
        order = np.random.default_rng(metadata.settings.seed).permutation(order)
    boundary = len(metadata.training_classes)
    return semantics.select_classes(order[:boundary]), semantics.select_classes(order[boundary:])


def _log_configuration(
    metadata: CheckpointMetadata, directory: Path, context: TrainingContext
) -> None:
    settings = metadata.settings
    logger.info(
        f"Training {settings.method} on {settings.backbone} in {directory}, "
        f"from step {metadata.step} to {settings.steps} "
        f"({context.process_count} x {context.device.type}, {settings.precision})."
    )
    logger.info(
        f"{len(metadata.training_classes)} training classes and "
        f"{len(metadata.validation_classes)} validation classes. A step has {settings.episodes} "
        f"episode(s) of up to {settings.way} classes and {settings.shot} shots."
    )


def _log_result(best_score: ValidationScore | None, directory: Path) -> None:
    path = directory / checkpoints.BEST_CHECKPOINT
    if best_score is None:
        logger.info("Wrote %s: the last step.", path)
        return
    logger.info("Wrote %s: step %d, selected on the validation classes.", path, best_score.step)
    if best_score.layer_zero_accuracy is not None:
        logger.info(
            "Validation accuracy is %.1f%% with the graph layers and %.1f%% with layer 0, so %s.",
            best_score.accuracy,
            best_score.layer_zero_accuracy,
            "the layers are kept"
            if best_score.should_keep_layers
            else "only layer 0 is kept, as there is no significant gain",
        )
