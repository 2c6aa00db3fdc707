"""A disk cache of the default backbone's optimized ONNX graph, which shortens start-up."""

import hashlib
import platform
import tempfile
from contextlib import suppress
from pathlib import Path

from fieldshot.runtime.backends.onnx_runtime import OnnxSession, import_onnxruntime
from fieldshot.runtime.base.files import hash_file
from fieldshot.runtime.models.bundle import Bundle


def load_optimized_session(bundle: Bundle, file_name: str) -> OnnxSession:
    """Return a CPU session for the bundle's graph `file_name`, caching the optimized graph.

    The optimized graph is specific to this processor and ONNX Runtime version, so it is stored
    next to the bundle, not in it. Its file name ends with its digest, which detects corruption.
    """
    graph_digest = bundle.manifest.files[file_name]
    cache_key = [graph_digest, import_onnxruntime().__version__, platform.node()]
    prefix = f"optimized-{hashlib.sha256(ascii(cache_key).encode()).hexdigest()[:16]}"
    cache_directory = bundle.directory.parent
    for cached_path in cache_directory.glob(f"{prefix}-*.onnx"):
        # Another process may delete the file concurrently. ONNX Runtime errors share no base class.
        with suppress(Exception):
            if cached_path.stem.endswith(hash_file(cached_path)):
                return OnnxSession(cached_path, optimized=True)
    graph_path = bundle.get_verified_path(file_name)
    # A full or read-only cache directory must not fail the job.
    with suppress(Exception), tempfile.TemporaryDirectory(dir=cache_directory) as staging_directory:
        optimized_path = Path(staging_directory, file_name)
        session = OnnxSession(graph_path, save_optimized=optimized_path)
        for stale_path in cache_directory.glob("optimized-*.onnx"):
            stale_path.unlink()
        optimized_path.replace(cache_directory / f"{prefix}-{hash_file(optimized_path)}.onnx")
        return session
    return OnnxSession(graph_path)
