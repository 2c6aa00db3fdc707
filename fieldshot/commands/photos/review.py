"""The `review` command, which serves the review app."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from fieldshot.commands import options
from fieldshot.runtime.base.defaults import FIND_MODES, REVIEW_PORT


@click.command("review")
@click.argument("path", type=options.PATH, required=False)
@click.option(
    "--project",
    type=options.PATH,
    metavar="FILE",
    help="The project to create or open.  [default: PATH's name with the suffix .db]",
)
@click.option("--support", type=options.PATH, help="Examples to start from, if you have any.")
@options.labels
@options.model
@options.device
@options.project_effort
@click.option("--find", type=click.Choice(FIND_MODES), help="As for `classify`.")
@click.option(
    "--video/--no-video", default=None, help="Include the videos in PATH.  [default: video]"
)
@click.option(
    "--port", type=click.IntRange(0, 65535), help=f"[default: {REVIEW_PORT}, or any free port]"
)
@click.option("--no-browser", is_flag=True, help="Only print the page's URL.")
@click.option(
    "--shortcut", is_flag=True, help="Put a shortcut to the app on the desktop, and exit."
)
def review_project(path: Path | None, no_browser: bool, shortcut: bool, **kwargs: Any) -> None:
    """Verify and correct predictions in your browser, with or without examples.

    PATH is a directory of photos, which are classified in the background, or a project. Without
    it, a start screen opens a recent project or creates one.
    """
    if shortcut:
        from fieldshot.server.desktop.shortcut import create_desktop_shortcut

        if path or kwargs["project"]:
            raise click.UsageError("--shortcut opens the start screen, and takes no project")
        for shortcut_path in create_desktop_shortcut():
            click.echo(f"Wrote {shortcut_path}")
        return

    from fieldshot.server.launcher import review

    # Ctrl-C is the normal way to stop the server, so it exits with status 0.
    with suppress(KeyboardInterrupt):
        review(path, browser=not no_browser, **kwargs)
