"""What a support set's class names match, and warnings about directories that are not classes."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from fieldshot.runtime.base.text import join_with_and
from fieldshot.runtime.taxonomy.matching import is_ambiguous, match_name, suggest_name
from fieldshot.runtime.taxonomy.table import Rank, Taxon

logger = logging.getLogger(__name__)

_MAX_LISTED_NAMES = 3
_MAX_MERGE_WARNINGS = 5
# A numbered or lettered camera, such as north_cam1, or a memory card's directory, such as 100RECNX.
_CAMERA_PATTERN = re.compile(
    r"(?i:(.*[\s_-])?(cam|camera|card|ct|deployment|location|site|station|trap)"
    r"[\s_#-]*(\d+[a-z]?|[a-z]\d*))|DCIM|\d{3}[A-Z_][A-Z_\d]{4}"
)


@dataclass(frozen=True)
class NameMatch:
    """The result of looking up a class name in the species table.

    Attributes:
        scientific_name, rank: those of the matched taxon, or None if there is no match.
        common_name: the table's English name, if the match is a species that has one.
        ambiguous: whether there is no match because unrelated taxa share the name.
        suggestion: the table's nearest name, if `label` has no match and may be a typo.
    """

    label: str
    scientific_name: str | None = None
    rank: Rank | None = None
    common_name: str | None = None
    ambiguous: bool = False
    suggestion: str | None = None

    @staticmethod
    def from_label(label: str) -> "NameMatch":
        """Look up `label`."""
        taxon = match_name(label)
        if taxon is None:
            return NameMatch(label, ambiguous=is_ambiguous(label), suggestion=suggest_name(label))
        common_name = taxon.common_name if taxon.rank == "species" else ""
        return NameMatch(label, taxon.scientific_name, taxon.rank, common_name or None)

    def describe_match(self) -> str:
        """Return the taxon or the advice as a phrase, which is empty if there is neither."""
        if self.scientific_name:
            prefix = "" if self.rank == "species" else f"{self.rank} "
            return prefix + self.scientific_name
        if self.suggestion:
            return f'no match; did you mean "{self.suggestion}"?'
        return "no match; the name is ambiguous" if self.ambiguous else ""


def warn_about_directories(root: Path, paths_by_label: Mapping[str, Sequence[str]]) -> None:
    """Log a warning if the subdirectories of `root` seem to be cameras or groups of species."""
    camera_labels = [
        label
        for label in paths_by_label
        if _CAMERA_PATTERN.fullmatch(label) and match_name(label) is None
    ]
    if camera_labels:
        logger.warning(
            "each subdirectory of %s is a class, but %s seem(s) to be named after a camera. "
            "--support needs one subdirectory per species; to sort unlabelled photos, run "
            "`fieldshot review` on their directory",
            root,
            _join_first_names(camera_labels),
        )
    warning_count = 0
    for label, paths in paths_by_label.items():
        if len(subdirectories := _find_species_subdirectories(root, paths)) > 1:
            logger.warning(
                "%s is one class, although its subdirectories %s name different species; move "
                "them up into %s to make each a class",
                root / label,
                _join_first_names(subdirectories),
                root,
            )
            warning_count += 1
            if warning_count == _MAX_MERGE_WARNINGS:
                return


def _find_species_subdirectories(root: Path, paths: Sequence[str]) -> list[str]:
    """Return a subdirectory for each taxon in one class's `paths`, without their ancestors."""
    subdirectories_by_taxon: dict[Taxon, str] = {}
    for directory in dict.fromkeys(map(os.path.dirname, paths)):
        parts = Path(directory).relative_to(root).parts
        for depth, (parent_name, name) in enumerate(pairwise(parts), 2):
            # In terns/Caspian, the parent completes the name.
            if taxon := match_name(f"{name} {parent_name}") or match_name(name):
                subdirectories_by_taxon.setdefault(taxon, "/".join(parts[1:depth]))
    ancestors = {ancestor for taxon in subdirectories_by_taxon for ancestor in taxon.lineage[:-1]}
    return [name for taxon, name in subdirectories_by_taxon.items() if taxon not in ancestors]


def _join_first_names(names: Sequence[str]) -> str:
    unlisted_count = len(names) - _MAX_LISTED_NAMES
    listed_names = [repr(name) for name in names[:_MAX_LISTED_NAMES]]
    return join_with_and(listed_names + [f"{unlisted_count} more"] * (unlisted_count > 0))
