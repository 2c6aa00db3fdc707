"""The session wrappers that split and merge batches, on a fake back end."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fieldshot.runtime.backends.batching import (
    MAX_CONCURRENT_BATCHES,
    BatchingSession,
    RowParallelSession,
)

TIMEOUT_SECONDS = 20


class FakeSession:
    """Returns each image's first pixel once `is_ready` is set, and records each batch's size."""

    def __init__(self):
        self.batch_sizes = []
        self.is_ready = threading.Event()
        self.is_ready.set()
        self.error = None

    def run(self, arrays):
        self.batch_sizes.append(len(arrays["pixels"]))
        assert self.is_ready.wait(TIMEOUT_SECONDS)
        if self.error:
            raise self.error
        return [arrays["pixels"][:, 0, 0].astype(np.float32)]


def run_images(session, values):
    """Run one uniform image per value, and return the values that the outputs hold."""
    pixels = np.tile(np.array(values, np.uint8)[:, None, None, None], (1, 2, 2, 3))
    (outputs,) = session.run({"pixels": pixels})
    assert outputs.shape == (len(values), 3)
    return outputs[:, 0].tolist()


@pytest.mark.parametrize(
    ("count", "expected_sizes"), [(1, [1]), (16, [16]), (17, [16, 1]), (40, [16, 16, 8])]
)
def test_batching_session_splits_oversized_batch_in_order(count, expected_sizes):
    fake = FakeSession()
    assert run_images(BatchingSession(fake), range(count)) == list(range(count))
    assert fake.batch_sizes == expected_sizes


def test_batching_session_merges_single_images_while_device_is_busy():
    fake, request_count = FakeSession(), 10
    fake.is_ready.clear()
    session, deadline = BatchingSession(fake), time.monotonic() + TIMEOUT_SECONDS
    with ThreadPoolExecutor(request_count) as executor:
        futures = [executor.submit(run_images, session, [value]) for value in range(request_count)]
        while sum(fake.batch_sizes) + len(session._queue) < request_count:
            assert time.monotonic() < deadline
            time.sleep(0.005)
        fake.is_ready.set()
    assert [future.result() for future in futures] == [[value] for value in range(request_count)]
    assert len(fake.batch_sizes) <= MAX_CONCURRENT_BATCHES + 1


def test_row_parallel_session_runs_each_image_separately_in_order():
    fake = FakeSession()
    assert run_images(RowParallelSession(fake), range(20)) == list(range(20))
    assert fake.batch_sizes == [1] * 20


@pytest.mark.parametrize("wrapper", [BatchingSession, RowParallelSession])
@pytest.mark.parametrize("count", [1, 5])
def test_session_stays_usable_after_errors(wrapper, count):
    fake = FakeSession()
    session, fake.error = wrapper(fake), RuntimeError("a fake failure")
    for _ in range(MAX_CONCURRENT_BATCHES + 1):
        with pytest.raises(RuntimeError, match="a fake failure"):
            run_images(session, range(count))
    fake.error = None
    assert run_images(session, range(count)) == list(range(count))
