"""Reading the GPS positions and capture methods that ingested files lack. It runs no model."""

from contextlib import suppress
from dataclasses import replace

from fieldshot.runtime.base.errors import PhotoError
from fieldshot.runtime.base.files import get_portable_signature
from fieldshot.runtime.base.workers import map_ordered, split_batches
from fieldshot.runtime.media.formats.names import is_video
from fieldshot.runtime.media.frame import LoadedFrame
from fieldshot.runtime.media.inputs import create_frame
from fieldshot.runtime.media.metadata import Metadata
from fieldshot.store.database import Store
from fieldshot.store.inference_configs import read_configs, register_config
from fieldshot.store.media.captures import list_files_without_capture_method, save_capture_methods
from fieldshot.store.media.files import MediaFile, list_files_by_config, save_positions

_FILES_PER_TRANSACTION = 1000


def add_positions(store: Store) -> None:
    """Read and store the missing positions. The next run retries a file that is unreachable now."""
    for config_id, config in read_configs(store).items():
        if config.gps or not (files := list_files_by_config(store, config_id)):
            continue
        gps_config_id = register_config(store, replace(config, gps=True))
        results = zip(files, map_ordered(_read_metadata, files), strict=True)
        for batch in split_batches(results, _FILES_PER_TRANSACTION):
            positions = {file.media_id: metadata.position for file, metadata in batch if metadata}
            save_positions(store, positions, gps_config_id)


def add_capture_methods(store: Store) -> None:
    """Read and store whether motion or a timer triggered each photo that has a trigger number."""
    files = list_files_without_capture_method(store)
    results = zip(files, map_ordered(_read_metadata, files), strict=True)
    for batch in split_batches(results, _FILES_PER_TRANSACTION):
        methods = {file.media_id: metadata.capture_method for file, metadata in batch if metadata}
        save_capture_methods(store, methods)


def _read_metadata(file: MediaFile) -> Metadata | None:
    """Return the file's metadata, or None if it has changed or cannot be read."""
    path = file.absolute_path
    if get_portable_signature(path) == file.stat_signature:
        with suppress(PhotoError):
            return Metadata() if is_video(path) else LoadedFrame(create_frame(path)).read_metadata()
    return None
