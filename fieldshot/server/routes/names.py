"""The route that completes a typed name from the taxonomy."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query

from fieldshot.runtime.taxonomy.matching import complete_name

_MAX_COMPLETIONS = 7

router = APIRouter(prefix="/api")


@dataclass(frozen=True)
class Completion:
    """A name that the species field offers."""

    name: str
    scientific_name: str
    rank: str


@router.get("/names")
def list_completions(prefix: Annotated[str, Query(max_length=200)]) -> list[Completion]:
    """Return the taxa of any rank with a word that starts with `prefix`, the best first."""
    return [
        Completion(name, taxon.scientific_name, taxon.rank)
        for name, taxon in complete_name(prefix, _MAX_COMPLETIONS)
    ]
