"""Saves a support set as one file."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from fieldshot.export.loading import resolve_model
from fieldshot.importers.sources import Labels
from fieldshot.importers.support import apply_labels
from fieldshot.project.examples import (
    extract_support_file,
    list_labelled_photos,
    list_retracted_photos,
)
from fieldshot.runtime.base.defaults import MIN_DETECTION
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import PathLike, check_writable
from fieldshot.runtime.media.inputs import Photos
from fieldshot.runtime.stages.embedding import Embedder
from fieldshot.runtime.support.heads import SupportHeads
from fieldshot.runtime.support.listing import SupportListing, SupportSource, list_support
from fieldshot.runtime.support.merging import deduplicate_support
from fieldshot.runtime.support.saving import save_support
from fieldshot.runtime.support.validation import Review
from fieldshot.store.connection import is_store_file, open_project
from fieldshot.store.labels import apply_class_renames


class Enrollment(dict[str, int]):
    """The number of photos of each label in a new support file."""

    def __init__(self, heads: SupportHeads) -> None:
        super().__init__(heads.support.photo_counts)
        self._heads = heads

    def review(self) -> Review:
        """Return the support set's estimated accuracy, and advice on how to improve it."""
        return self._heads.validate_examples()


def enroll(
    support: SupportSource,
    out: PathLike,
    *,
    labels: Labels | None = None,
    add: SupportSource | list[SupportSource] | tuple[SupportSource, ...] | None = None,
    remove: Sequence[str] = (),
    other: Photos | None = None,
    detections: PathLike | None = None,
    min_detection: float = MIN_DETECTION,
    find: str = "auto",
    model: PathLike | None = None,
    device: str = "auto",
    effort: str = "normal",
    cache: bool = True,
    progress: bool = False,
    overwrite: bool = False,
) -> Enrollment:
    """Save a support set to `out`, as one file that works without the original photos.

    Args:
        support: as for `Classifier`, or a project, for its support set and its labelled animals.
        labels: as for `Classifier`.
        add: more classes and photos, in any form that `Classifier` takes, or a project, for its
            labelled animals. A list gives several. An example that `support` already has is
            not repeated, and it takes the added label.
        remove: labels, or names of photos such as "Sandhill Crane/IMG_1.JPG".
        other: negative examples: photos of none of the classes.
        detections: a MegaDetector file, whose boxes the photos are cropped to.
        min_detection, find: as for `Classifier`.
        effort: the effort to store embeddings for. With the other effort, the photos are embedded
            again when the file is loaded.

    Returns:
        The number of photos of each label.
    """
    out = Path(out)
    additions = []
    if add is not None:
        additions = list(add) if isinstance(add, list | tuple) else [add]
    project_paths = list(filter(None, map(_get_project_path, (support, *additions))))
    if any(path.resolve() == out.resolve() for path in project_paths):
        raise FieldshotError(f"{out} is the project itself; choose another --out")
    if labels is not None:
        check_writable(out, overwrite=overwrite)
    examples = apply_labels(
        support,
        labels,
        model=model,
        device=device,
        effort=effort,
        find=find,
        cache=cache,
        progress=progress,
    )
    with ExitStack() as stack:
        listing = list_support(
            examples if labels else _resolve_source(support, stack),
            add=[_resolve_source(source, None) for source in additions],
            remove=remove,
            other=other,
            detections=detections,
            min_detection=min_detection,
        )
        check_writable(out, overwrite=overwrite)
        embedder = Embedder.create(resolve_model(model, device, effort), cache=cache)
        if additions or project_paths:
            retracted = []
            for project_path in project_paths:
                with open_project(project_path, write=False) as store:
                    retracted += list_retracted_photos(store, listing.photos)
            listing = stack.enter_context(
                deduplicate_support(
                    listing, embedder, retracted=retracted, find=find, progress=progress
                )
            )
        return Enrollment(save_support(listing, embedder, out, find=find, progress=progress))


def _get_project_path(source: SupportSource) -> Path | None:
    """Return the path of `source` if it is a project, and otherwise None."""
    if isinstance(source, Mapping) or not is_store_file(Path(source)):
        return None
    return Path(source)


def _resolve_source(
    source: SupportSource, stack: ExitStack | None
) -> SupportSource | SupportListing:
    """Return a listing of its labelled animals if `source` is a project, and otherwise `source`.

    Args:
        stack: if given, the listing also has the project's support set, whose extracted file lasts
            until `stack` is closed.
    """
    project_path = _get_project_path(source)
    if project_path is None:
        return source
    with open_project(project_path, write=False) as store:
        support_path = stack.enter_context(extract_support_file(store)) if stack else None
        photos = list_support(support_path).photos if support_path and support_path.exists() else ()
        labels = list(dict.fromkeys(photo.label for photo in photos if photo.label is not None))
        current_labels: dict[str | None, str] = dict(
            zip(labels, apply_class_renames(store, labels), strict=True)
        )
        renamed_photos = [replace(photo, label=current_labels.get(photo.label)) for photo in photos]
        return SupportListing((*renamed_photos, *list_labelled_photos(store)))
