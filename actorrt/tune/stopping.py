"""The `stop` argument of a sweep."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from actorrt.gang.messages import NEVER
from actorrt.storage.metrics import find_metric
from actorrt.tune.errors import TuneError
from actorrt.tune.trial import Trial

Stop = Mapping[str, float] | Callable[[Trial, dict[str, Any]], bool]


class StopRule:
    """Stops a trial when any metric reaches its threshold, or when a function says so."""

    def __init__(self, stop: Stop | None) -> None:
        self._function = stop if callable(stop) else None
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

    def next_ruling(self, iteration: int) -> int:
        """The first iteration after `iteration` at which the rule may be met."""
        return max(iteration + 1, self._first_ruling)
