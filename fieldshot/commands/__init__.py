"""The command-line interface. Each command imports its slow dependencies only when it runs."""

import logging
import os
import sys
import warnings
from contextlib import suppress
from typing import Any

import click

from fieldshot.commands.deploy.bench import benchmark_model
from fieldshot.commands.deploy.export import export_bundle
from fieldshot.commands.deploy.info import print_info
from fieldshot.commands.photos.classify import classify_photos
from fieldshot.commands.photos.enroll import enroll_support
from fieldshot.commands.photos.label import import_labels
from fieldshot.commands.photos.report import write_html_report
from fieldshot.commands.photos.results import write_results
from fieldshot.commands.photos.review import review_project
from fieldshot.commands.photos.sample import write_sample
from fieldshot.commands.photos.search import search_photos
from fieldshot.commands.photos.serve import serve_api
from fieldshot.commands.photos.stations import manage_stations
from fieldshot.commands.photos.watch import watch_source
from fieldshot.commands.research.evaluate import evaluate_model
from fieldshot.commands.research.names import print_class_names
from fieldshot.commands.research.train import run_training
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.progress import print_above_progress_bar
from fieldshot.runtime.base.text import escape_unprintable
from fieldshot.version import __version__

# The sections of `fieldshot --help`, by task. Each lists its commands in their order of use.
_HELP_SECTIONS = {
    "Name the species in your photos": [
        write_sample,
        enroll_support,
        classify_photos,
        search_photos,
        write_html_report,
    ],
    "Take a season from its cards to tables": [
        review_project,
        manage_stations,
        import_labels,
        write_results,
    ],
    "Run unattended, at a nest or a feeder": [watch_source, serve_api],
    "Prepare a laptop, a GPU or a Jetson": [print_info, export_bundle, benchmark_model],
    "Train and measure your own models": [run_training, evaluate_model, print_class_names],
}


class _CommandError(click.ClickException):
    """A failure that is printed without a traceback."""

    exit_code = 2


class _CommandGroup(click.Group):
    """Lists the commands in sections, and maps exceptions to messages and exit statuses."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _HELP_SECTIONS.items():
            rows = [(f"{command.name:8}", command.get_short_help_str(200)) for command in commands]
            with formatter.section(title):
                formatter.write_dl(rows)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, command_args = super().resolve_command(ctx, args)
        if command:
            _reject_repeated_options(command, command_args)
        return name, command, command_args

    def invoke(self, ctx: click.Context) -> Any:
        # Status 1 means "done, with unreadable photos", so no failure may exit with it.
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except BrokenPipeError:
            # Otherwise Python prints an error at exit, when it flushes to the closed pipe again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(141)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(130)
        except Exception as error:
            if os.environ.get("FIELDSHOT_DEBUG"):
                raise
            raise _CommandError(escape_unprintable(_format_error(error))) from error


class _ConsoleHandler(logging.Handler):
    """Prints log records to standard error without disrupting a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print_above_progress_bar(prefix + escape_unprintable(record.getMessage()), sys.stderr)


def _reject_repeated_options(command: click.Command, arguments: list[str]) -> None:
    """Raise if a single-valued path or string option is repeated, as click keeps only the last."""
    parsed_options: list[click.Parameter] = []
    # Other usage errors are reported in full when click parses the arguments itself.
    with suppress(click.UsageError):
        parser = command.make_parser(click.Context(command))
        _, _, parsed_options = parser.parse_args([*arguments])
    for option in command.params:
        is_text = option.type is click.STRING or isinstance(option.type, click.Path)
        if is_text and not option.multiple and parsed_options.count(option) > 1:
            raise _CommandError(f"{option.opts[0]} may be given only once")


def _format_error(error: Exception) -> str:
    if isinstance(error, FieldshotError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    return f"{type(error).__name__}: {error} (set FIELDSHOT_DEBUG=1 for the traceback)"


@click.group(
    cls=_CommandGroup,
    commands=[command for commands in _HELP_SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(__version__, prog_name="fieldshot")
def main() -> None:
    """Name the species in new photos from a few examples of each, offline."""
    # By default, idle OpenBLAS threads busy-wait after each matrix product on the workers' cores.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    logger = logging.getLogger("fieldshot")
    logger.setLevel(logging.INFO)
    logger.handlers = [_ConsoleHandler()]
    # Pillow's metadata warnings name no file, and decoding errors are reported separately.
    warnings.filterwarnings("ignore", module="PIL")
    # A name that the console's encoding cannot represent must not raise an exception.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
