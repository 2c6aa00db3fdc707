"""Listening sockets, and running an ASGI application on one."""

import os
import socket

import uvicorn
from starlette.applications import Starlette

from fieldshot.runtime.base.errors import FieldshotError

LOOPBACK_HOST = "127.0.0.1"


def open_listener(host: str, port: int) -> socket.socket:
    """Return a TCP socket that listens on `host` and `port`. Port 0 selects a free port."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise FieldshotError(f"cannot listen on port {port} of {host}: {cause}") from error
    # With Nagle's algorithm, a response's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def get_listener_url(listener: socket.socket) -> str:
    """Return the root URL of the address that `listener` is bound to."""
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def run_app(app: Starlette, listener: socket.socket) -> None:
    """Serve `app` on `listener` until the process is interrupted.

    A route can also stop it, by setting `should_exit` of `request.app.state.server`.
    """
    config = uvicorn.Config(app, log_level="warning", lifespan="off", timeout_graceful_shutdown=3)
    app.state.server = uvicorn.Server(config)
    app.state.server.run([listener])
