"""The `serve` command, which serves the HTTP API."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from fieldshot.commands import options
from fieldshot.runtime.base.defaults import MAX_BODY_MB, MAX_QUEUE, SERVE_PORT

_MAX_TOKEN_FILE_BYTES = 10**6


@click.command("serve")
@options.support
@options.labels
@click.option("--host", default="127.0.0.1", help="Any address but loopback needs a token.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=SERVE_PORT, help="0 selects a free port."
)
@click.option(
    "--token-file",
    type=options.PATH,
    help="A file with the bearer token.  [default: $FIELDSHOT_TOKEN]",
)
@click.option(
    "--max-body", type=float, default=MAX_BODY_MB, metavar="MB", help="A larger request gets 413."
)
@click.option(
    "--max-queue", default=MAX_QUEUE, help="With this many requests waiting, another gets 503."
)
@options.model
@options.device
@options.effort
@options.other
@options.top_k
@options.min_known
@options.find
@options.each_animal
@options.min_detection
@options.no_cache
def serve_api(token_file: Path | None, no_cache: bool, **kwargs: Any) -> None:
    """Classify photos that other programs send over HTTP.

    Examples that are added over HTTP are saved in --support.
    """
    from fieldshot.runtime.base.files import read_text
    from fieldshot.server.service.launcher import serve

    token = read_text(token_file, _MAX_TOKEN_FILE_BYTES).strip() if token_file else None
    if token == "":
        raise click.UsageError(f"--token-file {token_file} is empty.")
    # Ctrl-C is the normal way to stop the server, so it exits with status 0.
    with suppress(KeyboardInterrupt):
        serve(token=token, cache=not no_cache, **kwargs)
