"""The command line with fake Ray workers that return immediately, to measure the driver alone.

Prints the driver's private memory in MB after each fifth of the run.
"""

import hashlib
import sys
import threading
import time
from functools import partial
from unittest.mock import patch

import psutil

from fieldshot import commands
from fieldshot.cluster.connection import import_ray
from fieldshot.cluster.driver import open_cluster
from fieldshot.cluster.worker import Chunk, WorkerConfig, WorkerObjectRefs
from fieldshot.runtime.types import Candidate, Detection, Prediction
from fieldshot.store.media.identity import FileIdentity, Fingerprint

_SAMPLING_INTERVAL_SECONDS = 0.5


class FakeWorker:
    """A worker that reads no file, and returns rows as large as those of a one-animal frame."""

    def __init__(self, object_refs: WorkerObjectRefs, core_count: int) -> None:
        config: WorkerConfig = import_ray().get(object_refs.config)
        assert config.fitted_heads
        self._labels = config.fitted_heads.support.labels[:5]

    def read_files(self, chunk: Chunk) -> list[FileIdentity]:
        """Return an identity for each file, derived from its path."""
        identities = []
        for path in chunk.paths:
            digest = hashlib.sha256(path.encode()).digest()
            fingerprint = Fingerprint(digest[:16], digest[16:], " ")
            identities.append(FileIdentity(path, "1 1", "1", fingerprint))
        return identities

    def predict_frames(self, chunk: Chunk) -> list[Prediction]:
        """Return the same prediction for each file."""
        return list(map(self._build_prediction, chunk.paths))

    def _build_prediction(self, path: str) -> Prediction:
        detection = Detection("animal", 0.9, (0.1, 0.2, 0.3, 0.4))
        return Prediction(
            path=path,
            label=self._labels[0],
            confidence=0.2,
            known=0.9,
            top=tuple(Candidate(label, 0.2) for label in self._labels),
            time="2026-05-01T06:00:00",
            status="named",
            count=1,
            box=detection.box,
            detections=(detection,),
        )


def _sample_memory(samples_mb: list[int]) -> None:
    """Append the resident size to `samples_mb` forever, without Ray's shared copy of the model."""
    while True:
        memory = psutil.Process().memory_info()
        samples_mb.append((memory.rss - memory.shared) // 10**6)
        time.sleep(_SAMPLING_INTERVAL_SECONDS)


def main() -> None:
    """Run the command in `sys.argv` with fake workers."""
    samples_mb: list[int] = []
    threading.Thread(target=_sample_memory, args=[samples_mb], daemon=True).start()
    open_fake_cluster = partial(open_cluster, worker_class=FakeWorker)
    with patch("fieldshot.project.runner.open_cluster", open_fake_cluster):
        commands.main(sys.argv[1:], standalone_mode=False)
    print(*(samples_mb[len(samples_mb) * fifth // 5 - 1] for fifth in range(1, 6)))


if __name__ == "__main__":
    main()
