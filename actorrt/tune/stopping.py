"""The `stop` argument of a sweep."""

import math
from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

from actorrt.gang.messages import NEVER
from actorrt.storage.metrics import Mode, cost_of, find_metric
from actorrt.tune.errors import TuneError
from actorrt.tune.trial import Trial

Stop = Mapping[str, float] | Callable[[Trial, dict[str, Any]], bool]


class Plateau:
    """A `stop` rule that ends a trial when a metric has stopped improving.

    The trial stops when none of its last `patience` results beats the result just before them. Results
    without the metric are not counted. The rule works with any scheduler. To combine it with another rule,
    call it as `plateau(trial, result)` in a function of your own.

    Args:
        metric: The name of the metric to watch.
        mode: `"min"` or `"max"`.
        patience: How many results in a row may fail to improve.
        min_delta: A result counts as an improvement only if it is better by more than this.

    Example:
        ```python
        stop = tune.Plateau("loss", "min", patience=3)
        ```
    """

    def __init__(self, metric: str, mode: Mode, *, patience: int = 5, min_delta: float = 0.0) -> None:
        if not isinstance(metric, str):
            raise TypeError(f"Plateau's metric must be the name of a reported metric, not {metric!r}.")
        if mode not in ("min", "max"):
            raise ValueError(f"Plateau's mode must be 'min' or 'max', not {mode!r}.")
        if not hasattr(patience, "__index__") or patience < 1:
            raise ValueError(f"Plateau's patience must be a whole number above 0, not {patience!r}.")
        if not hasattr(min_delta, "__float__") or not 0 <= min_delta < math.inf:
            raise ValueError(f"Plateau's min_delta must be a number, 0 or more, not {min_delta!r}.")
        self.metric = metric
        self.mode: Mode = mode
        self.patience = patience
        self.min_delta = min_delta

    def __repr__(self) -> str:
        return (
            f"Plateau({self.metric!r}, {self.mode!r}, patience={self.patience}, min_delta={self.min_delta})"
        )

    def __call__(self, trial: Trial, result: dict[str, Any]) -> bool:
        if find_metric(result, self.metric) is None:
            return False
        measured = (past for past in reversed(trial.history) if find_metric(past, self.metric) is not None)
        *recent, before = [self._cost(past) for past in islice(measured, self.patience + 1)] or [math.inf]
        return len(recent) == self.patience and not min(recent) < before - self.min_delta

    def _cost(self, result: dict[str, Any]) -> float:
        cost = cost_of(result, self.metric, self.mode)
        return math.inf if cost is None else cost


class StopRule:
    """Stops a trial when any metric reaches its threshold, or when a function says so."""

    def __init__(self, stop: Stop | None) -> None:
        self._function = stop if callable(stop) else None
        self.stop_all = getattr(self._function, "stop_all", None)  # It says when the whole sweep is over.
        self._thresholds: dict[str, float] = {}
        if isinstance(stop, Mapping):
            for metric, threshold in stop.items():
                if (
                    not isinstance(metric, str)
                    or not hasattr(threshold, "__float__")
                    or math.isnan(threshold)
                ):
                    raise TypeError(
                        f"stop must map metric names to numbers, not {metric!r} to {threshold!r}."
                    )
                self._thresholds[metric] = float(threshold)
        elif stop is not None and self._function is None:
            raise TypeError(
                f"stop must be a dict like {{'training_iteration': 10}} or a function of trial and result, "
                f"not {stop!r}."
            )
        self.metrics = [stop.metric] if isinstance(stop, Plateau) else list(self._thresholds)
        iterations = self._thresholds.get("training_iteration", NEVER)
        only_counts = self._function is None and self._thresholds.keys() <= {"training_iteration"}
        self._first_ruling = math.ceil(min(max(iterations, 0), NEVER)) if only_counts else 0

    def is_met(self, trial: Trial, result: dict[str, Any]) -> bool:
        if self._function is not None:
            try:
                return bool(self._function(trial, result))
            except Exception as error:
                raise TuneError(f"The stop function raised {error!r} on trial {trial.id}.") from error
        for metric, threshold in self._thresholds.items():
            value = find_metric(result, metric)
            if isinstance(value, int | float) and value >= threshold:
                return True
        return False

    def ends_sweep(self) -> bool:
        try:
            return self.stop_all is not None and bool(self.stop_all())
        except Exception as error:
            raise TuneError(f"The stop rule's stop_all() raised {error!r}.") from error

    def next_decision(self, iteration: int) -> int:
        """The first iteration after `iteration` at which the rule may be met."""
        return max(iteration + 1, self._first_ruling)
