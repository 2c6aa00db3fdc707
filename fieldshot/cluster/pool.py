"""Scheduling a job's chunks on Ray actors, and collecting the results in order."""

import math
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fieldshot.cluster.worker import Chunk
from fieldshot.runtime.base.errors import FieldshotError

# More threads in one process would contend for the GIL.
_MAX_CORES_PER_CPU_ACTOR = 4
# An actor receives its next chunk before it finishes the current one.
_MAX_RUNNING_CALLS_PER_ACTOR = 2
# Limits how far fast actors can get ahead of a slow one.
_MAX_PENDING_CHUNKS_PER_ACTOR = 8
_MAX_TASK_RETRIES = 3
# Ray restarts an actor only where resources are free, so a lost node's chunks could wait forever.
_RESUBMIT_TIMEOUT_SECONDS = 10


def plan_actors(
    node_resources: Iterable[Mapping[str, float]], device: str
) -> list[tuple[int, int]]:
    """Return (core count, GPU count) for each actor: one per GPU, or per group of CPU cores.

    Args:
        node_resources: Ray's resource dictionary for each live node.
        device: The `--device` option, which decides whether GPUs and CPU-only nodes are used.
    """
    plan = []
    for resources in node_resources:
        core_count = int(resources.get("CPU", 0))
        gpu_count = 0 if device == "cpu" else int(resources.get("GPU", 0))
        if gpu_count and core_count:
            plan += [(max(core_count // gpu_count, 1), 1)] * min(gpu_count, core_count)
        elif device in ("auto", "cpu"):
            actor_count = math.ceil(core_count / _MAX_CORES_PER_CPU_ACTOR)
            plan += [((core_count + index) // actor_count, 0) for index in range(actor_count)]
    if not plan:
        raise FieldshotError(f"no node of the cluster has the resources for --device {device}")
    # Schedule the largest actors first, while they still fit.
    return sorted(plan, reverse=True)


def start_actors(
    ray: Any, worker_class: type, plan: Sequence[tuple[int, int]], *arguments: object
) -> list[Any]:
    """Start `worker_class(*arguments, core_count)` as an actor for each entry of `plan`."""
    actor_class = ray.remote(
        max_restarts=-1,
        max_task_retries=_MAX_TASK_RETRIES,
        max_concurrency=2 * _MAX_RUNNING_CALLS_PER_ACTOR,
    )(worker_class)
    return [
        actor_class.options(num_cpus=core_count, num_gpus=gpu_count).remote(*arguments, core_count)
        for core_count, gpu_count in plan
    ]


@dataclass
class _PendingChunk:
    """A submitted chunk whose result has not been yielded yet."""

    chunk: Chunk
    result_refs: list[Any] = field(default_factory=list)  # one for each submission
    submit_time: float = 0.0  # of the last submission, from `time.monotonic`


def call_actors_ordered(
    ray: Any, actors: Sequence[Any], method_name: str, chunks: Iterable[Chunk]
) -> Iterator[list[Any]]:
    """Call `method_name` for each chunk on the least loaded actor, and yield the results in order.

    If the oldest chunk is overdue and an actor is idle, the chunk is submitted again.
    """
    remaining_chunks = iter(chunks)
    pending = deque[_PendingChunk]()
    actor_index_by_ref: dict[Any, int] = {}  # of the running calls
    call_counts = [0] * len(actors)

    def submit_chunk(pending_chunk: _PendingChunk) -> None:
        actor_index = call_counts.index(min(call_counts))
        result_ref = getattr(actors[actor_index], method_name).remote(pending_chunk.chunk)
        pending_chunk.result_refs.append(result_ref)
        pending_chunk.submit_time = time.monotonic()
        actor_index_by_ref[result_ref] = actor_index
        call_counts[actor_index] += 1

    max_pending = _MAX_PENDING_CHUNKS_PER_ACTOR * len(actors)
    while True:
        while min(call_counts) < _MAX_RUNNING_CALLS_PER_ACTOR and len(pending) < max_pending:
            if (chunk := next(remaining_chunks, None)) is None:
                break
            pending.append(_PendingChunk(chunk))
            submit_chunk(pending[-1])
        if not pending:
            return
        oldest = pending[0]
        finished_refs = [ref for ref in oldest.result_refs if ref not in actor_index_by_ref]
        if running_refs := list(actor_index_by_ref):
            if not finished_refs:
                ray.wait(running_refs, timeout=1)
            ready_refs, _ = ray.wait(running_refs, num_returns=len(running_refs), timeout=0)
            for ref in ready_refs:
                call_counts[actor_index_by_ref.pop(ref)] -= 1
        if finished_refs:
            yield _fetch_result(ray, finished_refs[0], pending.popleft().chunk)
        elif 0 in call_counts and time.monotonic() - oldest.submit_time > _RESUBMIT_TIMEOUT_SECONDS:
            submit_chunk(oldest)


def _fetch_result(ray: Any, result_ref: Any, chunk: Chunk) -> list[Any]:
    try:
        return list(ray.get(result_ref))
    except ray.exceptions.RayError as error:
        # Ray wraps a worker's exception in one whose message is the whole traceback.
        if isinstance(cause := getattr(error, "cause", None), FieldshotError):
            raise cause from None
        summary = str(cause or error).strip().splitlines()[0]
        raise FieldshotError(
            f"the workers failed on {len(chunk.paths)} file(s), starting with {chunk.paths[0]} "
            f"({summary})"
        ) from error
