"""The classifier behind `serve`: thread-safe, and able to take new examples while it runs."""

import hashlib
import io
import logging
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from filelock import FileLock, Timeout

from fieldshot.outputs.class_directories import escape_file_name
from fieldshot.outputs.thumbnails import encode_frame_jpeg
from fieldshot.runtime.base.errors import FieldshotError, wrap_photo_errors
from fieldshot.runtime.base.files import (
    describe_network_share,
    get_portable_signature,
    write_file_atomically,
)
from fieldshot.runtime.base.text import escape_unprintable, normalize_name
from fieldshot.runtime.media.decoding import open_image_header
from fieldshot.runtime.media.formats.names import is_hidden
from fieldshot.runtime.media.frame import Frame
from fieldshot.runtime.media.inputs import create_frame
from fieldshot.runtime.options import InferenceOptions
from fieldshot.runtime.pipeline import InferencePipeline, create_pipeline
from fieldshot.runtime.postprocess.smoothing import TemporalSmoother
from fieldshot.runtime.stages.embedding import Embedder
from fieldshot.runtime.support.listing import SupportListing, SupportPhoto, list_support
from fieldshot.runtime.support.saving import save_support
from fieldshot.runtime.types import PLACEHOLDERS, Media, Prediction

logger = logging.getLogger(__name__)

# Pillow's format names whose file extension is not the name in lower case.
_EXTENSION_BY_FORMAT = {"JPEG": "jpg", "MPO": "jpg", "HEIF": "heic"}
# A raw file is stored as a JPEG of this size, because its bytes do not identify its extension.
_RAW_JPEG_SIZE_PIXELS = 3000
_VALIDATION_CROP_SIZE_PIXELS = 32
_MAX_CACHED_PIPELINES = 16
_LOCK_TIMEOUT_SECONDS = 60


class ClassificationService:
    """Classifies uploaded photos, and adds examples to the support set. Thread-safe.

    Args:
        options: the defaults for requests.
        support_path: the support directory or file, to which examples are added.
        negative_paths: the `--other` photos, which are listed again on each reload.
        is_read_only: whether `support_path` is described by `--labels`, and has no classes.
    """

    def __init__(
        self,
        pipeline: InferencePipeline,
        options: InferenceOptions,
        support_path: Path,
        negative_paths: Sequence[Path] | None,
        *,
        is_read_only: bool = False,
    ) -> None:
        self._is_read_only = is_read_only
        self.pipeline = pipeline
        self.options = options
        self._support_path = support_path
        self._negative_paths = negative_paths
        self._update_lock = threading.Lock()
        self._loaded_signature = self._get_file_signature()
        # Each set of options needs its own detector, which would otherwise be built per request.
        self._configure_pipeline = lru_cache(_MAX_CACHED_PIPELINES)(_configure_pipeline)

    def classify_photo(
        self, photo: bytes, name: str | None, options: InferenceOptions
    ) -> list[Prediction]:
        """Return the predictions for the encoded `photo`, with `name` as their `path`."""
        frame = Frame(Media(None), photo)
        if self._get_file_signature() != self._loaded_signature:
            self._reload_changed_file()
        try:
            predictions = self._classify_frame(self.pipeline, frame, options)
        except FieldshotError:
            # This server or another may just have replaced the file that the pipeline reads.
            self._reload_changed_file()
            predictions = self._classify_frame(self.pipeline, frame, options)
        return [replace(prediction, path=name) for prediction in predictions]

    def add_examples(self, label: str, photos: Sequence[bytes]) -> tuple[str, int]:
        """Add encoded `photos` to the class `label`, or change nothing if any step fails.

        Returns:
            The class's label as the support set spells it, and the number of new photos.
        """
        if self._is_read_only:
            raise FieldshotError(
                "examples cannot be added to a directory that --labels describes; serve a file "
                "from `fieldshot enroll --labels` instead"
            )
        files = dict(map(_prepare_example_file, photos))
        with self._update_lock, _lock_support(self._support_path), ExitStack() as cleanup:
            # Another server may have added classes and photos since the last reload.
            listing = list_support(self._support_path)
            label = _resolve_label(label, listing.labels)
            loaded_names = set(self.pipeline.require_heads().support.names)
            with ExitStack() as rollback:
                if self._support_path.is_dir():
                    added_count = self._add_to_directory(label, files, rollback)
                else:
                    backup_directory = cleanup.enter_context(
                        _create_temporary_directory(self._support_path.resolve().parent)
                    )
                    added_count = self._add_to_support_file(
                        listing, label, files, backup_directory, rollback
                    )
                if added_count or any(photo.name not in loaded_names for photo in listing.photos):
                    self._reload_pipeline()
                rollback.pop_all()
        return label, added_count

    def _classify_frame(
        self, pipeline: InferencePipeline, frame: Frame, options: InferenceOptions
    ) -> list[Prediction]:
        pipeline = self._configure_pipeline(pipeline, options)
        return pipeline.predict_batch(pipeline.classify_frame(frame), TemporalSmoother(0))

    def _add_to_directory(self, label: str, files: dict[str, bytes], rollback: ExitStack) -> int:
        """Write the new `files`, push their removal on `rollback`, and return their number."""
        class_directory = self._support_path / label
        new_names = [name for name in files if not (class_directory / name).exists()]
        if class_directory.exists():
            for name in new_names:
                _write_file(class_directory / name, files[name])
                rollback.callback((class_directory / name).unlink)
            return len(new_names)
        # An empty class directory makes the support set invalid, so it appears with its photos.
        with _create_temporary_directory(self._support_path) as staging_directory:
            for name in new_names:
                _write_file(staging_directory / label / name, files[name])
            (staging_directory / label).rename(class_directory)
            rollback.callback(shutil.rmtree, class_directory)
        return len(new_names)

    def _add_to_support_file(
        self,
        listing: SupportListing,
        label: str,
        files: dict[str, bytes],
        backup_directory: Path,
        rollback: ExitStack,
    ) -> int:
        """Save `listing` with the new `files`, and return their number.

        Args:
            backup_directory: receives the previous support file, which `rollback` restores.
        """
        existing_names = {photo.name for photo in listing.photos}
        new_photos = tuple(
            SupportPhoto(label, f"{label}/{name}", create_frame(content), None)
            for name, content in files.items()
            if f"{label}/{name}" not in existing_names
        )
        if new_photos:
            support_file, backup_path = self._support_path.resolve(), backup_directory / "backup"
            try:
                os.link(support_file, backup_path)
            except OSError:
                # FAT and exFAT have no hard links.
                shutil.copy2(support_file, backup_path)
            model = self.pipeline.model
            save_support(
                list_support(listing, add=[SupportListing(new_photos)]),
                Embedder.create(model, cache=False),
                self._support_path,
                find=self.options.find,
                progress=False,
            )
            rollback.callback(backup_path.replace, support_file)
        return len(new_photos)

    def _get_file_signature(self) -> str | None:
        """Return the size and mtime of the support file, or None for a directory."""
        path = self._support_path
        return get_portable_signature(str(path)) if path.is_file() else None

    def _reload_changed_file(self) -> None:
        """Wait for any update, and load the support file if another process has replaced it."""
        with self._update_lock:
            if (signature := self._get_file_signature()) == self._loaded_signature:
                return
            try:
                self._reload_pipeline()
            except (FieldshotError, OSError) as error:
                logger.warning("keeping the loaded examples: %s", error)
                self._loaded_signature = signature

    def _reload_pipeline(self) -> None:
        """Embed the support set from disk again, so that a restart gives the same predictions."""
        heads = self.pipeline.require_heads()
        signature = self._get_file_signature()
        self.pipeline = create_pipeline(
            self.pipeline.model,
            list_support(self._support_path, other=self._negative_paths),
            self.options,
            name_overrides=heads.name_overrides,
            cache=heads.embedder.cache.enabled,
            cache_queries=False,
        )
        self._loaded_signature = signature
        self._configure_pipeline.cache_clear()


