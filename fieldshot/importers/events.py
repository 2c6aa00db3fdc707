"""Distributes the labels of whole sequences over a project's files."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from fieldshot.importers.annotations import SkipReport, Subject
from fieldshot.importers.matching import MatchedAnnotation
from fieldshot.store.queries.imports import SubjectCounts


def distribute_events(
    matches: Iterable[MatchedAnnotation[int]],
    counts: Mapping[int, SubjectCounts],
    skipped: SkipReport,
) -> Iterator[tuple[int, tuple[Subject, ...]]]:
    """Yield each media id with its subjects. A file's own label is passed through.

    An event's label goes only to the files in which the project has a subject. The file with the
    most gets the event's count, and no other gets more, so that the event keeps its count.

    Args:
        counts: by media id, what the project's rows show now.
    """
    matches_by_event = defaultdict(list)
    for match in matches:
        if match.annotation.event_id is None:
            yield match.key, match.annotation.subjects
        else:
            matches_by_event[match.annotation.event_id].append(match)
    for event_matches in matches_by_event.values():
        subjects = event_matches[0].annotation.subjects
        has_animals = any(subject.is_animal for subject in subjects)
        detected_counts = {
            match.key: counts[match.key].animals if has_animals else counts[match.key].total
            for match in event_matches
        }
        best_id = max(detected_counts, key=detected_counts.__getitem__)
        for match in event_matches:
            if not (detected_count := detected_counts[match.key]):
                reason = "labelled only as part of a sequence, and nothing was detected in it"
                skipped.add_record(reason, match.annotation.path)
            elif match.key == best_id:
                yield match.key, subjects
            elif len(subjects) > 1:
                reason = "its sequence has several species, which went to the fullest frame"
                skipped.add_record(reason, match.annotation.path)
            else:
                count = subjects[0].count and min(subjects[0].count, detected_count)
                yield match.key, (replace(subjects[0], count=count),)
