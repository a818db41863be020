"""The base of the built-in schedulers, which measure time by any reported number that grows."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from actorrt.storage.metrics import find_metric
from actorrt.tune.schedulers.base import ControllerView, Decision, FIFOScheduler
from actorrt.tune.trial import Trial

RUNGS_MAX = 1000
_SETTING_MAX = 1e100  # So that no product of two overflows.


class TimedScheduler(FIFOScheduler, ABC):
    """Decides on a trial only when its `time_attr` is due. In between, the trial does not wait for it."""

    _compares_trials = True

    def __init__(self, time_attr: str) -> None:
        if not isinstance(time_attr, str):
            raise TypeError(
                f"{type(self).__name__}'s time_attr must be the name of a metric, not {time_attr!r}."
            )
        self.time_attr = time_attr

    def __repr__(self) -> str:
        settings = (f"{name}={value!r}" for name, value in vars(self).items() if not name.startswith("_"))
        return f"{type(self).__name__}({', '.join(settings)})"

    def on_trial_result(self, controller: ControllerView, trial: Trial, result: dict[str, Any]) -> Decision:
        time = self._time_of(result)
        if time is None or time < self._due(trial):
            return Decision.CONTINUE
        return self._decide(controller, trial, result, time)

    @abstractmethod
    def _due(self, trial: Trial) -> float:
        """The time from which the trial's results need a decision."""

    @abstractmethod
    def _decide(
        self, controller: ControllerView, trial: Trial, result: dict[str, Any], time: float
    ) -> Decision:
        """Decide on a result that is due."""

    def _next_decision(self, trial: Trial, iteration: int) -> int:
        overridden = type(self).on_trial_result is not TimedScheduler.on_trial_result
        if overridden or self.time_attr != "training_iteration":
            return iteration + 1
        return max(iteration + 1, math.ceil(self._due(trial)))

    def _time_of(self, result: dict[str, Any]) -> float | None:
        time = find_metric(result, self.time_attr)
        return time if isinstance(time, int | float) and math.isfinite(time) else None

    def _check_rung_count(self, count: int) -> None:
        if count > RUNGS_MAX:
            raise ValueError(
                f"{type(self).__name__} would have more than {RUNGS_MAX} rungs. Raise its reduction_factor."
            )

    def _checked_above(self, bound: float, name: str, value: float) -> float:
        if not hasattr(value, "__float__") or not bound < value < _SETTING_MAX:
            raise ValueError(
                f"{type(self).__name__}'s {name} must be a number above {bound} and below 1e100, "
                f"not {value!r}."
            )
        return value


class Standing(NamedTuple):
    """Orders trials, best first: those that meet the constraints, then by the objectives. NaN is worst."""

    violation: float
    costs: tuple[float, ...]


def measured_standing(controller: ControllerView, trial: Trial, result: dict[str, Any]) -> Standing | None:
    """None unless this result measures an objective, and the trial has measured the others by now.

    A constraint that is yet to be measured counts as met.
    """
    goal = controller.goal

    def value_of(metric: str) -> Any:
        value = find_metric(result, metric)
        return trial.last_values.get(metric) if value is None else value

    if all(find_metric(result, metric) is None for metric in goal.objectives):
        return None
    if (costs := goal.costs(value_of)) is not None:
        return Standing(goal.violation(value_of, if_missing=0), costs)
    return None if None in map(value_of, goal.objectives) else Standing(math.inf, (math.inf,))


def next_multiple(time: float, interval: float) -> float:
    return (time // interval + 1) * interval
