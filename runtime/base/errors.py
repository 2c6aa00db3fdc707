"""Errors that the user can act on. The command line prints them without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class FieldshotError(Exception):
    """Base class of user-facing errors. The message names the cause."""


class PhotoError(FieldshotError):
    """A single photo or video cannot be read. The other files of a job are unaffected."""


class BundleError(FieldshotError):
    """A model bundle is missing or corrupt."""


class DeviceError(FieldshotError):
    """An inference back end failed or returned incorrect results."""


class UnavailableError(DeviceError):
    """This machine lacks the hardware or the libraries for a back end."""


class InstallationError(UnavailableError):
    """A back end is installed but unusable, which is reported even if there is a fallback."""


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a `ModuleNotFoundError` in the block to an error that says to install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise FieldshotError(
            f"this needs {error.name}: in fieldshot's source directory, "
            f'run pip install ".[{extra}]"'
        ) from error


@contextmanager
def wrap_photo_errors() -> Iterator[None]:
    """Re-raise any exception from the block as a `PhotoError` with the same message."""
    try:
        yield
    except PhotoError:
        raise
    except Exception as error:
        # Decoders report corrupt data as OSError, SyntaxError, ValueError, RuntimeError and more.
        raise PhotoError(str(error).strip() or type(error).__name__) from error
