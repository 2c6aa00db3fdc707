"""The `enroll` command, which saves and validates a support set."""

import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fieldshot.commands import options
from fieldshot.runtime.base.text import escape_unprintable
from fieldshot.runtime.taxonomy.keys import compute_key

if TYPE_CHECKING:
    from fieldshot.runtime.support.class_names import NameMatch
    from fieldshot.runtime.support.validation import Review

logger = logging.getLogger(__name__)

_MAX_SECTION_LINES = 40


@click.command("enroll")
@options.support
@options.labels
@click.option("--out", type=options.PATH, required=True, help="The support file to write.")
@click.option(
    "--add",
    type=options.PATH,
    multiple=True,
    help="More class directories, a support file, or a project's labels. May be repeated.",
)
@click.option(
    "--remove", multiple=True, metavar="NAME", help="A class, or CLASS/PHOTO. May be repeated."
)
@options.other
@click.option("--detections", type=options.PATH, help="A MegaDetector file to crop the photos by.")
@options.min_detection
@options.find
@options.model
@options.device
@options.effort
@click.option("--json", "as_json", is_flag=True, help="Print the review as JSON.")
@options.overwrite
@options.no_cache
def enroll_support(out: Path, as_json: bool, no_cache: bool, **kwargs: Any) -> None:
    """Save a support set as one file that works without the photos, and estimate its accuracy.

    To change a saved set, pass it as --support, with --add or --remove.
    """
    from fieldshot.api import enrollment
    from fieldshot.runtime.support.class_names import NameMatch

    counts = enrollment.enroll(out=out, cache=not no_cache, progress=True, **kwargs)
    logger.info("Enrolled %d photos of %d classes in %s", sum(counts.values()), len(counts), out)
    review = counts.review()
    name_matches = list(map(NameMatch.from_label, counts))
    if as_json:
        print(json.dumps({**asdict(review), "names": list(map(asdict, name_matches))}))
    else:
        lines = [*_format_review(review), *_format_name_matches(name_matches)]
        print("\n".join(map(escape_unprintable, lines)))


def _format_review(review: "Review") -> Iterator[str]:
    if len(review.classes) == 1:
        yield "With one class, accuracy cannot be estimated. Photos of look-alikes as --other help."
    elif review.accuracy is None or review.accuracy_interval is None:
        yield "Accuracy cannot be estimated until some class has two different photos or bursts."
    else:
        lower_bound, upper_bound = review.accuracy_interval
        yield (
            f"Expected accuracy on photos like these: {review.accuracy:.0%} "
            f"(95% confidence interval: {lower_bound:.0%} to {upper_bound:.0%})"
        )
        if count := sum(entry.accuracy is None for entry in review.classes):
            yield f"That leaves out {count} class(es), marked ?, with only one photo or burst."
        class_lines = []
        for entry in sorted(review.classes, key=lambda entry: entry.accuracy or 0):
            accuracy = "?" if entry.accuracy is None else f"{entry.accuracy:.0%}"
            class_lines.append(f"{accuracy:>4}  {entry.label} ({entry.photos})")
        yield from _format_section("By class, the weakest first:", class_lines)
    pairs = [f"{first} and {second}: {count} photo(s)" for first, second, count in review.confused]
    yield from _format_section("Confused with each other:", pairs)
    mislabelled = [f"{name} looks like {label}" for name, label in review.mislabelled]
    yield from _format_section("Check these labels:", mislabelled)
    yield from _format_section(
        "No animal was found in these, so they add little:", review.no_animal
    )
    duplicates = [f"{name} and {original}" for name, original in review.duplicates]
    yield from _format_section("Near-copies, which add little:", duplicates)
    yield from _format_section("One more photo would help most for:", review.add_to)
    if review.best_would_help:
        yield from ("", "Many photos will be doubtful, so `--effort best` is likely to help.")


def _format_name_matches(name_matches: Sequence["NameMatch"]) -> Iterator[str]:
    matched_lines: list[str] = []
    unmatched_lines: list[str] = []
    # Names with a suggestion come first, so that a truncated section still shows them.
    for match in sorted(name_matches, key=lambda match: match.suggestion is None):
        line = f"{match.label}: {match.describe_match() or 'no match'}"
        if match.common_name and compute_key(match.common_name) != compute_key(match.label):
            line += f" ({match.common_name})"
        (matched_lines if match.scientific_name else unmatched_lines).append(line)
    yield from _format_section("Matched in the species table:", matched_lines)
    yield from _format_section("These classes work, but get no scientific name:", unmatched_lines)


def _format_section(title: str, lines: Sequence[str]) -> Iterator[str]:
    if lines:
        yield from ("", title, *(f"  {line}" for line in lines[:_MAX_SECTION_LINES]))
    if len(lines) > _MAX_SECTION_LINES:
        yield f"  and {len(lines) - _MAX_SECTION_LINES} more; --json lists all"
