"""Matches a source's paths, which may be another machine's, to local files.

Cameras reuse file names from one card to the next, so a match by the end of a path is also checked
against the capture date, where the source has one.
"""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Generic, TypeVar

from fieldshot.importers.annotations import (
    Annotation,
    AnnotationSet,
    clean_annotations,
    is_other_date,
)
from fieldshot.runtime.detection.roots import CAMERA_DIRECTORY_PATTERN, split_path
from fieldshot.store.media.path_matcher import PathMatcher

Key = TypeVar("Key", int, str)

NOT_FOUND_REASON = "no photo has this path"
OTHER_DATE_REASON = (
    "the photo with this path has another date; if its clock was corrected, move the source to "
    "the directory that its paths start from"
)
_AMBIGUOUS_REASON = "several photos have this path"
_CONFLICT_REASON = "different paths with different labels match one photo"
_MAX_SAMPLED_PATHS = 1000


@dataclass(frozen=True, slots=True)
class MatchedAnnotation(Generic[Key]):
    """An annotation, and the local file that it is for."""

    key: Key
    annotation: Annotation
    needs_date_check: bool  # whether the path alone leaves doubt that it is the same photo


def match_annotations(
    source: AnnotationSet,
    keys_by_path: Mapping[str, Key],
    base_directory: Path,
    timestamps: Mapping[Key, int | None],
) -> list[MatchedAnnotation[Key]]:
    """Return at most one annotation for each file, and report the others in `source.skipped`.

    Args:
        keys_by_path: the local files by absolute path. Copies of one file may share a key.
        base_directory: the directory that relative paths most likely start from.
        timestamps: the capture times that are known without opening the files.
    """
    annotations = clean_annotations(source)
    matcher = PathMatcher(((key, path) for path, key in keys_by_path.items()), base_directory)
    prefix_length = _find_foreign_prefix(annotations, matcher)
    matches_by_key: dict[Key, list[MatchedAnnotation[Key]]] = defaultdict(list)
    for annotation in annotations:
        key = keys_by_path.get(matcher.resolve_path(annotation.path.replace("\\", "/")))
        if key is not None:
            matches_by_key[key].append(MatchedAnnotation(key, annotation, False))
            continue
        candidates = _match_path(matcher, annotation.path, prefix_length)
        needs_check = bool(prefix_length) or not source.has_adjusted_times
        keys = [
            key
            for key in candidates
            if not (needs_check and is_other_date(annotation.time, timestamps.get(key)))
        ]
        if len(keys) == 1:
            matches_by_key[keys[0]].append(MatchedAnnotation(keys[0], annotation, needs_check))
        else:
            missing_reason = OTHER_DATE_REASON if candidates else NOT_FOUND_REASON
            source.skipped.add_record(
                _AMBIGUOUS_REASON if keys else missing_reason, annotation.path
            )
    unique_matches = []
    for matches in matches_by_key.values():
        if len({frozenset(match.annotation.subjects) for match in matches}) == 1:
            unique_matches.append(matches[0])
            continue
        for match in matches:
            source.skipped.add_record(_CONFLICT_REASON, match.annotation.path)
    return unique_matches


def _match_path(matcher: PathMatcher[Key], path: str, prefix_length: int) -> set[Key]:
    if prefix_length:
        return matcher.match_suffix("/".join(split_path(path)[prefix_length:]))
    return matcher.match(path)


def _find_foreign_prefix(annotations: Sequence[Annotation], matcher: PathMatcher[Key]) -> int:
    """Return how many leading components of every path name a root that is not the local one.

    Only components that all paths share are dropped, and as few as give any match. The deepest of
    them may be a station, so it is dropped only if dates can show that the photos are the same.
    """
    sample = annotations[:: len(annotations) // _MAX_SAMPLED_PATHS + 1]
    directories = list({split_path(annotation.path)[:-1] for annotation in annotations})
    common_parts = list(os.path.commonprefix(directories))  # noqa: RUF071
    while common_parts and CAMERA_DIRECTORY_PATTERN.fullmatch(common_parts[-1]):
        common_parts.pop()
    max_length = len(common_parts)
    if not all(annotation.time for annotation in sample):
        is_absolute = all(PureWindowsPath(annotation.path).root for annotation in sample)
        max_length = max_length - 1 if is_absolute else 0
    # The photos may be few of those listed, so a sample could miss them.
    for length in range(max_length + 1):
        if any(_match_path(matcher, annotation.path, length) for annotation in annotations):
            return length
    return 0
