"""The route that serves a project's results as a file to download."""

import json
import logging
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import FileResponse
from starlette.background import BackgroundTask

from fieldshot.api.results import WriteRequest, write_results
from fieldshot.outputs.formats import resolve_format
from fieldshot.runtime.base.defaults import EVENT_MINUTES, OCCASION_DAYS, PROJECT_FORMATS
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.text import escape_unprintable
from fieldshot.server.parameters import SafeInteger
from fieldshot.server.routes.dependencies import Session
from fieldshot.server.survey_forms import reword_form_error
from fieldshot.store.database import Store

_FORMAT_SUFFIXES = {"table": ".txt", "jsonl": ".jsonl", "csv": ".csv", "megadetector": ".json"}
_DIRECTORY_FORMATS = ("camtrap-dp", "xmp")

router = APIRouter(prefix="/api")


@router.get("/results/{format}")
def download_results(
    session: Session,
    format: str,
    interval: float = EVENT_MINUTES,
    occasion: SafeInteger = OCCASION_DAYS,
    gps: bool = False,
    coarsen: float | None = None,
) -> FileResponse:
    """Return the results as a file, with its name and any warnings as JSON in headers.

    The parameters are those of `Project.write`.
    """
    request = WriteRequest(
        format=resolve_format(format, None, PROJECT_FORMATS),
        out=Path(),  # replaced below; a request for a package is invalid without one
        interval=interval,
        occasion=occasion,
        gps=gps,
        coarsen=coarsen,
    )
    directory = Path(tempfile.mkdtemp(prefix="fieldshot-"))
    try:
        with session.open_scored_snapshot() as store, _capture_warnings() as warnings:
            try:
                path = _write_download(store, request, directory)
            except FieldshotError as error:
                raise FieldshotError(reword_form_error(store, str(error))) from error
            warnings = [reword_form_error(store, warning) for warning in warnings]
    except BaseException:
        shutil.rmtree(directory)
        raise
    headers = {"X-Warnings": json.dumps(warnings), "X-Name": json.dumps(path.name)}
    cleanup = BackgroundTask(shutil.rmtree, directory)
    return FileResponse(path, headers=headers, filename=path.name, background=cleanup)


def _write_download(store: Store, request: WriteRequest, directory: Path) -> Path:
    """Write the results as one file in `directory`, and return it. A directory format is zipped."""
    stem = escape_unprintable(store.path.stem)
    if request.format in _DIRECTORY_FORMATS:
        output_directory = directory / f"{stem}-{request.format}"
        write_results(store, replace(request, out=output_directory))
        output_directory.mkdir(exist_ok=True)
        return Path(shutil.make_archive(str(output_directory), "zip", output_directory))
    path = directory / (stem + _FORMAT_SUFFIXES.get(request.format, f"-{request.format}.csv"))
    write_results(store, replace(request, out=path))
    return path


class _ThreadWarningHandler(logging.Handler):
    """Collects the warnings that are logged on the thread that created it."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []
        self._thread_id = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if record.thread == self._thread_id:
            self.messages.append(record.getMessage())


@contextmanager
def _capture_warnings() -> Iterator[list[str]]:
    """Yield a list that receives the warnings that fieldshot logs on the current thread."""
    logger = logging.getLogger("fieldshot")
    handler = _ThreadWarningHandler()
    logger.addHandler(handler)
    try:
        yield handler.messages
    finally:
        logger.removeHandler(handler)
