"""What a sweep returns, and reading it back from its folder."""

import importlib.util
import os
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Literal, overload

from actorrt.display.notebook import summary_html
from actorrt.runs.formatting.numbers import number_names
from actorrt.runs.records import Record, Reported
from actorrt.storage.metrics import Mode, check_mode
from actorrt.storage.run_folder import as_public, locate
from actorrt.tune.errors import TuneError
from actorrt.tune.goal import Goal, checked_goal
from actorrt.tune.kind import SWEEP
from actorrt.tune.ledger import SweepLedger
from actorrt.tune.ranking import best_trials, lowest_cost, pareto_front, trial_cost, why_no_best
from actorrt.tune.records import TrialFailed, TrialStarted, TrialTerminated
from actorrt.tune.summary import SweepSummary
from actorrt.tune.trial import Trial
from actorrt.tune.trial_state import TrialState, TrialStatus

_MODES: tuple[Mode, ...] = ("min", "max")


class Results(Sequence[Trial]):
    """The trials of a sweep, in the order they were created. `tune.run` and `tune.load` return it."""

    def __init__(self, ledger: SweepLedger) -> None:
        self._ledger = ledger
        self._summary = SweepSummary(SWEEP, ledger)

    @property
    def path(self) -> Path | str:
        """The run's folder, which `tune.load` reads. On remote storage, its URL."""
        return as_public(self._ledger.run)

    @property
    def errors(self) -> list[BaseException]:
        """The `error` of each trial that failed."""
        return [trial.error for trial in self._ledger.states if trial.error is not None]

    @property
    def best(self) -> Trial:
        """The trial with the best last value of the sweep's metric. The earliest trial wins a tie.

        Trials that failed, ended with NaN or break a constraint are left out.

        Raises:
            TuneError: No trial qualifies, or the sweep does not have exactly one objective.
        """
        goal = self._ledger.goal
        if goal.has_several:
            raise TuneError(
                f"There is no single best trial by {' and '.join(goal.objectives)}. `results.pareto` has the "
                "best trade-offs, and `results.best_by(metric, mode)` ranks by one metric."
            )
        if not goal.objectives:
            raise TuneError("There is no best trial: the sweep was run without `metric` and `mode`.")
        return self._first_of(self._summary.best(1), goal)

    @property
    def pareto(self) -> list[Trial]:
        """The Pareto front: the trials that no other trial dominates, best first by the first objective.

        Trials that failed, lack an objective, ended with NaN or break a constraint are left out.
        """
        if not self._ledger.goal.objectives:
            raise TuneError("There is no Pareto front: the sweep was run without `metric` and `mode`.")
        return [self._ledger.trials[it.number] for it in pareto_front(self._ledger.states, self._ledger.goal)]

    def best_by(self, metric: str, mode: Mode, scope: Literal["last", "all"] = "last") -> Trial:
        """Return the best trial by any metric. The same trials are left out as in `best`.

        Args:
            metric: The name of a reported metric.
            mode: `"min"` or `"max"`.
            scope: `"last"` compares the last value of each trial, and `"all"` its best value.
        """
        if scope not in ("last", "all"):
            raise ValueError(f"scope must be 'last' or 'all', not {scope!r}.")
        goal = self._goal_of(metric, mode)
        cost_in = trial_cost if scope == "last" else lowest_cost
        return self._first_of(best_trials(self._ledger.states, goal, 1, cost_in), goal)

    def importances(self, metric: str | None = None, *, mode: Mode | None = None) -> dict[str, float]:
        """Estimate how much each parameter matters for getting good results. This needs Optuna.

        Args:
            metric: The metric to explain. By default, the estimate is the mean over the objectives.
            mode: Whether low or high values of `metric` are good. The default for an objective is its own
                mode. For any other metric, both modes are averaged.

        Returns:
            Each parameter's share, largest first. The shares add up to 1.
        """
        _require_optuna("importances")
        from actorrt.tune.search.optuna_export import importances

        objectives = self._ledger.goal.objectives
        if metric is None and (mode or not objectives):
            raise TuneError('importances() needs a metric here, as in importances("loss", mode="min").')
        if metric is None:
            return importances(self._ledger, [Goal({name: it}, {}) for name, it in objectives.items()])
        goals = [self._goal_of(metric, it) for it in ([mode] if mode else _MODES)]
        own = [goal for goal in goals if goal.only_objective in objectives.items()]
        return importances(self._ledger, [Goal(goal.objectives, {}) for goal in own or goals])

    def to_optuna(self) -> Any:
        """Return the trials as an in-memory Optuna study, for Optuna's plots and tools.

        Trials keep their numbers, and their `user_attrs` are their last values. Parameters are named by
        their paths, such as `optimizer/momentum`, and lists and objects become text.

        A trial that the scheduler stopped early is `PRUNED`. Any other trial that ended is `COMPLETE` if it
        has a number for every objective, and otherwise `FAIL`. Unfinished trials are `RUNNING`, but the
        last ones are left out if they were only queued.
        """
        _require_optuna("to_optuna")
        from actorrt.tune.search.optuna_export import study_of

        if not self._ledger.goal.objectives:
            raise TuneError(
                "An Optuna study needs an objective: the sweep was run without `metric` and `mode`."
            )
        return study_of(self._ledger, self._ledger.goal)

    def dataframe(self) -> Any:
        """Return a pandas table with each trial's id, status, last values, config and error."""
        try:
            import pandas
        except ImportError as error:
            raise ImportError("dataframe() needs pandas: pip install pandas.") from error
        return pandas.DataFrame(self._summary.rows())

    def plot(
        self,
        metric: str | None = None,
        *,
        mode: Mode | None = None,
        x: str = "training_iteration",
        log: bool = False,
    ) -> Any:
        """Return a matplotlib figure of the learning curves and of each trial's last value.

        Args:
            metric: The metric to draw. The default is the sweep's.
            mode: `"min"` or `"max"`. It is needed to rank trials by a metric that is not the sweep's.
            x: The metric on the horizontal axis of the curves.
            log: Whether to draw `metric` on a logarithmic scale.
        """
        from actorrt.tune.plot import plot_sweep

        check_mode(mode)
        if not isinstance(metric, str | None):
            raise TypeError(f"metric must be the name of one reported metric, not {metric!r}.")
        ledger = self._ledger
        if metric is None or metric == ledger.metric:
            metric, mode = ledger.metric, mode or ledger.mode
        if ledger.goal.has_several and metric is None:
            metric = next(iter(ledger.goal.objectives))
        if metric is None:
            metric = next(iter(number_names(trial.last_values for trial in self)), "")
        goal = self._goal_of(metric, mode) if mode else ledger.goal
        best = next(iter(best_trials(ledger.states, goal, 1)), None)
        return plot_sweep(ledger.states, ledger.goal, best, metric, mode, x, log)

    @overload
    def __getitem__(self, index: int) -> Trial: ...

    @overload
    def __getitem__(self, index: slice) -> list[Trial]: ...

    def __getitem__(self, index: int | slice) -> Trial | list[Trial]:
        trials = self._ledger.trials
        return (trials if len(trials) == len(self) else trials[: len(self)])[index]

    def __iter__(self) -> Iterator[Trial]:
        return islice(self._ledger.trials, len(self))

    def __len__(self) -> int:
        return self._ledger.count_shown

    def __repr__(self) -> str:
        return f"Results({len(self)} trials, {len(self.errors)} failed, path={self._ledger.run!r})"

    def _repr_html_(self) -> str:
        return summary_html(self._summary)

    def _goal_of(self, metric: str, mode: Mode) -> Goal:
        """One objective under the sweep's constraints."""
        if not isinstance(metric, str):
            raise TypeError(f"metric must be the name of one reported metric, not {metric!r}.")
        return checked_goal(metric, mode, self._ledger.goal.constraints)

    def _first_of(self, best: list[TrialState], goal: Goal) -> Trial:
        """The best trial, or an error that says why there is none."""
        if best:
            return self._ledger.trials[best[0].number]
        candidates = [trial for trial in self._ledger.states if trial.status is not TrialStatus.ERROR]
        errors = self.errors
        if errors and not candidates:
            raise TuneError(
                f"There is no best trial: all {len(errors)} failed, the first with {errors[0]!r}."
            ) from errors[0]
        names = sorted({name for trial in candidates for name in trial.last_values})
        raise TuneError(
            f"There is no best trial: {why_no_best(candidates, goal)}. "
            + (f"The reports hold: {', '.join(names)}." if names else "No trial reported anything.")
        )


