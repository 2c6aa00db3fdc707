"""Fetching pretrained weights from the model hub: the only step that uses the network."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import safetensors.numpy
from huggingface_hub import constants, hf_hub_download
from huggingface_hub.errors import GatedRepoError

from fieldshot.export.graph import Weights
from fieldshot.runtime.base.errors import FieldshotError
from fieldshot.runtime.base.files import hash_file

_MAX_TIMEOUT_SECONDS = 86_400
_WEIGHTS_FILE = "model.safetensors"
_TELEMETRY_VARIABLE = "HF_HUB_DISABLE_TELEMETRY"
_FILE_SYSTEM_ERRNOS = (
    errno.EACCES,
    errno.EDQUOT,
    errno.EEXIST,
    errno.ENOENT,
    errno.ENOSPC,
    errno.ENOTDIR,
    errno.EPERM,
    errno.EROFS,
)


@dataclass(frozen=True)
class PretrainedModel:
    """A pinned revision of a Hugging Face model. Manifests record these fields by name."""

    repository: str
    revision: str
    sha256: str
    licence: str

    def load_weights(self) -> Weights:
        """Return the weights, downloading them only if they are not in the hub's cache."""
        path = self._fetch_file()
        if hash_file(path) != self.sha256:
            raise FieldshotError(
                f"{path.resolve()} is damaged (its SHA-256 is wrong); delete it and try again"
            )
        return safetensors.numpy.load_file(path)

    def _fetch_file(self) -> Path:
        try:
            return fetch_weights_file(self.repository, self.revision)
        except Exception as error:
            # The client's exception types depend on its version and on its HTTP library.
            raise FieldshotError(
                f"cannot download {self.repository}: {_describe_download_error(error)}, or run "
                "`fieldshot export` on another machine and pass its directory as --model"
            ) from error


def fetch_weights_file(
    repository: str, revision: str | None = None, *, allow_token: bool = False
) -> Path:
    """Return the path of a hub repository's safetensors file, going online only if not cached.

    The requests carry no usage data.

    Args:
        allow_token: whether to send the user's saved access token if the repository is gated.
    """
    download = partial(hf_hub_download, repository, _WEIGHTS_FILE, revision=revision, token=False)
    with _disable_telemetry():
        with suppress(FileNotFoundError):
            return Path(download(local_files_only=True))
        # The HTTP client raises OverflowError for a very large HF_HUB_ETAG_TIMEOUT.
        constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
        try:
            return Path(download())
        except GatedRepoError:
            if not allow_token:
                raise
            return Path(download(token=None))


@contextmanager
def _disable_telemetry() -> Iterator[None]:
    """Turn off the hub client's telemetry in the block, and then restore the caller's settings."""
    previous_constant = constants.HF_HUB_DISABLE_TELEMETRY
    previous_variable = os.environ.get(_TELEMETRY_VARIABLE)
    # huggingface_hub has read the variable on import, but hf_xet reads it itself.
    constants.HF_HUB_DISABLE_TELEMETRY = True
    os.environ[_TELEMETRY_VARIABLE] = "1"
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = previous_constant
        if previous_variable is None:
            os.environ.pop(_TELEMETRY_VARIABLE, None)
        else:
            os.environ[_TELEMETRY_VARIABLE] = previous_variable


def _describe_download_error(error: BaseException) -> str:
    """Return the cause of a failed download, followed by a remedy."""
    if isinstance(error, OSError) and error.errno in _FILE_SYSTEM_ERRNOS:
        return (
            f"cannot write to the cache directory {constants.HF_HUB_CACHE} ({error.strerror}). "
            "Set HF_HUB_CACHE to a writable directory with free space"
        )
    if constants.HF_HUB_OFFLINE:
        return "HF_HUB_OFFLINE is set. Unset it and connect to the internet once"
    # The client wraps most failures in an error that only says to check the connection.
    error = error.__cause__ or error
    if status_code := getattr(getattr(error, "response", None), "status_code", None):
        return f"the model hub responded with HTTP status {status_code}. Try again later"
    # A URL may hold a proxy's password or a download's signature.
    message = " ".join(re.sub(r"\w+://\S+", "URL", str(error)).split())
    return f"{type(error).__name__} ({message}). Check the internet connection and try again"


DINOV2 = PretrainedModel(
    "timm/vit_small_patch14_dinov2.lvd142m",
    "4610ca143709d58a633b6397a74412c2c3842454",
    "04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081",
    "Apache-2.0",
)
DINOV2_BASE = PretrainedModel(
    "timm/vit_base_patch14_dinov2.lvd142m",
    "4685c99dabffe5affac90bd99dbffd25801ae58d",
    "55cbb5d887b336d430e649c277b85a1429e724871f9d02ac16203235886d8c7b",
    "Apache-2.0",
)
MOBILENET = PretrainedModel(
    "timm/mobilenetv3_large_100.ra_in1k",
    "96f46a1c52932f27492dff66c72378eb99b443a7",
    "f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85",
    "Apache-2.0",
)
