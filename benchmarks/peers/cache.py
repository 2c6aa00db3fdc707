"""A disk cache for the peers' features and ONNX graphs."""

import hashlib
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fieldshot.runtime.base.arrays import Floats
from fieldshot.runtime.base.files import get_cache_directory, hash_file, write_file_atomically

DINOV2_BASE = "vit_base_patch14_dinov2.lvd142m"


def load_cached_features(
    name: str, paths: list[str], compute_features: Callable[[], Floats]
) -> Floats:
    """Return the features cached for `name` and the files' contents, computing them on a miss."""
    key_parts = [name, *(hash_file(Path(path)) for path in paths)]
    key = hashlib.sha256(str(key_parts).encode()).hexdigest()
    cache_path = get_cache_directory() / "benchmarks" / f"{key[:16]}.npy"
    if not cache_path.exists():
        features = compute_features()
        with write_file_atomically(cache_path, overwrite=True) as stream:
            np.save(stream, features)
    cached_features: Floats = np.load(cache_path)
    return cached_features


def export_peer_graph(script: str, *arguments: str) -> Path:
    """Return the path of the ONNX file that `benchmarks.peers.<script>` exports, cached."""
    graph_path = get_cache_directory() / "benchmarks" / f"{'-'.join([script, *arguments])}.onnx"
    if not graph_path.exists():
        graph_path.parent.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", f"benchmarks.peers.{script}", str(graph_path), *arguments]
        subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    return graph_path
