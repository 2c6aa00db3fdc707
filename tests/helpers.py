"""Test helpers that run the command line and read or write its files."""

import csv
import itertools
import json
import os
import shutil
import struct
import subprocess
import sys
import zlib
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from fieldshot.store.database import Store

REPOSITORY_ROOT = Path(__file__).parent.parent
SHARED_DIRECTORY = REPOSITORY_ROOT.parent / "shared"

requires_exiftool = pytest.mark.skipif(
    not shutil.which("exiftool"), reason="exiftool is not on the PATH"
)
requires_shared_data = pytest.mark.skipif(
    not SHARED_DIRECTORY.is_dir(), reason="the shared sample photos are not available"
)


def build_cli_command(*arguments):
    """Return the argv that runs this checkout's command line with `arguments`."""
    return [sys.executable, str(REPOSITORY_ROOT / "cli.py"), *map(str, arguments)]


def run_cli(*arguments, status=0, cwd=None, **environment):
    """Run the command line in a subprocess, and assert that it exits with `status`.

    Further keyword arguments are set as environment variables.
    """
    result = subprocess.run(
        build_cli_command(*arguments),
        capture_output=True,
        encoding="utf-8",
        cwd=cwd,
        env={**os.environ, **{name: str(value) for name, value in environment.items()}},
    )
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result


def run_failing_cli(*arguments, **options):
    """Run a command that must fail with a short usage error, and return its stderr."""
    result = run_cli(*arguments, status=2, **options)
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) <= 2, result.stderr
    return result.stderr


def run_classify(support, query, *extra_arguments, **options):
    """Run `fieldshot classify`, and return its JSON Lines rows. `options` go to `run_cli`."""
    arguments = ["--support", support, "--query", query, "--format", "jsonl", *extra_arguments]
    result = run_cli("classify", *arguments, **options)
    return [json.loads(line) for line in result.stdout.splitlines()]


def get_true_label(row):
    """Return the true label of a synthetic image's row, as its file name spells it."""
    return Path(row["path"]).stem[:-2]


def is_correct(row):
    """Return whether the row of a synthetic image has the true label."""
    return (row["label"] or "").lower().replace(" ", "-") == get_true_label(row)


def build_png_header(width, height):
    """Return a truncated PNG whose header declares this size."""

    def encode_chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n"
        + encode_chunk(header)
        + encode_chunk(b"IDAT" + zlib.compress(bytes(99)))
    )


def read_csv(path):
    """Return the rows of a CSV file as dictionaries."""
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def write_csv(path, rows, separator=","):
    """Write dictionaries as CSV with a byte order mark, as a spreadsheet does. Return `path`."""
    with path.open("w", newline="", encoding="utf-8-sig") as stream:
        writer = csv.DictWriter(stream, list(rows[0]), delimiter=separator)
        writer.writeheader()
        writer.writerows(rows)
    return path


def edit_csv(path, changes):
    """Update cells of a CSV file in place, and return `path`.

    `changes` maps a suffix of a row's `path` column to that row's new cells.
    """
    rows = read_csv(path)
    for path_suffix, cells in changes.items():
        (matching_row,) = (row for row in rows if row["path"].endswith(path_suffix))
        matching_row.update(cells)
    return write_csv(path, rows)


@contextmanager
def interrupt_at_statement(monkeypatch, statement_number):
    """Abort the block with KeyboardInterrupt just before a store executes its n-th SQL statement.

    Yields a list that is non-empty once the interrupt has been raised.
    """
    execute = Store.execute
    call_counter = itertools.count(1)
    interrupts = []

    def execute_or_interrupt(*arguments):
        if next(call_counter) == statement_number:
            interrupts.append(True)
            raise KeyboardInterrupt
        return execute(*arguments)

    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr(Store, "execute", execute_or_interrupt)
        yield interrupts


def fill_survey_tables(directory, deployment):
    """Complete the deployments, species and survey tables in `directory`.

    `deployment` is the CSV text that follows the header of deployments.csv.
    """
    (directory / "deployments.csv").write_text(
        f"station,start,end,latitude,longitude,time_zone\n{deployment}"
    )
    species_path = directory / "species.csv"
    species = [row | {"scientific_name": f"Avis {row['label']}"} for row in read_csv(species_path)]
    write_csv(species_path, species)
    survey_path = directory / "survey.csv"
    values = ["A trial", "The survey's office", "targeted", "activityDetection"]
    values += ["Two cameras", "The institute", "CC-BY-4.0", "CC-BY-NC-4.0"]
    survey = [
        row | {"value": value} for row, value in zip(read_csv(survey_path), values, strict=True)
    ]
    write_csv(survey_path, survey)
