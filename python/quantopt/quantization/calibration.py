"""Running samples into statistics, in this process or on an executor."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import TypeAlias

from .. import _core
from ..execution.arrays import Array
from ..execution.function import Check
from .samples import Reader, Samples
from .statistics import Statistics

Shard: TypeAlias = list[list[Array]]

# Shards start at one batch, so that all workers get some, and double up to this.
MAX_SHARD_BYTES = 32 << 20
# Bounds the samples that wait in memory.
MAX_PENDING_SHARDS = 32


def make_shards(source: Iterable[list[Array]]) -> Iterator[Shard]:
    shard: Shard = []
    limit, size = 1, 0
    for batch in source:
        shard.append(batch)
        size += sum(array.nbytes for array in batch)
        if len(shard) >= limit or size >= MAX_SHARD_BYTES:
            yield shard
            shard, limit, size = [], 2 * len(shard), 0
    if shard:
        yield shard


class Worker(threading.local):
    """Keeps the compiled model from one shard to the next."""

    job: tuple[bytes, str, str] | None = None
    calibrator: _core.Calibrator


worker = Worker()


def calibrate_shard(bytecode: bytes, function: str, target: str, shard: Shard) -> Statistics:
    if worker.job != (bytecode, function, target):
        # The executor has the cores.
        worker.calibrator = _core.parse(bytecode).calibrator(function, target, 1)
        worker.job = bytecode, function, target
    try:
        for batch in shard:
            worker.calibrator.add(batch)
    finally:
        counted = worker.calibrator.take_statistics()
    return Statistics._wrap(counted)


def calibrate_on(
    executor: Executor,
    module: _core.Module,
    function: str,
    target: str,
    source: Iterable[list[Array]],
) -> Statistics:
    total = Statistics._wrap(module.empty_statistics())
    bytecode = module.bytecode()
    pending: deque[Future[Statistics]] = deque()
    try:
        for shard in make_shards(source):
            pending.append(executor.submit(calibrate_shard, bytecode, function, target, shard))
            while pending and (pending[0].done() or len(pending) > MAX_PENDING_SHARDS):
                total.merge(pending.popleft().result())
        while pending:
            total.merge(pending.popleft().result())
    finally:
        for future in pending:
            future.cancel()
    return total


def calibrate(
    module: _core.Module,
    function: str,
    target: str,
    samples: Samples,
    executor: Executor | None,
    check: Check | None = None,
) -> tuple[Statistics, _core.Calibrator]:
    """Takes an annotated module. The calibrator has kept a few of the samples."""
    calibrator = module.calibrator(function, target, 0)
    source = Reader(calibrator).read(samples)
    if check:
        source = map(check, source)
    if executor and calibrator.counts_values():

        def keep(batch: list[Array]) -> list[Array]:
            calibrator.keep(batch)
            return batch

        return calibrate_on(executor, module, function, target, map(keep, source)), calibrator
    for batch in source:
        calibrator.add(batch)
    return Statistics._wrap(calibrator.take_statistics()), calibrator
