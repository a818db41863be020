"""Turns what a user's function reports into plain data."""

import math
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

from actorrt.gang.messages import Failure
from actorrt.storage.metrics import find_metric

# In the lists and arrays of one report. Each is a Python object in the caller, and text in two files.
VALUES_MAX = 1_000_000


class TrimmedMetrics(dict[str, Any]):
    """Metrics in which a note stands for each list or array that did not fit within `VALUES_MAX`."""

    error: ValueError  # To raise once the rest is recorded.


class _Budget:
    def __init__(self) -> None:
        self.left = VALUES_MAX
        self.refused: list[str] = []

    def fit(self, value: Any, path: str) -> Any:
        """The value if there is room for it, or else a note."""
        if (count := _count(value)) > max(self.left, 1):
            self.refused.append(f"{path!r} ({count:,} values)")
            return f"not recorded: {count:,} values"
        self.left -= count * (count > 1)
        return value


def as_metrics(value: object) -> dict[str, Any]:
    """What a function reported, yielded or returned, as a dict of plain data."""
    if type(value) is not dict:
        if isinstance(value, TrimmedMetrics):
            return value
        if isinstance(value, Mapping):
            value = dict(value)
        else:
            number = _from_array(value) if hasattr(value, "tolist") else value
            if not isinstance(number, int | float):
                raise TypeError(
                    f"Metrics must be a dict, like {{'loss': 0.1}}, or a number, not {type(value).__name__}."
                )
            return {"value": number}
    for name, metric in value.items():
        if type(name) is not str or not (
            type(metric) is float or (type(metric) is int and -(1 << 63) <= metric < 1 << 64)
        ):
            return _within_limit(value)
    return value


def check_round(metrics: dict[str, Any], iteration: int, compared: Iterable[str]) -> Failure | None:
    """Why these metrics cannot be used, if so. `compared` names those that must be numbers."""
    if metrics.get("training_iteration", iteration) != iteration:
        return Failure(
            "ValueError",
            f"training_iteration was reported as {metrics['training_iteration']!r} in iteration {iteration}. "
            "actorrt counts reports under that name, from 1. Give yours another, such as 'epoch'.",
        )
    for name in compared:
        value = find_metric(metrics, name)
        if type(value) is not float and value is not None and not isinstance(value, int | float):
            advice = " In a sweep file, let `pattern` match only the number." * isinstance(value, str)
            return Failure(
                "TypeError",
                f"The metric {name!r} must be a number, not {reprlib.repr(value)}. "
                f"Report one number, or None where it was not measured.{advice}",
            )
    return None


def _within_limit(metrics: Mapping[Any, Any]) -> dict[str, Any]:
    plain = _plain_dict(metrics, "", budget := _Budget())
    if not budget.refused:
        return plain
    trimmed = TrimmedMetrics(plain)
    trimmed.error = ValueError(
        f"The lists and arrays of one report may hold {VALUES_MAX:,} values in all, so there is no room for "
        f"{', '.join(budget.refused[:3])}. Save large arrays in a checkpoint or under "
        "actorrt.context().trial_dir, and report a summary, such as their mean."
    )
    return trimmed


def _count(value: Any) -> int:
    """How many values it holds. An array is not converted for this."""
    if value is None or isinstance(value, float | int | str):
        return 1
    if isinstance(value, list | tuple):
        return sum(map(_count, value))
    if isinstance(value, Mapping):
        return sum(map(_count, value.values()))
    if hasattr(value, "tolist") and hasattr(value, "__len__"):
        return int(math.prod(value.shape)) if hasattr(value, "shape") else len(value)
    return 1


def _from_array(array: Any) -> Any:
    """Nested lists, or the element itself if there is only one."""
    whole = element = array.tolist()
    while type(element) is list and len(element) == 1:
        element = element[0]
    return whole if type(element) is list else element


def _plain_dict(metrics: Mapping[Any, Any], prefix: str, budget: _Budget | None = None) -> dict[str, Any]:
    """There is no `budget` inside a list, which has been counted whole."""
    plain = {}
    for name, value in metrics.items():
        # Numbers may name the entries of a nested metric, such as a score for each class.
        if not isinstance(name, str) and not (prefix and hasattr(name, "__index__")):
            raise TypeError(f"A metric's name must be a string, not {name!r}.")
        key, path = name if isinstance(name, str) else str(name), f"{prefix}{name}"
        if type(value) is float or type(value) is int or budget is None:
            plain[key] = _plain(value, path)
        elif isinstance(value, Mapping):
            plain[key] = _plain_dict(value, f"{path}/", budget)
        else:
            plain[key] = _plain(budget.fit(value, path), path)
    return plain


def _plain(value: Any, path: str) -> Any:
    if isinstance(value, int):
        return value if -(1 << 63) <= value < 1 << 64 else float(value)
    if value is None or isinstance(value, float | str):
        return value
    if isinstance(value, Mapping):
        return _plain_dict(value, f"{path}/")
    if isinstance(value, list | tuple):
        return [_plain(item, path) for item in value]
    if hasattr(value, "tolist") and type(converted := _from_array(value)) is not type(value):
        return _plain(converted, path)  # A numpy or torch scalar or array.
    if hasattr(value, "__float__") and not isinstance(value, complex):
        return float(value)
    raise TypeError(
        f"The metric {path!r} is of type {type(value).__name__}. Report numbers, strings, None, arrays, or "
        "lists and dicts of them, and save anything else in a checkpoint."
    )
