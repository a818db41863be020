"""Starting a test cluster, and losing one of its nodes."""

import time

from benchmarks.systems.base import NodeSystem
from benchmarks.workloads.checks import require_equal, require_fresh_processes


async def ready_s(system: NodeSystem, nodes: int) -> float:
    started_at = time.perf_counter()
    alive = await system.grow(nodes)
    elapsed_s = time.perf_counter() - started_at
    require_equal("live nodes", alive, nodes)
    require_fresh_processes([await system.pid_of(await system.spawn())])
    return elapsed_s


async def node_loss_s(system: NodeSystem) -> float:
    actor = await system.spawn(restarts=1)
    pids = [await system.pid_of(actor)]
    killed_at = time.perf_counter()
    await system.kill_node_of_actors()
    while len(set(pids)) == 1:  # The actor outlives its daemon by a moment.
        pids[1:] = [await system.pid_once_restarted(actor)]
    elapsed_s = time.perf_counter() - killed_at
    require_fresh_processes(pids)
    return elapsed_s
