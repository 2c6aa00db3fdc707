"""Imports into a project the labels that another program, or one of fieldshot's exports, holds."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from fieldshot.api.labels import ClassNameResolver, LabelSummary, import_file_labels, import_labels
from fieldshot.api.tables.history import RepeatedPolicy
from fieldshot.importers.annotations import AnnotationSet, SkipReport, is_other_date
from fieldshot.importers.events import distribute_events
from fieldshot.importers.keywords import read_keywords
from fieldshot.importers.matching import MatchedAnnotation, match_annotations
from fieldshot.importers.own_exports import read_class_directories
from fieldshot.importers.sources import LabelSource, is_class_directories, read_annotations
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.progress import track_progress
from fieldshot.runtime.base.text import normalize_name
from fieldshot.runtime.taxonomy.matching import match_name
from fieldshot.store.database import Store
from fieldshot.store.labels import Label
from fieldshot.store.queries import imports as queries


def import_source(
    store: Store,
    source: LabelSource,
    *,
    skip_missing: bool,
    repeated: RepeatedPolicy,
    progress: bool,
) -> LabelSummary:
    """Import the labels in `source`, whatever its format, as one decision.

    Another program's file usually covers more photos than one project has, so its other records
    are always skipped and counted.

    Args:
        skip_missing, repeated: as for `import_labels`.

    Raises:
        FieldshotError: if `source` is invalid, or has no label for any of the project's files.
    """
    media_ids = queries.read_media_ids_by_path(store)
    resolver = ClassNameResolver(store)
    if source.is_keywords:
        paths = track_progress(sorted(media_ids), len(media_ids), "Reading keywords", show=progress)
        annotations: AnnotationSet | None = read_keywords(paths, source.keyword_root)
    elif is_class_directories(source):
        find_copy = partial(_find_copy, store, media_ids)
        annotations = read_class_directories(Path(source.path), resolver.class_names, find_copy)
    else:
        annotations = read_annotations(source)
    if annotations is None:
        return import_labels(store, Path(source.path), skip_missing=skip_missing, repeated=repeated)
    timestamps, skipped = queries.read_capture_timestamps(store), annotations.skipped
    matches = match_annotations(annotations, media_ids, source.base_directory, timestamps)
    matches = list(_drop_swapped_cards(store, matches, media_ids, timestamps, skipped))
    resolve_outcome = _create_outcome_resolver(resolver, annotations.synonyms)
    labels = []
    for media_id, subjects in distribute_events(
        matches, queries.read_subject_counts(store), skipped
    ):
        labels += [
            Label(media_id, resolve_outcome(subject.outcome), count=subject.count, box=subject.box)
            for subject in subjects
            if subject.outcome
        ]
    if not labels:
        raise FieldshotError(
            f"{source.path}: no label is for a photo in {store.path}{skipped.format_details()}"
        )
    # Every import of keywords is the same source, wherever the command is run.
    source_path = store.path.parent / "keywords" if source.is_keywords else Path(source.path)
    summary = import_file_labels(store, labels, source_path, repeated=repeated)
    skipped.log_lines()
    return replace(summary, skipped=skipped.counts.total(), skip_reasons=dict(skipped.counts))


def _find_copy(store: Store, media_ids: Mapping[str, int], path: str) -> str | None:
    """Return the path of the project's file that `path` is, links to or is a copy of."""
    for candidate in (os.path.abspath(path), os.path.realpath(path)):
        if candidate in media_ids:
            return candidate
    return queries.find_original_path(store, path)


def _drop_swapped_cards(
    store: Store,
    matches: Iterable[MatchedAnnotation[int]],
    media_ids: Mapping[str, int],
    timestamps: Mapping[int, int | None],
    skipped: SkipReport,
) -> Iterator[MatchedAnnotation[int]]:
    """Yield the `matches`, except those that may be for a newer photo at the same path."""
    paths_by_id = {media_id: path for path, media_id in media_ids.items()}
    for match in matches:
        annotation, timestamp = match.annotation, timestamps[match.key]
        path = annotation.path if annotation.path in media_ids else paths_by_id[match.key]
        has_same_date = (
            annotation.time and timestamp and not is_other_date(annotation.time, timestamp)
        )
        if has_same_date or not queries.is_replaced_on_disk(store, match.key, path):
            yield match
        else:
            skipped.add_record("another photo now has this path; classify it first", path)


def _create_outcome_resolver(
    resolver: ClassNameResolver, synonyms: Mapping[str, Sequence[str]]
) -> Callable[[str], str]:
    """Return `resolver.resolve_outcome`, extended to the scientific names in `synonyms`.

    Such a name joins the one class that has any of its vernacular names, or is the same taxon.
    """
    class_names = {normalize_name(name): name for name in resolver.class_names}

    @cache
    def resolve_outcome(text: str) -> str:
        if text in synonyms and normalize_name(text) not in class_names:
            vernacular_names, taxon = set(map(normalize_name, synonyms[text])), match_name(text)
            names = [
                name
                for key, name in class_names.items()
                if key in vernacular_names or (taxon and match_name(name) == taxon)
            ]
            if len(names) == 1:
                return names[0]
        return resolver.resolve_outcome(text)

    return resolve_outcome
