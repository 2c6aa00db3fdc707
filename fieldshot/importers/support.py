"""Builds a bounded, varied support set from a directory of photos and their existing labels."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from fieldshot.export.devices import load_model
from fieldshot.export.loading import use_bundle
from fieldshot.importers.annotations import AnnotationSet, SkipReport, is_other_date
from fieldshot.importers.keywords import read_keywords
from fieldshot.importers.matching import OTHER_DATE_REASON, MatchedAnnotation, match_annotations
from fieldshot.importers.own_exports import read_results_table
from fieldshot.importers.selection import Strata, compute_strata, interleave_strata
from fieldshot.importers.sources import (
    Labels,
    LabelSource,
    create_label_source,
    is_class_directories,
    read_annotations,
)
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import PathLike, get_portable_signature
from fieldshot.runtime.base.progress import track_progress
from fieldshot.runtime.base.times import parse_timestamp
from fieldshot.runtime.detection.detector import create_animal_detector
from fieldshot.runtime.detection.protocol import FixedBoxDetector
from fieldshot.runtime.media.discovery import find_photos
from fieldshot.runtime.media.formats.names import is_video
from fieldshot.runtime.media.inputs import create_frame
from fieldshot.runtime.stages.batch import BatchFrame, FramePlan
from fieldshot.runtime.stages.embedding import Embedder
from fieldshot.runtime.stages.extractor import FeatureExtractor
from fieldshot.runtime.support.file import NEGATIVE_DIRECTORY
from fieldshot.runtime.support.listing import SupportListing, SupportPhoto, SupportSource
from fieldshot.runtime.types import PLACEHOLDERS, Box

logger = logging.getLogger(__name__)

_MAX_FRAMES_PER_EVENT = 5
# Bounds the work for a class in whose photos the detector seldom finds an animal.
_MAX_OPENED_PER_EXAMPLE = 6
# The detection confidence that makes a photo preferred, and that an event's best frame needs.
_MIN_CLEAR_CONFIDENCE = 0.5
# An event's other frames add little and are more often empty, so they need this.
_MIN_EXTRA_FRAME_CONFIDENCE = 0.9
# A class with fewer examples also gets labelled photos in which the detector found nothing.
_MIN_EXAMPLES_PER_CLASS = 5


@dataclass(eq=False)
class _Candidate:
    """A photo, or one box in it, that may become an example."""

    match: MatchedAnnotation[str]
    box: Box | None
    confidence: float | None = None  # of its best detection; None until it has passed its checks

    @property
    def is_in_event(self) -> bool:
        return self.match.annotation.event_id is not None

    @property
    def is_clear(self) -> bool:
        return (self.confidence or 0) >= _MIN_CLEAR_CONFIDENCE


@dataclass
class _ClassPool:
    """One class's candidates, in groups that are one photo or the frames of one event."""

    pending: Iterator[list[_Candidate]]
    opened: list[list[_Candidate]] = field(default_factory=list)

    def take_groups(self, max_examples: int) -> list[list[_Candidate]]:
        """Move as many groups to `opened` as the class still needs, and return them."""
        if sum(map(len, self.opened)) >= _MAX_OPENED_PER_EXAMPLE * max_examples:
            return []
        found_count = sum(any(item.is_clear for item in group) for group in self.opened)
        groups = list(islice(self.pending, max_examples - found_count))
        self.opened += groups
        return groups

    def choose_examples(self, max_examples: int) -> list[_Candidate]:
        """Return each group's best candidate if it is clear, and then the less certain ones."""
        ranked = [sorted(group, key=lambda item: -(item.confidence or 0)) for group in self.opened]
        firsts = [group[0] for group in ranked]
        others = [item for group in ranked for item in group[1:]]
        faint = [item for item in firsts if item.confidence and not item.is_clear]
        examples = [
            *(item for item in firsts if item.is_clear),
            *(item for item in others if (item.confidence or 0) >= _MIN_EXTRA_FRAME_CONFIDENCE),
            *(item for item in faint if not item.is_in_event),
        ] or faint[:_MIN_EXAMPLES_PER_CLASS]
        missed = [item for item in firsts if item.confidence == 0 and not item.is_in_event]
        examples += missed[: max(_MIN_EXAMPLES_PER_CLASS - len(examples), 0)]
        return examples[:max_examples]


def apply_labels(
    support: SupportSource,
    labels: Labels | None,
    *,
    model: PathLike | None = None,
    device: str = "auto",
    effort: str | None = None,
    find: str | None = None,
    cache: bool = True,
    progress: bool = False,
) -> SupportSource | SupportListing:
    """Return the examples that `labels` gives the directory `support`, or `support` without any.

    Only the photos that are considered are opened. The detector checks them, and its results are
    cached for enrollment. The keyword arguments are those of `Classifier`.

    Raises:
        FieldshotError: if `support` is not a directory, or none of its photos has a usable label.
    """
    if labels is None:
        return support
    if isinstance(support, Mapping) or not os.path.isdir(support):
        raise FieldshotError(
            "with --labels, --support must be the directory of the labelled photos"
        )
    source = create_label_source(labels)
    # Videos are listed too, so that their labels are not reported as those of missing files.
    paths = find_photos(os.path.abspath(support), video=True)
    annotations = _read_source(source, paths, progress)
    matches = match_annotations(
        annotations, {path: path for path in paths}, source.base_directory, {}
    )
    skipped, max_examples = annotations.skipped, source.examples_per_class
    pools, photo_count = _create_pools(matches, skipped)
    if pools:
        loaded = use_bundle(model, lambda bundle: load_model(bundle, device), effort or "normal")
        embedder = Embedder.create(loaded, cache=cache)
        while candidates := [
            item
            for pool in pools.values()
            for group in pool.take_groups(max_examples)
            for item in group
        ]:
            _check_candidates(candidates, embedder, find or "auto", skipped, progress)
    photos = []
    for outcome, pool in sorted(pools.items()):
        examples = pool.choose_examples(max_examples)
        for item in (item for group in pool.opened for item in group):
            if item.confidence is not None and not item.is_clear and item not in examples:
                skipped.add_record("no animal was clearly detected", item.match.annotation.path)
        examples.sort(key=lambda item: item.match.key)
        photos += [_create_photo(outcome, item, support) for item in examples]
        if not examples:
            logger.warning("%s has no usable photo, so it is not a class", outcome)
    if not photos:
        raise FieldshotError(
            f"{source.path}: no label gives an example in {support}{skipped.format_details()}"
        )
    logger.info(
        "Chose %d examples of %d classes from %s labelled photos (%s).",
        len(photos),
        len({photo.label for photo in photos} - {None}),
        f"{photo_count:,}",
        annotations.format_name,
    )
    skipped.log_lines()
    return SupportListing(tuple(photos))


