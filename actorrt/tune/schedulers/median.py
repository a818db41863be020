"""The median stopping rule of Google Vizier (Golovin et al., 2017)."""

import math
from bisect import insort
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from actorrt.tune.schedulers.base import ControllerView, Decision
from actorrt.tune.schedulers.timed import TimedScheduler, measured_standing
from actorrt.tune.trial import Trial

_SKIPPED_STEPS_MAX = 100  # Bounds the work for one result when `interval` is far too fine for the clock.


@dataclass
class _TrialCurve:
    time: float = -math.inf
    step: int = 0
    best: float = math.inf
    total: float = 0.0
    count: int = 0

    @property
    def average(self) -> float:
        return self.total / self.count if self.count else math.inf


class MedianStopping(TimedScheduler):
    """A scheduler that stops trials that are worse than the median.

    It compares a trial's best result with the median of the other trials' running averages at the same
    time. Finished trials count too. NaN and infinite values are left out of the averages.

    Args:
        grace_period: No trial is stopped before this time.
        min_trials: How many other trials must have reached the same time before a trial can be stopped.
        interval: The time between comparisons.
        time_attr: The reported number that measures time, such as `"time_total_s"`. It must grow.

    Example:
        ```python
        scheduler = tune.MedianStopping(grace_period=5)
        ```
    """

    def __init__(
        self,
        grace_period: float = 1,
        min_trials: int = 3,
        *,
        interval: float = 1,
        time_attr: str = "training_iteration",
    ) -> None:
        self.grace_period = 0 if grace_period == 0 else self._checked_above(0, "grace_period", grace_period)
        self.min_trials = self._checked_above(0, "min_trials", min_trials)
        self.interval = self._checked_above(0, "interval", interval)
        super().__init__(time_attr)
        self._curves: defaultdict[str, _TrialCurve] = defaultdict(_TrialCurve)
        self._averages: defaultdict[int, list[float]] = defaultdict(list)  # By step, sorted.

    def _due(self, trial: Trial) -> float:
        return 0  # Every result counts towards the average.

    def _decide(
        self, controller: ControllerView, trial: Trial, result: dict[str, Any], time: float
    ) -> Decision:
        curve, standing = self._curves[trial.id], measured_standing(controller, trial, result)
        if standing is None or time <= curve.time:  # A retried trial repeats itself.
            return Decision.CONTINUE
        cost = standing.costs[0]
        # A trial that breaks a constraint must not raise the bar for those that meet it.
        sets_the_bar = not standing.violation or cost == math.inf
        step = int(time // self.interval)
        if curve.count and sets_the_bar:
            for skipped in range(max(curve.step + 1, step - _SKIPPED_STEPS_MAX), step):
                insort(self._averages[skipped], curve.average)
        curve.time, curve.best = time, min(curve.best, cost)
        if math.isfinite(cost):
            curve.total += cost
            curve.count += 1
        if step <= curve.step:
            return Decision.CONTINUE
        curve.step = step
        others = self._averages[step]
        is_behind = len(others) >= self.min_trials and curve.best > _median(others)
        if sets_the_bar:
            insort(others, curve.average)
        return Decision.STOP if is_behind and time >= self.grace_period else Decision.CONTINUE


def _median(ordered: list[float]) -> float:
    return (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2
