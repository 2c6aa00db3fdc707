"""Running the user's command for each visit. No shell is used, so a label is only ever data."""

import json
import logging
import os
import shlex
import shutil
import subprocess
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.text import escape_unprintable
from fieldshot.runtime.stream.visits import Visit

logger = logging.getLogger(__name__)

# A command line, its argument list, or a function to call.
VisitAction = str | Sequence[str] | Callable[[Visit], object]

_MAX_CONCURRENT_ACTIONS = 4
_MAX_QUEUED_ACTIONS = 32
_COMMAND_TIMEOUT_SECONDS = 300
_SHELL_OPERATORS = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>&1"}
_SHELL_VARIABLE_PREFIXES = ("$FIELDSHOT", "${FIELDSHOT")
_STDERR_FILENO = 2


def parse_command(command: str | Sequence[str]) -> list[str]:
    """Return the argument list of `command`, after checking that its program can be run.

    In a string, quotes group words as in a shell. Other shell syntax raises FieldshotError.
    """
    if isinstance(command, str):
        arguments = _split_command_line(command)
    else:
        arguments = list(map(os.fspath, command))
    if not arguments or not shutil.which(arguments[0]):
        raise FieldshotError(
            f"cannot run {command!r}: there is no such program, or it is not executable"
        )
    return arguments


def _split_command_line(command: str) -> list[str]:
    try:
        # On Windows a backslash is a path separator, not an escape.
        arguments = shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
    except ValueError as error:
        raise FieldshotError(f"cannot parse the command {command}: {error}") from None
    for argument in arguments:
        if argument in _SHELL_OPERATORS or argument.startswith(_SHELL_VARIABLE_PREFIXES):
            raise FieldshotError(f"the command runs with no shell, so put {argument} in a script")
    return arguments


class VisitHook:
    """Runs an action for each visit on a thread pool, so that it never blocks the stream."""

    def __init__(self, action: VisitAction) -> None:
        self._action = action if callable(action) else parse_command(action)
        self._executor = ThreadPoolExecutor(
            _MAX_CONCURRENT_ACTIONS, thread_name_prefix="fieldshot-run"
        )
        self._capacity = threading.Semaphore(_MAX_CONCURRENT_ACTIONS + _MAX_QUEUED_ACTIONS)

    def submit_visit(self, visit: Visit) -> None:
        """Queue the action for `visit`, or skip it with a warning if the queue is full."""
        if self._capacity.acquire(blocking=False):
            self._executor.submit(self._run_action, visit)
        else:
            logger.warning(
                "skipped the command for %s: %d are still queued",
                visit.outcome,
                _MAX_QUEUED_ACTIONS,
            )

    def close(self) -> None:
        """Wait for the running and queued actions to finish."""
        self._executor.shutdown()

    def _run_action(self, visit: Visit) -> None:
        try:
            if callable(self._action):
                self._action(visit)
            else:
                _run_command(self._action, visit)
        except subprocess.CalledProcessError as error:
            # The exception's message lists the arguments, which may contain a secret.
            logger.warning(
                "the command for %s exited with status %d", visit.outcome, error.returncode
            )
        except subprocess.TimeoutExpired:
            logger.warning(
                "the command for %s timed out after %d s", visit.outcome, _COMMAND_TIMEOUT_SECONDS
            )
        except Exception as error:
            logger.warning("the command for %s failed: %s", visit.outcome, error)
        finally:
            self._capacity.release()


def _run_command(arguments: list[str], visit: Visit) -> None:
    """Run the command with the visit as JSON on standard input and as FIELDSHOT_* variables."""
    row = visit.to_row()
    variables = {
        f"FIELDSHOT_{name.upper()}": "" if value is None else escape_unprintable(str(value))
        for name, value in row.items()
    }
    subprocess.run(
        arguments,
        input=f"{json.dumps(row)}\n".encode(),
        env=os.environ | variables,
        stdout=_STDERR_FILENO,  # standard output is reserved for the rows
        timeout=_COMMAND_TIMEOUT_SECONDS,
        check=True,
    )
