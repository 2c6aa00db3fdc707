"""A run with `--out`. Its journal is a store in which each file is classified by itself."""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Any

from fieldshot.cluster.driver import Cluster, open_cluster
from fieldshot.project.job import Job
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import check_writable, hash_file, write_file_atomically
from fieldshot.runtime.base.progress import track_progress
from fieldshot.runtime.media.frame import Frame
from fieldshot.runtime.models.migrations import build_model_identity
from fieldshot.runtime.options import InferenceOptions
from fieldshot.runtime.pipeline import InferencePipeline
from fieldshot.runtime.types import Prediction
from fieldshot.store.connection import DamagedStoreError, get_journal_path, open_store
from fieldshot.store.database import Store
from fieldshot.store.inference_configs import add_journal_config, get_latest_config_id
from fieldshot.store.media.identity import FingerprintCache
from fieldshot.store.media.index import MediaIndex
from fieldshot.store.predictions import save_file_predictions

logger = logging.getLogger(__name__)


@contextmanager
def open_job_cluster(
    pipeline: InferencePipeline, job: Job, file_count: int
) -> Iterator[Cluster | None]:
    """Yield the job's Ray cluster, or None if it has none or `file_count` is 0."""
    if not (job.ray and file_count):
        yield None
        return
    with open_cluster(job.ray, pipeline, file_count) as cluster:
        yield cluster


def classify_files(
    pipeline: InferencePipeline, frames: Iterable[Frame], cluster: Cluster | None
) -> Iterator[list[Prediction]]:
    """Yield the predictions of each file in `frames`, computed on `cluster` or in this process."""
    if cluster is None:
        rows = pipeline.predict_frames(frames)
    elif pipeline.options.joint:
        rows = pipeline.predict_transductively(cluster.embed_frames(frames))
    else:
        rows = cluster.predict_frames(frames)
    return (list(file_rows) for _, file_rows in groupby(rows, lambda row: row.path))


def check_results_path(results_path: Path, resume: bool, overwrite: bool) -> None:
    """Raise FieldshotError if a run would replace results, or a person's edits, unasked."""
    is_finished, replaceable_digests = None, []
    if get_journal_path(results_path).exists() and not overwrite:
        try:
            with open_store(get_journal_path(results_path), write=False) as store:
                is_finished = store.get_metadata("finished")
                replaceable_digests = store.get_metadata("replaceable", [])
                replaceable_digests.append(store.get_metadata("overwritten"))
        except DamagedStoreError as error:
            raise FieldshotError(f"{error}; --overwrite starts again") from error
    if is_finished is False and not resume:
        raise FieldshotError(
            f"the run for {results_path} is unfinished; continue it with --resume, or use "
            "--overwrite"
        )
    check_writable(results_path, overwrite=overwrite or (resume and is_finished is not None))
    if (
        results_path.exists()
        and not overwrite
        and hash_file(results_path) not in replaceable_digests
    ):
        raise FieldshotError(
            f"{results_path} has been changed since it was written; add --overwrite, which keeps "
            "the labels that you corrected and a copy of your file"
        )


@contextmanager
def open_journal(results_path: Path, overwrite: bool) -> Iterator[Store]:
    """Open or create the journal of `results_path`. With `overwrite`, replace a damaged one."""
    path = get_journal_path(results_path)
    try:
        with open_store(path) as store:
            if overwrite and not store.is_intact():
                raise DamagedStoreError(f"{path} is damaged")
    except DamagedStoreError:
        if not overwrite:
            raise
        for suffix in ("", "-wal", "-shm"):
            Path(f"{path}{suffix}").unlink(missing_ok=True)
    with open_store(path) as store:
        yield store


