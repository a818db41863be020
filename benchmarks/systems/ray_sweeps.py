"""Ray Tune, with a fresh process for each trial (its default) or reusing them."""

from contextlib import AbstractAsyncContextManager
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler

from benchmarks.systems.base import Sweep, SweepSystem, TrialOutcome
from benchmarks.systems.ray_cluster import ray_cluster
from benchmarks.workloads.checks import require_equal


class RaySweeps(SweepSystem):
    fresh_processes = True

    def running(self) -> AbstractAsyncContextManager[object]:
        return ray_cluster()

    async def run(self, sweep: Sweep) -> Any:
        trial = sweep.trial  # The closure must not capture the sweep, and with it the data.

        def trainable(config: dict[str, int], **data: Any) -> None:
            for metrics in trial(config["number"], **data):
                tune.report(metrics)

        return tune.Tuner(
            tune.with_parameters(trainable, **sweep.data),
            param_space={"number": tune.grid_search(list(range(sweep.trials)))},
            tune_config=tune.TuneConfig(
                metric="score",
                mode="max",
                scheduler=ASHAScheduler(**sweep.halving._asdict()) if sweep.halving else None,
                reuse_actors=not self.fresh_processes,
            ),
            run_config=tune.RunConfig(verbose=0),
        ).fit()

    def outcomes(self, finished: Any) -> list[TrialOutcome]:
        require_equal("errors", finished.errors, [])
        return [TrialOutcome(trial.metrics_dataframe["score"].tolist(), trial.metrics) for trial in finished]


class ReusingRaySweeps(RaySweeps):
    fresh_processes = False
