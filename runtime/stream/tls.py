"""Trusting a camera's TLS certificate, and explaining why one is rejected."""

import socket
import ssl
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from fieldshot.runtime.base.errors import FieldshotError

_DEFAULT_PORT_BY_SCHEME = {"rtsps": 322, "https": 443, "rtmps": 443}
_HANDSHAKE_TIMEOUT_SECONDS = 5


def validate_ca_file(source: str, ca_file: Path) -> None:
    """Raise `FieldshotError` unless `source` uses TLS and `ca_file` has a PEM certificate."""
    if not _uses_tls(source):
        raise FieldshotError("--ca-file needs a source whose scheme is rtsps, https or rtmps")
    try:
        _create_context(ca_file)
    except OSError as error:
        reason = "it has no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise FieldshotError(f"cannot read --ca-file {ca_file}: {reason}") from None


def build_tls_options(source: str, ca_file: Path) -> dict[str, str]:
    """Return the FFmpeg options that verify the server of `source` against `ca_file`.

    A camera's certificate rarely names the camera's address. If `ca_file` holds that very
    certificate, and not an authority's, FFmpeg is told to expect the name that it does have.
    """
    options = {"tls_verify": "1", "ca_file": str(ca_file)}
    # FFmpeg's own connection then fails too, and reports the error.
    with suppress(OSError, ValueError):
        if name := _fetch_pinned_name(source, ca_file):
            options["verifyhost"] = name
    return options


def diagnose_certificate(source: str, ca_file: Path | None) -> str | None:
    """Return why the certificate of `source` fails verification, or None if that is not the case.

    FFmpeg reports such a failure only as EIO, so this repeats the handshake. It sends no request.
    """
    if not _uses_tls(source):
        return None
    with suppress(OSError, ValueError):
        try:
            context = _create_context(ca_file)
            context.check_hostname = not (ca_file and _fetch_pinned_name(source, ca_file))
            _fetch_certificate(source, context)
        except ssl.SSLCertVerificationError as error:
            reason = f"its TLS certificate is not trusted ({error.verify_message})"
            if ca_file:
                return f"{reason} with --ca-file {ca_file}"
            return f"{reason}; to trust it, save it as a PEM file and pass that as --ca-file"
    return None


def _uses_tls(source: str) -> bool:
    return source.partition("://")[0] in _DEFAULT_PORT_BY_SCHEME


def _create_context(ca_file: Path | None) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca_file)
    # As in FFmpeg, a certificate need not conform to RFC 5280 or be a root to be trusted.
    context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def _fetch_pinned_name(source: str, ca_file: Path) -> str | None:
    """Return a name from the server's certificate, if `ca_file` holds that very certificate."""
    context = _create_context(ca_file)
    context.check_hostname = False
    fields, pem = _fetch_certificate(source, context)
    if "".join(pem.split()) not in "".join(ca_file.read_text("latin-1").split()):
        return None
    attributes = [attribute for group in fields.get("subject", ()) for attribute in group]
    names = (
        name
        for name_type, name in (*fields.get("subjectAltName", ()), *attributes)
        if name_type in ("DNS", "IP Address", "commonName")
    )
    return next(names, None)


def _fetch_certificate(source: str, context: ssl.SSLContext) -> tuple[dict[str, Any], str]:
    """Return the fields and the PEM text of the server's certificate, which `context` verifies."""
    url = urlsplit(source)
    address = url.hostname, url.port or _DEFAULT_PORT_BY_SCHEME[url.scheme]
    with (
        socket.create_connection(address, _HANDSHAKE_TIMEOUT_SECONDS) as connection,
        context.wrap_socket(connection, server_hostname=url.hostname) as tls_connection,
    ):
        pem = ssl.DER_cert_to_PEM_cert(tls_connection.getpeercert(binary_form=True) or b"")
        return tls_connection.getpeercert() or {}, pem
