"""What one round of reports from thousands of simulated ranks costs their controller."""

import statistics
import tempfile

import actorrt
from benchmarks.systems.base import ActorSystem
from benchmarks.usercode.many_ranks import Controller, Ranks
from benchmarks.workloads.checks import require_equal


async def round_ms(system: ActorSystem, ranks: int, rounds: int) -> dict[str, float]:
    """Medians of CPU time, without and with all that the process does for its sockets."""
    with tempfile.TemporaryDirectory() as run:
        controller = await actorrt.spawn(Controller, run, ranks)
        senders = await actorrt.spawn(Ranks, await controller.endpoint(), ranks)
        direct_s, connected_s = [], []
        for step in range(1, 2 * rounds, 2):
            direct_s.append(await controller.play_round(step))
            started_s = await controller.cpu_s()
            await senders.play_round(step + 1)
            connected_s.append(await controller.cpu_s() - started_s)
        require_equal("journaled steps", await controller.journaled_steps(), [*range(1, 2 * rounds + 1)])
        await actorrt.kill(controller)
    return {"direct": 1000 * statistics.median(direct_s), "connected": 1000 * statistics.median(connected_s)}
