"""Admission control: reads uploads, and rejects requests immediately if the queue is full."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect

from fieldshot.server.service.schemas import ClassifyParameters

_MAX_PHOTOS_PER_REQUEST = 100
# Without a timeout, a stalled client would hold its queue slot indefinitely.
_UPLOAD_TIMEOUT_SECONDS = 120
# The memory budget for uploads, as a number of bodies of the maximum size.
_MAX_BUFFERED_BODIES = 8


@dataclass(frozen=True)
class Upload:
    """One uploaded photo."""

    filename: str | None  # from the client; it is only echoed, and never opened as a path
    content: bytes


class AdmissionController:
    """Limits the number and the total size of the requests that are in progress or waiting.

    It is not thread-safe, so only the event loop's thread may use it.
    """

    def __init__(self, max_requests: int, max_body_bytes: int) -> None:
        self.request_count = 0
        self._max_requests = max_requests
        self._buffered_bytes = 0
        self._max_buffered_bytes = _MAX_BUFFERED_BODIES * max_body_bytes

    @asynccontextmanager
    async def admit_request(self, request: Request) -> AsyncIterator[list[Upload]]:
        """Yield the photos of `request`, which holds a queue slot until the block ends.

        If a limit is reached, raise an HTTPException with status 503 without reading the body.
        """
        reserved_bytes = int(request.headers.get("content-length", 0))
        is_over_budget = self._buffered_bytes + reserved_bytes > self._max_buffered_bytes
        if self.request_count >= self._max_requests or is_over_budget:
            raise HTTPException(503, "The queue is full; try again.", {"Retry-After": "1"})
        self.request_count += 1
        self._buffered_bytes += reserved_bytes
        try:
            uploads = await _read_uploads_with_timeout(request)
            actual_bytes = sum(len(upload.content) for upload in uploads)
            self._buffered_bytes += actual_bytes - reserved_bytes
            reserved_bytes = actual_bytes
            yield uploads
        finally:
            self.request_count -= 1
            self._buffered_bytes -= reserved_bytes


async def _read_uploads_with_timeout(request: Request) -> list[Upload]:
    try:
        uploads = await asyncio.wait_for(_read_uploads(request), _UPLOAD_TIMEOUT_SECONDS)
    except (asyncio.TimeoutError, ClientDisconnect):
        detail = f"The body did not arrive within {_UPLOAD_TIMEOUT_SECONDS} s."
        raise HTTPException(408, detail) from None
    if not uploads:
        raise HTTPException(
            400, "Send a photo's bytes as the body, or as files in a form. No path or URL is read."
        )
    return uploads


async def _read_uploads(request: Request) -> list[Upload]:
    content_type = request.headers.get("content-type", "").lower()
    if not content_type.startswith("multipart/form-data"):
        # curl declares any body as URL-encoded, so every type except JSON is read as a photo.
        body = await request.body()
        is_json = content_type.startswith("application/json")
        return [Upload(None, body)] if body and not is_json else []
    try:
        async with request.form(max_files=_MAX_PHOTOS_PER_REQUEST) as form:
            for name, value in form.multi_items():
                if name in ClassifyParameters.model_fields and value:
                    raise HTTPException(400, f"Give {name} in the URL's query string, after a ?.")
            files = [value for _, value in form.multi_items() if isinstance(value, UploadFile)]
            return [Upload(file.filename, await file.read()) for file in files]
    except (ValueError, LookupError) as error:
        raise HTTPException(400, "The form cannot be read.") from error
