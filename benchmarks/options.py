"""Click parameter types that the benchmarks share."""

from pathlib import Path

import click

EXISTING_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
EXISTING_PATH = click.Path(exists=True, path_type=Path)
# For paths that are passed to a subprocess with another working directory.
ABSOLUTE_PATH = click.Path(exists=True, resolve_path=True, path_type=Path)
