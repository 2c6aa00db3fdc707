"""Recognizes the format of a source of labels, and calls its reader."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fieldshot.importers import camtrap_dp
from fieldshot.importers.annotations import AnnotationSet
from fieldshot.importers.coco import parse_coco
from fieldshot.importers.file_tables import FILE_COLUMNS, read_file_table
from fieldshot.importers.own_exports import parse_megadetector
from fieldshot.importers.parsing import (
    iter_header_candidates,
    read_json,
    wrap_format_errors,
)
from fieldshot.runtime.base.defaults import EXAMPLES_PER_CLASS, KEYWORD_ROOT, KEYWORDS
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import PathLike, check_is_file
from fieldshot.runtime.base.tables import read_head

# Timelapse, camtrapR and the table of events each have one of these.
_PROGRAM_COLUMNS = frozenset({"relativepath", "deleteflag", "folder", "directory", "bestphoto"})
_DOCUMENT_KEY_PATTERN = re.compile(r'"(images|annotations|categories)"\s*:\s*\[')


@dataclass(frozen=True)
class LabelSource:
    """Where existing labels are, and how to read them.

    Attributes:
        path: a file or a directory, or the string "keywords" for the photos' own keywords.
        keyword_root: the hierarchical keyword that the species are under.
        species_columns: a table's columns that hold the species. By default they are inferred.
        examples_per_class: the maximum number of examples of a class, for a support set.
    """

    path: PathLike
    keyword_root: str = KEYWORD_ROOT
    species_columns: Sequence[str] = ()
    examples_per_class: int = EXAMPLES_PER_CLASS

    def __post_init__(self) -> None:
        if isinstance(self.species_columns, str):
            object.__setattr__(self, "species_columns", (self.species_columns,))
        if self.examples_per_class < 1:
            raise FieldshotError(
                f"examples_per_class must be at least 1, not {self.examples_per_class}"
            )

    @property
    def is_keywords(self) -> bool:
        """Whether the labels are in the photos' keywords."""
        return self.path == KEYWORDS

    @property
    def base_directory(self) -> Path:
        """The directory that the source's relative paths most likely start from."""
        path = Path(os.path.abspath(self.path))
        return path if path.is_dir() else path.parent


Labels = PathLike | LabelSource


def create_label_source(labels: Labels) -> LabelSource:
    """Return `labels` as a `LabelSource`, with the default options if it is a path."""
    return labels if isinstance(labels, LabelSource) else LabelSource(labels)


def is_class_directories(source: LabelSource) -> bool:
    """Return whether `source` is a directory other than a Camtrap DP package."""
    path = Path(source.path)
    return not source.is_keywords and path.is_dir() and not camtrap_dp.is_package(path)


def read_annotations(source: LabelSource) -> AnnotationSet | None:
    """Read the file or the Camtrap DP package `source`.

    Returns:
        None for a table with the columns path and label, and for a file of no known format. The
        reader of such tables then reports what is wrong with it.
    """
    path = Path(source.path)
    if path.is_dir() or (path.name == camtrap_dp.DESCRIPTOR_FILE_NAME and path.is_file()):
        return camtrap_dp.read_package(source.base_directory)
    check_is_file(path)
    head = read_head(path)
    if head.lstrip().startswith("{"):
        return _read_json_document(path) if _DOCUMENT_KEY_PATTERN.search(head) else None
    for header in iter_header_candidates(head):
        if {"path", "label"} <= header.keys() and not source.species_columns:
            return None
        if not header.keys().isdisjoint(("observationid", "mediaid", "deploymentid")) and (
            header.keys().isdisjoint(("file", "directory")) and camtrap_dp.is_package(path.parent)
        ):
            return camtrap_dp.read_package(path.parent)
        if len(header) > 1 and (columns := [name for name in FILE_COLUMNS if name in header]):
            is_known = {"path", "species"} <= header.keys() or header.keys() & _PROGRAM_COLUMNS
            # Any other table is most likely meant to have the columns path and label.
            if not (is_known or source.species_columns):
                return None
            return read_file_table(path, columns[0], source.species_columns)
        if {"species", "datetimeoriginal"} <= header.keys():
            raise FieldshotError(
                f"{path} does not name its photos; a record table needs camtrapR's columns "
                "Directory and FileName"
            )
    return None


def _read_json_document(path: Path) -> AnnotationSet | None:
    document = read_json(path)
    if "detection_categories" in document:
        with wrap_format_errors(path, "MegaDetector JSON"):
            return parse_megadetector(document)
    if not ("annotations" in document or "categories" in document):
        return None
    with wrap_format_errors(path, "COCO Camera Traps JSON"):
        return parse_coco(document)
