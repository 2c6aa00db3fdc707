"""Connecting to a Ray cluster, or starting a local one that uses only loopback."""

import logging
import os
import secrets
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from fieldshot.runtime.base.errors import FieldshotError, require_extra
from fieldshot.runtime.base.workers import get_core_count

LOCAL_ADDRESS = "local"
_DISABLE_USAGE_STATS_ENV = {"RAY_USAGE_STATS_ENABLED": "0"}
# Ray's own default on macOS and Windows.
_LOOPBACK_ONLY_ENV = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
# Only paths and results pass through the object store, whose default is a third of the memory.
_OBJECT_STORE_BYTES = 200 * 10**6


def import_ray() -> Any:
    """Import and return `ray`, or raise `FieldshotError` naming the extra to install."""
    with require_extra("ray"):
        import ray
    return ray


@contextmanager
def restrict_to_loopback() -> Iterator[None]:
    """Configure Ray nodes started in the block to neither accept nor open remote connections."""
    # Imported lazily: it is slow to import, and every job imports this module.
    from unittest.mock import patch

    # The token excludes other local users. Ray would save a default one in the home directory.
    token_env = {"RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex()}
    with patch.dict(os.environ, _DISABLE_USAGE_STATS_ENV | _LOOPBACK_ONLY_ENV | token_env):
        import_ray()
        # Ray has no option for this. Even with the dashboard and the statistics off, the
        # dashboard process queries the metadata endpoints of three cloud providers.
        with (
            patch("ray._private.node.Node.start_api_server"),
            patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        ):
            yield


@contextmanager
def connect_to_ray(address: str) -> Iterator[Any]:
    """Yield the `ray` module, connected to `address`: "local", "auto" or HOST:PORT.

    If the caller has already initialized Ray, that connection is used and left open.
    """
    if (ray := import_ray()).is_initialized():
        yield ray
        return
    try:
        if address == LOCAL_ADDRESS:
            with restrict_to_loopback():
                ray.init(
                    LOCAL_ADDRESS,
                    include_dashboard=False,
                    num_cpus=get_core_count(),
                    object_store_memory=_OBJECT_STORE_BYTES,
                    logging_level=logging.ERROR,
                )
        else:
            os.environ.update(_DISABLE_USAGE_STATS_ENV)
            _check_reachable(address)
            ray.init(address, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise FieldshotError(f"cannot use Ray at {address}: {error}") from error
    # Ray reports lost workers on stdout, which is reserved for result rows.
    with redirect_stdout(sys.stderr):
        try:
            yield ray
        finally:
            ray.shutdown()


def _check_reachable(address: str) -> None:
    """Raise if nothing listens at `address`, where Ray would retry for many minutes."""
    if address != "auto":
        host, _, port = address.rpartition(":")
        if not port.isdecimal() or "://" in host:
            raise ValueError("the address must be HOST:PORT, auto or local")
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