@contextmanager
def _lock_support(support_path: Path) -> Iterator[None]:
    """Exclude other servers from updating the support directory or file during the block."""
    path = support_path.resolve()
    lock_path = path / ".fieldshot.lock" if path.is_dir() else path.with_name(f".{path.name}.lock")
    try:
        lock = FileLock(lock_path).acquire(timeout=_LOCK_TIMEOUT_SECONDS)
    except Timeout:
        raise TimeoutError(
            f"another server has been adding examples to {support_path} for "
            f"{_LOCK_TIMEOUT_SECONDS} s{describe_network_share(path)}"
        ) from None
    with lock:
        yield


@contextmanager
def _create_temporary_directory(parent: Path) -> Iterator[Path]:
    """Yield a hidden directory in `parent`, named so that `remove_partial_files` can expire it."""
    with tempfile.TemporaryDirectory(prefix=".fieldshot-", suffix=".partial", dir=parent) as name:
        yield Path(name)


def _write_file(path: Path, content: bytes) -> None:
    with write_file_atomically(path, overwrite=False) as stream:
        stream.write(content)


def _resolve_label(requested_label: str, labels: Sequence[str]) -> str:
    """Return the one of `labels` that matches `requested_label`, or else a valid new label."""
    if requested_label in labels:
        return requested_label
    for label in labels:
        if normalize_name(label) == normalize_name(requested_label):
            return label
    label = " ".join(requested_label.split())
    needs_escaping = escape_file_name(label) != label or escape_unprintable(label) != label
    if needs_escaping or is_hidden(label) or label in PLACEHOLDERS.values():
        raise FieldshotError(
            f"{escape_unprintable(requested_label)!r} cannot be a label: it must be a valid "
            "directory name"
        )
    return label


def _configure_pipeline(
    pipeline: InferencePipeline, options: InferenceOptions
) -> InferencePipeline:
    return replace(pipeline, options=options)


def _prepare_example_file(photo: bytes) -> tuple[str, bytes]:
    """Return the file name and the content to store for `photo`, or raise if it is unreadable.

    The name is a hash of `photo`, so a request that is sent twice adds it once.
    """
    frame = create_frame(photo)
    frame.crop_box(None, _VALIDATION_CROP_SIZE_PIXELS)
    with wrap_photo_errors():
        image_format = open_image_header(io.BytesIO(photo)).format
    stem = f"added-{hashlib.sha256(photo).hexdigest()[:16]}"
    if image_format is None:
        return f"{stem}.jpg", encode_frame_jpeg(frame, _RAW_JPEG_SIZE_PIXELS)
    return f"{stem}.{_EXTENSION_BY_FORMAT.get(image_format, image_format.lower())}", photo
