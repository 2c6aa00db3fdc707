"""Selection and locking of a run's output directory, so that no run overwrites another."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import PathLike, remove_partial_files
from fieldshot.runtime.models.bundle import VOCABULARY
from fieldshot.train.checkpoints import BEST_CHECKPOINT, LAST_CHECKPOINT, read_checkpoint

TENSORBOARD_DIRECTORY = "curves"


def resolve_run_directory(output_directory: PathLike | None, method: str, *, resume: bool) -> Path:
    """Return `output_directory`, or else the next runs/METHOD-N, or with `resume` the latest."""
    if output_directory is not None:
        return Path(output_directory)
    candidates = (Path("runs", f"{method}-{number}") for number in itertools.count(1))
    run_count = len(list(itertools.takewhile(Path.exists, candidates)))
    return Path("runs", f"{method}-{run_count if resume and run_count else run_count + 1}")


def validate_run_directory(directory: Path, *, resume: bool) -> None:
    """Raise FieldshotError if training in `directory` could overwrite anything of value.

    It may hold a run to resume, or the files of a run that was killed before its first step.
    """
    if directory.is_file():
        raise FieldshotError(f"--out must be a directory, but {directory} is a file")
    names = {path.name for path in directory.glob("[!.]*")}
    foreign_names = names - {TENSORBOARD_DIRECTORY, VOCABULARY, BEST_CHECKPOINT}
    if LAST_CHECKPOINT in names:
        if not resume:
            raise FieldshotError(f"{directory} already holds a run; use --resume or another --out")
    elif foreign_names or (VOCABULARY in names and TENSORBOARD_DIRECTORY not in names):
        raise FieldshotError(
            f"{directory} already exists and is not a run directory; use another --out"
        )
    elif BEST_CHECKPOINT in names and read_checkpoint(directory / BEST_CHECKPOINT).metadata.step:
        raise FieldshotError(
            f"{directory} holds a trained model, and no {LAST_CHECKPOINT} to resume from"
        )


@contextmanager
def lock_run_directory(directory: Path, *, is_resumed: bool) -> Iterator[None]:
    """Create `directory` and hold its lock file. Raise FieldshotError if another run has it."""
    (directory / TENSORBOARD_DIRECTORY).mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(directory / ".lock", timeout=0):
            # Another run may have started and finished while this one was decoding its data.
            validate_run_directory(directory, resume=is_resumed)
            remove_partial_files(directory)
            yield
    except Timeout:
        raise FieldshotError(f"another process is training in {directory}") from None
