"""Tests of the middleware that rejects other users' connections."""

import asyncio
import os
import socket

import pytest
from starlette.responses import PlainTextResponse

from fieldshot.server import same_user


@pytest.mark.parametrize(("server_uid", "expected_status"), [(os.getuid(), 200), (54321, 403)])
def test_middleware_accepts_only_server_uid(monkeypatch, server_uid, expected_status):
    messages = []

    async def send(message):
        messages.append(message)

    monkeypatch.setattr(same_user, "_ROOT_UID", -1)
    monkeypatch.setattr(os, "getuid", lambda: server_uid)
    middleware = same_user.SameUserMiddleware(PlainTextResponse("a secret"))
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as client,
    ):
        scope = {"type": "http", "client": client.getsockname(), "server": server.getsockname()}
        asyncio.run(middleware(scope, None, send))
    assert messages[0]["status"] == expected_status
    assert (b"secret" in messages[1]["body"]) == (expected_status == 200)
