"""Fit the detectors, scene classifier, rescorer and crop head, and write them to --out."""

import logging
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import click
import safetensors.numpy

from fieldshot.calib.evaluation.camera_traps import read_labelled_frames, split_train_test
from fieldshot.export import shipped
from fieldshot.runtime.base.files import write_file_atomically
from fieldshot.runtime.media.discovery import find_photos
from fieldshot.train.default.datasets import find_training_classes
from fieldshot.train.detector import fitting
from fieldshot.train.detector.data.splits import TrainingData, load_model_labelled_frames

_TABLE_TYPE = click.Path(exists=True, dir_okay=False, path_type=Path)
_DIRECTORY_TYPE = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command(context_settings={"show_default": True})
@click.option(
    "--traps",
    "trap_tables",
    type=_TABLE_TYPE,
    multiple=True,
    help="A table of camera trap frames to train on.",
)
@click.option(
    "--half",
    "split_trap_tables",
    type=_TABLE_TYPE,
    multiple=True,
    help="Like --traps, with half of the frames held out for testing.",
)
@click.option(
    "--unboxed",
    "unboxed_tables",
    type=(_TABLE_TYPE, int),
    multiple=True,
    help="A table of frames without boxes, and how many of its animals the teacher is to box.",
)
@click.option(
    "--cutouts",
    "cutout_directories",
    type=_DIRECTORY_TYPE,
    multiple=True,
    help="A directory of animals on a transparent background, to paste into frames.",
)
@click.option(
    "--everyday",
    "general_tables",
    type=_TABLE_TYPE,
    multiple=True,
    help="A table of general photos, with boxes or of empty scenery.",
)
@click.option(
    "--close-ups",
    "close_up_directories",
    type=_DIRECTORY_TYPE,
    multiple=True,
    help="A directory with a subdirectory for each class. The even-numbered classes are used.",
)
@click.option(
    "--objects",
    "object_directories",
    type=_DIRECTORY_TYPE,
    multiple=True,
    help="A directory of unlabelled close-ups of any subject.",
)
@click.option(
    "--validation",
    "validation_tables",
    type=_TABLE_TYPE,
    multiple=True,
    help="A table of frames that calibrate the thresholds. Training frames are excluded.",
)
@click.option("--steps", default=6500, help="Training steps; 0 keeps the detector in --out.")
@click.option("--views", "view_count", default=4500, help="For the token detector; 0 keeps it.")
@click.option(
    "--work",
    "work_directory",
    type=click.Path(file_okay=False, path_type=Path),
    default="teacher-labels",
    help="A directory that keeps the teacher's boxes.",
)
@click.option("--tasks", "episode_count", default=2500, help="Episodes for the confidence network.")
@click.option("--best", is_flag=True, help='Fit only the crop head of the effort "best".')
@click.option(
    "--out", "output_directory", type=click.Path(path_type=Path), default=shipped.DIRECTORY
)
def main(
    trap_tables: tuple[Path, ...],
    split_trap_tables: tuple[Path, ...],
    unboxed_tables: tuple[tuple[Path, int], ...],
    cutout_directories: tuple[Path, ...],
    general_tables: tuple[Path, ...],
    close_up_directories: tuple[Path, ...],
    object_directories: tuple[Path, ...],
    validation_tables: tuple[Path, ...],
    steps: int,
    view_count: int,
    work_directory: Path,
    episode_count: int,
    best: bool,
    output_directory: Path,
) -> None:
    """Fit the detector and the models around it.

    A table is a CSV file with the columns path, label, group, left, top, width and height.
    """
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    work_directory.mkdir(parents=True, exist_ok=True)
    splits = [load_model_labelled_frames(*pair, work_directory) for pair in unboxed_tables]
    trap_datasets = [
        *(split_train_test(read_labelled_frames(table))[0] for table in split_trap_tables),
        *(read_labelled_frames(table) for table in trap_tables),
        *(training_frames for training_frames, _ in splits),
    ]
    training_paths = {frame.path for frame in chain(*trap_datasets)}
    data = TrainingData(
        trap_datasets=trap_datasets,
        general_frames=list(chain(*map(read_labelled_frames, general_tables))),
        close_up_datasets=[find_training_classes(directory) for directory in close_up_directories],
        unlabelled_close_ups=list(chain(*map(find_photos, object_directories))),
        validation_datasets=[
            [frame for frame in read_labelled_frames(table) if frame.path not in training_paths]
            for table in validation_tables
        ]
        + [validation_frames for _, validation_frames in splits if validation_frames],
        cutouts=sorted(chain(*map(find_photos, cutout_directories))),
    )

    if not data.validation_datasets:
        raise click.UsageError("the thresholds need --validation, or --unboxed frames with groups")

    def write_outputs(files: Iterable[fitting.ShippedFile]) -> None:
        for name, content in files:
            with write_file_atomically(output_directory / name, overwrite=True) as stream:
                stream.write(content)

    if steps and not best:
        write_outputs(fitting.fit_detector(data, steps))
    detector_weights = safetensors.numpy.load_file(output_directory / shipped.DETECTOR)
    if best:
        write_outputs(fitting.fit_best_effort_head(data, detector_weights, episode_count))
        return
    if view_count:
        write_outputs(fitting.fit_token_detector(data, view_count))
    token_weights = safetensors.numpy.load_file(output_directory / shipped.TOKEN_DETECTOR)
    write_outputs([fitting.fit_scene_layer(data)])
    write_outputs(fitting.fit_crop_models(data, detector_weights, token_weights, episode_count))


if __name__ == "__main__":
    main()