def _read_source(source: LabelSource, paths: Sequence[str], progress: bool) -> AnnotationSet:
    if source.is_keywords:
        tracked_paths = track_progress(paths, len(paths), "Reading keywords", show=progress)
        return read_keywords(tracked_paths, source.keyword_root)
    if is_class_directories(source):
        raise FieldshotError(
            f"{source.path} is not a Camtrap DP package; give class directories as --support, "
            "without --labels"
        )
    return read_annotations(source) or read_results_table(Path(source.path))


def _create_pools(
    matches: Iterable[MatchedAnnotation[str]], skipped: SkipReport
) -> tuple[dict[str, _ClassPool], int]:
    """Return the candidates by outcome, and the number of photos that they are in."""
    groups: dict[str, dict[object, list[_Candidate]]] = defaultdict(dict)
    photo_count = 0
    for match in matches:
        annotation = match.annotation
        animals = [subject for subject in annotation.subjects if subject.is_animal]
        usable = [subject for subject in animals if subject.box and subject.outcome]
        if not usable and len({subject.outcome for subject in animals}) == 1:
            usable = [subject for subject in animals[:1] if subject.outcome]
        if not animals:
            skipped.add_record("empty, or only people or vehicles", annotation.path)
        elif is_video(match.key):
            skipped.add_record("a video cannot be an example", annotation.path)
        elif not usable:
            skipped.add_record("several species, and no box for each", annotation.path)
        else:
            photo_count += 1
            for subject in usable:
                key = annotation.event_id or match.key
                candidate = _Candidate(match, subject.box)
                groups[subject.outcome or ""].setdefault(key, []).append(candidate)
    pools = {}
    for outcome, groups_by_key in groups.items():
        items: list[tuple[Strata, list[_Candidate]]] = []
        for group in groups_by_key.values():
            step = -(-len(group) // _MAX_FRAMES_PER_EVENT)
            items.append(
                (compute_strata(group[0].match.annotation, group[0].match.key), group[::step])
            )
        pools[outcome] = _ClassPool(iter(interleave_strata(items)))
    return pools, photo_count


def _check_candidates(
    candidates: Sequence[_Candidate],
    embedder: Embedder,
    find: str,
    skipped: SkipReport,
    progress: bool,
) -> None:
    """Set the `confidence` of each candidate that is readable and has its source's date.

    A frame of an event also gets its detection's box. It is always searched, because an empty
    frame may be mistaken for a close-up.
    """
    detector = create_animal_detector(embedder.model, find)
    has_detector = embedder.model.bundle.manifest.detector is not None
    event_detector = create_animal_detector(embedder.model, "always") if has_detector else None
    for is_in_event, active_detector in ((False, detector), (True, event_detector)):
        items = [item for item in candidates if item.is_in_event == is_in_event]
        frames = (
            BatchFrame(
                create_frame(item.match.key),
                FramePlan(active_detector, 1, require_animal=True)
                if active_detector and not item.box
                else FramePlan(FixedBoxDetector(item.box), 1),
            )
            for item in items
        )
        extractor = FeatureExtractor(embedder, active_detector, hash_backgrounds=True)
        results = (
            result
            for batch in extractor.extract_batches(frames, [])
            for result in zip(
                batch.frames, batch.detections.split_frames(len(batch.frames)), strict=True
            )
        )
        tracked_items = track_progress(items, len(items), "Choosing examples", show=progress)
        for item, (frame, detections) in zip(tracked_items, results, strict=True):
            annotation, time = item.match.annotation, frame.media.time
            timestamp = parse_timestamp(time) if time and item.match.needs_date_check else None
            if frame.error:
                skipped.add_record("the photo cannot be read", f"{annotation.path}: {frame.error}")
            elif is_other_date(annotation.time, timestamp):
                skipped.add_record(OTHER_DATE_REASON, annotation.path)
            elif is_in_event:
                item.box = detections.get_box(0)
                item.confidence = float(detections.confidence[0]) if item.box else 0.0
            else:
                item.confidence = float(detections.confidence[0])


def _create_photo(outcome: str, candidate: _Candidate, directory: PathLike) -> SupportPhoto:
    label = None if outcome == PLACEHOLDERS["unknown"] else outcome
    path = candidate.match.key
    name = f"{label or NEGATIVE_DIRECTORY}/{Path(os.path.relpath(path, directory)).as_posix()}"
    return SupportPhoto(
        label, name, create_frame(path), get_portable_signature(path), candidate.box
    )
