"""Loading what a project needs for inference: its model, its support set and its options."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fieldshot.export.loading import resolve_model
from fieldshot.project.bursts import regroup_bursts
from fieldshot.project.examples import CrossEmbedder, extract_support_file
from fieldshot.project.positions import add_positions
from fieldshot.project.rescoring import ProjectScorer, get_space_id
from fieldshot.project.stations.card_guard import check_station_conflicts
from fieldshot.project.update import IngestRequest, IngestResult, ProgressTracker, ingest_files
from fieldshot.runtime.base.files import PathLike
from fieldshot.runtime.heads.names.overrides import NameOverrides, read_name_overrides
from fieldshot.runtime.models.model import ModelBundle
from fieldshot.runtime.options import InferenceOptions
from fieldshot.runtime.pipeline import InferencePipeline, create_pipeline
from fieldshot.runtime.stages.embedding import Embedder
from fieldshot.runtime.support.listing import SupportListing, list_support
from fieldshot.runtime.support.saving import save_support
from fieldshot.store.connection import open_project
from fieldshot.store.database import Store
from fieldshot.store.support import save_support_file


@dataclass(frozen=True)
class ProjectContext:
    """A project's loaded model, support set and options. It holds no connection to the store."""

    pipeline: InferencePipeline
    embedder: Embedder  # for labelled examples, which unlike the pipeline's queries are cached
    name_overrides: Mapping[str, str]
    cross_embedder: CrossEmbedder

    def create_scorer(self, store: Store) -> ProjectScorer:
        """Return a scorer for the labels that `store` has now."""
        pipeline = self.pipeline
        return ProjectScorer(
            store,
            pipeline.model,
            pipeline.heads,
            self.name_overrides,
            pipeline.options,
            self.cross_embedder,
        )

    def update_project(
        self, store: Store, request: IngestRequest, track_paths: ProgressTracker
    ) -> list[str]:
        """Ingest the request's files, and bring the bursts and all predictions up to date.

        Returns:
            The files that have predictions, and cannot be read now.

        Raises:
            FieldshotError: the station of some files is ambiguous.
        """
        result = IngestResult([], [])
        if self.pipeline.options.gps:
            add_positions(store)
        if request.paths:
            result = ingest_files(
                store,
                request,
                self.pipeline,
                self.create_scorer(store).score_pending_bursts,
                track_paths,
            )
        regroup_bursts(store)
        # A new scorer, as new photos inform the heads, and labelled ones may have new embeddings.
        self.create_scorer(store).update_predictions()
        if request.paths:
            store.set_metadata(finished=True)
        check_station_conflicts(result.station_conflicts)
        return result.lost_paths


def resolve_project_options(
    path: Path, overrides: Mapping[str, Any], *, must_exist: bool = False
) -> InferenceOptions:
    """Return the options of the project's last run, updated by the `overrides` that are not None.

    Args:
        must_exist: whether a missing project is an error, and not a reason to use the defaults.
    """
    stored: dict[str, Any] = {"video": True}
    if must_exist or path.exists():
        with open_project(path) as store:
            stored = store.get_metadata("options", {})
            stored["video"] = store.get_metadata("clips", True)
    given = {name: value for name, value in overrides.items() if value is not None}
    return InferenceOptions(**(stored | given))


@contextmanager
def open_project_context(
    store: Store,
    options: InferenceOptions,
    listing: SupportListing | None = None,
    *,
    model: PathLike | None = None,
    device: str = "auto",
    effort: str | None = None,
    meanings: NameOverrides = None,
    cache: bool = True,
    progress: bool = False,
    loaded_model: ModelBundle | None = None,
) -> Iterator[ProjectContext]:
    """Load a project's model and support set.

    `options`, and whichever of `listing`, `model`, `effort` and `meanings` are given, replace
    those that the project had, for later runs too.

    Args:
        listing: the support set.
        loaded_model: `model`, if it is in memory already.
    """
    model_path: str | None
    if model:
        model_path = os.path.abspath(model)
    else:
        model_path = None if loaded_model else store.get_metadata("model")
    effort = effort or store.get_metadata("effort", "normal")
    embedder = Embedder.create(
        loaded_model or resolve_model(model_path, device, effort), cache=cache
    )
    with extract_support_file(store) as support_path:
        space_id = get_space_id(embedder.model)
        signature = listing and _compute_support_signature(listing, options.find, space_id)
        if listing and (signature is None or signature != store.get_metadata("support_stamp")):
            heads = save_support(
                listing, embedder, support_path, find=options.find, progress=progress
            )
            with store.transaction():
                save_support_file(store, support_path, heads.support.digest)
                store.set_metadata(support_stamp=signature)
        # From the file in either case, so that a run without --support predicts the same.
        stored_listing = list_support(support_path) if support_path.exists() else None
        pipeline = create_pipeline(
            embedder.model,
            stored_listing,
            options,
            cache=cache,
            for_project=True,
            progress=progress,
        )
        overrides = store.get_metadata("meanings", {})
        if meanings is not None:
            overrides = read_name_overrides(meanings, pipeline.labels)
        store.set_metadata(
            model=model_path,
            effort=effort,
            meanings=overrides,
            options=vars(options),
            # Separately, as the options of earlier releases exclude clips without being asked to.
            clips=options.video,
        )
        yield ProjectContext(pipeline, embedder, overrides, CrossEmbedder(embedder))


def _compute_support_signature(listing: SupportListing, find: str, space_id: str) -> str | None:
    """Return a digest that changes when the support photos do, or None if some are in memory."""
    if not all(photo.stat_signature for photo in listing.photos):
        return None
    photos = [
        (photo.label, photo.name, photo.stat_signature, photo.box) for photo in listing.photos
    ]
    return hashlib.sha256(ascii([photos, find, space_id]).encode()).hexdigest()
