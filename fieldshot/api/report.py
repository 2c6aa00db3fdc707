"""Writes the HTML report of a project or a results file."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from fieldshot.export.loading import resolve_model
from fieldshot.importers.sources import Labels
from fieldshot.importers.support import apply_labels
from fieldshot.outputs.report.gallery import SupportIndex, build_gallery, select_gallery_rows
from fieldshot.outputs.report.page import render_page
from fieldshot.outputs.report.reader import read_project, read_results
from fieldshot.project.examples import extract_support_file, list_labelled_photos
from fieldshot.runtime.base.defaults import EVENT_MINUTES, REPORT_PHOTO_COUNT
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import PathLike, write_file_atomically
from fieldshot.runtime.stages.embedding import Embedder
from fieldshot.runtime.support.listing import SupportListing, SupportPhoto, list_support
from fieldshot.store.connection import is_store_file, open_project
from fieldshot.store.database import Store
from fieldshot.store.labels import apply_class_renames, list_labelled_classes

logger = logging.getLogger(__name__)

# Each of these examples has to be embedded for the report.
_MAX_LABELLED_EXAMPLES_PER_CLASS = 5


def write_report(
    results: PathLike,
    out: PathLike | None = None,
    *,
    support: PathLike | None = None,
    labels: Labels | None = None,
    model: PathLike | None = None,
    device: str = "auto",
    photos: int = REPORT_PHOTO_COUNT,
    interval: float = EVENT_MINUTES,
    cache: bool = True,
    progress: bool = False,
    overwrite: bool = False,
) -> Path:
    """Write a self-contained HTML report, and return its path.

    Args:
        results: a project or a results file.
        out: the report's path. The default is `results` with the suffix .html.
        support, model: used to find each row's nearest support photos. The defaults are the run's.
        labels: as for `Classifier`.
        photos: the maximum number of rows that are shown with images.
        interval: the minutes without a species that end its event.
    """
    results = Path(results)
    out = results.with_suffix(".html") if out is None else Path(out)
    if labels is not None and support is None:
        raise FieldshotError("--labels needs --support, the directory of the labelled photos")
    if out.resolve() == results.resolve():
        raise FieldshotError(f"the report would replace {results}; choose another --out")
    with write_file_atomically(out, overwrite=overwrite) as stream, ExitStack() as stack:
        store = None
        if is_store_file(results):
            store = stack.enter_context(open_project(results, write=False))
            run = read_project(store)
            run.input_paths["support"] = str(stack.enter_context(extract_support_file(store)))
        else:
            run = read_results(results)
        row_indices = select_gallery_rows(run.rows, photos)
        support_index = None
        run_support = run.input_paths.get("support")
        examples: Sequence[SupportPhoto] = ()
        if row_indices and support:
            source = apply_labels(
                support, labels, model=model, device=device, cache=cache, progress=progress
            )
            examples = list_support(source).photos
        elif row_indices and run_support and Path(run_support).exists():
            detections = run.input_paths.get("support_detections")
            examples = list_support(run_support, detections=detections).photos
        if store and row_indices:
            examples = _add_project_examples(store, examples)
        if row_indices and not examples:
            logger.warning("no support photos are shown beside the results; add --support")
        elif row_indices:
            listing = SupportListing(tuple(examples))
            model = model or run.input_paths.get("model")
            embedder = Embedder.create(resolve_model(model, device), cache=cache)
            support_index = SupportIndex(listing, embedder, run.find_mode, progress)
        gallery = build_gallery(run, row_indices, support_index, progress)
        stream.write(render_page(results.name, run.rows, gallery, interval).encode())
    return out


def _add_project_examples(store: Store, support: Sequence[SupportPhoto]) -> list[SupportPhoto]:
    """Return the `support` photos by their current names, and labelled photos of other classes."""
    positives = [photo for photo in support if photo.label is not None]
    names = apply_class_renames(store, (photo.label or "" for photo in positives))
    examples = [replace(photo, label=name) for photo, name in zip(positives, names, strict=True)]
    if set(list_labelled_classes(store)) <= set(names):
        return examples
    added_counts = Counter[str]()
    # The gallery itself reports photos that cannot be reached.
    with suppress(FieldshotError):
        for photo in list_labelled_photos(store, one_per_burst=True):
            if photo.label is not None and photo.label not in names:
                added_counts[photo.label] += 1
                if added_counts[photo.label] <= _MAX_LABELLED_EXAMPLES_PER_CLASS:
                    examples.append(photo)
    return examples
