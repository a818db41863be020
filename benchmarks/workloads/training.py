"""What a training run's machinery costs: at the start, at each report, and after a rank's death.

Two gloo ranks train a small network under DDP, and take turns to send themselves SIGKILL. When useful steps
are counted, each step also sleeps in place of an accelerator's work, so that a drift in the machine's speed
does not pass for lost steps. A kill loses up to a second of steps, and two kills do not average that out.
Each system is compared with its own unbroken run.

The time of a checkpoint's report is the rank's wait, and not the commit that goes on behind it.
"""

import os
import statistics
import tempfile
from functools import partial

from benchmarks.harness.contract import STARTED_AT_VARIABLE
from benchmarks.systems.base import TrainSystem
from benchmarks.usercode import big_file, ranks
from benchmarks.usercode.notes import Notes
from benchmarks.workloads.checks import require, require_equal
from benchmarks.workloads.training_checks import first_collectives_at, mean_hold_up_ms, useful_losses

# Stands for an accelerator's work. Steps that only compute would measure the drift of the machine's speed.
STEP_PAUSE_S = 0.05
# Early in its period, so that the end of the run does not cut a slow recovery short.
KILL_OFFSET_S = 2.5


async def start_and_restart_s(system: TrainSystem, kills: int) -> dict[str, float]:
    notes = Notes(tempfile.mkdtemp())
    await system.run(partial(ranks.meet, notes=notes, kills=kills), max_failures=kills)

    first_at, *later_at = first_collectives_at(notes, kills)
    delays_s = [at - kill["at"] for at, kill in zip(later_at, notes.read("kills"), strict=True)]
    return {
        "start": first_at - float(os.environ[STARTED_AT_VARIABLE]),
        "restart": statistics.median(delays_s),
    }


async def report_ms(system: TrainSystem, reports: int) -> float:
    notes = Notes(tempfile.mkdtemp())
    outcome = await system.run(partial(ranks.report_each_step, notes=notes, reports=reports))

    require_equal("reports", outcome.numbers, list(range(ranks.WARM_UP_REPORTS + reports)))
    return mean_hold_up_ms(notes, reports)


async def checkpoint_report_ms(system: TrainSystem, checkpoints: int, size_mb: int) -> float:
    notes = Notes(tempfile.mkdtemp())
    fit = partial(ranks.report_big_checkpoints, notes=notes, checkpoints=checkpoints, size_mb=size_mb)
    outcome = await system.run(fit)

    require_equal("reports", outcome.numbers, list(range(checkpoints)))
    require(outcome.checkpoint is not None, "the run has no checkpoint")
    require(big_file.is_whole(outcome.checkpoint, size_mb, checkpoints - 1), "the last checkpoint differs")
    return mean_hold_up_ms(notes, checkpoints)


async def useful_steps_percent(
    system: TrainSystem, kills: int, period_s: int, steps_per_checkpoint: int
) -> float:
    async def losses(kills_after_s: list[float]) -> list[float]:
        notes = Notes(tempfile.mkdtemp())
        fit = partial(
            ranks.train_for,
            notes=notes,
            duration_s=kills * period_s,
            pause_s=STEP_PAUSE_S,
            steps_per_checkpoint=steps_per_checkpoint,
            kills_after_s=kills_after_s,
        )
        outcome = await system.run(fit, max_failures=len(kills_after_s))
        first_collectives_at(notes, len(kills_after_s))
        return useful_losses(notes, steps=outcome.numbers[-1])

    # The broken run is first, so that it gains nothing from what the system learns in the other.
    broken = await losses([KILL_OFFSET_S + number * period_s for number in range(kills)])
    unbroken = await losses([])
    shared = min(len(broken), len(unbroken))
    require_equal("losses of the broken run", broken[:shared], unbroken[:shared])
    return 100 * len(broken) / len(unbroken)