def winners(results: Results) -> list[Trial]:
    """The best trial or, with several objectives, the front. If there is none, an error says why."""
    goal = results._ledger.goal
    front = results.pareto if goal.has_several else []
    return front or [results._first_of(results._summary.best(1), goal)]


def _require_optuna(method: str) -> None:
    if importlib.util.find_spec("optuna") is None:
        raise ImportError(f"{method}() needs Optuna: pip install optuna.")


def load(path: str | os.PathLike[str]) -> Results:
    """Read the results of a sweep from its folder, whether or not the sweep has finished.

    This needs no cluster and none of your code, and it unpickles nothing. Each error is therefore a
    `RemoteError`, and a parameter that is not plain data, such as a class, is given by its name.

    Args:
        path: The run's folder or URL, which is `<storage>/<name>`.

    Example:
        ```python
        results = await tune.run(lambda config: {"loss": 0.5}, {})
        print(tune.load(results.path)[0].last_result["loss"])
        ```
    """
    return Results(SWEEP.load(SweepLedger, locate(path)))


def hook_of(record: Record) -> tuple[str, int] | None:
    """The callback that a record calls for, and its trial's number."""
    match record:
        case Reported(key):
            return "on_trial_result", key
        case TrialStarted(key):
            return "on_trial_start", key
        case TrialTerminated(key) | TrialFailed(key):
            return "on_trial_end", key
    return None
