"""The engine cache: TensorRT plan files, each stored only after it has passed a parity check."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from fieldshot.export.engines.builder import Profile, build_plan
from fieldshot.runtime.backends.cuda import Cuda
from fieldshot.runtime.backends.tensorrt import EngineSession, TensorRT
from fieldshot.runtime.base.errors import DeviceError, UnavailableError
from fieldshot.runtime.base.files import get_cache_directory, write_file_atomically
from fieldshot.runtime.models.bundle import HEAD, LAYERS, Bundle

logger = logging.getLogger(__name__)

# Increment it whenever the same graph would be built differently.
_REVISION = 2
# One crash during a build may be a power cut, so a second attempt is allowed.
_MAX_CRASH_COUNT = 2

# Raises DeviceError to reject a newly built engine.
EngineCheck = Callable[[EngineSession], object]


def get_engine_directory() -> Path:
    """Return the directory of cached engines."""
    return get_cache_directory() / "engines"


@dataclass(frozen=True)
class EngineStore:
    """Loads a bundle's engines from the cache, and builds those that are missing."""

    bundle: Bundle
    tensorrt: TensorRT
    cuda: Cuda
    retry: bool  # whether to build again an engine that failed before

    def open_engine(
        self, graph_name: str, precision: str, profile: Profile, check: EngineCheck
    ) -> EngineSession:
        """Return the cached engine, or build one and cache it if it passes `check`."""
        hardware = [self.tensorrt.module.__version__, self.cuda.name]
        graph_digest = self.bundle.manifest.files[graph_name]
        key = _compute_key(_REVISION, hardware, graph_digest, precision, profile)
        plan_path = get_engine_directory() / f"{graph_name.split('.')[0]}-{precision}-{key}.plan"
        if session := self._load_cached_engine(graph_name, plan_path):
            return session
        plan_path.parent.mkdir(parents=True, exist_ok=True)
        # Concurrent builds could exhaust a Jetson's memory, and would distort each other's timings.
        with FileLock(plan_path.with_name("building.lock")):
            if session := self._load_cached_engine(graph_name, plan_path):
                return session
            with self._record_failure(plan_path, f"{graph_name} in {precision}"):
                logger.info(
                    "Building an engine from %s in %s. This can take minutes.",
                    graph_name,
                    precision,
                )
                timing_path = plan_path.with_name(f"timings-{_compute_key(hardware)}.cache")
                with self.cuda.activate_context():
                    plan, timing_cache = build_plan(
                        self.tensorrt,
                        self.bundle.get_verified_path(graph_name),
                        precision,
                        profile,
                        _read_with_checksum(timing_path),
                    )
                _write_with_checksum(timing_path, timing_cache)
                session = self._create_session(graph_name, plan)
                check(session)
            _write_with_checksum(plan_path, plan)
        return session

    def _load_cached_engine(self, graph_name: str, plan_path: Path) -> EngineSession | None:
        if plan := _read_with_checksum(plan_path):
            with suppress(DeviceError):
                return self._create_session(graph_name, plan)
        return None

    @contextmanager
    def _record_failure(self, plan_path: Path, description: str) -> Iterator[None]:
        """Record a failed build, so that later starts fail at once instead of after minutes."""
        error_path = plan_path.with_suffix(".refused")
        # A process that is killed for lack of memory cannot record that. It leaves this file
        # behind, with one byte for each attempt.
        attempts_path = plan_path.with_suffix(".attempts")
        crash_count = attempts_path.stat().st_size if attempts_path.exists() else 0
        if not self.retry and (error_path.exists() or crash_count >= _MAX_CRASH_COUNT):
            if error_path.exists():
                cause = error_path.read_text("utf-8")
            else:
                cause = f"building {description} has ended the process twice, perhaps out of memory"
            raise DeviceError(f"{cause} (`export --trt` tries again)")
        _write_file(attempts_path, bytes(crash_count + 1))
        try:
            yield
            error_path.unlink(missing_ok=True)
        except DeviceError as error:
            # A faulty installation fails at once, and may be repaired before the next start.
            if not isinstance(error, UnavailableError):
                _write_file(error_path, str(error).encode())
            raise
        finally:
            attempts_path.unlink()

    def _create_session(self, graph_name: str, plan: bytes) -> EngineSession:
        batched = graph_name not in (HEAD, LAYERS)
        return EngineSession(self.tensorrt, self.cuda, plan, batched=batched)


def _compute_key(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def _read_with_checksum(path: Path) -> bytes:
    """Return the file's content, or b"" if it is missing or damaged: TensorRT validates nothing."""
    with suppress(FileNotFoundError):
        content = path.read_bytes()
        if path.with_suffix(".sha256").read_bytes() == hashlib.sha256(content).hexdigest().encode():
            return content
    return b""


def _write_with_checksum(path: Path, content: bytes) -> None:
    _write_file(path, content)
    _write_file(path.with_suffix(".sha256"), hashlib.sha256(content).hexdigest().encode())


def _write_file(path: Path, content: bytes) -> None:
    with write_file_atomically(path, overwrite=True) as stream:
        stream.write(content)
