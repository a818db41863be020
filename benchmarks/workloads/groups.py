"""Calls to every member of a group."""

from benchmarks.systems.base import ActorSystem, GroupSystem
from benchmarks.workloads.arrays import Payload, argument_gib_per_s
from benchmarks.workloads.checks import require_equal, require_fresh_processes
from benchmarks.workloads.timing import RateTimer

MEMBERS = 8


async def call_ms(system: GroupSystem) -> float:
    call = await system.spawn_group(MEMBERS)
    require_fresh_processes(await call("pid"))
    for step in (timer := RateTimer()):
        require_equal("replies", await call("echo", step), [step] * MEMBERS)
    return 1000 / timer.per_s


async def array_ms(system: GroupSystem, size_bytes: int, calls_min: int) -> float:
    call, payload = await system.spawn_group(MEMBERS), Payload(size_bytes)
    require_fresh_processes(await call("pid"))
    for step in (timer := RateTimer(calls_min)):
        first, *others = await call("read", payload.at(step))
        payload.check(step, first)
        require_equal("sums of the other members", others, [first] * (MEMBERS - 1))
    return 1000 / timer.per_s


async def array_to_one_actor_ms(system: ActorSystem, size_bytes: int, calls_min: int) -> float:
    return 1000 * size_bytes / 2**30 / await argument_gib_per_s(system, size_bytes, calls_min)
