"""Measurement of a Python subprocess's wall-clock time and peak memory.

When run as a script, this file is the launcher: it runs Python with its arguments, and prints the
fields of a `TimedRun` as JSON.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
_CLI_PATH = REPOSITORY_ROOT / "cli.py"


@dataclass(frozen=True)
class TimedRun:
    """The measurements and output of a process that has exited."""

    seconds: float
    peak_memory_mb: float
    stdout: str


def build_cli_command(*arguments: object) -> list[str]:
    """Return the command that runs this checkout's `fieldshot` with `arguments`."""
    return [sys.executable, str(_CLI_PATH), *map(str, arguments)]


def time_python(*arguments: object, extra_environment: Mapping[str, str] | None = None) -> TimedRun:
    """Run Python with `arguments`, offline so that no network latency is measured."""
    environment = {**os.environ, "HF_HUB_OFFLINE": "1", "ORT_DISABLE_TELEMETRY": "1"}
    environment.update(extra_environment or {})
    # A child's peak memory starts at its parent's, so a small launcher process forks it.
    command = [sys.executable, __file__, *map(str, arguments)]
    output = subprocess.check_output(command, env=environment, cwd=REPOSITORY_ROOT)
    return TimedRun(**json.loads(output))


def time_cli(*arguments: object) -> TimedRun:
    """Run the `fieldshot` command with `arguments`."""
    return time_python(_CLI_PATH, *arguments)


def time_snippet(code: str, **variables: Path | str) -> TimedRun:
    """Run `code` with `fieldshot` imported and each of `variables` defined as a string."""
    assignments = [f"{name} = {str(value)!r}" for name, value in variables.items()]
    return time_python("-c", "\n".join(["import fieldshot", *assignments, code]))


def main() -> None:
    """Run Python with this script's arguments, and print the measurements."""
    import resource

    start_time = time.perf_counter()
    result = subprocess.run([sys.executable, *sys.argv[1:]], capture_output=True, text=True)
    seconds = time.perf_counter() - start_time
    if result.returncode:
        sys.exit(result.stderr)
    peak_memory_mb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000
    print(json.dumps(asdict(TimedRun(seconds, peak_memory_mb, result.stdout))))


if __name__ == "__main__":
    main()
