"""Functions that do nothing, run as tasks."""

import os
import time
from pathlib import Path

from benchmarks.harness.contract import STARTED_AT_VARIABLE
from benchmarks.systems.base import TaskSystem
from benchmarks.usercode.task_functions import echo, increment, pid
from benchmarks.workloads.checks import require, require_equal, require_fresh_processes
from benchmarks.workloads.memory import pss_bytes_by_pid
from benchmarks.workloads.timing import RateTimer

_SERIAL_TASKS_PER_STEP = 100
_MEMORY_SAMPLES = 10


async def first_result_s(system: TaskSystem) -> float:
    worker_pid = await system.result(system.remote(pid)())
    elapsed_s = time.monotonic() - float(os.environ[STARTED_AT_VARIABLE])
    require_fresh_processes([worker_pid])
    return elapsed_s


async def _require_other_process(system: TaskSystem) -> None:
    """This also starts a worker, which would otherwise use up the warm-up's time."""
    require_fresh_processes([await system.result(system.remote(pid)())])


async def burst_per_s(system: TaskSystem, tasks: int) -> float:
    await _require_other_process(system)
    submit, values = system.remote(echo), list(range(tasks))
    for _ in (timer := RateTimer()):
        require_equal("results", await system.results([submit(value) for value in values]), values)
    return timer.per_s * tasks


async def serial_ms(system: TaskSystem) -> float:
    await _require_other_process(system)
    submit, result, values = system.remote(echo), system.result, list(range(_SERIAL_TASKS_PER_STEP))
    for _ in (timer := RateTimer()):
        require_equal("results", [await result(submit(value)) for value in values], values)
    return 1000 / (timer.per_s * len(values))


async def chain_s(system: TaskSystem, length: int) -> float:
    await _require_other_process(system)
    submit = system.remote(increment)
    for first in (timer := RateTimer()):
        task = submit(first)
        for _ in range(length - 1):
            task = submit(task)
        require_equal("the last result", await system.result(task), first + length)
    return 1 / timer.per_s


async def isolated_per_s(system: TaskSystem) -> float:
    submit, pids = system.isolated(pid), []
    for _ in (timer := RateTimer()):
        pids.append(await system.result(submit()))
    require_fresh_processes(pids)
    return timer.per_s


async def long_map(system: TaskSystem, items: int, is_named: int) -> dict[str, float]:
    """The rate, and the most memory at any tenth of the way over that at the first tenth."""
    storage = Path("maps").resolve() if is_named else None
    pss_bytes: list[int] = []
    count, stride, started_at = 0, items // _MEMORY_SAMPLES, time.perf_counter()
    async for value in system.map(echo, range(items), storage):
        if value != count:
            require_equal("a result", value, count)
        count += 1
        if not count % stride:
            pss_bytes.append(sum(pss_bytes_by_pid().values()))
    elapsed_s = time.perf_counter() - started_at
    require_equal("results", count, items)
    if storage:
        kept_bytes = sum(path.stat().st_size for path in storage.rglob("*") if path.is_file())
        require(kept_bytes >= items, f"{kept_bytes} bytes on disk cannot hold {items} results")
    return {"rate": items / elapsed_s, "growth": max(pss_bytes) / pss_bytes[0]}
