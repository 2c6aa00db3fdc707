"""The photos that the detectors and the models around them are fitted on, and their splits."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fieldshot.calib.evaluation.camera_traps import LabelledFrame, read_labelled_frames
from fieldshot.calib.evaluation.datasets import PathsByClass
from fieldshot.train.detector.data.teacher import select_trusted_frames, write_teacher_table
from fieldshot.train.detector.data.views import ViewSampler

# Of a model-labelled set's groups, one in this many is kept for validation.
_VALIDATION_GROUP_INTERVAL = 6
# A set with fewer frames in a group has no usable groups, and is trained on whole.
_MIN_MEAN_GROUP_SIZE = 2


@dataclass(frozen=True)
class TrainingData:
    """The labelled photos that the detector and the models around it are fitted on."""

    trap_datasets: list[list[LabelledFrame]]
    general_frames: list[LabelledFrame]  # photos that are not from camera traps
    close_up_datasets: list[PathsByClass]
    unlabelled_close_ups: list[str]
    validation_datasets: list[list[LabelledFrame]]
    cutouts: list[str] = field(default_factory=list)  # animals on a transparent background

    def create_sampler(self) -> ViewSampler:
        """Return a sampler of augmented views of the training frames."""
        return ViewSampler(self.trap_datasets, self.general_frames, self.cutouts)


def load_model_labelled_frames(
    table_path: Path, max_frame_count: int, work_directory: Path
) -> tuple[list[LabelledFrame], list[LabelledFrame]]:
    """Return the training and validation frames of a table that has labels but no boxes.

    Args:
        max_frame_count: how many frames with an animal's label the teacher sees.
        work_directory: keeps the teacher's boxes, under the table's name, for later runs.
    """
    teacher_path = work_directory / table_path.name
    if not teacher_path.exists():
        write_teacher_table(read_labelled_frames(table_path), max_frame_count, teacher_path)
    return _split_groups(select_trusted_frames(read_labelled_frames(teacher_path)))


def _split_groups(
    frames: Sequence[LabelledFrame],
) -> tuple[list[LabelledFrame], list[LabelledFrame]]:
    groups = sorted({frame.group for frame in frames})
    has_groups = len(frames) >= _MIN_MEAN_GROUP_SIZE * len(groups)
    validation_groups = set(groups[::_VALIDATION_GROUP_INTERVAL] if has_groups else ())
    return (
        [frame for frame in frames if frame.group not in validation_groups],
        [frame for frame in frames if frame.group in validation_groups],
    )
