"""What a sweep's machinery costs for each trial and for each report."""

import tempfile
import time

from benchmarks.harness.contract import CORES
from benchmarks.systems.base import Sweep, SweepSystem, TrialOutcome
from benchmarks.usercode.trials import chatty, empty, sleepy
from benchmarks.workloads.checks import require, require_equal, require_fresh_processes

_TRIAL_S = 1.0


async def empty_trials_per_s(system: SweepSystem, trials: int) -> float:
    started_at = time.perf_counter()
    finished = await system.run(Sweep(empty, trials))
    elapsed_s = time.perf_counter() - started_at

    outcomes = system.outcomes(finished)
    require_equal(
        "scores", sorted(trial.scores for trial in outcomes), [[number] for number in range(trials)]
    )
    check_isolation(system, outcomes)
    return trials / elapsed_s


async def reports_per_s(system: SweepSystem, reports_each: int) -> float:
    data = {"reports": reports_each, "trials": CORES, "meeting_place": tempfile.mkdtemp()}
    finished = await system.run(Sweep(chatty, CORES, data, overlapping=True))
    # The clock runs until the caller has the results: a report that is only queued does not count.
    finished_at = time.monotonic()

    outcomes = system.outcomes(finished)
    require_equal("scores", [trial.scores for trial in outcomes], [list(range(reports_each))] * CORES)
    return CORES * reports_each / (finished_at - min(trial.last["started_at"] for trial in outcomes))


async def slot_use_percent(system: SweepSystem, trials: int) -> float:
    started_at = time.perf_counter()
    finished = await system.run(Sweep(sleepy, trials, {"duration_s": _TRIAL_S}))
    elapsed_s = time.perf_counter() - started_at

    outcomes = system.outcomes(finished)
    require_equal("scores", sorted(trial.scores for trial in outcomes), [[n] for n in range(trials)])
    check_isolation(system, outcomes)
    percent = 100 * trials * _TRIAL_S / (CORES * elapsed_s)
    require(percent <= 100, "more trials ran at once than there are slots")
    return percent


def check_isolation(system: SweepSystem, outcomes: list[TrialOutcome]) -> None:
    if system.fresh_processes:
        require_fresh_processes([trial.last["pid"] for trial in outcomes])
