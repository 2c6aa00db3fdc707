"""The `classify` command, which classifies photos into a results file or a project."""

import logging
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from fieldshot.commands import options
from fieldshot.runtime.base.defaults import FORMATS, TILE_MODES

if TYPE_CHECKING:
    from fieldshot.api.jobs import Summary
    from fieldshot.importers.sources import LabelSource

logger = logging.getLogger(__name__)

_MAX_LISTED_CLASSES = 50

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class _ClassifyArguments:
    """The parsed options of the command, other than the queries."""

    support: Path | None
    labels: "LabelSource | None"
    project: Path | None
    station: str | None
    model: Path | None
    device: str
    effort: str
    other: tuple[Path, ...] | None
    meanings: Path | None
    top_k: int
    min_known: float
    joint: bool
    find: str
    tile: str
    each_animal: bool
    detections: Path | None
    min_detection: float
    support_detections: Path | None
    video: bool
    fps: float
    smooth: float
    format: str | None
    gps: bool
    out: Path | None
    resume: bool
    overwrite: bool
    copy_to: Path | None
    link_to: Path | None
    ray: str | None
    no_cache: bool


@click.command("classify")
@click.option(
    "--support",
    type=options.PATH,
    help="A directory with one subdirectory of photos per class, or a file from `enroll`.",
)
@options.labels
@click.option(
    "--query",
    "queries",
    type=options.PATH,
    multiple=True,
    help="A photo, a video, or a directory to search recursively. May be repeated.",
)
@click.argument("extra_queries", nargs=-1, type=options.PATH, metavar="[PATH]...")
@click.option(
    "--project",
    type=options.PATH,
    metavar="FILE",
    help="Create or update this project. It remembers --support and the settings.",
)
@click.option("--station", metavar="NAME", help="In a project, the station of all these queries.")
@options.model
@options.device
@options.effort
@options.other
@options.meanings
@options.top_k
@options.min_known
@click.option("--joint", is_flag=True, help="Classify the queries together (transductively).")
@options.find
@click.option(
    "--tile",
    type=click.Choice(TILE_MODES),
    default="auto",
    help="When to search a frame in magnified tiles. auto does so where animals seem small.",
)
@options.each_animal
@click.option(
    "--detections", type=options.PATH, help="A MegaDetector file, to use instead of the detector."
)
@options.min_detection
@click.option("--support-detections", type=options.PATH, help="The same, for the support photos.")
@click.option(
    "--video/--no-video",
    default=False,
    show_default="only in a project",
    help="Also classify the videos in directories.",
)
@options.fps
@options.smooth
@click.option(
    "--format",
    type=click.Choice(FORMATS),
    help="[default: by the suffix of --out, .jsonl, .csv or .json; else table]",
)
@click.option("--gps", is_flag=True, help="Keep coordinates in rows and in copies.")
@click.option("--out", type=options.PATH, help="Write the results here, not to standard output.")
@click.option("--resume", is_flag=True, help="Continue the run for --out, and retry its failures.")
@options.overwrite
@click.option(
    "--copy-to", type=options.PATH, metavar="DIR", help="Copy photos into class directories."
)
@click.option(
    "--link-to", type=options.PATH, metavar="DIR", help="Link photos into class directories."
)
@click.option("--ray", metavar="ADDRESS|local", help="Distribute the work over this Ray cluster.")
@options.no_cache
def classify_photos(
    queries: tuple[Path, ...], extra_queries: tuple[Path, ...], **kwargs: Any
) -> None:
    """Predict the class of each query photo.

    With --project, the predictions go into a project, from which `results` writes events and
    tables. Further PATHs are queries too, so `--query *.jpg` works. The exit status is 0 on
    success, 1 if some photos were unreadable, and 2 if the job failed.
    """
    args = _ClassifyArguments(**kwargs)
    queries += extra_queries
    if args.format == "csv":
        options.configure_stdout_for_csv()
    if args.project:
        summary = _update_project(args.project, queries, args)
    else:
        summary = _run_job(queries, args)
    _log_summary(summary, args.out or args.project)
    if summary.unreadable:
        sys.exit(1)


