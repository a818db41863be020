"""What a sweep's machinery costs for each trial and for each report."""

import tempfile
import time

from benchmarks.harness.contract import CORES
from benchmarks.systems.base import Sweep, SweepSystem, TrialOutcome
from benchmarks.usercode.trials import chatty, empty
from benchmarks.workloads.checks import require_equal, require_fresh_processes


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


def check_isolation(system: SweepSystem, outcomes: list[TrialOutcome]) -> None:
    if system.fresh_processes:
        require_fresh_processes([trial.last["pid"] for trial in outcomes])
