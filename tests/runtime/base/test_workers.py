"""Batching and thread-level parallelism."""

import threading

import pytest

from fieldshot.runtime.base import workers
from fieldshot.runtime.base.workers import map_ordered, map_parallel, split_batches

TIMEOUT_SECONDS = 20


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr(workers, "_core_limit", 2)


def yield_and_raise(count):
    """Yield `count` integers, and then raise OSError."""
    yield from range(count)
    raise OSError("a fake failure")


@pytest.mark.parametrize(
    ("count", "expected"), [(0, []), (3, [[0, 1, 2]]), (7, [[0, 1, 2], [3, 4, 5], [6]])]
)
def test_split_batches_yields_no_empty_batch(count, expected):
    assert list(split_batches(range(count), 3)) == expected


def test_split_batches_ends_batch_when_weight_reaches_size():
    batches = split_batches([9, 1, 1, 2, 0.5, 9, 1], 4, weigh=lambda item: item)
    assert list(batches) == [[9], [1, 1, 2], [0.5, 9], [1]]


def test_split_batches_does_not_read_ahead():
    items = iter(range(9))
    assert next(split_batches(items, 3)) == [0, 1, 2]
    assert next(items) == 3


@pytest.mark.parametrize(("count", "expected"), [(3, [[0, 1, 2]]), (4, [[0, 1, 2], [3]])])
def test_split_batches_yields_incomplete_batch_before_source_error(count, expected):
    batches = []
    with pytest.raises(OSError, match="a fake failure"):
        batches.extend(split_batches(yield_and_raise(count), 3))
    assert batches == expected


@pytest.mark.parametrize("count", [0, 1, 100])
def test_map_parallel_keeps_order(count):
    assert map_parallel(str, range(count)) == list(map(str, range(count)))


def test_map_parallel_runs_items_concurrently():
    barrier = threading.Barrier(2, timeout=TIMEOUT_SECONDS)
    assert sorted(map_parallel(lambda item: barrier.wait(), range(2))) == [0, 1]


def test_map_parallel_raises_item_error_and_stays_usable():
    with pytest.raises(ZeroDivisionError):
        map_parallel(lambda divisor: 1 / divisor, [1, 2, 0, 4])
    assert map_parallel(abs, [-1, -2, -3]) == [1, 2, 3]


def test_nested_map_parallel_does_not_deadlock():
    barrier, results = threading.Barrier(2, timeout=TIMEOUT_SECONDS), []

    def map_inner(outer):
        barrier.wait()  # Every thread of the pool is now occupied.
        return map_parallel(lambda inner: (outer, inner), range(2))

    caller = threading.Thread(target=lambda: results.extend(map_parallel(map_inner, range(2))))
    caller.start()
    caller.join(TIMEOUT_SECONDS)
    assert results == [[(0, 0), (0, 1)], [(1, 0), (1, 1)]]


def test_map_ordered_keeps_order_of_ready_and_scheduled_results():
    results = map_ordered(
        str, range(30), get_ready_result=lambda item: str(item) if item % 3 else None
    )
    assert list(results) == list(map(str, range(30)))


def test_map_ordered_yields_pending_results_before_source_error():
    results = []
    with pytest.raises(OSError, match="a fake failure"):
        results.extend(map_ordered(str, yield_and_raise(3)))
    assert results == ["0", "1", "2"]


def test_map_ordered_reads_at_most_max_pending_items_ahead():
    items = iter(range(100))
    assert next(map_ordered(str, items, max_pending=4)) == "0"
    assert next(items) <= 4
