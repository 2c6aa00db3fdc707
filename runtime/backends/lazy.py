"""A session that is opened on first use."""

import threading
from collections.abc import Callable
from functools import cache

from fieldshot.runtime.backends import Arrays, Session
from fieldshot.runtime.base.arrays import Floats


class LazySession:
    """A graph that is loaded when it first runs, so that a job pays only for those it uses."""

    def __init__(self, open_session: Callable[[], Session]) -> None:
        self._open_session = cache(open_session)
        self._lock = threading.Lock()

    def open(self) -> Session:
        """Return the underlying session, loading it if this is the first call."""
        with self._lock:
            return self._open_session()

    def run(self, arrays: Arrays) -> list[Floats]:
        """Return the graph's outputs for the named input `arrays`."""
        return self.open().run(arrays)
