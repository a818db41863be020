"""Starting actors, and restarting them after a crash."""

import asyncio
import os
import signal
import statistics
import time

from benchmarks.systems.base import ActorSystem
from benchmarks.workloads.checks import require_fresh_processes
from benchmarks.workloads.timing import RateTimer

_PAUSE_BEFORE_KILL_S = 0.25


async def spawns_per_s(system: ActorSystem) -> float:
    pids = []
    for _ in (timer := RateTimer()):
        actor = await system.spawn()
        pids.append(await system.pid_of(actor))
        await system.kill(actor)
    require_fresh_processes(pids)
    return timer.per_s


async def restart_s(system: ActorSystem, kills: int) -> float:
    actor = await system.spawn(restarts=kills)
    pids, delays_s = [await system.pid_of(actor)], []
    for _ in range(kills):
        require_fresh_processes(pids)
        await asyncio.sleep(_PAUSE_BEFORE_KILL_S)
        killed_at = time.perf_counter()
        os.kill(pids[-1], signal.SIGKILL)
        pids.append(await system.pid_once_restarted(actor))
        delays_s.append(time.perf_counter() - killed_at)
    require_fresh_processes(pids)
    return statistics.median(delays_s)
