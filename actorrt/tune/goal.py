"""What a sweep optimises: its objectives, and the constraints that a trial must meet."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from actorrt.storage.metrics import Mode, as_cost, check_mode

Bounds = tuple[float | None, float | None]
Constraints = Mapping[str, Sequence[float | None]]
Lookup = Callable[[str], Any]  # From a metric's name to its value, or None.


class Goal(NamedTuple):
    objectives: dict[str, Mode]
    constraints: dict[str, Bounds]

    @property
    def only_objective(self) -> tuple[str | None, Mode | None]:
        return next(iter(self.objectives.items())) if len(self.objectives) == 1 else (None, None)

    @property
    def has_several(self) -> bool:
        return len(self.objectives) > 1

    def costs(self, value_of: Lookup) -> tuple[float, ...] | None:
        """The objectives' values, lower being better. None if one is missing or NaN."""
        costs = [as_cost(value_of(metric), mode) for metric, mode in self.objectives.items()]
        numbers = tuple(cost for cost in costs if cost is not None)
        return numbers if len(numbers) == len(costs) else None

    def excesses(self, value_of: Lookup, *, if_missing: float = math.inf) -> dict[str, float]:
        """How far each constrained metric lies outside its bounds. It is 0 or less within them."""
        return {
            metric: if_missing if (value := value_of(metric)) is None else _excess(value, *bounds)
            for metric, bounds in self.constraints.items()
        }

    def violation(self, value_of: Lookup, *, if_missing: float = math.inf) -> float:
        """The sum of the excesses, which is 0 only if every constraint is met."""
        if not self.constraints:
            return 0.0
        return sum(max(0.0, it) for it in self.excesses(value_of, if_missing=if_missing).values())

    def constraints_in_words(self) -> str:
        return " and ".join(
            " <= ".join(str(part) for part in (lower, metric, upper) if part is not None)
            for metric, (lower, upper) in self.constraints.items()
        )

    def as_settings(self) -> dict[str, Any]:
        metric, mode = self.only_objective
        settings: dict[str, Any] = {"metric": metric, "mode": mode}
        if self.has_several:
            settings = {"metric": list(self.objectives), "mode": list(self.objectives.values())}
        if self.constraints:
            settings["constraints"] = {name: list(bounds) for name, bounds in self.constraints.items()}
        return settings


def dominates(costs: Sequence[float], others: Sequence[float]) -> bool:
    """Whether it is no worse in any objective, and better in one."""
    return costs != others and all(map(operator.le, costs, others))


def checked_goal(metric: object, mode: Any, constraints: object = None) -> Goal:
    """The goal that these arguments of `tune.run` describe."""
    if not isinstance(constraints, Mapping | None):
        raise TypeError(f"constraints must be a dict like {{'latency': (None, 5.0)}}, not {constraints!r}.")
    objectives = _objectives(metric, mode)
    if constraints and not objectives:
        raise ValueError("constraints limit which trial is best, so they need `metric` and `mode`.")
    return Goal(objectives, {name: _bounds(name, pair) for name, pair in (constraints or {}).items()})


def _objectives(metric: object, mode: Any) -> dict[str, Mode]:
    modes = list(mode) if isinstance(mode, list | tuple) else [] if mode is None else [mode]
    for each in modes:
        check_mode("None" if each is None else each)
    if metric is None and len(modes) < 2:
        return {"value": modes[0]} if modes else {}
    metrics: list[Any] = list(metric) if isinstance(metric, list | tuple) else [metric]
    if not metrics or not all(isinstance(name, str) for name in metrics):
        raise TypeError(f"metric must be the name of a reported metric, or a list of names, not {metric!r}.")
    if not modes:
        raise ValueError(f"metric={metric!r} needs a mode: 'min' if lower is better, else 'max'.")
    if len(modes) != len(metrics):
        raise ValueError(f"mode must have one 'min' or 'max' for each metric in {metric!r}, not {mode!r}.")
    if len(set(metrics)) < len(metrics):
        raise ValueError(f"metric={metric!r} names a metric twice.")
    return dict(zip(metrics, modes, strict=True))


def _bounds(name: object, pair: Any) -> Bounds:
    is_pair = isinstance(name, str) and isinstance(pair, list | tuple) and len(pair) == 2
    if not is_pair or not all(it is None or (hasattr(it, "__float__") and it == it) for it in pair):
        raise TypeError(
            f"constraints must map a metric's name to (lower, upper), each a number or None, not {name!r} "
            f"to {pair!r}."
        )
    lower = None if pair[0] in (None, -math.inf) else float(pair[0])
    upper = None if pair[1] in (None, math.inf) else float(pair[1])
    if lower is None and upper is None:
        raise ValueError(f"The constraint on {name!r} needs a lower or an upper bound.")
    if lower == math.inf or upper == -math.inf or (lower is not None and upper is not None and lower > upper):
        raise ValueError(f"No value meets the constraint {pair!r} on {name!r}. Write it as (lower, upper).")
    return lower, upper


def _excess(value: Any, lower: float | None, upper: float | None) -> float:
    if (number := as_cost(value, "min")) is None:
        return math.inf
    return max(-math.inf if lower is None else lower - number, -math.inf if upper is None else number - upper)
