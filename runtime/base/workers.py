"""Thread-level parallelism with ordered results and bounded memory.

Threads suffice, because the image decoders and ONNX Runtime release the GIL.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_PENDING_PER_THREAD = 4
_POOL_THREAD_PREFIX = "fieldshot-pool"

_core_limit = 0


def set_core_limit(core_count: int) -> None:
    """Limit this process to `core_count` cores, where it shares its machine with other workers."""
    global _core_limit
    _core_limit = core_count


def get_core_count() -> int:
    """Return the number of cores that this process may use."""
    if _core_limit:
        return _core_limit
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def split_batches(
    items: Iterable[Item], size: float, weigh: Callable[[Item], float] = lambda item: 1
) -> Iterator[list[Item]]:
    """Yield consecutive lists of items, each ending when its total weight reaches `size`.

    If `items` raises, the incomplete batch is yielded before the exception propagates.
    """
    batch: list[Item] = []
    total_weight = 0.0
    try:
        for item in items:
            batch.append(item)
            total_weight += weigh(item)
            if total_weight >= size:
                full_batch, batch, total_weight = batch, [], 0
                yield full_batch
    except Exception:
        if batch:
            yield batch
        raise
    if batch:
        yield batch


def map_parallel(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Apply `function` to a batch's items on the process-wide pool, which has one thread per core.

    Concurrent batches share that pool, so together they never oversubscribe the processor.
    """
    if threading.current_thread().name.startswith(_POOL_THREAD_PREFIX):
        # Waiting for the pool from one of its own threads could deadlock.
        return list(map(function, items))
    results: dict[int, Result] = {}
    indices = iter(range(len(items)))

    def process_remaining() -> None:
        for index in indices:
            results[index] = function(items[index])

    thread_count = get_core_count()
    pool = _get_pool(thread_count, os.getpid())
    for future in [pool.submit(process_remaining) for _ in range(min(len(items), thread_count))]:
        future.result()
    return [results[index] for index in range(len(items))]


@cache
def _get_pool(thread_count: int, process_id: int) -> ThreadPoolExecutor:
    """Return the shared pool. `process_id` is part of the key, as threads do not survive a fork."""
    return ThreadPoolExecutor(thread_count, thread_name_prefix=_POOL_THREAD_PREFIX)


def map_ordered(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    thread_count: int | None = None,
    *,
    max_pending: int | None = None,
    get_ready_result: Callable[[Item], Result | None] = lambda item: None,
) -> Iterator[Result]:
    """Lazily yield `function(item)` for each item in order, computing ahead on new threads.

    Args:
        thread_count: defaults to the number of cores.
        max_pending: how many items may be read ahead. It defaults to four per thread.
        get_ready_result: may return an item's result in the calling thread, where that is
            cheaper than scheduling it.
    """
    thread_count = thread_count or get_core_count()
    max_pending = max_pending or thread_count * _PENDING_PER_THREAD
    pool = ThreadPoolExecutor(thread_count, thread_name_prefix="fieldshot-map")
    pending: deque[Future[Result]] = deque()
    remaining = iter(items)
    try:
        while True:
            try:
                item = next(remaining)
            except StopIteration:
                break
            except Exception:
                # The items that the source produced before it failed still get their results.
                yield from (future.result() for future in pending)
                raise
            if (result := get_ready_result(item)) is None:
                pending.append(pool.submit(function, item))
            elif pending:
                pending.append(Future())
                pending[-1].set_result(result)
            else:
                yield result
            while pending and (len(pending) >= max_pending or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
