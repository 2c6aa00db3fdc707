"""Classifying files and directories into a results file, or onto standard output."""

import logging
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from fieldshot.api.labels import ClassNameResolver, back_up_edited_file, import_corrections
from fieldshot.cluster.connection import import_ray
from fieldshot.outputs.class_directories import ClassDirectoryWriter, plan_class_directories
from fieldshot.outputs.formats import (
    OutputLayout,
    format_predictions,
    format_stored_predictions,
    resolve_format,
)
from fieldshot.outputs.spreadsheet import PROJECT_COLUMNS
from fieldshot.project.job import Job
from fieldshot.project.runner import (
    check_results_path,
    classify_files,
    open_job_cluster,
    open_journal,
    publish_results,
    run_with_journal,
)
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import PathLike, find_common_directories
from fieldshot.runtime.base.progress import print_above_progress_bar, track_progress
from fieldshot.runtime.detection.megadetector import read_megadetector
from fieldshot.runtime.media.discovery import SkippedPaths, list_queries
from fieldshot.runtime.media.formats.names import is_video
from fieldshot.runtime.media.inputs import create_frame
from fieldshot.runtime.options import InferenceOptions
from fieldshot.runtime.pipeline import InferencePipeline
from fieldshot.runtime.types import Prediction
from fieldshot.store.connection import acquire_run_lock
from fieldshot.store.database import Store
from fieldshot.store.media.files import count_untimed_media
from fieldshot.store.predictions import read_predictions
from fieldshot.store.queries.summaries import Outcome, count_outcomes, has_verified_rows

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Summary:
    """The counts of a run's rows, and the files that got no row."""

    classes: dict[str, int]  # the commonest first
    none_of_these: int
    no_animal: int  # the sum of `empty`, `people` and `vehicles`
    unreadable: int
    empty: int
    people: int
    vehicles: int
    untimed: int = 0  # the files that were read, and have no capture time
    # Paths, by the reason: video, raw, other, hidden or link.
    skipped: SkippedPaths = field(default_factory=dict)


@contextmanager
def plan_job(
    queries: Sequence[PathLike],
    out: PathLike | None,
    options: InferenceOptions,
    *,
    format: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    detections: PathLike | None = None,
    copy_to: PathLike | None = None,
    link_to: PathLike | None = None,
    example_paths: Iterable[PathLike] = (),
    ray: str | None = None,
) -> Iterator[Job]:
    """Validate the arguments of `Classifier.write`, list the files, and yield the job.

    It needs no model, so that a mistake is reported before one is loaded. No other run can
    start on `out` during the block.

    Args:
        example_paths: the support set's files and directories, which must not be sorted into.
    """
    out = None if out is None else Path(out)
    format = resolve_format(format, out)
    if resume and not out:
        raise FieldshotError("--resume needs --out")
    if ray:
        import_ray()
    listing = list_queries(queries, video=options.video)
    if skipped_clips := listing.skipped.get("video"):
        # The summary says so too, but it may be hours away.
        logger.warning("skipping %d video(s); --video includes them", len(skipped_clips))
    class_directories = plan_class_directories(copy_to, link_to, queries, example_paths)
    with acquire_run_lock(out) if out else nullcontext():
        if out:
            check_results_path(out, resume, overwrite)
        detections_file = None
        if detections:
            detections_file = read_megadetector(detections, listing.paths, options.min_detection)
        yield Job(
            paths=listing.paths,
            skipped=listing.skipped,
            roots=find_common_directories(map(Path, list_query_directories(queries))),
            options=options,
            detections=detections_file,
            format=format,
            out=out,
            resume=resume,
            overwrite=overwrite,
            class_directories=class_directories,
            ray=ray,
        )


def normalize_queries(queries: PathLike | Sequence[PathLike]) -> Sequence[PathLike]:
    """Return `queries` as a sequence, also if it is a single path."""
    return [queries] if isinstance(queries, str | os.PathLike) else queries


def list_example_paths(*sources: object) -> list[PathLike]:
    """Return the paths in `sources`, such as `support` and `other`, which may also be lists."""
    items = (
        item
        for source in sources
        for item in (source if isinstance(source, list | tuple) else [source])
    )
    return [item for item in items if isinstance(item, str | os.PathLike)]


def list_query_directories(queries: Iterable[PathLike]) -> list[str]:
    """Return the distinct absolute directories of `queries`. A file stands for its parent."""
    paths = map(os.path.abspath, queries)
    directories = (path if os.path.isdir(path) else os.path.dirname(path) for path in paths)
    return list(dict.fromkeys(directories))


