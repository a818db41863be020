"""Small calls to one actor."""

from benchmarks.systems.base import ActorSystem
from benchmarks.workloads.checks import require_equal, require_fresh_processes
from benchmarks.workloads.timing import RateTimer

# Reading the clock and checking once for many calls keeps the harness out of the fastest figures.
_SERIAL_CALLS_PER_STEP = 100


async def serial_per_s(system: ActorSystem) -> float:
    actor = await system.spawn()
    echo, reply = system.method(actor, "echo"), system.reply
    values = list(range(_SERIAL_CALLS_PER_STEP))
    for _ in (timer := RateTimer()):
        require_equal("replies", [await reply(echo(value)) for value in values], values)
    require_fresh_processes([await system.pid_of(actor)])
    return timer.per_s * len(values)


async def serial_ms(system: ActorSystem) -> float:
    return 1000 / await serial_per_s(system)


async def pipelined_per_s(system: ActorSystem, in_flight: int) -> float:
    actor = await system.spawn()
    echo = system.method(actor, "echo")
    values = list(range(in_flight))
    for _ in (timer := RateTimer()):
        require_equal("replies", await system.replies([echo(value) for value in values]), values)
    require_fresh_processes([await system.pid_of(actor)])
    return timer.per_s * len(values)
