"""Compact collections that take a few bytes per item, for jobs of millions of files."""

import zlib
from collections.abc import Iterable, Iterator

from fieldshot.runtime.base.workers import split_batches

_PATHS_PER_BLOCK = 4096


class PackedPaths:
    """An immutable, ordered collection of paths, stored in zlib-compressed blocks.

    Consecutive paths share long prefixes, so they compress well. Membership tests are linear.
    """

    def __init__(self, paths: Iterable[str] = ()) -> None:
        self._blocks: list[bytes] = []
        self._path_count = 0
        for batch in split_batches(paths, _PATHS_PER_BLOCK):
            self._blocks.append(zlib.compress("\0".join(batch).encode("utf-8", "surrogatepass"), 1))
            self._path_count += len(batch)

    def __len__(self) -> int:
        return self._path_count

    def __iter__(self) -> Iterator[str]:
        for block in self._blocks:
            yield from zlib.decompress(block).decode("utf-8", "surrogatepass").split("\0")

    def __contains__(self, path: object) -> bool:
        return any(path == stored_path for stored_path in self)


class DenseIntSet:
    """A set of small non-negative integers, such as row ids, with one byte per possible value."""

    def __init__(self) -> None:
        self._flags = bytearray()

    def add(self, value: int) -> None:
        """Add the non-negative `value` to the set."""
        self._flags += bytes(max(value + 1 - len(self._flags), 0))
        self._flags[value] = 1

    def __contains__(self, value: int) -> bool:
        return value < len(self._flags) and bool(self._flags[value])

    def __iter__(self) -> Iterator[int]:
        return (value for value, is_member in enumerate(self._flags) if is_member)
