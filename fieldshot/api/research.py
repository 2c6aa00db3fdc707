"""The Python API for training and evaluating models."""

import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from fieldshot.api.deploy.export import export_model
from fieldshot.calib.evaluation.accuracy import (
    Evaluation,
    EvaluationProtocol,
    embed_dataset,
    measure_accuracy,
)
from fieldshot.calib.evaluation.datasets import PathsByClass, drop_small_classes, find_dataset
from fieldshot.export.loading import resolve_model
from fieldshot.project.examples import write_crops
from fieldshot.runtime.base.defaults import TASK_COUNT
from fieldshot.runtime.base.errors import FieldshotError, require_extra
from fieldshot.runtime.base.files import PathLike
from fieldshot.runtime.heads.names.overrides import NameOverrides, read_name_overrides
from fieldshot.store.connection import is_store_file, open_project
from fieldshot.train.settings import DEFAULT_BACKBONES


def train_model(
    data: PathLike,
    *,
    out: PathLike | None = None,
    preset: str | None = None,
    validation: PathLike | None = None,
    glove: PathLike | None = None,
    wordnet: PathLike | None = None,
    meanings: NameOverrides = None,
    start_from: PathLike | None = None,
    resume: bool = False,
    device: str = "auto",
    cache: bool = True,
    progress: bool = False,
    method: str | None = None,
    backbone: str | None = None,
    width: int | None = None,
    attention: str | None = None,
    frozen: bool | None = None,
    image_size: int | None = None,
    unit_length: bool | None = None,
    layers: int | None = None,
    distance: str | None = None,
    activation: str | None = None,
    words: str | None = None,
    point_weight: float | None = None,
    metric_start: bool | None = None,
    edge_networks: bool | None = None,
    matrices: bool | None = None,
    joint: bool | None = None,
    steps: int | None = None,
    way: int | None = None,
    shot: int | None = None,
    queries: int | None = None,
    episodes: int | None = None,
    fixed_episodes: bool | None = None,
    class_weight: float | None = None,
    dropout: float | None = None,
    learning_rate: float | None = None,
    weight_decay: float | None = None,
    decay_every: int | None = None,
    decay: float | None = None,
    validation_share: float | None = None,
    validate_every: int | None = None,
    precision: str | None = None,
    seed: int | None = None,
) -> Path:
    """Train a model, and return the run's directory.

    The arguments are the options of `fieldshot train`. Those from `method` on are the fields of
    `fieldshot.train.settings.Settings`; one that is None is chosen to suit the data and machine.

    Args:
        data: a directory of class directories, or a project, whose labelled animals are cropped.
    """
    with require_extra("train"):
        from fieldshot.train.context import open_training_context
        from fieldshot.train.runs.runner import TrainingRequest, run_training

    settings = {
        "method": method,
        "backbone": backbone,
        "width": width,
        "attention": attention,
        "frozen": frozen,
        "image_size": image_size,
        "unit_length": unit_length,
        "layers": layers,
        "distance": distance,
        "activation": activation,
        "words": words,
        "point_weight": point_weight,
        "metric_start": metric_start,
        "edge_networks": edge_networks,
        "matrices": matrices,
        "joint": joint,
        "steps": steps,
        "way": way,
        "shot": shot,
        "queries": queries,
        "episodes": episodes,
        "fixed_episodes": fixed_episodes,
        "class_weight": class_weight,
        "dropout": dropout,
        "learning_rate": learning_rate,
        "weight_decay": weight_decay,
        "decay_every": decay_every,
        "decay": decay,
        "validation_share": validation_share,
        "validate_every": validate_every,
        "precision": precision,
        "seed": seed,
    }
    overrides = {name: value for name, value in settings.items() if value is not None}
    with ExitStack() as stack:
        dataset: PathLike | PathsByClass = data
        has_frames = False
        if is_store_file(Path(data)):
            crop_directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="fieldshot-"))
            with open_project(Path(data), write=False) as store:
                dataset, has_frames = write_crops(store, Path(crop_directory))
        # "default" names the default model. A run of that name can be passed as ./default.
        main_backbone, crop_backbone = DEFAULT_BACKBONES
        if str(start_from) == main_backbone:
            if backbone or image_size:
                raise FieldshotError(
                    "the default model has its own backbone and image size, so omit --backbone "
                    "and --image-size"
                )
            overrides["backbone"] = crop_backbone if has_frames else main_backbone
            start_from = None
        request = TrainingRequest(
            data=dataset,
            output_directory=out,
            preset=preset,
            validation=validation,
            glove=glove,
            wordnet=wordnet,
            name_overrides=meanings,
            start_from=start_from,
            resume=resume,
            cache=cache,
            progress=progress,
            overrides=overrides,
        )
        return run_training(request, stack.enter_context(open_training_context(device)))


def evaluate(
    data: PathLike,
    *,
    model: PathLike | None = None,
    checkpoint: PathLike | None = None,
    way: int | None = None,
    shot: int = 1,
    protocol: str = "field",
    tasks: int = TASK_COUNT,
    seed: int = 0,
    preset: str | None = None,
    split: str = "test",
    meanings: NameOverrides = None,
    words: str = "real",
    pictures: PathLike | None = None,
    device: str = "auto",
    cache: bool = True,
    progress: bool = False,
) -> Evaluation:
    """Measure the few-shot accuracy of a bundle, a checkpoint or the default model.

    The arguments are the options of `fieldshot evaluate`.

    Args:
        data: a directory of class directories.
        way: the number of classes in each task.
        shot: the number of support photos of each class.
        tasks: the number of random tasks to average over.
        words: real, or as an ablation, shuffled or blank class names.
        pictures: a directory to write figures into.
    """
    evaluation_protocol = EvaluationProtocol(protocol, way, shot, tasks, seed)
    if words not in ("real", "shuffled", "blank"):
        raise FieldshotError(f"words must be real, shuffled or blank, not {words!r}")
    paths_by_class = drop_small_classes(find_dataset(data, preset, split), shot + 1)
    # Reject a `way` that is too large before the model is loaded.
    evaluation_protocol.resolve_way(len(paths_by_class))
    if pictures is not None:
        with require_extra("train"):
            from fieldshot.calib.evaluation.figures import FIGURE_FILE_NAMES, write_figures
        for name in FIGURE_FILE_NAMES:
            if (path := Path(pictures, name)).exists():
                raise FieldshotError(f"{path} already exists; choose another --pictures directory")
    with ExitStack() as stack:
        if checkpoint is not None:
            # Evaluate the exported bundle, so that the accuracy is the one `classify` would get.
            bundle_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()), "bundle")
            model = export_model(bundle_directory, model=model, checkpoint=checkpoint, quiet=True)
        loaded_model = resolve_model(model, device)
        name_overrides = read_name_overrides(meanings, list(paths_by_class))
        dataset = embed_dataset(loaded_model, paths_by_class, shot, name_overrides, cache, progress)
    class_count, semantics = len(dataset.labels), dataset.semantics
    if words == "shuffled":
        semantics = semantics.select_classes(np.random.default_rng(seed).permutation(class_count))
    semantics = semantics.mask_names(np.full(class_count, words != "blank"))
    dataset = replace(dataset, semantics=semantics)
    evaluation = measure_accuracy(dataset, evaluation_protocol, progress)
    if pictures is not None:
        write_figures(dataset, evaluation_protocol, evaluation, Path(pictures))
    return evaluation
