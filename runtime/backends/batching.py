"""Session wrappers that adapt a batch of images to what a device runs best."""

import threading
from collections import deque
from concurrent.futures import Future

import numpy as np

from fieldshot.runtime.backends import Arrays, Session
from fieldshot.runtime.base.arrays import Floats, Pixels
from fieldshot.runtime.base.workers import map_parallel

MAX_BATCH_SIZE = 16
# One batch is copied to the GPU while another computes.
MAX_CONCURRENT_BATCHES = 2

_Request = tuple[Pixels, Future[Floats]]


class RowParallelSession:
    """A CPU session that runs each image of a batch separately, spread over the cores.

    Dynamic INT8 takes its range over the whole input, so in a joint run one photo would affect
    another's result.
    """

    def __init__(self, session: Session) -> None:
        self._session = session

    def run(self, arrays: Arrays) -> list[Floats]:
        """Return the first output for `arrays["pixels"]` (n, height, width, 3)."""
        rows = [{"pixels": image[None]} for image in arrays["pixels"]]
        return [np.concatenate([outputs[0] for outputs in map_parallel(self._session.run, rows)])]


class BatchingSession:
    """A GPU session that splits oversized batches, and merges concurrent single-image requests.

    The pipeline sends full batches. Merging serves callers that cannot, such as HTTP requests,
    and happens only while the GPU is busy, so that no request waits for another to arrive.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._condition = threading.Condition()
        self._queue: deque[_Request] = deque()
        self._running_count = 0

    def run(self, arrays: Arrays) -> list[Floats]:
        """Return the first output for `arrays["pixels"]` (n, height, width, 3)."""
        pixels = arrays["pixels"]
        if len(pixels) == 1:
            return [self._run_request(pixels[0])]
        starts = range(0, len(pixels), MAX_BATCH_SIZE)
        chunks = [{"pixels": pixels[start : start + MAX_BATCH_SIZE]} for start in starts]
        return [np.concatenate([self._session.run(chunk)[0] for chunk in chunks])]

    def _run_request(self, image: Pixels) -> Floats:
        """Queue one image, and run queued batches until some thread has computed its output."""
        result: Future[Floats] = Future()
        with self._condition:
            self._queue.append((image, result))
        while requests := self._take_requests(result):
            try:
                pixels = np.stack([queued_image for queued_image, _ in requests])
                outputs = self._session.run({"pixels": pixels})[0]
                for (_, future), output in zip(requests, outputs, strict=True):
                    future.set_result(output[None])
            except BaseException as error:
                # This includes an interrupt, or the other threads would block for ever.
                for _, future in requests:
                    future.set_exception(error)
            with self._condition:
                self._running_count -= 1
                self._condition.notify_all()
        return result.result()

    def _take_requests(self, result: Future[Floats]) -> list[_Request]:
        """Wait for a free slot and dequeue a batch, or return [] once `result` is done."""
        with self._condition:
            self._condition.wait_for(
                lambda: (
                    result.done() or (self._queue and self._running_count < MAX_CONCURRENT_BATCHES)
                )
            )
            if result.done():
                return []
            self._running_count += 1
            return [self._queue.popleft() for _ in range(min(len(self._queue), MAX_BATCH_SIZE))]
