"""Middleware that rejects the other users of this machine, who can all connect to loopback."""

import os
from pathlib import Path

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

# Only Linux lists the owner of each TCP socket.
_SOCKET_TABLE_PATHS = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))
_ROOT_UID = 0


def can_identify_clients() -> bool:
    """Return whether this system tells which account a connection comes from."""
    return any(path.exists() for path in _SOCKET_TABLE_PATHS)


class SameUserMiddleware:
    """Responds with 403 if the client's socket belongs to neither the server's user nor root.

    The check is skipped if root runs the server, as in a container, because the uid of the person
    who uses it is then unknown.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._table_paths = [path for path in _SOCKET_TABLE_PATHS if path.exists()]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and self._table_paths and os.getuid() != _ROOT_UID:
            client_uids = self._read_client_uids(scope["client"][1], scope["server"][1])
            if client_uids - {_ROOT_UID, os.getuid()}:
                app = JSONResponse({"detail": "This app belongs to another account."}, 403)
        await app(scope, receive, send)

    def _read_client_uids(self, client_port: int, server_port: int) -> set[int]:
        """Return the owners of the sockets that are connected from `client_port` to the server."""
        expected_ports = (f"{client_port:04X}", f"{server_port:04X}")
        uids = set()
        for path in self._table_paths:
            for line in path.read_text().splitlines()[1:]:
                fields = line.split()
                local_address, remote_address, uid = fields[1], fields[2], fields[7]
                if (local_address[-4:], remote_address[-4:]) == expected_ports:
                    uids.add(int(uid))
        return uids
