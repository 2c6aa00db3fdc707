"""Reads fieldshot's results tables, MegaDetector files and class directories."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from fieldshot.importers.annotations import (
    MACHINE_REASON,
    UNLABELLED_REASON,
    Annotation,
    AnnotationSet,
    Subject,
    parse_exported_subjects,
    parse_outcome,
)
from fieldshot.importers.file_tables import is_animal_name
from fieldshot.outputs.class_directories import read_manifest
from fieldshot.outputs.label_table import read_label_table
from fieldshot.outputs.megadetector import VERIFIED_LABELS_KEY
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.text import normalize_name
from fieldshot.runtime.media.discovery import find_photos
from fieldshot.runtime.media.formats.names import is_hidden

# Returns the path that a project has for the file with the same image, or None.
CopyFinder = Callable[[str], str | None]


def read_results_table(path: Path) -> AnnotationSet:
    """Read a table with the columns path and label, in CSV or JSON Lines, for its examples."""
    source = AnnotationSet("table", has_adjusted_times=True)
    annotations: dict[str, Annotation] = {}
    for row in read_label_table(path):
        prediction, file_path = row.prediction, row.prediction.path or ""
        if not (prediction.verified or row.is_user_label()):
            source.skipped.add_record(
                MACHINE_REASON if row.has_predictions else UNLABELLED_REASON, file_path
            )
            continue
        outcome = prediction.outcome if row.has_predictions else parse_outcome(prediction.outcome)
        earlier = annotations[file_path].subjects if file_path in annotations else ()
        annotations[file_path] = Annotation(
            file_path,
            (*earlier, Subject(outcome, prediction.count, prediction.box)),
            station=prediction.station or "",
            time=prediction.time or "",
        )
    source.annotations += annotations.values()
    return source


def parse_megadetector(document: Mapping[str, Any]) -> AnnotationSet:
    """Return the verified labels that fieldshot put into a MegaDetector file."""
    source = AnnotationSet("MegaDetector file", has_adjusted_times=True)
    for image in document["images"]:
        if subjects := parse_exported_subjects(image.get(VERIFIED_LABELS_KEY) or ()):
            source.annotations.append(Annotation(str(image["file"]), subjects))
        else:
            source.skipped.add_record(MACHINE_REASON, image["file"])
    return source


def read_class_directories(
    directory: Path, class_names: Collection[str], find_copy: CopyFinder
) -> AnnotationSet:
    """Label each file by the subdirectory of `directory` that it is in.

    A file that is still where fieldshot sorted it is a label only if its row was verified.

    Args:
        class_names: the known classes, which help to tell class directories from stations.

    Raises:
        FieldshotError: if most subdirectories are not named after a class or a taxon.
    """
    manifest = read_manifest(directory)
    targets = {target for paths in manifest.targets.values() for target in paths}
    outcomes = {
        child: _parse_directory_name(child.name, class_names)
        for child in sorted(directory.iterdir())
        if child.is_dir() and not is_hidden(child.name)
    }
    if not targets:
        _check_class_names(directory, outcomes, class_names)
    source = AnnotationSet("class directories", has_adjusted_times=True)
    subjects_by_path: dict[str, dict[str | None, tuple[Subject, ...]]] = {}
    for child, outcome in outcomes.items():
        for path in find_photos(child, video=True):
            target = os.path.relpath(path, directory)
            subjects: tuple[Subject, ...] = (Subject(outcome),)
            if target in targets:
                subjects = parse_exported_subjects(manifest.verified.get(target, ()))
            if not subjects:
                source.skipped.add_record(MACHINE_REASON, path)
            elif original := find_copy(path):
                subjects_by_path.setdefault(original, {})[outcome] = subjects
            else:
                source.skipped.add_record("no file in the project has the same image", path)
    for path, groups in subjects_by_path.items():
        subjects = tuple(subject for group in groups.values() for subject in group)
        source.annotations.append(Annotation(path, subjects))
    return source


def _parse_directory_name(name: str, class_names: Collection[str]) -> str | None:
    """Return the outcome of a directory, whose name may be from `escape_file_name`."""
    label = re.sub("%([0-7][0-9A-F])", lambda match: chr(int(match[1], 16)), name)
    return label if label in class_names else parse_outcome(label)


def _check_class_names(
    directory: Path, outcomes: Mapping[Path, str | None], class_names: Collection[str]
) -> None:
    known_names = set(map(normalize_name, class_names))
    other_names = [
        child.name
        for child, outcome in outcomes.items()
        if outcome == child.name
        and normalize_name(child.name) not in known_names
        and not is_animal_name(child.name)
    ]
    if 2 * len(other_names) >= len(outcomes):
        detail = f" ({other_names[0]} is not a known species)" if other_names else ""
        raise FieldshotError(
            f"{directory} is not a Camtrap DP package, and its subdirectories are not named after "
            f"species{detail}; for labels in the photos' keywords, use --keywords"
        )
