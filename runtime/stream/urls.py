"""Validating a stream's URL, and naming it without its secrets."""

import os
import re

from fieldshot.runtime.base.errors import FieldshotError

_URL_PATTERN = re.compile(r"(?P<scheme>[\w+:.-]+)://(?P<authority>[^/?#]*)(?P<suffix>.*)", re.S)
_HOST_AND_PORT_PATTERN = re.compile(r"(?:[\w.-]*|\[[\w:.%]+\])(?::\d{0,5})?")
# A URL with a missing or mistyped scheme. A DirectShow device's name starts with "video=".
_MALFORMED_URL_PATTERN = re.compile(r"(?!video=)(?:(?:rt[sm]p|http)s?:|.*(?::.*@|=|://))", re.S)


def redact_source(source: str) -> str:
    """Return the name of `source` for messages and rows: of a URL, its scheme, host and port.

    Cameras take passwords and tokens in the user information, the path and the query, under any
    name, so all three are omitted. The host is omitted too if it could be a part of a password.
    """
    if source.startswith("file:") or os.path.exists(source):
        return source
    url = _URL_PATTERN.fullmatch(source)
    if url is None:
        return "the source" if _MALFORMED_URL_PATTERN.match(source) else source
    # In a://b:1/c@d, the password is either "1/c" or in the path, where it may end in "d".
    is_ambiguous = "@" in url["suffix"]
    host_and_port = None if is_ambiguous else _get_host_and_port(url)
    return f"{url['scheme']}://{'...' if host_and_port is None else host_and_port}"


def validate_source(source: str) -> None:
    """Raise `FieldshotError` if an unescaped delimiter in a URL's password hides its host.

    FFmpeg would take the user name for the host, and send it the rest of the password.
    """
    url = _URL_PATTERN.fullmatch(source)
    if url and url["scheme"] != "file" and "@" in url["suffix"] and _get_host_and_port(url) is None:
        raise FieldshotError(
            f"cannot read {redact_source(source)}: the URL has no valid host and port; "
            "in a password, write / as %2F, ? as %3F and # as %23"
        )


def _get_host_and_port(url: re.Match[str]) -> str | None:
    """Return the authority without its user information, or None if that is malformed."""
    host_and_port = url["authority"].rpartition("@")[2]
    return host_and_port if _HOST_AND_PORT_PATTERN.fullmatch(host_and_port) else None
