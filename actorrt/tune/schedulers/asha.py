"""Asynchronous successive halving."""

import math
from bisect import bisect_left
from typing import Any

from actorrt.storage.metrics import cost_of, find_metric
from actorrt.tune.schedulers.base import ControllerView, Decision, FIFOScheduler
from actorrt.tune.trial import Trial


class ASHA(FIFOScheduler):
    """Asynchronous successive halving, in the form that stops trials and never pauses them.

    Rungs lie at `grace_period * reduction_factor ** k` below `max_t`. A trial passes a rung if it is
    among the best `1 / reduction_factor` of those that have reached it so far (at least the best one).
    """

    _compares_trials = True

    def __init__(
        self,
        max_t: float = 100,
        grace_period: float = 1,
        reduction_factor: float = 4,
        *,
        time_attr: str = "training_iteration",
    ) -> None:
        numbers = {"max_t": max_t, "grace_period": grace_period, "reduction_factor": reduction_factor}
        for name, value in numbers.items():
            if not hasattr(value, "__float__") or not 0 < value < math.inf:
                raise ValueError(f"ASHA's {name} must be a number above 0, not {value!r}.")
        if reduction_factor <= 1:
            raise ValueError(f"ASHA's reduction_factor must be above 1, not {reduction_factor!r}.")
        if grace_period > max_t:
            raise ValueError(f"ASHA's grace_period ({grace_period}) cannot exceed its max_t ({max_t}).")
        if not isinstance(time_attr, str):
            raise TypeError(f"ASHA's time_attr must be the name of a metric, not {time_attr!r}.")
        self.max_t = max_t
        self.grace_period = grace_period
        self.reduction_factor = reduction_factor
        self.time_attr = time_attr
        self._rungs = [grace_period]
        while self._rungs[-1] < max_t:
            self._rungs.append(min(self._rungs[-1] * reduction_factor, max_t))
        self._costs: list[list[float]] = [[] for _ in self._rungs]  # Sorted, best first.
        self._rungs_passed: dict[str, int] = {}  # A trial that is retried meets no rung twice.

    def __repr__(self) -> str:
        return (
            f"ASHA(max_t={self.max_t}, grace_period={self.grace_period}, "
            f"reduction_factor={self.reduction_factor}, time_attr={self.time_attr!r})"
        )

    def on_trial_result(self, controller: ControllerView, trial: Trial, result: dict[str, Any]) -> Decision:
        time = find_metric(result, self.time_attr)
        rung = self._rungs_passed.get(trial.id, 0)
        if not isinstance(time, int | float) or not time >= self._rungs[rung]:
            return Decision.CONTINUE
        if time >= self.max_t:
            return Decision.STOP
        assert controller.metric is not None and controller.mode is not None
        if find_metric(result, controller.metric) is None:
            return Decision.CONTINUE  # Not measured this time: judge its next report instead.
        while time >= self._rungs[rung + 1]:
            rung += 1
        self._rungs_passed[trial.id] = rung + 1
        cost = cost_of(result, controller.metric, controller.mode)
        return self._judge(self._costs[rung], math.inf if cost is None else cost)

    def _judge(self, costs: list[float], cost: float) -> Decision:
        better = bisect_left(costs, cost)
        costs.insert(better, cost)
        places = max(1, int(len(costs) / self.reduction_factor))
        # A NaN passes only while the rung has seen no number.
        passes = better == 0 if cost == math.inf else better < places
        return Decision.CONTINUE if passes else Decision.STOP

    def _next_ruling(self, trial: Trial, iteration: int) -> int:
        if self.time_attr != "training_iteration" or type(self).on_trial_result is not ASHA.on_trial_result:
            return iteration + 1
        return max(iteration + 1, math.ceil(self._rungs[self._rungs_passed.get(trial.id, 0)]))
