"""Middleware that authorizes requests, limits their size, and adds security headers."""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "[::1]")
_DEFAULT_MAX_BODY_BYTES = 20 * 10**6
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class RequestGuardMiddleware:
    """Rejects unauthorized and oversized requests before they reach `app`.

    Args:
        max_body_bytes: the size above which a request gets status 413.
        token: the bearer token that requests must send. If it is None, requests must instead be
            same-origin, with a Host header that names loopback or one of `extra_hosts`.
        extra_hosts: further host names to accept if there is no `token`.
        public_paths: paths without private data. They need no token, and other sites may link
            to them.
    """

    def __init__(
        self,
        app: ASGIApp,
        *,
        max_body_bytes: int = _DEFAULT_MAX_BODY_BYTES,
        token: str | None = None,
        extra_hosts: tuple[str, ...] = (),
        public_paths: tuple[str, ...] = ("/",),
    ) -> None:
        self._app = app
        self._max_body_bytes = max_body_bytes
        self._token = token
        self._allowed_hosts = (*_LOOPBACK_HOSTS, *extra_hosts)
        self._public_paths = public_paths
        self._too_large_message = f"A request may have at most {max_body_bytes:,} bytes."

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received_bytes = 0

        async def receive_with_limit() -> Message:
            # A chunked body has no Content-Length, so its size is checked as it arrives.
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            if received_bytes > self._max_body_bytes:
                raise HTTPException(413, self._too_large_message)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_SECURITY_HEADERS)
                headers.setdefault("Cache-Control", "no-cache")
            await send(message)

        error_response = self._check_request(scope) if scope["type"] == "http" else None
        await (error_response or self._app)(scope, receive_with_limit, send_with_headers)

    def _check_request(self, scope: Scope) -> JSONResponse | None:
        """Return the error response for a request, or None if its headers are acceptable."""
        headers = Headers(scope=scope)
        is_public = scope["path"] in self._public_paths
        if self._token is None:
            if not self._is_local_same_origin(headers, is_public):
                return JSONResponse({"detail": "This app answers only its own page."}, 403)
        elif not (is_public or _has_bearer_token(headers, self._token)):
            detail = "Send the token in the header Authorization, as Bearer TOKEN."
            return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        if int(headers.get("content-length", 0)) > self._max_body_bytes:
            return JSONResponse({"detail": self._too_large_message}, 413)
        return None

    def _is_local_same_origin(self, headers: Headers, is_public: bool) -> bool:
        host = headers.get("host", "").lower()
        hostname, _, port = host.rpartition(":")
        # DNS rebinding can point a site's name at this machine, but cannot change the Host header.
        is_allowed_host = host in self._allowed_hosts or (
            hostname in self._allowed_hosts and port.isdecimal()
        )
        is_same_origin = headers.get("origin", f"http://{host}") == f"http://{host}"
        # Images and links are requested without Origin. Only a link to a public path is harmless.
        is_cross_site = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        return is_allowed_host and is_same_origin and (is_public or not is_cross_site)


def _has_bearer_token(headers: Headers, token: str) -> bool:
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    is_equal = secrets.compare_digest(credentials.strip().encode("latin-1"), token.encode())
    return is_equal and scheme.lower() == "bearer"
