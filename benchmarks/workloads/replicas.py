"""What replica groups cost: at each step, and when one of them is killed.

Two groups of one gloo rank train a network whose step has two parts. When useful steps are counted, each part
also sleeps in place of an accelerator's work. A `Replica` that is alone computes both parts, so its step
takes twice as long. torchft's survivor keeps its pace and drops the other part, so its step counts as half.
That figure compares two runs, so a drift in the machine's speed can move it by about 1%.
"""

import asyncio
import os
import signal
import statistics
import tempfile
import time
from functools import partial
from typing import Any

from benchmarks.systems.base import GROUPS, ReplicaSystem
from benchmarks.usercode import replicas
from benchmarks.usercode.notes import Notes
from benchmarks.workloads.checks import require, require_equal, require_fresh_processes
from benchmarks.workloads.replica_checks import committed_steps, final_weights, longest_pause_s
from benchmarks.workloads.training import KILL_OFFSET_S, STEP_PAUSE_S

_SETTLE_S = 0.5  # Both groups train for at least this long before a kill.
_POLL_S = 0.05


async def step_ms(
    system: ReplicaSystem, width: int, depth: int, blocks: int, block_steps: int
) -> dict[str, float]:
    notes = Notes(tempfile.mkdtemp())
    sizes = {"width": width, "depth": depth, "blocks": blocks, "block_steps": block_steps}
    await system.run(partial(replicas.take_turns_with_ddp, notes=notes, **sizes), groups_min=GROUPS)

    weights = final_weights(notes, steps=(1 + blocks) * block_steps)
    twins = notes.read("twins")
    require_equal("DDP's weights", [twin["trained"] for twin in twins], [weights] * GROUPS)
    require(weights != twins[0]["untrained"], "the weights did not change")
    timed = notes.read("timed")
    return {name: max(note[name] for note in timed) / (blocks * block_steps) * 1000 for name in timed[0]}


async def recovery_s(system: ReplicaSystem, kills: int) -> dict[str, float]:
    notes = await _train_with_kills(system, [KILL_OFFSET_S] * kills, duration_s=0, pause_s=0)

    steps = notes.read("steps")
    outages = list(zip(notes.read("kills"), notes.read("joined")[GROUPS:], strict=True))
    return {
        "pause": statistics.median(longest_pause_s(steps, kill, joined) for kill, joined in outages),
        "rejoin": statistics.median(joined["at"] - kill["at"] for kill, joined in outages),
    }


async def useful_steps_percent(system: ReplicaSystem, kills: int, period_s: int) -> float:
    async def useful_parts(kills_after_s: list[float]) -> int:
        notes = await _train_with_kills(system, kills_after_s, kills * period_s, STEP_PAUSE_S)
        began_at = notes.read("joined")[GROUPS - 1]["at"]
        steps = committed_steps(notes)
        return sum(len(step["parts"]) for step in steps if 0 < step["at"] - began_at <= kills * period_s)

    # The broken run is first, so that it gains nothing from what the system learns in the other.
    broken = await useful_parts([KILL_OFFSET_S + number * period_s for number in range(kills)])
    return 100 * broken / await useful_parts([])


async def _train_with_kills(
    system: ReplicaSystem, kills_after_s: list[float], duration_s: float, pause_s: float
) -> Notes:
    """Times count from when both groups have made a step. Returns the notes, once they have been checked."""
    notes = Notes(tempfile.mkdtemp())
    fit = partial(replicas.train_until_stopped, notes=notes, pause_s=pause_s)
    await asyncio.gather(
        system.run(fit, groups_min=1, max_failures=len(kills_after_s)),
        _kill_in_turn_and_stop(notes, kills_after_s, duration_s),
    )

    pids = [note["pid"] for note in notes.read("joined")]
    require_equal("processes that trained", len(pids), GROUPS + len(kills_after_s))
    require_fresh_processes(pids)
    steps, alone = committed_steps(notes), replicas.Network()
    for step in steps:
        alone.train(step["step"], step["parts"])
    require_equal("final weights", final_weights(notes, len(steps)), alone.digest())
    return notes


async def _kill_in_turn_and_stop(notes: Notes, kills_after_s: list[float], duration_s: float) -> None:
    joined = await _settled(notes, GROUPS)
    began_at = joined[-1]["at"]
    for number, after_s in enumerate(kills_after_s):
        await asyncio.sleep(began_at + after_s - time.monotonic())
        victim = {note["group"]: note for note in joined}[number % GROUPS]
        notes.add("kills", group=victim["group"], at=time.monotonic())
        os.kill(victim["pid"], signal.SIGKILL)
        joined = await _settled(notes, len(joined) + 1)
    await asyncio.sleep(began_at + duration_s - time.monotonic())
    notes.add("stop")


async def _settled(notes: Notes, processes: int) -> list[dict[str, Any]]:
    while len(joined := notes.read("joined")) < processes:
        await asyncio.sleep(_POLL_S)
    await asyncio.sleep(_SETTLE_S)
    return joined
