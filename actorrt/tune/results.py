"""What a sweep returns, and reading it back from its folder."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, overload

from actorrt.runs.numbers import number_names
from actorrt.storage.metrics import Mode, check_mode, flatten
from actorrt.storage.run_folder import as_public, locate
from actorrt.tune.display import results_html
from actorrt.tune.errors import TuneError
from actorrt.tune.ledger import Ledger
from actorrt.tune.ranking import best_trials
from actorrt.tune.settings import SWEEP
from actorrt.tune.trial import Trial, TrialStatus


class Results(Sequence[Trial]):
    """The trials of a sweep, in the order they were created."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    @property
    def path(self) -> Path | str:
        """The run's folder, which `tune.load` reads. On remote storage, its URL."""
        return as_public(self._ledger.run)

    @property
    def errors(self) -> list[BaseException]:
        """The `error` of each trial that failed."""
        return [trial.error for trial in self._ledger.trials if trial.error is not None]

    @property
    def best(self) -> Trial:
        """The trial with the best last value of the metric, never a NaN or a failed one."""
        metric, mode = self._ledger.metric, self._ledger.mode
        if metric is None or mode is None:
            raise TuneError("There is no best trial: the sweep was run without `metric` and `mode`.")
        if (best := self._best_by(metric, mode)) is not None:
            return best
        candidates = [trial for trial in self._ledger.trials if trial.status is not TrialStatus.ERROR]
        errors = self.errors
        if errors and not candidates:
            raise TuneError(
                f"There is no best trial: all {len(errors)} failed, the first with {errors[0]!r}."
            ) from errors[0]
        names = sorted({name for trial in candidates for name in trial.last_values})
        raise TuneError(
            f"There is no best trial: no last report has a number for {metric!r}. "
            + (f"The reports hold: {', '.join(names)}." if names else "No trial reported anything.")
        )

    def dataframe(self) -> Any:
        """A pandas table with a row for each trial: id, status, last values, `config/...` and error."""
        try:
            import pandas
        except ImportError as error:
            raise ImportError("dataframe() needs pandas: pip install pandas.") from error
        return pandas.DataFrame(self._rows())

    def _rows(self) -> list[dict[str, Any]]:
        rows = []
        for trial in self._ledger.trials:
            row: dict[str, Any] = {"trial_id": trial.id, "status": trial.status.value}
            if len(self._ledger.inputs) > 1:
                row["inputs_version"] = trial.inputs_version
            ours = {**row, "error": None if trial.error is None else str(trial.error)}
            for name, value in trial.last_values.items():
                row[f"result/{name}" if name in ours else name] = value
            rows.append({**row, **dict(flatten(trial.config, "config/")), **ours})
        return rows

    def plot(
        self,
        metric: str | None = None,
        *,
        mode: Mode | None = None,
        x: str = "training_iteration",
        log: bool = False,
    ) -> Any:
        """A matplotlib figure: learning curves with the best trial marked, and the best so far.

        Another metric than the sweep's is ranked only if it is given a `mode`.
        """
        from actorrt.tune.plot import plot_sweep

        check_mode(mode)
        if not isinstance(metric, str | None):
            raise TypeError(f"metric must be the name of one reported metric, not {metric!r}.")
        ledger = self._ledger
        if metric is None or metric == ledger.metric:
            metric, mode = ledger.metric, mode or ledger.mode
        if metric is None:
            metric = next(iter(number_names(trial.last_values for trial in self)), "")
        best = self._best_by(metric, mode) if mode else self._best_by(ledger.metric, ledger.mode)
        return plot_sweep(ledger.trials, best, metric, mode, x, log)

    @overload
    def __getitem__(self, index: int) -> Trial: ...

    @overload
    def __getitem__(self, index: slice) -> list[Trial]: ...

    def __getitem__(self, index: int | slice) -> Trial | list[Trial]:
        return self._ledger.trials[index]

    def __len__(self) -> int:
        return len(self._ledger.trials)

    def __repr__(self) -> str:
        return f"Results({len(self)} trials, {len(self.errors)} failed, path={self._ledger.run!r})"

    def _repr_html_(self) -> str:
        return results_html(self._ledger)

    def _best_by(self, metric: str | None, mode: Mode | None) -> Trial | None:
        return next(iter(best_trials(self._ledger.trials, metric, mode, 1)), None)


def load(path: str | os.PathLike[str]) -> Results:
    """Read a sweep, finished or not, from its folder. This needs no cluster, user code or pickle."""
    run = locate(path)
    return Results(SWEEP.fold(Ledger, run, *SWEEP.read(run)))
