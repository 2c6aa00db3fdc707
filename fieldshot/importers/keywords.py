"""Reads the species from XMP and IPTC keywords, in sidecars or embedded in the files."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from fieldshot.importers.annotations import (
    MACHINE_REASON,
    Annotation,
    AnnotationSet,
    Subject,
    parse_count,
    parse_exported_subjects,
    parse_outcome,
)
from fieldshot.outputs.metadata.embedded import read_embedded_metadata
from fieldshot.outputs.metadata.keywords import (
    ADDED_KEYWORDS,
    FLAT_KEYWORDS,
    HIERARCHICAL_KEYWORDS,
    MAX_SIDECAR_BYTES,
    ROOT_KEYWORD,
    WRITTEN_ROWS,
    KeywordPath,
    build_outcome_path,
    find_sidecars,
    is_fieldshot_path,
    restore_commas,
)
from fieldshot.outputs.metadata.xmp_document import XmpProperty
from fieldshot.runtime.base.text import normalize_name
from fieldshot.runtime.media.formats.names import get_extension
from fieldshot.runtime.media.formats.raw_jpeg_pairs import RawJpegPairs
from fieldshot.runtime.taxonomy.matching import match_name
from fieldshot.runtime.taxonomy.table import Taxon
from fieldshot.runtime.types import PLACEHOLDER_STATUSES

_COUNT_ROOT = ("count",)
# "Places|Turkey" and "People|Robin" are not birds.
_NON_SPECIES_ROOT_PATTERN = re.compile(r"places?|locations?|countr(y|ies)|people|persons?|events?")
_METADATA_ERRORS = (OSError, ElementTree.ParseError, ValueError, KeyError, TypeError, LookupError)


@dataclass
class _Keywords:
    """The keywords of one file."""

    flat: list[str] = field(default_factory=list)
    paths: list[KeywordPath] = field(default_factory=list)
    added: list[str] = field(default_factory=list)  # the flat keywords that fieldshot wrote
    written_rows: dict[str, Any] | None = None  # see `WRITTEN_ROWS`


class _NoLabelError(Exception):
    """A file's keywords give no label. The message is the reason."""


def read_keywords(paths: Iterable[str], root: str) -> AnnotationSet:
    """Return the labels in the keywords of the files at `paths`. No pixels are decoded.

    Args:
        root: the hierarchical keyword that the species are under, with "|" between its levels.
    """
    source = AnnotationSet("keywords")
    parser = _KeywordParser(root)
    raw_jpeg_pairs = RawJpegPairs()
    for path in paths:
        try:
            files = [Path(path), *map(Path, raw_jpeg_pairs.find_raw_files(path))]
            subjects = parser.parse_subjects(_load_keywords(files), get_extension(path))
            source.annotations.append(Annotation(path, subjects))
        except _NoLabelError as error:
            source.skipped.add_record(str(error), path)
        except _METADATA_ERRORS as error:
            source.skipped.add_record("the keywords cannot be read", f"{path}: {error}")
    return source


def _load_keywords(files: Sequence[Path]) -> _Keywords:
    """Return the first keywords of a capture's `files`. As in photo managers, a sidecar's win."""
    for file in files:
        for sidecar in find_sidecars(file):
            if sidecar.stat().st_size > MAX_SIDECAR_BYTES:
                raise ValueError(f"the sidecar is larger than {MAX_SIDECAR_BYTES // 10**6} MB")
            keywords = _parse_xmp(sidecar.read_bytes())
            if keywords.flat or keywords.paths:
                return keywords
    for file in files:
        metadata = read_embedded_metadata(file)
        keywords = _parse_xmp(metadata.xmp)
        # IPTC truncates a keyword at 64 bytes, so it is only the fallback.
        keywords.flat = keywords.flat or list(metadata.iptc_keywords)
        if keywords.flat or keywords.paths:
            return keywords
    raise _NoLabelError("no keywords" if files[0].exists() else "the file cannot be reached")


def _parse_xmp(content: bytes) -> _Keywords:
    if not content.strip():
        return _Keywords()
    if b"<!DOCTYPE" in content:
        raise ValueError("it is not XMP")
    # It is several times faster than the DOM of `XmpDocument`, which is for editing.
    root = ElementTree.fromstring(content.strip(b" \t\r\n"))

    def list_texts(xmp_property: XmpProperty) -> list[str]:
        tag = f"{{{xmp_property.namespace}}}{xmp_property.name}"
        texts = [text for element in root.iter(tag) for text in element.itertext()]
        texts += [element.get(tag, "") for element in root.iterfind(".//{*}Description")]
        return [restore_commas(text.strip()) for text in texts if text.strip()]

    keywords = _Keywords(list_texts(FLAT_KEYWORDS))
    for separator, xmp_property in HIERARCHICAL_KEYWORDS.items():
        # A program that knows only one of the fields leaves stale keywords in the other.
        paths = [_split_keyword(text, separator) for text in list_texts(xmp_property)]
        if keywords.paths:
            paths = [path for path in paths if path[-1] in keywords.flat]
            known_leaves = {path[-1].rpartition("/")[2] for path in keywords.paths}
            paths = [path for path in paths if path[-1] not in known_leaves]
        keywords.paths += paths
    for text in list_texts(ADDED_KEYWORDS):
        keywords.added = list(json.loads(text))
    for text in list_texts(WRITTEN_ROWS):
        keywords.written_rows = dict(json.loads(text))
    return keywords


def _split_keyword(text: str, separator: str) -> KeywordPath:
    return tuple(level.strip() for level in text.split(separator))


