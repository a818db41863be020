"""One metric over a history, thinned for drawing. A history that has grown is read only where it is new."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from actorrt.runs.formatting.plain_json import jsonable
from actorrt.storage.metrics import added_time, find_metric

POINTS_MAX = 400
_CURVES_KEPT = 512

History = Sequence[Mapping[str, Any]]


class Curves:
    def __init__(self) -> None:
        self._curve = functools.lru_cache(_CURVES_KEPT)(lambda key, metric: _Curve(metric))

    def thinned(self, key: str, history: History, metric: str) -> dict[str, list[Any]]:
        """`key` names the history's owner. NaN and infinite values are given as text."""
        curve = self._curve(key, metric)
        curve.catch_up(history)
        picks = _extremes(curve.values)
        results = [history[curve.places[pick]] for pick in picks]
        return {
            "iteration": [result["training_iteration"] for result in results],
            "seconds": [round(added_time(result, "time_total_s"), 6) for result in results],
            "value": [jsonable(curve.values[pick]) for pick in picks],
        }


def only_finite(curve: dict[str, list[Any]]) -> dict[str, list[Any]]:
    kept = [place for place, value in enumerate(curve["value"]) if not isinstance(value, str)]
    return {name: [values[place] for place in kept] for name, values in curve.items()}


class _Curve:
    def __init__(self, metric: str) -> None:
        self.values: list[float] = []
        self.places: list[int] = []  # Of each value in the history.
        self._metric = metric
        self._read_count = 0
        self._last_read: object = None

    def catch_up(self, history: History) -> None:
        count = self._read_count
        if count and (len(history) < count or history[count - 1] is not self._last_read):  # A rewind.
            self.values, self.places, count = [], [], 0
        for place in range(count, len(history)):
            value = find_metric(history[place], self._metric)
            if isinstance(value, int | float):
                self.values.append(float(value))
                self.places.append(place)
        self._read_count, self._last_read = len(history), history[-1] if history else None


def _extremes(values: list[float]) -> Sequence[int]:
    """Both ends, and of each stretch the lowest, the highest and the first that is not finite."""
    if len(values) <= POINTS_MAX:
        return range(len(values))
    is_finite = all(map(math.isfinite, values))
    width = math.ceil(len(values) / (POINTS_MAX // (2 if is_finite else 3) - 1))
    picks = {0, len(values) - 1}
    for start in range(0, len(values), width):
        finite = stretch = values[start : start + width]
        if not is_finite:
            marks = list(map(math.isfinite, stretch))
            finite = list(itertools.compress(stretch, marks))
            if len(finite) < len(stretch):
                picks.add(start + marks.index(False))
        if finite:
            picks.update((start + stretch.index(min(finite)), start + stretch.index(max(finite))))
    return sorted(picks)
