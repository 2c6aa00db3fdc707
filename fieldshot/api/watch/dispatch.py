"""Filtering visits, and dispatching each to the snapshot store, the hook and the project."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from fieldshot.api.watch.hook import VisitAction, VisitHook
from fieldshot.api.watch.project_sink import ProjectSink, is_labelled
from fieldshot.api.watch.snapshot_store import SnapshotStore
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.text import normalize_name
from fieldshot.runtime.stream.inference import StreamResult
from fieldshot.runtime.stream.visits import Visit, VisitTracker
from fieldshot.runtime.types import PLACEHOLDERS

_MAX_LABELS_IN_MESSAGE = 20


@dataclass(frozen=True)
class VisitOptions:
    """The arguments of `Classifier.visits`, with `only` resolved to `outcomes`."""

    outcomes: frozenset[str]
    cooldown: float
    save: Path | None
    max_disk: float | None
    run: VisitAction | None
    project: Path | None

    def __post_init__(self) -> None:
        if not self.cooldown >= 0:
            raise FieldshotError(f"cooldown must be at least 0 seconds, not {self.cooldown}")
        if self.max_disk is not None and not self.max_disk > 0:
            raise FieldshotError(f"max_disk must be above 0 MB, not {self.max_disk}")
        if self.max_disk is not None and not self.snapshot_directory:
            raise FieldshotError("--max-disk needs --save or --project")

    @property
    def snapshot_directory(self) -> Path | None:
        """`save`, or else a directory beside the project, whose review needs the snapshots."""
        return self.save or (self.project and self.project.with_name(f"{self.project.stem}-visits"))


def resolve_outcomes(only: str | Sequence[str], labels: Sequence[str]) -> frozenset[str]:
    """Return the labels and placeholders whose visits are reported.

    Args:
        only: class names, unknown, person or vehicle. If it is empty, every animal is reported:
            for privacy, people are reported and their snapshots saved only on request.
        labels: the support set's classes.
    """
    if not only:
        return frozenset([*labels, PLACEHOLDERS["unknown"]])
    outcome_by_key: dict[str, str] = {
        status: PLACEHOLDERS[status] for status in ("unknown", "person", "vehicle")
    }
    outcome_by_key |= {normalize_name(label): label for label in labels}
    names = [only] if isinstance(only, str) else only
    for name in names:
        if normalize_name(name) not in outcome_by_key:
            choices = list(labels[:_MAX_LABELS_IN_MESSAGE])
            if len(labels) > _MAX_LABELS_IN_MESSAGE:
                choices.append("...")
            raise FieldshotError(
                f"{name!r} is not a class; each --only takes one of {', '.join(choices)}, "
                "unknown, person or vehicle"
            )
    return frozenset(
        name if name in labels else outcome_by_key[normalize_name(name)] for name in names
    )


def report_visits(
    results: Iterable[StreamResult],
    options: VisitOptions,
    open_sink: Callable[[Path], AbstractContextManager[ProjectSink]],
) -> Iterator[Visit]:
    """Yield each visit when it is over, after saving it as `options` asks.

    Visits in progress are finished and saved when `results` ends or raises, and when the
    generator is closed.

    Args:
        open_sink: opens the project at `options.project`. It is not called without one.
    """
    with ExitStack() as stack:
        hook = sink = snapshots = None
        if options.run is not None:
            hook = stack.enter_context(closing(VisitHook(options.run)))
        if options.project:
            sink = stack.enter_context(open_sink(options.project))
        if options.snapshot_directory:
            is_protected = partial(is_labelled, options.project)
            snapshots = SnapshotStore(options.snapshot_directory, options.max_disk, is_protected)
        if snapshots and sink:
            # After a power cut, the latest snapshots may not be in the project yet.
            sink.submit_snapshots(snapshots.list_snapshots())

        def dispatch_visits(visits: Iterable[Visit]) -> list[Visit]:
            """Handle visits that have just started or ended, and return those that have ended."""
            finished_visits = []
            for visit in visits:
                if visit.outcome not in options.outcomes:
                    continue
                if snapshots:
                    visit = replace(visit, path=snapshots.save_snapshot(visit))
                if visit.is_over:
                    finished_visits.append(visit)
                    if sink and visit.path:
                        sink.submit_snapshots([Path(visit.path)], visit)
                elif hook:
                    hook.submit_visit(visit)
            return finished_visits

        tracker = VisitTracker(options.cooldown)
        try:
            for result in results:
                yield from dispatch_visits(tracker.update(result))
        except GeneratorExit:
            dispatch_visits(tracker.finish())
            raise
        except BaseException:
            yield from dispatch_visits(tracker.finish())
            raise
        yield from dispatch_visits(tracker.finish())