class _KeywordParser:
    """Interprets keywords. It gives the synonyms of one taxon the same name in every file."""

    def __init__(self, root: str) -> None:
        self._root = tuple(map(normalize_name, _split_keyword(root, "|")))
        self._names_by_taxon: dict[str, str] = {}  # by scientific name

    def parse_subjects(self, keywords: _Keywords, extension: str) -> tuple[Subject, ...]:
        """Return a file's subjects: those under the root, fieldshot's verified ones, or its taxa.

        Raises:
            _NoLabelError: if there are none, or the first two disagree.
        """
        user_paths = [path for path in keywords.paths if not is_fieldshot_path(path)]
        # Bridge may write a hierarchy into a flat keyword, and camtrapR allows ":" as a separator.
        texts = (*keywords.flat, *(path[0] for path in user_paths if len(path) == 1))
        user_paths += [
            levels for text in texts if len(levels := tuple(re.split(r"\s*[|:]\s*", text))) > 1
        ]
        own_subjects = _parse_own_subjects(keywords, extension)
        names = _list_leaves(user_paths, self._root)
        if own_subjects:
            own_names = {normalize_name(subject.outcome or "") for subject in own_subjects}
            if not own_names.issuperset(normalize_name(parse_outcome(n) or "") for n in names):
                raise _NoLabelError("its own keyword and fieldshot's verified one disagree")
            return own_subjects
        outcomes = list(map(parse_outcome, names)) or self._find_outcomes(keywords, user_paths)
        if not outcomes:
            is_machine = any(map(is_fieldshot_path, keywords.paths))
            raise _NoLabelError(MACHINE_REASON if is_machine else "no keyword names a species")
        counts = _list_leaves(user_paths, _COUNT_ROOT)
        has_count = len(outcomes) == len(counts) == 1 and counts[0].isdecimal()
        count = parse_count(counts[0]) if has_count else None
        return tuple(Subject(outcome, count) for outcome in dict.fromkeys(outcomes))

    def _find_outcomes(
        self, keywords: _Keywords, user_paths: Sequence[KeywordPath]
    ) -> list[str | None]:
        """Return the user's keywords that are animal taxa, the finest only, or placeholders."""
        excluded = set(keywords.added)
        for path in keywords.paths:
            if is_fieldshot_path(path):
                # Photo managers copy the levels of a hierarchical keyword to the flat ones.
                if ROOT_KEYWORD in keywords.flat or keywords.written_rows is None:
                    excluded.update(path)
            elif len(path) > 1 and _NON_SPECIES_ROOT_PATTERN.fullmatch(path[0].lower()):
                excluded.update(path)
        candidates = (*keywords.flat, *(path[-1] for path in user_paths))
        placeholders: list[str | None] = []
        names_by_taxon: dict[Taxon, str] = {}
        for name in dict.fromkeys(text for text in candidates if text not in excluded):
            if (outcome := parse_outcome(name)) in PLACEHOLDER_STATUSES:
                placeholders.append(outcome)
            elif outcome and (taxon := match_name(name, allow_codes=False)) and taxon.is_animal:
                names_by_taxon.setdefault(taxon, name)
        ancestors = {ancestor for taxon in names_by_taxon for ancestor in taxon.lineage[:-1]}
        return placeholders + [
            self._names_by_taxon.setdefault(taxon.scientific_name, name)
            for taxon, name in names_by_taxon.items()
            if taxon not in ancestors
        ]


def _list_leaves(paths: Sequence[KeywordPath], root: KeywordPath) -> list[str]:
    """Return the last level of each keyword below the normalized `root`, at any depth."""
    leaves = {}
    for path in paths:
        levels = tuple(map(normalize_name, path))
        starts = range(len(levels) - len(root))
        is_below_root = any(levels[start : start + len(root)] == root for start in starts)
        is_ancestor = any(len(other) > len(path) and other[: len(path)] == path for other in paths)
        if is_below_root and path[-1] and not is_ancestor:
            leaves[levels[-1]] = path[-1]
    return list(leaves.values())


def _parse_own_subjects(keywords: _Keywords, extension: str) -> tuple[Subject, ...]:
    """Return the subjects of fieldshot's keywords that a person verified, or added since."""
    paths = [
        path
        for path in keywords.paths
        if is_fieldshot_path(path) and len(path) == 3 and path[1] in ("Species", "Other")
    ]
    is_verified = (ROOT_KEYWORD, "Status", "verified") in keywords.paths
    if keywords.written_rows is None:
        return tuple(map(_create_subject, paths)) if is_verified else ()
    return tuple(_iter_written_subjects(paths, keywords.written_rows, extension, is_verified))


def _iter_written_subjects(
    paths: Sequence[KeywordPath], written_rows: dict[str, Any], extension: str, is_verified: bool
) -> Iterator[Subject]:
    verified = {
        key: parse_exported_subjects(records) for key, records in written_rows["verified"].items()
    }
    # A raw file and its JPEG have the same rows.
    file_subjects = next(iter(verified.values())) if len(verified) == 1 else verified[extension]
    written_outcomes = [subject.outcome for items in verified.values() for subject in items]
    if not is_verified:
        written_outcomes += written_rows["unverified"]
    written_paths = {build_outcome_path(outcome or "") for outcome in written_outcomes}
    for subject in file_subjects:
        if build_outcome_path(subject.outcome or "") in paths:
            yield subject
    yield from (_create_subject(path) for path in paths if path not in written_paths)


def _create_subject(path: KeywordPath) -> Subject:
    return Subject(path[2] if path[1] == "Species" else parse_outcome(path[2]))
