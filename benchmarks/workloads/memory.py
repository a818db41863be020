"""What a system keeps in memory for one idle actor.

PSS divides shared pages among all processes that map them, so other Python processes on the machine lower
every system's figure by a few megabytes.
"""

import asyncio
import os

from benchmarks.systems.base import ActorSystem
from benchmarks.workloads.checks import require, require_fresh_processes

_SETTLE_S = 1.0


async def idle_pss_mb(system: ActorSystem) -> float:
    actor = await system.spawn()
    actor_pid = await system.pid_of(actor)
    require_fresh_processes([actor_pid])
    await asyncio.sleep(_SETTLE_S)
    pss_bytes = pss_bytes_by_pid()
    require(pss_bytes.get(actor_pid, 0) > 0, "the actor's process was not among those counted")
    return sum(pss_bytes.values()) / 1e6


def pss_bytes_by_pid() -> dict[int, int]:
    """The sandbox's /proc shows the program's processes, the harness's process 1 and no other."""
    return {int(name): _pss_bytes(name) for name in os.listdir("/proc") if name.isdigit() and name != "1"}


def _pss_bytes(pid: str) -> int:
    try:
        with open(f"/proc/{pid}/smaps_rollup") as lines:
            return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith("Pss:"))
    except (FileNotFoundError, ProcessLookupError):
        return 0  # It has ended since the listing.
