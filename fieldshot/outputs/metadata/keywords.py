"""The XMP properties that hold keywords, and how fieldshot spells its own."""

import re
from pathlib import Path

from fieldshot.outputs.metadata.xmp_document import XmpProperty
from fieldshot.runtime.base.text import escape_unprintable
from fieldshot.runtime.types import PLACEHOLDER_STATUSES

KeywordPath = tuple[str, ...]  # the levels of a hierarchical keyword, the root first

ROOT_KEYWORD = "fieldshot"
FLAT_KEYWORDS = XmpProperty("http://purl.org/dc/elements/1.1/", "dc", "subject")
# By the separator between a keyword's levels.
HIERARCHICAL_KEYWORDS = {
    "|": XmpProperty("http://ns.adobe.com/lightroom/1.0/", "lr", "hierarchicalSubject"),
    "/": XmpProperty("http://www.digikam.org/ns/1.0/", "digiKam", "TagsList", "Seq"),
}
# A JSON list of the flat keywords that fieldshot added, so that a user's are never removed.
ADDED_KEYWORDS = XmpProperty("urn:fieldshot:xmp:1/", "fieldshot", "keywords")
# A JSON object. "verified" has the records of `list_verified_labels` by file extension, as a photo
# and a video may share a sidecar. "unverified" lists the model's outcomes.
WRITTEN_ROWS = XmpProperty("urn:fieldshot:xmp:1/", "fieldshot", "rows")
# darktable truncates a keyword at a comma, so the field that it reads gets this homoglyph.
COMMA_SUBSTITUTE = "\N{SINGLE LOW-9 QUOTATION MARK}"
MAX_SIDECAR_BYTES = 50 * 10**6


def find_sidecars(photo: Path) -> list[Path]:
    """Return the existing sidecars of `photo`: IMG_1.JPG.xmp, and then IMG_1.xmp."""
    candidates = (
        photo.with_name(f"{stem}.{extension}")
        for stem in (photo.name, photo.stem)
        for extension in ("xmp", "XMP")
    )
    return [path for path in candidates if path.exists()]


def build_outcome_path(outcome: str) -> KeywordPath:
    """Return fieldshot's hierarchical keyword for a class name or a placeholder."""
    if outcome in PLACEHOLDER_STATUSES:
        return ROOT_KEYWORD, "Other", outcome[1:-1]
    # It must be valid XML text, and a single level of the hierarchy.
    return ROOT_KEYWORD, "Species", re.sub("[|/\ufffe\uffff]", "-", escape_unprintable(outcome))


def is_fieldshot_path(levels: KeywordPath) -> bool:
    """Return whether a hierarchical keyword is below fieldshot's root."""
    return len(levels) > 1 and levels[0] == ROOT_KEYWORD


def restore_commas(keyword: str) -> str:
    """Return `keyword` with a comma for each `COMMA_SUBSTITUTE`."""
    return keyword.replace(COMMA_SUBSTITUTE, ",")
