"""Optuna, in the caller's process and with its default storage, which is memory."""

from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

import optuna

from benchmarks.systems.base import Halving, Sweep, SweepSystem, TrialOutcome


class OptunaSweeps(SweepSystem):
    fresh_processes = False

    def running(self) -> AbstractAsyncContextManager[object]:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        return nullcontext()

    async def run(self, sweep: Sweep) -> Any:
        def objective(trial: optuna.Trial) -> float:
            for step, metrics in enumerate(sweep.trial(trial.number, **sweep.data), start=1):
                trial.report(metrics["score"], step)
                if pruned := sweep.halving and trial.should_prune():
                    break
            trial.set_user_attr("last", metrics)
            if pruned:
                raise optuna.TrialPruned
            return metrics["score"]

        study = optuna.create_study(
            direction="maximize", sampler=optuna.samplers.RandomSampler(), pruner=_pruner(sweep.halving)
        )
        # Its jobs are threads, which contend for the interpreter lock: more are used only when they must be.
        study.optimize(objective, n_trials=sweep.trials, n_jobs=sweep.trials if sweep.overlapping else 1)
        return study

    def outcomes(self, finished: Any) -> list[TrialOutcome]:
        return [
            TrialOutcome(list(trial.intermediate_values.values()), trial.user_attrs["last"])
            for trial in finished.trials
        ]


def _pruner(halving: Halving | None) -> optuna.pruners.BasePruner:
    if halving is None:
        return optuna.pruners.NopPruner()
    return optuna.pruners.SuccessiveHalvingPruner(
        min_resource=halving.grace_period, reduction_factor=halving.reduction_factor
    )
