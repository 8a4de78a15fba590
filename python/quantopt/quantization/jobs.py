"""Studying the blocks of a model on an executor."""

from collections import deque
from concurrent.futures import Executor, Future
from contextlib import suppress

from .. import _core

# Bounds the blocks that wait in memory, as they are kept until their results are in.
MAX_PENDING_BYTES = 2 << 30


def run_job(block: bytes, options: str, state: bytes) -> bytes:
    return _core.run_job(_core.parse(block), options, state)


def study_on(executor: Executor, planner: _core.Planner, options: str) -> None:
    """A job that the executor loses runs here, where a fault of its own is raised too."""
    pending: deque[tuple[Future[bytes] | None, bytes, bytes]] = deque()

    def finish_oldest() -> None:
        future, block, state = pending.popleft()
        result = None
        with suppress(Exception):
            result = future.result() if future else None
        planner.add_job_result(result or run_job(block, options, state))

    try:
        while job := planner.cut_job():
            block, state, future = job[0].bytecode(), job[1], None
            # A pool of processes takes no more work once one of them has died.
            with suppress(RuntimeError):
                future = executor.submit(run_job, block, options, state)
            pending.append((future, block, state))
            while sum(len(block) + len(state) for _, block, state in pending) > MAX_PENDING_BYTES:
                finish_oldest()
        while pending:
            finish_oldest()
    finally:
        for future, *_ in pending:
            if future:
                future.cancel()