def _run_job(queries: tuple[Path, ...], args: _ClassifyArguments) -> "Summary":
    """Classify `queries` without a project, writing to `args.out` or standard output."""
    if not args.support:
        raise click.UsageError(
            "Missing option '--support', a directory with one subdirectory of example photos per "
            "class. If you have no examples, `fieldshot review DIRECTORY` groups the photos in "
            "DIRECTORY for you to name."
        )
    if not queries:
        raise click.UsageError("Missing option '--query'.")
    if args.station:
        raise click.UsageError("--station needs --project.")
    from fieldshot.api.classifier import Classifier
    from fieldshot.api.jobs import list_example_paths, plan_job
    from fieldshot.runtime.options import InferenceOptions

    inference_options = InferenceOptions(
        top_k=args.top_k,
        min_known=args.min_known,
        joint=args.joint,
        find=args.find,
        tile=args.tile,
        each_animal=args.each_animal,
        gps=args.gps,
        min_detection=args.min_detection,
        video=args.video,
        fps=args.fps,
        smooth=args.smooth,
    )
    with plan_job(
        queries,
        args.out,
        inference_options,
        format=args.format,
        resume=args.resume,
        overwrite=args.overwrite,
        detections=args.detections,
        copy_to=args.copy_to,
        link_to=args.link_to,
        ray=args.ray,
        example_paths=list_example_paths(args.support, args.other),
    ) as job:
        classifier = Classifier(
            args.support,
            labels=args.labels,
            model=args.model,
            device=args.device,
            effort=args.effort,
            other=args.other,
            support_detections=args.support_detections,
            min_detection=args.min_detection,
            find=args.find,
            meanings=args.meanings,
            cache=not args.no_cache,
            progress=True,
        )
        summary = classifier.run(job)
    if job.format == "megadetector" and not job.detections and len(job.roots) == 1:
        logger.info("Its paths are relative to %s; open that directory in Timelapse.", *job.roots)
    if summary.untimed:
        logger.info("%d file(s) have no capture time.", summary.untimed)
    return summary


def _update_project(path: Path, queries: tuple[Path, ...], args: _ClassifyArguments) -> "Summary":
    """Add `queries` to the project at `path`, update its predictions, and write any outputs."""
    from fieldshot.api.jobs import list_example_paths
    from fieldshot.api.projects import Project
    from fieldshot.outputs.class_directories import plan_class_directories
    from fieldshot.runtime.base.files import check_writable

    for name in ("joint", "smooth"):
        if _is_explicit(name):
            raise click.UsageError(
                f"--{name} is not for projects, where a burst gets one prediction."
            )
    # The outputs are validated first, so that a mistake is reported before the model loads.
    if args.out:
        check_writable(args.out, overwrite=args.overwrite)
    example_paths = list_example_paths(args.support, args.other)
    plan_class_directories(args.copy_to, args.link_to, queries, example_paths)
    project = Project(path, progress=True)
    summary = project.classify(
        queries,
        support=args.support,
        labels=args.labels,
        other=args.other,
        support_detections=args.support_detections,
        meanings=args.meanings,
        model=args.model,
        device=args.device,
        detections=args.detections,
        station=args.station,
        ray=args.ray,
        cache=not args.no_cache,
        effort=_get_if_explicit("effort", args.effort),
        top_k=_get_if_explicit("top_k", args.top_k),
        min_known=_get_if_explicit("min_known", args.min_known),
        find=_get_if_explicit("find", args.find),
        tile=_get_if_explicit("tile", args.tile),
        each_animal=_get_if_explicit("each_animal", args.each_animal),
        gps=_get_if_explicit("gps", args.gps),
        min_detection=_get_if_explicit("min_detection", args.min_detection),
        video=_get_if_explicit("video", args.video),
        fps=_get_if_explicit("fps", args.fps),
    )
    if args.out or args.format:
        project.write(args.out, format=args.format, overwrite=args.overwrite, gps=args.gps)
    project.sort(copy_to=args.copy_to, link_to=args.link_to, gps=args.gps)
    return summary


def _is_explicit(name: str) -> bool:
    """Return whether the user passed the option whose parameter is `name`."""
    source = click.get_current_context().get_parameter_source(name)
    return source != click.core.ParameterSource.DEFAULT


def _get_if_explicit(name: str, value: _Value) -> _Value | None:
    """Return `value` if the user passed the option `name`, or None to keep the project's."""
    return value if _is_explicit(name) else None


def _log_summary(summary: "Summary", output_path: Path | None) -> None:
    from fieldshot.runtime.media.discovery import log_skipped_paths
    from fieldshot.runtime.support.class_names import NameMatch

    log_skipped_paths(summary.skipped)
    for label, count in list(summary.classes.items())[:_MAX_LISTED_CLASSES]:
        description = NameMatch.from_label(label).describe_match()
        logger.info("%7d  %s%s", count, label, description and f" ({description})")
    if len(summary.classes) > _MAX_LISTED_CLASSES:
        logger.info("         and %d more classes", len(summary.classes) - _MAX_LISTED_CLASSES)
    non_animal_counts = {
        "empty": summary.empty,
        "with people": summary.people,
        "with vehicles": summary.vehicles,
    }
    logger.info(
        "%d named, %d none of these, %s%d unreadable%s.",
        sum(summary.classes.values()),
        summary.none_of_these,
        "".join(f"{count} {text}, " for text, count in non_animal_counts.items() if count),
        summary.unreadable,
        f"; written to {output_path}" if output_path else "",
    )
