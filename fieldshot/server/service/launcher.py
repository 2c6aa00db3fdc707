"""The entry point of the HTTP API."""

import ipaddress
import logging
import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fieldshot.api.jobs import normalize_queries
from fieldshot.api.service import ClassificationService
from fieldshot.export.loading import resolve_model
from fieldshot.importers.sources import Labels
from fieldshot.importers.support import apply_labels
from fieldshot.runtime.base import defaults
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import PathLike
from fieldshot.runtime.options import InferenceOptions
from fieldshot.runtime.pipeline import create_pipeline
from fieldshot.runtime.support.listing import list_support
from fieldshot.server.listener import LOOPBACK_HOST, get_listener_url, open_listener, run_app
from fieldshot.server.service.routes import create_service_app

logger = logging.getLogger(__name__)

_MAX_BODY_LIMIT_MB = 10_000
_TOKEN_PATTERN = re.compile(r"[!-~]{12,1000}")
_TOKEN_HINT = 'python -c "import secrets; print(secrets.token_urlsafe())" generates one'


def serve(
    support: PathLike,
    *,
    labels: Labels | None = None,
    host: str = LOOPBACK_HOST,
    port: int = defaults.SERVE_PORT,
    token: str | None = None,
    max_body: float = defaults.MAX_BODY_MB,
    max_queue: int = defaults.MAX_QUEUE,
    model: PathLike | None = None,
    device: str = "auto",
    effort: str = "normal",
    other: PathLike | Sequence[PathLike] | None = None,
    top_k: int = defaults.TOP_K,
    min_known: float = defaults.MIN_KNOWN,
    find: str = "auto",
    each_animal: bool = False,
    min_detection: float = defaults.MIN_DETECTION,
    cache: bool = True,
) -> None:
    """Serve the HTTP API until Ctrl-C.

    The arguments from `model` on are those of `Classifier` and `Classifier.classify`.

    Args:
        support: a directory with one subdirectory per class, or a file from `enroll`. Examples
            that are added over HTTP are saved there.
        labels: as for `Classifier`. No examples can be added then.
        host: the address to listen on. Any but loopback requires `token`.
        port: the TCP port. 0 selects a free port.
        token: the bearer token that every request must send. The default is the environment
            variable FIELDSHOT_TOKEN, if it is set.
        max_body: the maximum size of a request's body, in megabytes.
        max_queue: the maximum number of waiting requests, in addition to those in progress.
    """
    options = InferenceOptions(
        top_k=top_k,
        min_known=min_known,
        find=find,
        each_animal=each_animal,
        min_detection=min_detection,
    )
    token = token or os.environ.get("FIELDSHOT_TOKEN") or None
    _validate_token(token, host)
    if not 0 < max_body <= _MAX_BODY_LIMIT_MB:
        raise FieldshotError(
            f"max_body must be above 0 and at most {_MAX_BODY_LIMIT_MB:,} MB, not {max_body}"
        )
    if not max_queue >= 0:
        raise FieldshotError(f"max_queue must be at least 0, not {max_queue}")
    negative_paths = None if other is None else list(map(Path, normalize_queries(other)))
    examples = apply_labels(
        support,
        labels,
        model=model,
        device=device,
        effort=effort,
        find=find,
        cache=cache,
        progress=True,
    )
    listing = list_support(examples, other=negative_paths)
    with open_listener(host, port) as listener:
        pipeline = create_pipeline(
            resolve_model(model, device, effort),
            listing,
            options,
            name_overrides={},
            cache=cache,
            cache_queries=False,
            progress=True,
        )
        # Fit the head now, so that the first request does not wait for it.
        heads = pipeline.require_heads()
        heads.get_head(heads.typical_cascade[0])
        thread_count = pipeline.model.thread_count
        with ThreadPoolExecutor(thread_count, thread_name_prefix="fieldshot") as executor:
            app = create_service_app(
                ClassificationService(
                    pipeline, options, Path(support), negative_paths, is_read_only=bool(labels)
                ),
                executor,
                max_body_bytes=round(max_body * 1e6),
                max_requests=thread_count + max_queue,
                token=token,
                host=host,
            )
            url = get_listener_url(listener)
            logger.info("Serving at %s (a browser shows the API there; Ctrl-C stops it).", url)
            run_app(app, listener)
            executor.shutdown(cancel_futures=True)


def _validate_token(token: str | None, host: str) -> None:
    """Raise FieldshotError if `token` is malformed, or missing although `host` is not loopback."""
    if token and not _TOKEN_PATTERN.fullmatch(token):
        raise FieldshotError(
            f"a token needs 12 or more ASCII characters and no space; {_TOKEN_HINT}"
        )
    if not (token or _is_loopback(host)):
        raise FieldshotError(
            f"other machines could reach the host {host}, so it needs a token in FIELDSHOT_TOKEN "
            f"or --token-file; {_TOKEN_HINT}"
        )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
