"""Inference back ends that run a bundle's ONNX graphs."""

from collections.abc import Mapping
from typing import Any, Protocol

from numpy.typing import NDArray

from fieldshot.runtime.base.arrays import Floats

# Input arrays, by graph input name.
Arrays = Mapping[str, NDArray[Any]]


class Session(Protocol):
    """One graph, loaded on a back end. Implementations are thread-safe."""

    def run(self, arrays: Arrays) -> list[Floats]:
        """Run the graph and return its outputs as new arrays.

        Entries of `arrays` that are not graph inputs are ignored. A read-only array is assumed
        to be constant, so a device may keep its copy between calls.
        """
