"""Validated types of request parameters."""

from typing import Annotated

from fastapi import Query
from pydantic import Field

# JavaScript represents integers exactly only below 2**53.
SafeInteger = Annotated[int, Field(ge=0, lt=2**53)]
IdList = Annotated[list[SafeInteger], Query(default_factory=list, max_length=500)]
BoxCoordinate = Annotated[float, Field(ge=0, le=1)]
BoxSide = Annotated[float, Field(gt=0, le=1)]
