"""The request and response models of the HTTP API.

The names of the response models are public, as components of the OpenAPI schema.
"""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from fieldshot.runtime.taxonomy.table import Rank
from fieldshot.runtime.types import Box, Candidate, Detection, Status

_FILE_SCHEMA = {"type": "string", "format": "binary"}
_FORM_SCHEMA = {"type": "object", "properties": {"image": {"type": "array", "items": _FILE_SCHEMA}}}
# The routes read their bodies themselves, so that a full queue rejects a request before the upload.
PHOTO_REQUEST_BODY: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "description": "One photo's bytes, or a form with one or more files under any names.",
        "content": {
            "application/octet-stream": {"schema": _FILE_SCHEMA},
            "multipart/form-data": {"schema": _FORM_SCHEMA},
        },
    }
}


class ClassifyParameters(BaseModel):
    """The query parameters of /v1/classify. Each defaults to the server's start-up option."""

    model_config = ConfigDict(extra="forbid")

    top_k: int | None = Field(None, ge=1, description="How many classes `top` ranks.")
    min_known: float | None = Field(
        None, ge=0, le=1, description='If `known` is below this, the status is "unknown".'
    )
    find: Literal["auto", "always", "never"] | None = Field(
        None, description="Whether to run the animal detector. Use never for a tight crop."
    )
    each_animal: bool | None = Field(None, description="Whether every animal gets a row.")
    min_detection: float | None = Field(
        None, ge=0, le=1, description="The minimum confidence of a detection."
    )
    gps: bool | None = Field(None, description="Whether rows have the photo's position.")


class Row(BaseModel):
    """A prediction, as in `classify --format jsonl`. The fields after `status` may be absent."""

    path: str | None = Field(description="The file's name in the form, if it had one.")
    label: str | None
    confidence: float | None
    known: float | None
    top: list[Candidate]
    error: str | None
    status: Status
    count: int | None = None
    counts: dict[str, int] | None = Field(
        None, description='The number of animals of each label, or of "(none of these)".'
    )
    box: Box | None = Field(None, description="Left, top, width and height, as fractions.")
    detections: list[Detection] | None = None
    time: str | None = None
    latitude: float | None = None
    longitude: float | None = None
    scientific_name: str | None = Field(None, description="What `label` matches, if anything.")
    taxon: str | None = Field(None, description="The finest taxon that the row is confident of.")
    taxon_rank: Rank | None = None


class Rows(BaseModel):
    """The predictions for the photos of a request, in order."""

    rows: list[Row]


class Classes(BaseModel):
    """The classes of the support set."""

    classes: dict[str, int] = Field(description="The number of examples of each label.")


class Added(Classes):
    """The result of adding examples, with the updated classes."""

    label: str = Field(description="As the support set spells it.")
    added: int = Field(description="How many of the photos were new.")


class Health(BaseModel):
    """The status of the server."""

    status: Literal["ok"]
    version: str
    device: str
    precision: str
    classes: int
    requests: int = Field(description="The number of requests in progress or waiting.")


class Refusal(BaseModel):
    """The body of an error response."""

    detail: str


ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"model": Refusal, "description": description}
    for status, description in {
        400: "The request has no photo.",
        401: "The token is missing or wrong.",
        403: "The request is from another site's page.",
        408: "The body took too long to arrive.",
        413: "The body is too large.",
        422: "A parameter is wrong, or no photo can be read.",
        503: "The queue is full, or the server cannot use its disk or its GPU.",
    }.items()
}
