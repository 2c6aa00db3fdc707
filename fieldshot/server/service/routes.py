"""The ASGI application and the routes of the HTTP API."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPBearer

from fieldshot.api.service import ClassificationService
from fieldshot.runtime.base.errors import DeviceError, FieldshotError
from fieldshot.runtime.base.text import escape_unprintable
from fieldshot.server.guard import RequestGuardMiddleware
from fieldshot.server.service import schemas
from fieldshot.server.service.admission import AdmissionController
from fieldshot.version import __version__

logger = logging.getLogger(__name__)

_STATIC_DIRECTORY = Path(__file__).parent.parent / "static"
_STATIC_FILES_BY_PATH = {"/": "service.html", "/docs": "service.html"} | {
    f"/{name}": name for name in ("service.js", "dom.js", "app.css", "icon.svg")
}


def create_service_app(
    service: ClassificationService,
    executor: Executor,
    *,
    max_body_bytes: int,
    max_requests: int,
    token: str | None,
    host: str,
) -> FastAPI:
    """Create the application that serves the /v1 routes and their documentation page.

    Args:
        executor: runs `service.classify_photo`.
        max_body_bytes: the size above which a request gets status 413.
        max_requests: the maximum number of requests in progress or waiting.
        token: the required bearer token, or None to accept only same-origin requests.
        host: the address that the server listens on, which is accepted in the Host header.
    """
    # FastAPI's documentation pages load their scripts from the internet.
    app = FastAPI(title="fieldshot", version=__version__, docs_url=None, redoc_url=None)
    app.add_middleware(
        RequestGuardMiddleware,
        max_body_bytes=max_body_bytes,
        token=token,
        extra_hosts=(host,),
        public_paths=(*_STATIC_FILES_BY_PATH, "/openapi.json"),
    )

    @app.exception_handler(FieldshotError)
    @app.exception_handler(OSError)
    async def handle_error(_: object, error: Exception) -> JSONResponse:
        if is_server_error := isinstance(error, OSError | DeviceError):
            logger.warning("a request failed: %s", error)
        status_code = 503 if is_server_error else 422
        return JSONResponse({"detail": escape_unprintable(str(error))}, status_code)

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(_: object, error: RequestValidationError) -> JSONResponse:
        messages = (f"{entry['loc'][-1]}: {entry['msg']}" for entry in error.errors())
        return JSONResponse({"detail": escape_unprintable("; ".join(messages))}, 422)

    # The middleware checks the token. This dependency only declares it in the OpenAPI schema.
    dependencies = [Depends(HTTPBearer(auto_error=False))] if token else []
    router = APIRouter(prefix="/v1", dependencies=dependencies, responses=schemas.ERROR_RESPONSES)
    _add_routes(router, service, executor, AdmissionController(max_requests, max_body_bytes))
    app.include_router(router)
    for path, name in _STATIC_FILES_BY_PATH.items():
        app.get(path, include_in_schema=False)(_create_file_endpoint(_STATIC_DIRECTORY / name))
    return app


def _create_file_endpoint(path: Path) -> Callable[[], Awaitable[Response]]:
    async def send_file() -> Response:
        return FileResponse(path)

    return send_file


def _build_ascii_json_response(content: object, status_code: int) -> Response:
    """Encode `content` as ASCII, as a label from a directory's name may be invalid Unicode."""
    return Response(json.dumps(content), status_code, media_type="application/json")


def _add_routes(
    router: APIRouter,
    service: ClassificationService,
    executor: Executor,
    admission: AdmissionController,
) -> None:
    """Add the /v1 routes. Each `name` is public, as the stem of an OpenAPI operation id."""

    @router.post(
        "/classify",
        name="classify",
        response_model=schemas.Rows,
        openapi_extra=schemas.PHOTO_REQUEST_BODY,
    )
    async def classify_photos(
        request: Request, parameters: Annotated[schemas.ClassifyParameters, Query()]
    ) -> Response:
        """Classify photos. If only some are unreadable, their rows have the status "error"."""
        options = replace(service.options, **parameters.model_dump(exclude_none=True))
        async with admission.admit_request(request) as uploads:
            futures = [
                executor.submit(service.classify_photo, upload.content, upload.filename, options)
                for upload in uploads
            ]
            results = await asyncio.gather(*map(asyncio.wrap_future, futures))
        rows = [prediction.to_row() for predictions in results for prediction in predictions]
        if all(row["error"] for row in rows):
            detail = f"cannot read the photo: {escape_unprintable(rows[0]['error'])}"
            return _build_ascii_json_response({"detail": detail, "rows": rows}, 422)
        return _build_ascii_json_response({"rows": rows}, 200)

    @router.post("/examples", name="add_examples", openapi_extra=schemas.PHOTO_REQUEST_BODY)
    async def add_examples(
        request: Request,
        label: Annotated[
            str, Query(min_length=1, max_length=100, description="A new or an existing class.")
        ],
    ) -> schemas.Added:
        """Add photos to a class. They are saved in the support set, and take effect at once."""
        async with admission.admit_request(request) as uploads:
            photos = [upload.content for upload in uploads]
            # Not on `executor`, whose threads could then all block on the service's update lock.
            label, added_count = await asyncio.to_thread(service.add_examples, label, photos)
        classes = (await list_classes()).classes
        return schemas.Added(label=label, added=added_count, classes=classes)

    @router.get("/classes", name="classes")
    async def list_classes() -> schemas.Classes:
        """List the labels, with the number of examples of each."""
        counts = service.pipeline.require_heads().support.photo_counts
        return schemas.Classes(
            classes={escape_unprintable(label): count for label, count in counts.items()}
        )

    @router.get("/health", name="health")
    async def get_health() -> schemas.Health:
        """Report that the model is loaded. This route responds even while the queue is full."""
        pipeline = service.pipeline
        return schemas.Health(
            status="ok",
            version=__version__,
            device=pipeline.model.device,
            precision=pipeline.model.precision,
            classes=len(pipeline.labels),
            requests=admission.request_count,
        )
