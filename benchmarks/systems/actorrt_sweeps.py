"""actorrt's sweeps, on a private cluster."""

from contextlib import AbstractAsyncContextManager
from typing import Any

import actorrt
from actorrt import tune
from benchmarks.harness.contract import CORES
from benchmarks.systems.base import Sweep, SweepSystem, TrialOutcome
from benchmarks.workloads.checks import require_equal


class ActorrtSweeps(SweepSystem):
    fresh_processes = True

    def running(self) -> AbstractAsyncContextManager[object]:
        return actorrt.init(num_cpus=CORES)

    async def run(self, sweep: Sweep) -> Any:
        trial = sweep.trial  # The closure must not capture the sweep, and with it the data.

        def trainable(config: dict[str, int], **data: Any) -> None:
            for metrics in trial(config["number"], **data):
                actorrt.report(metrics)

        return await tune.run(
            trainable,
            {"number": tune.grid_search(list(range(sweep.trials)))},
            metric="score",
            mode="max",
            scheduler=tune.ASHA(**sweep.halving._asdict()) if sweep.halving else tune.FIFOScheduler(),
            data=dict(sweep.data),
            progress=False,
        )

    def outcomes(self, finished: Any) -> list[TrialOutcome]:
        require_equal("errors", [trial.error for trial in finished if trial.status != "TERMINATED"], [])
        return [
            TrialOutcome([result["score"] for result in trial.history], trial.last_result)
            for trial in finished
        ]