def run_job(
    job: Job, pipeline: InferencePipeline, origin: Mapping[str, str], progress: bool
) -> Summary:
    """Classify the job's files, and write the results to `job.out` or to standard output.

    Args:
        origin: the paths of the support set and the model, which `report` reads later.
        progress: whether to show a progress bar.
    """
    pipeline = replace(pipeline, options=job.options, detection_file=job.detections)
    has_frames = any(map(is_video, job.paths))
    layout = OutputLayout(
        labels=pipeline.labels,
        paths=job.paths,
        roots=job.roots,
        rank_count=min(job.options.top_k, len(pipeline.labels)),
        has_frames=has_frames,
        has_parts=has_frames or job.options.each_animal or bool(job.detections),
        gps=job.options.gps,
        detections=job.detections,
    )
    if job.out is None:
        return _print_predictions(job, pipeline, layout, progress)
    with open_journal(job.out, job.overwrite) as store:
        store.set_metadata(labels=pipeline.labels)
        # Once while the rows' paths still lead to their photos, and once for edits during the run.
        import_corrections(store, job.out)
        run_with_journal(store, pipeline, job, origin, progress)
        if import_report := import_corrections(store, job.out):
            back_up_edited_file(job.out, import_report)
        if has_verified_rows(store):
            labels = ClassNameResolver(store).class_names
            layout = replace(layout, labels=labels, extra_columns=PROJECT_COLUMNS[:1])
        publish_results(store, format_stored_predictions(store, job.format, layout), job.out)
        write_class_directories(store, job.class_directories, job.roots, gps=job.options.gps)
        return summarize_store(store, job.skipped)


def summarize_store(store: Store, skipped: SkippedPaths) -> Summary:
    """Return the summary of all the rows in `store`, with the run's `skipped` paths."""
    return _build_summary(count_outcomes(store), count_untimed_media(store), skipped)


def write_class_directories(
    store: Store,
    class_directories: Iterable[tuple[Path, bool]],
    roots: Sequence[Path],
    *,
    gps: bool = False,
) -> None:
    """Sort the stored files by class.

    Args:
        class_directories: each output directory, and whether it gets links and not copies.
        roots: the directories that the files' paths are made relative to.
        gps: whether copies keep their GPS tags.
    """
    for directory, link in class_directories:
        labels = ClassNameResolver(store).class_names
        with ClassDirectoryWriter(directory, roots, labels, link=link, gps=gps) as writer:
            rows = read_predictions(store, absolute_paths=True, include_displaced=False)
            for _, file_rows in groupby(rows, attrgetter("path")):
                writer.add_file(list(file_rows))


def _print_predictions(
    job: Job, pipeline: InferencePipeline, layout: OutputLayout, progress: bool
) -> Summary:
    """Run the job without a journal, printing each row as soon as it is ready."""
    counts, untimed_count, output = Counter[Outcome](), 0, sys.stdout
    with ExitStack() as stack:
        writers = [
            stack.enter_context(
                ClassDirectoryWriter(
                    directory, job.roots, pipeline.labels, link=link, gps=job.options.gps
                )
            )
            for directory, link in job.class_directories
        ]
        cluster = stack.enter_context(open_job_cluster(pipeline, job, len(job.paths)))

        def iter_predictions() -> Iterator[Prediction]:
            nonlocal untimed_count
            files = classify_files(pipeline, map(create_frame, job.paths), cluster)
            for rows in track_progress(files, len(job.paths), "Classifying", show=progress):
                counts.update(Outcome(row.status, row.label) for row in rows)
                if rows[0].status != "error" and not rows[0].time:
                    untimed_count += 1
                yield from rows
                for writer in writers:
                    writer.add_file(rows)

        for line in format_predictions(iter_predictions(), job.format, layout):
            print_above_progress_bar(line, output)
    return _build_summary(counts, untimed_count, job.skipped)


def _build_summary(counts: Counter[Outcome], untimed_count: int, skipped: SkippedPaths) -> Summary:
    by_status = Counter({status: count for (status, label), count in counts.items() if not label})
    return Summary(
        classes={label: count for (_, label), count in counts.most_common() if label is not None},
        none_of_these=by_status["unknown"],
        no_animal=by_status["empty"] + by_status["person"] + by_status["vehicle"],
        unreadable=by_status["error"],
        empty=by_status["empty"],
        people=by_status["person"],
        vehicles=by_status["vehicle"],
        untimed=untimed_count,
        skipped=skipped,
    )
