"""Describing the installation, a model and a support set, for `fieldshot info`."""

import platform
from collections import Counter
from collections.abc import Callable
from importlib import metadata
from typing import Any

from fieldshot.export.devices import load_model, open_tensorrt
from fieldshot.export.loading import get_default_bundle_directory
from fieldshot.runtime.backends.onnx_runtime import import_onnxruntime, require_cuda
from fieldshot.runtime.base.errors import DeviceError
from fieldshot.runtime.base.files import PathLike, get_cache_directory
from fieldshot.runtime.base.workers import get_core_count
from fieldshot.runtime.models.bundle import MANIFEST, Bundle, open_bundle
from fieldshot.runtime.support.listing import StoredPhoto, SupportSource, list_support
from fieldshot.version import __version__

_NOT_INSTALLED = "not installed"
_REPORTED_PACKAGES = (
    "numpy",
    "pillow",
    "pillow-heif",
    "av",
    "rawpy",
    "onnxruntime",
    "onnxruntime-gpu",
    "cuda-bindings",
    "pycuda",
    "torch",
)


def describe(
    *, model: PathLike | None = None, support: SupportSource | None = None
) -> dict[str, Any]:
    """Return what `fieldshot info` prints. It verifies the bundle, but never builds or downloads.

    Args:
        model: a bundle's directory. By default, the default model is described if it is built.
        support: a support set to describe as well, in any form that `Classifier` takes.
    """
    info: dict[str, Any] = describe_machine() | {"cache": str(get_cache_directory())}
    if model is None and not (get_default_bundle_directory() / MANIFEST).exists():
        info["model"] = "the default model is not built yet; `classify` or `export` builds it"
    else:
        info["model"] = _describe_bundle(open_bundle(model or get_default_bundle_directory()))
    if support is not None:
        info["support"] = _describe_support(support)
    return info


def describe_machine() -> dict[str, Any]:
    """Return the versions of Python and the packages, and the availability of each back end."""
    info: dict[str, Any] = {
        "fieldshot": __version__,
        "python": platform.python_version(),
        "packages": {name: _get_package_version(name) for name in _REPORTED_PACKAGES},
        "device": f"cpu ({platform.machine()}, {get_core_count()} cores)",
        "back ends": {
            "tensorrt": _describe_availability(_describe_tensorrt),
            "cuda": _describe_availability(_describe_cuda),
            "cpu": "available",
        },
    }
    if _NOT_INSTALLED not in map(_get_package_version, ("onnxruntime", "onnxruntime-gpu")):
        info["problem"] = (
            "onnxruntime and onnxruntime-gpu overwrite each other: uninstall both, then install one"
        )
    return info


def _describe_availability(describe_backend: Callable[[], str]) -> str:
    try:
        return f"available: {describe_backend()}"
    except DeviceError as error:
        return f"unavailable: {error}"


def _describe_support(support: SupportSource) -> dict[str, object]:
    photos = list_support(support).photos
    photo_counts = Counter(photo.label for photo in photos if photo.label is not None)
    info: dict[str, object] = {
        "classes": len(photo_counts),
        "photos": dict(photo_counts),
        "other photos": len(photos) - photo_counts.total(),
        "names": [photo.name for photo in photos],
    }
    if isinstance(photos[0].source, StoredPhoto):
        info["embedding space"] = photos[0].source.support_set.space_id
    return info


def _describe_tensorrt() -> str:
    tensorrt, cuda = open_tensorrt()
    with cuda.activate_context():
        # The import succeeds even if the driver is too old, but creating a builder does not.
        tensorrt.create_object("Builder")
    return f"TensorRT {tensorrt.module.__version__} on {cuda.name}"


def _describe_cuda() -> str:
    require_cuda()
    return f"ONNX Runtime {import_onnxruntime().__version__}"


def _describe_bundle(bundle: Bundle) -> dict[str, object]:
    manifest = bundle.manifest
    return {
        "name": manifest.name,
        "folder": str(bundle.directory),
        "embedding space": manifest.space_id,
        "embedding width": sum(manifest.head.widths),
        "image size": manifest.image_size,
        "precision here": load_model(bundle, "cpu").precision,
        "semantic tables": bundle.load_vocabulary().table_names,
        "files": {
            name: f"{bundle.get_verified_path(name).stat().st_size:,} bytes"
            for name in manifest.files
        },
        "provenance": manifest.provenance,
    }


def _get_package_version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return _NOT_INSTALLED