def run_with_journal(
    store: Store, pipeline: InferencePipeline, job: Job, origin: Mapping[str, str], progress: bool
) -> None:
    """Classify those of the job's files that the journal `store` lacks, and store their rows.

    Args:
        origin: the paths of the support set and the model, which `report` reads later.
        progress: whether to show a progress bar.
    """
    config_id = _start_run(store, job, _build_run_identity(pipeline, job), origin)
    media_index = MediaIndex(store, [config_id])
    remaining = media_index.filter_unprocessed(job.paths)
    # Joint predictions depend on the batch, so all are computed again, from the cache.
    include_done = bool(remaining) and job.options.joint
    if include_done:
        remaining = job.paths
    media_ids: dict[str | None, int] = {}
    vanished_paths: list[str] = []
    with open_job_cluster(pipeline, job, len(remaining)) as cluster, store.buffer_writes():
        files = media_index.identify_files(
            track_progress(remaining, len(remaining), "Classifying", show=progress),
            include_done=include_done,
            cache=FingerprintCache(pipeline.embedder.cache),
            read_identities=cluster.read_files if cluster else None,
        )
        frames = (
            frame for frame, media_id in files if media_ids.setdefault(frame.media.path, media_id)
        )
        for rows in classify_files(pipeline, frames, cluster):
            path, has_error = rows[0].path or "", rows[-1].status == "error"
            media_id = media_ids.pop(path)
            if has_error and media_index.record_if_lost(media_id, path):
                continue
            save_file_predictions(store, media_id, rows, config_id)
            if has_error and not os.path.lexists(path):
                vanished_paths.append(path)
    lost_paths = [*media_index.lost_paths, *vanished_paths]
    is_restart = store.get_metadata("afresh", False)
    # Earlier rows cannot stand beside those of other settings, and errors must not replace them.
    if lost_paths and is_restart and job.out and job.out.exists():
        raise FieldshotError(
            f"{len(lost_paths)} photo(s) cannot be reached any more, such as {lost_paths[0]}, "
            f"so {job.out} is unchanged; connect their disk, and add --resume"
        )
    if media_index.lost_paths:
        logger.warning(
            "%d photo(s) cannot be read now, and keep their predictions",
            len(media_index.lost_paths),
        )
    media_index.finish_run(delete_unseen=is_restart)


def publish_results(store: Store, lines: Iterable[str], results_path: Path) -> None:
    """Write `lines` to `results_path` atomically, and mark the journal's run as finished."""
    hasher, earlier_digests = hashlib.sha256(), store.get_metadata("replaceable", [])
    with write_file_atomically(results_path, overwrite=True) as stream:
        for line in lines:
            stream.write(content := f"{line}\n".encode())
            hasher.update(content)
        # Before the rename, so that a kill at any point leaves a file that the journal recognizes.
        store.set_metadata(replaceable=[*earlier_digests, hasher.hexdigest()])
    store.set_metadata(
        finished=True, afresh=False, overwritten=None, replaceable=[hasher.hexdigest()]
    )


def _build_run_identity(pipeline: InferencePipeline, job: Job) -> dict[str, object]:
    """Return all that a resumed run must have in common with the run that it continues."""
    manifest, heads = pipeline.model.bundle.manifest, pipeline.require_heads()
    return {
        "model": build_model_identity(manifest),
        "effort": pipeline.model.effort,
        "support set": [heads.support.digest, heads.name_overrides],
        "options": asdict(job.options),
        "detections": job.detections and job.detections.digest,
    }


def _start_run(
    store: Store, job: Job, identity: Mapping[str, object], origin: Mapping[str, object]
) -> int:
    """Record the run, and return its configuration's id. With a new one, no file is done."""
    previous_identity = store.get_metadata("identity") if job.resume else None
    with store.transaction():
        if previous_identity is None:
            store.set_metadata(origin=origin, afresh=True)
            add_journal_config(store)
        else:
            uses_default_model = "model" not in {**store.get_metadata("origin"), **origin}
            is_upgraded = uses_default_model and previous_identity["model"] != identity["model"]
            if is_upgraded:
                previous_identity["model"] = identity["model"]
            _check_same_identity(job, previous_identity, identity)
            if is_upgraded:
                logger.warning(
                    "the default model has changed since this run, so its photos are done again"
                )
                add_journal_config(store)
        if job.overwrite and job.out and job.out.exists():
            store.set_metadata(overwritten=hash_file(job.out))
        store.set_metadata(identity=identity, folder=os.getcwd(), finished=False)
        return get_latest_config_id(store)


def _check_same_identity(
    job: Job, previous_identity: Mapping[str, Any], identity: Mapping[str, object]
) -> None:
    """Raise FieldshotError, naming the first difference, unless the two identities are equal."""
    # A run from before an option existed had that option's default.
    previous_options = asdict(InferenceOptions()) | previous_identity["options"]
    previous = {"effort": "normal", **previous_identity, "options": previous_options}
    for name, value in identity.items():
        if (previous_value := previous.get(name)) != value:
            if isinstance(previous_value, dict) and isinstance(value, dict):
                option = next(key for key in value if previous_value.get(key) != value[key])
                name = option.replace("_", "-")
            raise FieldshotError(
                f"cannot resume {job.out}: its {name} was not the same; "
                "leave out --resume and add --overwrite to start again"
            )
