"""Resolving the model to use: a bundle that the user named, or the default, built on first use."""

import logging
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from fieldshot.export.devices import load_model
from fieldshot.runtime.base.defaults import EFFORTS
from fieldshot.runtime.base.errors import BundleError, FieldshotError
from fieldshot.runtime.base.files import PathLike, get_cache_directory
from fieldshot.runtime.models.bundle import Bundle, open_bundle, write_bundle
from fieldshot.runtime.models.model import ModelBundle

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

# Increment it whenever the default bundle's content changes, so that users get the new one.
_DEFAULT_REVISION = 8


def get_default_bundle_directory(effort: str = "normal") -> Path:
    """Return the cache directory of the default bundle that supports `effort`."""
    suffix = "-best" if effort == "best" else ""
    return get_cache_directory() / "models" / f"default-{_DEFAULT_REVISION}{suffix}"


def resolve_model(model: PathLike | None, device: str, effort: str = "normal") -> ModelBundle:
    """Load the bundle in the directory `model`, or the default one for None, on `device`."""
    loaded = use_bundle(model, lambda bundle: load_model(bundle, device), effort)
    if not loaded.bundle.manifest.supports_effort(effort):
        raise FieldshotError(
            f"the bundle {model} does not support --effort {effort}; "
            f"`fieldshot export --effort {effort}` writes one that does, from the default model"
        )
    logger.info("Running on %s, in %s.", loaded.device, loaded.precision)
    return replace(loaded, effort=effort, requested_device=device)


def use_bundle(
    model: PathLike | None, function: Callable[[Bundle], Result], effort: str = "normal"
) -> Result:
    """Return `function(bundle)` for the directory `model`, or for the default bundle for None.

    A default bundle that is missing, or that `function` finds damaged, is built first.
    """
    if effort not in EFFORTS:
        raise FieldshotError(f"effort must be one of {', '.join(EFFORTS)}, not {effort!r}")
    if model is not None:
        return function(open_bundle(model))
    directory = get_default_bundle_directory(effort)
    with suppress(BundleError):
        return function(_open_default_bundle(directory))

    from filelock import FileLock

    from fieldshot.export.default.builder import add_best_effort, build_default_bundle

    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(directory.with_suffix(".lock")):
        # Another process may have built it while this one waited.
        with suppress(BundleError):
            return function(_open_default_bundle(directory))
        if effort == "best":
            write_bundle(directory, *add_best_effort(*use_bundle(None, Bundle.read_contents)))
        else:
            build_default_bundle(directory)
            _remove_earlier_revisions(directory.parent)
        return function(_open_default_bundle(directory))


def _remove_earlier_revisions(models_directory: Path) -> None:
    """Delete earlier default bundles, of 400 MB or more each. An older release rebuilds its own."""
    for revision in range(_DEFAULT_REVISION):
        for name in (f"default-{revision}", f"default-{revision}-best"):
            shutil.rmtree(models_directory / name, ignore_errors=True)


def _open_default_bundle(directory: Path) -> Bundle:
    return replace(open_bundle(directory), rebuildable=True)
