"""Many real daemons and actors on one host."""

import asyncio
import time
from collections import Counter

import psutil

import actorrt
from actorrt.testing import Cluster
from benchmarks.usercode.probe import Probe
from benchmarks.workloads.checks import require, require_equal, require_fresh_processes
from benchmarks.workloads.memory import pss_bytes_by_pid

MEMORY_BYTES_MAX = 12e9
_SPARE_BYTES_MIN = 2e9
_BATCH = 100
_CHECKS = (
    4  # Of the sum of all processes, which takes long. What the machine has left is read for each batch.
)
_IDLE_S = 5.0


def measure(daemons: int, actors: int) -> dict[str, float]:
    return asyncio.run(_measure(daemons, actors))


async def _measure(daemons: int, actors: int) -> dict[str, float]:
    async with Cluster() as cluster:
        started_s = time.perf_counter()
        nodes = [await cluster.add_node(num_cpus=actors // daemons) for _ in range(daemons)]
        daemons_s = time.perf_counter() - started_s
        async with actorrt.init():
            handles, start_s, memory_bytes = await _ramp_up(actors)
            pids = await asyncio.gather(*(handle.pid() for handle in handles))
            require_fresh_processes(pids)
            idle_percent = await _idle_percent()
            started_s = time.perf_counter()
            echoes = await asyncio.gather(*(handle.echo(number) for number, handle in enumerate(handles)))
            call_all_s = time.perf_counter() - started_s
            require_equal("echoes", echoes, [*range(actors)])
            require_equal("live nodes", sum(node.alive for node in await actorrt.nodes()), daemons)
            daemon_pids = Counter(psutil.Process(psutil.Process(pid).ppid()).ppid() for pid in pids)
            require_equal("actors by daemon", daemon_pids, {node.pid: actors // daemons for node in nodes})
    require_equal("actors left", [pid for pid in pids if psutil.pid_exists(pid)], [])
    return {
        "daemons_s": daemons_s,
        "start_s": start_s,
        "memory_gb": memory_bytes / 1e9,
        "idle_percent": idle_percent,
        "call_all_ms": 1000 * call_all_s,
    }


async def _ramp_up(actors: int) -> tuple[list[actorrt.ActorHandle], float, int]:
    """The actors, the time until all had answered, and the memory of all processes then."""

    async def start() -> actorrt.ActorHandle:
        handle = await actorrt.options(num_cpus=1).spawn(Probe)
        await handle.pid()
        return handle

    handles: list[actorrt.ActorHandle] = []
    start_s, memory_bytes = 0.0, await _memory_bytes()
    for check in range(1, _CHECKS + 1):
        while missing := actors * check // _CHECKS - len(handles):
            require(psutil.virtual_memory().available > _SPARE_BYTES_MIN, "the machine is short of memory")
            started_s = time.perf_counter()
            handles += await asyncio.gather(*(start() for _ in range(min(_BATCH, missing))))
            start_s += time.perf_counter() - started_s
        earlier_bytes, memory_bytes = memory_bytes, await _memory_bytes()
        next_bytes = memory_bytes + (memory_bytes - earlier_bytes) * (check < _CHECKS)
        require(next_bytes < MEMORY_BYTES_MAX, f"{len(handles)} actors take {memory_bytes / 1e9:.1f} GB")
    return handles, start_s, memory_bytes


async def _memory_bytes() -> int:
    return sum((await asyncio.to_thread(pss_bytes_by_pid)).values())


async def _idle_percent() -> float:
    """Of one core, for all processes but this one."""

    def cpu_s() -> float:
        return sum(sum(it.cpu_times()[:2]) for it in processes)

    processes = psutil.Process().children(recursive=True)
    started_s, before_s = time.perf_counter(), cpu_s()
    await asyncio.sleep(_IDLE_S)
    elapsed_s = time.perf_counter() - started_s
    return 100 * (cpu_s() - before_s) / elapsed_s
